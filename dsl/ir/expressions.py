"""The typed expressions.

Nothing converts implicitly here: literals have their final type, and operands agree in element type (the indices of an
access and the amount of a shift aside). Tiles line up by axis, so an element-wise result has the axes of all its
operands.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile, Type
from tgc.grammar.source import Span

BinaryOp = Literal["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">="]
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
ReduceOp = Literal["sum", "max", "min", "argmax", "argmin", "any", "all"]
AtomicOp = Literal["add", "max", "min"]
Binder = Annotated[Symbol, "binds"]
"""The type of a field in which a node binds a symbol. Any other symbol is one that it uses."""


class _Walked:
    __slots__ = ("descendants",)
    descendants: tuple["Node", ...]
    """Set by the first `walk` that enters a node. It is no field, so a changed copy lacks it."""


@dataclass(frozen=True, slots=True)
class Node(_Walked):
    span: Span = field(kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Expr(Node):
    type: Type = field(kw_only=True)

    @property
    def axes(self) -> frozenset[Symbol]:
        return self.type.axes if isinstance(self.type, Tile) else frozenset()

    @property
    def elem(self) -> Elem:
        """The element type of a value that has one."""
        elem: Elem = getattr(self.type, "elem")  # noqa: B009
        return elem


# Values


@dataclass(frozen=True, slots=True)
class Const(Expr):
    """A scalar, a string or `None`. A float type may hold an `int` here, and a float is not yet rounded to its type."""

    value: bool | int | float | str | None

    def __eq__(self, other: object) -> bool:
        """Equal expressions may stand for each other, so the two zeros differ, though Python's compare equal."""
        if not isinstance(other, Const) or (self.type, self.value) != (other.type, other.value):
            return False
        return self.value != 0 or str(self.value).startswith("-") == str(other.value).startswith("-")


@dataclass(frozen=True, slots=True)
class Limit(Expr):
    """`T::MIN` or `T::MAX` of its own element type: the finite extremes."""

    which: Literal["MIN", "MAX"]


@dataclass(frozen=True, slots=True)
class Var(Expr):
    """A variable, parameter or generic. One of type `Axis` stands only as the argument of a `Call`."""

    symbol: Symbol


@dataclass(frozen=True, slots=True)
class Size(Expr):
    """The value of a dimension, a `usize`. Its symbols are immutable `usize` values of the host."""

    size: Dim


@dataclass(frozen=True, slots=True)
class TypeValue(Expr):
    """An element type as a value of type `dtype`."""

    of: Elem


@dataclass(frozen=True, slots=True)
class Tuple(Expr):
    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Field(Expr):
    of: Expr
    position: int


@dataclass(frozen=True, slots=True)
class IsSome(Expr):
    """Whether an `Option` holds a value.

    `Some(x)` and the value inside are the same expression under another `type`.
    """

    option: Expr


# Element by element, on the host too


@dataclass(frozen=True, slots=True)
class Unary(Expr):
    op: Literal["-", "!"]
    operand: Expr


@dataclass(frozen=True, slots=True)
class Binary(Expr):
    """Both operands are evaluated. `a && b` is an `IfValue`, unless `b` can neither raise nor touch memory."""

    op: BinaryOp
    left: Expr
    right: Expr


@dataclass(frozen=True, slots=True)
class Cast(Expr):
    """`as`, to its own element type."""

    operand: Expr


@dataclass(frozen=True, slots=True)
class Bitcast(Expr):
    operand: Expr


@dataclass(frozen=True, slots=True)
class Apply(Expr):
    """A row of `tgc.dsl.core.builtins.ELEMENTWISE`."""

    name: str
    args: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Select(Expr):
    """`if` per element. Each arm is evaluated, and so reads memory and raises, only where it is chosen."""

    condition: Expr
    then: Expr
    otherwise: Expr


# Tiles


@dataclass(frozen=True, slots=True)
class Positions(Expr):
    """An axis as a `usize` tile."""

    axis: Symbol


@dataclass(frozen=True, slots=True)
class AxisQuery(Expr):
    """`m.start()`, `m.end()` or `m.tile()`."""

    query: Literal["start", "end", "tile"]
    axis: Symbol


@dataclass(frozen=True, slots=True)
class Broadcast(Expr):
    """`operand` repeated along the further axes of its own type. `zeros` and `full` of axes are this."""

    operand: Expr


