"""Answers questions about dimensions: yes, no, or check at launch.

A yes or a no is certain for all integers that satisfy the facts. The prover is not complete, and its effort is bounded:
what it cannot settle quickly waits for the launch. It refutes the opposite of a claim by Fourier-Motzkin elimination,
with each monomial as an unknown and a few lemmas for products and opaque operations.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import product
from math import gcd
from typing import Literal

from tgc.dsl.core.dims import Atom, Dim, Monomial, Opaque, dim, operate
from tgc.dsl.core.symbols import Symbol

Relation = Literal["==", "!=", "<", "<=", ">", ">="]

_OPPOSITE: dict[Relation, Relation] = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MAX_FACTS = 64
_MAX_ROWS = 200
_MAX_SPLITS = 3
_DEPTH = 2
"""How often the proof of a lemma's premise may itself use lemmas."""


class Verdict(Enum):
    YES = "yes"
    NO = "no"
    LAUNCH = "check at launch"


@dataclass(frozen=True, slots=True)
class Claim:
    left: Dim
    relation: Relation
    right: Dim

    def negated(self) -> "Claim":
        return Claim(self.left, _OPPOSITE[self.relation], self.right)

    def substitute(self, values: Mapping[Symbol, Dim]) -> "Claim":
        return Claim(self.left.substitute(values), self.relation, self.right.substitute(values))

    def symbols(self) -> set[Symbol]:
        return self.left.symbols() | self.right.symbols()

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


@dataclass(frozen=True, slots=True)
class Facts:
    """What is known: `naturals` and `bounds` are at least 0, and each symbol of `equals` equals its value."""

    naturals: frozenset[Symbol] = frozenset()
    bounds: tuple[Dim, ...] = ()
    nonzero: tuple[Dim, ...] = ()
    equals: tuple[tuple[Symbol, Dim], ...] = ()
    _proofs: dict[tuple[Dim, int], bool] = field(default_factory=dict, init=False, compare=False, repr=False)

    def decide(self, claim: Claim) -> Verdict:
        if self.proves(claim):
            return Verdict.YES
        return Verdict.NO if self.proves(claim.negated()) else Verdict.LAUNCH

    def proves(self, claim: Claim) -> bool:
        gap = self._gap(claim)
        if claim.relation != "!=":
            return all(self._nonnegative(bound, _DEPTH) for bound in _bounds(gap, claim.relation))
        if gap in self.nonzero or -gap in self.nonzero:
            return True
        return self._nonnegative(gap - 1, _DEPTH) or self._nonnegative(-gap - 1, _DEPTH)

    def assume(self, claim: Claim) -> "Facts":
        """These facts and `claim`. Past a limit, the newest fact replaces one that is not among the first."""
        gap = self._gap(claim)
        if claim.relation == "!=":
            signed = [side - 1 for side in (gap, -gap) if self._nonnegative(side, _DEPTH)]
            return replace(self, bounds=_kept(*self.bounds, *signed), nonzero=_kept(*self.nonzero, gap))
        if claim.relation == ">=" and gap.symbol:
            return replace(self, naturals=self.naturals | {gap.symbol})
        known = replace(self, bounds=_kept(*self.bounds, *_bounds(gap, claim.relation)))
        return known._with_synonym(gap) if claim.relation == "==" else known

    def _gap(self, claim: Claim) -> Dim:
        gap = claim.left - claim.right
        for symbol, value in self.equals:
            gap = gap.substitute({symbol: value})
        return gap

    def _with_synonym(self, zero: Dim) -> "Facts":
        """Rewrites a symbol that `zero` defines, so that `M == N` also equates `M * K` with `N * K`."""
        for symbol in sorted(zero.symbols(), reverse=True):
            for value in (dim(symbol) - zero, dim(symbol) + zero):
                if (value.symbol or value.constant is not None) and value.symbol is not symbol:
                    signs = [dim(symbol)] if symbol in self.naturals else []
                    bounds = (bound.substitute({symbol: value}) for bound in (*self.bounds, *signs))
                    nonzero = tuple(each.substitute({symbol: value}) for each in self.nonzero)
                    equals = (*self.equals, (symbol, value))
                    return self if len(equals) > _MAX_FACTS else Facts(self.naturals, _kept(*bounds), nonzero, equals)
        return self

    def _nonnegative(self, value: Dim, depth: int) -> bool:
        if self._evident(value):
            return True
        if depth == 0 or value.constant is not None:
            return False
        if (value, depth) not in self._proofs:
            self._proofs[value, depth] = self._refutes(-value - 1, depth - 1)
        return self._proofs[value, depth]

    def _evident(self, value: Dim) -> bool:
        return all(coefficient > 0 and all(map(self._natural, monomial)) for monomial, coefficient in value.terms)

    def _natural(self, atom: Atom) -> bool:
        if isinstance(atom, Symbol):
            return atom in self.naturals
        if atom.operation in ("min", "max"):
            return (all if atom.operation == "min" else any)(map(self._evident, (atom.left, atom.right)))
        return (atom.right.constant or 0) > 0 and self._evident(atom.left)

    def _refutes(self, goal: Dim, depth: int) -> bool:
        """Whether `goal >= 0` contradicts the facts that are connected to it."""
        rows, unused = [goal], list(self.bounds)
        seen: set[Monomial] = {()}
        choices: list[tuple[Dim, Dim]] = []
        for row in rows:
            if len(rows) > _MAX_ROWS:
                break
            for monomial, _ in row.terms:
                if monomial not in seen:
                    seen.add(monomial)
                    rows += self._lemmas(monomial, depth)
                    symbols = Dim(((monomial, 1),)).symbols()
                    related = [bound for bound in unused if not symbols.isdisjoint(bound.symbols())]
                    unused = [bound for bound in unused if bound not in related]
                    rows += related
                    choices += _choices(monomial)
        return all(_contradictory([*rows, *chosen]) for chosen in product(*choices[:_MAX_SPLITS]))

    def _lemmas(self, monomial: Monomial, depth: int) -> Iterator[Dim]:
        """Values that are at least 0, by the meaning of `monomial`."""
        whole = Dim(((monomial, 1),))
        if all(map(self._natural, monomial)):
            yield whole
        if len(monomial) == 1:
            if isinstance(monomial[0], Opaque):
                yield from self._operation_lemmas(monomial[0], depth)
        elif all(self._nonnegative(dim(atom), depth) for atom in monomial):
            yield whole
            for i, atom in enumerate(monomial):
                if self._nonnegative(dim(atom) - 1, depth):
                    yield whole - Dim(((monomial[:i] + monomial[i + 1 :], 1),))

    def _operation_lemmas(self, atom: Opaque, depth: int) -> Iterator[Dim]:
        result, a, b = dim(atom), atom.left, atom.right
        if atom.operation == "min":
            yield from (a - result, b - result)
        elif atom.operation == "max":
            yield from (result - a, result - b)
        elif self._nonnegative(b - 1, depth):
            natural = self._nonnegative(a, depth)
            if atom.operation == "cdiv":
                yield from (b * result - a, a + b - 1 - b * result)
            else:
                quotient, remainder = operate("/", a, b), operate("%", a, b)
                excess = a - b * quotient - remainder
                yield from (excess, -excess, b - 1 - remainder, remainder if natural else remainder + b - 1)
            if natural:
                yield from (result, a - result)


