"""Statements, and the expressions that hold statements.

See Note [Flat form] for what is left of them after flattening.
"""

from dataclasses import dataclass, field

from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Type
from tgc.dsl.ir.expressions import Access, Binder, Expr, Node


@dataclass(frozen=True, slots=True)
class Stmt(Node):
    pass


Body = tuple[Stmt, ...]


@dataclass(frozen=True, slots=True)
class Let(Stmt):
    """The variable has the type of `value`. Each symbol is bound by one statement."""

    symbol: Binder
    value: Expr
    mutable: bool = False


@dataclass(frozen=True, slots=True)
class Declare(Stmt):
    """A variable that each arm of the `If` that follows assigns, before anything reads it."""

    symbol: Binder
    type: Type


@dataclass(frozen=True, slots=True)
class Assign(Stmt):
    """`value` has the variable's whole type. `v += e` is `v = v + e`."""

    symbol: Symbol
    value: Expr


@dataclass(frozen=True, slots=True)
class Store(Stmt):
    """`x[i] += v` stores the sum of a `Load` and `v`."""

    access: Access
    value: Expr


@dataclass(frozen=True, slots=True)
class Evaluate(Stmt):
    value: Expr


@dataclass(frozen=True, slots=True)
class If(Stmt):
    """A real branch if `condition` has no axes.

    Otherwise the arms' accesses and assignments act only where they are chosen.
    """

    condition: Expr
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class Unsafe(Stmt):
    body: Body


@dataclass(frozen=True, slots=True)
class Assert(Stmt):
    """A launch check, written by the author or left by the prover. The message is text and the values to show in it."""

    condition: Expr
    message: tuple[str | Expr, ...]


@dataclass(frozen=True, slots=True)
class Fits(Assert):
    """The check that `size` did not overflow, on which a proof rests. See Note [Wrapping conditions]."""

    size: Dim


@dataclass(frozen=True, slots=True)
class Return(Stmt):
    value: Expr


@dataclass(frozen=True, slots=True)
class Break(Stmt):
    pass


@dataclass(frozen=True, slots=True)
class Continue(Stmt):
    pass


# Axes and loops


@dataclass(frozen=True, slots=True)
class Whole(Stmt):
    axis: Binder
    extent: Dim


@dataclass(frozen=True, slots=True)
class Twin(Stmt):
    axis: Binder
    of: Symbol


@dataclass(frozen=True, slots=True)
class Range(Node):
    """`symbol` counts from `start` up to `stop`, in their integer type.

    `step` is 1 if None. That of `step_by` is a `usize`, which the counter's type may not hold. In a `par for` all are
    host values. An `inclusive` range takes `stop` too: that is left of `a..=b` where `b + 1` may overflow.
    """

    symbol: Binder
    start: Expr
    stop: Expr
    step: Expr | None = None
    reverse: bool = False
    inclusive: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Part:
    """Of a loop cut into `count` runs of whole tiles, run number `index`. Only schedules make these."""

    index: Symbol
    count: Symbol


@dataclass(frozen=True, slots=True)
class Tiles(Node):
    """`tiles(extent, size = .., range = lo..hi)`. The axis is free if `size` is None.

    `size` is a literal or depends on `const` generics alone. `lo` and `hi` are `usize` scalars, not yet clamped. With a
    `parent` this is `tiles(parent)`, of an axis or a run, and `extent` is the parent's.
    """

    symbol: Binder
    extent: Dim
    size: Dim | None = None
    lo: Expr | None = None
    hi: Expr | None = None
    reverse: bool = False
    parent: Symbol | None = None
    part: Part | None = None


@dataclass(frozen=True, slots=True)
class Segments(Node):
    """`segments(extent, offsets, size = ..)`: the axis `symbol`, inside the run number `run`, one of `runs`."""

    symbol: Binder
    extent: Dim
    run: Binder
    runs: Dim
    offsets: Expr
    size: Dim | None = field(default=None, kw_only=True)


Header = Range | Tiles | Segments
"""What one variable of a loop runs over."""


@dataclass(frozen=True, slots=True)
class For(Stmt):
    """A loop in order, over one variable. In the tensors in `apart`, no turn touches what another writes."""

    over: Range | Tiles
    body: Body
    any_tile_size: bool = False
    apart: frozenset[Symbol] = field(default=frozenset(), kw_only=True)


@dataclass(frozen=True, slots=True)
class While(Stmt):
    condition: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class ParFor(Stmt):
    """One kernel.

    `tuning` has the values that `#[autotune]` allows, by the name of a free axis, `num_warps` or `num_stages`.
    """

    over: tuple[Range | Tiles | Segments, ...]
    body: Body
    any_tile_size: bool = False
    tuning: tuple[tuple[str, tuple[int, ...]], ...] = ()


# Expressions that hold statements


@dataclass(frozen=True, slots=True)
class Block(Expr):
    body: Body
    value: Expr


@dataclass(frozen=True, slots=True)
class IfValue(Expr):
    """`if` as an expression. Its type has the axes of the condition and of both arms."""

    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True, slots=True)
class Call(Expr):
    """A call of `Program.functions[callee]`, with an argument for each generic and each parameter, defaults filled in.

    The argument of an element type is a `TypeValue`, of a dimension a `Size`, of a pack a `PackShape`, of an axis a
    `Var`. A tile may stand for a scalar parameter of a loop-free function, which then applies element by element. The
    callee's `where` facts have been proven, or asserted before the call.
    """

    callee: Symbol
    generics: tuple[Expr, ...]
    args: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Fastest(Expr):
    """`fastest!`. Each arm is a `Block`, run only if it is chosen or timed."""

    arms: tuple[Block, ...]


@dataclass(frozen=True, slots=True)
class Scan(Expr):
    """An inclusive scan. Its type is a tuple of tiles, one for each operand, all with the axes of all operands.

    `combine` maps the scalars `earlier` and `later` to a `Tuple`, and reads no other variable and no memory.
    """

    operands: tuple[Expr, ...]
    axis: Symbol
    earlier: tuple[Binder, ...]
    later: tuple[Binder, ...]
    combine: Block
    reverse: bool
