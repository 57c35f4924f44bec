"""An index as a sum of multiples of terms, seen through the variables that cannot change."""

from collections import Counter

from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import literal

Terms = dict[ir.Expr | None, int]
"""The factor of each term. `None` stands for 1."""


class Sums:
    def __init__(self, kernel: ir.ParFor) -> None:
        self._changing = analysis.assigned(kernel)
        lets = [let for let in ir.find(kernel, ir.Let) if let.symbol not in self._changing]
        # The bodies of a peeled loop may define one variable in two ways.
        counts = Counter(symbol for symbol, _ in {(let.symbol, let.value) for let in lets if _is_usize(let.value)})
        self._definitions = {let.symbol: let.value for let in lets if counts[let.symbol] == 1}

    def is_steady(self, value: ir.Expr) -> bool:
        """Whether it gives the same wherever it is in scope, at the cost of some arithmetic."""
        plain = not ir.contains(value, ir.Access, ir.Reduce, ir.Argsort, ir.Gather, ir.At, ir.Dot, ir.Cumsum)
        return plain and analysis.read(value).isdisjoint(self._changing)

    def terms(self, value: ir.Expr) -> Terms:
        found = self._terms(value, depth=16)
        return {term: factor for term, factor in found.items() if factor}

    def _terms(self, value: ir.Expr, depth: int) -> Terms:
        """A sum may double with each `let`, so `depth` limits how far it is followed."""
        match value:
            case ir.Const(int(number)):
                return {None: number}
            case ir.Var(symbol) if depth > 0 and (defined := self._definitions.get(symbol)) and self.is_steady(defined):
                found = self._terms(defined, depth - 2)
                return {value: 1} if found == {defined: 1} and not defined.axes else found
            case ir.Binary("+" | "-" as op, left, right):
                found = self._terms(left, depth)
                for term, factor in self._terms(right, depth).items():
                    found[term] = found.get(term, 0) + (factor if op == "+" else -factor)
                return found
            case ir.Binary("*", left, right):
                for scale, scaled in ((left, right), (right, left)):
                    if times := literal(scale):
                        return {term: factor * times for term, factor in self._terms(scaled, depth).items()}
        return {value: 1}


def total(terms: Terms, at: ir.Node) -> ir.Expr:
    """The inverse of `Sums.terms`."""
    result = None
    for term, factor in terms.items():
        times = build.usize(factor, at.span)
        part = times if term is None else term if factor == 1 else build.binary(times, "*", term)
        result = part if result is None else build.binary(result, "+", part)
    return result or build.usize(0, at.span)


def _is_usize(value: ir.Expr) -> bool:
    return getattr(value.type, "elem", None) == Prim.USIZE
