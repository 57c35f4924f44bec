"""How the tile size of a merged axis is shared among its parts. See Note [Merged axes]."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tgc.runtime.schedules.config import Config, Sizes
from tgc.runtime.schedules.problem import cdiv
from tgc.runtime.schedules.workload import Workload


def groups(workload: Workload) -> list[list[str]]:
    """The free axes, with those together whose sizes multiply in some merged axis."""
    found = [[name] for name in workload.free]
    for parts in workload.merged.values():
        joined = {name for group in found if not set(group).isdisjoint(parts) for name in group}
        found = [group for group in found if joined.isdisjoint(group)] + [sorted(joined, key=workload.free.index)]
    return sorted(filter(None, found), key=lambda group: workload.free.index(group[0]))


def splits(choices: Mapping[str, Sequence[int]], most: int) -> dict[int, list[Sizes]]:
    """Each way to give the axes their sizes, by the product of those, up to `most`."""
    ways: list[tuple[int, Sizes]] = [(1, ())]
    for name, sizes in choices.items():
        ways = [(n * size, (*way, (name, size))) for n, way in ways for size in sizes if n * size <= most]
    return {n: [way for _, way in same] for n, same in itertools.groupby(sorted(ways), key=lambda item: item[0])}


def promising(workload: Workload, ways: Iterable[Sizes]) -> list[Sizes]:
    """Of splits of one size: that with the least padding, and the longest along the last parts, as tensors are.

    Where products feed each other, a loop's length may follow the last part, so the shortest is tried too.
    """

    def tiles(way: Sizes) -> int:
        return math.prod(cdiv(workload.extents[name], size) for name, size in way)

    ordered = sorted(ways, key=lambda way: _in_parts(workload, way))
    shortest = [min(reversed(ordered), key=tiles)] if ordered and workload.chained else []
    return list(dict.fromkeys([min(ordered, key=tiles), ordered[0], *shortest])) if ordered else []


def best_splits(workload: Workload, ranked: list[tuple[float, Config]]) -> list[tuple[float, Config]]:
    """Configurations that differ only in a split run much alike, so the best stands for all, and leaves room."""
    parts, best = workload.unmerged(workload.merged), dict[object, tuple[float, Config]]()
    shapes = {
        sizes: tuple(item for item in workload.blocks(sizes).items() if item[0] not in parts)
        for sizes in {config.kernels[0].blocks for _, config in ranked}
    }
    for time, config in sorted(ranked, key=lambda item: item[0]):
        first = config.kernels[0]
        best.setdefault((replace(first, blocks=shapes[first.blocks]), config.parts), (time, config))
    return list(best.values())


def _in_parts(workload: Workload, way: Sizes) -> list[int]:
    """The sizes, from the slowest part to the fastest."""
    sizes = dict(way)
    return [sizes[part] for part in workload.unmerged(workload.merged) if part in sizes]
