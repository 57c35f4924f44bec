"""Solves the tests in a loop with a product for the loop's axis, as `n < limit` or `n >= limit`.

Each element then takes one comparison in 32 bits, and all else is done once for a row. The result is exact, also where
the source wraps around. As in Note [Bands], a tiled dimension is shorter than 2^56.
"""

from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build, effects
from tgc.dsl.ir.build import binary
from tgc.dsl.ir.intervals import ANY, HUGE

_Terms = list[tuple[int, ir.Expr]]
"""A sum: values, each with its sign."""
_MIRRORED: dict[str, ir.BinaryOp] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MOST_TERMS = 8


def solve_tests(kernel: ir.ParFor) -> ir.ParFor:
    if not ir.contains(kernel, ir.Dot):
        return kernel
    solver = _Solver(kernel)
    return ir.map_children(kernel, lambda part: solver.visit(part, None))


class _Solver:
    def __init__(self, kernel: ir.ParFor) -> None:
        self._changing = analysis.assigned(kernel)
        self._extents = {over.extent for over in ir.find(kernel, ir.Tiles)}
        self._lets: dict[Symbol, ir.Expr] = {}

    def visit(self, node: ir.Node, axis: Symbol | None) -> ir.Node:
        match node:
            case ir.For(ir.Tiles(own)) | ir.Peeled(ir.For(ir.Tiles(own))):
                axis = own if ir.contains(node, ir.Dot) else None
            case ir.Let(symbol, value) if symbol not in self._changing:
                self._lets.pop(symbol, None)
                if effects.is_pure(value) and analysis.read(value).isdisjoint(self._changing):
                    self._lets[symbol] = value
            case ir.Binary() | ir.Unary() if axis in node.axes and len(node.axes) > 1 and node.elem == Prim.BOOL:
                return build.broadcast(_as_one_test(self._solved(node, axis)), node.axes)
        return ir.map_children(node, lambda part: self.visit(part, axis))

    def _solved(self, node: ir.Expr, axis: Symbol) -> ir.Expr:
        match node:
            case ir.Broadcast(operand):
                return self._solved(operand, axis)
            case ir.Unary("!", operand):
                return build.negated(self._solved(operand, axis))
            case ir.Binary("&" | "|" as op, left, right):
                return _joined(self._solved(left, axis), op, self._solved(right, axis), axis)
            case ir.Binary(op, left, right) if op in _MIRRORED and left.elem == Prim.USIZE and effects.is_pure(node):
                if axis in right.axes:
                    left, op, right = right, _MIRRORED[op], left
                if axis not in right.axes and (found := self._compared(left, op, right, axis)):
                    return found
        return ir.map_children(node, lambda part: self.visit(part, axis))

    def _compared(self, left: ir.Expr, op: ir.BinaryOp, right: ir.Expr, axis: Symbol) -> ir.Expr | None:
        terms, span = self._terms(left, 1), left.span
        match terms:
            case [(1, ir.Apply("abs", (inner,)))] if self._is_moderate(inner):
                a = self._compared(inner, op, right, axis)
                b = self._compared(binary(build.usize(0, span), "-", inner), op, right, axis)
                return a and b and _joined(a, "&" if op in ("<", "<=") else "|", b, axis)
        moving = [(sign, term) for sign, term in terms if axis in term.axes]
        rest = [(sign, term) for sign, term in terms if axis not in term.axes]
        if len(moving) != 1 or not isinstance(own := moving[0][1], ir.Positions):
            return None
        slope, wraps = moving[0][0], not all(self._is_moderate(term) for _, term in rest)
        if wraps and (slope < 0 or not self._is_moderate(right)):
            return None
        offset = _total(rest, left) if wraps else None
        others = [(-1, _saturated(offset))] if offset else [(-sign, term) for sign, term in rest]
        others.append((1, right if self._is_moderate(right) else _saturated(right)))
        solved = op if slope > 0 else _MIRRORED[op]
        one = [(1, build.usize(1, span))] if solved in ("<=", ">") else []
        limit = _total([*((sign * slope, term) for sign, term in others), *one], left)
        test = binary(own, "<" if solved in ("<", "<=") else ">=", limit)
        if offset is None:
            return test
        # From here on the sum wraps around, and is less than any moderate value.
        room = binary(build.usize(ANY - 1, span), "-", build.apply("max", offset, build.usize(1, span)))
        end = binary(room, "+", build.usize(1, span))
        return (
            _joined(test, "|", binary(own, ">=", end), axis)
            if op[0] == "<"
            else binary(test, "&", binary(own, "<", end))
        )

    def _terms(self, value: ir.Expr, sign: int, depth: int = 4) -> _Terms:
        match value:
            case ir.Broadcast(operand):
                return self._terms(operand, sign, depth)
            case ir.Var(symbol) if value.axes and symbol in self._lets and depth:
                return self._terms(self._lets[symbol], sign, depth - 1)
            case ir.Binary("+" | "-" as op, left, right) if depth:
                return self._terms(left, sign, depth - 1) + self._terms(right, sign if op == "+" else -sign, depth - 1)
        return [(sign, value)]

    def _is_moderate(self, value: ir.Expr) -> bool:
        terms = self._terms(value, 1)
        return len(terms) <= _MOST_TERMS and all(self._is_small(term) for _, term in terms)

    def _is_small(self, term: ir.Expr) -> bool:
        match term:
            case ir.Const(int(number)):
                return abs(number) < 2**56
            case ir.Size(size):
                return size in self._extents
            case ir.Var(symbol):
                return any(size.symbol is symbol for size in self._extents)
            case ir.Cast(operand):
                return operand.elem in (Prim.I32, Prim.U32)
        return isinstance(term, ir.Positions | ir.AxisQuery)


