"""The cost model: what one configuration of a kernel needs of a multiprocessor, and roughly how long it takes.

The constants are fitted to timings on an H100. On another GPU the ranking is rougher, and timing makes up for it. Times
are in microseconds.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch

from tgc.runtime.devices import Device
from tgc.runtime.schedules.config import KernelConfig, Sizes, Tma
from tgc.runtime.schedules.problem import Layout, cdiv
from tgc.runtime.schedules.table import Access, Dot
from tgc.runtime.schedules.workload import Blocks, Workload

LAUNCH = 1.5
MEMORY_RATE = 2.8e6
"""Bytes in a microsecond, between memory and the chip."""
L2_RATE = 1.9e7
SM_RATE = 1.5e5
"""Bytes in a microsecond that one multiprocessor can take from L2."""
LATENCY = 0.7
_LOADED = 1.45
"""How much longer a read takes while the memory is busy."""
_DESCRIPTORS = 0.2
"""What fetching the descriptors for TMA adds to a launch."""
PROGRAM = 0.03
"""What starting a program costs its multiprocessor."""
_HALF_FLOPS = 5.8e6
"""Operations on f16 in a microsecond, on one multiprocessor's tensor cores."""
LANE_RATE = 2.0e4
"""Elements in a microsecond that one multiprocessor can do some ten operations on."""
_BETWEEN_RATE = 4.0e4
"""The same, between two products."""
_EPILOGUE_RATE = 4.5e4
ATOMIC_RATE = 2.0e5
_SHALLOW = {1: 1.9, 2: 1.55}
"""How much a pipeline of so few stages slows a product."""
_UNPIPELINED_CHAIN = (1.55, 1.3)
"""The same for one stage, with partial tiles and without, where products feed each other. Two stages suffice there."""
_CROSSED = (1.08, 1.6)
"""How much a left or right operand slows an f32 product, if it is contiguous along the contracted axis."""
_TAIL, _LEAST_TAIL = 1.3, 30
"""What a tail adds to a launch, and the columns whose time even a narrower one takes."""
_SAME_ADDRESS = 0.004
REGISTER_FILE = 65536
MOST_REGISTERS = 255

_for_each_tiling = lru_cache(maxsize=16)
"""The search tries all warps and stages of one tiling in a row, and most of the work is the same for them."""


@dataclass(frozen=True, slots=True)
class Needs:
    shared: int
    registers: int
    """For each thread."""
    resident: int
    """How many such programs fit on a multiprocessor."""


