"""What runs a model file. A runtime knows nothing of rules or layers."""
