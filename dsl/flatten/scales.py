"""Moves a factor that all scores of a `Softmax` share into its `scale`, if the host knows it.

A score then takes one instruction less, and a product that would overflow does no harm. See Note [Exponents].
"""

from collections.abc import Callable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.flatten.hoisting import inlined
from tgc.dsl.ir import analysis, build, effects

Scaling = Callable[[ir.NewSoftmax, ir.Expr], ir.NewSoftmax]
"""Gives an accumulator a scale that the host can compute."""


def move_scales(kernel: ir.ParFor, scaled: Scaling = lambda made, scale: replace(made, scale=scale)) -> ir.ParFor:
    for made in list(ir.find(kernel, ir.NewSoftmax)):
        kernel = _Scales(kernel, scaled).moved(made)
    return kernel


class _Scales:
    def __init__(self, kernel: ir.ParFor, scaled: Scaling) -> None:
        self.kernel, self._scaled = kernel, scaled
        changing = analysis.assigned(kernel)
        self.lets = {let.symbol: let for let in ir.find(kernel, ir.Let) if let.symbol not in changing}
        # The content of an `Option` exists only under its test.
        self.unknown = analysis.bound(kernel) | analysis.read(list(ir.find(kernel, ir.IsSome)))
        self.known: dict[Symbol, ir.Let] = {}
        """The kernel's variables that the host could compute."""
        for symbol, let in self.lets.items():
            if self._is_known(let.value):
                self.known[symbol] = let

    def moved(self, made: ir.NewSoftmax) -> ir.ParFor:
        if made.scale:
            scale = self._on_host(made.scale)
            scaled = self._scaled(made, scale) if scale else made
            return ir.splice(self.kernel, lambda node: [scaled if node is made else node])
        reads = (read for read in ir.find(self.kernel, ir.SoftmaxRead) if made.symbol in analysis.read(read))
        # These two describe the scores as the author's code rounds them.
        if any(read.query in ("max", "total") for read in reads):
            return self.kernel
        adds = [add for add in ir.find(self.kernel, ir.SoftmaxAdd) if add.symbol is made.symbol]
        products = [self._product(add.scores) for add in adds]
        scales = {product and product[2] for product in products}
        if len(scales) != 1 or not (scale := scales.pop()):
            return self.kernel
        scaled = self._scaled(made, scale)
        before: dict[int, ir.Let] = {}
        unscaled: dict[int, ir.Expr] = {}
        for add, product in zip(adds, products, strict=True):
            assert product
            let, operand, _ = product
            if let:
                held = before.setdefault(id(let), ir.Let(let.symbol.fresh("unscaled"), operand, span=let.span))
                operand = ir.Var(held.symbol, type=operand.type, span=operand.span)
            unscaled[id(add)] = build.broadcast(operand, add.scores.axes)

        def rule(node: ir.Stmt) -> list[ir.Stmt]:
            if isinstance(node, ir.Let) and (held := before.get(id(node))):
                own = ir.Var(held.symbol, type=held.value.type, span=node.span)
                return [held, replace(node, value=_substituted(node.value, held.value, own))]
            if isinstance(node, ir.SoftmaxAdd) and id(node) in unscaled:
                return [replace(node, scores=unscaled[id(node)])]
            return [scaled if node is made else node]

        return ir.splice(self.kernel, rule)

    def _product(self, value: ir.Expr, let: ir.Let | None = None) -> tuple[ir.Let | None, ir.Expr, ir.Expr] | None:
        """`value` as a tile times a value of the host, and the `let` that multiplies them."""
        match value:
            case ir.Var(symbol) if symbol in self.lets:
                return self._product(self.lets[symbol].value, self.lets[symbol])
            case ir.Broadcast(operand):
                return self._product(operand, let)
            case ir.Binary("*", left, right):
                for operand, factor in (left, right), (right, left):
                    if operand.axes and (scale := self._on_host(factor)):
                        return let, operand, scale
            case ir.Binary("/", left, right) if left.axes and (divisor := self._on_host(right)):
                return let, left, build.binary(ir.Const(1, type=divisor.type, span=divisor.span), "/", divisor)
        return None

    def _is_known(self, value: ir.Expr) -> bool:
        on_device = any(node.axes or isinstance(node, ir.AxisQuery) for node in ir.find(value, ir.Expr))
        return not on_device and effects.is_pure(value) and analysis.read(value) & self.unknown <= self.known.keys()

    def _on_host(self, value: ir.Expr) -> ir.Expr | None:
        return inlined(value, self.known) if self._is_known(value) else None


def _substituted(root: ir.Expr, old: ir.Expr, new: ir.Expr) -> ir.Expr:
    return new if root is old else ir.map_operands(root, lambda operand: _substituted(operand, old, new))
