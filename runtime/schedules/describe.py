"""Tells the cost model what a tile kernel does in one configuration."""

import math

import torch

from tgc.runtime.costs.model import Model, waste_of_runs
from tgc.runtime.costs.program import Product, Program, Transfer
from tgc.runtime.costs.sorting import passes
from tgc.runtime.schedules import role_times
from tgc.runtime.schedules.config import KernelConfig
from tgc.runtime.schedules.counts import bins_of, work_of
from tgc.runtime.schedules.problem import Layout, cdiv
from tgc.runtime.schedules.table import Access, Dot
from tgc.runtime.schedules.workload import Blocks, Workload

_UNROLLED = 8
_ONE_BY_ONE = 1.2
"""How much longer memory takes for a run of elements that are moved one at a time."""
_LONE_ATOMIC = 2
"""How many of the model's atomics one costs that has a sector to itself."""
_WAITS_OF_BINS, _WAITS_OF_LANES = 3, 10
"""How many of its collisions one costs in a histogram, with counting and without. Neighbouring bins wait too."""


def estimate(workload: Workload, config: KernelConfig) -> float:
    if workload.kernel.roles:
        return role_times.estimate(workload, config)
    return model_of(workload, config).time(config.num_warps, config.num_stages, bool(config.persistent))


def model_of(workload: Workload, config: KernelConfig) -> Model:
    """Only the tile sizes of `config` matter, and its use of TMA."""
    blocks = workload.blocks(config.blocks)
    tiles = max(workload.tiles(blocks), 1)
    transfers, counting, counted = [], 0, 0
    footprints: dict[tuple[str, str], float] = {}
    for access, layout in workload.accesses:
        transfer = _transfer(workload, access, layout, config, blocks)
        if bins := bins_of(access, layout, blocks):
            counting, counted = counting + transfer.block * work_of(bins), max(counted, transfer.block)
            transfer.block, transfer.waste = bins, 1.0
            transfer.moved = min(bins, layout.elements) * (transfer.turns or 1)
        elif access.bins:
            transfer.moved *= _LONE_ATOMIC
        transfer.collisions = transfer.moved * tiles / max(layout.elements, 1)
        if access.bins:
            transfer.collisions *= _WAITS_OF_BINS if bins else _WAITS_OF_LANES
        transfers.append(transfer)
        key = (access.tensor, access.kind)
        size = layout.dtype.itemsize * (_ONE_BY_ONE if _is_narrow(workload, access, layout) else 1)
        footprints[key] = min(footprints.get(key, 0) + transfer.moved * tiles * size, layout.span * size)
    products = [_product(workload, dot, dtype, transfers, blocks) for dot, dtype in workload.dots]
    largest, footprint = workload.largest(blocks), sum(footprints.values())
    program = Program(workload.device, tiles, transfers, products, largest, footprint, workload.flattens)
    program.indirect, program.comparisons = workload.kernel.indirect, counting
    program.sweeps, program.sorted = workload.sweeps, counted
    program.is_uneven = any(axis.uneven and axis.role == "loop" for axis in workload.kernel.axes)
    for access, _ in workload.accesses:
        if access.repeats and products and all(blocks[name] > 1 for name in access.axes):
            lanes = math.prod(blocks[name] for name in access.axes)
            if _repeats(workload, access, access.repeats[0]) < blocks[access.repeats[0]]:
                program.unpacked = max(program.unpacked, lanes)
    for sort in workload.kernel.sorts:
        elements = math.prod(blocks[name] for name in sort.axes)
        program.sorted = max(program.sorted, elements)
        program.comparisons += elements * passes(blocks[sort.axis], blocks[sort.kept])
    return Model(program)


def _transfer(workload: Workload, access: Access, layout: Layout, config: KernelConfig, blocks: Blocks) -> Transfer:
    turns, by_tma = workload.repeats(access.loops, blocks), workload.uses_tma(access, layout, config, blocks)
    block, moved = 1, turns
    for name in access.axes:
        times = _repeats(workload, access, name)
        block *= cdiv(blocks[name], times)
        moved *= cdiv(min(blocks[name], workload.extents[name]), times)
    return Transfer(
        "load" if access.kind == "read" else "store" if access.kind == "write" else "atomic",
        layout.dtype,
        block,
        turns if access.loops else None,
        moved,
        _waste(workload, access, layout, by_tma, blocks),
        is_operand=len(access.axes) >= 2 and any(dot.inner in access.axes for dot, _ in workload.dots),
        is_aligned=layout.has_aligned_rows,
        is_matrix=len(layout.shape) == 2,
        tma_steps=(2 if access.kind == "write" and config.tma == "halves" else 1) if by_tma else 0,
        is_unrolled=not workload.dots and any(_overlaps(workload, name) for name in access.loops[-1:]),
        is_scattered=_contiguous_axis(access, layout) not in access.axes,
        restarts=1 if workload.dots else max(workload.repeats(access.loops[:-1], blocks), 1),
    )


