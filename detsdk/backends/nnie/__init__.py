"""What the two NNIE backends are made of: the emulated arithmetic, and the vendor's board libraries."""
