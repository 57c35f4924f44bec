"""The shipped kernel library."""
