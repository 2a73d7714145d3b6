"""Graph rewrites that keep the function. Each works in place and leaves alone what it does not match."""
