"""The gradient of a `scan` with any function.

With `y[t] = f(y[t - 1], x[t])`, the gradient of `y[t]` is its own, plus that of `y[t + 1]` times the slopes of `f`
there. That is a linear recurrence, and so another scan, the other way, of matrices and vectors.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.activity import is_float
from tgc.dsl.autodiff.algebra import FALSE, TRUE, add, cast, mul, select
from tgc.dsl.autodiff.formulas import carry, items
from tgc.dsl.autodiff.graph import Recurrence, Value, contains
from tgc.dsl.autodiff.inversion import refuse_to_store
from tgc.dsl.autodiff.rewriting import replaced, substituted
from tgc.dsl.autodiff.workspace import COSTLY
from tgc.dsl.core.elements import acc
from tgc.dsl.core.symbols import Symbol


def operand_gradients(
    scan: Recurrence, given: dict[int, Value], slopes_of: Callable[[Value], dict[Value, Value]]
) -> Iterator[tuple[Value, Value]]:
    """`given` has the gradients of the results. `slopes_of` differentiates one step by its arguments."""
    count = len(scan.starts)
    earlier, later = scan.carries[:count], scan.carries[count:]
    floats = [at for at in range(count) if is_float(scan.starts[at])]
    elem = next(iter(given.values())).elem
    zero = algebra.const(0, elem)
    previous, has_previous = _shifted(scan, list(items(scan)), scan.reverse)
    arguments = dict(zip(scan.carries, (*previous, *scan.starts), strict=True))
    slopes = {
        (at, argument): cast(replaced(slope, arguments), elem)
        for at in floats
        for argument, slope in slopes_of(scan.steps[at]).items()
    }
    pattern = {(row, column) for row, column in product(floats, repeat=2) if (column, earlier[row]) in slopes}
    for middle, row, column in product(floats, repeat=3):
        if {(row, middle), (middle, column)} <= pattern:
            pattern.add((row, column))
    entries = sorted(pattern)
    matrix = _at_next(scan, [slopes.get((column, earlier[row]), zero) for row, column in entries])
    vector = [cast(given.get(at, zero), elem) for at in floats]
    totals = dict(zip(floats, _linear(scan, entries, floats, [*matrix, *vector]), strict=True))
    for at in floats:
        through = reduce(add, (mul(totals[row], slopes.get((row, later[at]), zero)) for row in floats))
        yield scan.starts[at], cast(select(has_previous, through, totals[at]), acc(scan.starts[at].elem))


def _scanned(
    like: Recurrence, operands: list[Value], reverse: bool, combine: Callable[..., list[Value]]
) -> list[Value]:
    origin, axes = like.variable.symbol.origin, like.starts[0].axes
    earlier, later = ([carry(Symbol(f"{side}{at}", origin), v.elem) for at, v in enumerate(operands)] for side in "ab")
    spread = tuple(algebra.broadcast(operand, axes) for operand in operands)
    return list(
        items(Recurrence(like.variable, reverse, (*earlier, *later), TRUE, spread, tuple(combine(earlier, later))))
    )


def _at_next(like: Recurrence, values: list[Value]) -> list[Value]:
    """The values at the next position in a scan's order, if there is one. Those made of reads are just read there."""
    moved = {like.variable: add(algebra.index(like.variable), algebra.size(-1 if like.reverse else 1))}
    fixed = [
        each
        for each in dict.fromkeys(values)
        if contains(each, *COSTLY, "carry", "before", "pin", "at", "rename", "start")
    ]
    shifted = dict(zip(fixed, _shifted(like, fixed, not like.reverse)[0], strict=True)) if fixed else {}
    return [shifted.get(each) or substituted(each, moved, refuse_to_store) for each in values]


def _shifted(like: Recurrence, values: list[Value], reverse: bool) -> tuple[list[Value], Value]:
    """The values at the position before, in a scan's order, and whether there is one."""
    count = len(values)

    def combine(a: list[Value], b: list[Value]) -> list[Value]:
        return [*(select(b[-1], b[at], a[count + at]) for at in range(count)), *b[count:-1], TRUE]

    results = _scanned(like, [*values, *values, FALSE], reverse, combine)
    return results[:count], results[-1]


def _linear(like: Recurrence, entries: list[tuple[int, int]], rows: list[int], operands: list[Value]) -> list[Value]:
    """The solution of `total[t] = matrix[t] * total[t + 1] + vector[t]`."""

    def combine(a: list[Value], b: list[Value]) -> list[Value]:
        first, second = (dict(zip([*entries, *((row, -1) for row in rows)], side, strict=True)) for side in (a, b))
        results = []
        for row, column in first:
            terms = [
                mul(second[row, at], first[at, column]) for at in rows if (row, at) in second and (at, column) in first
            ]
            results.append(reduce(add, terms, second[row, column] if column < 0 else algebra.const(0, a[0].elem)))
        return results

    return _scanned(like, operands, not like.reverse, combine)[len(entries) :]
