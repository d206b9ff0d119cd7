"""Model code of our own. Its lines are reported as origins, as a user's would be."""
