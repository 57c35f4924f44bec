"""Calls: which are inlined, and the gradient of the others, which is that of their own `#[backward]`."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.autodiff import hosts
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.hosts import Bind, is_tensor, tensor_type
from tgc.dsl.autodiff.needs import Needs, gradient_of
from tgc.dsl.autodiff.packs import with_filled_packs
from tgc.dsl.checker.instance import Instance
from tgc.dsl.core import types
from tgc.dsl.core.elements import FLOATING, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Option
from tgc.dsl.flatten.normalise import normalise
from tgc.dsl.ir import build
from tgc.grammar.diagnostics import Diagnostic

_KINDS = {ir.Placement.EXTERN: "the `extern` function", ir.Placement.POINTERS: "the pointer kernel"}


def inlined(function: ir.Function, program: ir.Program) -> ir.Function:
    """`function` with the body of each host function that it calls, but for those with a gradient or with no floats."""

    def is_open(callee: ir.Function) -> bool:
        has_floats = any(is_tensor(param) and possible(tensor_type(param).elem) & FLOATING for param in callee.params)
        return callee.placement is ir.Placement.HOST and not callee.backward and (has_floats or bool(callee.caller))

    def fill(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call) and is_open(callee := program.functions[node.callee]):
            return with_filled_packs(node, callee)
        return node

    callees = reached([call.callee for call in ir.find(function.body, ir.Call)], program)
    opened = program.functions | {
        each.symbol: replace(ir.rewrite(each, fill), placement=ir.Placement.EITHER) for each in callees if is_open(each)
    }
    if all(opened[call.callee].placement is not ir.Placement.EITHER for call in ir.find(function.body, ir.Call)):
        return function
    mistakes: list[Diagnostic] = []
    flat = normalise(replace(program, functions=opened), ir.rewrite(function, fill), mistakes)
    if mistakes:
        raise NoDerivative(f"a call in which {mistakes[0].message}", mistakes[0].span)
    return flat


def reached(roots: list[Symbol], program: ir.Program) -> list[ir.Function]:
    """These functions and all that they call."""
    found = dict.fromkeys(roots)
    waiting = list(found)
    while waiting:
        new = [
            call.callee for call in ir.find(program.functions[waiting.pop()].body, ir.Call) if call.callee not in found
        ]
        found |= dict.fromkeys(new)
        waiting += new
    return [function for symbol, function in program.functions.items() if symbol in found]


def backward_call(
    bind: Bind, gradients: list[ir.Var | None], is_written: bool, program: ir.Program, needs: Needs
) -> tuple[list[ir.Stmt], list[tuple[ir.Expr, ir.Var]]]:
    """The statements, and each argument with its gradient. `is_written` if a gradient has reached what it writes."""
    call = bind.value
    assert isinstance(call, ir.Call)
    callee, span = program.functions[call.callee], call.span
    name, backward = f"`{callee.symbol.name}`", callee.backward
    if backward is None:
        raise NoDerivative(f"{_KINDS.get(callee.placement, 'the function')} {name}", span)
    if is_written:
        raise NoDerivative(f"what {name} writes through `&mut`", span)
    args = {param.symbol: arg for param, arg in zip(callee.params, call.args, strict=True)}
    for symbol, arg in args.items():
        if is_tensor(arg) and needs.of(arg) and symbol not in backward.wrt:
            raise NoDerivative(f"{name} for `{symbol.name}`, which its own `wrt` leaves out", arg.span)
    kinds = call.type.items if isinstance(call.type, types.Tuple) else (call.type,)
    offered: dict[Symbol | str, ir.Expr] = dict(args.items())
    for at, (symbol, kind, gradient) in enumerate(zip(bind.symbols, kinds, gradients, strict=True)):
        result = offered[f"out{at}"] = ir.Var(symbol, type=kind, span=span)
        if gradient and f"grad_out{at}" not in backward.arguments:
            raise NoDerivative(f"result {at} of {name}, whose gradient its backward function does not take", span)
        if is_tensor(result):
            offered[f"grad_out{at}"] = gradient or hosts.zeros(result)
    target, body = program.functions[backward.callee], list[ir.Stmt]()
    asks = any(
        q.query == "needs_grad" for f in reached([target.symbol], program) for q in ir.find(f.body, ir.TensorQuery)
    )
    taken = []
    for source, param in zip(backward.arguments, target.params, strict=True):
        arg = offered[source]
        if isinstance(arg, ir.Allocate):
            arg = build.spill(Symbol("no_gradient", span), arg, body)
        if (
            asks
            and isinstance(source, Symbol)
            and isinstance(arg, ir.Var)
            and is_tensor(arg)
            and arg.symbol not in needs.params
        ):
            test = needs.test(needs.of(arg)) or build.boolean(True, span)
            arg = ir.View("with_grad", arg, start=test, type=hosts.with_borrow(arg.type, Borrow.SHARED), span=span)
        taken.append(hosts.owned(arg) if is_tensor(param) and tensor_type(param).borrow is Borrow.OWNED else arg)
    results = [
        gradient_of(replace(args[symbol], type=_type(args[symbol], symbol, callee)), f"d_{symbol.name}")
        for symbol in backward.wrt
    ]
    type = (
        types.Tuple(tuple(each.type for each in results)) if isinstance(target.result, types.Tuple) else results[0].type
    )
    generics = _generics(backward, callee, call)
    body.append(
        Bind(
            tuple(r.symbol for r in results),
            ir.Call(target.symbol, generics, tuple(taken), type=type, span=span),
            span=span,
        )
    )
    declared = target.result.items if isinstance(target.result, types.Tuple) else (target.result,)
    present = [
        _unwrapped(each, body) if isinstance(kind, Option) else each
        for each, kind in zip(results, declared, strict=True)
    ]
    return body, [(args[symbol], gradient) for symbol, gradient in zip(backward.wrt, present, strict=True)]


def _type(argument: ir.Expr, param: Symbol, callee: ir.Function) -> types.Type:
    """Any tensor's type will do for the gradient of a `None`, which nothing reads."""
    return argument.type if is_tensor(argument) else next(p.type for p in callee.params if p.symbol is param)


def _unwrapped(gradient: ir.Var, body: list[ir.Stmt]) -> ir.Var:
    result = gradient_of(gradient, gradient.symbol.name)
    test = ir.IsSome(replace(gradient, type=Option(gradient.type)), type=types.BOOL, span=gradient.span)
    body.append(hosts.choice(test, [((), [gradient]), ((), [hosts.zeros(gradient)])], [result]))
    return result


def _generics(backward: ir.Backward, callee: ir.Function, call: ir.Call) -> tuple[ir.Expr, ...]:
    """Those of the backward function, in the caller's terms. A pack is left to be inferred."""
    instance = Instance()
    for declared, value in zip((*callee.generics, *callee.params), (*call.generics, *call.args), strict=True):
        instance.set(declared.symbol, value)  # type: ignore[attr-defined]
    unit = build.unit(call.span)
    return tuple(
        unit if isinstance(g, ir.PackShape | ir.Pack) else instance.default(g, call.span) for g in backward.generics
    )
