"""Literals, and the expressions that take their type from their surroundings as literals do.

Note [Undecided integers]
`let i = 0;` makes `i` a `usize` for now. The first use that asks for an integer type decides it. If that is another
type, the function is checked again with the decision known, and the mistakes of the earlier pass are dropped.

Note [Blank values]
`let y = empty([N]);` is a mistake for now, and `y` holds f32. The first use that asks for an element type, or writes a
value that has one, decides it, and the function is checked again.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

from tgc.dsl import ir
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import names, values
from tgc.dsl.checker.scope import Variable
from tgc.dsl.checker.structure import is_integer
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.dsl.core.elements import FLOATING, PRIMS, REAL, Elem, Prim, possible
from tgc.dsl.core.types import Tensor, Tile, Type
from tgc.grammar import Span, syntax


class Flex(IntEnum):
    """How freely an expression adapts. An operation adapts as its least free operand does."""

    FIRM = 0
    FLOAT = 1
    INTEGER = 2
    ANY = 3


def flexibility(cx: Context, node: syntax.Expr | None) -> Flex:
    match node:
        case syntax.IntLiteral(suffix=None):
            return Flex.INTEGER
        case syntax.FloatLiteral(suffix=None):
            return Flex.FLOAT
        case syntax.NoneLiteral():
            return Flex.ANY
        case syntax.Path(segments=(name,)):
            binding = cx.scopes.local(name.text)
            return Flex.INTEGER if isinstance(binding, Variable) and binding.undecided else Flex.FIRM
        case syntax.Unary(op="-" | "!", operand=inner) | syntax.Binary(op="<<" | ">>", left=inner):
            return flexibility(cx, inner)
        case syntax.Binary(op="+" | "-" | "*" | "/" | "%" | "&" | "|" | "^"):
            return least(cx, (node.right, node.left))
        case syntax.Tuple() if any(flexibility(cx, item) for item in node.items):
            return Flex.ANY
        case syntax.Block():
            return flexibility(cx, node.tail)
        case syntax.If():
            return least(cx, (node.then, node.otherwise))
        case syntax.Call(callee=syntax.Member(name=syntax.Name(text="sum" | "cumsum" | "max" | "min"), base=base)):
            return flexibility(cx, base)
        case syntax.Call(callee=syntax.Path(segments=(name,), generics=None)) if not cx.scopes.lookup(name.text):
            return _of_builtin(cx, name.text, [arg.value for arg in node.args])
    return Flex.FIRM


def _of_builtin(cx: Context, name: str, args: list[syntax.Expr]) -> Flex:
    if name in ("zeros", "empty"):
        return Flex.ANY
    if name in ("full", "Some") and args:
        return flexibility(cx, args[-1])
    row = ELEMENTWISE.get(name)
    if row and row.result == "same":
        return min(least(cx, args[: len(row.params)]), Flex.FLOAT if row.among == REAL else Flex.ANY)
    return Flex.FIRM


def least(cx: Context, nodes: Sequence[syntax.Expr | None]) -> Flex:
    flex = Flex.ANY
    for node in nodes:
        flex = flex and min(flex, flexibility(cx, node))
    return flex


def hinted_element(hint: Type | None) -> Elem | None:
    return hint.elem if isinstance(hint, Tile | Tensor) else None


def is_float_hint(hint: Type | None) -> bool:
    return isinstance(hint, Tile) and possible(hint.elem) <= FLOATING


def number(node: syntax.IntLiteral | syntax.FloatLiteral, hint: Type | None, span: Span, sign: int = 1) -> ir.Expr:
    """The literal times `sign`. With no hint that suits it, it is a `usize` or an `f32`."""
    value, integer = node.value * sign, isinstance(node, syntax.IntLiteral)
    elem = hinted_element(hint)
    if node.suffix:
        elem = PRIMS.get(node.suffix)
        if elem is None or elem is Prim.BOOL or not (integer or elem in FLOATING):
            raise names.unknown_suffix(node.suffix, span)
    elif elem is None or elem is Prim.BOOL or not (integer or possible(elem) <= FLOATING):
        elem = Prim.USIZE if integer else Prim.F32
    for prim in Prim:
        if prim in possible(elem) and not prim.holds(value):
            raise values.literal_out_of_range(span, elem, prim)
    return ir.Const(value, type=Tile(elem), span=span)


def decide_by_write(cx: Context, target: syntax.Expr, value: syntax.Expr) -> None:
    """If `target` names a blank variable, gives it the element type of `value`."""
    variable = cx.scopes.local(target.segments[0].text) if isinstance(target, syntax.Path) else None
    if isinstance(variable, Variable) and variable.blank and not flexibility(cx, value):
        decide(cx, variable, cx.infer(value).type)


def decide(cx: Context, variable: Variable, hint: Type | None) -> None:
    """Gives an undecided or blank variable the type that this use asks for."""
    if variable.blank and isinstance(hint, Tile | Tensor) and isinstance(variable.type, Tile | Tensor):
        cx.inference.decisions[variable.blank], cx.inference.changed = hint.elem, True
        variable.type, variable.blank = replace(variable.type, elem=hint.elem), None
    if variable.undecided and isinstance(hint, Tile) and is_integer(hint.elem) and isinstance(variable.type, Tile):
        cx.inference.decisions[variable.undecided] = hint.elem
        cx.inference.changed |= hint.elem != variable.type.elem
        variable.type, variable.undecided = Tile(hint.elem, variable.type.axes), None
