"""What every route shares. Nothing here imports a framework."""
