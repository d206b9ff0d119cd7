"""Python code whose loops and numbers are known only as the model runs."""
