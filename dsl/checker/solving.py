"""Finds dimension generics from shapes: how a call and a launch both solve `factor * generic + rest`."""

from collections.abc import Collection, Iterator

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import TypeVar
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Option, Tensor, unwrapped


def linear(size: Dim, unknown: Collection[Symbol]) -> tuple[Symbol, Dim, Dim] | None:
    """The generic, factor and rest of `size`, if it is linear in the one unknown that it names."""
    named = [symbol for symbol in size.symbols() if symbol in unknown]
    if len(named) != 1:
        return None
    (symbol,) = named
    factor = rest = dim(0)
    for monomial, coefficient in size.terms:
        if symbol in monomial:
            at = monomial.index(symbol)
            factor += Dim(((monomial[:at] + monomial[at + 1 :], coefficient),))
        else:
            rest += Dim(((monomial, coefficient),))
    return None if symbol in factor.symbols() | rest.symbols() else (symbol, factor, rest)


def exact_quotient(size: Dim, factor: Dim) -> Dim | None:
    """`size / factor`, if `factor` is one term that divides each term of `size`."""
    if len(factor.terms) != 1:
        return dim(1) if size == factor else None
    ((atoms, divisor),) = factor.terms
    quotient = dim(0)
    for monomial, coefficient in size.terms:
        left = list(monomial)
        for atom in atoms:
            if atom not in left:
                return None
            left.remove(atom)
        if coefficient % divisor:
            return None
        quotient += Dim(((tuple(left), coefficient // divisor),))
    return quotient


def launch_inferences(generics: tuple[ir.Generic, ...], params: tuple[ir.Param, ...]) -> tuple[ir.Inference, ...]:
    """How a launch finds each generic that the arguments determine, plain dimensions first."""
    unknown = {generic.symbol: generic for generic in generics}
    found: list[ir.Inference] = []
    while unknown:
        options = sorted(
            _candidates(params, unknown),
            key=lambda pair: (pair[0], pair[1].factor != dim(1) or bool(pair[1].rest.terms)),
        )
        if not options:
            # Something is given by the caller or takes its default, and may then unlock another generic.
            given = min(unknown.values(), key=lambda g: (g.default is None, g.kind is not ir.GenericKind.CONST))
            del unknown[given.symbol]
            continue
        optional, best = options[0]
        found += [each for _, each in options if each.generic is best.generic] if optional else [best]
        del unknown[best.generic]
    return tuple(found)


def _candidates(params: tuple[ir.Param, ...], unknown: Collection[Symbol]) -> Iterator[tuple[bool, ir.Inference]]:
    """Each inference that can be made now, and whether its parameter is optional."""
    for param in params:
        optional = isinstance(param.type, Option)
        type = unwrapped(param.type)
        if not isinstance(type, Tensor):
            continue
        if isinstance(type.elem, TypeVar) and type.elem.symbol in unknown:
            yield optional, ir.Inference(type.elem.symbol, param.symbol, None, dim(1), dim(0))
        for entry, extent in enumerate(() if param.broadcast else type.shape or ()):
            if solution := linear(extent.size, unknown):
                symbol, factor, rest = solution
                if extent.pack or not _is_pack(symbol, params):
                    yield optional, ir.Inference(symbol, param.symbol, entry, factor, rest)


def _is_pack(symbol: Symbol, params: tuple[ir.Param, ...]) -> bool:
    shapes = (param.type.shape or () for param in params if isinstance(param.type, Tensor))
    return any(extent.pack and extent.size.symbol is symbol for shape in shapes for extent in shape)
