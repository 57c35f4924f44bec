"""`assert!` and `fastest!`."""

import re

from tgc.dsl import ir
from tgc.dsl.checker import control, operators, ownership, sizes
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.coercion import join
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import borrows as borrow_errors
from tgc.dsl.checker.errors import calls, names, values
from tgc.dsl.checker.structure import borrows
from tgc.dsl.core.types import BOOL, Borrow, Plain, Tile, Type
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax

_HOLE = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|[{}])")


def macro(cx: Context, node: syntax.MacroCall, hint: Type | None) -> ir.Expr:
    if node.name.text not in ("assert", "fastest"):
        raise names.unknown_name(node.name, "macro", ["assert", "fastest"])
    cx.on_host(f"`{node.name.text}!`", node.span)
    return assertion(cx, node) if node.name.text == "assert" else _fastest(cx, node, hint)


def assertion(cx: Context, node: syntax.MacroCall) -> ir.Expr:
    (test,), options = Invocation(node.name, node.args[:2], node.span).take_with(["condition"], ["message"])
    condition = cx.coerce(operators.condition(cx, test), BOOL)
    message: list[str | ir.Expr] = [f"assertion failed: {test.span.text}"]
    if text := options.get("message"):
        if not isinstance(text, syntax.StringLiteral):
            raise names.wrong_kind(text.span, "a string literal")
        message = _message(cx, text, [arg.value for arg in node.args[2:]])
    return build.statements((ir.Assert(condition, tuple(message), span=node.span),), node.span)


def learn(cx: Context, value: ir.Expr) -> None:
    """After an `assert!` that stands as a statement, its condition is a fact."""
    match value:
        case ir.Block((ir.Assert(condition),), _):
            sizes.assume(cx, condition)


def _message(cx: Context, text: syntax.StringLiteral, extra: list[syntax.Expr]) -> list[str | ir.Expr]:
    """`{name}` shows a variable or a generic, and `{}` the next further argument."""
    message: list[str | ir.Expr] = []
    for position, piece in enumerate(_HOLE.split(text.value)):
        if position % 2 == 0 or piece in ("{{", "}}"):
            message += [piece[0] if position % 2 else piece] if piece else []
        elif piece == "{}" and extra:
            message.append(_shown(cx, extra.pop(0)))
        elif piece[1:-1].isidentifier():
            start = text.span.start + text.span.text.find(piece) + 1
            span = Span(text.span.source, start, start + len(piece) - 2) if piece in text.span.text else text.span
            message.append(_shown(cx, syntax.Path(span, (syntax.Name(span, piece[1:-1]),))))
        else:
            raise calls.bad_message(text.span, f"`{piece}` is not a hole that can be filled")
    if extra:
        raise calls.bad_message(extra[0].span, "the message has no `{}` for this argument")
    return message


def _shown(cx: Context, node: syntax.Expr) -> ir.Expr:
    value = cx.infer(node)
    if not isinstance(value.type, Tile) and value.type not in (Plain.DTYPE, Plain.STR):
        raise calls.bad_message(node.span, f"a message cannot show a `{value.type}`")
    return value


def _fastest(cx: Context, node: syntax.MacroCall, hint: Type | None) -> ir.Expr:
    if len(node.args) < 2 or any(arg.name for arg in node.args):
        raise calls.bad_fastest(node.span, "`fastest!` takes two or more arms, with no names")
    arms = [_arm(cx, arg.value, hint) for arg in node.args]
    for arm in arms[1:]:
        if join(cx, arms[0].type, arm.type) != arm.type:
            raise values.arms_differ(arms[0], arm)
    return ir.Fastest(tuple(arms), type=arms[0].type, span=node.span)


def _arm(cx: Context, node: syntax.Expr, hint: Type | None) -> ir.Block:
    """An arm may run many times or never, so it changes nothing outside itself."""
    first, changes = len(cx.declared), len(cx.loans.changes)
    with cx.block() as body:
        value = cx.infer(node, hint)
        ownership.transfer(cx, [(value, value.type)])
    arm = ir.Block(tuple(body), value, type=value.type, span=node.span)
    for place in cx.loans.changes[changes:]:
        if cx.declared[place.symbol] < first:
            raise borrow_errors.changed_in_fastest(place.symbol, place.span)
    for part in ir.walk(arm):
        if isinstance(part, ir.Assign) and cx.declared[part.symbol] < first:
            raise borrow_errors.changed_in_fastest(part.symbol, part.span)
        if isinstance(part, ir.Return | ir.Break | ir.Continue):
            raise calls.bad_fastest(part.span, "an arm of `fastest!` holds no jump")
    if not borrows(value.type) <= {Borrow.OWNED}:
        raise calls.bad_fastest(node.span, "an arm of `fastest!` gives owned tensors")
    control.require_contained(cx, value, first)
    return arm
