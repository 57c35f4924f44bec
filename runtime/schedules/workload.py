"""One kernel on one problem: its extents, the tile sizes that it admits, and how often it does what."""

import math
from collections.abc import Iterable, Mapping
from types import SimpleNamespace

import torch

from tgc.runtime.devices import Device
from tgc.runtime.dtypes import as_torch
from tgc.runtime.schedules.config import KernelConfig, Sizes
from tgc.runtime.schedules.problem import Layout, Problem, cdiv, next_power_of_two
from tgc.runtime.schedules.table import Access, Axis, Descriptor, Dot, Kernel

MOST_ELEMENTS = 2**20
"""Triton's limit on one block."""
_TMA_BOX = 256
_LEAST_BLOCK = 128
"""Bytes. TMA faults unless its buffer starts on so many, and Triton lays a pipeline's buffers end to end."""
_LEAST_SPAN_ON_BLACKWELL = 2**17
"""Bytes. Over a smaller tensor with gaps, some drivers make a descriptor that faults (triton-lang/triton, 10442)."""
_LEAST_TAIL = 16
"""So that each tail starts on 16 bytes, as TMA needs."""
_THINNED = 3
"""By how much a survey is taken to shorten a loop. What it finds is known only on the GPU."""

Blocks = Mapping[str, int]


