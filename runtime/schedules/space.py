"""The configurations that one kernel admits: tile sizes, with the sensible warps, stages and access for each."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from tgc.runtime.schedules import model
from tgc.runtime.schedules.config import KernelConfig, Sizes, Tma
from tgc.runtime.schedules.problem import next_power_of_two
from tgc.runtime.schedules.workload import MOST_ELEMENTS, Blocks, Workload

T = TypeVar("T")

_BEAM = 10
_LARGEST_TILE = 2**15
_LARGEST_DOT_SIDE = 256
_GROUP = 8
_TAILS = (2, 4, 8)
"""How many times narrower than its tile a tail may be."""
_LARGE_TILE = 2**14
"""Only one so large repays a narrow tail."""
_FEWEST_REGISTERS = 128


def grow(workload: Workload, score: Callable[[Sizes], list[tuple[float, T]]]) -> list[tuple[float, T]]:
    """A beam search. From the smallest tile, each step doubles one axis of the tiles that scored best."""
    choices = {name: _choices(workload, name) for name in workload.free}
    level = [tuple((name, sizes[0]) for name, sizes in choices.items())]
    ceiling = min(max(_LARGEST_TILE, workload.largest(workload.blocks(level[0]))), MOST_ELEMENTS)
    found: list[tuple[float, T]] = []
    while level:
        scored = {sizes: score(sizes) for sizes in level}
        found += (item for items in scored.values() for item in items)
        best = sorted(scored, key=lambda sizes: min((time for time, _ in scored[sizes]), default=math.inf))[:_BEAM]
        larger = dict.fromkeys(
            (*sizes[:at], (name, choices[name][choices[name].index(size) + 1]), *sizes[at + 1 :])
            for sizes in best
            for at, (name, size) in enumerate(sizes)
            if size != choices[name][-1]
        )
        level = [sizes for sizes in larger if workload.largest(workload.blocks(sizes)) <= ceiling]
    return found


def best_variant(workload: Workload) -> tuple[float, KernelConfig]:
    found = grow(workload, lambda sizes: [(model.estimate(workload, c), c) for c in variants(workload, sizes)])
    return min(found, key=lambda item: item[0], default=(0.0, smallest(workload)))


def smallest(workload: Workload) -> KernelConfig:
    """The configuration that needs least of everything."""
    config = KernelConfig(tuple((name, workload.least[name]) for name in workload.free))
    return replace(
        config, num_warps=_clamped(workload.largest(workload.blocks(config.blocks)) // 2048, 4, _most_warps(workload))
    )


def variants(workload: Workload, sizes: Sizes) -> Iterator[KernelConfig]:
    """Those with these tile sizes that should fit the GPU."""
    tails = _TAILS if workload.largest(workload.blocks(sizes)) >= _LARGE_TILE else _TAILS[:1]
    for own in dict.fromkeys(workload.with_tail(sizes, fraction) for fraction in tails):
        yield from _variants(workload, own)


def _variants(workload: Workload, sizes: Sizes) -> Iterator[KernelConfig]:
    blocks, tuning = workload.blocks(sizes), workload.kernel.tuning
    if any(
        axis.parent and blocks[axis.name] > blocks[axis.parent]
        for axis in workload.kernel.axes
        if axis.name in workload.free
    ):
        return
    for warps in tuning.get("num_warps") or _warps(workload, blocks):
        base = KernelConfig(sizes, warps, group=_GROUP if workload.dots else 1)
        for way in _ways(workload, base, blocks):
            stages = tuning.get("num_stages") or _stages(workload, way, blocks)
            for config in (replace(way, num_stages=n) for n in stages):
                if resident := model.needs(workload, config, blocks).resident:
                    yield replace(config, registers=_registers(warps * resident)) if workload.chained else config


def _registers(warps: int) -> int:
    """The limit under which so many warps share a multiprocessor. Left alone, ptxas may take more, and fit fewer."""
    share = model.REGISTER_FILE // (32 * warps) // 8 * 8
    return share if _FEWEST_REGISTERS <= share < model.MOST_REGISTERS else 0


def _choices(workload: Workload, name: str) -> list[int]:
    least, most = workload.least[name], next_power_of_two(workload.extents[name])
    if allowed := workload.kernel.tuning.get(name):
        return sorted({max(size, least) for size in allowed})
    if any(name in (dot.rows, dot.columns, dot.inner) for dot, _ in workload.dots):
        least, most = max(least, 16), min(most, _LARGEST_DOT_SIDE)
    if any(name == dot.inner and workload.is_by_lanes(dot, dtype) for dot, dtype in workload.dots):
        most = min(most, 32)  # Such a product is unrolled, and a long one takes many seconds to compile.
    return [size for power in range(MOST_ELEMENTS.bit_length()) if least <= (size := 2**power) <= max(least, most)]


def _warps(workload: Workload, blocks: Blocks) -> list[int]:
    if workload.dots:
        held = sum(blocks[dot.rows] * blocks[dot.columns] * max(dtype.itemsize // 4, 1) for dot, dtype in workload.dots)
        return [warps for warps in (2, 4, 8) if 2 <= held / (32 * warps) <= 208 and (warps > 2 or held <= 512)] or [4]
    elements = workload.largest(blocks)
    return sorted({_clamped(elements // (32 * each), 1, _most_warps(workload)) for each in (8, 16, 32, 64)})


def _ways(workload: Workload, base: KernelConfig, blocks: Blocks) -> Iterator[KernelConfig]:
    """With pointers or TMA, and with a program for each tile or with persistent ones."""
    yield base
    tried = [replace(base, tma="all")] if workload.dots or _transposes(workload) else []
    served = {a.kind for way in tried for a, layout in workload.accesses if workload.uses_tma(a, layout, way, blocks)}
    if not served:
        return
    yield tried[0]
    if workload.dots and not workload.chained and workload.tiles(blocks) > workload.device.sms:
        modes: tuple[Tma, ...] = ("all", "halves") if "write" in served else ("all",)
        yield from (replace(base, tma=mode, persistent=1) for mode in modes)


def _stages(workload: Workload, way: KernelConfig, blocks: Blocks) -> list[int]:
    looped = [access for access, _ in workload.accesses if access.loops and access.kind == "read"]
    steps = max((workload.repeats(access.loops, blocks) for access in looped), default=0)
    if steps < 2 and not (looped and way.persistent):
        return [1]
    if not workload.dots:
        return [1, 3] if steps > 3 else [1]
    # The deepest pipelines that fit, and the deepest that leaves room for a second program.
    room = {
        n: model.needs(workload, replace(way, num_stages=n), blocks).resident
        for n in range(1 if workload.chained else 2, 7)
        if n <= steps + 1 or way.persistent
    }
    if workload.chained:
        # Only other programs hide the work between two products, so their number counts for more than depth.
        return sorted({resident: n for n, resident in room.items() if resident}.values()) or [1]
    deepest = [n for n, resident in room.items() if resident]
    paired = [n for n, resident in room.items() if resident > 1 and not way.persistent]
    return sorted({*deepest[-2:], *paired[-1:]}) or [1]


def _transposes(workload: Workload) -> bool:
    """Whether two tiles are contiguous along different axes."""
    tiles = [(access, layout.contiguous) for access, layout in workload.accesses if access.tma]
    return len({access.along[inner] for access, inner in tiles if inner is not None}) > 1


def _most_warps(workload: Workload) -> int:
    return 32 if workload.device.capability else 16


def _clamped(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
