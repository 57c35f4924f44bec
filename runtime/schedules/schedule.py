"""A strategy, applied to one call. Only this module knows what a strategy's parts and workspaces mean."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tgc.runtime.costs.model import LAUNCH, MEMORY_RATE
from tgc.runtime.dtypes import as_torch
from tgc.runtime.schedules.config import Config, KernelConfig, Repack, Sizes
from tgc.runtime.schedules.describe import estimate
from tgc.runtime.schedules.problem import Layout, Problem, cdiv
from tgc.runtime.schedules.table import Strategy
from tgc.runtime.schedules.workload import Workload

_MOST_WORKSPACE = 2**28
_TYPICAL_TILE = 128
_MOST_LISTED = 2**14
_SWEPT = (8, 32)
"""How many turns a sweep may have."""


class Schedule:
    """All of a configuration but the choices for each kernel. `extents` are as for `Workload`.

    `tiles` has the first kernel's tile sizes, on which a survey depends. Until they are chosen it takes typical ones.
    """

    def __init__(
        self,
        call: Problem,
        strategy: Strategy,
        repack: Repack = (),
        parts: int = 1,
        extents: Sizes = (),
        tiles: Sizes = (),
    ) -> None:
        self.call, self.strategy, self.repack, self._extents = call, strategy, repack, extents
        self.parts = parts if strategy.parts else 1
        self.sizes = {strategy.parts: parts} if strategy.parts else {}
        """Those that its kernels take beside the call's."""
        if strategy.tilings:
            first = Workload(strategy.kernels[0], replace(call, layouts=defaultdict(lambda: None)))
            blocks = first.blocks(tiles or [(name, _TYPICAL_TILE) for name in first.free])
            for axis, size, count in strategy.tilings:
                self.sizes |= {size: blocks[axis], count: cdiv(first.extents[axis], blocks[axis])}
                self.parts = max(self.sizes[count], 1)  # The last is the loop's, which a survey cuts into single tiles.
        if strategy.join:
            self.sizes[strategy.join.size] = math.prod(map(call.size, strategy.join.extents))
        own = replace(call, known=call.known | self.sizes)
        self._copies = {name: x.repacked(inner) for name, inner in repack if (x := call.layouts[name])}
        self._workspaces = {}
        for workspace in strategy.workspaces:
            dtype, shape = as_torch(workspace.dtype(own.of)), tuple(map(own.size, workspace.shape))
            assert dtype is not None
            strides = tuple(math.prod(shape[at + 1 :]) for at in range(len(shape)))
            self._workspaces[workspace.name] = Layout(dtype, shape, strides)
        self.temporaries = self._copies | self._workspaces
        layouts = call.layouts | self.temporaries
        if strategy.join:
            layouts |= {name: x.joined() for name in strategy.join.tensors if (x := layouts[name])}
        own = replace(own, layouts=layouts)
        self.workloads = [Workload(kernel, own, self.parts, extents) for kernel in strategy.kernels]
        self.copying = sum(
            LAUNCH + 1 + 2.6 * x.elements * x.dtype.itemsize / MEMORY_RATE for x in self._copies.values()
        )
        zeroed = (self._workspaces[workspace.name] for workspace in strategy.workspaces if workspace.zeroed)
        self.copying += sum(x.elements * x.dtype.itemsize / MEMORY_RATE for x in zeroed)
        """The time that repacking and zeroing take."""

    def config(self, kernels: Sequence[KernelConfig]) -> Config:
        return Config(self.strategy.name, tuple(kernels), self.parts, self.repack)

    def estimate(self, kernels: Sequence[KernelConfig]) -> float:
        return self.copying + sum(map(estimate, self.workloads, kernels))

    def in_parts(self, parts: int) -> "Schedule":
        return Schedule(self.call, self.strategy, self.repack, parts, self._extents)

    def admits(self, sizes: Sizes) -> bool:
        """Whether a survey, if it has one, can take the first kernel's tile sizes. It is in plain Triton."""
        if not self.strategy.tilings:
            return True
        first, survey, _ = self.workloads
        reads = [self.call.layouts[access.tensor] for access in survey.kernel.accesses if access.kind == "read"]
        if reads and not any(reads):
            return False  # The mask is an `Option`, and absent.
        blocks, axes = first.blocks(sizes), [axis for axis, _, _ in self.strategy.tilings]
        space: float = sum(x.span * x.dtype.itemsize for x in self._workspaces.values())
        space *= math.prod(self.sizes[size] / blocks[axis] for axis, size, _ in self.strategy.tilings)
        is_short = first.extents[axes[-1]] <= _MOST_LISTED * blocks[axes[-1]]
        return is_short and space <= _MOST_WORKSPACE and all(blocks[axis].bit_count() == 1 for axis in axes)

    def part_counts(self, sizes: Sizes) -> list[int]:
        """For a schedule of one part: the counts that give each multiprocessor a whole number of programs."""
        if self.strategy.join:
            return [1] if widened(self.call, self.strategy) else []
        if self.strategy.parts is None:
            return [1] if self.admits(sizes) else []
        whole = self.workloads[0]
        blocks = whole.blocks(sizes)
        steps = max((whole.steps(axis.name, blocks) for axis in whole.kernel.axes if axis.in_parts), default=0)
        if whole.sweeps:
            return sorted({cdiv(steps, turns) for turns in _SWEPT}) if steps > 1 else []
        each = sum(x.span * x.dtype.itemsize for x in self._workspaces.values())
        tiles = max(whole.tiles(blocks), 1)
        waves = (1, 2, 4) if whole.dots and not whole.chained else (1, 2, 4, 8)
        wanted = (whole.device.sms * n // tiles for n in waves)
        even = {cdiv(steps, cdiv(steps, parts)) for parts in wanted if parts and steps}
        return sorted(parts for parts in even if parts > 1 and parts * each <= _MOST_WORKSPACE)


def widened(call: Problem, strategy: Strategy) -> list[str]:
    """The tensors that a strategy with joined dimensions moves 16 bytes at a time, if the direct kernel cannot."""
    if not strategy.join:
        return []
    layouts = {name: x for name in strategy.join.tensors if (x := call.layouts[name])}
    dense = {name: x for name, x in layouts.items() if x.aligned and x.joined().strides == (1,)}
    row = call.size(strategy.join.extents[-1])
    return list(dense) if any(row * x.dtype.itemsize % 16 for x in dense.values()) else []