def needs(workload: Workload, config: KernelConfig, blocks: Blocks) -> Needs:
    threads = 32 * config.num_warps
    staged, outside, stored, addressed = _buffers(workload, config.blocks, config.tma, config.num_stages > 1)
    shared = staged * config.num_stages + outside
    shared = shared + stored if config.persistent else max(shared, stored)
    if workload.dots:
        held = sum(blocks[dot.rows] * blocks[dot.columns] * max(dtype.itemsize // 4, 1) for dot, dtype in workload.dots)
        registers = 40 + (held + 2 * addressed) // threads
    else:
        registers = 24 + 3 * workload.largest(blocks) // (2 * threads)
    limit = min(MOST_REGISTERS, REGISTER_FILE // threads)
    resident = min(32, 2048 // threads, REGISTER_FILE // (threads * min(registers, limit)))
    return Needs(shared, registers, min(resident, (workload.device.shared_memory + 1024) // (shared + 1024)))


@_for_each_tiling
def _buffers(workload: Workload, sizes: Sizes, tma: Tma, pipelined: bool) -> tuple[int, int, int, int]:
    """The shared bytes of one stage, of reads outside loops and of writes, and how many addresses a stage needs."""
    config, blocks = KernelConfig(sizes, tma=tma), workload.blocks(sizes)
    staged = outside = stored = addressed = 0
    for access, layout in workload.accesses:
        elements = math.prod(blocks[name] for name in access.axes)
        size, by_tma = elements * layout.dtype.itemsize, workload.uses_tma(access, layout, config, blocks)
        if access.kind == "write":
            stored += size // (2 if tma == "halves" else 1) if by_tma else 0
        elif access.kind != "read":
            continue
        elif access.loops and (workload.dots or pipelined):
            # With no pipeline, the operands of successive products take turns in one buffer.
            staged = max(staged, size) if workload.chained and not pipelined else staged + size
            addressed += 0 if by_tma else elements // _vector(layout)
        elif by_tma or any(dot.inner in access.axes and len(access.axes) == 2 for dot, _ in workload.dots):
            outside += size
    return staged, outside, stored, addressed


def estimate(workload: Workload, config: KernelConfig) -> float:
    blocks, sms = workload.blocks(config.blocks), workload.device.sms
    need, tiles = needs(workload, config, blocks), max(workload.tiles(blocks), 1)
    each = cdiv(tiles, sms)
    together = max(min(each, need.resident, config.persistent or each), 1)
    rounds = cdiv(each, together)
    memory = _memory(workload, config.blocks, config.tma, tiles)
    moving = memory.traffic / min(SM_RATE, L2_RATE / min(tiles, sms))
    spill = max(1.0, need.registers / min(MOST_REGISTERS, REGISTER_FILE // (32 * config.num_warps))) ** 2
    waiting = rounds * LATENCY * (1 + memory.steps * _LOADED / max(config.num_stages - 1, 0.85))
    if not workload.dots:
        lanes = workload.largest(blocks) * max(memory.steps, 1) / LANE_RATE
        work = blend(moving, lanes) * spill + PROGRAM * config.num_warps / 8
        # Middling programs keep the memory busier than a large one, which waits at its barriers, or many tiny ones.
        per_thread = workload.largest(blocks) / (32 * config.num_warps)
        shape = 1 + 0.01 * (abs(math.log2(config.num_warps / 5)) + abs(math.log2(per_thread / 24)))
        return LAUNCH + LATENCY + blend(each * work, waiting, memory.floor) * shape

    products = sum(_product_time(workload, dot, dtype, config, blocks, together) for dot, dtype in workload.dots)
    # The tensor cores wait for the work between two products, unless other warps have some for them.
    between = sum(_results(workload, dot, blocks) for dot in workload.chained) / _BETWEEN_RATE
    work = blend(products + between / (together * math.sqrt(max(config.num_warps / 4, 1))), moving) * spill
    # A program's first read and its last write hide behind other programs, or behind its own next tile.
    ends = 4 * LATENCY + sum(blocks[dot.rows] * blocks[dot.columns] for dot, _ in workload.dots) / _EPILOGUE_RATE
    overlapped = config.persistent and workload.flattens
    exposed = 1 + (rounds - 1) * (0.15 if overlapped else 1) / math.pow(together, 1.5)
    fixed = LAUNCH + _DESCRIPTORS * (config.tma != "none") + _TAIL * any(axis.tail for axis in workload.kernel.axes)
    return fixed + blend(each * work, waiting, memory.floor) + ends * exposed


@dataclass(frozen=True, slots=True)
class _Memory:
    traffic: float
    """The bytes that one program moves, weighted by how badly."""
    steps: int
    """The turns of its longest loop."""
    floor: float
    """The time that the whole launch needs of memory."""


@_for_each_tiling
def _memory(workload: Workload, sizes: Sizes, tma: Tma, tiles: int) -> _Memory:
    config, blocks = KernelConfig(sizes, tma=tma), workload.blocks(sizes)
    traffic = atomics = contended = 0.0
    steps, footprints = 0, dict[tuple[str, str], int]()
    for access, layout in workload.accesses:
        repeats = workload.repeats(access.loops, blocks)
        elements = repeats * math.prod(min(blocks[name], workload.extents[name]) for name in access.axes)
        traffic += elements * layout.dtype.itemsize * _waste(workload, access, layout, config, blocks)
        key, size = (access.tensor, access.kind), layout.dtype.itemsize
        footprints[key] = min(footprints.get(key, 0) + elements * tiles * size, layout.span * size)
        steps = max(steps, repeats if access.loops else 0)
        if access.kind not in ("read", "write"):
            atomics += elements * tiles / ATOMIC_RATE
            contended = max(contended, elements * tiles / max(layout.elements, 1) * _SAME_ADDRESS)
    return _Memory(traffic, steps, blend(sum(footprints.values()) / MEMORY_RATE, atomics, contended))


def _results(workload: Workload, dot: Dot, blocks: Blocks) -> int:
    return blocks[dot.rows] * blocks[dot.columns] * workload.repeats(dot.loops, blocks)


def blend(*times: float) -> float:
    """The time of activities that overlap, though not perfectly."""
    return math.pow(sum(time**4 for time in times), 0.25)


def _vector(layout: Layout) -> int:
    """How many elements one instruction moves."""
    return 16 // layout.dtype.itemsize if layout.has_aligned_rows else 1


def _waste(workload: Workload, access: Access, layout: Layout, config: KernelConfig, blocks: Blocks) -> float:
    """By how much short runs of adjacent elements, and narrow instructions, slow an access."""
    name = None if layout.contiguous is None else access.along[layout.contiguous]
    if name not in access.axes or name is None:
        return 1.0 if layout.elements < 4096 or not access.axes else 4.0
    run = min(blocks[name], workload.extents[name]) * layout.dtype.itemsize
    waste = 1.0 if blocks[name] >= workload.extents[name] else max(32 / max(run, 1), 1) * (1 + 50 / max(run, 1))
    if workload.dots and not layout.has_rows_on_sectors:
        waste *= 2.3
    if workload.uses_tma(access, layout, config, blocks):
        return waste
    return waste * (1.1 if layout.has_aligned_rows else 3 if workload.dots else 1.5)


def lane_product_time(flops: float, rows: int, columns: int, warps: int, together: int) -> float:
    """The time of a product that cannot use the tensor cores. `together` programs share the multiprocessor."""
    each = rows * columns / (32 * warps)
    return flops / (_HALF_FLOPS / 15) * (1 + 8 / each) * max(1, 8 / (warps * together))


def core_rate(dtype: torch.dtype, precision: str | None, rows: int, columns: int, warps: int, device: Device) -> float:
    """Operations in a microsecond, on one multiprocessor's tensor cores."""
    rate = _HALF_FLOPS * 2 / dtype.itemsize / (3 if precision == "tf32x3" and dtype is torch.float32 else 1)
    if rows >= 64 and warps >= 4 and device.capability >= 90:
        # A group of four warps takes 64 rows, and reads both operands from shared memory: wide tiles amortise that.
        width = columns / max(warps // 4 / (rows // 64), 1)
        return rate / max(1, 0.74 + 46 / width)
    return rate * 0.6 / (1 + 16 * math.sqrt(warps / (rows * columns)))


def _product_time(
    workload: Workload, dot: Dot, dtype: torch.dtype, config: KernelConfig, blocks: Blocks, together: int
) -> float:
    rows, columns, inner = max(blocks[dot.rows], 16), blocks[dot.columns], blocks[dot.inner]
    width = blend(columns, _LEAST_TAIL) if workload.axes[dot.columns].role == "tail" else columns
    flops = 2 * rows * width * inner * workload.repeats(dot.loops, blocks)
    precision = workload.precision(dot)
    warps = config.num_warps
    operands = [(a, layout) for a, layout in workload.accesses if dot.inner in a.axes and a.loops == dot.loops]
    if dtype is torch.float64 or (dtype is torch.float32 and precision not in ("tf32", "tf32x3")):
        shallow = 1.2 if config.num_stages == 1 else 1
        # It is unrolled. Over a long axis that cannot be cut, a large tile spills, and takes minutes to compile.
        unrolled = rows * columns * inner / (32 * warps) if dot.inner not in workload.free else 0
        slowed = shallow * (1 + inner / 256) * max(1, unrolled / 256) ** 2
        if dtype is torch.float32:
            crossed = [a for a, x in operands if x.contiguous is not None and a.along[x.contiguous] == dot.inner]
            slowed *= math.prod(_CROSSED[dot.columns in a.axes] for a in crossed) * (
                1.04 if config.tma != "none" else 1
            )
        return lane_product_time(flops, rows, columns, warps, together) * slowed
    # Products that share their rows run back to back, as one wide product would.
    wide = sum(
        blocks[other.columns] for other, _ in workload.dots if (other.rows, other.inner) == (dot.rows, dot.inner)
    )
    rate = core_rate(dtype, precision, rows, (columns + wide) // 2, warps, workload.device)
    if not all(workload.uses_tma(access, layout, config, blocks) for access, layout in operands):
        rate *= 0.9 if all(layout.has_aligned_rows for _, layout in operands) else 0.25
    if dtype.itemsize != 2 and any(x.contiguous is None or a.along[x.contiguous] != dot.inner for a, x in operands):
        rate *= 0.3
    shallow = _SHALLOW.get(config.num_stages, 1) ** (1 / together**2) if dot.loops else 1
    if workload.chained:
        is_even = all(workload.is_even(name, blocks) for name in dot.loops)
        shallow = _UNPIPELINED_CHAIN[is_even] if config.num_stages == 1 else 1
    return flops / rate * (1 + 2.5 / (inner * dtype.itemsize)) * shallow
