"""Runs Triton kernels on CPU tensors, with the results that the compiled kernels would give.

A kernel's Python is executed directly (`rewriting`, `machine`). Triton's own front end checks and converts types, and
where it would emit an instruction, NumPy computes one (`builder`). Nothing global is patched, so launches and GPU
compiles may go on in any threads at once.
"""

from tgc.runtime.cpu.launch import Scalar, run

__all__ = ["Scalar", "run"]
