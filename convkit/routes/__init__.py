"""Rules between two formats, by op family."""
