"""The repairs that add a `;`."""

from dataclasses import replace

from tgc.dsl.checker.resolution import plain_name
from tgc.dsl.pointers.drafts.context import Context, arms, method_name, nodes_of, substitute, triton_name
from tgc.grammar import Edit
from tgc.grammar import syntax as s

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
