"""The configurations of a warp-specialised kernel that fit a call. See Note [Roles]."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch

from tgc.runtime.compat.gluon import CONSUMER_REGISTERS
from tgc.runtime.devices import Device
from tgc.runtime.dtypes import FP8
from tgc.runtime.schedules import merged
from tgc.runtime.schedules.config import KernelConfig, Sizes
from tgc.runtime.schedules.problem import Layout, next_power_of_two
from tgc.runtime.schedules.table import Access, Roles
from tgc.runtime.schedules.workload import Blocks, Workload

_TEAMS = ((2, 2, 64), (2, 2, 128), (3, 3, 64), (2, 1, 64), (2, 1, 128))
"""How many consumers there are, how many share a tile, and how many rows each has."""
_SPARE_REGISTERS, _SPARE_WHEN_OVERLAPPED = 28, 44
"""What a consumer needs beside its products."""
_LARGEST = 128 * 256
"""The elements of any value with the rows. A larger one could only be spilt."""
_SIDES = (32, 64, 128, 256)
_STAGES, _CHAINED_STAGES = range(8, 2, -1), range(3, 1, -1)
_BARRIER_BYTES = 2048
_ROW_BYTES = 128
_GROUP = 8
_SLAB = 64
"""The rows of one instruction, and the side of a square. See Note [Across the rows]."""


def variants(workload: Workload) -> Iterator[KernelConfig]:
    """Each configuration that fits. It has as many stages as there is room for."""
    roles, allowed = roles_of(workload), workload.kernel.tuning
    if not suits(workload):
        return
    for consumers, sharers, rows in _TEAMS:
        warps = 4 * consumers
        if (sharers == consumers or roles.takes_turns) and warps in allowed.get("num_warps", [warps]):
            for sizes in _sizes(workload, sharers * rows):
                base = KernelConfig(sizes, 4, 2, "all", 1, _GROUP, consumers=consumers, sharers=sharers)
                yield from _deepest(workload, base)


def suits(workload: Workload) -> bool:
    """Whether the GPU and the types allow roles at all."""
    halves = (torch.float16, torch.bfloat16)
    return _is_hopper(workload.device) and all(dtype in FP8 or dtype in halves for _, dtype in workload.dots)


def fits(workload: Workload, config: KernelConfig) -> bool:
    roles, blocks = roles_of(workload), workload.blocks(config.blocks)
    team = (config.consumers, config.sharers, blocks[roles.rows] / max(config.sharers, 1))
    if not suits(workload) or team not in _TEAMS or (config.sharers < config.consumers and not roles.takes_turns):
        return False
    for dot, dtype in workload.dots:
        if blocks[dot.inner] * dtype.itemsize < 32 or (dtype in FP8 and blocks[dot.inner] > 128):
            return False
        # ptxas holds each instruction to the registers that the kernel starts with: 128, with three consumers.
        if not 16 <= blocks[dot.columns] <= (128 if config.consumers == 3 else 256):
            return False
    tiles, own = ring_tiles(workload), held(workload, config, blocks)
    if not _divides(workload.unmerged([roles.rows]), blocks, blocks[roles.rows] // _SLAB):
        return False
    for ring in roles.rings:
        if any(_stages(config, tiles[name][0]) < ring.slots for name in ring.tiles):
            return False
    if roles.across and not _has_squares(workload, config, own):
        return False
    return (
        all(_is_readable(workload, access, layout, config, own) for access, layout in tiles.values())
        and all(
            math.prod(map(own.__getitem__, axes)) <= _LARGEST for axes in workload.kernel.blocks if roles.rows in axes
        )
        and _registers(workload, own) <= CONSUMER_REGISTERS[config.consumers]
        and shared_memory(workload, config, own) <= workload.device.shared_memory
    )


def held(workload: Workload, config: KernelConfig, blocks: Blocks) -> dict[str, int]:
    """The sizes of one consumer's part of a tile."""
    return _divided(workload, blocks, config.sharers)


