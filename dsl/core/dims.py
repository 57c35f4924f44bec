"""Dimensions in normal form: polynomials with integer coefficients over symbols and opaque operations.

Two dimensions that differ only by the ring laws compare equal. What follows from `where` facts is the prover's
business.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tgc.dsl.core.symbols import Symbol

Operation = Literal["/", "%", "cdiv", "min", "max"]

MAX_PARTS = 200
"""The atoms and terms of one dimension. With no bound, a few lines that square a sum would never be checked."""
_MAX_SUBSTITUTED = 10 * MAX_PARTS
_MAX_CANCELLED = 2**24
"""A larger factor is not cancelled against a divisor: as a value, the product may have wrapped before the division."""


class OversizedError(Exception):
    """A dimension grew out of bounds while its symbols were replaced. `symbol` is one of them."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol


@dataclass(frozen=True, slots=True)
class Opaque:
    """An operation that a polynomial cannot express. `/` and `%` truncate."""

    operation: Operation
    left: "Dim"
    right: "Dim"


Atom = Symbol | Opaque
Monomial = tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Dim:
    """A sum of products of atoms, sorted, with no zero coefficient. Build it with `dim` and the operators."""

    terms: tuple[tuple[Monomial, int], ...]

    @property
    def constant(self) -> int | None:
        """Its value, if it has no atom."""
        if any(monomial for monomial, _ in self.terms):
            return None
        return sum(coefficient for _, coefficient in self.terms)

    @property
    def symbol(self) -> Symbol | None:
        """The symbol that it consists of, if it is nothing more."""
        match self.terms:
            case [((Symbol() as symbol,), 1)]:
                return symbol
        return None

    def symbols(self) -> set[Symbol]:
        found: set[Symbol] = set()
        for monomial, _ in self.terms:
            for atom in monomial:
                found |= {atom} if isinstance(atom, Symbol) else atom.left.symbols() | atom.right.symbols()
        return found

    def opaque_parts(self) -> Iterator[Opaque]:
        """Inner ones first."""
        for monomial, _ in self.terms:
            for atom in monomial:
                if isinstance(atom, Opaque):
                    yield from atom.left.opaque_parts()
                    yield from atom.right.opaque_parts()
                    yield atom

    def divisors(self) -> Iterator["Dim"]:
        """Each that may be zero, inner ones first."""
        divisions = (part for part in self.opaque_parts() if part.operation not in ("min", "max"))
        return (part.right for part in divisions if not part.right.constant)

    def substitute(self, values: Mapping[Symbol, "Dim"]) -> "Dim":
        """Raises `OversizedError` well before the result grows too large to compute."""
        if (symbols := self.symbols()).isdisjoint(values):
            return self
        total = dim(0)
        for monomial, coefficient in self.terms:
            product = dim(coefficient)
            for atom in monomial:
                if isinstance(atom, Symbol):
                    product *= values.get(atom, dim(atom))
                else:
                    product *= operate(atom.operation, atom.left.substitute(values), atom.right.substitute(values))
                if _parts(product) + _parts(total) > _MAX_SUBSTITUTED or _is_huge(product):
                    raise OversizedError(min(symbols & values.keys()))
            total += product
        return total

    def __add__(self, other: "Dim | int") -> "Dim":
        return _collect([*self.terms, *dim(other).terms])

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim | int") -> "Dim":
        return self + -dim(other)

    def __mul__(self, other: "Dim | int") -> "Dim":
        return _collect((a + b, c * d) for a, c in self.terms for b, d in dim(other).terms)

    def __str__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            alone = len(factors) + len(monomial) == 1 and (coefficient > 0 or bool(text))
            factors += [_show(atom, alone) for atom in monomial]
            plus, minus = (" + ", " - ") if text else ("", "-")
            text += (minus if coefficient < 0 else plus) + " * ".join(factors)
        return text or "0"


def dim(value: Dim | Atom | int) -> Dim:
    if isinstance(value, Dim):
        return value
    if isinstance(value, int):
        return Dim((((), int(value)),) if value else ())
    return Dim((((value,), 1),))


def operate(operation: Operation, left: Dim, right: Dim) -> Dim:
    """`left operation right`, folded where that is exact for all values."""
    a, b = left.constant, right.constant
    if operation in ("min", "max"):
        gap = (left - right).constant
        if gap is not None:
            return left if (gap <= 0) == (operation == "min") else right
        left, right = sorted((left, right), key=_dim_order)
    elif b and all(c % b == 0 and (abs(c) <= _MAX_CANCELLED or not monomial) for monomial, c in left.terms):
        return dim(0) if operation == "%" else _collect((monomial, c // b) for monomial, c in left.terms)
    elif b and a is not None:
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        return dim({"/": quotient, "%": a - quotient * b, "cdiv": -(-a // b)}[operation])
    return dim(Opaque(operation, left, right))


def combine(operation: str, a: Dim, b: Dim) -> Dim | None:
    """`a operation b`, if dimensions have that operation and the result is `manageable`."""
    match operation:
        case "+":
            result = a + b
        case "-":
            result = a - b
        case "*" if len(a.terms) * len(b.terms) <= MAX_PARTS:
            result = a * b
        case "/" | "%" | "cdiv" | "min" | "max":
            result = operate(operation, a, b)
        case _:
            return None
    return result if manageable(result) else None


def manageable(size: Dim) -> bool:
    return _parts(size) <= MAX_PARTS and all(abs(coefficient) < 2**63 for _, coefficient in size.terms)


def _is_huge(size: Dim) -> bool:
    return any(coefficient.bit_length() > _MAX_SUBSTITUTED for _, coefficient in size.terms)


def _parts(size: Dim) -> int:
    atoms = (atom for monomial, _ in size.terms for atom in monomial)
    return len(size.terms) + sum(_parts(a.left) + _parts(a.right) if isinstance(a, Opaque) else 1 for a in atoms)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        key = tuple(sorted(monomial, key=_atom_order))
        sums[key] = sums.get(key, 0) + coefficient
    ordered = sorted(sums.items(), key=lambda term: (-len(term[0]), [_atom_order(atom) for atom in term[0]]))
    return Dim(tuple(term for term in ordered if term[1]))


def _atom_order(atom: Atom) -> tuple[object, ...]:
    if isinstance(atom, Symbol):
        return (0, atom.serial)
    return (1, atom.operation, _dim_order(atom.left), _dim_order(atom.right))


def _dim_order(value: Dim) -> tuple[object, ...]:
    return tuple((tuple(map(_atom_order, monomial)), coefficient) for monomial, coefficient in value.terms)


def _show(atom: Atom, alone: bool) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    if atom.operation not in ("/", "%"):
        return f"{atom.operation}({atom.left}, {atom.right})"
    left, right = (str(d) if d.symbol or d.constant is not None else f"({d})" for d in (atom.left, atom.right))
    text = f"{left} {atom.operation} {right}"
    return text if alone else f"({text})"
