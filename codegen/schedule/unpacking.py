"""Takes bit fields out of `packed[k / 2]` in 32 bits.

A GPU has no narrow registers, and LLVM spends instructions on keeping bytes and halves narrow. It can pair up those
that go the same way, but the lanes that share a packed element each shift it by another amount.
"""

from dataclasses import replace
from functools import partial

from tgc.codegen.schedule import notes
from tgc.codegen.schedule.roundings import OPAQUE
from tgc.dsl import ir
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import literal

_NARROW = (Prim.U8, Prim.U16)
_ANY = 2**64


def widen_unpacking(kernel: ir.ParFor) -> ir.ParFor:
    if not any(map(_is_packed, ir.find(kernel, ir.Load))):
        return kernel
    accesses = list(ir.find(kernel, ir.Access))
    kernel = ir.map_children(kernel, partial(_with_masks, indices=analysis.dependencies(accesses, kernel)))
    return ir.map_children(kernel, _Widening(kernel).visit)


def _with_masks(node: ir.Node, indices: set[Symbol]) -> ir.Node:
    """`k & 1` for `k % 2`, which LLVM then knows in each register. An index keeps the form whose bounds are known."""
    match node:
        case ir.Binary("%", ir.Positions(), right) if (number := literal(right) or 0) > 1 and number.bit_count() == 1:
            return replace(node, op="&", right=build.usize(number - 1, right.span))
    if isinstance(node, ir.Access) or (isinstance(node, ir.Let) and node.symbol in indices):
        return node
    return ir.map_children(node, partial(_with_masks, indices=indices))


def _is_packed(read: ir.Load) -> bool:
    indices = (each.value for each in read.access.subscripts if isinstance(each.value, ir.Binary))
    divided = any(index.op in ("/", ">>") and isinstance(index.left, ir.Positions) for index in indices)
    return divided and possible(read.elem) <= INTEGRAL


class _Widening:
    def __init__(self, kernel: ir.ParFor) -> None:
        changing = analysis.assigned(kernel)
        self._lets = {let.symbol: let.value for let in ir.find(kernel, ir.Let) if let.symbol not in changing}
        self._wide: set[Symbol] = set()
        """The variables that now hold their value in a `u32`."""

    def visit(self, node: ir.Node) -> ir.Node:
        match node:
            case ir.Let(symbol, value) if symbol in self._lets and (wide := self._widened(value)):
                self._wide.add(symbol)
                return replace(node, value=wide)
            case ir.Cast(operand) if node.elem not in _NARROW and (wide := self._widened(operand)):
                return build.cast(wide, node.elem)
            case ir.Expr() if not isinstance(node, ir.Load) and (wide := self._widened(node)):
                notes.applied("unpack", node, "the bit fields of a packed read are taken out in 32 bits")
                # LLVM would carry the narrowing back up through all of it.
                return build.cast(ir.Apply(OPAQUE, (wide,), type=wide.type, span=node.span), node.elem)
        return ir.map_children(node, self.visit)

    def _widened(self, node: ir.Expr) -> ir.Expr | None:
        """The value as a `u32`, if it is a narrow one that is made from a packed read by operations on bits."""
        if not isinstance(node.type, Tile) or node.elem not in _NARROW:
            return None
        type, top = Tile(Prim.U32, node.axes), 255 if node.elem == Prim.U8 else 65535
        match node:
            case ir.Load() if _is_packed(node):
                return build.cast(ir.map_children(node, self.visit), Prim.U32)
            case ir.Var(symbol) if symbol in self._wide:
                return replace(node, type=type)
            case ir.Cast(operand) if operand.elem == Prim.U8:
                return self._widened(operand)
            case ir.Binary("<<" | ">>" as op, left, amount) if self._largest(amount) < top.bit_length():
                if wide := self._widened(left):
                    shifted = build.binary(wide, op, self._plain(amount), node.span)
                    return build.binary(shifted, "&", _word(top, node)) if op == "<<" else shifted
            case ir.Binary("&" | "|" | "^", left, right) | ir.Select(_, left, right):
                a, b = self._widened(left), self._widened(right)
                if a or b:
                    test = [self.visit(node.condition)] if isinstance(node, ir.Select) else []
                    operands = [*test, a or self._plain(left), b or self._plain(right)]
                    return replace(ir.with_operands(node, operands), type=type)  # type: ignore[arg-type]
        return None

    def _plain(self, node: ir.Expr) -> ir.Expr:
        number = literal(node)
        return build.cast(self.visit(node), Prim.U32) if number is None else _word(number, node)  # type: ignore[arg-type]

    def _largest(self, node: ir.Expr, depth: int = 8) -> int:
        """A bound on an integer that is not negative, and `_ANY` for any other. Nothing under 128 wraps."""
        bound = _ANY
        match node:
            case _ if (number := literal(node)) is not None and number >= 0:
                bound = number
            case ir.Var(symbol) if depth and symbol in self._lets:
                bound = self._largest(self._lets[symbol], depth - 1)
            case ir.Cast(operand):
                bound = self._largest(operand, depth)
            case ir.Binary("&", _, right):
                bound = self._largest(right, depth)
            case ir.Binary("*" | "<<" as op, left, right):
                a, b = self._largest(left, depth), self._largest(right, depth)
                bound = a * b if op == "*" else a << min(b, 64)
        return bound if bound < 128 else _ANY


def _word(number: int, at: ir.Node) -> ir.Expr:
    return ir.Const(number, type=Tile(Prim.U32), span=at.span)
