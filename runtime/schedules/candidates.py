"""Finds the few configurations worth timing, over all strategies, by the cost model."""

import math
import os
from collections import Counter
from collections.abc import Sequence

from tgc.runtime.schedules import model
from tgc.runtime.schedules.config import Config, KernelConfig, Sizes
from tgc.runtime.schedules.problem import Problem, cdiv, size_class
from tgc.runtime.schedules.repack import repackable
from tgc.runtime.schedules.space import best_variant, grow, variants
from tgc.runtime.schedules.table import Strategy
from tgc.runtime.schedules.workload import Workload

_FEWEST = 8
_CANDIDATES = max(_FEWEST, min(28, 2 * len(os.sched_getaffinity(0))))
"""They compile side by side, so a machine with more cores can afford more."""
_WORST_RATIO = 1.6
"""How much slower than the best a candidate may be, by the model."""
_CROWDING = 0.025
"""By how much each chosen candidate makes those like it look slower."""
_WORTH_ANOTHER = 1.04
"""How much faster a candidate must be for some other call of the size class, to be tried for its sake."""
_MOST_WORKSPACE = 2**28

Ranked = list[tuple[float, Config]]


def total_estimate(problem: Problem, strategy: Strategy, config: Config) -> float:
    own = problem.under(strategy, config.parts, config.repack)
    kernels = zip(strategy.kernels, config.kernels, strict=True)
    return _repack_time(problem, config.repack) + sum(
        model.estimate(Workload(k, own, config.parts), c) for k, c in kernels
    )


