"""The plan of a kernel: all that is decided about it, with no text. Each back end and the tuner's table read it.

Note [Planned form]
A planned kernel is scheduled IR in which each decision stands where it applies. Each access is a `Route`. Padding is
filled only by `Filled`, and only `Narrow` arithmetic may run in 32 bits. A printer spells, and lines operands up.
"""

import math
from dataclasses import dataclass

from tgc.codegen.plan.axes import Axes
from tgc.codegen.plan.checks import Check
from tgc.codegen.plan.grid import Grid, plan_grid
from tgc.codegen.plan.interface import Interface
from tgc.codegen.plan.merging import merge_axes
from tgc.codegen.plan.nests import extent, join_nests
from tgc.codegen.plan.nodes import Descriptor, Nest, Order, Product, Route
from tgc.codegen.plan.planner import Planner
from tgc.codegen.plan.windows import Run
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim


@dataclass(frozen=True, slots=True)
class Plan:
    """The tiles of a peeled loop run one of its two bodies, so `routes` and `products` have those of one."""

    kernel: ir.ParFor
    interface: Interface
    grid: Grid
    axes: Axes
    blocks: list[Order]
    """The axes of the largest values that it holds."""
    routes: list[Route]
    products: list[Product]
    descriptors: list[Descriptor]
    runs: list[Run]
    checks: list[Check]
    reach: list[Dim]
    """Each bound that must fit in 32 bits for the index type to be that narrow. See Note [Index width]."""


def plan_kernel(kernel: ir.ParFor, interface: Interface) -> Plan:
    kernel = merge_axes(kernel)
    planner = Planner(kernel, interface)
    planned = join_nests(planner.kernel(kernel))
    for nest in ir.find(planned, Nest):
        planner.reach[math.prod((planner.bound(x) for x in map(extent, nest.levels) if x), start=dim(1))] = None
    return Plan(
        planned,
        interface,
        plan_grid(planned),
        planner.axes,
        planner.blocks,
        planner.routes,
        planner.products,
        list(planner.tma.descriptors.values()),
        list(planner.windows.runs),
        list(planner.checks),
        list(planner.reach),
    )
