"""`runs(M, offsets)`, and what is left of it once the safety checks have passed."""

from dataclasses import dataclass

from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir.expressions import Binder, Expr, Size
from tgc.dsl.ir.statements import Range, Tiles


@dataclass(frozen=True, slots=True, kw_only=True)
class Runs(Range):
    """`symbol` numbers the runs that `offsets` cut `extent` into. `run` stands only as the `parent` of `Tiles`."""

    run: Binder
    extent: Dim
    offsets: Expr


@dataclass(frozen=True, slots=True)
class Offset(Expr):
    """`value`, a `usize`. Outside `least..=most` it is out of range."""

    value: Expr
    least: Expr
    most: Size


@dataclass(frozen=True, slots=True, kw_only=True)
class RunTiles(Tiles):
    """Its range is one of those into which the values of the variable `among` divide the dimension."""

    among: Symbol
