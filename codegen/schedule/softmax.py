"""Expands each `Softmax` into variables and arithmetic, which are right for any finite scores and scale.

Note [Exponents]
A weight is `exp2((score - top) * rate)`, where `top` is the row's highest score before scaling. Written so, it takes
two instructions for each score, and those limit attention's loop. The fused form, `fma(score, rate, -base)` with `base`
the rounded `top * rate`, takes one. That rounding multiplies all weights of a row by one factor, which cancels as long
as it is known and moderate:

- It is known, since the exponent of `top` itself, the `peak`, is its logarithm.
- While `top * rate` is under 2^28 it lies within 2^-8 and 2^8, which suits even f16, if no `factor` adds to it.
- From there on, the next f32 below `top` already weighs under 2^-16, and only ties count. Such a row takes the rate 1,
  with which nothing rounds or overflows. That needs a scale of at most 1.

Only weights that are rounded to a half are fused: in a wider type, nothing would hide that factor's own rounding.
Each product that feeds a sum is an explicit `fma`, exact, or kept apart, so no value is rounded in two ways.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from tgc.codegen.schedule.roundings import OPAQUE
from tgc.dsl import ir
from tgc.dsl.core.elements import HALVES, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, Tile
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.build import binary
from tgc.dsl.ir.definitions import Definitions
from tgc.grammar.source import Span

_LOG2E = math.log2(math.e)
_STEEP = 2.0**28


def expand_softmax(kernel: ir.ParFor) -> ir.ParFor:
    if not ir.contains(kernel, ir.NewSoftmax):
        return kernel
    definitions = Definitions(kernel)
    states = {made.symbol: _State(made, kernel, definitions) for made in ir.find(kernel, ir.NewSoftmax)}
    axes = {add.axis for add in ir.find(kernel, ir.SoftmaxAdd)}
    lets = {let.symbol: let.value for let in ir.find(kernel, ir.Let)}

    def keep_apart(node: ir.Node) -> ir.Node:
        """In the author's own `exp(x * y - mix.max())`, the product must round as the score did."""
        match node:
            case ir.Binary("-", left, right) if _is_top(right, lets):
                return _difference(left, right)
        return node

    def read(node: ir.Node) -> ir.Node:
        match node:
            case ir.SoftmaxRead(query, ir.Var(symbol)):
                return states[symbol].read(query, node.span)
        return node

    def statement(node: ir.Stmt) -> list[ir.Stmt]:
        match node:
            case ir.NewSoftmax(symbol):
                return states[symbol].start(node)
            case ir.SoftmaxAdd(symbol):
                return states[symbol].add(node)
            case ir.For(over) if over.symbol in axes:
                return [replace(node, any_tile_size=True)]
        return [node]

    return ir.splice(ir.rewrite(ir.rewrite(kernel, keep_apart), read), statement)


