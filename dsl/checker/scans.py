"""`scan((a, b), n, f)`."""

from tgc.dsl import ir
from tgc.dsl.checker import calls, closures, ownership, tiles
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import calls as errors
from tgc.dsl.checker.errors import names, shapes
from tgc.dsl.checker.instance import Instance
from tgc.dsl.checker.names import resolve
from tgc.dsl.checker.resolution import plain_name
from tgc.dsl.checker.scope import Callee
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Fn, Tile, Tuple
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax


def scan(cx: Context, call: Invocation) -> ir.Expr:
    (values, along, function), options = call.take_with(["values", "axis", "combine"], ["reverse"])
    nodes = values.items if isinstance(values, syntax.Tuple) and values.items else (values,)
    operands = [cx.infer(node) for node in nodes]
    scalars = [Tile(cx.element(operand)) for operand in operands]
    axis, axes = tiles.axis_argument(cx, along), frozenset().union(*(operand.axes for operand in operands))
    if axis not in axes:
        raise shapes.missing_axis(operands[0], axis, along.span)
    tiled = tuple(build.broadcast(operand, axes) for operand in operands)
    symbols, combine = combining(cx, function, scalars)
    result = ir.Scan(
        tiled,
        axis,
        symbols[: len(scalars)],
        symbols[len(scalars) :],
        combine,
        tiles.flag(cx, options.get("reverse")),
        type=Tuple(tuple(operand.type for operand in tiled)),
        span=call.span,
    )
    return result if isinstance(values, syntax.Tuple) else build.fields(result)[0]


def combining(cx: Context, node: syntax.Expr, scalars: list[Tile]) -> tuple[tuple[Symbol, ...], ir.Block]:
    name = plain_name(node)
    if closures.is_closure(cx, node) or (name in ELEMENTWISE and not cx.scopes.lookup(str(name))):
        return _by_closure(cx, node, scalars)
    callee, span = _callee(cx, node), node.span
    signature = calls.signature_of(cx, callee, span)
    if not calls.applies_elementwise(callee) or len(signature.params) != 2 * len(scalars):
        raise _unfit(callee, scalars, span)
    symbols = tuple(param.symbol.fresh() for param in signature.params)
    args = {s.name: ir.Var(s, type=type, span=span) for s, type in zip(symbols, scalars * 2, strict=True)}
    with cx.block() as body:
        value = calls.invoke(cx, callee, Instance(), args, span)
        items = build.fields(ownership.temporary(cx, value, "combined")) if isinstance(value.type, Tuple) else (value,)
    if [item.type for item in items] != scalars:
        raise _unfit(callee, scalars, span)
    result = build.tuple_of(items, span)
    return symbols, ir.Block(tuple(body), result, type=result.type, span=span)


def _by_closure(cx: Context, node: syntax.Expr, scalars: list[Tile]) -> tuple[tuple[Symbol, ...], ir.Block]:
    span = node.span
    wanted = Fn(tuple(scalars * 2), Tuple(tuple(scalars)) if len(scalars) > 1 else scalars[0])
    function = closures.require(cx, closures.argument(cx, node, wanted, "combine"), wanted, None)
    names = [f"{side}_{at}" for side in ("earlier", "later") for at in range(len(scalars))]
    if isinstance(node, syntax.Closure):
        names = [param.pattern.name.text for param in node.params]
    args = tuple(
        ir.Var(Symbol(name, span), type=type, span=span) for name, type in zip(names, scalars * 2, strict=True)
    )
    with cx.block() as body:
        value = ir.Invoke(function, args, type=wanted.result, span=span)
        result = build.tuple_of(build.fields(cx.spill(value, "combined")) if len(scalars) > 1 else [value], span)
    return tuple(arg.symbol for arg in args), ir.Block(tuple(body), result, type=result.type, span=span)


def _unfit(callee: Callee, scalars: list[Tile], span: Span) -> Exception:
    return errors.bad_combine(callee.symbol, [scalar.elem for scalar in scalars], span)


def _callee(cx: Context, node: syntax.Expr) -> Callee:
    if not isinstance(node, syntax.Path) or len(node.segments) > 1 or node.generics:
        raise names.wrong_kind(node.span, "a closure, or the name of a function")
    binding = resolve(cx, node.segments[0], "function")
    if not isinstance(binding, Callee):
        raise names.wrong_kind(node.span, "a function", binding)
    return binding
