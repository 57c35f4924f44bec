"""The parts of Triton's compiler that other modules name: its front end, its targets and its results."""

from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel
from triton.language import core
from triton.language.core import base_value, builtin, builtin_max, builtin_min, is_builtin
from triton.language.semantic import TritonSemantic
from triton.runtime.jit import ConstexprFunction

__all__ = [
    "CompiledKernel",
    "ConstexprFunction",
    "GPUTarget",
    "TritonSemantic",
    "base_value",
    "builtin",
    "builtin_max",
    "builtin_min",
    "get_int_dtype",
    "ir",
    "is_builtin",
]

get_int_dtype = ConstexprFunction(core.get_int_dtype)
"""A kernel may not name a plain function."""
