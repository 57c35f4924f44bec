"""Pointer kernels: each becomes a Triton function, its outline, its setup and its launch site."""
