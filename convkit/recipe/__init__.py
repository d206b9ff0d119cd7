"""A whole request as one value: what came of it, the Python that gives it again, and what its model predicts."""
