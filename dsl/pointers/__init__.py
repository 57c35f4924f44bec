"""Pointer kernels: the typing of blocks and of `triton::` calls, attributes, and the rules on constants."""