class Workload:
    """`extents` replace those of some axes, to stand for another call of the size class."""

    def __init__(self, kernel: Kernel, problem: Problem, parts: int = 1, extents: Sizes = ()) -> None:
        self.kernel, self.problem, self.device, self.parts = kernel, problem, problem.device, parts
        self.axes = {axis.name: axis for axis in kernel.axes}
        self.free = [axis.name for axis in kernel.axes if axis.is_free]
        self.extents = {axis.name: problem.size(axis.extent) for axis in kernel.axes} | dict(extents)
        self.merged = {axis.name: axis.parts for axis in kernel.axes if axis.parts}
        self.extents |= {name: math.prod(self.extents[part] for part in parts) for name, parts in self.merged.items()}
        self.lengths = {axis.name: self._lengths(axis) for axis in kernel.axes if axis.ends}
        """For each loop that follows parallel axes: its length at their first, middle and last positions."""
        self.accesses = [(a, layout) for a in kernel.accesses if (layout := problem.layouts[a.tensor])]
        self.dots: list[tuple[Dot, torch.dtype]] = [
            (dot, as_torch(dot.dtype(problem.of)) or torch.float32) for dot in kernel.dots
        ]
        operands = [{dot.inner, outer} for dot in kernel.dots for outer in (dot.rows, dot.columns)]
        self.chained = [dot for dot in kernel.dots if {dot.rows, dot.columns} in operands]
        """The products whose results go into another."""
        self.has_lane_products = any(self.is_by_lanes(dot, dtype) for dot, dtype in self.dots)
        self.sweeps = any(axis.swept for axis in kernel.axes)
        self.flattens = "FLATTEN" in kernel.function.arg_names
        """Whether a persistent program starts to read for its next tile while it finishes this one."""
        self.least = dict.fromkeys(self.axes, 1)
        """The smallest tile along each axis that the tensor cores can contract."""
        for dot, dtype in self.dots:
            self.least[dot.inner] = max(self.least[dot.inner], 32 if dtype.itemsize == 1 else 16)
        self._tails = {axis.name: axis.tail for axis in kernel.axes if axis.tail}
        for name, tail in self._tails.items():
            self.least[tail] = max(self.least[tail], _LEAST_TAIL)
            self.least[name] = 2 * self.least[tail]
        fixed = (axis for axis in kernel.axes if not axis.is_free and axis.role not in ("tail", "merged"))
        self._fixed = {axis.name: self._fixed_size(axis) for axis in fixed}

    def blocks(self, sizes: Iterable[tuple[str, int]]) -> dict[str, int]:
        """The tile size of each axis, given those of the free ones. A tail that has none given is half its tile."""
        blocks = self._fixed | {name: max(size, self.least[name]) for name, size in sizes}
        blocks = {tail: blocks[name] // 2 for name, tail in self._tails.items()} | blocks
        for name, parts in self.merged.items():
            free = [part for part in parts if part in self.free]
            while free and math.prod(blocks[part] for part in parts) < self.least[name]:
                blocks[free[0]] *= 2
        return blocks | {name: math.prod(blocks[part] for part in parts) for name, parts in self.merged.items()}

    def in_order(self, sizes: Iterable[tuple[str, int]]) -> Sizes:
        """The size of each free axis, as a configuration lists them. One that is not given has its least."""
        given = dict(sizes)
        return tuple((name, given.get(name, self.least[name])) for name in self.free)

    def unmerged(self, names: Iterable[str]) -> list[str]:
        """With the parts of each merged axis in its place."""
        return [part for name in names for part in self.merged.get(name, (name,))]

    def with_tail(self, sizes: Sizes, fraction: int) -> Sizes:
        """The sizes of the free axes, and of a tail that is so many times narrower than its tile."""
        blocks = self.blocks(sizes)
        tails = ((tail, max(blocks[name] // fraction, self.least[tail])) for name, tail in self._tails.items())
        return (*sizes, *tails)

    def steps(self, name: str, blocks: Blocks) -> int:
        """How many tiles the grid has along an axis, or one program's loop."""
        axis = self.axes[name]
        extent = min(self.extents[name], blocks[axis.parent]) if axis.parent else self.extents[name]
        if axis.among:
            extent = cdiv(extent, max(self.extents[axis.among], 1))
        if name in self.lengths:
            extent = min(extent, max(self.lengths[name]) + sum(blocks[other] - 1 for other in axis.follows))
        if axis.listed:
            extent = cdiv(extent, _THINNED)
        count = cdiv(extent, blocks[name] + (blocks[axis.tail] if axis.tail else 0)) + (
            self.extents[axis.runs] if axis.runs and extent else 0
        )
        return cdiv(count, self.parts) if axis.in_parts else count

    def is_even(self, name: str, blocks: Blocks) -> bool:
        """Whether all tiles along an axis are full."""
        axis = self.axes[name]
        if axis.parts:
            return all(self.is_even(part, blocks) for part in axis.parts)
        bounds = axis.bounds if axis.bounded_if is None or self.problem.known[axis.bounded_if] else ()
        ends = [size for other in bounds for size in (self.extents[other], blocks[other])]
        return self.extents[name] > 0 and all(end % blocks[name] == 0 for end in (self.extents[name], *ends))

    def tiles(self, blocks: Blocks) -> int:
        return math.prod(self.steps(axis.name, blocks) for axis in self.kernel.axes if axis.role == "grid")

    def repeats(self, loops: Iterable[str], blocks: Blocks) -> int:
        return math.prod(self.steps(name, blocks) for name in loops)

    def largest(self, blocks: Blocks) -> int:
        """The elements of the largest value."""
        return max((math.prod(blocks[name] for name in names) for names in self.kernel.blocks), default=1)

    def precision(self, dot: Dot) -> str | None:
        return dot.precision(self.problem.of) if dot.precision else None

    def is_precise(self, dot: Dot) -> bool:
        """Whether a product of fp8 tiles is added to its sum outside the tensor cores."""
        return dot.fast is not None and not dot.fast(self.problem.of)

    def is_by_lanes(self, dot: Dot, dtype: torch.dtype) -> bool:
        """Whether a product runs on the ordinary arithmetic units, and not on the tensor cores."""
        return dtype is torch.float32 and self.precision(dot) not in ("tf32", "tf32x3")

    def has_unit_steps(self, descriptor: Descriptor) -> bool:
        return all(self.problem.known[name] == 1 for name in descriptor.units)

    def uses_tma(self, access: Access, layout: Layout, config: KernelConfig, blocks: Blocks) -> bool:
        stores = access.kind != "read"
        if access.tma is None or config.tma == "none" or (stores and config.tma == "loads"):
            return False
        if not self.device.has_tma or is_too_small(layout, self.device) or not layout.suits(access.tma, stores):
            return False
        side = int(layout.contiguous == access.tma.columns)
        # The block must be a matrix as it lies in shared memory, so along its rows only one part may move.
        if not self.has_unit_steps(access.tma) or any(
            blocks[access.along[at] or ""] > 1 for at in access.tma.outer[side]
        ):
            return False
        if math.prod(blocks[name] for name in access.axes) * layout.dtype.itemsize < _LEAST_BLOCK:
            return False
        width = blocks[access.axes[side]]
        narrowest = 32 if stores and config.tma == "halves" else 16
        return width * layout.dtype.itemsize >= narrowest and all(blocks[name] <= _TMA_BOX for name in access.axes)

    def _lengths(self, axis: Axis) -> list[int]:
        assert axis.ends is not None
        lengths = []
        for halves in range(3):
            at = {name: (self.extents[name] - 1) * halves // 2 for name in axis.follows}
            lo, hi, first, last, before, after = axis.ends(
                SimpleNamespace(**self.problem.known | {"AT": at, "GIVEN": self.problem.given})
            )
            lo, hi = max(lo, first, 0), min(hi, last, self.extents[axis.name])
            lengths.append(max(hi - lo - max(min(after, hi) - max(before, lo), 0), 0))
        return lengths

    def _fixed_size(self, axis: Axis) -> int:
        if axis.size is not None:
            # Any other size than a power of two has passed the launch checks only if its loop is never reached.
            return next_power_of_two(self.problem.size(axis.size))
        return max(next_power_of_two(self.extents[axis.name]), self.least[axis.name])


def is_too_small(layout: Layout, device: Device) -> bool:
    """Whether TMA is unsafe on a tensor of this size. It would gain nothing there either."""
    return device.capability >= 100 and layout.span * layout.dtype.itemsize < _LEAST_SPAN_ON_BLACKWELL
