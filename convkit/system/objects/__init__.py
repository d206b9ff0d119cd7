"""Copy a live model, and undo what its code changes. It knows Python, and no framework."""
