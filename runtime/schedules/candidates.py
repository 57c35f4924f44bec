"""Finds the few configurations worth timing, over all strategies, by the cost model."""

import heapq
import math
import os
from collections.abc import Sequence, Set
from dataclasses import replace

from tgc.runtime.schedules import roles
from tgc.runtime.schedules.config import Config, KernelConfig, Sizes
from tgc.runtime.schedules.describe import estimate
from tgc.runtime.schedules.merged import best_splits
from tgc.runtime.schedules.problem import Problem, cdiv, size_class
from tgc.runtime.schedules.repack import repackable
from tgc.runtime.schedules.schedule import Schedule
from tgc.runtime.schedules.space import best_variant, grow, long_sides, variants
from tgc.runtime.schedules.table import Strategy
from tgc.runtime.schedules.workload import Workload
from tgc.runtime.tuning.shortlist import shortlist

_FEWEST = 8
_CANDIDATES = max(_FEWEST, min(28, 2 * len(os.sched_getaffinity(0))))
"""They compile side by side, so a machine with more cores can afford more."""
_POOL = 400
_SHARED = 8
_SHARES = [("share", elements) for elements in (4, 8, 16, 32)]
_THICK = 2048
"""Elements. A program that can take so many gains nothing from more."""
_WORST_RATIO = 1.6
"""How much slower than the best a candidate may be, by the model."""
_ROLES_RATIO, _FAR_AHEAD = 1.3, 1.1
_TOO_SHORT = 12.0
"""Microseconds. A shorter kernel does not repay the start of its roles."""
_WORTH_ANOTHER = 1.04
"""How much faster a candidate must be for some other call of the size class, to be tried for its sake."""
_LIKELY = 16
_LONG = 120.0
"""Microseconds. In so long a product what the model leaves out counts little, and the winner is among its first few."""
_FEW = 4

Ranked = list[tuple[float, Config]]


