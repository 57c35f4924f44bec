"""Calls of the author's functions: arguments, generics, defaults, the callee's facts, and where the callee may run."""

from collections.abc import Mapping
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import closures, constants, headers, literals, ownership, sizes, softmax, tensors, terms
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.coercion import same_shape
from tgc.dsl.checker.context import Context, plain
from tgc.dsl.checker.errors import Rejected
from tgc.dsl.checker.errors import calls as errors
from tgc.dsl.checker.instance import Instance
from tgc.dsl.checker.literals import Flex
from tgc.dsl.checker.scope import Callee, Obligation, PlacementReason, Signature
from tgc.dsl.checker.structure import borrows, has_effect, is_numeric, is_scalar, is_trivial, needs, parts, symbols_in
from tgc.dsl.checker.unification import Unifier
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import FLOATING, Prim, TypeVar, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import (
    USIZE,
    Axis,
    Block,
    Fn,
    Index,
    Option,
    Plain,
    Softmax,
    Tensor,
    Tile,
    Tuple,
    Type,
    with_axes,
)
from tgc.dsl.ir import build
from tgc.grammar import Label, Span, syntax

_LITERAL_TYPES = (Prim.I32, Prim.I64, Prim.F32, *Prim)
"""In order of preference, for a generic that only a literal determines."""


def call(cx: Context, callee: Callee, invocation: Invocation) -> ir.Expr:
    signature = signature_of(cx, callee, invocation.name.span)
    closures.refuse_move(cx, invocation.args)
    names = [param.symbol.name for param in signature.params]
    required = [param.symbol.name for param in signature.params if param.default is None]
    instance = terms.given_generics(cx, callee.symbol.name, signature.generics, invocation.generics)
    return invoke(cx, callee, instance, invocation.match(names, required, callee.origin), invocation.span)


def signature_of(cx: Context, callee: Callee, span: Span) -> Signature:
    """Callees are checked before their callers, so one that is still unchecked calls the current function."""
    if not callee.checked:
        raise errors.recursion(callee.symbol, span)
    cx.usage.callees[callee] = None
    if callee.signature is None:
        raise Rejected
    return callee.signature


def applies_elementwise(callee: Callee) -> bool:
    signature, usage = callee.signature, callee.usage
    if signature is None or usage.host or usage.loops or usage.rigid or (usage.pointers and usage.device):
        return False
    return all(is_scalar(part) for part in parts(signature.result) if not isinstance(part, Tuple))


def invoke(
    cx: Context, callee: Callee, instance: Instance, written: Mapping[str, syntax.Expr | ir.Expr], span: Span
) -> ir.Expr:
    """`written` has the arguments by the name of their parameter, in the order of their evaluation."""
    signature = signature_of(cx, callee, span)
    _place(cx, callee, span)
    params = {param.symbol.name: param for param in signature.params}
    unifier = Unifier(cx, callee, signature.generics, instance)
    nodes = {params[name]: node for name, node in written.items()}
    values = _inferring(cx, unifier, nodes)
    _complete(cx, unifier, signature, span)
    for need in signature.obligations:
        shown = {symbol.name: dim(symbol).substitute(instance.sizes) for symbol in sorted(need.claim.symbols())}
        reason = f"in `{callee.symbol.name}`, {need.reason}"
        sizes.require(cx, Obligation(need.claim.substitute(instance.sizes), reason, span), shown, need.span)
    for param, node in nodes.items():
        if isinstance(param.type, Fn) and values[param] is None:
            values[param] = _closure(cx, param, node, instance.type(param.type))
    args = {param: _argument(cx, callee, instance, param, values[param], written) for param in values}
    softmax.require_distinct(args.values())
    ownership.transfer(cx, [(value, instance.type(param.type)) for param, value in args.items()])
    result = terms.instantiated(instance, signature.result, span)
    if applies_elementwise(callee):
        result = with_axes(result, frozenset().union(*(value.axes for value in args.values())))
    if is_numeric(result) and any(borrows(param.type) for param in signature.params):
        result = with_axes(result, cx.guard_axes)
    with cx.block() as before:
        node = _assembled(cx, callee, signature, instance, args, result, span)
    _inherit_requirements(cx, callee, instance)
    return build.block(before, node, span)


