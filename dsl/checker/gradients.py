"""`#[backward(g, ..)]`, which checks `g` as if the forward function called it, and `#[derive(Backward)]`."""

from collections.abc import Callable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import attributes, calls, needs_grad, terms
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.coercion import fits
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import Rejected, items, names
from tgc.dsl.checker.errors import borrows as borrow_errors
from tgc.dsl.checker.scope import POISON, Callee
from tgc.dsl.checker.structure import borrowed, borrows
from tgc.dsl.core.elements import INT, REAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Fn, Tensor, Tuple, Type, unwrapped
from tgc.grammar import Span, syntax

_Offer = dict[str, tuple[Symbol | str, ir.Expr]]
"""What `g` may take, by name: its entry in `Backward.arguments`, and a value of its type."""


def with_backward(cx: Context, forward: ir.Function, attribute: syntax.Attribute) -> ir.Function:
    """`cx` is the context in which `forward` was checked. What `g` needs of the dimensions joins its launch checks."""
    span = attribute.span
    (target,), options = Invocation(attribute.name, attribute.args, span).take_with(["function"], ["wrt", "saved"])
    if forward.placement is not ir.Placement.HOST:
        raise items.bad_backward(span, "only a host function can be differentiable")
    results = forward.result.items if isinstance(forward.result, Tuple) else (forward.result,)
    wrt = _wrt(forward, options.get("wrt"), span, _may_be_floating if "wrt" in options else _is_floating)
    saved = _saved(results, options.get("saved"))
    callee = _callee(cx, target)
    of_results = _offered_results(cx, forward, results, saved, target.span)
    offered = of_results | _offered_parameters(cx, forward, target.span)
    signature = calls.signature_of(cx, callee, target.span)
    namesakes = {param.symbol.name: param.symbol for param in forward.params if param.symbol.name in of_results}
    for param in signature.params:
        name = param.symbol.name
        if name not in offered:
            raise items.backward_parameter(param.symbol, forward.symbol, list(offered), span)
        if name not in of_results and _is_written(offered[name][1].type):
            raise borrow_errors.written_in_gradient(name, param.symbol.origin, "its backward function cannot take")
        if name in namesakes:
            raise items.ambiguous_backward_parameter(param.symbol, namesakes[name])
        if name in of_results and isinstance(offered[name][1].type, Tuple):
            raise items.nested_backward_parameter(param.symbol)
    taken = [offered[param.symbol.name] for param in signature.params]
    if not any(isinstance(source, str) and source.startswith("grad_") for source, _ in taken):
        message = f"`{callee.symbol.name}` takes no gradient of a result, such as `grad_out`"
        raise items.bad_backward(target.span, message)
    written = {param.symbol.name: value for param, (_, value) in zip(signature.params, taken, strict=True)}
    assert isinstance(target, syntax.Path)
    with cx.block() as before:
        instance = terms.given_generics(cx, callee.symbol.name, signature.generics, target.generics)
        call = calls.invoke(cx, callee, instance, written, target.span)
    _require_gradients(cx, call.type, wrt, callee, target.span)
    if not isinstance(call, ir.Call) or not all(isinstance(a, ir.Var | ir.Size | ir.TypeValue) for a in call.args):
        raise items.bad_backward(target.span, f"`{callee.symbol.name}` must declare each tensor's shape as it is")
    for at, question in needs_grad.asked_by(forward, cx.usage.callees)[callee.symbol].items():
        if isinstance(taken[at][0], str):
            raise items.needs_grad_of_derived(signature.params[at].symbol.origin, question)
    generics = tuple(_from_parameter(forward, g) if isinstance(g, ir.PackShape) else g for g in call.generics)
    backward = ir.Backward(
        callee.symbol, generics, tuple(s for s, _ in taken), tuple(p.symbol for p in wrt), saved, span=span
    )
    return replace(forward, backward=backward, facts=(*forward.facts, *ir.find(before, ir.Assert)))


def with_derive(forward: ir.Function, attribute: syntax.Attribute, rival: syntax.Attribute | None) -> ir.Function:
    """Only reads the attribute. `tgc.dsl.autodiff` writes the backward function."""
    span, options = attribute.span, dict[str, syntax.Expr]()
    match attribute.args:
        case (syntax.Argument(name=None, value=syntax.Path(segments=(name,), generics=None)),):
            pass
        case (syntax.Argument(name=None, value=syntax.Call(callee=syntax.Path(segments=(name,)), args=args)),):
            _, options = Invocation(name, args, span).take_with([], ["wrt"])
        case _:
            raise items.bad_attribute(span, "expected `#[derive(Backward)]` or `#[derive(Backward(wrt = [..]))]`")
    if name.text != "Backward":
        raise names.unknown_name(name, "trait", ["Backward"])
    if rival:
        raise items.bad_backward(rival.span, "a function with `#[derive(Backward)]` takes no `#[backward]`")
    if forward.placement is not ir.Placement.HOST or any(isinstance(param.type, Fn) for param in forward.params):
        raise items.bad_backward(span, "only a host function that takes no closure can be differentiable")
    wrt = _wrt(forward, options.get("wrt"), span, _may_be_floating)
    return replace(forward, derive=ir.DeriveBackward(tuple(param.symbol for param in wrt), span=span))


def default_derive(forward: ir.Function) -> ir.DeriveBackward | None:
    """What a bare `#[derive(Backward)]` would ask for, if it may stand there."""
    wrt = tuple(p.symbol for p in forward.params if _may_be_floating(p.type) and not _is_written(p.type))
    return (
        ir.DeriveBackward(wrt, span=forward.symbol.origin) if wrt and forward.placement is ir.Placement.HOST else None
    )