class _State:
    """The variables of one accumulator. With a scale, `top` is the highest of the scores times the scale's sign."""

    def __init__(self, made: ir.NewSoftmax, kernel: ir.ParFor, definitions: Definitions) -> None:
        self.symbol, self.elem, self.span = made.symbol, made.type.elem, made.span
        self.moderate, self.is_scaled = made.moderate, made.scale is not None
        adds = [add for add in ir.find(kernel, ir.SoftmaxAdd) if add.symbol is made.symbol]
        self.top, self.peak, self.total = (self._variable(name, made.type.rows) for name in ("top", "peak", "total"))
        self.sum = None if made.type.values is None else self._variable("sum", made.type.axes)
        self.sign, self.size = (self._variable(name, frozenset()) for name in ("sign", "size"))
        kinds = {add.values and not add.count and add.values.elem for add in adds}
        self.rounded = kinds.pop() or None if len(kinds) == 1 else None
        """The type to which all weights are rounded, if there is one."""
        self.has_factor = any(add.factor and not _is_gate(add.factor, definitions) for add in adds)
        """Whether a factor may change how a weight is rounded, or be NaN."""
        self.fused = self._may_fuse()
        self.is_empty = _is_added_to_next(made, kernel)

    def start(self, made: ir.NewSoftmax) -> list[ir.Stmt]:
        body: list[ir.Stmt] = []
        if made.scale:
            # Only a positive factor commutes with `max`.
            scale, zero = self._let("scale", made.scale, body), self._number(0)
            sign = _select(binary(scale, "<", zero), self._number(-1), self._number(1))
            is_zero = binary(scale, "==", zero)
            body.append(ir.Let(self.sign.symbol, _select(is_zero, zero, sign), span=self.span))
            size = _select(is_zero, self._number(1), _apply("abs", scale))
            body.append(ir.Let(self.size.symbol, self._if_moderate(scale, size), span=self.span))
        # A finite start keeps `score - top` from being NaN while all scores so far are minus infinity.
        least = ir.Limit("MIN", type=Tile(self.elem), span=self.span)
        for variable in self._state():
            first = build.broadcast(least if variable is self.top else self._number(0), variable.axes)
            body.append(ir.Let(variable.symbol, first, mutable=True, span=self.span))
        return body

    def add(self, node: ir.SoftmaxAdd) -> list[ir.Stmt]:
        body: list[ir.Stmt] = []
        self.span, axis = node.span, node.axis
        if not analysis.read(node).isdisjoint(variable.symbol for variable in self._state()):
            node = ir.map_operands(node, lambda operand: self._let("earlier", operand, body))
        score: ir.Expr = self._let("score", node.scores, body)
        only = node.only and (
            self._let("only", node.only, body) if self.has_factor or _masks_values(node) else node.only
        )
        if self.is_scaled:
            score = self._let("score", self._if_moderate(score, binary(score, "*", self.sign)), body)
        if only:
            score = self._let("score", _select(only, score, self._number(-math.inf)), body)
        # One fill serves the maximum, the total and the product, since minus infinity weighs 0.
        score = self._let("score", ir.Filled(score, axis, "max", type=score.type, span=self.span), body)
        highest = build.reduce("max", ir.KnownFilled(score, axis, "max", type=score.type, span=self.span), axis)
        top = self._let("next_top", build.apply("max", self.top, highest), body)
        exponent_of = self._exponents(top, body)
        weights = _apply("exp2", exponent_of(score))
        weights = ir.KnownFilled(weights, axis, "sum", type=weights.type, span=self.span)
        weights = self._let("weights", binary(weights, "*", node.count) if node.count else weights, body)
        decay = None
        if not self.is_empty:
            exponent = exponent_of(self.top)
            exponent = binary(exponent, "-", self.peak) if self.fused else exponent
            decay = self._let("decay", _apply("exp2", exponent), body)
        self.is_empty = False

        def updated(variable: ir.Var, step: ir.Expr) -> ir.Stmt:
            value = binary(binary(variable, "*", decay), "+", step) if decay else step
            return ir.Assign(variable.symbol, value, span=self.span)

        body.append(updated(self.total, build.reduce("sum", weights, axis)))
        if self.fused:
            body.append(ir.Assign(self.peak.symbol, exponent_of(top), span=self.span))
        body.append(ir.Assign(self.top.symbol, top, span=self.span))
        if self.sum and (values := node.values):
            if factor := node.factor:
                if only and self.has_factor:
                    factor = _select(only, self._let("factor", factor, body), self._number(0))
                weights = binary(weights, "*", factor)
                if not self.has_factor:
                    weights = ir.KnownFilled(weights, axis, "sum", type=weights.type, span=self.span)
                weights = self._let("weights", weights, body)
            if only and _masks_values(node):
                values = _select(only, self._let("values", values, body), build.zero(values.elem, self.span))
            product = build.dot(build.cast(weights, values.elem), values, (axis,))
            body.append(updated(self.sum, build.cast(product, self.elem)))
        return body

    def read(self, query: ir.SoftmaxQuery, span: Span) -> ir.Expr:
        self.span = span
        total = binary(self.total, "/", _apply("exp2", self.peak)) if self.fused else self.total
        match query:
            case "max":
                return self._if_moderate(self.top, binary(self.top, "*", self.sign)) if self.is_scaled else self.top
            case "total":
                return total
            case "logsumexp":
                top = binary(self.top, "*", self.size) if self.is_scaled else self.top
                is_infinite = binary(self.top, "==", self._number(math.inf))
                return _select(is_infinite, self.top, binary(top, "+", _apply("log", total)))
        assert self.sum
        total = self.total
        if self.fused and self.rounded and not self.has_factor:
            # The top weight counts as the product saw it, so a row with one score gets just its value.
            weight = _apply("exp2", self.peak)
            total = binary(total, "+", binary(build.cast(build.cast(weight, self.rounded), self.elem), "-", weight))
        zero = self._number(0)
        return binary(self.sum, "*", _select(binary(self.total, "==", zero), zero, binary(self._number(1), "/", total)))

    def _state(self) -> list[ir.Var]:
        return list(filter(None, (self.top, self.peak if self.fused else None, self.total, self.sum)))

    def _may_fuse(self) -> ir.Expr | None:
        """A constant of the launch, unless it is sure to be false."""
        kinds = possible(self.rounded) if self.rounded else frozenset()
        roomy = {Prim.BF16} if self.has_factor else HALVES
        if not self.rounded or not kinds & roomy or self.elem != Prim.F32 or (self.is_scaled and not self.moderate):
            return None
        own = build.type_value(self.rounded, self.span)
        tests: list[ir.Expr] = [
            ir.Binary("!=", own, build.type_value(other, self.span), type=BOOL, span=self.span)
            for other in Prim
            if other in kinds - roomy
        ]
        tests += filter(None, [self.moderate])
        return reduce(lambda a, b: binary(a, "&", b), tests) if tests else build.boolean(True, self.span)

    def _exponents(self, top: ir.Expr, body: list[ir.Stmt]) -> Callable[[ir.Expr], ir.Expr]:
        """What gives the base 2 logarithm of a score's weight, under this `top`."""
        log2e = self._number(_LOG2E)

        def plain(score: ir.Expr) -> ir.Expr:
            gap = _difference(score, top)
            return binary(binary(gap, "*", self.size) if self.is_scaled else gap, "*", log2e)

        if not (fused := self.fused):
            return plain
        rate = binary(self.size, "*", log2e) if self.is_scaled else log2e
        is_gentle = binary(_apply("abs", binary(top, "*", rate)), "<", self._number(_STEEP))
        rate = self._let("rate", _select(is_gentle, rate, self._number(1)), body)
        base = self._let("base", _negated(_apply("fma", top, rate, self._number(0))), body)
        return lambda score: _select(fused, _apply("fma", score, rate, base), plain(score))

    def _if_moderate(self, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
        return _select(self.moderate, then, otherwise) if self.moderate else otherwise

    def _number(self, value: float) -> ir.Expr:
        return ir.Const(value, type=Tile(self.elem), span=self.span)

    def _variable(self, name: str, axes: frozenset[Symbol]) -> ir.Var:
        return ir.Var(self.symbol.fresh(f"{self.symbol.name}_{name}"), type=Tile(self.elem, axes), span=self.span)

    def _let(self, name: str, value: ir.Expr, body: list[ir.Stmt]) -> ir.Var:
        return build.spill(self.symbol.fresh(name), replace(value, span=self.span), body)


def _is_added_to_next(made: ir.NewSoftmax, kernel: ir.ParFor) -> bool:
    """Whether its first `add` runs just once, whenever it is made."""
    body = next(body for node in ir.walk(kernel) for body in ir.bodies(node).values() if made in body)
    first = next((statement for statement in body if made.symbol in analysis.assigned(statement)), None)
    return isinstance(first, ir.SoftmaxAdd)


def _is_gate(factor: ir.Expr, definitions: Definitions) -> bool:
    """Whether it is only ever 0 or 1."""
    match factor:
        case ir.Const(value):
            return value in (0, 1)
        case ir.Broadcast(operand):
            return _is_gate(operand, definitions)
        case ir.Select(_, then, otherwise):
            return _is_gate(then, definitions) and _is_gate(otherwise, definitions)
        case ir.Var(symbol) if definition := definitions.of(symbol):
            return _is_gate(definition, definitions)
    return False


def _is_top(value: ir.Expr, lets: dict[Symbol, ir.Expr]) -> bool:
    while isinstance(value, ir.Var) and value.symbol in lets:
        value = lets[value.symbol]
    return isinstance(value, ir.SoftmaxRead) and value.query == "max"


def _masks_values(add: ir.SoftmaxAdd) -> bool:
    """A weight of 0 does not hide a value of NaN. That can be mended where no other row shares the value."""
    return bool(add.only and add.values and add.only.axes <= add.values.axes)


def _difference(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """`left - right`, into which neither LLVM nor ptxas can fuse a product."""
    one = build.cast(_apply(OPAQUE, ir.Const(1, type=Tile(Prim.F32), span=left.span)), left.elem)
    return _apply("fma", left, one, _negated(right))


def _negated(value: ir.Expr) -> ir.Expr:
    return ir.Unary("-", value, type=value.type, span=value.span)


def _select(condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
    axes = condition.axes | then.axes | otherwise.axes
    if isinstance(condition, ir.Const):
        return build.broadcast(then if condition.value else otherwise, axes)
    return ir.Select(condition, then, otherwise, type=Tile(then.elem, axes), span=then.span)


def _apply(name: str, *args: ir.Expr) -> ir.Expr:
    axes = frozenset().union(*(arg.axes for arg in args))
    return ir.Apply(name, args, type=Tile(args[0].elem, axes), span=args[0].span)