def _total(terms: _Terms, at: ir.Expr) -> ir.Expr:
    ordered = sorted((term for term in terms if term[1] != build.usize(0, at.span)), key=lambda term: -term[0])
    total = ordered.pop(0)[1] if ordered and ordered[0][0] > 0 else build.usize(0, at.span)
    for sign, term in ordered:
        total = binary(total, "+" if sign > 0 else "-", term)
    return total


def _saturated(value: ir.Expr) -> ir.Expr:
    return build.apply("min", build.apply("max", value, build.usize(-HUGE, value.span)), build.usize(HUGE, value.span))


def _joined(left: ir.Expr, op: ir.BinaryOp, right: ir.Expr, axis: Symbol) -> ir.Expr:
    """Two limits on one side are one."""
    match left, right:
        case ir.Binary("<" | ">=" as side, ir.Positions(own), a), ir.Binary(same, other, b) if (
            own is axis and (side, left.left) == (same, other) and axis not in a.axes | b.axes
        ):
            return binary(other, side, build.apply("min" if (side == "<") == (op == "&") else "max", a, b))
        case ir.Binary(inner, first, second), _ if inner == op:
            for kept, merged in (first, second), (second, first):
                if isinstance(found := _joined(merged, op, right, axis), ir.Binary) and found.op != op:
                    return binary(kept, op, found)
        case _, ir.Binary(inner) if inner == op:
            return _joined(right, op, left, axis) if effects.is_pure((left, right)) else binary(left, op, right)
    return binary(left, op, right)


def _as_one_test(node: ir.Expr) -> ir.Expr:
    """LLVM turns a selection by `a & b` into two selections, but leaves one by `a ^ b` alone."""
    match node:
        case ir.Binary("&", ir.Binary("<", own, hi), ir.Binary(">=", same, lo)) | ir.Binary(
            "&", ir.Binary(">=", same, lo), ir.Binary("<", own, hi)
        ) if isinstance(own, ir.Positions) and own == same and effects.is_pure(node):
            return binary(binary(own, "<", build.apply("max", lo, hi)), "^", binary(own, "<", lo))
    return node