def _name(node: syntax.Expr) -> syntax.Name:
    if not isinstance(node, syntax.Path) or len(node.segments) > 1 or node.generics:
        raise names.wrong_kind(node.span, "a name")
    return node.segments[0]


def _callee(cx: Context, node: syntax.Expr) -> Callee:
    name = _name(replace(node, generics=None) if isinstance(node, syntax.Path) else node)
    binding = cx.scopes.items.lookup(name.text)
    if binding is POISON or (isinstance(binding, Callee) and binding.function is None):
        raise Rejected
    if binding is None:
        raise names.unknown_name(name, "function", cx.scopes.items.names())
    if not isinstance(binding, Callee) or not binding.usage.host:
        raise names.wrong_kind(name.span, "a host function", binding)
    cx.mentions[name.span] = binding
    return binding


def _is_floating(type: Type) -> bool:
    inner = unwrapped(type)
    return isinstance(inner, Tensor) and possible(inner.elem) <= REAL


def _may_be_floating(type: Type) -> bool:
    """Such as a `T: Float | i32`. Where it is an integer, torch asks for no gradient."""
    inner = unwrapped(type)
    return isinstance(inner, Tensor) and bool(possible(inner.elem) & REAL) and possible(inner.elem) <= REAL | INT


def _is_written(type: Type) -> bool:
    return Borrow.MUTABLE in borrows(type)


def _wrt(forward: ir.Function, node: syntax.Expr | None, span: Span, fits: Callable[[Type], bool]) -> list[ir.Param]:
    floating = {param.symbol.name: param for param in forward.params if fits(param.type)}
    written = {name for name, param in floating.items() if _is_written(param.type)}
    for name in map(_name, attributes.listed(node) if node else ()):
        if name.text in written:
            raise borrow_errors.written_in_gradient(name.text, name.span, "`wrt` cannot list")
    floating = {name: param for name, param in floating.items() if name not in written}
    if not floating:
        raise items.bad_backward(span, f"`{forward.symbol.name}` has no floating tensor parameter that it only reads")
    return [
        floating[name] for name in (_chosen(node, list(floating), "floating tensor parameter") if node else floating)
    ]


def _saved(results: tuple[Type, ...], node: syntax.Expr | None) -> tuple[int, ...]:
    known = [f"out{i}" for i in range(len(results))]
    saved = tuple(sorted(map(known.index, _chosen(node, known, "result")))) if node else ()
    if node and len(saved) == len(results):
        raise items.bad_backward(node.span, "at least one result must not be `saved`")
    return saved


def _chosen(node: syntax.Expr, known: list[str], kind: str) -> list[str]:
    found: dict[str, syntax.Name] = {}
    for name in map(_name, attributes.listed(node)):
        if name.text not in known:
            raise names.unknown_name(name, kind, known)
        if found.setdefault(name.text, name) is not name:
            raise items.bad_backward(name.span, f"`{name.text}` is listed twice")
    return list(found)


def _offered_results(
    cx: Context, forward: ir.Function, results: tuple[Type, ...], saved: tuple[int, ...], span: Span
) -> _Offer:
    """No caller sees a `saved` result, so `g` may take it as its own."""
    offered: _Offer = {}
    for i, type in enumerate(results):
        held = type if i in saved else borrowed(type, Borrow.SHARED)
        for prefix in ["out", "grad_out"] if _may_be_floating(type) and i not in saved else ["out"]:
            with cx.block():
                value = cx.spill(ir.Const(None, type=held, span=span), f"{prefix}{i}")
            offered[f"{prefix}{i}" if isinstance(forward.result, Tuple) else prefix] = value.symbol.name, value
    return offered


def _offered_parameters(cx: Context, forward: ir.Function, span: Span) -> _Offer:
    offered: _Offer = {}
    for param in forward.params:
        cx.loans.restore(param.symbol)
        named = syntax.Path(param.symbol.origin, (syntax.Name(param.symbol.origin, param.symbol.name),))
        if param.symbol.name != "_":
            offered[param.symbol.name] = param.symbol, replace(cx.infer(named), span=span)
    return offered


def _require_gradients(cx: Context, result: Type, wrt: list[ir.Param], callee: Callee, span: Span) -> None:
    gradients = result.items if isinstance(result, Tuple) else (result,)
    declared = (callee.node.result or callee.node.name).span
    if len(gradients) != len(wrt):
        raise items.gradient_count(callee.symbol, len(gradients), [param.symbol.name for param in wrt], span, declared)
    for param, gradient in zip(wrt, gradients, strict=True):
        wanted = borrowed(param.type, Borrow.OWNED)
        if not fits(cx, unwrapped(gradient), unwrapped(wanted)):
            raise items.gradient_type(param, wanted, gradient, span, declared)


def _from_parameter(forward: ir.Function, pack: ir.PackShape) -> ir.Expr:
    """The same sizes, read from a parameter of `forward`, since its results have no symbol."""
    assert isinstance(pack.tensor.type, Tensor)
    wanted = (pack.tensor.type.shape or ())[pack.first : pack.first + pack.count]
    for param in forward.params:
        shape = param.type.shape if isinstance(param.type, Tensor) else None
        for first in range(len(shape) + 1) if shape is not None else ():
            if shape is not None and shape[first : first + pack.count] == wanted:
                return replace(pack, tensor=ir.Var(param.symbol, type=param.type, span=pack.span), first=first)
    raise items.bad_backward(pack.span, "a pack of the backward function must match dimensions of a parameter")
