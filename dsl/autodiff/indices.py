"""Indices as polynomials in the digits of variables, and what can be proven of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from math import gcd
from typing import NamedTuple

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import Mask, add, binary, mul, size
from tgc.dsl.autodiff.graph import Kind, Value, Variable
from tgc.dsl.core.dims import Atom, Dim, combine, dim, operate
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.prover import Claim, Facts, Relation
from tgc.dsl.core.symbols import Symbol
from tgc.grammar.source import Span

ONE = dim(1)
_LARGEST_FACTOR = 2**24
"""With a larger one, an index may wrap around."""


class Digit(NamedTuple):
    """`variable % high / low`."""

    variable: Variable
    low: Dim = ONE
    high: Dim | None = None


@dataclass(slots=True)
class Indices:
    """The arithmetic of one kernel's indices. A symbol stands for each digit, and for each other opaque value."""

    facts: Facts
    span: Span
    symbols: dict[Digit | Value, Symbol] = field(default_factory=dict)
    meanings: dict[Symbol, Digit | Value] = field(default_factory=dict)
    _counters: dict[Digit, Variable] = field(default_factory=dict)

    def symbol(self, meaning: Digit | Value) -> Symbol:
        if meaning not in self.symbols:
            self.symbols[meaning] = Symbol("index", self.span)
            self.meanings[self.symbols[meaning]] = meaning
        return self.symbols[meaning]

    def form(self, value: Value) -> Dim:
        match value.op:
            case "const" if isinstance(number := algebra.number_of(value), int):
                return dim(number)
            case "size":
                return dim(value.detail)
            case "index":
                return dim(self.symbol(Digit(value.detail)))
            case "tile":
                return dim(self.symbol(Digit(value.detail, value.detail.size)))
            case "cast" if _is_wide(value) and possible(value.args[0].elem) <= INTEGRAL - {Prim.U64}:
                inner = value.args[0]
                if _is_wide(inner) or (inner.op == "cast" and inner.args[0].op == "index" and inner.elem is Prim.I32):
                    return self.form(inner if _is_wide(inner) else inner.args[0])
            case "neg" if _is_wide(value):
                return -self.form(value.args[0])
            case "+" | "-" | "*" | "/" | "%" | "apply" if _is_wide(value) and len(value.args) == 2:
                if (exact := self._combined(value.detail or value.op, *map(self.form, value.args))) is not None:
                    return exact
        return dim(self.symbol(algebra.cast(value, Prim.USIZE)))

    def _combined(self, op: str, left: Dim, right: Dim) -> Dim | None:
        if op in ("+", "-", "*") or (self.is_uniform(left) and self.is_uniform(right)):
            exact = combine(op, left, right)
            return exact if exact and all(abs(c) <= _LARGEST_FACTOR or not m for m, c in exact.terms) else None
        digit = self.meanings.get(left.symbol) if left.symbol else None
        if op not in ("/", "%") or not isinstance(digit, Digit) or digit.high or not self.is_uniform(right):
            return None
        if not self.proves(right, ">=", 0):
            return None
        cut = digit.low * right
        return dim(self.symbol(digit._replace(low=cut) if op == "/" else digit._replace(high=cut)))

    def is_uniform(self, form: Dim) -> bool:
        return form.symbols().isdisjoint(self.meanings)

    def value(self, form: Dim, given: dict[Symbol, Value] | None = None) -> Value:
        """The inverse of `form`. `given` overrides the meanings of symbols."""

        def atom(symbol: Atom) -> Value:
            assert isinstance(symbol, Symbol)
            if given and symbol in given:
                return given[symbol]
            meaning = self.meanings[symbol]
            return self.digit(meaning) if isinstance(meaning, Digit) else meaning

        total, uniform = size(0), dim(0)
        for monomial, coefficient in sorted(form.terms, key=lambda term: term[1] < 0):
            moving = [each for each in monomial if each in self.meanings]
            factor = Dim(((tuple(each for each in monomial if each not in moving), abs(coefficient)),))
            if moving:
                total = binary("+" if coefficient > 0 else "-", total, reduce(mul, map(atom, moving), size(factor)))
            else:
                uniform += Dim(((monomial, coefficient),))
        if uniform.terms and all(coefficient < 0 for _, coefficient in uniform.terms) and not algebra.is_zero(total):
            return algebra.sub(total, size(-uniform))
        return add(total, size(uniform))

    def digit(self, digit: Digit) -> Value:
        is_aligned = digit.variable.kind is Kind.FIXED and not digit.variable.within
        if digit.low == digit.variable.size and not digit.high and is_aligned:
            return algebra.tile_number(digit.variable)
        position = algebra.index(digit.variable)
        return binary("/", binary("%", position, size(digit.high)) if digit.high else position, size(digit.low))

    # Proofs

    def extent(self, digit: Digit) -> Dim | None:
        if digit.high:
            return quotient(digit.high, digit.low)
        whole = digit.variable.extent
        return whole and (
            whole if digit.low == ONE else quotient(whole, digit.low) or operate("cdiv", whole, digit.low)
        )

    def proves(self, left: Dim, relation: Relation, right: Dim | int) -> bool:
        """For each value of the digits."""
        claim, facts = Claim(left, relation, dim(right)), self.facts
        for symbol in sorted(claim.symbols() & self.meanings.keys()):
            if isinstance(digit := self.meanings[symbol], Digit):
                facts = facts.assume(Claim(dim(symbol), ">=", dim(0)))
                if extent := self.extent(digit):
                    facts = facts.assume(Claim(dim(symbol), "<", extent))
        return facts.proves(claim) or (relation == "<" and self._stays_below(left, dim(right), facts))

    def _stays_below(self, left: Dim, right: Dim, facts: Facts) -> bool:
        """For sums of digits times sizes, such as `g * (H / G) + member`, which are beyond the prover."""
        greatest = {}
        for symbol in sorted(left.symbols() & self.meanings.keys()):
            digit = self.meanings[symbol]
            factor = quotient(left - left.substitute({symbol: dim(0)}), dim(symbol))
            if not isinstance(digit, Digit) or not (extent := self.extent(digit)) or not factor:
                return False
            if not self.is_uniform(factor) or not facts.proves(Claim(factor, ">=", dim(0))):
                return False
            greatest[symbol] = extent - 1
        return bool(greatest) and self.is_uniform(right) and facts.proves(Claim(left.substitute(greatest), "<", right))

    def unproven(self, conditions: Iterable[Value]) -> Mask:
        """Those that may be false. One that never holds is `FALSE`."""
        kept = []
        for condition in algebra.conjuncts(*conditions):
            if condition.op in ("==", "!=", "<", "<=", ">", ">=") and _is_wide(condition.args[0]):
                left, right = map(self.form, condition.args)
                if self.proves(left, condition.op, right):  # type: ignore[arg-type]
                    continue
                if self.proves(left, algebra.negation(condition).op, right):  # type: ignore[arg-type]
                    return (algebra.FALSE,)
            kept.append(condition)
        return tuple(kept)

    def are_disjoint(self, first: Value, second: Value) -> bool:
        """Whether two indices differ, whichever turns they are taken from."""
        left, right = self.form(first), self.form(second)
        if any(isinstance(self.meanings.get(each), Value) for each in left.symbols() | right.symbols()):
            return False
        apart = {
            symbol: dim(self.symbol(digit._replace(variable=digit.variable.copy())))
            for symbol in sorted(right.symbols())
            if isinstance(digit := self.meanings.get(symbol), Digit)
        }
        gap = dict((left - right.substitute(apart)).terms)
        constant, stride = gap.pop((), 0), gcd(*gap.values())
        return bool(constant % stride if stride else constant) or self.proves(left, "!=", right.substitute(apart))

    def counter(self, digit: Digit, extent: Dim) -> Variable:
        """A loop over a digit. Those of two gradients are the same, so that they can share it."""
        symbol = digit.variable.symbol
        return self._counters.setdefault(digit, Variable(symbol.fresh(f"{symbol.name}_part"), Kind.COUNTER, extent))


def _is_wide(value: Value) -> bool:
    return value.elem in (Prim.USIZE, Prim.I64)


def quotient(product: Dim, factor: Dim) -> Dim | None:
    """`product / factor`, if it is plain to see that this is exact. It is long division, by the leading terms."""
    atoms = list(dict.fromkeys(atom for each in (product, factor) for monomial, _ in each.terms for atom in monomial))

    def leading(polynomial: Dim) -> tuple[Counter[Atom], int]:
        monomial, coefficient = max(polynomial.terms, key=lambda term: [term[0].count(atom) for atom in atoms])
        return Counter(monomial), coefficient

    if not factor.terms:
        return ONE if product == factor else None
    result, (divisors, b) = dim(0), leading(factor)
    while product.terms:
        factors, a = leading(product)
        if a % b or not divisors <= factors:
            return None
        term = Dim(((tuple((factors - divisors).elements()), a // b),))
        result, product = result + term, product - term * factor
    return result
