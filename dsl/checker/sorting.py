"""`sort`, `argsort`, `topk` and `gather`. Sorted values are a gather by the positions that `argsort` gives."""

from tgc.dsl import ir
from tgc.dsl.checker import constants, operators, ownership, sizes, tiles
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import flow, shapes
from tgc.dsl.checker.scope import Obligation
from tgc.dsl.checker.structure import is_trivial
from tgc.dsl.core.elements import INTEGRAL, Prim
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, Tile
from tgc.dsl.ir import build
from tgc.grammar import Span


def argsort(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    axis, descending = _arguments(cx, value, call)
    return _positions(value, axis, axis, descending, call.span)


def sort(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    with cx.block() as before:
        value = value if is_trivial(value) else ownership.temporary(cx, value, "unsorted")
        axis, descending = _arguments(cx, value, call)
    positions = _positions(value, axis, axis, descending, call.span)
    return build.block(before, _gathered(value, axis, positions, call.span, proven=True), call.span)


def topk(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    _require_unguarded(cx, call)
    (source, target), span = call.take("axis", "along"), call.span
    axis, along = tiles.own_axis(cx, value, source), tiles.axis_argument(cx, target)
    if along in value.axes - {axis}:
        raise shapes.repeated_axis(along, target.span, value.span)
    claim = Claim(cx.axes[along].extent, "<=", cx.axes[axis].extent)
    sizes.require(cx, Obligation(claim, f"`topk` takes no more elements than `{axis.name}` has", span))
    with cx.block() as before:
        value = value if is_trivial(value) else ownership.temporary(cx, value, "unsorted")
        positions = ownership.temporary(cx, _positions(value, axis, along, build.boolean(True, span), span), "top")
    values = _gathered(value, axis, positions, span, proven=True)
    return build.block(before, build.tuple_of((values, positions), span), span)


def gather(cx: Context, value: ir.Expr, call: Invocation) -> ir.Expr:
    _require_unguarded(cx, call)
    node, wanted = call.take("axis", "positions")
    axis, positions = tiles.own_axis(cx, value, node), cx.infer(wanted)
    operators.require_among(cx, positions, INTEGRAL, "a position")
    if not positions.axes:
        type = Tile(value.elem, value.axes - {axis})
        return ir.At(value, axis, operators.as_position(cx, positions), type=type, span=call.span)
    return _gathered(value, axis, operators.converted(cx, positions, Prim.USIZE, positions.span), call.span)


def _arguments(cx: Context, value: ir.Expr, call: Invocation) -> tuple[Symbol, ir.Expr]:
    _require_unguarded(cx, call)
    (node,), options = call.take_with(["axis"], ["descending"])
    axis = tiles.own_axis(cx, value, node)
    descending = cx.expect(options["descending"], BOOL) if options else build.boolean(False, call.span)
    constants.require(cx, descending, "`descending`")
    return axis, descending


def _require_unguarded(cx: Context, call: Invocation) -> None:
    if cx.guards:
        what = "`.gather`" if call.name.text == "gather" else "a sort"
        raise flow.under_tile_condition(what, call.span, cx.guards[-1].span, cx.guards[-1].axes)


def _positions(value: ir.Expr, axis: Symbol, along: Symbol, descending: ir.Expr, span: Span) -> ir.Expr:
    return ir.Argsort(value, axis, along, descending, type=Tile(Prim.USIZE, value.axes - {axis} | {along}), span=span)


def _gathered(value: ir.Expr, axis: Symbol, positions: ir.Expr, span: Span, proven: bool = False) -> ir.Expr:
    type = Tile(value.elem, value.axes - {axis} | positions.axes)
    return ir.Gather(value, axis, positions, proven, type=type, span=span)


METHODS = {"sort": sort, "argsort": argsort, "topk": topk, "gather": gather}
