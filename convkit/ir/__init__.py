"""The graph that sources and targets share. Nothing here imports a framework."""
