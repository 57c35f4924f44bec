"""Branches, assignments and Triton's ranges in pointer kernels.

An assignment under an `if` on constants may change a variable's element type. The variable then goes on under a new
symbol, so that each symbol of the IR keeps one type. See Note [Deferred types].
"""

from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.checker import control, loops, operators, ownership, patterns, statements
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.context import Loop
from tgc.dsl.checker.errors import Rejected, flow, values
from tgc.dsl.checker.scope import Variable
from tgc.dsl.checker.structure import is_numeric
from tgc.dsl.core.elements import INTEGRAL
from tgc.dsl.core.types import BOOL, UNIT, USIZE, Block, Option, Plain, Pointers, Tile, Tuple, Type
from tgc.dsl.ir import build
from tgc.dsl.pointers import conditions, errors, memory, shapes
from tgc.dsl.pointers.context import KernelContext
from tgc.dsl.pointers.shapes import shape_of
from tgc.grammar import Label, Span, syntax

_RANGE_OPTIONS = {
    **dict.fromkeys(("num_stages", "loop_unroll_factor"), USIZE),
    **dict.fromkeys(("disallow_acc_multi_buffer", "flatten", "disable_licm"), BOOL),
}


@dataclass(frozen=True, slots=True)
class _Arm:
    value: ir.Expr
    variables: dict[Variable, ir.Var]
    """Each mutable variable, as the arm leaves it."""


def conditional(cx: KernelContext, node: syntax.If, hint: Type | None) -> ir.Expr:
    test = cx.attempt(_test, cx, node.condition)
    closed = test and cx.closed(test)
    start = _snapshot(cx, node.span)
    ends: dict[syntax.Block | syntax.If | None, dict[Variable, ir.Var]] = {None: start}

    def arm(body: syntax.Block | syntax.If, hint: Type | None) -> ir.Expr | None:
        cx.branches.append(test is None or closed is not None)
        with cx.block() as opening:
            if isinstance(node.condition, syntax.LetCondition):
                if body is node.then:
                    _unwrap(cx, node.condition.pattern, test)
            else:
                conditions.narrow(cx, node.condition, body is node.then)
            value = cx.attempt(cx.infer, body, hint)
        cx.branches.pop()
        ends[body] = _snapshot(cx, node.span)
        for variable, var in start.items():
            variable.symbol, variable.type = var.symbol, var.type
        return value and shapes.as_pointers(control.compact(opening, value))

    if node.otherwise:
        then, otherwise = control.check_arms(cx, node.then, node.otherwise, hint, arm)
    else:
        then, otherwise = arm(node.then, None), build.unit(node.span)
    if test is None or then is None or otherwise is None:
        raise Rejected
    if node.otherwise is None and then.type not in (UNIT, Plain.NEVER):
        raise flow.missing_else(then, node.span)
    if cx.is_static(test) and cx.is_static(then) and cx.is_static(otherwise) and then.type == otherwise.type:
        if isinstance(then, ir.TypeValue) and isinstance(otherwise, ir.TypeValue) and closed and not cx.in_attribute:
            return build.type_value(cx.chosen(closed, then.of, otherwise.of), node.span)
        return build.constant_call("choose", [test, then, otherwise], then.type, node.span)
    type = _joined(cx, closed, then, otherwise)
    if not is_numeric(type) and type is not Plain.NEVER:
        raise errors.chosen_at_run_time(type, node.span)
    pair = [_Arm(_fitted(cx, then, type), ends[node.then]), _Arm(_fitted(cx, otherwise, type), ends[node.otherwise])]
    changed = [variable for variable, var in start.items() if any(each.variables[variable] != var for each in pair)]
    if not changed:
        return conditions.choice(cx, test, pair[0].value, pair[1].value, type, node.span)
    return _merged(cx, test, pair, changed, type, node.span)


def _snapshot(cx: KernelContext, span: Span) -> dict[Variable, ir.Var]:
    return {v: ir.Var(v.symbol, type=v.type, span=span) for v in cx.depths if v.mutable and not v.undecided}


