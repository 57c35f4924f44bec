"""Along which dimensions Triton may see that neighbouring lanes of an access have adjacent elements."""

from tgc.dsl import ir
from tgc.dsl.core.elements import INTEGRAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis
from tgc.dsl.ir.definitions import Definitions
from tgc.dsl.ir.evaluate import literal

Factors = frozenset[Symbol | None]
"""An index may count up by ones if one of these scalars is 1. `None` is."""


class Adjacency:
    def __init__(self, kernel: ir.ParFor) -> None:
        self._definitions, self._variables = Definitions(kernel), dict[Symbol, Factors]()
        self._local = analysis.bound(kernel)

    def steps(self, access: ir.Access) -> tuple[tuple[int, Symbol | None], ...] | None:
        """Each dimension whose index may count up, with its factor. None for an access along the last, as most are."""
        found = [(at, factor) for at, each in enumerate(access.subscripts) for factor in self._factors(each.value)]
        if len(access.axes) < 2 or (len(access.subscripts) - 1, None) in found:
            return None
        return tuple(sorted(found, key=lambda step: (step[0], step[1].name if step[1] else "")))

    def _factors(self, index: ir.Expr) -> Factors:
        match index:
            case ir.Load():
                return frozenset()
            case _ if not index.axes or not possible(index.elem) & INTEGRAL:
                return frozenset()
            case ir.Var(symbol) if value := self._definitions.of(symbol):
                if symbol not in self._variables:
                    self._variables[symbol] = self._factors(value)
                return self._variables[symbol]
            case ir.Binary("*", left, right):
                term, factor = (left, right) if left.axes else (right, left)
                if literal(factor) not in (None, 1):
                    return frozenset()
                if isinstance(factor, ir.Var) and not factor.axes and factor.symbol not in self._local:
                    return frozenset({factor.symbol} if self._factors(term) else ())
            case ir.Binary("/" | ">>", _, divisor) if (literal(divisor) or 0) > 1:
                return frozenset()
            case ir.Binary("+" | "-" | "%" | "&") | ir.Cast() | ir.Apply("min" | "max" | "clamp"):
                return frozenset().union(*map(self._factors, ir.operands(index)))
            case ir.Select(_, then, otherwise):
                return self._factors(then) | self._factors(otherwise)
        return frozenset({None})