def _place(cx: Context, callee: Callee, span: Span) -> None:
    usage, what = callee.usage, f"`{callee.symbol.name}`"
    if usage.pointers:
        if not cx.usage.pointers:
            raise errors.outside_pointer_kernel(callee.symbol, span)
    elif usage.host and not usage.device:
        cx.on_host(what, span)
        if callee.function and callee.function.launch and callee.function.launch.grid is None:
            raise errors.no_grid(callee.symbol, span)
    elif usage.device and not usage.host:
        cx.on_device(what, span)
        cx.usage.free_axes |= usage.free_axes
    cx.usage.loops |= usage.loops
    if (usage.loops or usage.rigid) and not cx.usage.rigid:
        cx.usage.rigid = PlacementReason(f"a call of {what}, which does not apply element by element", span)


def _inferring(
    cx: Context, unifier: Unifier, written: dict[ir.Param, syntax.Expr | ir.Expr]
) -> dict[ir.Param, ir.Expr | None]:
    """Checks the arguments, those with a type of their own first. A `None` waits until its type is known."""
    instance = unifier.instance
    values: dict[ir.Param, ir.Expr | None] = dict.fromkeys(written)
    flexes = {
        p: Flex.FIRM if isinstance(node, ir.Expr) else literals.flexibility(cx, node) for p, node in written.items()
    }
    for param in sorted(written, key=flexes.__getitem__):
        node = written[param]
        if isinstance(param.type, Fn) or (isinstance(node, syntax.NoneLiteral) and isinstance(param.type, Option)):
            continue
        if isinstance(param.type, Softmax) and not isinstance(node, ir.Expr):
            node = softmax.lent(cx, node)
        value = node if isinstance(node, ir.Expr) else cx.precise(node, _hint(unifier, param.type, flexes[param]))
        values[param] = value
        unifier.meet(param, value)
        _settle_parameter(cx, unifier.callee, instance, param, value)
    for param, node in written.items():
        if isinstance(param.type, Fn) and (wanted := _deciding(cx, unifier, param.type, node)):
            values[param] = value = _closure(cx, param, node, wanted)
            unifier.meet(param, value)
    return values


def _deciding(cx: Context, unifier: Unifier, declared: Fn, node: syntax.Expr | ir.Expr) -> Fn | None:
    """The type to check a closure against now, if generics wait for it. Any other is checked once all are known."""
    unifier.solve_sizes()
    unknown = {*unifier.unknown, *(unifier.callee.usage.dimensions - unifier.instance.values.keys())}

    def known(type: Type) -> Type:
        if isinstance(type, Tuple):
            return Tuple(tuple(map(known, type.items)))
        return closures.OPEN if symbols_in(type) & unknown else unifier.instance.type(type)

    wanted = Fn(tuple(map(known, declared.params)), known(declared.result))
    defaults = {symbol for symbol, generic in unifier.generics.items() if generic.default}
    waits = any(symbols_in(type) & unknown & defaults for type in declared.params)
    typed = isinstance(node, syntax.Closure) and all(param.type for param in node.params)
    is_named = isinstance(node, syntax.Path) and closures.variable(cx, node)
    return wanted if symbols_in(declared) & unknown and (typed or is_named or not waits) else None


def _closure(cx: Context, param: ir.Param, node: syntax.Expr | ir.Expr, wanted: Type) -> ir.Expr:
    assert isinstance(wanted, Fn)
    because = Label(param.span, "the parameter is declared here")
    if isinstance(node, ir.Expr):
        return cx.coerce(node, wanted, because)
    return closures.argument(cx, node, wanted, param.symbol.name, because)