def candidates(problem: Problem, strategies: Sequence[Strategy], read_only: set[str]) -> list[Config]:
    ranked = rank(problem, strategies, read_only)
    first = Workload(strategies[0].kernels[0], problem)
    # A short kernel has little to gain, and so has one that waits for memory. The other kinds are slow to compile.
    count = min(_CANDIDATES, max(_FEWEST, int(ranked[0][0]))) if ranked else 0
    if not first.dots or first.chained or first.has_lane_products:
        return _varied(ranked, min(count, max(_FEWEST, _CANDIDATES // 2)))
    chosen = _varied(ranked, count)
    others = _for_class(first, strategies, ranked, chosen[: count // 2]) if len(chosen) > 1 else []
    return list(dict.fromkeys([*chosen[: count // 2], *others, *chosen]))[: max(count, _FEWEST + len(others))]


def rank(problem: Problem, strategies: Sequence[Strategy], read_only: set[str]) -> Ranked:
    """All configurations that the search meets, with their estimates, the best first."""
    helped = tuple(repackable(Workload(strategies[0].kernels[0], problem), read_only))
    repacks = dict.fromkeys([(), helped, *((one,) for one in helped)])
    found = [item for s in strategies for repack in repacks for item in _Growth(problem, s, repack).search()]
    return sorted(found, key=lambda item: item[0])


def _for_class(first: Workload, strategies: Sequence[Strategy], ranked: Ranked, kept: list[Config]) -> list[Config]:
    """What suits the largest call of the size class, and those with other numbers of rows, better than `kept` does."""
    problem, repack, rows = first.problem, kept[0].repack, first.dots[0][0].rows
    whole = {strategy.name: strategy for strategy in strategies if not strategy.parts}
    largest = tuple((name, size_class(first.extents[name])) for name in first.free)
    pool = _best_of_each_tiling([item for item in ranked if item[1].strategy in whole and item[1].repack == repack])
    if dict(largest).items() - first.extents.items():
        pool += _best_of_each_tiling([x for s in whole.values() for x in _Growth(problem, s, repack, largest).search()])
    samples = [((rows, size_class(first.extents[rows]) * n // 16),) for n in range(9, 17) if rows in first.free]
    found: list[Config] = []
    for extents in [*samples, largest]:
        workloads = {name: Workload(s.kernels[0], problem.under(s, 1, repack), 1, extents) for name, s in whole.items()}
        have = [config for config in (*kept, *found) if config.strategy in whole]
        times = {config: model.estimate(workloads[config.strategy], config.kernels[0]) for config in (*have, *pool)}
        if pool and min(times.values()) * _WORTH_ANOTHER < min(map(times.__getitem__, have), default=math.inf):
            found.append(min(times, key=times.__getitem__))
    return found


def _best_of_each_tiling(ranked: Ranked) -> list[Config]:
    best: dict[object, Config] = {}
    ranked = sorted(ranked, key=lambda item: item[0])
    for time, config in ranked:
        # The calls of a class differ by up to twice the rows.
        if time <= 2 * ranked[0][0]:
            best.setdefault((config.strategy, config.kernels[0].blocks), config)
    return list(best.values())


def _varied(ranked: Ranked, count: int) -> list[Config]:
    """The model errs alike on configurations that are alike, so each pick counts against those that resemble it."""
    pool = {config: (time, _traits(config)) for time, config in ranked[:400] if time <= ranked[0][0] * _WORST_RATIO}
    seen: Counter[object] = Counter()
    chosen: list[Config] = []
    while pool and len(chosen) < count:
        chosen.append(min(pool, key=lambda c: pool[c][0] * (1 + _CROWDING * sum(seen[t] for t in pool[c][1]))))
        seen.update(pool.pop(chosen[-1])[1])
    return chosen


def _traits(config: Config) -> list[object]:
    """Ever narrower families that a configuration belongs to."""
    kernel = config.kernels[0]
    way = (config.strategy, config.repack, kernel.tma == "none")
    return [
        (*way, kernel.blocks[:2]),
        (*way, kernel.blocks),
        (*way, kernel.blocks, kernel.num_warps, kernel.persistent),
    ]


def _repack_time(problem: Problem, repack: tuple[tuple[str, int], ...]) -> float:
    layouts = [layout for name, _ in repack if (layout := problem.layouts[name])]
    return sum(
        model.LAUNCH + 1 + 2.6 * layout.elements * layout.dtype.itemsize / model.MEMORY_RATE for layout in layouts
    )


class _Growth:
    """A beam search over the tile sizes of a strategy's first kernel.

    A later kernel takes what the model likes best.
    """

    def __init__(
        self, problem: Problem, strategy: Strategy, repack: tuple[tuple[str, int], ...], extents: Sizes = ()
    ) -> None:
        self._problem, self._strategy, self._repack, self._extents = problem, strategy, repack, extents
        self._copying = _repack_time(problem, repack)
        self._workloads: dict[int, Workload] = {}
        self._rests: dict[int, tuple[float, tuple[KernelConfig, ...]]] = {}

    def search(self) -> Ranked:
        return grow(self._workload(1), self._configs)

    def _workload(self, parts: int, kernel: int = 0) -> Workload:
        if kernel or parts not in self._workloads:
            own = self._problem.under(self._strategy, parts, self._repack)
            workload = Workload(self._strategy.kernels[kernel], own, parts, self._extents)
            return workload if kernel else self._workloads.setdefault(parts, workload)
        return self._workloads[parts]

    def _configs(self, sizes: Sizes) -> Ranked:
        found = []
        for parts in self._parts(sizes):
            workload = self._workload(parts)
            later, rest = self._rest(parts)
            for first in variants(workload, sizes):
                if not self._repack or first.tma != "none" or workload.has_lane_products:
                    config = Config(self._strategy.name, (first, *rest), parts, self._repack)
                    found.append((model.estimate(workload, first) + later + self._copying, config))
        return found

    def _parts(self, sizes: Sizes) -> list[int]:
        """Counts of parts that give each multiprocessor a whole number of programs."""
        if self._strategy.parts is None:
            return [1]
        whole = self._workload(1)
        blocks = whole.blocks(sizes)
        steps = max((whole.steps(axis.name, blocks) for axis in whole.kernel.axes if axis.in_parts), default=0)
        each = sum(x.span * x.dtype.itemsize for w in self._strategy.workspaces if (x := whole.problem.layouts[w.name]))
        wanted = (
            whole.device.sms * n // max(whole.tiles(blocks), 1) for n in ((1, 2, 4) if whole.dots else (1, 2, 4, 8))
        )
        even = {cdiv(steps, cdiv(steps, parts)) for parts in wanted if parts and steps}
        return sorted(parts for parts in even if parts > 1 and parts * each <= _MOST_WORKSPACE)

    def _rest(self, parts: int) -> tuple[float, tuple[KernelConfig, ...]]:
        if parts not in self._rests:
            best = [best_variant(self._workload(parts, at)) for at in range(1, len(self._strategy.kernels))]
            self._rests[parts] = (sum(time for time, _ in best), tuple(config for _, config in best))
        return self._rests[parts]