def candidates(problem: Problem, strategies: Sequence[Strategy], read_only: Set[str]) -> list[Config]:
    """The two back ends have models of their own, so each gets its share of the candidates."""
    ranked, first = rank(problem, strategies, read_only), Workload(strategies[0].kernels[0], problem)
    times = {config: time for time, config in ranked}
    with_roles = [(time, c) for time, c in ranked if c.kernels[0].consumers and time <= ranked[0][0] * _ROLES_RATIO]
    specialised = shortlist(with_roles, _CANDIDATES // 7 + 1, _families)
    plain = [item for item in ranked if not item[1].kernels[0].consumers]
    lead = plain[0][0] / times[specialised[0]] if specialised and plain else 0
    most = _CANDIDATES - max(len(specialised) - 2, 0)
    if first.chained and specialised:
        # These are slow to compile, and a plain one seldom wins from far behind.
        most = _FEWEST // 2 if lead > _FAR_AHEAD else _FEWEST + 1
    if specialised and not (first.chained or specialised[0].repack) and (ranked[0][0] >= _LONG or long_sides(first)):
        specialised = specialised[:_FEW]
        others = _beside_roles(first, strategies, plain, specialised, is_behind=lead > 1)
    else:
        others = _plain_candidates(first, [s for s in strategies if not s.kernels[0].roles], plain, most)
    return [*specialised, *others] if lead > 1 else [*others[:1], *specialised, *others[1:]]


def _plain_candidates(first: Workload, strategies: Sequence[Strategy], ranked: Ranked, most: int) -> list[Config]:
    # A short kernel has little to gain, and so has one that waits for memory. The other kinds are slow to compile.
    count = min(most, max(_FEWEST, int(ranked[0][0]))) if ranked else 0
    close = [(time, config) for time, config in ranked[:_POOL] if time <= ranked[0][0] * _WORST_RATIO]
    if not first.dots:
        return _without_products(first.problem, strategies, ranked, min(count, max(_FEWEST, _CANDIDATES // 2)))
    if first.chained or first.has_lane_products:
        return shortlist(close, min(count, max(_FEWEST, _CANDIDATES // 2)), _families)
    chosen = shortlist(close, count, _families)
    others = _for_class(first, strategies, ranked, chosen[: count // 2]) if len(chosen) > 1 else []
    return list(dict.fromkeys([*chosen[: count // 2], *others, *chosen]))[: max(count, _FEWEST + len(others))]


def _beside_roles(
    first: Workload, strategies: Sequence[Strategy], ranked: Ranked, specialised: list[Config], is_behind: bool
) -> list[Config]:
    """For a large product: a few unlike configurations, and unless roles lead, the model's very best, however alike."""
    best = [] if is_behind else [config for _, config in ranked[:_FEW]]
    count = 2 * _FEW if ranked and ranked[0][0] < 2 * _TOO_SHORT else _FEW  # The model knows a short one less well.
    chosen = list(dict.fromkeys([*shortlist(ranked[:_POOL], count, _families), *best]))
    return chosen and [*chosen, *_for_class(first, strategies, ranked, [*chosen, *specialised])]


def _without_products(problem: Problem, strategies: Sequence[Strategy], ranked: Ranked, count: int) -> list[Config]:
    """The model knows little of such a kernel's arithmetic and registers, so the shares of a thread differ widely."""
    workloads = {strategy.name: Schedule(problem, strategy).workloads[0] for strategy in strategies}

    def families(config: Config) -> list[object]:
        kernel, workload = config.kernels[0], workloads[config.strategy]
        size = workload.largest(workload.blocks(kernel.blocks))
        return [("share", size // (32 * kernel.num_warps)), ("size", size), *_families(config)]

    distinct: dict[object, tuple[float, Config]] = {}
    for time, config in ranked:
        if time <= ranked[0][0] * _WORST_RATIO:
            # Bundles of one iteration are the direct kernel again.
            kernel = config.kernels[0]
            thick = replace(kernel, blocks=tuple(item for item in kernel.blocks if item[1] > 1))
            distinct.setdefault(
                (thick, config.parts > 1 and config.strategy, config.parts, config.repack), (time, config)
            )
    leaders: dict[object, Config] = {}
    for _, config in list(distinct.values()):
        leaders.setdefault(config.strategy, config)
        if (share := families(config)[0]) in _SHARES:
            leaders.setdefault(share, config)
        # What does not vary along an axis, such as a rotation's angle along the heads, is computed once for a tile.
        for name in (name for name, size in config.kernels[0].blocks if size >= _SHARED):
            leaders.setdefault((config.strategy, name), config)
    chosen = shortlist(list(distinct.values())[:_POOL], count, families)
    return list(dict.fromkeys([*chosen[:1], *leaders.values(), *chosen]))[:count]


def rank(problem: Problem, strategies: Sequence[Strategy], read_only: Set[str]) -> Ranked:
    """All configurations that the search meets, with their estimates, the best first."""
    direct = Workload(strategies[0].kernels[0], problem)
    helped = tuple(repackable(direct, read_only))
    least = direct.blocks(direct.in_order(()))
    if direct.largest(direct.blocks((name, direct.steps(name, least)) for name in direct.free)) >= _THICK:
        strategies = [strategy for strategy in strategies if not strategy.thickens]
    repacks = dict.fromkeys([(), helped, *((one,) for one in helped)])
    found = [item for s in strategies for repack in repacks for item in _Growth(Schedule(problem, s, repack)).search()]
    plain = [item for item in found if not item[1].kernels[0].consumers]
    return sorted(plain if any(time < _TOO_SHORT for time, _ in plain) else found, key=lambda item: item[0])


def _for_class(first: Workload, strategies: Sequence[Strategy], ranked: Ranked, kept: list[Config]) -> list[Config]:
    """What suits the largest call of the size class, and those with other numbers of rows, better than `kept` does."""
    problem, repack, rows = first.problem, kept[0].repack, first.dots[0][0].rows
    whole = {strategy.name: strategy for strategy in strategies if not strategy.parts}

    def workloads_at(extents: Sizes) -> dict[str, Workload]:
        return {name: Schedule(problem, s, repack, extents=extents).workloads[0] for name, s in whole.items()}

    largest = tuple((name, size_class(first.extents[name])) for name in first.free)
    paces = _paces(
        [item for item in ranked if item[1].strategy in whole and item[1].repack == repack], workloads_at(())
    )
    if any(16 * first.extents[name] < 15 * size for name, size in largest):
        schedules = [Schedule(problem, s, repack, extents=largest) for s in whole.values() if not s.kernels[0].roles]
        paces += _paces([item for each in schedules for item in _Growth(each).search()], workloads_at(largest))
    samples = [((rows, size_class(first.extents[rows]) * n // 16),) for n in range(9, 17) if rows in first.free]
    found: list[Config] = []
    for extents in [*samples, largest]:
        workloads = workloads_at(extents)
        likely = heapq.nsmallest(_LIKELY, paces, key=lambda item: item[0] * _waves(workloads, item[1]))
        have = [config for config in (*kept, *found) if config.strategy in whole]
        pool = dict.fromkeys([*have, *(config for _, config in likely)])
        times = {config: estimate(workloads[config.strategy], config.kernels[0]) for config in pool}
        if likely and min(times.values()) * _WORTH_ANOTHER < min(map(times.__getitem__, have), default=math.inf):
            found.append(min(times, key=times.__getitem__))
    return found


def _paces(ranked: Ranked, workloads: dict[str, Workload]) -> Ranked:
    """The best of each tiling, with its time for one wave. That gives a quick guess at its time for another call."""
    best = set(best_of_each_tiling(ranked))
    return [(time / _waves(workloads, config), config) for time, config in ranked if config in best]


def _waves(workloads: dict[str, Workload], config: Config) -> int:
    workload = workloads[config.strategy]
    return max(cdiv(workload.tiles(workload.blocks(config.kernels[0].blocks)), workload.device.sms), 1)


def best_of_each_tiling(ranked: Ranked) -> list[Config]:
    best: dict[object, Config] = {}
    ranked = sorted(ranked, key=lambda item: item[0])
    for time, config in ranked:
        # The calls of a class differ by up to twice the rows.
        if time <= 2 * ranked[0][0]:
            best.setdefault(
                (config.strategy, config.repack, config.parts, config.kernels[0].blocks, config.kernels[0].sharers),
                config,
            )
    return list(best.values())


def _families(config: Config) -> list[object]:
    """Ever narrower families that a configuration belongs to."""
    kernel = config.kernels[0]
    way = (config.strategy, config.repack, kernel.tma == "none")
    return [
        *([config.parts] if config.parts > 1 else []),
        (*way, kernel.blocks[:2]),
        (*way, kernel.blocks),
        (*way, kernel.blocks, kernel.num_warps, kernel.persistent, kernel.sharers),
    ]


class _Growth:
    """A beam search over the tile sizes of a schedule's first kernel. A later one takes what the model likes best."""

    def __init__(self, schedule: Schedule) -> None:
        self._whole = schedule
        self._parted: dict[int, tuple[Schedule, float, list[KernelConfig]]] = {}

    def search(self) -> Ranked:
        whole = self._whole
        if whole.strategy.kernels[0].roles:
            found = [item for first in roles.variants(whole.workloads[0]) for item in self._with_roles(first)]
        else:
            found = grow(whole.workloads[0], self._configs)
        return best_splits(whole.workloads[0], found) if whole.workloads[0].merged else found

    def _with_roles(self, first: KernelConfig) -> Ranked:
        parted = map(self._in_parts, self._whole.part_counts(first.blocks))
        return [
            (estimate(schedule.workloads[0], first) + later + schedule.copying, schedule.config((first, *rest)))
            for schedule, later, rest in parted
        ]

    def _configs(self, sizes: Sizes) -> Ranked:
        found = []
        for parts in self._whole.part_counts(sizes):
            schedule, later, rest = self._in_parts(parts)
            workload = schedule.workloads[0]
            for time, first in variants(workload, sizes):
                if not schedule.repack or first.tma != "none" or workload.has_lane_products:
                    found.append((time + later + schedule.copying, schedule.config((first, *rest))))
        return found

    def _in_parts(self, parts: int) -> tuple[Schedule, float, list[KernelConfig]]:
        if parts not in self._parted:
            schedule = self._whole.in_parts(parts)
            best = [best_variant(workload) for workload in schedule.workloads[1:]]
            self._parted[parts] = schedule, sum(time for time, _ in best), [config for _, config in best]
        return self._parted[parts]
