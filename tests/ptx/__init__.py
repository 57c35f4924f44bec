"""Evaluates the PTX that Triton makes of a kernel, so that a test with no GPU sees the work of the optimisers.

    with on_ptx("sm_90"):
        module.add(x, y)  # on CPU tensors

Programs run one after another, and the threads of each in step, so no race shows. What ptxas does is not seen either:
nothing is fused that the PTX keeps apart, and an approximate instruction gives the nearest result.
"""

from tests.ptx.errors import Fault, Unsupported
from tests.ptx.launching import on_ptx

__all__ = ["Fault", "Unsupported", "on_ptx"]