def _merged(
    cx: KernelContext, test: ir.Expr, pair: list[_Arm], changed: list[Variable], type: Type, span: Span
) -> ir.Expr:
    """The `if`, whose arms also hand over each variable whose type either has changed."""
    closed = cx.closed(test)
    types = Tuple((type, *(_joined(cx, closed, *(arm.variables[v] for arm in pair)) for v in changed)))
    blocks = []
    for arm in pair:
        if arm.value.type is Plain.NEVER:
            blocks.append(arm.value)
            continue
        handed = (_fitted(cx, arm.variables[v], of) for v, of in zip(changed, types.items[1:], strict=True))
        blocks.append(build.tuple_of((arm.value, *handed), span))
    result, *handed_over = build.fields(
        ownership.temporary(cx, ir.IfValue(test, *blocks, type=types, span=span), "chosen")
    )
    for variable, value in zip(changed, handed_over, strict=True):
        _go_on_as(cx, variable, value)
    return result


def _go_on_as(cx: KernelContext, variable: Variable, value: ir.Expr) -> None:
    variable.symbol, variable.type = variable.symbol.fresh(), value.type
    cx.variables[variable.symbol] = variable
    cx.emit(ir.Let(variable.symbol, value, True, span=value.span))


def _joined(cx: KernelContext, closed: ir.Expr | None, then: ir.Expr, otherwise: ir.Expr) -> Type:
    """The type of a choice. Its element type may depend on a condition that is `closed`."""
    a, b = then.type, otherwise.type
    if Plain.NEVER in (a, b):
        return b if a is Plain.NEVER else a
    if isinstance(a, Tuple) and isinstance(b, Tuple) and len(a.items) == len(b.items):
        return Tuple(
            tuple(_joined(cx, closed, *pair) for pair in zip(build.fields(then), build.fields(otherwise), strict=True))
        )
    if isinstance(a, Tile | Block) and isinstance(b, Tile | Block):
        if a.elem == b.elem or closed or cx.reconciles(a.elem, b.elem, "`if`", otherwise.span):
            elem = cx.chosen(closed, a.elem, b.elem) if closed else a.elem
            return shapes.block(shapes.common(cx, (then, otherwise)), elem)
    elif isinstance(a, Pointers) and isinstance(b, Pointers) and (a.elem == b.elem or closed):
        elem = cx.chosen(closed, a.elem, b.elem) if closed else a.elem
        return replace(b if a.writes else a, shape=shapes.common(cx, (then, otherwise)), elem=elem)
    elif a == b:
        return a
    raise values.arms_differ(control.result_of(then), control.result_of(otherwise))


def _fitted(cx: KernelContext, value: ir.Expr, type: Type) -> ir.Expr:
    """An arm's value under the type of the whole choice."""
    if value.type in (type, Plain.NEVER):
        return value
    if not isinstance(type, Tuple):
        return shapes.layout("itself", shapes.filled(value, shape_of(type)), type)
    with cx.block() as body:
        pairs = zip(build.fields(ownership.temporary(cx, value)), type.items, strict=True)
        result = build.tuple_of(tuple(_fitted(cx, *pair) for pair in pairs), value.span)
    return ir.Block(tuple(body), result, type=type, span=value.span)


def _test(cx: KernelContext, node: syntax.Expr | syntax.LetCondition) -> ir.Expr:
    test = control.test_of(cx, node)
    if shape_of(test.type):
        raise errors.block_condition(test)
    return test


def _unwrap(cx: KernelContext, pattern: syntax.Pattern, test: ir.Expr | None) -> None:
    if isinstance(test, ir.IsSome) and isinstance(test.option.type, Option):
        cx.attempt(patterns.bind, cx, pattern, conditions.inside(cx, test.option, test.option.type))
    else:
        patterns.poison(cx, pattern)


