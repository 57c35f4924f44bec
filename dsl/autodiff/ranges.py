"""Finds the reads that lie in a range which moves with a counter, as those of a matrix in compressed rows do.

To own such a gradient, each element would ask every turn of the counter whether its range holds it. The loops keep the
forward kernel's order instead, and add.
"""

from typing import NamedTuple

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import Mask
from tgc.dsl.autodiff.graph import Kind, Value, Variable, Variables, ordered
from tgc.dsl.autodiff.rewriting import replaced, rewritten
from tgc.dsl.autodiff.supports import exact_bounds, support


class Ranged(NamedTuple):
    """A value is the sum of `term` over `counter`, which is 0 unless `position` lies `inside` that turn's range."""

    counter: Variable
    position: Variable
    inside: Mask
    term: Value


def ranged(value: Value, loops: Variables, runs: Variables) -> Ranged | None:
    """For a value in these loops. The rows of `runs` have owners, and a product's tiles skip most turns."""
    if any(node.op == "recur" or _is_product(node) for node in ordered([value])):
        return None
    if any(each.kind is Kind.FIXED or not each.extent for each in loops):
        return None
    for fold in (node for node in ordered([value]) if node.op == "fold" and node.detail[0] == "sum"):
        counter = fold.detail[1]
        is_free = counter.kind is Kind.COUNTER and counter.extent and counter not in loops | runs | value.loops
        if not is_free or not _is_linear(value, fold):
            continue
        moving = tuple(each for each in support(fold.args[0]) if counter in each.loops)
        for position in sorted(loops):
            lo, hi, inside = exact_bounds(position, moving)
            if lo and hi and _may_leave(value, fold, {counter, position} | lo.loops | hi.loops):
                return Ranged(counter, position, inside, replaced(value, {fold: fold.args[0]}))
    return None


def exchanged(root: Value, runs: Variables) -> Value:
    """`root`, with each sum over such positions inside the sum over its counter."""

    def rule(node: Value) -> Value | None:
        is_sum = node.op == "fold" and node.detail[0] == "sum"
        if not is_sum or not (found := ranged(node.args[0], frozenset([node.detail[1]]), runs)):
            return None
        return algebra.fold("sum", algebra.fold("sum", found.term, found.position), found.counter).called(node.name)

    return rewritten(root, rule)


def _is_product(node: Value) -> bool:
    """Whether it is one of matrices."""
    return node.op == "dot" and all(arg.axes & node.axes for arg in node.args)


def _around(root: Value, fold: Value) -> list[Value]:
    """`fold`, and the nodes that are made from it."""
    found = [fold]
    for node in ordered([root]):
        found += [node] if any(arg in found for arg in node.args) else []
    return found


def _is_linear(root: Value, fold: Value) -> bool:
    """Whether `root` is in proportion to `fold`."""
    around = _around(root, fold)

    def passes(node: Value) -> bool:
        has = [arg in around for arg in node.args]
        match node.op:
            case "+" | "-" | "neg" | "broadcast":
                return all(has)
            case "cast":
                return algebra.holds(node.elem, node.args[0].elem)
            case "*" | "dot":
                return not all(has)
            case "/":
                return not has[1]
            case "select":
                return not has[0] and all(arg in around or algebra.is_zero(arg) for arg in node.args[1:])
        return node.op in ("fold", "reduce") and node.detail[0] == "sum" and not any(has[1:])

    return all(map(passes, around[1:]))


def _may_leave(root: Value, fold: Value, variables: set[Variable]) -> bool:
    """Whether no loop around `fold` binds one of these."""
    return not any(node.op == "fold" and node.detail[1] in variables for node in _around(root, fold)[1:])
