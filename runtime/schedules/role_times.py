"""Roughly how long a warp-specialised kernel takes, in microseconds. The constants are fitted to timings on an H200."""

import math

from tgc.runtime.costs.model import LAUNCH, MEMORY_RATE
from tgc.runtime.dtypes import FP8
from tgc.runtime.schedules.config import KernelConfig
from tgc.runtime.schedules.problem import cdiv
from tgc.runtime.schedules.roles import has_masks, has_runs, ring_tiles, roles_of
from tgc.runtime.schedules.workload import Workload

_HALF_FLOPS = 6.0e6
"""Operations on f16 in a microsecond, on one multiprocessor's tensor cores."""
_COPY_RATE = 1.0e5
"""Bytes in a microsecond that TMA brings to one multiprocessor."""
_BETWEEN_RATE = 5.0e4
"""Elements in a microsecond, for the work between two products that none of them hides."""
_EPILOGUE_RATE = 3.0e4
_FIRST, _TILE = 2.5, 0.15
"""Microseconds to start the kernel, and one more tile."""


def estimate(workload: Workload, config: KernelConfig) -> float:
    roles, blocks = roles_of(workload), workload.blocks(config.blocks)
    products = between = copies = epilogue = footprint = 0.0
    feeding = {(dot.rows, dot.columns): dot for dot in workload.chained}
    for dot, dtype in workload.dots:
        turns, columns = workload.repeats(dot.loops, blocks), blocks[dot.columns]
        # A narrow product waits for its left operand to come from shared memory.
        width = max(columns, (64 + columns) / 2) + 2
        products += turns * 2 * blocks[dot.rows] * blocks[dot.inner] * width * dtype.itemsize / 2 / _HALF_FLOPS
        # Products of one shape feed the same element-wise work.
        if any(dot is each for each in feeding.values()) or (dtype in FP8 and workload.is_precise(dot)):
            # Sums of partial products hide well under another consumer's products, unless that one waits its turn.
            hidden = 1 if roles.operands or config.sharers < config.consumers else 8
            between += turns * blocks[dot.rows] * (columns + 32) / _BETWEEN_RATE / hidden
    for access, layout in workload.accesses:
        elements = workload.repeats(access.loops, blocks) * math.prod(blocks[name] for name in access.axes)
        copies += elements * layout.dtype.itemsize * (1 if layout.has_rows_on_sectors else 1.6) / _COPY_RATE
        epilogue += elements / _EPILOGUE_RATE if access.kind != "read" else 0
        footprint += min(layout.elements, layout.span) * layout.dtype.itemsize
    between *= 0.55 if config.consumers == 3 else 0.65 if roles.overlaps else 1
    # Tiles of segments are not taken in groups, so fewer of their operands are found in L2.
    copies *= 1.35 if has_runs(workload) else 1
    work = _hindrance(workload, config) * max(products + between, copies)
    waves = cdiv(workload.tiles(blocks), workload.device.sms)
    if config.sharers < config.consumers:
        time = waves * max(work, (work + epilogue) / 2) + epilogue * 2
    else:
        time = waves * (work + epilogue + _TILE)
    # The plain model runs high for products that it has nothing to overlap with, and low for those that it has.
    scale = 1.0 if workload.chained else 0.9 if between else 1.17
    return scale * (LAUNCH + _FIRST + max(time, footprint / MEMORY_RATE))


def _hindrance(workload: Workload, config: KernelConfig) -> float:
    """By how much stalls and spills slow the loop."""
    lefts = [({dot.rows, dot.inner}, dtype) for dot, dtype in workload.dots]
    if any(a.loops and not a.tma and (set(a.axes), layout.dtype) in lefts for a, layout in workload.accesses):
        return 2.0  # Nothing reads that operand ahead, so each turn waits for memory.
    if not workload.chained:
        return 1.0 if config.num_stages >= 4 else 1.05
    roles, factor = roles_of(workload), 1.0
    if config.consumers == 3 and has_masks(workload):
        factor *= 1.3  # Masks do not fit in its registers.
    if any(a.loops and len(a.axes) == 1 and (a.tensor, *a.axes) not in roles.vectors for a, _ in workload.accesses):
        factor *= 1.15  # Nothing reads a vector ahead.
    blocks = workload.blocks(config.blocks)
    if roles.overlaps and max(workload.repeats(dot.loops, blocks) for dot, _ in workload.dots) < 8:
        factor *= 1.2  # The first and the last product of a tile overlap nothing.
    in_loop = sum(bool(access.loops) for access, _ in ring_tiles(workload).values())
    if roles.overlaps and in_loop < len(workload.dots) and config.num_stages < 3:
        factor *= 1.5  # A tile that serves two products is held for two turns, so none is copied ahead.
    return factor
