"""The `Softmax` accumulator: `let mut mix = Softmax::new([m], [d]);`, `mix.add(..)`, and the reads.

Its element type is that of its first scores, which a later pass knows from the start: see Note [Blank values].
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations
from typing import cast

from tgc.dsl import ir
from tgc.dsl.checker import literals, operators, terms
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import borrows, names, shapes
from tgc.dsl.checker.errors import softmax as errors
from tgc.dsl.checker.errors.values import unsupported
from tgc.dsl.checker.resolution import plain_name
from tgc.dsl.checker.scope import Variable
from tgc.dsl.checker.tiles import axis_argument
from tgc.dsl.core.builtins import METHODS
from tgc.dsl.core.elements import FP8, REAL, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Softmax, Tile
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax

_SCORES = frozenset({Prim.F32, Prim.F64})
_Axes = list[tuple[Symbol, Span]]


def is_constructor(cx: Context, callee: syntax.Expr) -> bool:
    if not isinstance(callee, syntax.Path) or len(callee.segments) != 2:
        return False
    return callee.segments[0].text == "Softmax" and not cx.scopes.lookup("Softmax")


def new(cx: Context, pattern: syntax.Pattern, node: syntax.Call) -> None:
    assert isinstance(node.callee, syntax.Path)
    if node.callee.segments[1].text != "new":
        raise errors.unknown_constructor(node.callee.segments[1])
    if not isinstance(pattern, syntax.NamePattern):
        raise errors.unnamed(node.span)
    call = Invocation(syntax.Name(node.callee.span, "Softmax::new"), node.args, node.span, node.callee.generics)
    (rows,), options = call.take_with(["rows"], ["values", "scale"])
    cx.on_device("making a `Softmax`", call.span)
    row_axes, value_axes = _axes(cx, rows), _axes(cx, options["values"]) if "values" in options else None
    elem = cx.inference.decisions.get(pattern, Prim.F32)
    type = _type(elem, row_axes, value_axes)
    scale = cx.attempt(cx.expect, options["scale"], Tile(elem)) if "scale" in options else None
    variable = cx.declare(pattern.name, type, mutable=pattern.mutable)
    variable.blank = None if pattern in cx.inference.decisions else pattern
    cx.emit(ir.NewSoftmax(variable.symbol, type, scale, span=call.span))


def _type(elem: Elem, rows: _Axes, values: _Axes | None) -> Softmax:
    terms.distinct_axes(rows + (values or []))
    return Softmax(elem, terms.distinct_axes(rows), None if values is None else terms.distinct_axes(values))


def parameter_type(cx: Context, param: syntax.Param) -> Softmax | None:
    """Of `mix: &mut Softmax<[m], [d], f32>`. The element type may be left out."""
    match param.type:
        case syntax.TermReference(mutable=True, target=syntax.TermName(segments=(name,), args=args)) if (
            name.text == "Softmax" and not cx.scopes.lookup(name.text)
        ):
            given = [arg.value for arg in args or ()]
        case _:
            return None
    lists = [terms.listed_axes(cx, term.extents) for term in given if isinstance(term, syntax.TermShape)]
    rest = given[len(lists) :]
    if len(lists) not in (1, 2) or len(rest) > 1 or param.mutable or param.default:
        raise errors.misplaced_softmax(param.type.span)
    elem = terms.element_of(cx, rest[0]) if rest else Prim.F32
    if not possible(elem) <= _SCORES:
        raise unsupported("a `Softmax`", elem, _SCORES, rest[0].span)
    return _type(elem, lists[0], lists[1] if lists[1:] else None)


def lent(cx: Context, node: syntax.Expr) -> ir.Expr:
    """The argument `&mut mix`, or the bare name of a parameter."""
    name = node.operand if isinstance(node, syntax.Unary) and node.op == "&mut" else node
    variable = named_by(cx, name)
    if variable is None or (name is node and variable.symbol not in cx.parameters):
        raise errors.not_lent(node.span if variable else cx.infer(name).span)
    cx.mentions[name.span] = variable
    _require_mutable(variable, name.span)
    return ir.Var(variable.symbol, type=variable.type, span=node.span)


def require_distinct(args: Iterable[ir.Expr]) -> None:
    mixes = [arg for arg in args if isinstance(arg, ir.Var) and isinstance(arg.type, Softmax)]
    for first, second in combinations(mixes, 2):
        if first.symbol is second.symbol:
            raise errors.lent_twice(first.symbol, first.span, second.span)


def passed_as(cx: Context, mix: ir.Expr, wanted: Softmax) -> ir.Expr:
    """A helper's parameter decides the element type, as an `add` would."""
    assert isinstance(mix, ir.Var)
    _decide(cx, cx.variables[mix.symbol], wanted.elem)
    return replace(mix, type=cx.variables[mix.symbol].type)


