"""A function's signature: binds its generics and parameters, and emits the launch checks that its types need."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import attributes, closures, constants, generics, sizes, softmax, terms
from tgc.dsl.checker.context import AxisInfo, Context
from tgc.dsl.checker.errors import flow, items
from tgc.dsl.checker.scope import POISON, Element, Obligation, PlacementReason, Signature
from tgc.dsl.checker.structure import borrows, needs, parts
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import ANY, TypeVar
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.types import UNIT, USIZE, Axis, Borrow, Fn, Index, Plain, Softmax, Tensor, Tile, Type, unwrapped
from tgc.grammar import Label, syntax


def signature(cx: Context, node: syntax.Function) -> Signature | None:
    """None if it holds a mistake. The parts that hold none are bound all the same, so that the body can be checked."""
    declared = generics.declare(cx, node.generics)
    # Other types may name these parameters, wherever they stand.
    ordered = sorted(node.params, key=lambda param: not _is_named_by_types(param))
    found = {param: _attempt_parameter(cx, param) for param in ordered}
    params = tuple(param for each in node.params if (param := found[each]))
    declared = generics.with_defaults(cx, node.generics, declared)
    cx.result = cx.attempt(_result, cx, node.result) if node.result else UNIT
    cx.result_span = node.result.span if node.result else None
    _assume_existence(cx, declared, params)
    for fact in node.facts:
        cx.attempt(_fact, cx, fact)
    cx.attempt(_require_existence, cx, declared, params, node)
    obligations = tuple(cx.obligations)
    params = tuple(
        cx.attempt(_with_default, cx, each, param, params) or param for each in node.params if (param := found[each])
    )
    if cx.failures or cx.result is None:
        return None
    cx.attempt(_require_determined, declared, params)
    return None if cx.failures else Signature(declared, params, cx.result, obligations)


def _is_named_by_types(param: syntax.Param) -> bool:
    return isinstance(param.type, syntax.TermName) and param.type.segments[0].text in ("usize", "dtype", "Axis")


def _attempt_parameter(cx: Context, node: syntax.Param) -> ir.Param | None:
    param = cx.attempt(_parameter, cx, node)
    if param is None:
        cx.bind(node.name, POISON)
    return param


def _parameter(cx: Context, node: syntax.Param) -> ir.Param:
    generics.require_new(cx, node.name)
    type = _parameter_type(cx, node)
    marks = attributes.by_name(node.attributes, ["broadcast"], "a parameter")
    broadcast = attributes.flag(marks.get("broadcast"))
    inner = unwrapped(type)
    if broadcast and not (isinstance(inner, Tensor) and inner.shape is not None and inner.borrow is Borrow.SHARED):
        raise items.bad_attribute(marks["broadcast"].span, "`#[broadcast]` needs a `&DenseTensor` with a shape")
    if node.mutable and (node.const or isinstance(type, Axis)):
        raise flow.mutable_axis(node.name.span)
    symbol = cx.declare(node.name, type, mutable=isinstance(type, Softmax)).symbol
    cx.parameters.add(symbol)
    if node.const:
        cx.constants.add(symbol)
    if isinstance(type, Axis):
        cx.axes[symbol] = AxisInfo(type.extent, symbol, given=True)
    elif type is Plain.DTYPE:
        cx.bind(node.name, Element(TypeVar(symbol, ANY), node.name.span))
    elif type == USIZE:
        cx.sizes[symbol] = dim(symbol)
    elif held := borrows(type):
        if held != {Borrow.OWNED}:
            cx.loans.foreign.add(symbol)
        if held == {Borrow.SHARED}:
            cx.loans.read_only.add(symbol)
    _note_tiles(cx, type, node.type)
    return ir.Param(symbol, type, None, node.const, broadcast, span=node.name.span.to(node.type.span))


def _parameter_type(cx: Context, node: syntax.Param) -> Type:
    if isinstance(node.type, syntax.TermFn) and not node.const:
        return closures.parameter_type(cx, node, node.type)
    if not node.const and (type := softmax.parameter_type(cx, node)):
        return type
    return generics.constant_type(cx, node.type) if node.const else cx.type_of(node.type)


def _note_tiles(cx: Context, type: Type, term: syntax.Term) -> None:
    if any(isinstance(part, Axis | Softmax) or (isinstance(part, Tile) and part.axes) for part in parts(type)):
        cx.on_device(f"a function with the type `{type}` in its signature", term.span)
        cx.usage.rigid = PlacementReason("axes in its signature", term.span)


def _result(cx: Context, term: syntax.Term) -> Type:
    type = cx.type_of(term)
    if isinstance(type, Axis | Index) or not borrows(type) <= {Borrow.OWNED}:
        raise items.misplaced_type(type, term.span, "as a result")
    _note_tiles(cx, type, term)
    return type


def _with_default(cx: Context, node: syntax.Param, param: ir.Param, params: tuple[ir.Param, ...]) -> ir.Param:
    if node.default is None:
        return param
    usage, cx.usage = cx.usage, replace(cx.usage)
    because = Label(node.type.span, "declared here")
    try:
        if isinstance(param.type, Fn):
            value = closures.default(cx, node.default, param.type, node.name.text, because)
        else:
            value = constants.default(cx, node.default, param.type, because)
    finally:
        cx.usage = usage
    later = {each.symbol for each in params[params.index(param) :]}
    if needs(value) & later or (
        borrows(param.type) and not isinstance(value, ir.Const) and not isinstance(value.type, Fn)
    ):
        raise items.complex_default(node.default.span)
    return replace(param, default=value)


def _assume_existence(cx: Context, declared: tuple[ir.Generic, ...], params: tuple[ir.Param, ...]) -> None:
    """A generic that is a dimension of a tensor that must be there is never negative."""
    shapes = (param.type.shape or () for param in params if isinstance(param.type, Tensor) and not param.broadcast)
    given = {extent.size.symbol for shape in shapes for extent in shape}
    for generic in declared:
        if generic.symbol in given:
            cx.facts = cx.facts.assume(Claim(dim(generic.symbol), ">=", dim(0)))


def _fact(cx: Context, node: syntax.Fact) -> None:
    claim = Claim(terms.size_of(cx, node.left), node.op, terms.size_of(cx, node.right))
    for side in (claim.left, claim.right):
        sizes.require_divisors(cx, side, node.span)
    sizes.require(cx, Obligation(claim, f"`{' '.join(node.span.text.split())}` must hold", node.span))


def _require_existence(
    cx: Context, declared: tuple[ir.Generic, ...], params: tuple[ir.Param, ...], node: syntax.Function
) -> None:
    for generic in declared:
        if generic.kind is ir.GenericKind.DIMENSION:
            sizes.require_length(cx, dim(generic.symbol), generic.span)
    typed = [(param.type, param.span) for param in params]
    for type, span in [*typed, (cx.result or UNIT, (node.result or node.name).span)]:
        for extent in terms.extents_in(type, span):
            sizes.require_length(cx, extent.size, extent.origin or span)


def _require_determined(declared: tuple[ir.Generic, ...], params: tuple[ir.Param, ...]) -> None:
    """A pack comes from an argument alone, and a default waits for no later default."""
    shapes = (param.type.shape or () for param in params if isinstance(param.type, Tensor) and not param.broadcast)
    packs = {extent.size.symbol for shape in shapes for extent in shape if extent.pack}
    waiting = {generic.symbol for generic in declared if generic.default} | {param.symbol for param in params}
    for generic in declared:
        if generic.kind is ir.GenericKind.PACK and generic.symbol not in packs:
            raise items.unused_pack(generic.symbol)
        if generic.default and needs(generic.default) & waiting:
            raise items.complex_default(generic.default.span)
        waiting.discard(generic.symbol)
