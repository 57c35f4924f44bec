"""Repacking: one copy of an operand that is read many times, but lies badly for TMA or the product."""

import math
from collections.abc import Set

from tgc.runtime.device.copies import copy_rows
from tgc.runtime.launch.recipe import Integer, Launch, Pointer, divisor_of
from tgc.runtime.schedules.problem import NARROW, Layout, Stride, cdiv, merged, next_power_of_two, steps
from tgc.runtime.schedules.workload import Workload

_TILE_BYTES = 8192


def repackable(workload: Workload, read_only: Set[str]) -> list[tuple[str, int]]:
    """The tensors that a copy would help, each with the dimension to make contiguous."""
    if not workload.device.has_tma:
        return []
    grid = {axis.name for axis in workload.kernel.axes if axis.role == "grid" and workload.extents[axis.name] > 1}
    # For these types Hopper's tensor cores take only operands that are contiguous along the contracted axis.
    strict = {
        workload.unmerged([dot.inner])[-1]
        for dot, dtype in workload.dots
        if dtype.itemsize == 1
        or (dtype.itemsize == 4 and dot.precision and dot.precision(workload.problem.of) == "tf32")
    }
    # The ordinary arithmetic units want the opposite, or their reads of shared memory collide.
    by_lanes = workload.unmerged(dot.inner for dot, dtype in workload.dots if workload.is_by_lanes(dot, dtype))
    found = {}
    for access, layout in workload.accesses:
        tma = access.tma
        expanded = any(stride == 0 and size > 1 for size, stride in zip(layout.shape, layout.strides, strict=True))
        if (
            tma is None
            or not workload.has_unit_steps(tma)
            or access.tensor not in read_only
            or grid <= set(workload.unmerged(filter(None, access.along)))
            or expanded
            or not layout.elements
        ):
            continue
        choices = [at for at in tma.inner if access.along[at] in strict] or tma.inner
        choices = [at for at in choices if access.along[at] not in by_lanes] or choices
        if choices and not (
            layout.contiguous in choices and layout.suits(tma, stores=False) and layout.has_rows_on_sectors
        ):
            found[access.tensor] = min(choices, key=layout.finest_step)
    return list(found.items())


def repack_launch(source_slot: int, source: Layout, slot: int, copy: Layout, inner: int) -> Launch:
    others = [at for at in range(len(source.shape)) if at != inner]
    outer = min(others, key=source.finest_step)
    batch = [at for at in others if at != outer]
    count, rows, columns = math.prod(source.shape[at] for at in batch), source.shape[outer], source.shape[inner]
    elements = _TILE_BYTES // source.dtype.itemsize
    turns = source.finest_step(outer) < source.finest_step(inner)
    width = min(next_power_of_two(max(columns, 16)), 128 // source.dtype.itemsize if turns else 512)
    height = elements * (2 if turns else 1) // width
    index = "i64" if max(source.span, copy.span + 128) >= NARROW else "i32"

    def integer(value: Stride) -> object:
        return 1 if value == 1 else Integer(value, index, divisor_of(value) if isinstance(value, int) else 1)

    def strides(layout: Layout) -> list[object]:
        together = merged([step for at in batch for step in steps(layout.shape[at], layout.strides[at])])
        return [integer(together), integer(layout.strides[outer])]

    pointers = (Pointer(source_slot, source.dtype, source.aligned), Pointer(slot, copy.dtype, True))
    sizes = (Integer(size, index, divisor_of(size) if size % 16 == 0 else 1) for size in (rows, columns))
    args = (*pointers, *sizes, *strides(source), integer(source.strides[inner]), *strides(copy), height, width)
    return Launch(copy_rows, (count * cdiv(rows, height) * cdiv(columns, width), 1, 1), args, 4, 1)
