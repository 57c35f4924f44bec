"""The nodes that only schedules make.

Note [Scheduled form]
Scheduling takes a flat `ParFor` whose parallel ranges count from 0 in `usize`, and gives kernels of the same kind. What
such a kernel does not bind is a parameter: a value of the host, or the workspaces and the number of parts that its
strategy adds. It keeps to Note [Flat form], except that:

- It may hold the nodes of this module, and loops over a `Part`.
- The axis of a `For` has positions only inside that loop, but its lanes last for all of the body in which the loop
  stands. So a variable with that axis may be made before the loop, and reduced after it. No lane is padding there.
- The two bodies of a `Peeled` bind the same symbols.
"""

from dataclasses import dataclass, field
from typing import Literal

from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir.expressions import Binder, Expr, ReduceOp
from tgc.dsl.ir.statements import Body, For, Range, Stmt, Tiles

Combine = Literal["sum", "max", "min"]


@dataclass(frozen=True, slots=True)
class Barrier(Stmt):
    """All threads of the program finish their earlier accesses before any goes on."""


@dataclass(frozen=True, slots=True)
class Peeled(Stmt):
    """`loop`, whose leading tiles run `interior`, with no mask, while they are full and end by all `limits`."""

    loop: For
    interior: Body
    limits: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Jammed(Tiles):
    """Tiles of the axis `symbol`, each paired with one of the axis `tail`. The tails lie after all the other tiles."""

    tail: Binder = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class Joined(Tiles):
    """A kernel's only axis. All its tiles but a partial last one run with no mask. See Note [Joined dimensions]."""


@dataclass(frozen=True, slots=True)
class Swept(Range):
    """A part of a parallel counter, whose turns read the same places in different planes."""


@dataclass(frozen=True, slots=True)
class Skipping(Tiles):
    """Those of the tiles that meet `first..last`, less those inside the two ends of `gap`. The others do nothing."""

    first: Expr | None = field(kw_only=True)
    last: Expr | None = field(kw_only=True)
    gap: tuple[Expr, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True, slots=True)
class Listed(Skipping):
    """`count` of those tiles. `entry` reads the number of each, by its `Turn`. The first `whole` need no mask."""

    count: Expr = field(kw_only=True)
    whole: Expr = field(kw_only=True)
    entry: Expr = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class Turn(Expr):
    """In the header of a `Listed` loop, how many of its tiles come before the one at hand."""


@dataclass(frozen=True, slots=True)
class Surveyed(Expr):
    """The `condition` by which the tiles of a `Listed` loop were listed. It lasts until that loop is peeled."""

    condition: Expr


@dataclass(frozen=True, slots=True)
class Identity(Expr):
    """The scalar that `op` ignores."""

    op: Combine


@dataclass(frozen=True, slots=True)
class Filled(Expr):
    """`operand`, with the identity of `op` in the padding of `axis`."""

    operand: Expr
    axis: Symbol
    op: ReduceOp


@dataclass(frozen=True, slots=True)
class KnownFilled(Filled):
    """`operand`, whose padding holds that identity already."""


@dataclass(frozen=True, slots=True)
class TileDivides(Expr):
    """Whether the tile size of `axis` divides `number`: a constant of each configuration."""

    axis: Symbol
    number: int


@dataclass(frozen=True, slots=True)
class Tabulated(Expr):
    """`plain`, which equals `entry` where the scalar `symbol` is the lane's `code`. See Note [Tables].

    Along `axis`, `entry` changes only at multiples of the `runs`, and the codes lie in that `dimension` of `packed`.
    """

    plain: Expr
    code: Expr
    symbol: Binder
    entry: Expr
    axis: Symbol
    runs: tuple[Expr, ...]
    packed: Symbol
    dimension: int
