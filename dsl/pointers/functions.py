"""Checks one pointer kernel, or one helper that works on blocks. Assumes that its callees have been checked.

Callers never see the constants that a kernel's attributes set: those leave its signature here.
"""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import attributes, functions, limits, solving
from tgc.dsl.checker.context import Context, InferenceState
from tgc.dsl.checker.errors import Code, items
from tgc.dsl.checker.scope import Callee, Namespace, PlacementReason, Signature
from tgc.dsl.checker.signatures import signature
from tgc.dsl.checker.structure import erased, needs, parts, symbols_in
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, USIZE, Block, Option, Plain, Pointers
from tgc.dsl.pointers import errors
from tgc.dsl.pointers.attributes import OPTIONS, read_launch
from tgc.dsl.pointers.checker import KernelChecker
from tgc.dsl.pointers.conditions import with_else_after_jumps
from tgc.grammar import syntax

_BLOCK_TYPES = frozenset({"Block", "Ptr", "PtrMut"})
_TILE_WORDS = frozenset({"Tile", "Axis", "tiles", "whole", "empty", "empty_like"})


def works_on_blocks(node: syntax.Function, namespace: Namespace) -> bool:
    """Whether it is marked `#[jit]`, names the type of a block, or calls Triton and holds no tile or host code."""
    if any(attribute.name.text == "jit" for attribute in node.attributes):
        return True
    words, calls_triton = set(), False
    for part in syntax.walk(node):
        if isinstance(part, syntax.For) and part.parallel:
            return False
        if isinstance(part, syntax.TermName | syntax.Path):
            head = part.segments[0].text
            words.add(head)
            calls_triton |= head == "triton" and len(part.segments) > 1
    if any(not namespace.lookup(word) for word in words & _BLOCK_TYPES):
        return True
    return calls_triton and not words & _TILE_WORDS


def check_function(namespace: Namespace, callee: Callee, *, root: bool) -> Context:
    """Fills in `callee`, and returns the context of the last pass. See Note [Undecided integers]."""
    inference, node = InferenceState(), with_else_after_jumps(callee.node)
    for remaining in reversed(range(limits.PASSES)):
        inference.final, inference.changed = remaining == 0, False
        cx = KernelChecker(namespace, inference, node)
        _check(cx, callee, node, root)
        if not inference.changed:
            break
    return cx


def _is_kernel(node: syntax.Function) -> bool:
    """As in Triton, a helper may be marked `#[jit]` too. Its types tell it apart, or that nothing can launch it."""
    marks = {attribute.name.text for attribute in node.attributes}
    named = {
        p.segments[0].text for each in node.params for p in syntax.walk(each.type) if isinstance(p, syntax.TermName)
    }
    return "jit" in marks and (len(marks) > 1 or (node.public and node.result is None and not named & _BLOCK_TYPES))


def _check(cx: KernelChecker, callee: Callee, node: syntax.Function, root: bool) -> None:
    is_kernel = _is_kernel(node)
    callee.signature = checked = signature(cx, node)
    callee.usage, callee.function = cx.usage, None
    facts = tuple(ir.find(cx.pending, ir.Assert))
    launch = None
    if not is_kernel:
        cx.attempt(attributes.by_name, node.attributes, ["jit"], "a helper of pointer kernels")
    elif checked:
        launch = cx.attempt(read_launch, cx, node, checked.generics, checked.params)
        callee.signature = cx.attempt(_as_callers_see_it, node, checked, launch) if launch else None
    with cx.block() as body:
        cx.attempt(functions.check_body, cx, node)
    if is_kernel:
        cx.usage.host, cx.usage.device, cx.usage.pointers = (
            PlacementReason("launching a kernel", node.name.span),
            None,
            False,
        )
    elif _is_elementwise(cx, checked, body):
        cx.usage.device = None
    cx.usage.constants |= {p.symbol for p in (checked.params if checked else ()) if _is_constant(p)}
    cx.usage.constants |= {g.symbol for g in (checked.generics if checked else ()) if g.kind is ir.GenericKind.CONST}
    seen = callee.signature
    if seen is None or cx.failures:
        return
    params = tuple(replace(param, type=erased(param.type)) for param in seen.params)
    # A fact about a tuned constant waits for a configuration, so it joins the rules in the body.
    tuned = set(launch.settings if launch else ())
    late = tuple(f for f in facts if isinstance(f, ir.Requirement) or needs(f.condition) & tuned)
    callee.function = ir.Function(
        callee.symbol,
        ir.Placement.POINTERS if launch else ir.Placement.DEVICE,
        seen.generics,
        _with_launch_arguments(node, params, seen.generics, launch) if launch and launch.grid is None else params,
        seen.result,
        solving.launch_inferences(seen.generics, params),
        tuple(fact for fact in facts if fact not in late),
        (*cx.derivations, *late, *body),
        bool(launch) and root and node.public,
        node.doc or "",
        launch=launch,
        span=node.span,
    )