@dataclass(frozen=True, slots=True)
class Subscript:
    """One index, of any integer type.

    A bare axis is its `Positions`. A `proven` one fits the dimension, and needs no check.
    """

    value: Expr
    proven: bool


@dataclass(frozen=True, slots=True)
class Access(Node):
    """`tensor[i, j]`."""

    tensor: Expr
    subscripts: tuple[Subscript, ...]

    @property
    def axes(self) -> frozenset[Symbol]:
        return frozenset().union(*(subscript.value.axes for subscript in self.subscripts))


@dataclass(frozen=True, slots=True)
class Load(Expr):
    """A read. `fill` is that of `.get`. Under tile conditions its type has their axes too."""

    access: Access
    fill: Expr | None = None


@dataclass(frozen=True, slots=True)
class Atomic(Expr):
    """Of type `()`, but for `fetch_add`, which has the old values."""

    op: AtomicOp
    access: Access
    value: Expr


@dataclass(frozen=True, slots=True)
class Reduce(Expr):
    """The operand of a `sum` is not yet cast to the result's `T::Acc`."""

    op: ReduceOp
    operand: Expr
    axis: Symbol


@dataclass(frozen=True, slots=True)
class Cumsum(Expr):
    """The operand is not yet cast to the result's `T::Acc`."""

    operand: Expr
    axis: Symbol
    reverse: bool


@dataclass(frozen=True, slots=True)
class Dot(Expr):
    """The sum over the axes `over`, which both operands have. Any other axis that they share is a batch.

    `precision` is None for torch's setting. Either option may be a `const` that Python supplies.
    """

    left: Expr
    right: Expr
    over: tuple[Symbol, ...]
    precision: Expr | None
    fast_accum: Expr


@dataclass(frozen=True, slots=True)
class At(Expr):
    """The slice at a scalar `position` of the dimension. Outside the tile it is 0 on the GPU, and raises on the CPU."""

    operand: Expr
    axis: Symbol
    position: Expr


@dataclass(frozen=True, slots=True)
class Argsort(Expr):
    """The `usize` positions of `axis` in the order of a stable sort, with NaN greatest. `descending` is a constant.

    The result has as many of the leading ones as `along` has positions, and that axis in place of `axis`.
    """

    operand: Expr
    axis: Symbol
    along: Symbol
    descending: Expr


@dataclass(frozen=True, slots=True)
class Gather(Expr):
    """The elements at a `usize` tile of `positions`, whose axes take the place of `axis`. If `proven`, all fit."""

    operand: Expr
    axis: Symbol
    positions: Expr
    proven: bool = False


@dataclass(frozen=True, slots=True)
class Rename(Expr):
    operand: Expr
    old: Symbol
    new: Symbol


# The host


@dataclass(frozen=True, slots=True)
class Allocate(Expr):
    """A new tensor of its own type: empty if `fill` is None.

    `like` lends its layout, and its shape if that is dynamic.
    """

    fill: Expr | None
    like: Expr | None = None


@dataclass(frozen=True, slots=True)
class View(Expr):
    """A view or copy, whose shape and element type are those of its own type.

    `permute` (also `.t()`) has the order of the shape's entries in `dims`; `narrow` has the entry in `dims`, and
    `start`. `shaped` checks at run time that a tensor has the shape. `to` converts as `as` does. `clone` alone
    never shares memory with `tensor`, and a view of a `&mut` type always does. Of a `with_grad`, `needs_grad` gives
    its `start`.
    """

    op: Literal["permute", "reshape", "narrow", "expand", "contiguous", "to", "shaped", "clone", "with_grad"]
    tensor: Expr
    dims: tuple[int, ...] = ()
    start: Expr | None = None


@dataclass(frozen=True, slots=True)
class TensorQuery(Expr):
    """`.shape[i]`, `.stride(i)` or `.numel()`, on the host, in torch's own dimensions.

    `needs_grad` is a `bool` constant.
    """

    query: Literal["shape", "stride", "numel", "needs_grad"]
    tensor: Expr
    position: Expr | None = None


@dataclass(frozen=True, slots=True)
class PackShape(Expr):
    """The argument for a pack generic: the sizes of these entries of a tensor's shape. Its type is `usize`."""

    tensor: Expr
    first: int
    count: int


@dataclass(frozen=True, slots=True)
class DeviceQuery(Expr):
    """What the host knows of where and how the call runs."""

    query: Literal["num_sms", "capability", "is_deterministic"]