def _hint(unifier: Unifier, type: Type, flex: Flex) -> Type | None:
    if isinstance(type, Tile) and isinstance(type.elem, TypeVar) and type.elem.symbol in unifier.unknown:
        among = possible(type.elem) & FLOATING if flex is Flex.FLOAT else possible(type.elem)
        default = unifier.generics[type.elem.symbol].default
        if isinstance(default, ir.TypeValue) and isinstance(default.of, Prim):
            return Tile(default.of)
        return next((Tile(prim) for prim in _LITERAL_TYPES if prim in among), None) if flex else None
    known = unifier.instance.type(type)
    # Only element types serve as hints, and the callee's own generics must not reach the caller.
    if isinstance(known, Tile | Tensor | Block):
        known = Tile(known.elem)
    return known if symbols_in(known).isdisjoint(unifier.generics) else None


def _settle_parameter(cx: Context, callee: Callee, instance: Instance, param: ir.Param, value: ir.Expr) -> None:
    """Records an argument on which other types depend."""
    if param.symbol in callee.usage.dimensions:
        instance.set(param.symbol, build.usize(sizes.host_size(cx, cx.coerce(value, USIZE)), value.span))
    elif isinstance(param.type, Axis):
        if not isinstance(value.type, Axis):
            cx.coerce(value, param.type, Label(param.span, "the parameter is declared here"))
        instance.set(param.symbol, value)
    elif param.type is Plain.DTYPE:
        if not isinstance(value, ir.TypeValue):
            raise errors.not_an_element_type(value)
        instance.set(param.symbol, value)


def _complete(cx: Context, unifier: Unifier, signature: Signature, span: Span) -> None:
    """Solves for the generics, and gives the others their defaults, each as soon as it can be computed."""
    instance, callee = unifier.instance, unifier.callee
    unifier.solve_axes(span)
    typing = [p for p in signature.params if p.symbol in callee.usage.dimensions or p.type is Plain.DTYPE]
    open_ones: list[ir.Generic | ir.Param] = [*signature.generics, *typing]
    own = {*unifier.generics, *(param.symbol for param in signature.params)}
    while True:
        unifier.solve_sizes()
        open_ones = [each for each in open_ones if each.symbol not in instance.values]
        ready = (e for e in open_ones if e.default and needs(e.default) & own <= instance.values.keys())
        if (first := next(ready, None)) is None:
            break
        assert first.default
        value = instance.default(first.default, span)
        if isinstance(first, ir.Generic):
            terms.settle(instance, first, value)
        else:
            _settle_parameter(cx, callee, instance, first, value)
    if open_ones:
        raise errors.not_inferred(callee.symbol.name, open_ones[0].symbol, span)
    terms.distinct_axes((axis, instance.origins[symbol]) for symbol, axis in instance.axes.items())
    for value in instance.values.values():
        if isinstance(value, ir.Size):
            sizes.require_divisors(cx, value.size, value.span)
            sizes.require_fit(cx, value.size, value.span)


def _argument(
    cx: Context,
    callee: Callee,
    instance: Instance,
    param: ir.Param,
    value: ir.Expr | None,
    written: Mapping[str, syntax.Expr | ir.Expr],
) -> ir.Expr:
    wanted, span = instance.type(param.type), written[param.symbol.name].span
    if value is None:
        return ir.Const(None, type=wanted, span=span)
    if param.symbol in callee.usage.dimensions:
        cx.coerce(value, wanted)
        return instance.values[param.symbol]
    if isinstance(wanted, Softmax):
        value = softmax.passed_as(cx, value, wanted)
    if isinstance(wanted, Fn):
        return closures.require(cx, value, wanted, Label(param.span, "the parameter is declared here"))
    takes_one = (is_scalar(param.type) or isinstance(param.type, Index)) and not param.const
    if takes_one and plain(value).axes and not applies_elementwise(callee):
        raise errors.tile_for_scalar(callee.symbol, param, plain(value))
    if param.broadcast:
        value = _broadcast(cx, value, wanted)
    settled = [s for s in sorted(symbols_in(param.type)) if instance.origins.get(s, value.span) != value.span]
    clash = next((s for s in settled if _disagrees(instance, s, value.type)), None)
    because = Label(param.span, "the parameter is declared here")
    if clash:
        known = instance.elems.get(clash) or instance.sizes.get(clash) or instance.axes[clash].name
        because = Label(
            instance.origins[clash], f"this makes `{clash.name}` of `{callee.symbol.name}` equal to `{known}`"
        )
    if takes_one and applies_elementwise(callee):
        return closures.each_element(cx, value, wanted, because)
    return cx.coerce(value, wanted, because)


