"""A recipe: the launches and temporary tensors of one configuration, for one set of shapes.

It holds no tensor and no address.

A slot numbers a tensor: the call's own come first, then the temporaries. Any argument of a kind not named here is a
constant.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from triton import JITFunction


@dataclass(frozen=True, slots=True)
class Pointer:
    slot: int
    dtype: torch.dtype
    aligned: bool
    """Whether its address is a multiple of 16."""


@dataclass(frozen=True, slots=True)
class Described:
    """A descriptor for TMA."""

    slot: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Passed:
    """One of the call's scalars, which may differ at each launch. `type` is Triton's name for it."""

    position: int
    type: str


@dataclass(frozen=True, slots=True)
class Integer:
    """An integer that the kernel is not compiled for: it knows only that `divisor` divides it.

    A tuple holds the sizes and strides of a pack in pairs, and `divisor` divides each stride.
    """

    value: int | tuple[int, ...]
    type: str
    divisor: int = 1


@dataclass(frozen=True, slots=True)
class Launch:
    kernel: JITFunction
    grid: tuple[int, int, int]
    args: tuple[object, ...]
    num_warps: int
    num_stages: int
    locate: Callable[[int], str] | None = None
    """Turns a line of the generated file into a place in the source, for a stray access on the CPU."""
    registers: int = 0
    """The most that a thread may use, or 0 for no limit."""
    starts_early: bool = False
    """Whether it may start before the last kernel has ended. It then waits for that itself."""


@dataclass(frozen=True, slots=True)
class Temporary:
    elements: int
    dtype: torch.dtype


@dataclass(frozen=True, slots=True)
class Recipe:
    tensors: int
    values: int
    launches: tuple[Launch, ...]
    temporaries: tuple[Temporary, ...] = ()
    zeroed: tuple[int, ...] = ()
    """The slots that are cleared before the launches."""


def divisor_of(value: int) -> int:
    """What is worth telling the compiler: 16 bytes are 4, 8 or 16 elements, and each case costs a compilation."""
    return next((divisor for divisor in (16, 8, 4) if value % divisor == 0), 1)