def _divided(workload: Workload, blocks: Blocks, count: int) -> dict[str, int]:
    """One of `count` shares of the rows. Merged rows are divided along the first part that a tile is thick in."""
    rows = roles_of(workload).rows
    divided = {rows, next((part for part in workload.unmerged([rows]) if blocks[part] > 1), rows)}
    return {name: size // count if name in divided else size for name, size in blocks.items()}


def box(workload: Workload, access: Access, layout: Layout, config: KernelConfig, own: Blocks) -> Blocks | None:
    """The block that TMA moves for an access, if it does. A tile is stored in strips."""
    if access.kind == "read":
        return own
    assert access.tma is not None
    if access.kind == "add" and layout.dtype is not torch.float32:
        return None
    if roles_of(workload).rows not in access.axes:
        block = {**own, **dict.fromkeys(access.axes, _SLAB)}
    elif layout.contiguous == access.tma.columns:
        columns = (access.axes[1], access.along[access.tma.columns])
        strip = _ROW_BYTES // layout.dtype.itemsize
        slab = _divided(workload, own, own[roles_of(workload).rows] // _SLAB)
        block = {name: min(size, strip) if name in columns else size for name, size in slab.items()}
    else:
        return None
    return block if workload.uses_tma(access, layout, config, block) else None


def shared_memory(workload: Workload, config: KernelConfig, own: Blocks) -> int:
    roles, total, stagings = roles_of(workload), _BARRIER_BYTES, []
    described = {access.tma.name: (access, layout) for access, layout in workload.accesses if access.tma}
    copies = Counter(name for ring in roles.rings for name in ring.tiles)
    for name, (access, layout) in described.items():
        if block := box(workload, access, layout, config, own):
            size = math.prod(block[axis] for axis in access.axes) * layout.dtype.itemsize
            has_rows = roles.rows in access.axes
            if access.kind == "read":
                total += size * copies[name] * _stages(config, access) * (config.sharers if has_rows else 1)
            else:
                stagings.append(size * config.consumers * (2 if has_rows else 1))
    for tensor, axis in roles.vectors:
        if vector := workload.problem.layouts[tensor]:
            total += config.num_stages * own[axis] * vector.dtype.itemsize
    exchange = 4 * _SLAB * own[roles.across[0]] * 2 if roles.across else 0
    return total + exchange + sum(size for size, _ in itertools.groupby(stagings))


def _has_squares(workload: Workload, config: KernelConfig, own: Blocks) -> bool:
    """Whether a product across the rows is one square for each of two consumers, which TMA can add."""
    roles = roles_of(workload)
    assert roles.across is not None
    if (config.sharers, own[roles.rows], *sorted(own[axis] for axis in roles.across)) != (2, _SLAB, _SLAB, 2 * _SLAB):
        return False
    for access, layout in workload.accesses:
        if access.kind == "add" and roles.rows not in access.axes and not box(workload, access, layout, config, own):
            return False
        is_operand = access.kind == "read" and set(access.axes) == {roles.rows, roles.across[1]}
        if is_operand and access.tma and (layout.contiguous is None or access.along[layout.contiguous] == roles.rows):
            return False
    return all(dtype.itemsize == 2 for _, dtype in workload.dots)


def _divides(parts: list[str], blocks: Blocks, slabs: int) -> bool:
    """Whether each slab of rows is a block of TMA that shows along which part the next one's lie."""
    first = next((blocks[part] for part in parts if blocks[part] > 1), 1)
    return first % slabs == 0 and first > slabs


def _is_hopper(device: Device) -> bool:
    return device.capability == 90


def roles_of(workload: Workload) -> Roles:
    assert workload.kernel.roles is not None
    return workload.kernel.roles


def ring_tiles(workload: Workload) -> dict[str, tuple[Access, Layout]]:
    """The reads that go through rings, by their descriptors."""
    return {a.tma.name: (a, layout) for a, layout in workload.accesses if a.tma and a.kind == "read"}


def _stages(config: KernelConfig, access: Access) -> int:
    return config.num_stages if access.loops else config.outer_stages


def _is_readable(workload: Workload, access: Access, layout: Layout, config: KernelConfig, own: Blocks) -> bool:
    if not workload.uses_tma(access, layout, config, own):
        return False
    assert layout.contiguous is not None
    along = access.along[layout.contiguous]
    # The tensor cores take fp8 only where it is contiguous along the contracted axis.
    contracted = {dot.inner for dot, dtype in workload.dots if dtype in FP8 and dot.inner in access.axes}
    is_along = all(along in (inner, workload.unmerged([inner])[-1]) for inner in contracted)
    return along is not None and own[along] * layout.dtype.itemsize >= 32 and is_along


def _registers(workload: Workload, own: Blocks) -> int:
    roles = roles_of(workload)
    elements = sum(own[rows] * own[columns] for rows, columns in roles.sums)
    if roles.overlaps:
        elements += sum(own[rows] * own[inner] for rows, inner in roles.operands) // 2
    precise = [dot for dot, dtype in workload.dots if dtype in FP8 and workload.is_precise(dot)]
    elements += max((_SLAB * own[dot.columns] for dot in precise), default=0)
    return elements // 128 + (_SPARE_WHEN_OVERLAPPED if roles.overlaps else _SPARE_REGISTERS)


def _sizes(workload: Workload, height: int) -> Iterator[Sizes]:
    rows = roles_of(workload).rows
    columns = {dot.columns for dot, _ in workload.dots}
    steps = {dot.inner: _ROW_BYTES // dtype.itemsize for dot, dtype in workload.dots if dot.inner not in columns}
    choices: list[list[Sizes]] = []
    for group in merged.groups(workload):
        name = next((name for name, parts in workload.merged.items() if group[0] in parts), group[0])
        needed = max(next_power_of_two(workload.extents[name]), _SIDES[0])
        sides = [height] if name == rows else [steps[name]] if name in steps else [s for s in _SIDES if s <= needed]
        slabs = height // _SLAB if name == rows else 1
        choices.append([way for side in sides for way in _splits(workload, name, side, slabs)])
    for chosen in itertools.product(*choices):
        yield workload.in_order(itertools.chain(*chosen))


def _splits(workload: Workload, name: str, size: int, slabs: int) -> list[Sizes]:
    """The sizes of free axes that make tiles of `size` along an axis, which may be merged."""
    parts, fixed = workload.unmerged([name]), workload.blocks(workload.in_order(()))
    share = size // math.prod(fixed[part] for part in parts if part not in workload.free)
    divisors = [n for n in range(1, share + 1) if share % n == 0]
    allowed = {part: workload.kernel.tuning.get(part, divisors) for part in parts if part in workload.free}
    ways = merged.splits(allowed, share).get(share, [])
    return merged.promising(workload, (way for way in ways if _divides(parts, fixed | dict(way), slabs)))


def _deepest(workload: Workload, config: KernelConfig) -> Iterator[KernelConfig]:
    """With two slots outside the loop, the next tile's copies start early. With one, more may fit inside it."""
    depths = _CHAINED_STAGES if workload.chained else _STAGES
    stages = [count for count in depths if count in workload.kernel.tuning.get("num_stages", [count])]
    has_outer = any(not access.loops for access, _ in ring_tiles(workload).values())
    for outer in (2, 1) if has_outer else (2,):
        tried = (replace(config, num_stages=count, outer_stages=outer) for count in stages)
        if found := next((each for each in tried if fits(workload, each)), None):
            yield found
            stages = [count for count in stages if count > found.num_stages]


def is_triangular(workload: Workload) -> bool:
    """A band is not: only its first few tiles are shorter than the others."""
    known = workload.problem.known
    if any(3 * middle < 2 * max(first, last) for first, middle, last in workload.lengths.values()):
        return True
    return any(axis.bounds and (axis.bounded_if is None or known[axis.bounded_if]) for axis in workload.kernel.axes)


def has_masks(workload: Workload) -> bool:
    banded = any(min(lengths) < workload.extents[name] for name, lengths in workload.lengths.items())
    return banded or is_triangular(workload) or has_runs(workload)


def has_runs(workload: Workload) -> bool:
    return any(axis.runs for axis in workload.kernel.axes)
