"""Conditions in pointer kernels: `&&`, `||`, `while`, and the options that a condition narrows.

See Note [Partly constant conditions].
"""

from collections.abc import Iterator
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import control, operators
from tgc.dsl.checker.scope import Element, Variable
from tgc.dsl.checker.structure import is_harmless
from tgc.dsl.core.elements import ANY, Prim, TypeVar
from tgc.dsl.core.types import BOOL, Option, Plain, Type
from tgc.dsl.ir import build
from tgc.dsl.ir.effects import JUMPS
from tgc.dsl.pointers import shapes
from tgc.dsl.pointers.context import KernelContext
from tgc.dsl.pointers.drafts.context import substitute
from tgc.dsl.pointers.shapes import shape_of
from tgc.dsl.pointers.static import may_be
from tgc.grammar import Span, syntax


def logical(cx: KernelContext, node: syntax.Binary) -> ir.Expr:
    """On blocks both sides are evaluated, as in Triton, unless the constants of the left side settle the result."""
    both, left, span = node.op == "&&", operators.condition(cx, node.left), node.span
    cx.branches.append(False)
    try:
        with cx.block() as opening:
            narrow(cx, node.left, both)
            right = control.compact(opening, operators.condition(cx, node.right))
    finally:
        cx.branches.pop()
    type, settled = cx.elementwise(Prim.BOOL, (left, right)), build.boolean(not both, span)
    eager = ir.Binary("&" if both else "|", left, right, type=type, span=span)
    if is_harmless(right) and not ir.contains(left, ir.IsSome):
        return eager

    def right_if(test: ir.Expr) -> ir.Expr:
        other = shapes.filled(settled, shape_of(right.type))
        arms = (right, other) if both else (other, right)
        if cx.is_static(test) and cx.is_static(right):
            return build.constant_call("choose", [test, *arms], BOOL, span)
        return ir.IfValue(test, *arms, type=right.type, span=span)

    if not shape_of(left.type):
        value = right_if(left)
    elif undecided := may_be(left, both, cx.is_static):
        value = replace(eager, right=right_if(undecided if both else build.negated(undecided)))
    else:
        return eager
    return value if cx.is_static(value) else _showing_constants(cx, value, eager)


def _showing_constants(cx: KernelContext, value: ir.Expr, meaning: ir.Expr) -> ir.Expr:
    """`value`, joined with what constants say of `meaning`: flat code hides the operands of a choice in a variable."""
    if holds := may_be(meaning, True, cx.is_static):
        value = ir.Binary("&", holds, value, type=value.type, span=value.span)
    if fails := may_be(meaning, False, cx.is_static):
        value = ir.Binary("|", build.negated(fails), value, type=value.type, span=value.span)
    return value


def choice(cx: KernelContext, test: ir.Expr, then: ir.Expr, otherwise: ir.Expr, type: Type, span: Span) -> ir.Expr:
    """An `if`. Beside an arm that leaves by jumps of two kinds, the other repeats the constants of its condition.

    Flat code reaches that one through flags, which Triton cannot fold.
    """

    def guarded(arm: ir.Expr, other: ir.Expr, outcome: bool) -> ir.Expr:
        if other.type is not Plain.NEVER or sum(ir.contains(other, kind) for kind in JUMPS) < 2:
            return arm
        constant = may_be(test, outcome, cx.is_static)
        if constant is None:
            return arm
        if arm.type is Plain.NEVER:
            return ir.Block(
                (ir.If(constant, control.effects(arm), span=span),), build.unit(span), type=arm.type, span=span
            )
        return ir.IfValue(constant, arm, build.placeholder(arm.type, span), type=arm.type, span=span)

    return ir.IfValue(test, guarded(then, otherwise, True), guarded(otherwise, then, False), type=type, span=span)


def with_else_after_jumps(function: syntax.Function) -> syntax.Function:
    """What follows `if x is None { return; }` becomes its `else`, where `x` is narrowed."""
    replacements = {}
    for block in syntax.walk(function):
        if isinstance(block, syntax.Block) and (nested := _nested(block)) is not block:
            replacements[block] = nested
    return substitute(function, replacements)


def _nested(block: syntax.Block) -> syntax.Block:
    for at, statement in reversed(list(enumerate(block.statements))):
        match statement:
            case syntax.ExprStatement(value=syntax.If(otherwise=None) as choice):
                then, rest = choice.then, block.statements[at + 1 :]
                jumps = any(isinstance(each, syntax.Jump) for each in then.statements)
                if jumps and (rest or block.tail) and any(_present(choice.condition, False)):
                    otherwise = syntax.Block(block.span, rest, block.tail)
                    block = syntax.Block(block.span, block.statements[:at], replace(choice, otherwise=otherwise))
    return block


def narrow(cx: KernelContext, condition: syntax.Expr, holds: bool) -> None:
    """Where `D is not None`, `D` is the value inside."""
    for name in _present(condition, holds):
        variable = cx.scopes.lookup(name.text)
        if isinstance(variable, Variable) and isinstance(variable.type, Option) and not variable.mutable:
            value = inside(cx, ir.Var(variable.symbol, type=variable.type, span=name.span), variable.type)
            narrowed = (
                Element(value.of, name.span) if isinstance(value, ir.TypeValue) else replace(variable, type=value.type)
            )
            cx.scopes.bind(name.text, narrowed)


def inside(cx: KernelContext, option: ir.Expr, type: Option) -> ir.Expr:
    closed = cx.closed(option)
    if type.of is not Plain.DTYPE or closed is None or cx.in_attribute:
        return replace(option, type=type.of)
    return build.type_value(TypeVar(cx.derive(option.span.text, closed, ANY), ANY), option.span)


def _present(condition: syntax.Expr | syntax.LetCondition, holds: bool) -> Iterator[syntax.Name]:
    match condition:
        case syntax.IsNone(operand=syntax.Path(segments=(name,))) if condition.negated == holds:
            yield name
        case syntax.Unary(op="!" | "not"):
            yield from _present(condition.operand, not holds)
        case syntax.Binary(op="&&" | "||") if (condition.op == "&&") == holds:
            yield from _present(condition.left, holds)
            yield from _present(condition.right, holds)
