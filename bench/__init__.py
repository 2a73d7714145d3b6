"""Measures every figure that the docs publish. Run it as `python -m bench CORPUS`."""
