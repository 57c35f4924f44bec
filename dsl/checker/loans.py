"""Which variables that hold tensors may still be used.

A variable becomes invalid when its tensor moves, and a borrow when what it borrows from is written or moved. That
follows control flow: callers save the invalidations before a branch, and merge them after it.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tgc.dsl.core.symbols import Symbol
from tgc.grammar import Span


@dataclass(frozen=True, slots=True)
class Place:
    """A variable, or the field of it that `path` leads to."""

    symbol: Symbol
    path: tuple[int, ...]
    span: Span

    def overlaps(self, other: "Place") -> bool:
        return self.symbol is other.symbol and all(a == b for a, b in zip(self.path, other.path, strict=False))


@dataclass(frozen=True, slots=True)
class Invalidation:
    """`place` became invalid, at its span, because `cause` was moved, written or used."""

    place: Place
    cause: Symbol
    how: Literal["moved", "written", "used"]


Invalidations = dict[Symbol, tuple[Invalidation, ...]]


class Loans:
    def __init__(self) -> None:
        self.invalid: Invalidations = {}
        self.uses: list[Place] = []
        self.changes: list[Place] = []
        """Each write and move so far."""
        self.foreign: set[Symbol] = set()
        """The borrows that can never pass for owned tensors: parameters, expanded views and what a loop assigns."""
        self.assignable: set[Symbol] = set()
        """The `mut` variables that hold borrows."""
        self.read_only: set[Symbol] = set()
        """The parameters that nothing can write, and so need not count as lenders."""
        self._lenders: dict[Symbol, frozenset[Symbol]] = {}
        self._borrowers: defaultdict[Symbol, set[Symbol]] = defaultdict(set)
        self._writers: defaultdict[Symbol, set[Symbol]] = defaultdict(set)

    def lineage(self, symbol: Symbol) -> frozenset[Symbol]:
        """The variable, and all that it borrows from."""
        return self._lenders.get(symbol, frozenset()) | {symbol}

    def lend(self, borrower: Symbol, lenders: Iterable[Symbol], *, writes: bool) -> None:
        lenders = frozenset(lenders) - {borrower}
        if not lenders.isdisjoint(self.foreign):
            self.foreign.add(borrower)
        lenders -= self.read_only
        self._lenders[borrower] = self._lenders.get(borrower, frozenset()) | lenders
        for lender in lenders:
            self._borrowers[lender].add(borrower)
            if writes:
                self._writers[lender].add(borrower)

    def invalidation(self, place: Place) -> Invalidation | None:
        """Why `place` cannot be used. Each reason is given once, so that it is reported once."""
        found = next((reason for reason in self.invalid.get(place.symbol, ()) if reason.place.overlaps(place)), None)
        if found:
            del self.invalid[place.symbol]
        return found

    def use(self, place: Place) -> None:
        self.uses.append(place)
        self._end(self._writers[place.symbol], place, "used")

    def write(self, place: Place) -> None:
        self.changes.append(place)
        self._end(self._borrowers[place.symbol], place, "written")

    def move(self, place: Place) -> None:
        self.changes.append(place)
        self._end(self._borrowers[place.symbol], place, "moved")
        self.invalid[place.symbol] = (*self.invalid.get(place.symbol, ()), Invalidation(place, place.symbol, "moved"))

    def restore(self, symbol: Symbol) -> None:
        self.invalid.pop(symbol, None)

    def _end(self, borrowers: set[Symbol], cause: Place, how: Literal["moved", "written", "used"]) -> None:
        for borrower in borrowers:
            known = self.invalid.get(borrower, ())
            if all(reason.place.path for reason in known):
                self.invalid[borrower] = (*known, Invalidation(Place(borrower, (), cause.span), cause.symbol, how))


def merged(paths: Iterable[Invalidations]) -> Invalidations:
    """What is invalid on any of these paths."""
    invalid: Invalidations = {}
    for path in paths:
        if not invalid or path == invalid:
            invalid = dict(path)
            continue
        for symbol, reasons in path.items():
            known = invalid.get(symbol, reasons)
            invalid[symbol] = known if known is reasons else tuple(dict.fromkeys((*known, *reasons)))
    return invalid
