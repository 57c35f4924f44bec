"""Finds what must be equal for two accesses to meet in one element.

Note [Digits]
Where two accesses meet, the difference of their indices is 0 at each position. It is a sum of terms, each a multiple of
some unit and within some bounds. If some terms are multiples of `s`, and the others together lie between `-s` and `s`,
then each group is 0 by itself: so `N * (b - b') + (n - n') = 0` comes apart, where `n` runs over `N`. A term that is
left alone shows its digit to be equal in both accesses, and a group that cannot be 0 shows that they never meet.

Indices wrap at 64 bits, so this holds only for a difference that is smaller than that. Where the tensor's shape or the
factors do not show so much, the proof comes with sizes for the launch to check.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import gcd, prod
from typing import NamedTuple

from tgc.dsl.core.dims import Atom, Dim, Opaque, dim
from tgc.dsl.core.prover import Claim, Facts
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.safety.indices import Affine, Digit, Indices, quotient

REACH = 2**63
_LONGEST_DIMENSION = 2**48
_MAX_FACTOR = 2**24
"""Times this, no two values of a parallel variable or an axis are 2^64 apart: no launch has so many iterations."""
_MOST_TERMS = 16
"""A longer sum is not taken apart, which would take too long."""

Pair = tuple[Digit, Digit]
"""A digit of the first access, and one of the second."""


class Values(NamedTuple):
    """What a digit may be: `first`, `first + step`, and so on up to `last`. With no `first`, `step` is 1."""

    family: Symbol
    """An axis shares it with its twins and subdivisions."""
    first: Dim | None
    last: Dim | None
    step: Dim = dim(1)
    scattered: bool = False
    """Whether each iteration may have its own, anywhere."""
    facts: tuple[Claim, ...] = ()
    """What else holds if it has any value."""


class Index(NamedTuple):
    """What the two accesses have at one position, and the length of that dimension."""

    first: Affine
    second: Affine
    extent: Dim


class _Term(NamedTuple):
    """A multiple of `unit`, from `low` to `high`. With a `pair`, it is `unit` times the steps between the two."""

    pair: Pair | None
    unit: Dim
    low: Dim | None
    high: Dim | None


@dataclass
class Meeting:
    """What holds wherever two accesses touch one element, provided that each of `reaches` is within `REACH`."""

    never: bool = False
    equal: set[Pair] = field(default_factory=set)
    reaches: list[Dim] = field(default_factory=list)


class Solver:
    def __init__(self, facts: Facts, indices: Indices, dimensions: set[Symbol], values: Mapping[Digit, Values]) -> None:
        """`values` has the digits of both accesses. Both happen, so none of their ranges is empty."""
        for each in values.values():
            if each.first and each.last:
                facts = facts.assume(Claim(each.first, "<=", each.last))
            facts = reduce(Facts.assume, each.facts, facts)
        self._facts, self._indices, self._dimensions, self._values = facts, indices, dimensions, values

    def extend(self, meeting: Meeting, positions: Sequence[Index]) -> None:
        """What one position shows may help at another."""
        known = None
        while not meeting.never and known != len(meeting.equal):
            known = len(meeting.equal)
            for index in positions:
                self._position(meeting, index)

    def _position(self, meeting: Meeting, index: Index) -> None:
        firsts, seconds = dict(index.first.factors), dict(index.second.factors)
        pairs = {pair: factor for pair, factor in self._pairs(firsts, seconds) if pair not in meeting.equal}
        alone = [*firsts.items(), *((digit, -factor) for digit, factor in seconds.items())]
        gap = index.first.offset - index.second.offset
        gap = sum((factor * (self._values[digit].first or 0) for digit, factor in alone), gap)
        terms = [*(self._paired(*each) for each in pairs.items()), *(self._alone(*each) for each in alone)]
        found = Meeting()
        self._solve(found, terms, gap)
        if not found.never and not found.equal:
            return
        factors = [*((digit, factor) for (digit, _), factor in pairs.items()), *alone]
        is_single = len(pairs) + max(len(firsts), len(seconds)) <= 1
        if is_single and all(self._is_small(*each) for each in factors):
            reaches: list[Dim] | None = self._reaches([], gap, index) or []
        else:
            reaches = self._reaches(terms, gap, index)
        if reaches is not None:
            meeting.never |= found.never
            meeting.equal |= found.equal
            meeting.reaches += reaches

    def _pairs(self, firsts: dict[Digit, Dim], seconds: dict[Digit, Dim]) -> Iterator[tuple[Pair, Dim]]:
        """Takes out the digits that have one factor and one meaning in both indices: the same, or else relatives."""

        def meaning(digit: Digit) -> object:
            return self._values[digit].family, digit.of_tile

        relatives = [(one, other) for one in firsts for other in seconds if meaning(one) == meaning(other)]
        for one, other in sorted(relatives, key=lambda pair: pair[0] != pair[1]):
            if one in firsts and firsts[one] == seconds.get(other):
                del seconds[other]
                yield (one, other), firsts.pop(one)

    def _paired(self, pair: Pair, factor: Dim) -> _Term:
        own, other = (self._values[digit] for digit in pair)
        below = own.first and other.last and own.first - other.last
        above = own.last and other.first and own.last - other.first
        return _Term(pair, factor * own.step, *self._scaled(below, above, factor))

    def _alone(self, digit: Digit, factor: Dim) -> _Term:
        """It counts from the digit's first value."""
        own = self._values[digit]
        below, above = own.first and dim(0), own.first and own.last and own.last - own.first
        return _Term(None, factor * own.step, *self._scaled(below, above, factor))

    def _scaled(self, low: Dim | None, high: Dim | None, factor: Dim) -> tuple[Dim | None, Dim | None]:
        low, high = low and low * factor, high and high * factor
        if self._facts.proves(Claim(factor, ">=", dim(0))):
            return low, high
        return (high, low) if self._facts.proves(Claim(factor, "<=", dim(0))) else (None, None)

    def _solve(self, found: Meeting, terms: list[_Term], gap: Dim) -> None:
        """Learns from `terms` and `gap` adding up to 0."""
        still = [term for term in terms if term.low == term.high == dim(0)]
        terms = [term for term in terms if term not in still]
        decided = [*still, *terms] if len(terms) == 1 and gap == dim(0) else still
        found.equal |= {t.pair for t in decided if t.pair and self._facts.proves(Claim(t.unit, "!=", dim(0)))}
        if gap == dim(0) and len(terms) <= 1:
            return
        low, high = _bounds(terms, gap)
        if self._less(dim(0), low) or self._less(high, dim(0)):
            found.never = True
            return
        for unit in _units(terms) if len(terms) <= _MOST_TERMS else ():
            coarse = [term for term in terms if quotient(term.unit, unit) * unit == term.unit]
            fine = [term for term in terms if term not in coarse]
            nearest = quotient(gap, unit) * unit
            for multiple in dict.fromkeys([dim(0), nearest, nearest + unit]):
                low, high = _bounds(fine, gap - multiple)
                if self._less(-unit, low) and self._less(high, unit):
                    self._solve(found, fine, gap - multiple)
                    if fine:
                        self._solve(found, coarse, multiple)
                        return

    def _less(self, left: Dim | None, right: Dim | None) -> bool:
        return left is not None and right is not None and self._facts.proves(Claim(left, "<", right))

    def _is_small(self, digit: Digit, factor: Dim) -> bool:
        own = self._values[digit]
        unit = (factor * own.step).constant
        return factor.constant in (1, -1) or (unit is not None and abs(unit) <= _MAX_FACTOR and not own.scattered)

    def _reaches(self, terms: list[_Term], gap: Dim, index: Index) -> list[Dim] | None:
        """What the launch must check, so that the sum cannot wrap. None if it cannot tell."""
        low, high = _bounds(terms, gap)
        if low is None or high is None:
            return None
        ends = (end for end in dict.fromkeys([high, -low]) if self._magnitude(end) >= REACH)
        reaches = [end for end in ends if not self._less(end, index.extent + 1)]
        return reaches if all(map(self._indices.host_knows, reaches)) else None

    def _magnitude(self, size: Dim) -> int:
        def of(atom: Atom) -> int:
            if isinstance(atom, Opaque):
                left = self._magnitude(atom.left)
                return max(left, self._magnitude(atom.right)) if atom.operation in ("min", "max") else left
            return _LONGEST_DIMENSION if atom in self._dimensions else REACH

        return sum(abs(coefficient) * prod(map(of, monomial)) for monomial, coefficient in size.terms)


def _bounds(terms: list[_Term], gap: Dim) -> tuple[Dim | None, Dim | None]:
    return _total([gap, *(term.low for term in terms)]), _total([gap, *(term.high for term in terms)])


def _total(sizes: list[Dim | None]) -> Dim | None:
    return None if None in sizes else sum(filter(None, sizes), dim(0))


def _units(terms: list[_Term]) -> Iterable[Dim]:
    """The strides at which the sum may come apart."""
    units = [term.unit if term.unit.terms[0][1] > 0 else -term.unit for term in terms]
    common = gcd(*(coefficient for unit in units for _, coefficient in unit.terms))
    return dict.fromkeys([*units, dim(common)] if common > 1 else units)
