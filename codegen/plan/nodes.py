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
    """TMA may move the blocks of `tensor` that lie along these two of its dimensions.

    A side that is a merged axis has the dimension of its last part, and `outer` has those of the others.
    """

    tensor: Symbol
    rows: int
    columns: int
    outer: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    """For the rows, and for the columns."""
    along: dict[int, Symbol] = field(default_factory=dict)
    """The axis that moves along each of those dimensions."""
    units: frozenset[Symbol] = frozenset()
    """The sizes that must be 1, since they multiply an axis."""
    shifted: set[int] = field(default_factory=set)
    """The dimensions in which a block may start anywhere. TMA needs 16-byte alignment along the contiguous one."""

    @property
    def sides(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (*self.outer[0], self.rows), (*self.outer[1], self.columns)


@dataclass(frozen=True, slots=True, eq=False)
class Mark:
    """The lanes in which reads of `tensor` have failed a check. See Note [Marks]."""

    tensor: Symbol
    check: Check
    order: Order


@dataclass(frozen=True, slots=True)
class ClearMark(ir.Stmt):
    mark: Mark


Constant = tuple[tuple[int, ir.Expr | None], ...]
"""A sum of multiples of constants, and of the variables of `Unrolled` loops. `None` stands for 1."""


@dataclass(frozen=True, slots=True, eq=False)
class Window:
    """In the dimension `at`, lane `i` of `axis` is `first + step * i + offset`, or else `first + i / repeats`.

    See Note [Windows].
    """

    at: int
    axis: Symbol
    first: ir.Expr
    repeats: ir.Expr | None = None
    step: int = 1
    offset: Constant = ()
    number: int | None = None
    """Its place in `VECTORS`, if it starts on a vector."""
    is_last: bool = False
    """Whether this write is the last of those that fill it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Unrolled(ir.For):
    """A loop over a range of constants, which is written out if it is short."""

    start: Constant
    stop: Constant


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
    window: Window | None = None
    steps: tuple[tuple[int, Symbol | None], ...] | None = None
    """Unless it runs along its last dimension: the others along which it may count up, each with its factor."""
    masks_to_nan: bool = False
    """Whether it reads NaN in every lane that is masked, and so in those that stray."""
    adds: bool = False
    """Whether it writes what was there plus a term, which its `staged` descriptor would add."""
    counter: int | None = None
    """Its place in `BINS`, if it adds one number at computed indices. See Note [Counting]."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Product(ir.Dot):
    """`total + left @ right`, with `left` along the rows."""

    batch: Order
    """One axis, or none."""
    rows: Symbol
    columns: Symbol
    loops: Order
    total: ir.Expr | None

    @property
    def axis(self) -> Symbol:
        [axis] = self.over
        return axis


@dataclass(frozen=True, slots=True)
class Merge(ir.Stmt):
    """Binds an axis over the current tiles of `parts`. See Note [Merged axes].

    It has positions of its own only if all parts but the first are `whole` and have no padding.
    """

    axis: ir.Binder
    parts: Order


@dataclass(frozen=True, slots=True)
class Digit(ir.Positions):
    """The positions of `axis`, in the lanes of the merged axis that its type has."""


@dataclass(frozen=True, slots=True)
class Merged(ir.Expr):
    """`operand`, with `axis` in place of its parts. It is repeated along those that it lacks."""

    operand: ir.Expr
    axis: Symbol


@dataclass(frozen=True, slots=True)
class Unmerged(ir.Expr):
    """`operand`, with the parts of `axis` in its place."""

    operand: ir.Expr
    axis: Symbol


@dataclass(frozen=True, slots=True, kw_only=True)
class Nest(ir.For):
    """A loop inside the loops `outer`, which hold nothing else. Each runs from 0 to the end of a dimension."""

    outer: tuple[ir.Range | ir.Tiles, ...]

    @property
    def levels(self) -> tuple[ir.Range | ir.Tiles, ...]:
        return (*self.outer, self.over)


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
class CheckedOffset(ir.Offset):
    check: int


@dataclass(frozen=True, slots=True)
class CheckedSegments(ir.Segments):
    check: int


def route_of(node: ir.Load | ir.Store | ir.Atomic) -> Route:
    assert isinstance(node.access, Route)
    return node.access
