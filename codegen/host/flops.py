"""The operations of a kernel's products, as Python for the host.

As in torch, a multiplication with its addition counts 2, and nothing is taken off for a mask. So a range that only the
GPU knows counts as its whole dimension, and of two arms that only the GPU chooses between, the larger counts. Ranges
from `offsets[e]` to `offsets[e + 1]` follow each other, and count as the dimension together.
"""

from collections.abc import Sequence

from tgc.codegen.host.expressions import HostExpressions, shape_of
from tgc.codegen.text import Code, call, chain, conditional, infix, literal, place
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis
from tgc.dsl.ir.evaluate import as_dim

_MOST_NODES = 64
_ON_HOST = (ir.Const, ir.Size, ir.TypeValue, ir.IsSome, ir.Unary, ir.Binary, ir.Cast, ir.Select, ir.TensorQuery)


def has_products(root: object) -> bool:
    return any(_axes_of_product(node) is not None for node in ir.walk(root))


def flops(kernel: ir.ParFor, host: HostExpressions) -> Code | None:
    return _Counter(kernel, host).count(kernel, ()) if has_products(kernel) else None


def _axes_of_product(node: ir.Node) -> frozenset[Symbol] | None:
    if isinstance(node, ir.Dot):
        return node.left.axes | node.right.axes
    return node.scores.axes | node.values.axes if isinstance(node, ir.SoftmaxAdd) and node.values else None


class _Counter:
    def __init__(self, kernel: ir.ParFor, host: HostExpressions) -> None:
        self._kernel, self._host, self._own = kernel, host, analysis.bound(kernel)
        self._lets = {let.symbol: let.value for let in ir.find(kernel, ir.Let) if not let.mutable}
        self._headers = {node.symbol: node for node in ir.walk(kernel) if isinstance(node, ir.Header)}
        self._others = {node.axis: node for node in ir.walk(kernel) if isinstance(node, ir.Whole | ir.Twin)}

    def count(self, node: ir.Node | ir.Body, loops: Sequence[ir.Header]) -> Code | None:
        terms = []
        match node:
            case ir.If(condition, then, otherwise) | ir.Select(condition, then, otherwise):
                terms = [self.count(condition, loops), self._either(condition, then, otherwise, loops)]
            case ir.For(over, body):
                terms = [self.count(body, [*loops, over])]
            case ir.ParFor(over, body):
                terms = [self.count(body, over)]
            case _:
                terms = [self.count(part, loops) for part in ir.children(node)]
                if isinstance(node, ir.Node) and (axes := _axes_of_product(node)) is not None:
                    terms.append(self._product(axes, loops))
        counted = [term for term in terms if term]
        return chain("+", counted) if counted else None

    def _either(
        self, condition: ir.Expr, then: ir.Node | ir.Body, otherwise: ir.Node | ir.Body, loops: Sequence[ir.Header]
    ) -> Code | None:
        first, second = self.count(then, loops), self.count(otherwise, loops)
        if (first or second) and (known := self._on_host(condition)):
            return conditional(self._host.expression(known), first or literal(0), second or literal(0))
        return call("scalars.max", first, second) if first and second else first or second

    def _product(self, axes: frozenset[Symbol], loops: Sequence[ir.Header]) -> Code:
        factors = [literal(2), *(self._span(axis) for axis in sorted(axes & self._others.keys()))]
        divided = {over.parent for over in loops if isinstance(over, ir.Tiles)}
        divided |= {self._among(over) for over in loops if isinstance(over, ir.Tiles)}
        for over in loops:
            if over.symbol in divided:
                factors += [self._span(over.symbol)] if over.symbol in axes else []
            elif isinstance(over, ir.Range):
                factors.append(self._turns(over))
            elif over.symbol in axes:
                factors.append(self._length(over))
            elif over.size:  # What free tiles repeat depends on the schedule, and counts once.
                factors.append(call("scalars.cdiv", self._length(over), self._size(over.size), self._where()))
        return chain("*", factors)

    def _among(self, over: ir.Tiles) -> Symbol | None:
        """The counter whose values divide the dimension into this loop's ranges."""
        if isinstance(over, ir.RunTiles):
            return over.among
        match self._source(over.lo), self._source(over.hi):
            case ir.Load(ir.Access(one, [first])), ir.Load(ir.Access(other, [second])) if one == other:
                at, after = as_dim(first.value, dim), as_dim(second.value, dim)
                return at.symbol if at and after == at + dim(1) else None
        return None

    def _source(self, value: ir.Expr | None) -> ir.Expr | None:
        """What a value is a copy or a cast of."""
        while isinstance(value, ir.Cast) or (isinstance(value, ir.Var) and value.symbol in self._lets):
            value = value.operand if isinstance(value, ir.Cast) else self._lets[value.symbol]
        return value

    def _span(self, axis: Symbol) -> Code:
        """The positions of one tile."""
        node = self._others.get(axis) or self._headers[axis]
        if isinstance(node, ir.Twin):
            return self._span(node.of)
        assert not isinstance(node, ir.Range)
        if isinstance(node, ir.Whole) or not node.size:
            return self._size(node.extent)
        return call("scalars.min", self._size(node.size), self._size(node.extent))

    def _length(self, over: ir.Tiles | ir.Segments) -> Code:
        length = self._size(over.extent)
        if isinstance(over, ir.Segments):
            return length
        if isinstance(parent := self._headers.get(over.parent or over.symbol), ir.Tiles) and parent is not over:
            return self._length(parent)
        lo, hi = (end and self._on_host(end) for end in (over.lo, over.hi))
        if hi:
            length = call("scalars.min", self._host.expression(hi), length)
        if lo:
            length = infix(length, "-", call("scalars.max", self._host.expression(lo), 0))
        return call("scalars.max", length, 0) if lo or hi else length

    def _turns(self, over: ir.Range) -> Code:
        known = [self._on_host(part) for part in ir.operands(over)]
        if all(known):
            return call("rt.turns", *self._host.bounds(ir.with_operands(over, filter(None, known))), self._where())
        for access in ir.find(self._kernel, ir.Access):
            for subscript, entry in zip(access.subscripts, shape_of(access.tensor), strict=True):
                if over.symbol in analysis.read(subscript) and not ir.contains(subscript, ir.Load, ir.Binary):
                    return self._size(entry.size)
        return literal(1)

    def _on_host(self, value: ir.Expr) -> ir.Expr | None:
        """The same value in the host's terms, if it has them."""
        budget = _MOST_NODES

        def known(node: ir.Expr) -> ir.Expr | None:
            nonlocal budget
            budget -= 1
            if isinstance(node, ir.Var) and node.symbol not in self._own:
                return node
            if budget < 0 or node.axes:
                return None
            if isinstance(node, ir.Var):
                return known(self._lets[node.symbol]) if node.symbol in self._lets else None
            is_plain = isinstance(node, _ON_HOST) or (
                isinstance(node, ir.Apply) and node.name in ("min", "max", "cdiv")
            )
            operands = list(map(known, ir.operands(node))) if is_plain else [None]
            return ir.with_operands(node, filter(None, operands)) if all(operands) else None

        return known(value)

    def _size(self, size: Dim) -> Code:
        return self._host.size(size, self._kernel)

    def _where(self) -> Code:
        return literal(place(self._kernel.span))
