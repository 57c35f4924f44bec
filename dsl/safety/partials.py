"""How a value depends on tile sizes, and which operations keep that dependence one that cancels out.

Note [Partial values]
A reduction over a free axis gives one value for each tile. Merging those values by the same operation gives a result
that does not depend on where the tiles end. That stays true of whatever distributes over the merge: a sum of partial
sums, or a multiple of one by a factor that is the same in each tile. Every other operation raises `Escapes`.
"""

from dataclasses import dataclass, field, replace
from enum import Enum

from tgc.dsl.core.symbols import Symbol
from tgc.grammar.source import Span


class Merge(Enum):
    SUM = "sum"
    MAX = "max"
    MIN = "min"
    ANY = "any"
    ALL = "all"
    NONE = "result"
    """Nothing merges these: scans, positions, and values that are partial on some paths only."""


class Complete(Enum):
    """The same for all tile sizes."""

    VALUE = "value"
    ZERO = "zero"
    """Also a partial sum over any axes."""


@dataclass(frozen=True, slots=True)
class Partial:
    merge: Merge
    axes: frozenset[Symbol]
    origin: Span = field(compare=False)


@dataclass(frozen=True, slots=True)
class Running:
    """What `variable` held when this turn of the free loop over `axis` began, merged with `step` if there is one."""

    variable: Symbol
    axis: Symbol
    origin: Span = field(compare=False)
    merge: Merge | None = None
    step: Complete | Partial = Complete.ZERO


Value = Complete | Partial | Running


class Escapes(Exception):
    """`value` is used in a way that shows the size of its tiles. `how` completes the sentence "it cannot be ..."."""

    def __init__(self, value: Partial | Running, how: str, of_integers: bool = False) -> None:
        super().__init__(how)
        self.value, self.how = value, how
        self.of_integers = of_integers
        """Whether it is the cast of an integer sum, which a cast of the terms can replace."""


def require_complete(value: Value, how: str) -> None:
    if not isinstance(value, Complete):
        raise Escapes(value, how)


def reduced(value: Value, merge: Merge, axes: frozenset[Symbol], span: Span) -> Value:
    """A reduction of `value`. `axes` holds its axis if that is checked."""
    if isinstance(value, Complete):
        return Partial(merge, axes, span) if axes else Complete.VALUE
    if isinstance(value, Running) or value.merge is not merge or merge is Merge.NONE:
        raise Escapes(value, "reduced in another way")
    return replace(value, axes=value.axes | axes)


def scaled(value: Value, factor: Value) -> Value:
    """A product. Whether the factor varies along the axes of a partial sum shows in the axes of the product."""
    require_complete(factor, "multiplied by another partial value")
    if isinstance(value, Complete):
        return Complete.VALUE
    if isinstance(value, Running) or value.merge is not Merge.SUM:
        raise Escapes(value, "negated, subtracted or scaled")
    return value


def merged(merge: Merge, left: Value, right: Value, span: Span) -> Value:
    """`left + right`, `max(left, right)` and so on."""
    if isinstance(right, Running):
        left, right = right, left
    if isinstance(right, Running):
        raise Escapes(right, "combined with another running value")
    if not isinstance(left, Running):
        return _merged(merge, left, right)
    if isinstance(right, Partial) and right.merge is not merge:
        raise Escapes(right, f"merged by `{merge.value}`")
    if left.merge not in (None, merge):
        raise Escapes(left, "updated in two ways")
    covers_tile = right is Complete.ZERO or (isinstance(right, Partial) and left.axis in right.axes)
    if merge is Merge.SUM and not covers_tile:
        raise Escapes(left, f"increased by anything but a partial sum over `{left.axis.name}`")
    return replace(left, merge=merge, step=_merged(merge, left.step, right), origin=span)


def joined(left: Value, right: Value) -> Value:
    """What holds of a value that is one or the other."""
    if left == right:
        return left
    if isinstance(left, Complete) and isinstance(right, Complete):
        return Complete.VALUE
    if isinstance(left, Running) and isinstance(right, Running):
        merges = {left.merge, right.merge} - {None}
        step = joined(left.step, right.step)
        if (left.variable, left.axis) == (right.variable, right.axis) and len(merges) == 1:
            assert not isinstance(step, Running)
            return replace(left if left.merge else right, step=step)
    known = next(value for value in (left, right) if not isinstance(value, Complete))
    if isinstance(known, Partial) and not isinstance(left, Running) and not isinstance(right, Running):
        try:
            return _merged(known.merge, left, right)
        except Escapes:
            pass
    return Partial(Merge.NONE, axes_of(left) | axes_of(right), known.origin)


def axes_of(value: Value) -> frozenset[Symbol]:
    """The axes whose tile size it depends on."""
    if isinstance(value, Running):
        return axes_of(value.step) | {value.axis}
    return value.axes if isinstance(value, Partial) else frozenset()


def _merged(merge: Merge, left: Complete | Partial, right: Complete | Partial) -> Complete | Partial:
    if isinstance(left, Complete):
        left, right = right, left
    if isinstance(left, Complete):
        return Complete.ZERO if left is right is Complete.ZERO else Complete.VALUE
    for value in left, right:
        if isinstance(value, Partial) and (value.merge is not merge or merge is Merge.NONE):
            raise Escapes(value, f"merged by `{merge.value}`")
    if merge is Merge.SUM and right is not Complete.ZERO and axes_of(right) != left.axes:
        raise Escapes(left, "added to anything but a partial sum over the same axes")
    # The other merges are idempotent, so it does no harm that a term comes once for each tile.
    return replace(left, axes=left.axes | axes_of(right))