def _is_elementwise(cx: Context, checked: Signature | None, body: list[ir.Stmt]) -> bool:
    """Whether a helper works on scalars alone, with nothing of Triton's but maths and `where`."""
    types = [param.type for param in checked.params] if checked else []
    types += [node.type for node in ir.find(body, ir.Expr)]
    return (
        not any(isinstance(part, Block | Pointers) for type in types for part in parts(type))
        and all(call.function == "where" for call in ir.find(body, ir.Intrinsic))
        and not ir.contains(body, ir.Assert)
        and not any(callee.usage.device for callee in cx.usage.callees)
    )


def _is_constant(param: ir.Param) -> bool:
    return param.const or any(part in (Plain.STR, Plain.DTYPE) for part in parts(param.type))


def _as_callers_see_it(node: syntax.Function, checked: Signature, launch: ir.Launch) -> Signature:
    if node.result and checked.result != UNIT:
        raise errors.error(Code.BAD_ITEM, "a kernel has no result", node.result.span, "write it to a `&mut` tensor")
    if node.extern:
        raise items.bad_extern(node.extern.span, "a kernel cannot be `extern`")
    tuned = launch.settings.keys()
    generics = tuple(generic for generic in checked.generics if generic.symbol not in tuned)
    params = tuple(param for param in checked.params if param.symbol not in tuned)
    for param in params:
        if not functions.python_can_give(param.type) or any(isinstance(p, Block | Pointers) for p in parts(param.type)):
            help = "a kernel takes borrowed tensors, scalars and constants"
            raise errors.error(Code.BAD_TYPE, f"a kernel cannot take a `{param.type}`", param.span, help)
    given: tuple[ir.Generic | ir.Param, ...] = (*generics, *params)
    for each in given:
        for symbol in sorted(tuned & (symbols_in(each.type) | (needs(each.default) if each.default else set()))):
            message = f"an attribute sets `{symbol.name}`, so `{each.symbol.name}` cannot depend on it"
            raise errors.bad_attribute(message, each.span)
    obligations = tuple(need for need in checked.obligations if not tuned & need.claim.symbols())
    return Signature(generics, params, checked.result, obligations)


def _with_launch_arguments(
    node: syntax.Function, params: tuple[ir.Param, ...], generics: tuple[ir.Generic, ...], launch: ir.Launch
) -> tuple[ir.Param, ...]:
    """The parameters of `kernel[grid](...)`."""
    span, optional = node.name.span, Option(USIZE)
    taken = {symbol.name for symbol in (*launch.settings, *(p.symbol for p in params), *(g.symbol for g in generics))}
    grid = ir.Param(Symbol("launch_grid" if "grid" in taken else "grid", span), USIZE, span=span)
    absent = ir.Const(None, type=optional, span=span)
    options = (ir.Param(Symbol(name, span), optional, absent, True, span=span) for name in OPTIONS if name not in taken)
    return (grid, *params, *options)
