"""The meaning of terms: types, element types, dimensions and the arguments of generics."""

from collections.abc import Iterable

from tgc.dsl import ir
from tgc.dsl.checker import limits, sizes
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import calls, closures, items, names, shapes, values
from tgc.dsl.checker.errors.softmax import misplaced_softmax
from tgc.dsl.checker.instance import Instance
from tgc.dsl.checker.names import resolve
from tgc.dsl.checker.resolution import plain_name
from tgc.dsl.checker.scope import Alias, Binding, Constant, Dimension, Element, Variable
from tgc.dsl.checker.structure import borrowed, parts
from tgc.dsl.core import elements
from tgc.dsl.core.dims import Dim, combine, dim, manageable
from tgc.dsl.core.elements import ANY, PRIMS, PROMOTABLE, Elem, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Axis, Borrow, Extent, Index, Option, Plain, Tensor, Tile, Tuple, Type
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax

CONSTRUCTORS = {
    "DenseTensor": "DenseTensor<[M, N], T>",
    "Tile": "Tile<[m, n], T>",
    "Axis": "Axis<M>",
    "Index": "Index<M>",
    "Option": "Option<T>",
    "Promote": "Promote<A, B>",
}


def type_of(cx: Context, term: syntax.Term) -> Type:
    """An `Axis` or an `Index` may be the whole type, but no part of it."""
    match term:
        case syntax.TermReference(mutable=False, target=syntax.TermName(segments=(syntax.Name(text="str"),))):
            return Plain.STR
        case syntax.TermReference():
            target = cx.type_of(term.target)
            if not isinstance(target, Tensor) or target.borrow is not Borrow.OWNED:
                raise values.not_borrowable(target, term.span)
            return borrowed(target, Borrow.MUTABLE if term.mutable else Borrow.SHARED)
        case syntax.TermTuple():
            return bounded(Tuple(tuple(_part(cx, item) for item in term.items)), term.span)
        case syntax.TermName():
            return _named(cx, term)
        case syntax.TermFn():
            raise closures.misplaced_type(term.span)
    raise names.wrong_kind(term.span, "a type")


def bounded(type: Type, span: Span) -> Type:
    if sum(1 for _ in parts(type)) > limits.TYPE_PARTS:
        raise items.too_complex("this type", span)
    return type


def _part(cx: Context, term: syntax.Term) -> Type:
    type = cx.type_of(term)
    if isinstance(type, Axis | Index):
        raise items.misplaced_type(type, term.span, "inside another type")
    return type


def _named(cx: Context, term: syntax.TermName) -> Type:
    head, *rest = term.segments
    binding = cx.lookup(head)
    if isinstance(binding, Alias):
        type = _expand(cx, binding, term)
    elif head.text in CONSTRUCTORS and not isinstance(binding, Element):
        type = _construct(cx, head.text, term)
    elif term.args is not None and (head.text in PRIMS or binding):
        raise calls.generic_count(head.text, 0, term.span)
    elif head.text == "Softmax" and binding is None:
        raise misplaced_softmax(term.span)
    elif head.text == "dtype":
        type = Plain.DTYPE
    elif isinstance(binding, Element):
        type = Tile(binding.elem)
    elif head.text in PRIMS:
        type = Tile(PRIMS[head.text])
    else:
        binding = resolve(cx, head, "type", [*PRIMS, *CONSTRUCTORS])
        raise names.wrong_kind(head.span, "a type", binding)
    for segment in rest:
        if segment.text != "Acc" or not isinstance(type, Tile) or type.axes:
            raise names.unknown_member(segment, type, ["Acc"])
        type = Tile(elements.acc(type.elem))
    return type


