"""Checks one function: its signature, its body, and where it runs. Assumes that its callees have been checked."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import attributes, closures, control, limits, patterns, solving, statements
from tgc.dsl.checker.autocast import check_autocast
from tgc.dsl.checker.body import BodyChecker
from tgc.dsl.checker.context import Context, InferenceState
from tgc.dsl.checker.errors import flow, items
from tgc.dsl.checker.scope import Callee, Namespace, PlacementReason, Signature, Variable
from tgc.dsl.checker.signatures import signature
from tgc.dsl.checker.structure import borrows, erased, is_integer
from tgc.dsl.core.types import UNIT, Borrow, Fn, Plain, Tensor, Tile, Type, unwrapped
from tgc.grammar import syntax


def check_function(namespace: Namespace, callee: Callee, *, root: bool) -> Context:
    """Fills in `callee`, and returns the context of the last pass. See Note [Undecided integers]."""
    inference = InferenceState()
    for remaining in reversed(range(limits.PASSES)):
        inference.final, inference.changed = remaining == 0, False
        cx = BodyChecker(namespace, inference)
        _check(cx, callee, root)
        if not inference.changed:
            break
    return cx


def _check(cx: Context, callee: Callee, root: bool) -> None:
    node = callee.node
    callee.signature = checked = signature(cx, node)
    callee.usage, callee.function = cx.usage, None
    facts = tuple(ir.find(cx.pending, ir.Assert))
    in_signature = cx.usage.device
    marks = cx.attempt(attributes.by_name, node.attributes, ["autocast", "backward", "derive"], "this function") or {}
    with cx.block() as body:
        cx.attempt(_extern if node.extern else check_body, cx, node)
    closures.note_rigidity(cx, body)
    if checked:
        cx.attempt(closures.require_plain_skeleton, node, checked)
    placement = cx.attempt(_placement, cx, node, in_signature)
    if checked is None or placement is None or cx.failures:
        return
    params = tuple(replace(param, type=erased(param.type)) for param in checked.params)
    callee.function = ir.Function(
        callee.symbol,
        placement,
        checked.generics,
        params,
        checked.result,
        solving.launch_inferences(checked.generics, params),
        facts,
        tuple(body),
        root and node.public and _is_exported(cx, checked, placement, node.name),
        node.doc or "",
        span=node.span,
    )
    if "autocast" in marks:
        autocast = cx.attempt(check_autocast, marks["autocast"], callee.function, node.public)
        callee.function = replace(callee.function, autocast=autocast)


def _extern(cx: Context, node: syntax.Function) -> None:
    assert node.extern
    cx.on_host("an `extern` function", node.extern.span)
    if node.extern.value != "torch":
        raise items.bad_extern(node.extern.span, 'the only kind of `extern` is `extern "torch"`')
    if node.body:
        raise items.bad_extern(node.body.span, "an `extern` function has no body")


def check_body(cx: Context, node: syntax.Function) -> None:
    body = node.body
    if body is None:
        raise items.no_body(node.name)
    for param in node.params:
        variable = cx.scopes.local(param.name.text)
        if param.mutable and isinstance(variable, Variable):
            copy = syntax.NamePattern(param.name.span, syntax.Name(param.name.span, param.name.text), mutable=True)
            patterns.bind(cx, copy, ir.Var(variable.symbol, type=variable.type, span=param.name.span))
    failures = cx.failures
    leaves = control.statements(cx, body.statements)
    end = len(cx.pending)
    if body.tail:
        statements.give_result(cx, body.tail, body.tail.span)
    elif not leaves and cx.result is not None:
        if cx.result != UNIT:
            raise flow.no_result(node, cx.result)
        statements.give_result(cx, None, body.span.after())
    if leaves and cx.failures == failures:
        del cx.pending[end:]


def _placement(cx: Context, node: syntax.Function, in_signature: PlacementReason | None) -> ir.Placement:
    host, device = cx.usage.host, cx.usage.device
    if host and device:
        raise flow.host_work_in_helper(host, device) if in_signature else flow.device_work_on_host(device, host)
    if node.extern:
        return ir.Placement.EXTERN
    return ir.Placement.HOST if host else ir.Placement.DEVICE if device else ir.Placement.EITHER


def _is_exported(cx: Context, checked: Signature, placement: ir.Placement, name: syntax.Name) -> bool:
    if placement not in (ir.Placement.HOST, ir.Placement.EITHER):
        if _lacks_par(checked) and cx.usage.loops and cx.usage.device:
            cx.diagnostics.append(items.helper_not_exported(name, cx.usage.device))
        return False
    awkward = next((param for param in checked.params if not python_can_give(param.type)), None)
    if awkward and placement is ir.Placement.HOST and not any(isinstance(p.type, Fn) for p in checked.params):
        cx.diagnostics.append(items.not_exported(name, awkward, owned=Borrow.OWNED in borrows(awkward.type)))
    return awkward is None and all(generic.kind is not ir.GenericKind.AXIS for generic in checked.generics)


def _lacks_par(helper: Signature) -> bool:
    """Whether it only writes, and no argument tells one iteration of a `par for` from another."""
    types = [param.type for param in helper.params]
    positions = any(isinstance(type, Tile) and (type.axes or is_integer(type.elem)) for type in types)
    return helper.result == UNIT and all(map(python_can_give, types)) and not positions


def python_can_give(type: Type) -> bool:
    inner = unwrapped(type)
    return inner.borrow is not Borrow.OWNED if isinstance(inner, Tensor) else isinstance(inner, Plain | Tile)
