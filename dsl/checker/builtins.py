"""Calls by name: sends each to the author's function or to a builtin, and checks the element-wise builtins."""

from collections.abc import Sequence
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import (
    access,
    calls,
    literals,
    operators,
    ownership,
    scans,
    softmax,
    sorting,
    tensors,
    terms,
    tiles,
)
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import Rejected, names, values
from tgc.dsl.checker.errors.softmax import unnamed
from tgc.dsl.checker.scope import POISON, Callee
from tgc.dsl.checker.structure import is_numeric, is_trivial
from tgc.dsl.core.builtins import APPROXIMATE, ATOMICS, FUNCTIONS, METHODS, NAMED, RANDOM, REDUCTIONS, Builtin
from tgc.dsl.core.elements import REAL, Prim, possible
from tgc.dsl.core.types import BOOL, USIZE, Option, Tensor, Tile, Type
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax

_PLACES = {
    "tiles": "the header of a `for`",
    "segments": "the header of a `par for`",
    "runs": "the header of a `par for`",
    "whole": "`let d = whole(D);`",
    "twin": "`let j = c.twin();`",
    "rev": "the header of a `for`",
}
_TILE_METHODS = {"cumsum": tiles.cumsum, "at": tiles.at, "rename": tiles.rename, **sorting.METHODS}


def call(cx: Context, node: syntax.Call, hint: Type | None) -> ir.Expr:
    match node.callee:
        case syntax.Member() as member:
            return _method(cx, member.base, Invocation(member.name, node.args, node.span, member.generics), hint)
        case syntax.Path(segments=(name,)) as path:
            return _function(cx, Invocation(name, node.args, node.span, path.generics), hint)
        case syntax.Path() as path if softmax.is_constructor(cx, path):
            raise unnamed(node.span)
        case syntax.Path() as path if names.is_foreign(path):
            raise names.foreign_path(path, path.span)
        case syntax.Index(base=syntax.Path(segments=(name,))) as launch if isinstance(cx.lookup(name), Callee):
            raise names.launch_with_grid(name, launch.span)
    raise names.not_callable(cx.infer(node.callee))


def _function(cx: Context, call: Invocation, hint: Type | None) -> ir.Expr:
    """Functions have names of their own: a variable called `max` does not hide `max(a, b)`."""
    name, span = call.name.text, call.span
    item = cx.scopes.items.lookup(name)
    if isinstance(item, Callee):
        cx.mentions[call.name.span] = item
        return calls.call(cx, item, call)
    if item is POISON:
        raise Rejected
    match name:
        case "empty" | "zeros" | "full":
            return tensors.create(cx, call, hint)
        case "empty_like" | "zeros_like":
            return tensors.create_like(cx, call)
        case "dot":
            return tiles.dot(cx, call)
        case "scan":
            return scans.scan(cx, call)
        case "needs_grad":
            return tensors.needs_grad(cx, call)
        case "num_sms" | "capability" | "is_deterministic" as query:
            call.take()
            cx.on_host(f"`{query}()`", span)
            return ir.DeviceQuery(query, type=BOOL if query == "is_deterministic" else USIZE, span=span)
        case "Some":
            value = cx.infer(call.take("value")[0], hint.of if isinstance(hint, Option) else None)
            return replace(ownership.retyped(cx, value, terms.option(value.type, span)), span=span)
        case "tiles" | "segments" | "runs" | "whole":
            raise names.wrong_place(name, span, _PLACES[name])
    if name in NAMED:
        row, nodes = _chosen(cx, call, NAMED[name].params)
        return apply(cx, row, _arguments(cx, row, nodes, hint), span)
    if binding := cx.lookup(call.name):
        raise names.wrong_kind(call.name.span, "a function", binding)
    cx.scopes.silence(name)
    raise names.unknown_name(call.name, "function", [*cx.scopes.items.names(), *FUNCTIONS])


def _chosen(cx: Context, call: Invocation, params: Sequence[str]) -> tuple[Builtin, list[syntax.Expr]]:
    """The row of an element-wise builtin that the call's options choose, and the arguments for `params`."""
    name = call.name.text
    nodes, options = call.take_with(params, ["approx"] if name in APPROXIMATE else [])
    return (APPROXIMATE if tiles.flag(cx, options.get("approx")) else NAMED)[name], nodes