def _require_mutable(variable: Variable, span: Span) -> None:
    if not variable.mutable:
        variable.mutable = True  # Later uses have the same cause.
        raise borrows.immutable(variable, span, "add to")


def _decide(cx: Context, variable: Variable, elem: Elem) -> None:
    if variable.blank and isinstance(variable.type, Softmax):
        cx.inference.decisions[variable.blank] = elem
        cx.inference.changed |= elem != variable.type.elem
        variable.type, variable.blank = replace(variable.type, elem=elem), None


def _axes(cx: Context, node: syntax.Expr) -> _Axes:
    if not isinstance(node, syntax.Array):
        raise shapes.not_a_list(node.span, "axes", "Softmax::new([m], [d])")
    axes = []
    for entry in node.items:
        if isinstance(entry, syntax.Pack):
            raise shapes.misplaced_pack(entry.span)
        axes.append((axis_argument(cx, entry), entry.span))
    return axes


def named_by(cx: Context, node: syntax.Expr) -> Variable | None:
    variable = cx.scopes.local(plain_name(node) or "")
    return variable if isinstance(variable, Variable) and isinstance(variable.type, Softmax) else None


def method(cx: Context, variable: Variable, at: Span, call: Invocation) -> ir.Expr:
    type, name = variable.type, call.name.text
    assert isinstance(type, Softmax)
    cx.mentions[at] = variable
    if name not in METHODS[Softmax]:
        raise names.unknown_member(call.name, type, list(METHODS[Softmax]))
    if name == "add":
        _require_mutable(variable, at)
        return build.statements((_add(cx, variable, call),), call.span)
    call.take()
    if name == "mean" and type.values is None:
        raise errors.has_no_values(variable.symbol, call.span)
    return build.softmax_read(cast(ir.SoftmaxQuery, name), variable.symbol, type, call.span)


def _add(cx: Context, variable: Variable, call: Invocation) -> ir.Stmt:
    type, symbol = variable.type, variable.symbol
    assert isinstance(type, Softmax)
    (along, given), options = call.take_with(["axis", "scores"], ["values", "only", "factor"])
    if cx.guards:
        raise errors.under_tile_condition(call.span, cx.guards[-1].span)
    axis = axis_argument(cx, along)
    if axis in type.axes:
        raise errors.own_axis(symbol, axis, along.span)
    scores = cx.infer(given, Tile(type.elem) if literals.flexibility(cx, given) else None)
    _decide(cx, variable, operators.require_among(cx, scores, _SCORES, "a score"))
    type = variable.type
    assert isinstance(type, Softmax)

    def within(value: ir.Expr, role: str, allowed: frozenset[Symbol]) -> ir.Expr:
        if not value.axes <= allowed:
            raise errors.extra_axes(symbol, role, value, allowed)
        return value

    lanes = type.rows | {axis}
    scores = cx.coerce(within(scores, "scores", lanes), Tile(type.elem, lanes))
    values = only = factor = None
    if type.values is None and (unwanted := options.get("values") or options.get("factor")):
        raise errors.has_no_values(symbol, unwanted.span)
    if type.values is not None:
        if "values" not in options:
            raise errors.needs_values(symbol, call.span)
        values = within(cx.infer(options["values"]), "values", lanes | type.values)
        operators.require_among(cx, values, REAL | FP8, "a mean")
        for missing in sorted((type.values | {axis}) - values.axes):
            raise shapes.missing_axis(values, missing, values.span)
    if "only" in options:
        only = within(operators.condition(cx, options["only"]), "only", lanes)
    if "factor" in options:
        factor = within(cx.infer(options["factor"], Tile(type.elem)), "factor", lanes)
        factor = cx.coerce(factor, Tile(type.elem, factor.axes))
    return ir.SoftmaxAdd(symbol, axis, scores, values, only, factor, span=call.span)
