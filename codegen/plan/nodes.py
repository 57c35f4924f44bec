"""The nodes that only plans make. See Note [Planned form]."""

from dataclasses import dataclass, field
from typing import Literal

from tgc.codegen.plan.checks import Check
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol

Order = tuple[Symbol, ...]
"""The axes of a block, in the order of its dimensions."""
Kind = Literal["read", "write", "add", "max", "min"]


@dataclass(frozen=True, slots=True, eq=False)
class Descriptor:
    """TMA may move the blocks of `tensor` that lie along these two of its dimensions."""

    tensor: Symbol
    rows: int
    columns: int
    shifted: set[int] = field(default_factory=set)
    """The dimensions in which a block may start anywhere. TMA needs 16-byte alignment along the contiguous one."""


@dataclass(frozen=True, slots=True, eq=False)
class Mark:
    """The lanes in which reads of `tensor` have failed a check. See Note [Marks]."""

    tensor: Symbol
    check: Check
    order: Order


@dataclass(frozen=True, slots=True)
class ClearMark(ir.Stmt):
    mark: Mark


@dataclass(frozen=True, slots=True, kw_only=True)
class Route(ir.Access):
    """An access, and how it is made. With a descriptor it has two forms, and the launch chooses."""

    kind: Kind
    order: Order
    loops: Order
    """The variables of the loops around it."""
    descriptor: Descriptor | None
    staged: Descriptor | None
    """One that only a kernel with roles can use."""
    corner: tuple[ir.Expr, ...]
    """For TMA, the first value of each index."""
    checks: tuple[int | None, ...]
    """For each index, the number of its check, if it has one."""
    marks: tuple[Mark, ...]
    """Those that a read sets, or that turn what is written to NaN."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Product(ir.Dot):
    """`total + left @ right`, with `left` along the rows."""

    rows: Symbol
    columns: Symbol
    loops: Order
    total: ir.Expr | None


@dataclass(frozen=True, slots=True)
class Narrow(ir.Binary):
    """A sum, difference or product that the launch's index type holds. See Note [Index width]."""


@dataclass(frozen=True, slots=True)
class ShiftedRead(ir.Binary):
    """`>>` of what was read, which has an element of its own in each lane. A broadcast may have only one."""


@dataclass(frozen=True, slots=True)
class CheckedAt(ir.At):
    check: int


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckedGather(ir.Gather):
    check: int


@dataclass(frozen=True, slots=True)
class CheckedSegments(ir.Segments):
    check: int


def route_of(node: ir.Load | ir.Store | ir.Atomic) -> Route:
    assert isinstance(node.access, Route)
    return node.access
