"""The operations that name an axis: reductions, `cumsum`, `dot`, `at`, `rename`, and an axis's own methods."""

from dataclasses import replace
from functools import reduce
from typing import cast

from tgc.dsl import ir
from tgc.dsl.checker import constants, operators, sizes
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import calls, flow, names, shapes, values
from tgc.dsl.core.builtins import FUNCTIONS, METHODS, REDUCTIONS
from tgc.dsl.core.dims import operate
from tgc.dsl.core.elements import FP8, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Axis, Index, Option, Plain, Tile
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax

PRECISIONS = ("ieee", "tf32", "tf32x3")


def axis_argument(cx: Context, node: syntax.Expr) -> Symbol:
    value = cx.precise(node)
    if not isinstance(value, ir.Var) or not isinstance(value.type, Axis):
        raise shapes.not_an_axis(value)
    return value.symbol


def is_axis(cx: Context, node: syntax.Expr | syntax.Pack) -> bool:
    """Whether `node` is the name of an axis."""
    return isinstance(node, syntax.Path) and isinstance(cx.precise(node).type, Axis)


def own_axis(cx: Context, value: ir.Expr, node: syntax.Expr) -> Symbol:
    cx.element(value)
    axis = axis_argument(cx, node)
    if axis not in value.axes:
        raise shapes.missing_axis(value, axis, node.span)
    return axis


def flag(cx: Context, node: syntax.Expr | None) -> bool:
    """An option that is `true`, `false` or left out."""
    value = node and cx.expect(node, BOOL)
    if value and not isinstance(value, ir.Const):
        raise names.wrong_kind(value.span, "`true` or `false`")
    return isinstance(value, ir.Const) and bool(value.value)


def reduction(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    name = call.name.text
    cx.element(value)
    if len(call.args) != 1 or (name in ("max", "min") and not is_axis(cx, call.args[0].value)):
        raise shapes.reduction_form(name, value, call.span)
    row, axis = REDUCTIONS[name], own_axis(cx, value, *call.take("axis"))
    elem = row.result_for(operators.require_among(cx, value, row.among, f"`.{name}`"))
    return ir.Reduce(cast(ir.ReduceOp, name), value, axis, type=Tile(elem, value.axes - {axis}), span=call.span)


def cumsum(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    (node,), options = call.take_with(["axis"], ["reverse"])
    row, axis = METHODS[Tile]["cumsum"], own_axis(cx, value, node)
    elem = row.result_for(operators.require_among(cx, value, row.among, "`.cumsum`"))
    return ir.Cumsum(value, axis, flag(cx, options.get("reverse")), type=Tile(elem, value.axes), span=call.span)


def at(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    node, position = call.take("axis", "position")
    axis = own_axis(cx, value, node)
    type = Tile(value.elem, value.axes - {axis})
    index = cx.infer(position)
    if index.axes:
        raise flow.position_on_tile(index)
    return ir.At(value, axis, operators.as_position(cx, index), type=type, span=call.span)


def rename(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    _require_unguarded(cx, "`.rename`", call)
    source, target = call.take("old", "new")
    old, new = own_axis(cx, value, source), axis_argument(cx, target)
    if new in value.axes:
        raise shapes.repeated_axis(new, target.span, value.span)
    if cx.axes[old].family is not cx.axes[new].family:
        raise shapes.not_twins(old, new, target.span)
    return ir.Rename(value, old, new, type=Tile(value.elem, value.axes - {old} | {new}), span=call.span)


def axis_query(cx: Context, receiver: syntax.Expr, call: Invocation) -> ir.Expr:
    call.take()
    axis = axis_argument(cx, receiver)
    if call.name.text != "tile":
        return ir.AxisQuery("start" if call.name.text == "start" else "end", axis, type=USIZE, span=call.span)
    info = cx.axes[axis]
    if info.size is None:
        raise shapes.no_tile_number(axis, call.span)
    return ir.AxisQuery("tile", axis, type=Index(operate("cdiv", info.extent, info.size)), span=call.span)


def dot(cx: Context, call: Invocation) -> ir.Expr:
    _require_unguarded(cx, "a `dot`", call)
    nodes, options = call.take_with(["x", "y"], ["precision", "fast_accum", "over"])
    row, (left, right) = FUNCTIONS["dot"], operators.operands(cx, nodes, None)
    if not possible(cx.element(left)) | possible(cx.element(right)) <= FP8:
        operators.common_element(cx, (left, right), row.among, "`dot`")
    if "over" in options:
        over = _contracted(cx, options["over"], (left, right))
    elif len(over := tuple(left.axes & right.axes)) != 1:
        raise shapes.dot_axes(left, right, call.span)
    precision = _precision(cx, options["precision"]) if "precision" in options else None
    fast = cx.expect(options["fast_accum"], BOOL) if "fast_accum" in options else build.boolean(False, call.span)
    constants.require(cx, fast, "`fast_accum`")
    return replace(build.dot(left, right, over, precision, fast), span=call.span)


def _contracted(cx: Context, node: syntax.Expr, operands: tuple[ir.Expr, ir.Expr]) -> tuple[Symbol, ...]:
    """The axes of `over = k` or `over = [g, j]`."""
    found: dict[Symbol, Span] = {}
    for item in node.items if isinstance(node, syntax.Array) else (node,):
        if isinstance(item, syntax.Pack):
            raise shapes.misplaced_pack(item.span)
        axis, _ = (own_axis(cx, operand, item) for operand in operands)
        if axis in found:
            raise shapes.contracted_twice(axis, item.span, found[axis])
        found[axis] = item.span
    if not found:
        raise shapes.nothing_contracted(node.span)
    return tuple(found)


def _require_unguarded(cx: Context, what: str, call: Invocation) -> None:
    """This comes before the rules on axes: a read under a tile condition gains its axes, and would break those."""
    if cx.guards:
        raise flow.under_tile_condition(what, call.span, cx.guards[-1].span, cx.guards[-1].axes)


def _precision(cx: Context, node: syntax.Expr) -> ir.Expr | None:
    value, span = cx.infer(node, Option(Plain.STR)), node.span
    if value.type not in (Plain.STR, Option(Plain.STR)):
        raise values.mismatch(value, Plain.STR, None)
    constants.require(cx, value, "`precision`")
    if isinstance(value, ir.Const):
        if value.value is not None and value.value not in PRECISIONS:
            raise calls.unknown_precision(span, PRECISIONS)
        return None if value.value is None else value
    tests = [build.binary(value, "==", ir.Const(name, type=Plain.STR, span=span), span) for name in PRECISIONS]
    absent = [operators.is_some(cx, value, span, holds=False)] if isinstance(value.type, Option) else []
    known = reduce(lambda a, b: build.binary(a, "|", b, span), [*absent, *tests])
    sizes.check(cx, known, f"a precision is one of {', '.join(PRECISIONS)}", {span.text: value})
    return value
