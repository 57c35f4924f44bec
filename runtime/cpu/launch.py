"""One launch on the CPU: converts the arguments, then runs the programs of the grid one after another."""

import itertools
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from tgc.runtime.cpu.builder import Builder
from tgc.runtime.cpu.machine import Machine
from tgc.runtime.cpu.memory import StrayAccess
from tgc.runtime.cpu.rewriting import rewritten
from tgc.runtime.cpu.semantic import Semantic
from tgc.runtime.cpu.values import Value
from tgc.runtime.dtypes import TRITON


@dataclass(frozen=True, slots=True)
class Scalar:
    """A number that the kernel gets as a run-time scalar of the type that a signature calls `type_name`."""

    value: float
    type_name: str


def run(
    kernel: JITFunction, grid: tuple[int, ...], args: Sequence[object], *, locate: Callable[[int], str] | None = None
) -> None:
    """Runs `kernel` over `grid`, with a value in `args` for each of its parameters.

    Tensors are read and written where they lie, and their version counters stay as they are. Any value other than a
    tensor, a descriptor, a `Scalar` or a tuple is a constant if its parameter is `tl.constexpr`. If not, a number gets
    the type that Triton would give it.

    An access outside the storage of its tensor raises IndexError. `locate` turns a line of the kernel's Python file
    into the place that the error names.
    """
    x, y, z = (*grid, 1, 1, 1)[:3]
    builder = Builder((x, y, z))
    machine = Machine(Semantic(builder))
    body = rewritten(kernel)
    annotations = kernel.fn.__annotations__
    with np.errstate(all="ignore"):
        values = [
            _argument(arg, "constexpr" in str(annotations.get(name)), machine.semantic)
            for name, arg in zip(kernel.arg_names, args, strict=True)
        ]
        try:
            for builder.grid_idx in itertools.product(range(x), range(y), range(z)):
                body(machine, *values)
        except StrayAccess as stray:
            file = body.__code__.co_filename
            frames = traceback.walk_tb(stray.__traceback__)
            *_, line = (line for frame, line in frames if frame.f_code.co_filename == file)
            raise IndexError(f"{locate(line) if locate else f'{file}:{line}'}: {stray}") from None


def _argument(arg: Any, constant: bool, semantic: Semantic) -> Any:
    if isinstance(arg, torch.Tensor):
        pointer = tl.pointer_type(TRITON[arg.dtype])
        address = np.array([semantic.builder.memory.admit(arg)], np.uint64)
        return tl.tensor(Value(address, pointer.to_ir(semantic.builder)), pointer)
    if isinstance(arg, Scalar):
        return semantic.scalar_argument(arg.value, tl.str_to_ty(arg.type_name, None))
    if isinstance(arg, TensorDescriptor):
        base = _argument(arg.base, False, semantic)
        block = [tl.constexpr(size) for size in arg.block_shape]
        return semantic.make_tensor_descriptor(base, list(arg.shape), list(arg.strides), block, arg.padding)
    if isinstance(arg, tuple):
        return tl.tuple([_argument(item, constant, semantic) for item in arg])
    if constant or not isinstance(arg, int | float):
        return tl.constexpr(arg)
    if isinstance(arg, bool | float):
        return semantic.scalar_argument(arg, tl.int1 if isinstance(arg, bool) else tl.float32)
    return semantic.scalar_argument(
        arg, tl.int32 if -(2**31) <= arg < 2**31 else tl.int64 if arg < 2**63 else tl.uint64
    )
