"""Finds the maxima on which no result depends, such as the one that softmax takes from its scores.

The gradient of such a value is 0 but for rounding, and would cost several passes to compute. The proof follows how each
value changes with it: not at all, by a constant, or in proportion to itself.
"""

import math
from typing import NamedTuple

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.activity import Activity
from tgc.dsl.autodiff.graph import Value, ordered
from tgc.dsl.autodiff.mixes import stop
from tgc.dsl.autodiff.rewriting import named_variables, replaced

_LOGARITHMS = {"exp": 1.0, "exp2": math.log(2), "log": 1.0, "log2": math.log(2)}


class _Rate(NamedTuple):
    """The derivative is `number` times the `factors`, and times the value itself if it is `relative`."""

    number: float
    relative: bool = False
    factors: tuple[Value, ...] = ()

    def times(self, number: float) -> "_Rate":
        return self._replace(number=self.number * number)


_NONE = _Rate(0.0)


def without_shifts(roots: list[Value], is_active: Activity) -> list[Value]:
    for node in reversed(ordered(roots, is_active)):
        if _is_extreme(node) and node in ordered(roots, is_active) and _is_idle(node, roots):
            roots = [replaced(root, {node: stop(node)}) for root in roots]
            return without_shifts(roots, is_active)
    return roots


def _is_extreme(node: Value) -> bool:
    if node.op == "apply" and node.detail in ("max", "min"):
        return any(map(_is_extreme, node.args))
    return node.op in ("reduce", "fold") and node.detail[0] in ("max", "min")


def _is_idle(shift: Value, roots: list[Value]) -> bool:
    rates: dict[Value, _Rate | None] = {shift: _Rate(1.0)}
    for node in ordered(roots, lambda each: each is not shift):
        given = [rates[arg] for arg in node.args]
        if node.op == "custom":
            rates[node] = given[1]
        elif node.op == "stop" or node.elem is algebra.TRUE.elem or all(rate == _NONE for rate in given):
            rates[node] = _NONE
        elif None in given or shift.variables & {*named_variables(node), node.op == "fold" and node.detail[1]}:
            rates[node] = None
        else:
            rates[node] = _rate(node, [rate for rate in given if rate])
    return all(rates[root] == _NONE for root in roots)


def _rate(node: Value, given: list[_Rate]) -> _Rate | None:
    name, args = node.detail if node.op == "apply" else node.op, node.args
    are_relative = all(rate.relative or rate == _NONE for rate in given)
    match name:
        case "cast" | "broadcast":
            return given[0]
        case "neg":
            return given[0] if are_relative else given[0].times(-1)
        case "reduce" | "fold" if node.detail[0] == "sum" and are_relative:
            return given[0]
        case "+" | "-" if not any(rate.relative for rate in given):
            return _sum(given[0], given[1].times(-1 if name == "-" else 1))
        case "+" | "-" | "select":
            ends = (0.0,) if are_relative else (math.inf, -math.inf)
            arms = {rate for rate, arg in zip(given[-2:], args[-2:], strict=True) if algebra.number_of(arg) not in ends}
            return arms.pop() if len(arms) == 1 else None
        case "*" | "/" | "dot" if are_relative:
            return _sum(given[0], given[1].times(-1 if name == "/" else 1))
        case "*" | "/" if _NONE in given and not (name == "/" and given[0] == _NONE):
            rate, factor = (given[0], args[1]) if given[1] == _NONE else (given[1], args[0])
            if number := algebra.number_of(factor):
                return rate.times(1 / number if name == "/" else number)
            return None if factor.variables or name == "/" else rate._replace(factors=(*rate.factors, factor))
        case "exp" | "exp2" if not are_relative:
            return given[0].times(_LOGARITHMS[name])._replace(relative=True)
        case "log" | "log2" if are_relative:
            return given[0].times(1 / _LOGARITHMS[name])._replace(relative=False)
    return None


def _sum(first: _Rate, second: _Rate) -> _Rate | None:
    if not first.number or not second.number:
        return first if first.number else second
    if first[1:] != second[1:]:
        return None
    is_zero = math.isclose(first.number, -second.number, rel_tol=1e-7)
    return _NONE if is_zero else first._replace(number=first.number + second.number)
