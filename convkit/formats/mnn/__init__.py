"""MNN: build, write and run its FlatBuffer models."""
