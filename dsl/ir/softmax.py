"""The nodes of the `Softmax` accumulator. They last until `codegen/schedule/softmax.py` expands them.

A score `s` weighs `exp(s * scale)`. Only `SoftmaxAdd` changes an accumulator, and only `SoftmaxRead` reads it.
"""

from dataclasses import dataclass, field
from typing import Literal

from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Softmax
from tgc.dsl.ir.expressions import Binder, Expr
from tgc.dsl.ir.statements import Stmt

SoftmaxQuery = Literal["mean", "logsumexp", "max", "total"]


@dataclass(frozen=True, slots=True)
class NewSoftmax(Stmt):
    """`scale` is a scalar of the accumulator's element type, and 1 if None.

    Only schedules set `moderate`: a constant of the launch, which says whether `0 < scale <= 1`.
    """

    symbol: Binder
    type: Softmax
    scale: Expr | None = None
    moderate: Expr | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class SoftmaxAdd(Stmt):
    """Takes in the current tile of `axis`. It stands under no condition on a tile.

    `scores` have `axis` and all row axes, and `only` and `factor` some of those. `values` have `axis`, all value axes
    and some row axes. Only schedules set `count`: how many times each score is taken in.
    """

    symbol: Symbol
    axis: Symbol
    scores: Expr
    values: Expr | None = None
    only: Expr | None = None
    factor: Expr | None = None
    count: Expr | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class SoftmaxRead(Expr):
    """`of` is the accumulator's `Var`. All have the row axes, and `mean` the value axes too.

    `max` is the score that weighs most, before scaling, and `total` the sum of `exp((score - max) * scale)`. Over
    nothing `max` is finite and `total` is 0.
    """

    query: SoftmaxQuery
    of: Expr
