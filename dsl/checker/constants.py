"""What is known before a function runs: `const` items, defaults, and values that a kernel needs when it is compiled."""

from tgc.dsl import ir
from tgc.dsl.checker import limits
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import items
from tgc.dsl.checker.structure import ARITHMETIC, borrows
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Type
from tgc.grammar import Label, syntax

_IN_DEFAULTS = (*ARITHMETIC, ir.Var, ir.Field, ir.IsSome, ir.TensorQuery, ir.DeviceQuery, ir.Select)


def item(cx: Context, node: syntax.Const) -> ir.Expr:
    if node.attributes:
        raise items.unknown_attribute(node.attributes[0].name, [], "a `const`")
    type = cx.type_of(node.type)
    if borrows(type):
        raise items.misplaced_type(type, node.type.span, "in a `const`")
    value = _flat(cx, node.value, type, Label(node.type.span, "declared here"))
    _symbols(cx, value, "a `const`")
    return value


def default(cx: Context, node: syntax.Expr, type: Type, because: Label) -> ir.Expr:
    value = _flat(cx, node, type, because)
    for part in ir.walk(value):
        # A default is computed once for all calls with the same shapes.
        varies = getattr(part, "query", None) in ("stride", "needs_grad", "is_deterministic")
        if varies or not isinstance(part, _IN_DEFAULTS):
            raise items.complex_default(part.span)
    return value


def _flat(cx: Context, node: syntax.Expr, type: Type, because: Label) -> ir.Expr:
    with cx.block():
        value = cx.expect(node, type, because)
    parts: list[ir.Node] = [value]
    for part in parts:  # A `walk` would list them all, and shared constants can make very many.
        parts += ir.children(part)
        if len(parts) > limits.CONSTANT_NODES:
            raise items.too_complex("this constant", node.span)
    return value


def require(cx: Context, value: ir.Expr, what: str) -> None:
    """`value` must be known when a kernel is compiled."""
    cx.usage.constants |= _symbols(cx, value, what)


def _symbols(cx: Context, value: ir.Expr, what: str) -> set[Symbol]:
    found: set[Symbol] = set()
    for part in ir.walk(value):
        if isinstance(part, ir.Var) and part.symbol in cx.sizes:
            found |= cx.sizes[part.symbol].symbols()
        elif isinstance(part, ir.Var | ir.Size):
            found |= {part.symbol} if isinstance(part, ir.Var) else part.size.symbols()
        elif not isinstance(part, ARITHMETIC):
            raise items.not_constant(what, part.span)
        if not found <= cx.constants:
            raise items.not_constant(what, part.span)
    return found
