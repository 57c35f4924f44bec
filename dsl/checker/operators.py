"""Operators and casts. Operands agree in element type, and an operation must exist for each instance of a generic."""

from collections.abc import Iterable, Sequence

from tgc.dsl import ir
from tgc.dsl.checker import literals, ownership, sizes, terms
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import flow, values
from tgc.dsl.checker.literals import Flex
from tgc.dsl.checker.structure import borrowed, borrows
from tgc.dsl.core.dims import combine, dim
from tgc.dsl.core.elements import INTEGRAL, NUMBER, UNSIGNED, Elem, Prim, possible
from tgc.dsl.core.types import BOOL, USIZE, Borrow, Option, Plain, Tile, Type
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import OPERATIONS, as_dim
from tgc.grammar import Span, syntax

_BITS = INTEGRAL | {Prim.BOOL}
_DOMAINS = {"&": _BITS, "|": _BITS, "^": _BITS, "<<": INTEGRAL, ">>": INTEGRAL} | dict.fromkeys(
    ("==", "!="), NUMBER | _BITS
)


def element(value: ir.Expr) -> Elem:
    if not isinstance(value.type, Tile):
        raise values.not_a_number(value)
    return value.type.elem


def elementwise(elem: Elem, operands: Iterable[ir.Expr]) -> Type:
    return Tile(elem, frozenset().union(*(operand.axes for operand in operands)))


def require_among(cx: Context, value: ir.Expr, among: frozenset[Prim], what: str) -> Elem:
    elem = cx.element(value)
    if not possible(elem) <= among and not cx.admits(elem, among, what, value.span):
        raise values.unsupported(what, elem, among, value.span)
    return elem


def operands(cx: Context, nodes: Sequence[syntax.Expr], hint: Type | None) -> list[ir.Expr]:
    """Checks values that should agree in element type. Those that have a type of their own lend it to the literals."""
    flexes = [literals.flexibility(cx, node) for node in nodes]
    firm = {node: cx.infer(node) for node, flex in zip(nodes, flexes, strict=True) if not flex}
    for value in firm.values():
        hint = value.type if isinstance(value.type, Plain | Option) else Tile(cx.element(value))
        break
    if not firm and Flex.FLOAT in flexes and not literals.is_float_hint(hint):
        hint = Tile(Prim.F32)
    return [firm.get(node) or cx.infer(node, hint) for node in nodes]


def common_element(cx: Context, arguments: Sequence[ir.Expr], among: frozenset[Prim], what: str) -> Elem:
    first, *others = arguments
    for other in others:
        a, b = cx.element(first), cx.element(other)
        if a != b and not cx.reconciles(a, b, what, other.span):
            raise values.mixed_types(what, first, a, other, b)
    return require_among(cx, first, among, what)


def unary(cx: Context, node: syntax.Unary, hint: Type | None) -> ir.Expr:
    if node.op == "-" and isinstance(node.operand, syntax.IntLiteral | syntax.FloatLiteral):
        return literals.number(node.operand, hint, node.span, -1)
    value = cx.infer(node.operand, hint)
    if node.op in ("&", "&mut"):
        return _borrow(cx, value, node)
    if node.op != "-":
        elem = require_among(cx, value, _BITS if node.op == "!" else frozenset({Prim.BOOL}), f"`{node.op}`")
        return ir.Unary("!", value, type=cx.elementwise(elem, [value]), span=node.span)
    signed = NUMBER - UNSIGNED if possible(cx.element(value)) <= UNSIGNED else NUMBER
    elem = require_among(cx, value, signed, "negation")
    zero = ir.Const(0, type=value.type, span=node.span)
    return fold("-", zero, value, node.span) or ir.Unary("-", value, type=cx.elementwise(elem, [value]), span=node.span)


def _borrow(cx: Context, value: ir.Expr, node: syntax.Unary) -> ir.Expr:
    if not borrows(value.type):
        raise values.not_borrowable(value.type, node.span)
    if node.op == "&mut":
        return ownership.lent_for_writing(cx, value)
    return ownership.retyped(cx, value, borrowed(value.type, Borrow.SHARED))


def binary(cx: Context, node: syntax.Binary, op: ir.BinaryOp, hint: Type | None) -> ir.Expr:
    if op in ("<<", ">>"):
        left = cx.infer(node.left, None if literals.is_float_hint(hint) else hint)
        return apply(cx, op, left, right_operand(cx, op, left, node.right), node.span)
    # `7 / 2` is a division of integers, whatever surrounds it.
    whole = op in ("/", "%") and literals.is_float_hint(hint) and literals.flexibility(cx, node) is Flex.INTEGER
    left, right = operands(cx, (node.left, node.right), None if whole or op in ir.COMPARISONS else hint)
    return apply(cx, op, left, right, node.span)


