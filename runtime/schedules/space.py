"""The configurations that one kernel admits: tile sizes, with the sensible warps, stages and access for each."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from tgc.runtime.costs.model import Model
from tgc.runtime.costs.occupancy import MOST_REGISTERS, REGISTER_FILE
from tgc.runtime.schedules import merged
from tgc.runtime.schedules.config import KernelConfig, Sizes, Tma
from tgc.runtime.schedules.describe import model_of
from tgc.runtime.schedules.problem import next_power_of_two
from tgc.runtime.schedules.workload import MOST_ELEMENTS, Workload

T = TypeVar("T")

_BEAM, _NARROW_BEAM = 10, 3
_LARGEST_TILE = 2**15
_LARGEST_DOT_SIDE = 256
_WIDE_SIDE = 64
_GROUP = 8
_TAILS = (2, 4, 8)
"""How many times narrower than its tile a tail may be."""
_LARGE_TILE = 2**14
"""Only one so large repays a narrow tail."""
_FEWEST_REGISTERS = 128
_THIN_TURN = 2048
"""Bytes."""


def grow(
    workload: Workload, score: Callable[[Sizes], list[tuple[float, T]]], beam: int = _BEAM
) -> list[tuple[float, T]]:
    """A beam search. From the smallest tile, each step doubles one axis of the tiles that scored best."""
    ladders = [_ladder(workload, group) for group in merged.groups(workload)]

    def tilings(rungs: tuple[int, ...]) -> list[Sizes]:
        ways = itertools.product(*(ladder[rung] for ladder, rung in zip(ladders, rungs, strict=True)))
        return [workload.in_order(itertools.chain(*way)) for way in ways]

    def largest(rungs: tuple[int, ...]) -> int:
        return workload.largest(workload.blocks(tilings(rungs)[0]))

    level = [(0,) * len(ladders)]
    ceiling = min(max(_LARGEST_TILE, largest(level[0])), MOST_ELEMENTS)
    found: list[tuple[float, T]] = []
    while level:
        scored = {rungs: [item for sizes in tilings(rungs) for item in score(sizes)] for rungs in level}
        found += (item for items in scored.values() for item in items)
        best = sorted(scored, key=lambda rungs: min((time for time, _ in scored[rungs]), default=math.inf))[:beam]
        larger = dict.fromkeys(
            (*rungs[:at], rung + 1, *rungs[at + 1 :])
            for rungs in best
            for at, rung in enumerate(rungs)
            if rung + 1 < len(ladders[at])
        )
        level = [rungs for rungs in larger if largest(rungs) <= ceiling]
    return found


def _ladder(workload: Workload, group: list[str]) -> list[list[Sizes]]:
    """The sizes to try for a free axis, or for those that are merged, from small to large."""
    choices = {name: _choices(workload, name) for name in group}
    sides = [name for name, parts in workload.merged.items() if not set(parts).isdisjoint(group)]
    if not sides:
        return [[((name, size),)] for name, sizes in choices.items() for size in sizes]

    def size(side: str, way: Sizes) -> int:
        sizes = workload.blocks(workload.in_order(way)) | dict(way)
        return math.prod(sizes[part] for part in workload.merged[side])

    least = math.prod(sizes[0] for sizes in choices.values())
    rungs = [
        merged.promising(workload, ways) for ways in merged.splits(choices, max(least, _LARGEST_DOT_SIDE)).values()
    ]
    for side in sides:
        low, high = _limits(workload, side)
        rungs = [rung for rung in rungs if size(side, rung[0]) <= high] or rungs[:1]
        rungs = [rung for rung in rungs if size(side, rung[0]) >= low] or rungs[-1:]
    return rungs


def best_variant(workload: Workload) -> tuple[float, KernelConfig]:
    """Nothing times this choice, so it takes TMA only for products, where the model can tell what that gains."""

    def score(sizes: Sizes) -> list[tuple[float, KernelConfig]]:
        return [(time, config) for time, config in variants(workload, sizes) if workload.dots or config.tma == "none"]

    found = grow(workload, score, _BEAM if workload.dots else _NARROW_BEAM)
    return min(found, key=lambda item: item[0], default=(0.0, smallest(workload)))


def smallest(workload: Workload) -> KernelConfig:
    """The configuration that needs least of everything."""
    config = KernelConfig(tuple((name, workload.least[name]) for name in workload.free))
    return replace(
        config, num_warps=_clamped(workload.largest(workload.blocks(config.blocks)) // 2048, 4, _most_warps(workload))
    )


def variants(workload: Workload, sizes: Sizes) -> Iterator[tuple[float, KernelConfig]]:
    """Those with these tile sizes that should fit the GPU, each after its estimate."""
    tails = _TAILS if workload.largest(workload.blocks(sizes)) >= _LARGE_TILE else _TAILS[:1]
    for own in dict.fromkeys(workload.with_tail(sizes, fraction) for fraction in tails):
        yield from _variants(workload, own)


def _variants(workload: Workload, sizes: Sizes) -> Iterator[tuple[float, KernelConfig]]:
    blocks, tuning = workload.blocks(sizes), workload.kernel.tuning
    if any(
        axis.parent and blocks[axis.name] > blocks[axis.parent]
        for axis in workload.kernel.axes
        if axis.name in workload.free
    ):
        return
    ways, group = list(_ways(workload, sizes)), _GROUP if workload.dots else 1
    for warps in tuning.get("num_warps") or _warps(workload, ways[0][0]):
        for model, tma, persistent in ways:
            for stages in tuning.get("num_stages") or _stages(model, warps, persistent):
                if resident := model.resident(warps, stages, persistent):
                    registers = _registers(warps * resident) if workload.chained else 0
                    config = KernelConfig(sizes, warps, stages, tma, int(persistent), group, registers)
                    yield model.time(warps, stages, persistent), config


def _registers(warps: int) -> int:
    """The limit under which so many warps share a multiprocessor. Left alone, ptxas may take more, and fit fewer."""
    share = REGISTER_FILE // (32 * warps) // 8 * 8
    return share if _FEWEST_REGISTERS <= share < MOST_REGISTERS else 0


def _choices(workload: Workload, name: str) -> list[int]:
    if allowed := workload.kernel.tuning.get(name):
        return sorted({max(size, workload.least[name]) for size in allowed})
    least, most = _limits(workload, name)
    return [size for power in range(MOST_ELEMENTS.bit_length()) if least <= (size := 2**power) <= most]


def _limits(workload: Workload, name: str) -> tuple[int, int]:
    """The least and the greatest tile size that are worth trying."""
    least, most = workload.least[name], next_power_of_two(workload.extents[name])
    if name in workload.merged:
        most = math.prod(max(next_power_of_two(workload.extents[x]), workload.least[x]) for x in workload.merged[name])
    if any(name in (dot.rows, dot.columns, dot.inner) for dot, _ in workload.dots):
        least, most = max(least, _WIDE_SIDE if name in long_sides(workload) else 16), min(most, _LARGEST_DOT_SIDE)
    if any(name == dot.inner and workload.is_by_lanes(dot, dtype) for dot, dtype in workload.dots):
        most = min(most, 32)  # Such a product is unrolled, and a long one takes many seconds to compile.
    return least, max(least, most)


def long_sides(workload: Workload) -> tuple[str, ...]:
    """The rows and columns of a plain product, if wide tiles of them more than fill the GPU. Narrow ones then lose."""
    dots = [(dot, dtype) for dot, dtype in workload.dots if workload.axes[dot.columns].role != "tail"]
    shapes = {(dot.rows, dot.columns, dot.inner) for dot, _ in dots}
    if len(shapes) != 1 or len(dots) > 2 or any(dtype.itemsize > 2 or dot.batch for dot, dtype in dots):
        return ()
    [(*sides, inner)] = shapes
    if not {*sides, inner} <= set(workload.free) or any(workload.axes[side].role != "grid" for side in sides):
        return ()
    counts = [workload.extents[side] // _WIDE_SIDE for side in sides]
    return tuple(sides) if min(counts) >= 8 and math.prod(counts) >= 1.5 * workload.device.sms else ()


def _warps(workload: Workload, model: Model) -> list[int]:
    if workload.dots:
        return [n for n in (2, 4, 8) if 2 <= model.held / (32 * n) <= 208 and (n > 2 or model.held <= 512)] or [4]
    return sorted({_clamped(model.program.largest // (32 * n), 1, _most_warps(workload)) for n in (4, 8, 16, 32, 64)})


def _ways(workload: Workload, sizes: Sizes) -> Iterator[tuple[Model, Tma, bool]]:
    """With pointers or TMA, and with a program for each tile or with persistent ones."""
    yield model_of(workload, KernelConfig(sizes)), "none", False
    if not workload.device.has_tma or not (workload.dots or _transposes(workload)):
        return
    model = model_of(workload, KernelConfig(sizes, tma="all"))
    # Beside a chain of products, what lies outside the loop is too little to matter.
    transfers = model.looped if workload.chained and model.looped else model.program.transfers
    if served := {transfer.kind for transfer in transfers if transfer.tma_steps}:
        yield model, "all", False
        if workload.dots and not workload.chained and model.program.count > workload.device.sms:
            yield model, "all", True
            if "store" in served:
                yield model_of(workload, KernelConfig(sizes, tma="halves")), "halves", True


def _stages(model: Model, warps: int, persistent: bool) -> list[int]:
    return [_stages_for(model, depth) for depth in _depths(model, warps, persistent)]


def _stages_for(model: Model, depth: int) -> int:
    return 2 * depth - 1 if model.program.indirect else depth


def _depths(model: Model, warps: int, persistent: bool) -> list[int]:
    steps = max(((transfer.turns or 0) / transfer.restarts for transfer in model.looped), default=0)
    if model.program.sweeps or (steps < 2 and not (model.looped and persistent)):
        return [1]
    if not model.program.products:
        # Short turns that must run in order have nothing but depth to keep the memory busy.
        is_thin = sum(transfer.size for transfer in model.looped) <= _THIN_TURN
        return [1, *(n for n in ((3, 6, 16) if is_thin else (3,)) if steps > n * n // 3)]
    depths = (n for n in range(1 if model.is_chained else 2, 7) if n <= steps + 1 or persistent)
    room = {n: resident for n in depths if (resident := model.resident(warps, _stages_for(model, n), persistent))}
    if model.is_chained:
        # Only other programs hide the work between two products, so their number counts for more than depth.
        return sorted({resident: n for n, resident in room.items()}.values()) or [1]
    # The deepest pipelines that fit, and the deepest that leaves room for a second program.
    paired = [n for n, resident in room.items() if resident > 1 and not persistent]
    return sorted({*list(room)[-2:], *paired[-1:]}) or [1]


def _transposes(workload: Workload) -> bool:
    """Whether two tiles are contiguous along different axes."""
    tiles = [(access, layout.contiguous) for access, layout in workload.accesses if access.tma]
    return len({access.along[inner] for access, inner in tiles if inner is not None}) > 1


def _most_warps(workload: Workload) -> int:
    return 32 if workload.device.capability else 16


def _clamped(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
