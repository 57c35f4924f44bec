"""The sizes of a drawn call. The CPU executor pays for each step of each program, so most are kept small.

That would hide a fault in a late step of a counted loop, or in the second of some large fixed tiles. So a call may have
one size stretched to reach those, while the others give way.
"""

import math
from collections.abc import Sequence
from typing import Any

from tgc._errors import UsageError
from tgc.runtime.errors import LaunchError
from tgc.runtime.pointers.search import KernelSearch
from tgc.runtime.schedules.loop import LoopSearch
from tgc.sampling.calls import Calls, extent, halved, launches
from tgc.sampling.signature import Assignment

TARGET = "sm_90"
_MOST_VOLUME, _MOST_COUNTED, _MOST_STRETCHED = 2**18, 12, 300
_MOST_BESIDE = 128
"""The product of the other sizes, where one is stretched."""
_COUNTS = (17, 33, 65, 129, 257)
_PROBES = (16, 128, 2**12, 2**16)
"""A function may refuse the larger ones, or run other kernels for them."""
_MOST_LAUNCHES = 64

_Steps = dict[tuple[int, str, str | int], tuple[int, int | None]]
"""By launch, site and axis: the extent, and the size of a fixed tile or a counter. A pointer kernel's grid has none."""


class Sizes:
    def __init__(self, calls: Calls, fixed: Sequence[str]) -> None:
        self._calls, self._fixed = calls, list(fixed)
        self._free = [n for n, u in calls.unknowns.items() if n not in fixed and u.is_size]
        self._stretches: dict[str, list[tuple[int, str]]] = {}

    def bounded(self, requested: Assignment, stretch: int | None) -> Assignment:
        """The request, made small enough to run. `stretch` picks one of the sizes that are worth a longer call."""
        if self._calls.undetermined():
            return self._shrunk(requested, self._free)
        if stretch is None or not (choices := self._choices(requested)):
            return self._calls.within_budget(self._shrunk(requested, self._free), self._fixed, _MOST_COUNTED, TARGET)
        size, name = choices[stretch % len(choices)]
        others = [each for each in self._free if each != name]
        requested = self._shrunk(self._with(requested, name, size), others, min(_MOST_BESIDE, _MOST_VOLUME // size))
        requested = self._calls.within_budget(requested, [*self._fixed, name], _MOST_COUNTED, TARGET)
        return self._calls.within_budget(requested, self._fixed, _MOST_STRETCHED, TARGET)

    def _shrunk(self, requested: Assignment, names: list[str], volume: int = _MOST_VOLUME) -> Assignment:
        requested = dict(requested)
        while math.prod(extent(requested[name]) for name in names) > volume:
            largest = max(names, key=lambda name: extent(requested[name]))
            requested[largest] = halved(requested[largest])
        return requested

    def _choices(self, requested: Assignment) -> list[tuple[int, str]]:
        """Sizes and their names, smallest first. A `const` sets a tile's size more often than it is cut into tiles."""
        names = [n for n in self._free if isinstance(requested[n], int | tuple) and not self._calls.unknowns[n].const]
        for name in names:
            requested = self._with(requested, name, 1)
        if (key := repr(requested)) not in self._stretches:
            self._stretches[key] = sorted((size, name) for name in names for size in self._edges(requested, name))
        return self._stretches[key]

    def _edges(self, requested: Assignment, name: str) -> set[int]:
        """The values of a size that take a counter far, or a fixed tile or a pointer kernel's block once more."""
        found: set[int] = set()
        for probe in _PROBES:
            (low, before), (high, after) = (
                self._steps(self._with(requested, name, n), name) for n in (probe, 2 * probe)
            )
            for axis in before.keys() & after.keys():
                (start, _), (end, size) = before[axis], after[axis]
                if end > start and high > low:
                    unit = math.ceil((high - low) / (end - start))
                    tile = unit * (size or 1)
                    found |= set(_COUNTS) if tile == 1 else {n * tile + (unit if size else 1) for n in (1, 2)}
            if max((at for at, _, _ in after), default=0) >= _MOST_LAUNCHES:
                break
        return {size for size in found if _MOST_COUNTED < size <= _MOST_VOLUME}

    def _steps(self, requested: Assignment, name: str) -> tuple[int, _Steps]:
        """The value that the facts leave to `name`, and what the call then steps through."""
        if (values := self._calls.solve(requested, self._fixed)) is None:
            return 0, {}
        try:
            searches = launches(self._calls.subject.call, self._calls.arguments(requested, values), TARGET)
        except (LaunchError, UsageError):
            return 0, {}
        steps: _Steps = {}
        for at, search in enumerate(searches):
            steps[at, search.name, ""] = 0, None
            if isinstance(search, LoopSearch):
                size = search.problem.size
                axes = search.loop.strategies[0].kernels[0].axes
                steps |= {(at, search.name, a.name): (size(a.extent), size(a.size)) for a in axes if a.size}
            elif isinstance(search, KernelSearch):
                steps |= {(at, search.name, axis): (count, None) for axis, count in enumerate(search.latest.grid)}
        return extent(values[name]), steps

    def _with(self, requested: Assignment, name: str, size: int) -> dict[str, Any]:
        return requested | {name: (size,) if self._calls.unknowns[name].kind == "pack" else size}