def right_operand(cx: Context, op: ir.BinaryOp, left: ir.Expr, node: syntax.Expr) -> ir.Expr:
    shifts = op in ("<<", ">>") and not isinstance(node, syntax.IntLiteral)
    return cx.infer(node, None if shifts else Tile(cx.element(left)))


def apply(cx: Context, op: ir.BinaryOp, left: ir.Expr, right: ir.Expr, span: Span) -> ir.Expr:
    if op in ("==", "!=") and left.type in (Plain.DTYPE, Plain.STR):
        return ir.Binary(op, left, cx.coerce(right, left.type), type=BOOL, span=span)
    among, what = _DOMAINS.get(op, NUMBER), f"`{op}`"
    if op in ("<<", ">>"):
        elem = require_among(cx, left, among, what)
        require_among(cx, right, among, what)
        width = max(prim.bits for prim in possible(elem))
        if isinstance(right, ir.Const) and right.value not in range(width):
            raise values.oversized_shift(right, elem)
    else:
        elem = common_element(cx, (left, right), among, what)
    type = cx.elementwise(Prim.BOOL if op in ir.COMPARISONS else elem, (left, right))
    return fold(op, left, right, span) or ir.Binary(op, left, right, type=type, span=span)


def fold(op: str, left: ir.Expr, right: ir.Expr, span: Span) -> ir.Expr | None:
    """The result for two integer constants, or for two dimensions if it always exists."""
    if not isinstance(left.type, Tile) or not possible(left.type.elem) <= INTEGRAL:
        return None
    if op in ("/", "%", "cdiv") and isinstance(right, ir.Const) and right.value == 0:
        raise values.division_by_zero(right.span)
    match left, right, left.type.elem:
        case ir.Const(int(a)), ir.Const(int(b)), Prim() as prim if op in OPERATIONS and op not in ir.COMPARISONS:
            return ir.Const(prim.wrapped(OPERATIONS[op](a, b)), type=left.type, span=span)
        case ir.Size() | ir.Const(), ir.Size() | ir.Const(), Prim.USIZE:
            x, y = as_dim(left, dim), as_dim(right, dim)
            size = x and y and combine(op, x, y)
            if size and not any(size.divisors()):
                return sizes.size_value(size, span)
    return None


def cast(cx: Context, node: syntax.Cast) -> ir.Expr:
    elem = terms.element_of(cx, node.target)
    # A literal that its default type would round or refuse is read as the target type.
    if literals.flexibility(cx, node.operand) is Flex.FLOAT:
        hint = Tile(Prim.F64) if possible(elem) <= INTEGRAL | {Prim.F64} else None
    else:
        hint = Tile(elem) if isinstance(node.operand, syntax.IntLiteral) and elem is Prim.U64 else None
    return converted(cx, cx.infer(node.operand, hint), elem, node.span)


def converted(cx: Context, value: ir.Expr, elem: Elem, span: Span) -> ir.Expr:
    if cx.element(value) == elem:
        return value
    match value, elem:
        case ir.Const(int(number)), Prim() as prim if prim in INTEGRAL and possible(value.elem) <= _BITS:
            return ir.Const(prim.wrapped(number), type=Tile(prim), span=span)
    return ir.Cast(value, type=cx.elementwise(elem, [value]), span=span)


def condition(cx: Context, node: syntax.Expr) -> ir.Expr:
    """A `bool`, with any axes."""
    value = cx.infer(node)
    if value.type in (Plain.DTYPE, Plain.STR) or isinstance(value.type, Option) or cx.element(value) is not Prim.BOOL:
        raise flow.not_a_condition(value)
    return value


def is_some(cx: Context, option: ir.Expr, span: Span, holds: bool = True) -> ir.Expr:
    if not isinstance(option.type, Option):
        raise values.not_an_option(option)
    test = ir.IsSome(option, type=BOOL, span=span)
    return test if holds else build.negated(test)


def integer_scalar(cx: Context, node: syntax.Expr) -> ir.Expr:
    """A scalar of any integer type, as a `usize`."""
    return as_position(cx, cx.infer(node))


def as_position(cx: Context, value: ir.Expr) -> ir.Expr:
    require_among(cx, value, INTEGRAL, "a position")
    return cx.coerce(converted(cx, value, Prim.USIZE, value.span), USIZE)