def assign(cx: KernelContext, node: syntax.Assign) -> None:
    if isinstance(node.target, syntax.Index):
        raise errors.tile_work("assigning to an element", node.target.span, "write memory with `triton::store`")
    name = node.target.segments[0] if isinstance(node.target, syntax.Path) else None
    variable = name and cx.scopes.lookup(name.text)
    if not isinstance(variable, Variable) or not variable.mutable or variable.undecided:
        return statements.assign(cx, node)
    old, type = cx.infer(node.target), variable.type
    if isinstance(type, Pointers) and node.op:
        value = memory.offset(cx, old, node.op, cx.infer(node.value), node.span)
    elif node.op:
        value = operators.apply(cx, node.op, old, operators.right_operand(cx, node.op, old, node.value), node.span)
    else:
        value = cx.infer(node.value, type)
    since = cx.branches[cx.depths[variable] :]
    may_change = bool(since) and all(since) and variable.loops == len(cx.loops)
    are_numbers = isinstance(type, Tile | Block) and isinstance(value.type, Tile | Block)
    if may_change and are_numbers and value.elem != old.elem:
        return _go_on_as(cx, variable, shapes.filled(value, shape_of(type)))
    because = Label(variable.origin, f"`{variable.symbol.name}` keeps the type that it has here")
    return cx.emit(ir.Assign(variable.symbol, cx.coerce(value, type, because), span=node.span))


def range_call(cx: KernelContext, node: syntax.Expr) -> Invocation | None:
    """`range(..)`, `triton::range(..)` or `triton::static_range(..)`, if `node` is one."""
    match node:
        case syntax.Call(callee=syntax.Path(segments=(*module, name))):
            spelling = [segment.text for segment in (*module, name)]
            if spelling in (["range"], ["triton", "range"], ["triton", "static_range"]):
                return Invocation(name, node.args, node.span)
    return None


def range_loop(cx: KernelContext, node: syntax.For, call: Invocation) -> None:
    with loops.turns(cx, Loop(node.pattern.span.to(call.span))), cx.block() as checks:
        over = cx.attempt(_range, cx, node, call)
        if over is None:
            patterns.poison(cx, node.pattern)
        body = loops.body_of(cx, node.body)
    if over is None:
        raise Rejected
    cx.pending += [*checks, ir.For(over, body, span=node.span)]


def _range(cx: KernelContext, node: syntax.For, call: Invocation) -> ir.Range:
    static = call.name.text == "static_range"
    if node.parallel or node.attributes or not isinstance(node.pattern, syntax.NamePattern) or node.pattern.mutable:
        raise errors.bad_argument("a loop over a range has the form `for i in range(..)`", node.pattern.span)
    found = call.match(["arg1", "arg2", "step", *([] if static else _RANGE_OPTIONS)], ["arg1"])
    nodes = [found.pop(name) for name in ("arg1", "arg2", "step") if name in found]
    if len(nodes) == 2 and not any(arg.name is None or arg.name.text == "arg2" for arg in call.args[1:]):
        raise errors.bad_argument("a range with a step needs a start and an end", call.span)
    bounds = operators.operands(cx, nodes, None)
    type = USIZE if static else Tile(operators.common_element(cx, bounds, INTEGRAL, "a range"))
    bounds = [
        cx.static(cx.coerce(b, type), "a bound of `static_range`") if static else cx.coerce(b, type) for b in bounds
    ]
    start, stop, *step = bounds if len(bounds) > 1 else [ir.Const(0, type=type, span=call.span), *bounds]
    if step and isinstance(step[0], ir.Const) and step[0].value == 0:
        raise errors.bad_argument("the step of a range cannot be 0", step[0].span)
    options = tuple(
        ir.Arg(cx.static(cx.expect(value, _RANGE_OPTIONS[name]), f"`{name}`"), name, typed=False, span=value.span)
        for name, value in found.items()
    )
    symbol = cx.declare(node.pattern.name, type).symbol
    if static:
        cx.constants.add(symbol)
        cx.counters.add(symbol)
    return ir.Hinted(symbol, start, stop, step[0] if step else None, False, options, static, span=call.span)
