"""One call of a `par for`, without its data: sizes, constants, and how each tensor lies in memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch

from tgc.runtime.devices import Device
from tgc.runtime.dtypes import NAMES, TRITON
from tgc.runtime.schedules.table import Descriptor, Size

NARROW = 2**31 - 2**22
"""Under this, sizes and offsets fit in 32 bits, with room for a tile past the end."""
_TMA_EXTENT = 2**30
_SECTOR_BYTES = 32
_ROW_BYTES = 128

Stride = int | tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """The stride of a pack whose dimensions do not merge is their sizes and strides in pairs, innermost first."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[Stride, ...]
    aligned: bool = True

    @cached_property
    def elements(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def span(self) -> int:
        """How many elements lie from the first to the last."""
        pairs = [pair for size, stride in zip(self.shape, self.strides, strict=True) for pair in steps(size, stride)]
        return 1 + sum(max(size - 1, 0) * stride for size, stride in pairs)

    @cached_property
    def contiguous(self) -> int | None:
        """The dimension along which neighbours are adjacent. One of length 1 counts only if no other does."""
        found = [at for at, stride in enumerate(self.strides) if stride == 1]
        return max(found, key=lambda at: (self.shape[at] > 1, at), default=None)

    @cached_property
    def has_aligned_rows(self) -> bool:
        """Whether each run of adjacent elements starts on 16 bytes."""
        return self.aligned and self._rows_step_by(16)

    @cached_property
    def has_rows_on_sectors(self) -> bool:
        """Whether each starts on a sector of the cache, if the first does. Otherwise TMA reads at half its speed."""
        return self.contiguous is not None and (
            self._rows_step_by(_SECTOR_BYTES) or self.shape[self.contiguous] * self.dtype.itemsize < _ROW_BYTES
        )

    def _rows_step_by(self, size: int) -> bool:
        others = [stride for at, stride in enumerate(self.strides) if at != self.contiguous and self.shape[at] > 1]
        return self.contiguous is not None and all(
            isinstance(s, int) and s * self.dtype.itemsize % size == 0 for s in others
        )

    @cached_property
    def _is_describable(self) -> bool:
        return (
            self.has_aligned_rows
            and self.dtype is not torch.bool
            and all(
                0 < size < _TMA_EXTENT and isinstance(stride, int) and (stride or size == 1)
                for size, stride in zip(self.shape, self.strides, strict=True)
            )
        )

    def suits(self, descriptor: Descriptor, stores: bool) -> bool:
        """Whether TMA can serve the access."""
        inner = self.contiguous
        return (
            inner is not None
            and inner in descriptor.inner
            and self._is_describable
            # A store writes whole units of 16 bytes, which must not reach past the row.
            and not (stores and self.shape[inner] * self.dtype.itemsize % 16)
        )

    def repacked(self, inner: int) -> "Layout":
        """A dense copy, contiguous along `inner`, whose rows start on cache lines."""
        per_line = _ROW_BYTES // self.dtype.itemsize
        strides, step = {inner: 1}, cdiv(self.shape[inner], per_line) * per_line
        for at in reversed(range(len(self.shape))):
            if at != inner:
                strides[at], step = step, step * self.shape[at]
        return Layout(self.dtype, self.shape, tuple(strides[at] for at in range(len(self.shape))))

    def joined(self) -> "Layout":
        """The same elements, with all dimensions as one pack."""
        pairs = [pair for size, stride in zip(self.shape, self.strides, strict=True) for pair in steps(size, stride)]
        return Layout(self.dtype, (self.elements,), (merged(pairs),), self.aligned)

    def rounded(self, steps: int) -> "Layout":
        """A plain layout with the same order and alignment, whose sizes are rounded as by `round_up`."""
        shape, inner = tuple(round_up(size, steps) for size in self.shape), self.contiguous
        per_line = _ROW_BYTES // self.dtype.itemsize
        strides, step = [0] * len(shape), 2
        if inner is not None:
            strides[inner], step = 1, cdiv(shape[inner], per_line) * per_line
            step += 0 if self.has_rows_on_sectors else 16 // self.dtype.itemsize
        moving = [at for at, stride in enumerate(self.strides) if stride and at != inner]
        for at in sorted(moving, key=self.finest_step):
            strides[at], step = step, step * shape[at]
        return Layout(self.dtype, shape, tuple(strides), self.has_aligned_rows)

    def finest_step(self, at: int) -> float:
        """The shortest step along a dimension."""
        return steps(self.shape[at], self.strides[at])[-1][1] if self.shape[at] > 1 else math.inf


@dataclass(frozen=True)
class Problem:
    device: Device
    layouts: dict[str, Layout | None]
    known: dict[str, Any]
    """Sizes and constants as a kernel takes them, and `PRECISION`."""
    given: frozenset[str] = frozenset()
    """The scalars that are only passed on, less those that are `None`."""

    def __hash__(self) -> int:
        return hash((self.device, *self.layouts.values(), *self.known.values()))

    def rounded(self, sizes: Iterable[str], steps: int) -> "Problem":
        """The call that stands for all whose `sizes` and shapes round alike."""
        layouts = {name: layout and layout.rounded(steps) for name, layout in self.layouts.items()}
        known = self.known | {name: round_up(self.size(name), steps) for name in sizes}
        return Problem(self.device, layouts, known, self.given)

    def size(self, size: Size) -> int:
        return size if isinstance(size, int) else max(self.known[size], 0)

    @cached_property
    def of(self) -> SimpleNamespace:
        return SimpleNamespace(**self.known)


def layout_of(tensor: torch.Tensor, rank: int, pack: int | None) -> Layout:
    shape: list[int] = list(tensor.shape)
    strides: list[Stride] = list(tensor.stride())
    if pack is not None:
        packed = slice(pack, pack + tensor.ndim - rank + 1)
        strides[packed] = [merged(list(zip(shape[packed], tensor.stride()[packed], strict=True)))]
        shape[packed] = [math.prod(shape[packed])]
    return Layout(tensor.dtype, tuple(shape), tuple(strides), tensor.data_ptr() % 16 == 0)


def merged(dimensions: list[tuple[int, int]]) -> Stride:
    """The stride of these sizes and strides, outermost first, when they are indexed as one."""
    runs: list[list[int]] = []
    for size, stride in reversed(dimensions):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= size
        elif size != 1:
            runs.append([size, stride])
    if not runs or any(size == 0 for size, _ in runs):
        return 0
    return runs[0][1] if len(runs) == 1 else tuple(number for run in runs for number in run)


def steps(size: int, stride: Stride) -> list[tuple[int, int]]:
    """The inverse of `merged`."""
    return [(size, stride)] if isinstance(stride, int) else list(zip(stride[::2], stride[1::2], strict=True))[::-1]


def as_constant(value: Any) -> Any:
    return TRITON[value] if isinstance(value, torch.dtype) else value


def layout_class(layout: Layout | None) -> str:
    if layout is None:
        return "none"
    order = "strided" if layout.contiguous is None else f"dense in {layout.contiguous}"
    return f"{NAMES[layout.dtype]} {order}{'' if layout.has_aligned_rows else ' unaligned'}"


def size_class(size: int) -> int:
    """The largest size that shares a tuning with `size`."""
    return max(next_power_of_two(size), 16)


def round_up(size: int, steps: int) -> int:
    """The next of so many even steps between 0 and the next power of two."""
    step = cdiv(next_power_of_two(size), steps)
    return cdiv(size, step) * step


def next_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def cdiv(a: int, b: int) -> int:
    return -(-a // b)