def _is_narrow(workload: Workload, access: Access, layout: Layout) -> bool:
    """Whether a run starts off 16 bytes, or has a mask that may end there."""
    name = _contiguous_axis(access, layout)
    if workload.dots or name is None or name not in access.axes:
        return False
    ends_inside = workload.extents[name] * layout.dtype.itemsize % 16 and not workload.axes[name].unmasked
    return bool(ends_inside) or not layout.has_aligned_rows


def _overlaps(workload: Workload, loop: str) -> bool:
    """Whether the loop is short, or its turns take so many instructions that other warps hide their reads."""
    return workload.sweeps or (workload.axes[loop].size == 1 and workload.extents[loop] <= _UNROLLED)


def _repeats(workload: Workload, access: Access, name: str) -> int:
    """How many lanes of this axis each element fills."""
    return max(workload.problem.size(access.repeats[1]), 1) if access.repeats and access.repeats[0] == name else 1


def _waste(workload: Workload, access: Access, layout: Layout, by_tma: bool, blocks: Blocks) -> float:
    name = _contiguous_axis(access, layout)
    if name is None or name not in (*access.axes, *workload.unmerged(access.axes)):
        return 1.0 if layout.elements < 4096 or not access.axes else 3.0 if workload.sweeps else 4.0
    times = _repeats(workload, access, name)
    run = blocks[name] * layout.dtype.itemsize // times
    waste = 1.0 if blocks[name] >= workload.extents[name] else waste_of_runs(run)
    if not workload.dots and waste == 1:
        waste = _waste_of_rows(workload, access, layout, blocks)
    # At worst, an element costs a sector.
    waste = min(waste, 8.0) if times > 1 else waste
    if workload.dots and not layout.has_rows_on_sectors:
        waste *= 2.3
    if by_tma:
        return waste
    return waste * (1.1 if layout.has_aligned_rows else 3 if workload.dots else 1.5)


def _waste_of_rows(workload: Workload, access: Access, layout: Layout, blocks: Blocks) -> float:
    """Whole rows that lie end to end make one run."""
    run = 1
    following = {stride: at for at, stride in enumerate(layout.strides) if layout.shape[at] > 1}
    while (at := following.pop(run, None)) is not None:
        name = access.along[at]
        run *= min(blocks[name], layout.shape[at]) if name else 1
    return waste_of_runs(run * layout.dtype.itemsize) if following else 1.0


def _product(workload: Workload, dot: Dot, dtype: torch.dtype, transfers: list[Transfer], blocks: Blocks) -> Product:
    turns = workload.repeats(dot.loops, blocks) if dot.loops else None
    product = Product(blocks[dot.rows], blocks[dot.inner], blocks[dot.columns], dtype, workload.precision(dot), turns)
    sharing = (other for other, _ in workload.dots if (other.rows, other.inner) == (dot.rows, dot.inner))
    product.beside = sum(blocks[other.columns] for other in sharing) - product.columns
    product.is_tail = workload.axes[dot.columns].role == "tail"
    product.batch = math.prod(blocks[name] for name in dot.batch) if dot.batch else None
    product.can_shorten = any(name in workload.free for name in workload.unmerged([dot.inner]))
    if workload.chained:
        product.feeds_another = dot in workload.chained
        product.has_partial_tiles = not all(workload.is_even(name, blocks) for name in dot.loops)
    product.computes_right, by_pointers = True, []
    for (access, layout), transfer in zip(workload.accesses, transfers, strict=True):
        if dot.inner not in access.axes:
            continue
        is_right = dot.columns in access.axes
        if is_right and layout.dtype.itemsize == dtype.itemsize:
            product.computes_right = False
        if access.loops != dot.loops:
            continue
        # Triton takes a left operand through registers if it must first be reshaped to a matrix.
        outer = (access.along[at] for side in access.tma.outer for at in side) if access.tma and not is_right else ()
        if not transfer.tma_steps or any(name and blocks[name] > 1 for name in outer):
            by_pointers.append(transfer.is_aligned)
        if _contiguous_axis(access, layout) in (dot.inner, *workload.unmerged([dot.inner])):
            product.along_inner += (int(is_right),)
        else:
            product.across_inner = True
    product.loads = "tma" if not by_pointers else "aligned" if all(by_pointers) else "unaligned"
    return product


def _contiguous_axis(access: Access, layout: Layout) -> str | None:
    return None if layout.contiguous is None else access.along[layout.contiguous]