def _bounds(gap: Dim, relation: Relation) -> tuple[Dim, ...]:
    """The values that are all at least 0 exactly if `gap relation 0`."""
    if relation == "==":
        return gap, -gap
    side = gap if relation in (">", ">=") else -gap
    return (side - 1 if relation in ("<", ">") else side,)


def _kept(*values: Dim) -> tuple[Dim, ...]:
    kept = tuple(dict.fromkeys(value for value in values if value.constant is None))
    return kept if len(kept) <= _MAX_FACTS else kept[: _MAX_FACTS // 2] + kept[-_MAX_FACTS // 2 :]


def _choices(monomial: Monomial) -> list[tuple[Dim, Dim]]:
    """A minimum or maximum is one of its operands: of each pair, one value is at least 0."""
    match monomial:
        case (Opaque("min" | "max" as operation, a, b) as atom,):
            sign = 1 if operation == "min" else -1
            return [((dim(atom) - a) * sign, (dim(atom) - b) * sign)]
    return []


_Row = tuple[int, ...]
"""A constant, then a coefficient for each unknown. Their sum is at least 0."""


def _contradictory(values: list[Dim]) -> bool:
    """Whether no integers make all `values` at least 0."""
    columns = dict.fromkeys([(), *(monomial for value in values for monomial, _ in value.terms)])
    rows = {_tightened(terms.get(monomial, 0) for monomial in columns) for terms in (dict(v.terms) for v in values)}
    remaining = list(range(1, len(columns)))
    while not any(row[0] < 0 and not any(row[1:]) for row in rows):
        if not remaining or len(rows) > _MAX_ROWS:
            return False
        column = min(remaining, key=lambda column: _cost(rows, column))
        remaining.remove(column)
        pairs = product([row for row in rows if row[column] > 0], [row for row in rows if row[column] < 0])
        rows = {row for row in rows if not row[column]}
        rows |= {_tightened(x * -b[column] + y * a[column] for x, y in zip(a, b, strict=True)) for a, b in pairs}
    return True


def _cost(rows: set[_Row], column: int) -> tuple[int, int]:
    """Unknowns with small coefficients go first, since eliminating them loses no knowledge of divisibility."""
    coefficients = [row[column] for row in rows]
    return max(map(abs, coefficients), default=0), sum(c > 0 for c in coefficients) * sum(c < 0 for c in coefficients)


def _tightened(entries: Iterable[int]) -> _Row:
    row = tuple(entries)
    divisor = gcd(*row[1:]) or 1
    return tuple(entry // divisor for entry in row)