def _construct(cx: Context, name: str, term: syntax.TermName) -> Type:
    match name, [arg.value if arg.name is None else None for arg in term.args or ()]:
        case "DenseTensor", [syntax.TermName(segments=(syntax.Name(text="DynamicShape"),)), elem] if elem:
            return Tensor(None, stored_element(cx, elem), Borrow.OWNED)
        case "DenseTensor", [syntax.TermShape() as shape, elem] if elem:
            return Tensor(_shape(cx, shape), stored_element(cx, elem), Borrow.OWNED)
        case "Tile", [syntax.TermShape(extents=axes), elem] if elem:
            return Tile(element_of(cx, elem), distinct_axes(listed_axes(cx, axes)))
        case "Axis", [extent] if extent:
            return Axis(size_of(cx, extent))
        case "Index", [extent] if extent:
            return Index(size_of(cx, extent))
        case "Option", [of] if of:
            return option(_part(cx, of), term.span)
        case "Promote", [left, right] if left and right:
            return Tile(elements.promote(_promotable(cx, left), _promotable(cx, right)))
    raise items.malformed_type(name, CONSTRUCTORS[name], term.span)


def option(of: Type, span: Span) -> Type:
    if isinstance(of, Option):
        raise items.misplaced_type(of, span, "inside another `Option`")
    return Option(of)


def _promotable(cx: Context, term: syntax.Term) -> Elem:
    elem = element_of(cx, term)
    if not possible(elem) <= PROMOTABLE:
        raise values.unsupported("`Promote`", elem, PROMOTABLE, term.span)
    return elem


def element_of(cx: Context, term: syntax.Term) -> Elem:
    type = cx.type_of(term)
    if not isinstance(type, Tile) or type.axes:
        raise names.wrong_kind(term.span, "an element type")
    return type.elem


def stored_element(cx: Context, term: syntax.Term) -> Elem:
    return storable(element_of(cx, term), term.span)


def storable(elem: Elem, span: Span) -> Elem:
    if not possible(elem) <= ANY:
        raise values.usize_in_tensor(span)
    return elem


def _shape(cx: Context, term: syntax.TermShape) -> tuple[Extent, ...]:
    extents = (
        pack(cx, e) if isinstance(e, syntax.Pack) else Extent(size_of(cx, e), origin=e.span) for e in term.extents
    )
    return one_pack(tuple(extents), term.span)


def one_pack(shape: tuple[Extent, ...], span: Span) -> tuple[Extent, ...]:
    if sum(extent.pack for extent in shape) > 1:
        raise shapes.several_packs(span)
    return shape


def pack(cx: Context, node: syntax.Pack) -> Extent:
    binding = resolve(cx, node.name, "pack")
    if not isinstance(binding, Dimension) or not binding.pack:
        raise names.wrong_kind(node.name.span, "a pack", binding)
    return Extent(binding.size, pack=True, origin=node.span)


def _axis(cx: Context, term: syntax.Term | syntax.Pack) -> Variable:
    binding = _binding(cx, term, "axis")
    if not isinstance(binding, Variable) or not isinstance(binding.type, Axis):
        raise names.wrong_kind(term.span, "an axis", binding)
    return binding


def listed_axes(cx: Context, terms: Iterable[syntax.Term | syntax.Pack]) -> list[tuple[Symbol, Span]]:
    return [(_axis(cx, term).symbol, term.span) for term in terms]


def distinct_axes(axes: Iterable[tuple[Symbol, Span]]) -> frozenset[Symbol]:
    seen: dict[Symbol, Span] = {}
    for axis, span in axes:
        if axis in seen:
            raise shapes.repeated_axis(axis, span, seen[axis])
        seen[axis] = span
    return frozenset(seen)


def _binding(cx: Context, term: syntax.Term | syntax.Pack, kind: str) -> Binding | None:
    match term:
        case syntax.TermName(segments=(name,), args=None) if name.text not in PRIMS:
            return resolve(cx, name, kind)
    return None


def size_of(cx: Context, term: syntax.Term) -> Dim:
    match term:
        case syntax.IntLiteral(value=number, suffix=None | "usize"):
            size = combine("+", dim(number), dim(0))
        case syntax.TermBinary():
            size = combine(term.op, size_of(cx, term.left), size_of(cx, term.right))
        case syntax.TermCall(callee=syntax.TermName(segments=(name,)), args=(a, b)) if name.text in (
            "cdiv",
            "min",
            "max",
        ):
            size = combine(name.text, size_of(cx, a), size_of(cx, b))
        case _:
            return _named_size(cx, term)
    if size is None:
        raise items.too_complex("this dimension", term.span)
    return size