def _disagrees(instance: Instance, generic: Symbol, found: Type) -> bool:
    """Whether the value of `generic` is absent from the type `found`, and so a likely cause of a mismatch."""
    if generic in instance.elems:
        return all(part.elem != instance.elems[generic] for part in parts(found) if isinstance(part, Tile | Tensor))
    extents = [extent.size for extent in terms.extents_in(found, generic.origin)]
    return generic in instance.sizes and instance.sizes[generic] not in extents


def _broadcast(cx: Context, value: ir.Expr, wanted: Type) -> ir.Expr:
    if isinstance(value.type, Option) and isinstance(wanted, Option) and not isinstance(value, ir.Const):
        inner = replace(value, type=value.type.of)
        wide = _broadcast(cx, inner, wanted.of)
        return value if wide is inner else replace(wide, type=Option(wide.type))
    if isinstance(value.type, Tensor) and isinstance(wanted, Tensor) and wanted.shape is not None:
        fits = same_shape(cx, value.type.shape, wanted.shape)
        return value if fits else tensors.expanded(cx, value, wanted.shape, value.span)
    return value


def _assembled(
    cx: Context,
    callee: Callee,
    signature: Signature,
    instance: Instance,
    args: dict[ir.Param, ir.Expr],
    result: Type,
    span: Span,
) -> ir.Expr:
    """The call itself. Arguments go through variables where they are named twice, or would run out of order."""
    omitted = [param.default for param in signature.params if param not in args and param.default]
    packs = {symbol: value for symbol, value in instance.values.items() if isinstance(value, ir.PackShape)}
    shuffled = list(args) != [param for param in signature.params if param in args]
    named_twice = any(not is_trivial(pack.tensor) for pack in packs.values()) or ir.contains(tuple(omitted), ir.Var)
    effects = (named_twice or shuffled) and any(map(has_effect, args.values()))
    for param, value in args.items():
        place = ownership.place_of(value)
        may_change = effects and place and cx.variables[place.symbol].mutable
        if may_change or ((named_twice or effects) and not is_trivial(value)):
            value = cx.spill(value, param.symbol.name)
        instance.values[param.symbol] = value
        for generic, pack in packs.items():
            if instance.pack_sources[generic] is param.symbol:
                instance.values[generic] = replace(pack, tensor=value)
    for param in signature.params:
        if param.symbol not in instance.values and param.default:
            instance.values[param.symbol] = instance.default(param.default, span)
    generics = tuple(instance.values[generic.symbol] for generic in signature.generics)
    return ir.Call(
        callee.symbol, generics, tuple(instance.values[p.symbol] for p in signature.params), type=result, span=span
    )


def _inherit_requirements(cx: Context, callee: Callee, instance: Instance) -> None:
    """What an inlined callee needs of its arguments becomes the caller's to provide."""
    if callee.usage.host:
        return
    for symbol in sorted(callee.usage.constants & instance.values.keys()):
        constants.require(cx, instance.values[symbol], f"`{symbol.name}` of `{callee.symbol.name}`")
    for symbol in sorted(callee.usage.subdivided):
        headers.require_parallel(cx, instance.axes[symbol], instance.origins[symbol])
