"""The nodes of pointer kernels.

Operators, casts and element-wise builtins are the nodes of tile code, with a `Block` type. A function over scalars that
is applied to a block keeps its scalar types when it is inlined, so in flat code only an `Intrinsic` is sure to show its
shape.
"""

from dataclasses import dataclass
from typing import Literal

from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir.expressions import Binder, Expr, Node
from tgc.dsl.ir.statements import Assert, Range, Scan, Stmt

Role = Literal["constant", "value", "layout", "index", "load", "store", "atomic", "dot", "effect"]
"""What an intrinsic does, beyond giving a value.

A `constant` is known when the kernel is compiled if its arguments are. A `layout` rearranges or hints its first
argument, and has the same numbers. An `index` is lowered by a rule of its own, since it makes, picks or uses a `usize`
of either width.
"""


@dataclass(frozen=True, slots=True)
class Arg(Node):
    """One argument, or a list of them. A `typed` one is a value of its element type even if it is a constant."""

    value: Expr | tuple[Expr, ...]
    keyword: str | None = None
    typed: bool = True


@dataclass(frozen=True, slots=True)
class Intrinsic(Expr):
    """A call of `triton::function`, or of one of the few functions that only the checker writes."""

    function: str
    args: tuple[Arg, ...]
    role: Role = "value"

    @property
    def operands(self) -> list[Expr]:
        return [item for arg in self.args for item in (arg.value if isinstance(arg.value, tuple) else (arg.value,))]


@dataclass(frozen=True, slots=True)
class Combination(Scan):
    """`triton::reduce` or `triton::associative_scan`, along `position`. Its `axis` stands for nothing."""

    function: str
    position: int
    keep_dims: bool


@dataclass(frozen=True, slots=True)
class Hinted(Range):
    """`triton::range` with its options, or `triton::static_range`, whose counter is a constant."""

    options: tuple[Arg, ...] = ()
    static: bool = False


@dataclass(frozen=True, slots=True)
class Derive(Stmt):
    """Names a constant that types mention: a block size, or an element type out of `among`."""

    symbol: Binder
    value: Expr
    among: frozenset[Prim] = frozenset()


@dataclass(frozen=True, slots=True)
class Requirement(Assert):
    """A rule on constants: an error with this `code` if a tuning configuration breaks it, else a launch check."""

    code: str


@dataclass(frozen=True, slots=True)
class Setting(Node):
    """The values that `#[autotune]` lists for a constant, or the one expression that `#[heuristics]` gives it."""

    symbol: Symbol
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Zeroed(Node):
    tensor: Symbol
    when: Expr


@dataclass(frozen=True, slots=True)
class Launch(Node):
    """The attributes of a pointer kernel. Their expressions are flat, and the host evaluates them.

    The constants that they set are not among the function's generics and parameters. `num_warps` and `num_stages` are
    set as constants are. With no `grid`, the function's first parameter stands for the one that Python gives.
    """

    search: tuple[tuple[Setting, ...], ...]
    heuristics: tuple[Setting, ...]
    grid: tuple[Expr, ...] | None
    prune: tuple[Expr, ...]
    zeroed: tuple[Zeroed, ...]
    key: tuple[Symbol, ...] | None
    top_k: int | None

    @property
    def searched(self) -> list[Symbol]:
        """The constants to which each configuration gives a value."""
        first, *others = [[setting.symbol for setting in settings] for settings in self.search] or [[]]
        return [symbol for symbol in first if all(symbol in symbols for symbols in others)]

    @property
    def settings(self) -> dict[Symbol, Setting]:
        return {setting.symbol: setting for settings in (*self.search, self.heuristics) for setting in settings}
