"""PyTorch: capture a module, read the captured graph, and run it."""
