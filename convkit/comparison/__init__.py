"""Two sides, a pairing of their values, and the parity that comes of it."""
