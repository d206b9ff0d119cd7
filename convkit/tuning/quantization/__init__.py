"""How a conversion is made smaller: what is seen, how weights are rounded, and which scheme each layer gets."""
