"""Counts the work of a call from the tables of its launch sites, whatever the schedule.

Operations are those of `dot`, two for each product of elements. Bytes are what must cross between memory and the chip:
each element that a launch reads or writes, once.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tgc.codegen.text import place
from tgc.dsl import ir
from tgc.runtime.pointers.search import KernelSearch
from tgc.runtime.schedules.loop import LoopSearch
from tgc.runtime.schedules.problem import Layout, cdiv, steps
from tgc.runtime.schedules.table import Access
from tgc.runtime.schedules.workload import Workload
from tgc.runtime.tuning.search import Search
from tgc.sampling.subject import Subject


@dataclass
class Work:
    flops: Counter[tuple[torch.dtype, bool]] = field(default_factory=Counter)
    """By the operands' type, and whether they are rounded to tf32."""
    bytes: int = 0
    exact: bool = True
    """False where a loop may skip a part, an element may have been counted twice, or blocks have padding."""


def count(subject: Subject, searches: Sequence[Search[Any]]) -> Work:
    work = Work(exact=not any(map(_may_skip, ir.find(subject.reached, ir.ParFor))))
    loops = {f"{f.symbol.name} ({place(loop.span)})": loop for f in subject.reached for loop in ir.find(f, ir.ParFor)}
    for search in searches:
        if isinstance(search, LoopSearch):
            _add_loop(work, Workload(search.loop.strategies[0].kernels[0], search.problem), loops.get(search.name))
        elif isinstance(search, KernelSearch):
            _add_kernel(work, search)
    return work


def _may_skip(loop: ir.ParFor) -> bool:
    ranged = any(over.lo or over.hi for over in ir.find(loop, ir.Tiles))
    branches = [node for node in ir.walk(loop) if isinstance(node, ir.If | ir.While)]
    return ranged or any(ir.find(branches, ir.Dot))


def _add_loop(work: Work, workload: Workload, loop: ir.ParFor | None) -> None:
    grid = [axis.name for axis in workload.kernel.axes if axis.role == "grid"]
    for dot, dtype in workload.dots:
        elements = _elements(workload, (*dot.batch, dot.rows, dot.columns, dot.inner), (*grid, *dot.loops))
        work.flops[dtype, _is_tf32(dtype, workload.precision(dot))] += 2 * elements
    moving: dict[tuple[str, str], list[Access]] = defaultdict(list)
    layouts = {access.tensor: layout for access, layout in workload.accesses}
    for access, _ in workload.accesses:
        for kind in (access.kind,) if access.kind in ("read", "write") else ("read", "write"):
            moving[access.tensor, kind].append(access)
    for (tensor, way), accesses in moving.items():
        counts = sorted(_elements(workload, access.axes, (*grid, *access.loops)) for access in accesses)
        most = min(sum(counts[_repeated(loop, tensor, way, len(counts)) :]), _distinct(layouts[tensor]))
        # Only an index that moves by ones is sure to reach a new element at each step.
        least = max(_elements(workload, [*{name for name in access.along if name}], ()) for access in accesses)
        work.bytes += most * layouts[tensor].dtype.itemsize
        work.exact &= most <= least


def _repeated(loop: ir.ParFor | None, tensor: str, way: str, among: int) -> int:
    """How many reads or writes of a tensor have the indices of an earlier one, if the loop itself spells them all."""
    nodes = (node for node in ir.walk(loop or ()) if isinstance(node, ir.Load | ir.Store | ir.Atomic))
    found = [node.access for node in nodes if not isinstance(node, ir.Store if way == "read" else ir.Load)]
    own = [access for access in found if isinstance(access.tensor, ir.Var) and access.tensor.symbol.name == tensor]
    changing = {assign.symbol for assign in ir.find(loop or (), ir.Assign)}

    def is_steady(node: ir.Node) -> bool:
        return node.symbol not in changing if isinstance(node, ir.Var) else not isinstance(node, ir.Load | ir.Atomic)

    steady = [access for access in own if all(map(is_steady, ir.walk(access.subscripts)))]
    return sum(access in steady[:at] for at, access in enumerate(steady)) if len(own) == among else 0


def _elements(workload: Workload, axes: Sequence[str], around: Sequence[str]) -> int:
    """All the elements of a value over `axes`, in the loops `around` it. Free tiles that repeat it count once."""
    table, extents, axes = workload.axes, workload.extents, workload.unmerged(axes)
    fixed = {name: workload.problem.size(axis.size) for name, axis in table.items() if axis.size is not None}
    fixed |= {name: max(extents[name], 1) for name, axis in table.items() if axis.role == "whole"}
    # An axis that stands twice is paired with its twin, inside one tile.
    own = math.prod(min(fixed.get(n, 1), extents[n]) if n in axes[:at] else extents[n] for at, n in enumerate(axes))
    divided = {table[name].parent for name in (*axes, *around)}
    repeating = [name for name in dict.fromkeys(around) if name not in axes and name not in divided]
    return own * math.prod(cdiv(extents[n], fixed[n]) if n in fixed else min(extents[n], 1) for n in repeating)


def _distinct(layout: Layout) -> int:
    pairs = [pair for size, stride in zip(layout.shape, layout.strides, strict=True) for pair in steps(size, stride)]
    return math.prod(size if stride else min(size, 1) for size, stride in pairs)


def _add_kernel(work: Work, search: KernelSearch) -> None:
    program = search.program(search.first_choice())
    for product in program.products:
        flops = 2 * product.rows * product.inner * product.columns * product.repeats * program.count
        work.flops[product.dtype, _is_tf32(product.dtype, product.precision)] += round(flops)
    work.bytes += round(program.footprint)
    work.exact = False


def _is_tf32(dtype: torch.dtype, precision: str | None) -> bool:
    return dtype is torch.float32 and precision in ("tf32", "tf32x3")
