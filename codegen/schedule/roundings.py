"""Keeps each rounding to f16 or bf16. It suits the flat body of a pointer kernel too.

Note [Roundings of halves]
Halves are computed in f32 and rounded each time. Where the operands and the result are all halves, LLVM narrows the
operation again. It also takes `fma(a, 1, c)` for a sum. Then it or ptxas fuses a narrow sum with the narrow product
before it, which is no longer rounded. So no such sum may become narrow. `+` and `-` on halves see to that themselves.
This pass covers a sum in f32 that is cast to a half, and `fma`, if an earlier rounding may reach them: it hides the
operand of the cast, and the factors of `fma`. That costs no instruction, but two halves no longer share an `fma`.
"""

from dataclasses import replace
from enum import IntEnum, auto
from typing import TypeVar

from tgc.dsl import ir
from tgc.dsl.core.elements import HALVES, REAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Block, Tile

OPAQUE = "opaque"
"""The `ir.Apply` that gives its operand, of which the optimisers then know nothing."""

T = TypeVar("T")


class _Origin(IntEnum):
    CONSTANTS = auto()
    DATA = auto()
    ROUNDING = auto()


def keep_roundings(root: T) -> T:
    definitions = [(node.symbol, node.value) for node in ir.walk(root) if isinstance(node, ir.Let | ir.Assign)]
    definitions += [(symbol, scan) for scan in ir.find(root, ir.Scan) for symbol in scan.earlier + scan.later]
    origins = {symbol: _Origin.CONSTANTS for symbol, _ in definitions}
    before = None
    while origins != before:
        before = dict(origins)
        for symbol, value in definitions:
            origins[symbol] = max(origins[symbol], _origin(value, origins))

    def is_rounded(*values: ir.Expr) -> bool:
        return any(_origin(value, origins) is _Origin.ROUNDING for value in values)

    def rule(node: ir.Node) -> ir.Node:
        match node:
            case ir.Cast(operand) if _narrows(node) and is_rounded(operand):
                return replace(node, operand=_opaque(operand))
            case ir.Apply("fma", (a, b, c)) if _may_be_half(node) and is_rounded(a, b, c):
                return replace(node, args=(_opaque(a), _opaque(b), c))
        return node

    return ir.rewrite(root, rule)


def _origin(node: ir.Expr, origins: dict[Symbol, _Origin]) -> _Origin:
    match node:
        case ir.Const() | ir.Limit() | ir.TypeValue():
            return _Origin.CONSTANTS
        case ir.Var(symbol):
            return origins.get(symbol, _Origin.DATA)
        case ir.Load() | ir.Dot() | ir.Intrinsic(role="load" | "dot"):
            return _Origin.DATA
    origin = max((_origin(operand, origins) for operand in ir.operands(node)), default=_Origin.DATA)
    computes = isinstance(node, ir.Unary | ir.Binary | ir.Apply | ir.Intrinsic) and _may_be_half(node)
    rounds = computes or (isinstance(node, ir.Cast) and _narrows(node))
    return _Origin.ROUNDING if rounds and origin is _Origin.DATA else origin


def _may_be_half(value: ir.Expr) -> bool:
    return isinstance(value.type, Tile | Block) and bool(possible(value.elem) & HALVES)


def _narrows(cast: ir.Cast) -> bool:
    return _may_be_half(cast) and bool(possible(cast.operand.elem) & (REAL - HALVES))


def _opaque(value: ir.Expr) -> ir.Expr:
    return ir.Apply(OPAQUE, (value,), type=value.type, span=value.span)
