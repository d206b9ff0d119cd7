"""What comes after a conversion: fusing, quantizing, timing, and sweeping many models."""
