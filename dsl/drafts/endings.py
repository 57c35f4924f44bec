"""The repairs that add a `;`, and the warning for a line that may end too early."""

import re
from dataclasses import replace

from tgc.dsl.drafts.context import Context, arms, method_name, nodes_of, plain_name, substitute, triton_name
from tgc.grammar import Diagnostic, Edit, Span
from tgc.grammar import syntax as s

# A comment that reads as arithmetic, and not as prose.
_DIVISOR = re.compile(r"[ \t]*(//)([ (]*\w+(?:[ )]*[-+*%/]+[ (]*\w+)*)[ );]*(?=[\r\n])")

# These give `()`, so a block may end in one with no `;`.
_WITHOUT_VALUE = frozenset(
    {
        "assume",
        "debug_barrier",
        "device_assert",
        "device_print",
        "static_assert",
        "static_print",
        "store",
        "store_tensor_descriptor",
    }
)


def add_semicolons(function: s.Function, context: Context) -> s.Function:
    """The parser has supplied these already."""
    for place in function.missing_semicolons:
        context.warn("draft-semicolon", "this line lacks its `;`", place, "add `;`", Edit(place, ";"))
    return replace(function, missing_semicolons=())


def flag_lost_divisors(function: s.Function, context: Context) -> s.Function:
    """A block needs no `;` at its end, so `pid // width` there is valid, and only a warning can tell."""
    nodes = nodes_of(function)
    known = {node.name.text for node in nodes if isinstance(node, s.NamePattern | s.Param | s.ConstGeneric)}
    for block in (node for node in nodes if isinstance(node, s.Block)):
        last = block.tail or (block.statements[-1] if block.statements else None)
        if last is None or last.span.text.endswith((";", "}")):
            continue
        comment = _DIVISOR.match(last.span.source.text, last.span.end)
        if comment and all(
            word in known or word in context.items or word.isdigit() for word in re.findall(r"\w+", comment[2])
        ):
            span = Span(last.span.source, *comment.span(1))
            message = "`//` starts a comment here; it does not divide as in Python"
            advice = "write `/` to divide, or move the comment to a line of its own"
            context.diagnostics.append(Diagnostic("warning", "python-syntax", message, span, help=advice))
    return function


def end_calls(function: s.Function, context: Context) -> s.Function:
    """Drops the value of a call that ends a block where `()` is expected."""
    replacements = {}

    def expect_unit(value: s.Expr | None) -> None:
        match value:
            case s.If():
                for arm in arms(value):
                    expect_unit(arm)
            case s.Unsafe():
                expect_unit(value.body)
            case s.Block(tail=s.Call() as call) if _has_value(call, context):
                edit = Edit(call.span.after(), ";")
                context.warn(
                    "draft-unused-value", "this call ends a block that has no value", call.span, "add `;`", edit
                )
                replacements[value] = s.Block(
                    value.span, (*value.statements, s.ExprStatement(call.span, call, True)), None
                )
            case s.Block():
                expect_unit(value.tail)

    if function.result is None:
        expect_unit(function.body)
    for node in nodes_of(function):
        if isinstance(node, s.For | s.While):
            expect_unit(node.body)
        elif isinstance(node, s.ExprStatement) and not node.terminated:
            expect_unit(node.value)
    return substitute(function, replacements)


def _has_value(call: s.Call, context: Context) -> bool:
    match context.items.get(plain_name(call.callee) or ""):
        case s.Function(result=None | s.TermTuple(items=())) | s.Use() | s.ErrorItem():
            return False
    return (triton_name(call) or method_name(call)) not in _WITHOUT_VALUE
