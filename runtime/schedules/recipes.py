"""Turns a configuration into launches: grids, descriptors, workspaces, and the width of indices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
import triton.language as tl

from tgc.runtime import strays
from tgc.runtime.launch.recipe import Described, Integer, Launch, Passed, Pointer, Recipe, Temporary, divisor_of
from tgc.runtime.scalars import fit
from tgc.runtime.schedules import roles
from tgc.runtime.schedules.bounds import may_fail
from tgc.runtime.schedules.config import Config, KernelConfig
from tgc.runtime.schedules.counts import bins_of
from tgc.runtime.schedules.problem import NARROW, Layout, Problem
from tgc.runtime.schedules.repack import repack_launch
from tgc.runtime.schedules.schedule import Schedule
from tgc.runtime.schedules.table import Access, Run, Strategy
from tgc.runtime.schedules.workload import MOST_ELEMENTS, Blocks, Workload


def make_recipe(
    problem: Problem,
    strategy: Strategy,
    config: Config,
    values: Mapping[str, Passed | None],
    sizes: Sequence[str],
    wide: bool,
) -> Recipe:
    """Indices have 32 bits where all fit, unless `wide`."""
    schedule = Schedule(problem, strategy, config.repack, config.parts, tiles=config.kernels[0].blocks)
    given = {name: slot for slot, name in enumerate(problem.layouts)}
    slots = given | {name: slot for slot, name in enumerate(schedule.temporaries, len(given))}
    launches = [
        repack_launch(given[name], source, slots[name], schedule.temporaries[name], inner)
        for name, inner in config.repack
        if (source := problem.layouts[name])
    ]
    first, *others = zip(schedule.workloads, config.kernels, strict=True)
    for workload, own in (*others, first) if strategy.tilings else (first, *others):
        launches.append(_launch(workload, own, slots, values, [*sizes, *schedule.sizes], wide))
    launches[1:] = map(_early, launches[1:])
    # Room for the padding of the last row, which a repack fills.
    temporaries = (Temporary(layout.span + 128, layout.dtype) for layout in schedule.temporaries.values())
    zeroed = tuple(slots[workspace.name] for workspace in strategy.workspaces if workspace.zeroed)
    return Recipe(len(given), len(values), tuple(x for x in launches if x.grid[0]), tuple(temporaries), zeroed)


def _early(launch: Launch) -> Launch:
    """Only a kernel that waits for the one before it may start early."""
    args = dict(zip(launch.kernel.arg_names, launch.args, strict=True))
    return replace(launch, starts_early=bool(args.get("FOLLOWS")))


def _launch(
    workload: Workload,
    config: KernelConfig,
    slots: Mapping[str, int],
    values: Mapping[str, Any],
    sizes: list[str],
    wide: bool,
) -> Launch:
    problem, function = workload.problem, workload.kernel.function
    blocks = workload.blocks(config.blocks)
    tiles = workload.tiles(blocks)
    wide = wide or _is_wide(workload, tiles)
    index = "i64" if wide else "i32"
    most = config.persistent * workload.device.sms or workload.device.most_programs(config.num_warps)
    programs = min(tiles, most)
    args: dict[str, object] = {**problem.known, **values}
    unaligned = _batch_sizes(workload)
    for name in sizes:
        # The host computes a size such as `N + 2` exactly, and a `usize` wraps.
        size = fit(problem.known[name], torch.int64)
        args[name] = Integer(size, index, 1 if name in unaligned else divisor_of(size))
    for name, layout in problem.layouts.items():
        args[name] = layout and Pointer(slots[name], layout.dtype, layout.aligned)
        for at, stride in enumerate(layout.strides if layout else ()):
            # A dimension of one element is never stepped along, and any stride serves: the most useful is an aligned
            # one.
            stride = 0 if layout and layout.shape[at] == 1 and at != layout.contiguous else stride
            divisor = divisor_of(stride if isinstance(stride, int) else math.gcd(*stride[1::2]))
            args[f"{name}_stride{at}"] = 1 if stride == 1 else Integer(stride, index, divisor)
    for name, block in blocks.items():
        args[f"BLOCK_{name.upper()}"], args[f"EVEN_{name.upper()}"] = block, workload.is_even(name, blocks)
    for access, layout in workload.accesses:
        if access.tma and (box := _box(workload, access, layout, config, blocks)):
            args[access.tma.name] = _described(access, layout, slots[access.tensor], config, box)
            args[f"{access.tma.name}_T"] = layout.contiguous == access.tma.rows
    persistent = bool(config.persistent) or programs < tiles
    args |= {"INDEX": tl.int64 if wide else tl.int32, "GROUP": config.group, "STAGES": config.num_stages}
    args |= {"PERSISTENT": persistent, "FLATTEN": persistent and config.tma != "none"}
    args["FOLLOWS"] = workload.device.capability >= 90
    args |= {"CONSUMERS": config.consumers, "SHARERS": config.sharers}
    args |= {"OUTER_STAGES": config.outer_stages, **_checks(workload)}
    args["VECTORS"] = tuple(_vector(run, problem.layouts[run.tensor], blocks) for run in workload.kernel.runs)
    counts = (access for access in workload.kernel.accesses if access.bins)
    args["BINS"] = tuple(bins_of(x, problem.layouts[x.tensor], blocks, 32 * config.num_warps) for x in counts)
    # What is left out belongs to a tensor that is `None`, or to a descriptor that is not used.
    taken = tuple(map(args.get, function.arg_names))
    return Launch(function, (programs, 1, 1), taken, config.num_warps, config.num_stages, registers=config.registers)


def _vector(run: Run, layout: Layout | None, blocks: Blocks) -> int:
    """How many adjacent elements a thread can move at once, or 0 if the plain access is better."""
    if not layout or layout.contiguous != run.dimension or not layout.has_aligned_rows:
        return 0
    width, elements = 16 // layout.dtype.itemsize, run.step * math.prod(blocks[name] for name in run.axes)
    suits = run.step <= width <= divisor_of(layout.shape[run.dimension]) and elements <= MOST_ELEMENTS
    return width if suits else 0


def _checks(workload: Workload) -> dict[str, object]:
    """The CPU makes each check, and raises at once. A GPU gets the number of each that may fail. See Note [Strays]."""
    checks = workload.kernel.checks
    if workload.device.target is None:
        return {"CHECKS": checks}
    numbers = tuple(at if may_fail(check, workload.problem.known) else 0 for at, check in enumerate(checks, 1))
    if not any(numbers):
        return {"CHECKS": numbers}
    return {"CHECKS": numbers, "STRAYS": Integer(strays.addresses(checks, workload.device), "i64")}


def _is_wide(workload: Workload, tiles: int) -> bool:
    problem = workload.problem
    numbers = {name: abs(value) for name, value in problem.known.items() if isinstance(value, int)}
    reach = workload.kernel.reach(SimpleNamespace(**numbers)) if workload.kernel.reach else []
    layouts = [layout for layout in problem.layouts.values() if layout]
    strides = [stride for layout in layouts for stride in layout.strides if isinstance(stride, int)]
    extents = [*workload.extents.values(), *(size for layout in layouts for size in layout.shape)]
    spans = [layout.span for layout in layouts]
    # Dealing out the tiles computes up to twice their number.
    return max(2 * tiles, *reach, *numbers.values(), *strides, *extents, *spans) >= NARROW


def _batch_sizes(workload: Workload) -> set[int | str]:
    """The sizes whose factors are of no use, since no access is contiguous along them.

    Each would cost a compilation.
    """
    along = (a.along[layout.contiguous] for a, layout in workload.accesses if layout.contiguous is not None)
    dense = set(workload.unmerged(filter(None, along)))
    axes = workload.kernel.axes
    return {axis.extent for axis in axes} - {axis.extent for axis in axes if axis.name in dense or axis.role == "whole"}


def _box(workload: Workload, access: Access, layout: Layout, config: KernelConfig, blocks: Blocks) -> Blocks | None:
    """The sizes of the block that TMA moves, if it serves the access."""
    if workload.kernel.roles:
        return roles.box(workload, access, layout, config, roles.held(workload, config, blocks))
    return blocks if workload.uses_tma(access, layout, config, blocks) else None


def _described(access: Access, layout: Layout, slot: int, config: KernelConfig, blocks: Mapping[str, int]) -> Described:
    assert access.tma is not None
    rows, columns, (outer_rows, outer_columns) = access.tma.rows, access.tma.columns, access.tma.outer
    tiled = [*outer_rows, *outer_columns, *((rows, columns) if layout.contiguous == columns else (columns, rows))]
    order = [*(at for at in range(len(layout.shape)) if at not in tiled), *tiled]
    *heights, width = (blocks[name] for at in tiled if (name := access.along[at]))
    strides = [s if isinstance(s := layout.strides[at], int) and layout.shape[at] > 1 else 16 for at in order[:-1]]
    width //= 2 if access.kind == "write" and config.tma == "halves" else 1
    block = (*[1] * (len(order) - len(tiled)), *heights, width)
    return Described(slot, layout.dtype, tuple(layout.shape[at] for at in order), (*strides, 1), block)