def _named_size(cx: Context, term: syntax.Term) -> Dim:
    match binding := _binding(cx, term, "dimension"):
        case Dimension(size):
            return size
        case Constant(ir.Const(int(number)) as value) if value.type == USIZE:
            return dim(number)
        case Variable(symbol) if symbol in cx.sizes:
            sizes.depend_on(cx, cx.sizes[symbol], term.span)
            return cx.sizes[symbol]
    raise names.wrong_kind(term.span, "a dimension", binding)


def generic_value(cx: Context, generic: ir.Generic, term: syntax.Term) -> ir.Expr:
    """`term` as the argument or the default of `generic`."""
    span = term.span
    if generic.kind is ir.GenericKind.ELEMENT:
        return build.type_value(element_of(cx, term), span)
    if generic.kind is ir.GenericKind.AXIS:
        axis = _axis(cx, term)
        return ir.Var(axis.symbol, type=axis.type, span=span)
    if generic.kind is ir.GenericKind.PACK:
        raise calls.pack_given(generic, span)
    if generic.type == USIZE:
        return build.usize(size_of(cx, term), span)
    if isinstance(term, syntax.BoolLiteral):
        return cx.expect(term, BOOL)
    if isinstance(term, syntax.TermName) and term.args is None:
        return cx.expect(syntax.Path(span, term.segments), generic.type)
    raise names.wrong_kind(span, f"a `{generic.type}`")


def given_generics(
    cx: Context, owner: str, generics: tuple[ir.Generic, ...], args: tuple[syntax.GenericArg, ...] | None
) -> Instance:
    """The instance that a turbofish starts. `_` leaves a generic to be inferred."""
    instance = Instance()
    by_name = {generic.symbol.name: generic for generic in generics}
    for position, arg in enumerate(args or ()):
        if arg.name and arg.name.text not in by_name:
            raise calls.unknown_argument(owner, arg.name, list(by_name), "generic")
        if not arg.name and position >= len(generics):
            raise calls.generic_count(owner, len(generics), arg.span)
        generic = by_name[arg.name.text] if arg.name else generics[position]
        if generic.symbol in instance.values:
            raise calls.repeated_argument(generic.symbol.name, arg.span, instance.origins[generic.symbol])
        if plain_name(arg.value) != "_":
            settle(instance, generic, generic_value(cx, generic, arg.value))
    return instance


def settle(instance: Instance, generic: ir.Generic, value: ir.Expr) -> None:
    """Gives `generic` its argument, which must lie in its bound."""
    if isinstance(value, ir.TypeValue) and isinstance(generic.type, Tile):
        if not possible(value.of) <= possible(generic.type.elem):
            raise calls.outside_bound(generic, value.of, value.span)
    elif isinstance(value, ir.Const) and isinstance(value.value, int) and value.type == USIZE:
        value = build.usize(dim(value.value), value.span)
    instance.set(generic.symbol, value)


def _expand(cx: Context, alias: Alias, term: syntax.TermName) -> Type:
    name = term.segments[0].text
    instance = given_generics(cx, name, alias.generics, term.args)
    for generic in alias.generics:
        if generic.symbol not in instance.values:
            if generic.default is None:
                raise calls.generic_count(name, len(alias.generics), term.span)
            settle(instance, generic, instance.default(generic.default, term.span))
    distinct_axes((axis, instance.origins[symbol]) for symbol, axis in instance.axes.items())
    return instantiated(instance, alias.type, term.span)


def instantiated(instance: Instance, type: Type, span: Span) -> Type:
    type = instance.type(type)
    if not all(manageable(extent.size) for extent in extents_in(type, span)):
        raise items.too_complex("a dimension here", span)
    return type


def extents_in(type: Type, span: Span) -> list[Extent]:
    """Each length that `type` names. `span` is the origin of those that have none."""
    extents: list[Extent] = []
    for part in parts(type):
        if isinstance(part, Tensor):
            extents += part.shape or ()
        elif isinstance(part, Axis | Index):
            extents.append(Extent(part.extent, origin=span))
    return extents
