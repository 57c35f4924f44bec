"""Reads the derivatives that the rows of the builtins spell in tg, and has those of the operators."""

from functools import cache

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.graph import Value, make
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.dsl.core.elements import Elem, acc
from tgc.grammar import Source, parse, syntax
from tgc.grammar.diagnostics import InternalError

_OPERATORS = {
    "+": ("g", "g"),
    "-": ("g", "-g"),
    "*": ("g * b", "g * a"),
    "/": ("g / b", "-(g * out / b)"),
    "%": ("g", "-(g * round((a - out) / b))"),
    "neg": ("-g",),
}
FLAT = frozenset(name for name, row in ELEMENTWISE.items() if row.slopes == ())
"""The builtins through which no gradient passes."""


def is_elementwise(node: Value) -> bool:
    return node.op == "apply" or node.op in _OPERATORS


def slope(node: Value, at: int, gradient: Value) -> Value:
    """The gradient of operand number `at`, given that of `node`. It is computed in the accumulator's type."""
    row = ELEMENTWISE[node.detail] if node.op == "apply" else None
    slopes, params = (row.slopes, row.params) if row else (_OPERATORS[node.op], ("a", "b"))
    if slopes is None:
        raise NoDerivative(f"`{node.detail}`", node.span)
    elem = acc(node.elem)
    args = tuple(algebra.cast(arg, elem) for arg in node.args)
    out = node if elem == node.elem else make(node.op, args, node.detail, elem)
    return _value(_parsed(slopes[at]), {**dict(zip(params, args, strict=False)), "out": out, "g": gradient}, elem)


@cache
def _parsed(text: str) -> syntax.Expr:
    tree, mistakes = parse(Source("slope", f"const SLOPE: f32 = {text};"))
    [item] = tree.items
    assert isinstance(item, syntax.Const) and not mistakes
    return item.value


def _value(node: object, names: dict[str, Value], elem: Elem) -> Value:
    def of(part: object) -> Value:
        return _value(part, names, elem)

    match node:
        case syntax.FloatLiteral(value=number):
            return algebra.const(number, elem)
        case syntax.Path(segments=(name,)):
            return names[name.text]
        case syntax.Unary(op="-", operand=operand):
            return algebra.neg(of(operand))
        case syntax.Binary(op=op, left=left, right=right):
            return algebra.binary({"&&": "&", "||": "|"}.get(op, op), of(left), of(right))
        case syntax.Call(callee=syntax.Path(segments=(name,)), args=args):
            return algebra.apply(name.text, *(of(arg.value) for arg in args))
        case syntax.If(condition=condition, then=then, otherwise=otherwise):
            return algebra.select(of(condition), of(then), of(otherwise))
        case syntax.Block(tail=tail):
            return of(tail)
    raise InternalError(f"a slope holds {node}")
