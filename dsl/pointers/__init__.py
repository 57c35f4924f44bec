"""Pointer kernels: the typing of blocks and of `triton::` calls, the kernel's attributes, and the rules on its constants."""
