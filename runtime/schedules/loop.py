"""The launch site of a `par for`."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from tgc.runtime.compat import backend
from tgc.runtime.devices import Device
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.recipe import Passed, Recipe
from tgc.runtime.launch.site import Site
from tgc.runtime.schedules import config as configs
from tgc.runtime.schedules import roles
from tgc.runtime.schedules.candidates import candidates
from tgc.runtime.schedules.config import Config
from tgc.runtime.schedules.preference import Preference, forced_preference, preferred
from tgc.runtime.schedules.problem import (
    Problem,
    as_constant,
    cdiv,
    layout_class,
    layout_of,
    next_power_of_two,
    size_class,
)
from tgc.runtime.schedules.recipes import make_recipe
from tgc.runtime.schedules.schedule import Schedule, widened
from tgc.runtime.schedules.space import smallest
from tgc.runtime.schedules.table import Strategy, Tensor
from tgc.runtime.schedules.untimed import Untimed
from tgc.runtime.schedules.workload import MOST_ELEMENTS, Workload
from tgc.runtime.specialise import remember
from tgc.runtime.tuning.determinism import alert_unordered
from tgc.runtime.tuning.search import Search, Unfit


class Loop(Site):
    """`values` has the Triton type of each scalar that is only passed on. None means 64 bits of its own kind."""

    def __init__(
        self,
        name: str,
        digest: str,
        tensors: Sequence[Tensor],
        sizes: Sequence[str],
        constants: Sequence[str],
        strategies: Sequence[Strategy],
        values: Mapping[str, str | None] | None = None,
    ) -> None:
        self.name, self.digest, self.tensors, self.values = name, digest, tensors, values or {}
        self.sizes, self.constants, self.strategies = sizes, constants, strategies
        self.by_name = {strategy.name: strategy for strategy in strategies}
        self.read_only = {tensor.name for tensor in tensors if tensor.use == "read"}
        self.untimed = Untimed(self.by_name, sizes, self.read_only)
        self.estimates: dict[object, float] = {}
        self.multiplies = "PRECISION" in strategies[0].kernels[0].function.arg_names
        typed = [at for at, tensor in enumerate(tensors) if tensor.typed]
        super().__init__(digest, len(tensors), len(self.values), len(sizes) + len(constants), self.multiplies, typed)

    def search(
        self, device: Device, tensors: Sequence[torch.Tensor | None], values: Sequence[Any], selectors: Sequence[Any]
    ) -> "LoopSearch":
        layouts = {
            t.name: None if x is None else layout_of(x, t.rank, t.pack)
            for t, x in zip(self.tensors, tensors, strict=True)
        }
        known = dict(zip((*self.sizes, *self.constants), map(as_constant, selectors), strict=True))
        if self.multiplies:
            known["PRECISION"] = "tf32" if backend.matmul_precision() == "tf32" and device.capability else "ieee"
        passed = {
            name: None if value is None else Passed(at, carrier or ("fp64" if isinstance(value, float) else "i64"))
            for at, ((name, carrier), value) in enumerate(zip(self.values.items(), values, strict=True))
        }
        given = frozenset(name for name, value in passed.items() if value)
        return LoopSearch(self, Problem(device, layouts, known, given), passed)


class LoopSearch(Search[Config]):
    def __init__(self, loop: Loop, problem: Problem, passed: dict[str, Passed | None]) -> None:
        self.name, self.digest, self.device, self.problem = loop.name, loop.digest, problem.device, problem
        self.updated = tuple(slot for slot, tensor in enumerate(loop.tensors) if tensor.use == "update")
        self.overwritten = tuple(slot for slot, tensor in enumerate(loop.tensors) if tensor.use == "overwrite")
        self.read_only = loop.read_only
        self.loop, self._passed = loop, passed
        self._strategies = loop.by_name
        self._direct = Workload(loop.strategies[0].kernels[0], problem)
        self._least = Config("direct", (smallest(self._direct),))
        self._has_work = self._direct.tiles(self._direct.blocks(self._least.kernels[0].blocks)) > 0
        if self._has_work:
            self._check()

    def size_class(self) -> str:
        return self._size_class

    @cached_property
    def _size_class(self) -> str:
        workload, known = self._direct, self.problem.known
        extents = {axis.extent: size_class(workload.extents[axis.name]) for axis in workload.kernel.axes}
        # A tile of a merged axis may take one position of a part, so small extents differ too.
        small = workload.unmerged(workload.merged)
        extents |= {workload.axes[name].extent: next_power_of_two(workload.extents[name]) for name in small}
        parts = [f"{name} <= {size}" for name, size in extents.items() if name in self.loop.sizes]
        parts += [f"{name} = {value}" for name, value in known.items() if name not in self.loop.sizes]
        parts += [f"{name}: {layout_class(layout)}" for name, layout in self.problem.layouts.items()]
        layouts = self.problem.layouts.items() if workload.dots else ()
        parts += [
            f"{name} off sectors" for name, x in layouts if x and x.has_aligned_rows and not x.has_rows_on_sectors
        ]
        # The size of a scatter's table decides whether it can be counted or copied.
        tables = {a.tensor: x for a, x in workload.accesses if a.kind == "add" and None in a.along}
        parts += [f"{name} holds <= {size_class(x.elements)}" for name, x in tables.items()]
        parts += [f"{name} joined" for strategy in self.loop.strategies for name in widened(self.problem, strategy)]
        return ", ".join(parts + [f"no {name}" for name, value in self._passed.items() if value is None])

    def settled(self) -> Config | None:
        if not self._has_work:
            return self._least
        wish = forced_preference() or (None if self.device.target else Preference())
        return preferred(wish, self.problem, self.loop.strategies, self.read_only) if wish else None

    def candidates(self) -> list[Config]:
        return candidates(self.problem, self.loop.strategies, self.read_only)

    def untimed(self) -> list[Config]:
        return self.loop.untimed.choices(self.problem)

    def fallbacks(self) -> list[Config]:
        return [self._plain(16), self._least]

    def plainest(self) -> list[Config]:
        """Tiles of 32 rows are too small for Hopper's `wgmma`."""
        return [self._plain(32), *self.fallbacks()]

    def witnesses(self, config: Config) -> list[Config]:
        return [self._plain(32), self._plain(16), self._plain(1024)]

    def _plain(self, tile: int) -> Config:
        return preferred(Preference(tile=tile, num_stages=1), self.problem, self.loop.strategies, self.read_only)

    def estimate(self, config: Config) -> float:
        key = (config, self._vicinity)
        if (found := self.loop.estimates.get(key)) is None:
            found = self._schedule(config).estimate(config.kernels)
            remember(self.loop.estimates, key, found)
        return found

    @cached_property
    def _vicinity(self) -> object:
        """Calls whose extents are within a 64th of their size class share estimates, so a growing sequence is cheap."""
        extents = [cdiv(64 * extent, size_class(extent)) for extent in self._direct.extents.values()]
        return self.device, self.size_class(), *extents

    def recipe(self, config: Config) -> Recipe:
        if self._strategies[config.strategy].kernels[0].roles and not roles.fits(
            self._schedule(config).workloads[0], config.kernels[0]
        ):
            raise Unfit("its roles do not suit these tensors")
        wide = bool((wish := forced_preference()) and wish.wide)
        return make_recipe(self.problem, self._strategies[config.strategy], config, self._passed, self.loop.sizes, wide)

    def encode(self, config: Config) -> dict[str, Any]:
        return configs.encode(config)

    def decode(self, data: dict[str, Any]) -> Config:
        config = configs.decode(data)
        strategy = self._strategies[config.strategy]
        for name, inner in config.repack:
            layout = self.problem.layouts[name]
            if name not in self.read_only or layout is None or inner not in range(len(layout.shape)):
                raise ValueError(f"`{name}` cannot be repacked so")
        for kernel, own in zip(strategy.kernels, config.kernels, strict=True):
            named = dict(own.blocks).keys() - {axis.tail for axis in kernel.axes}
            if named != {axis.name for axis in kernel.axes if axis.is_free}:
                raise ValueError("the tile sizes are for other axes")
        return config

    def _schedule(self, config: Config) -> Schedule:
        return Schedule(self.problem, self._strategies[config.strategy], config.repack, config.parts)

    def _check(self) -> None:
        workload = self._direct
        blocks = workload.blocks(self._least.kernels[0].blocks)
        for names in workload.kernel.blocks:
            if math.prod(blocks[name] for name in names) > MOST_ELEMENTS:
                wholes = (name for name in workload.unmerged(names) if workload.axes[name].role == "whole")
                sizes = ", ".join(f"`{name}` spans {workload.extents[name]}" for name in wholes)
                shape = " x ".join(str(blocks[name]) for name in names)
                raise LaunchError(
                    f"{self.name}: a tile holds at most {MOST_ELEMENTS} elements, with each axis rounded up to a power "
                    f"of two, and this one is {shape} ({sizes}): loop over `tiles` instead"
                )
        for access, layout in workload.accesses:
            if access.kind == "add" and layout.dtype.is_floating_point:
                alert_unordered(self.device, self.name, f"the float atomics on `{access.tensor}`")
