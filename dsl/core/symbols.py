"""Symbols: the identity of a variable, generic or axis, apart from its spelling."""

from dataclasses import dataclass, field
from itertools import count

from tgc.grammar.source import Span

_serials = count()


@dataclass(frozen=True, slots=True, eq=False)
class Symbol:
    """One binding. Shadowed names are different symbols, and symbols sort in the order of their making."""

    name: str
    origin: Span
    serial: int = field(default_factory=_serials.__next__, repr=False)

    def __lt__(self, other: "Symbol") -> bool:
        return self.serial < other.serial

    def __repr__(self) -> str:
        return f"{self.name}#{self.serial}"

    def fresh(self, name: str | None = None) -> "Symbol":
        """A new binding with the same origin."""
        return Symbol(name or self.name, self.origin)
