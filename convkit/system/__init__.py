"""What every step asks of the machine: errors, files, progress and child processes."""