def _arguments(cx: Context, row: Builtin, nodes: Sequence[syntax.Expr], hint: Type | None) -> list[ir.Expr]:
    if row.name in RANDOM:
        return [cx.infer(node, Tile(Prim.I64) if isinstance(node, syntax.IntLiteral) else None) for node in nodes]
    if row.among == REAL and not (row.result == "same" and literals.is_float_hint(hint)):
        hint = Tile(Prim.F32)
    return operators.operands(cx, nodes, hint)


def apply(cx: Context, row: Builtin, args: list[ir.Expr], span: Span) -> ir.Expr:
    what = f"`{row.name}`"
    if row.name in RANDOM:
        for arg in args:
            operators.require_among(cx, arg, row.among, what)
        return ir.Apply(row.name, tuple(args), type=cx.elementwise(Prim.F32, args), span=span)
    elem = operators.common_element(cx, args, row.among, what)
    type = cx.elementwise(row.result_for(elem), args)
    folded = operators.fold(row.name, args[0], args[1], span) if len(args) == 2 else None
    return folded or ir.Apply(row.name, tuple(args), type=type, span=span)


def _method(cx: Context, base: syntax.Expr, call: Invocation, hint: Type | None) -> ir.Expr:
    name = call.name.text
    if isinstance(base, syntax.Path) and cx.is_foreign(base):
        raise names.foreign_path(syntax.Path(base.span, (*base.segments, call.name)), base.span.to(call.name.span))
    if mix := softmax.named_by(cx, base):
        return softmax.method(cx, mix, base.span, call)
    if name in ATOMICS:
        return access.atomic(cx, base, call)
    if name in ("start", "end", "tile"):
        return tiles.axis_query(cx, base, call)
    if name in ("twin", "rev"):
        raise names.wrong_place(f".{name}()", call.span, _PLACES[name])
    receiver = cx.infer(base, hint if name in ("sum", "cumsum", "max", "min") else None)
    if name not in (known := list(METHODS.get(type(receiver.type), ()))):
        raise names.unknown_member(call.name, receiver.type, known)
    if isinstance(receiver.type, Option):
        return _of_option(cx, receiver, receiver.type, call)
    if isinstance(receiver.type, Tensor):
        if name in ("get", "numel"):
            return (access.get if name == "get" else tensors.numel)(cx, receiver, call)
        cx.on_host(f"`.{name}`", call.span)
        return tensors.HOST_METHODS[name](cx, receiver, call)
    if name == "bitcast":
        return bitcast(cx, receiver, call)
    if name in REDUCTIONS or name in _TILE_METHODS:
        return _TILE_METHODS.get(name, tiles.reduction)(cx, receiver, call)
    row, nodes = _chosen(cx, call, NAMED[name].params[1:])
    others = [cx.infer(node, Tile(cx.element(receiver))) for node in nodes]
    return apply(cx, row, [receiver, *others], call.span)


def bitcast(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    call.take(generic=True)
    if not call.generics:
        raise values.bad_bitcast(value, None, call.span)
    elem = terms.element_of(cx, call.generics[0].value)
    prims = possible(elem) | possible(cx.element(value))
    if Prim.BOOL in prims or len({prim.bits for prim in prims}) > 1:
        raise values.bad_bitcast(value, elem, call.span)
    return ir.Bitcast(value, type=cx.elementwise(elem, [value]), span=call.span)


def _of_option(cx: Context, option: ir.Expr, type: Option, call: Invocation) -> ir.Expr:
    name, span = call.name.text, call.span
    if name != "unwrap_or":
        call.take()
        return operators.is_some(cx, option, span, holds=name == "is_some")
    (default,) = call.take("default")
    if not is_numeric(type.of):
        cx.on_host(f"choosing a `{type.of}`", span)
    with cx.block() as before:
        option = option if is_trivial(option) else ownership.temporary(cx, option)
        other = cx.expect(default, type.of)
        ownership.transfer(cx, [(option, type), (other, type.of)])
    value = ir.IfValue(
        operators.is_some(cx, option, span), replace(option, type=type.of), other, type=type.of, span=span
    )
    return build.block(before, value, span)
