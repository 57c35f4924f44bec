"""`let`, assignments, jumps and the other statements that hold no loop."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tgc.dsl import ir
from tgc.dsl.checker import (
    access,
    constants,
    control,
    literals,
    macros,
    operators,
    ownership,
    patterns,
    sizes,
    softmax,
    terms,
)
from tgc.dsl.checker.context import AxisInfo, Context
from tgc.dsl.checker.errors import Rejected, borrows, calls, flow, mark, names
from tgc.dsl.checker.errors.softmax import not_a_value
from tgc.dsl.checker.names import resolve
from tgc.dsl.checker.scope import POISON, Constant, Variable
from tgc.dsl.checker.structure import borrows as held_by
from tgc.dsl.checker.structure import is_numeric
from tgc.dsl.checker.tiles import axis_argument
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, USIZE, Axis, Borrow, Plain, Softmax, Tensor, Tile, Tuple, Type
from tgc.dsl.ir import build
from tgc.grammar import Label, Span, syntax


def let(cx: Context, node: syntax.Let) -> None:
    declared = None
    try:
        patterns.require_distinct(node.pattern)
        declared = cx.type_of(node.type) if node.type else None
        _let(cx, node, declared)
    except Rejected:
        patterns.poison(cx, node.pattern)
        if declared and is_numeric(declared) and isinstance(node.pattern, syntax.NamePattern):
            cx.declare(node.pattern.name, declared, mutable=node.pattern.mutable)
        raise


def _let(cx: Context, node: syntax.Let, declared: Type | None) -> None:
    if node.value is None:
        raise flow.no_initial_value(node.span)
    if node.type and declared:
        for extent in terms.extents_in(declared, node.type.span):
            sizes.require_divisors(cx, extent.size, node.type.span)
        value = cx.expect(node.value, declared, Label(node.type.span, "declared here"))
        patterns.bind(cx, node.pattern, value, declared)
        return
    if isinstance(node.value, syntax.Call) and softmax.is_constructor(cx, node.value.callee):
        softmax.new(cx, node.pattern, node.value)
        return
    pairs = list(_paired(node.pattern, node.value))
    calls_made = [(p, v) for p, v in pairs if isinstance(p, syntax.NamePattern) and isinstance(v, syntax.Call)]
    axes = [(leaf, call) for leaf, call in calls_made if _makes_axis(cx, call)]
    if not axes:
        _let_values(cx, node.pattern, node.value)
        return
    # Each part of the value is read before any name is bound.
    sources = [_axis_source(cx, call) for _, call in axes]
    if others := [pair for pair in pairs if pair not in axes]:
        items, values = zip(*others, strict=True)
        _let_values(cx, syntax.TuplePattern(node.pattern.span, items), syntax.Tuple(node.value.span, values))
    for (leaf, call), source in zip(axes, sources, strict=True):
        _let_axis(cx, leaf, source, call.span)


def _paired(pattern: syntax.Pattern, value: syntax.Expr) -> Iterator[tuple[syntax.Pattern, syntax.Expr]]:
    """Takes both apart, as far as they are tuples of one length."""
    match pattern, value:
        case syntax.TuplePattern(items=items), syntax.Tuple(items=values) if len(items) == len(values):
            for item, part in zip(items, values, strict=True):
                yield from _paired(item, part)
        case _:
            yield pattern, value


def _let_values(cx: Context, pattern: syntax.Pattern, value: syntax.Expr) -> None:
    waiting, blank = patterns.undecided(cx, pattern, value), patterns.blank(cx, pattern, value)
    hint = patterns.decided_hint(cx, pattern, blank)
    patterns.bind(cx, pattern, cx.precise(value, None if hint is Plain.INVALID else hint))
    for leaf in waiting:
        if isinstance(variable := cx.mentions[leaf.name.span], Variable) and isinstance(variable.type, Tile):
            variable.undecided = leaf
    for leaf, call in blank.items():
        cx.report(calls.unknown_element(call.callee.span.text, call.span))
        if isinstance(variable := cx.mentions[leaf.name.span], Variable):
            variable.blank = leaf


def _let_axis(cx: Context, leaf: syntax.NamePattern, source: Dim | Symbol, span: Span) -> None:
    """`let d = whole(D);` or `let j = c.twin();`"""
    if leaf.mutable:
        raise flow.mutable_axis(leaf.span)
    extent = source if isinstance(source, Dim) else cx.axes[source].extent
    axis = cx.declare(leaf.name, Axis(extent)).symbol
    if isinstance(source, Dim):
        cx.axes[axis] = AxisInfo(extent, axis)
        cx.emit(ir.Whole(axis, extent, span=span))
    else:
        cx.axes[axis] = replace(cx.axes[source], parallel=False, given=False)
        cx.emit(ir.Twin(axis, source, span=span))


def _makes_axis(cx: Context, call: syntax.Call) -> bool:
    match call.callee, call.args:
        case syntax.Path(segments=(syntax.Name(text="whole"),), generics=None), [syntax.Argument(name=None)]:
            return cx.scopes.items.lookup("whole") is None
        case syntax.Member(name=syntax.Name(text="twin"), generics=None), []:
            return True
    return False


def _axis_source(cx: Context, call: syntax.Call) -> Dim | Symbol:
    cx.on_device("making an axis", call.span)
    if isinstance(call.callee, syntax.Member):
        return axis_argument(cx, call.callee.base)
    return sizes.dimension(cx, call.args[0].value)


def constant(cx: Context, node: syntax.Const) -> None:
    value = cx.attempt(constants.item, cx, node)
    cx.bind(node.name, Constant(value, node.name.span) if value else POISON)


def assign(cx: Context, node: syntax.Assign) -> None:
    match node.target:
        case syntax.Index() as target:
            access.store(cx, node, target)
        case syntax.Path(segments=(name,), generics=None):
            variable = cx.attempt(_assignable, cx, name)
            if variable is None:
                if not literals.flexibility(cx, node.value):
                    cx.infer(node.value)
                raise Rejected
            _assign(cx, node, variable)
        case syntax.Tuple(items=items) if node.op is None:
            _assign_each(cx, node, items)
        case _:
            raise flow.not_assignable(node.target.span)


def _assignable(cx: Context, name: syntax.Name) -> Variable:
    variable = resolve(cx, name, "variable")
    if not isinstance(variable, Variable):
        raise names.wrong_kind(name.span, "a `let mut` variable", variable)
    if isinstance(variable.type, Softmax):
        raise not_a_value(variable.symbol, name.span)
    kernel = cx.kernel
    if kernel and variable.loops <= cx.loops.index(kernel):
        raise borrows.outer_variable(variable, name.span, kernel.span)
    if not variable.mutable:
        # Later assignments have the same cause.
        variable.mutable = not isinstance(variable.type, Axis)
        raise borrows.immutable(variable, name.span, "assign to")
    if Borrow.MUTABLE in held_by(variable.type):
        raise borrows.mutable_borrow_assigned(variable, name.span)
    return variable


def _assign(cx: Context, node: syntax.Assign, variable: Variable) -> None:
    span = node.target.span
    literals.decide_by_write(cx, node.target, node.value)
    hint = None if variable.undecided else variable.type
    if node.op and not variable.undecided:
        value = operators.right_operand(cx, node.op, ir.Var(variable.symbol, type=variable.type, span=span), node.value)
    else:
        firm = not literals.flexibility(cx, node.value)
        value = cx.infer(node.value, hint)
        if firm and node.op not in ("<<", ">>"):
            literals.decide(cx, variable, value.type)
    if node.op:
        value = operators.apply(cx, node.op, ir.Var(variable.symbol, type=variable.type, span=span), value, node.span)
    _emit_assignment(cx, variable, value, span, node.span)


def _emit_assignment(cx: Context, variable: Variable, value: ir.Expr, target: Span, span: Span) -> None:
    symbol, type = variable.symbol, variable.type
    value = cx.coerce(value, type, Label(variable.origin, f"`{symbol.name}` keeps the type that it has here"))
    for part in type.items if isinstance(type, Tuple) else (type,):
        axes = part.axes if isinstance(part, Tile) else frozenset()
        control.require_guard_axes(cx, axes, f"`{symbol.name}`", target, variable.guards)
    if held := held_by(type):
        before = cx.loans.lineage(symbol)
        ownership.hold(cx, symbol, value, type)
        gained = (held_by(cx.variables[lender].type) for lender in cx.loans.lineage(symbol) - before)
        if len(cx.loops) > variable.loops and held != {Borrow.OWNED} and any(each - {Borrow.SHARED} for each in gained):
            raise borrows.borrow_outlives_turn(variable, value.span)
        if len(cx.loops) > variable.loops and held != {Borrow.OWNED}:
            # What it borrows from may borrow something else by the next turn.
            cx.loans.foreign.add(symbol)
    cx.emit(ir.Assign(symbol, value, span=span))


def _assign_each(cx: Context, node: syntax.Assign, targets: tuple[syntax.Expr, ...]) -> None:
    """`(a, b) = (b, a + b);` or `(x[i], x[j]) = (x[j], x[i]);`. As in Rust, the value comes first, then each place."""
    for target, item in zip(targets, node.value.items if isinstance(node.value, syntax.Tuple) else (), strict=False):
        if isinstance(target, syntax.Index):
            literals.decide_by_write(cx, target.base, item)
    places = [_place(cx, target) for target in targets]
    hints = (Plain.INVALID if isinstance(each, Variable) and each.undecided else _type_of(each) for each in places)
    value = cx.infer(node.value, Tuple(tuple(hints)))
    for place, type in zip(places, value.type.items if isinstance(value.type, Tuple) else (), strict=False):
        if isinstance(place, Variable) and type != USIZE:
            literals.decide(cx, place, type)
    whole = ownership.temporary(cx, cx.coerce(value, Tuple(tuple(map(_type_of, places)))))
    for position, (place, target) in enumerate(zip(places, targets, strict=True)):
        field = ir.Field(whole, position, type=_type_of(place), span=node.value.span)
        if isinstance(place, Variable):
            _emit_assignment(cx, place, field, target.span, node.span)
        else:
            access.emit_store(cx, place, field, node.span)


def _place(cx: Context, target: syntax.Expr) -> Variable | ir.Access:
    match target:
        case syntax.Index():
            return access.written(cx, target)
        case syntax.Path(segments=(name,)):
            return _assignable(cx, name)
    raise flow.not_assignable(target.span)


def _type_of(place: Variable | ir.Access) -> Type:
    return place.type if isinstance(place, Variable) else Tile(place.tensor.elem, place.axes)


def expression(cx: Context, node: syntax.ExprStatement) -> bool:
    value = cx.infer(node.value)
    if not node.terminated:
        control.require_unit(value)
    cx.pending += control.effects(value)
    macros.learn(cx, value)
    return value.type is Plain.NEVER


def give_result(cx: Context, node: syntax.Expr | None, span: Span) -> None:
    """Emits a `return`, or the end of a body."""
    if kernel := cx.kernel:
        raise flow.leaves_kernel("return", span, kernel.span)
    if cx.result is None:
        if node and not literals.flexibility(cx, node):
            cx.infer(node)
        raise Rejected
    because = mark(cx.result_span, "the result's type is declared here")
    value = cx.infer(node, cx.result) if node else build.unit(span)
    if value.type in (UNIT, Plain.NEVER) and (cx.result == UNIT or value.type is Plain.NEVER):
        cx.pending += control.effects(value)
        if value.type is Plain.NEVER:
            return
        value = build.unit(span)
    value = cx.coerce(_adopted(cx, value, cx.result), cx.result, because)
    ownership.transfer(cx, [(value, cx.result)])
    cx.emit(ir.Return(value, span=span))


def _adopted(cx: Context, value: ir.Expr, wanted: Type) -> ir.Expr:
    """A view of a tensor that ends with the function is as good as an owned tensor."""
    if isinstance(value, ir.Tuple) and isinstance(wanted, Tuple) and len(value.items) == len(wanted.items):
        return build.tuple_of(map(partial(_adopted, cx), value.items, wanted.items), value.span)
    match value.type:
        case Tensor(borrow=Borrow.SHARED) as view if ownership.may_pass_for_owned(cx, value):
            return replace(value, type=replace(view, borrow=Borrow.OWNED))
    return value


def jump(cx: Context, node: syntax.Break | syntax.Continue) -> None:
    breaks = isinstance(node, syntax.Break)
    if not cx.loops:
        raise flow.outside_loop("break" if breaks else "continue", node.span)
    loop = cx.loops[-1]
    if breaks and loop.parallel:
        raise flow.leaves_kernel("break", node.span, loop.span)
    if breaks and loop.variables > 1:
        raise flow.ambiguous_break(node.span, loop.span)
    (loop.breaks if breaks else loop.continues).append(dict(cx.loans.invalid))
    cx.emit(ir.Break(span=node.span) if breaks else ir.Continue(span=node.span))
