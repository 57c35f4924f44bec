"""Inverts an access: finds the turns of the loops that touch a given element.

Each variable is cut into the digits that the indices take of it, as `h / 4` does. Each index then settles those digits
that it holds apart, and any others are left to be summed over.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import Mask, binary, size
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.graph import Kind, Value, Variable, Variables
from tgc.dsl.autodiff.indices import ONE, Digit, Indices, quotient
from tgc.dsl.autodiff.rewriting import substituted
from tgc.dsl.core.dims import Dim, dim, operate
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.symbols import Symbol

_PREFERENCE = {Kind.FREE: 0, Kind.FIXED: 0, Kind.WHOLE: 1, Kind.TWIN: 1, Kind.COUNTER: 2}


@dataclass(frozen=True, slots=True)
class Solution:
    """The element is touched where `conditions` hold, at these `values`, for each value of the variables in `rest`."""

    values: dict[Variable, Value]
    conditions: Mask
    rest: Variables
    searches: bool
    """Whether some index settles nothing, and is just compared at each turn of `rest`."""
    pivots: list[list[Variable]]
    """For each index, the variables that it settles."""


def solve(indices: Indices, index: Sequence[Value], variables: Variables, targets: Sequence[Value]) -> Solution:
    """The values of `variables` at which `index` is `targets`. The targets may mention those same variables."""
    return _Solver(indices, [indices.form(algebra.cast(each, Prim.USIZE)) for each in index], variables).solve(targets)


def refuse_to_store(value: Value) -> Value:
    raise NoDerivative("this value, which is needed at other positions than its own", value.span)


class _Solver:
    def __init__(self, indices: Indices, forms: list[Dim], variables: Variables) -> None:
        self.indices, self.variables = indices, variables
        self.digits: dict[Variable, list[Digit]] = {}
        parts: dict[Symbol, Dim] = {}
        for variable in sorted(variables):
            parts |= self._cut(variable, forms)
        self.forms = [form.substitute(parts) for form in forms]
        self.open = {indices.symbol(digit): digit for digits in self.digits.values() for digit in digits}
        self.known: dict[Symbol, Value] = {}
        self.conditions: list[Value] = []
        self.rest: set[Variable] = set()

    def _cut(self, variable: Variable, forms: list[Dim]) -> dict[Symbol, Dim]:
        """Settles on digits that do not overlap, and spells each one that is used in them."""
        indices = self.indices
        meanings = [indices.meanings.get(symbol) for form in forms for symbol in sorted(form.symbols())]
        used = [each for each in meanings if isinstance(each, Digit) and each.variable is variable]
        cuts = list(dict.fromkeys([ONE, *(cut for each in used for cut in (each.low, each.high) if cut)]))
        cuts = sorted(cuts, key=lambda cut: sum(quotient(cut, other) is not None for other in cuts))
        if not variable.extent or not all(quotient(high, low) for low, high in pairwise(cuts)):
            self.digits[variable] = [Digit(variable)]
            return {indices.symbol(d): dim(indices.symbol(indices.digit(d))) for d in used if d != Digit(variable)}
        digits = [Digit(variable, low, high) for low, high in pairwise([*cuts, None]) if low]
        self.digits[variable], parts = digits, {}
        for each in used:
            inside = digits[cuts.index(each.low) : cuts.index(each.high) if each.high else None]
            terms = (dim(indices.symbol(digit)) * (quotient(digit.low, each.low) or ONE) for digit in inside)
            parts[indices.symbol(each)] = sum(terms, dim(0))
        return parts

    def solve(self, targets: Sequence[Value]) -> Solution:
        pivots: list[list[Variable]] = [[] for _ in self.forms]
        waiting, searches = list(range(len(self.forms))), False
        while waiting:
            at = min(waiting, key=lambda at: (len(self._hidden(self.forms[at])), len(self._unknowns(self.forms[at]))))
            waiting.remove(at)
            form, before = self.forms[at], len(self.open)
            for symbol in self._hidden(form):
                self._leave(symbol)
            chosen = self._pivots(form)
            for symbol in self._unknowns(form):
                if symbol not in chosen:
                    self._leave(symbol)
            searches |= not chosen and len(self.open) < before
            pivots[at] = [self.open[symbol].variable for symbol in chosen]
            self._settle(form, chosen, algebra.cast(targets[at], Prim.USIZE))
        for symbol in list(self.open):
            self._leave(symbol)
        values = {variable: self._joined(variable) for variable in self.digits if variable not in self.rest}
        for variable, value in values.items():
            end = size(variable.extent) if variable.extent else variable.turns
            assert end is not None
            self.conditions.append(binary("<", value, substituted(end, values, refuse_to_store)))
        return Solution(values, self.indices.unproven(self.conditions), frozenset(self.rest), searches, pivots)

    def _unknowns(self, form: Dim) -> list[Symbol]:
        return [symbol for symbol in self.open if symbol in form.symbols()]

    def _hidden(self, form: Dim) -> list[Symbol]:
        """The open digits on which `form` depends in some other way than by a factor that is the same everywhere."""
        inside: set[Variable] = set()
        for symbol in form.symbols():
            if isinstance(meaning := self.indices.meanings.get(symbol), Value):
                inside |= meaning.variables
        tangled = [s for s in self._unknowns(form) if not self.indices.is_uniform(_factor(form, s))]
        return [symbol for symbol, digit in self.open.items() if digit.variable in inside or symbol in tangled]

    def _leave(self, symbol: Symbol) -> None:
        """Makes a digit one to sum over."""
        if (digit := self.open.pop(symbol, None)) is None:
            return
        extent = self.indices.extent(digit)
        is_all = len(self.digits[digit.variable]) == 1
        variable = digit.variable if is_all or not extent else self.indices.counter(digit, extent)
        self.rest.add(variable)
        self.known[symbol] = algebra.index(variable)

    def _pivots(self, form: Dim) -> list[Symbol]:
        """As many unknowns as the value of `form` tells apart, from the one with the greatest factor down."""

        def preference(symbol: Symbol) -> tuple[int, Variable]:
            return _PREFERENCE[self.open[symbol].variable.kind], self.open[symbol].variable

        chosen: list[Symbol] = []
        for symbol in sorted(self._unknowns(form), key=preference):
            orders = ([*chosen[:at], symbol, *chosen[at:]] for at in range(len(chosen) + 1))
            chosen = next((order for order in orders if self._holds_apart(form, order)), chosen)
        return chosen

    def _holds_apart(self, form: Dim, order: list[Symbol]) -> bool:
        facts, reach = self.indices.facts, dim(0)
        for length in filter(None, (self.indices.extent(self.open[symbol]) for symbol in self._unknowns(form))):
            facts = facts.assume(Claim(length, ">", dim(0)))
        if len(order) == 1:
            return facts.proves(Claim(_factor(form, order[0]), "!=", dim(0)))
        for symbol in reversed(order):
            factor, extent = _factor(form, symbol), self.indices.extent(self.open[symbol])
            if not facts.proves(Claim(reach, "<", factor)) or (not extent and symbol is not order[0]):
                return False
            reach += factor * ((extent or ONE) - 1)
        return True

    def _settle(self, form: Dim, pivots: list[Symbol], target: Value) -> None:
        indices = self.indices
        others = form.substitute(dict.fromkeys(pivots, dim(0)))
        given = dict(self.known)
        for symbol in sorted(others.symbols()):
            if isinstance(meaning := indices.meanings.get(symbol), Value):
                values = {each: self._joined(each) for each in sorted(meaning.variables & self.variables)}
                given[symbol] = substituted(meaning, values, refuse_to_store)
        if not pivots:
            self.conditions.append(binary("==", target, indices.value(others, given)))
            return
        gap = indices.form(target) - indices.form(indices.value(others, given))
        if len(pivots) == 1 and (_factor(form, pivots[0]).constant or 0) < 0:
            gap, form = -gap, -form
        left = indices.value(gap)
        for symbol in pivots:
            factor, digit = _factor(form, symbol), self.open.pop(symbol)
            if not indices.proves(factor, "!=", 0):
                factor = operate("max", factor, ONE) if indices.proves(factor, ">=", 0) else factor
            value = self.known[symbol] = binary("/", left, size(factor))
            self.conditions.append(binary(">=", left if indices.proves(factor, ">", 0) else value, size(0)))
            if digit.high and (extent := indices.extent(digit)):
                self.conditions.append(binary("<", value, size(extent)))
            left = size(0) if factor == ONE else binary("%", left, size(factor))
        self.conditions.append(binary("==", left, size(0)))

    def _joined(self, variable: Variable) -> Value:
        total = size(0)
        for digit in reversed(self.digits[variable]):
            total = algebra.add(total, algebra.mul(self.known[self.indices.symbol(digit)], size(digit.low)))
        return total


def _factor(form: Dim, symbol: Symbol) -> Dim:
    """What multiplies `symbol` in `form`. It holds the symbol itself if the form is not linear."""
    terms = (quotient(Dim((term,)), dim(symbol)) for term in form.terms)
    return sum(filter(None, terms), dim(0))
