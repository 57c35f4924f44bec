"""Host operations on whole tensors: allocation, views and questions about shape. `zeros` and `full` also make tiles."""

from collections.abc import Callable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import literals, ownership, sizes, terms
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.coercion import same_extent
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import calls, items, shapes, values
from tgc.dsl.checker.scope import Obligation
from tgc.dsl.checker.structure import borrows, has_effect
from tgc.dsl.checker.tiles import axis_argument, is_axis
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.prover import Claim, Verdict
from tgc.dsl.core.types import BOOL, USIZE, Borrow, Extent, Tensor, Tile, Type
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax

Shape = tuple[Extent, ...]


def create(cx: Context, call: Invocation, hint: Type | None) -> ir.Expr:
    """`empty`, `zeros` or `full`: a tile if the list names axes, else a tensor."""
    name = call.name.text
    params, example = (["shape", "value"], "[M, N], 1.0") if name == "full" else (["shape"], "[M, N]")
    listed, *rest = call.take(*params, generic=True)
    entries = _listed(listed, "dimensions or axes", f"{name}::<f32>({example})")
    tile = any(is_axis(cx, entry) for entry in entries) if entries else bool(cx.kernel or cx.usage.device)
    given = terms.element_of(cx, call.generics[0].value) if call.generics else None
    elem = given or literals.hinted_element(hint)
    if rest:
        fill = cx.infer(rest[0], Tile(elem) if elem else None)
        elem = given or cx.element(fill)
    elif elem is None:
        raise calls.unknown_element(name, call.span)
    else:
        fill = build.zero(elem, call.span)
    if tile:
        if name == "empty":
            raise shapes.empty_tile(call.span)
        axes = ((axis_argument(cx, _plain_entry(entry)), entry.span) for entry in entries)
        type = Tile(elem, terms.distinct_axes(axes))
        return replace(cx.coerce(fill, type), span=call.span)
    cx.on_host("allocating a tensor", call.span)
    tensor = Tensor(_shape(cx, listed), terms.storable(elem, call.span), Borrow.OWNED)
    return ir.Allocate(None if name == "empty" else cx.coerce(fill, Tile(elem)), type=tensor, span=call.span)


def create_like(cx: Context, call: Invocation) -> ir.Expr:
    like = cx.infer(call.take("tensor", generic=True)[0])
    if isinstance(like.type, Tile) and call.name.text == "zeros_like" and not has_effect(like):
        elem = terms.element_of(cx, call.generics[0].value) if call.generics else like.elem
        return cx.coerce(build.zero(elem, call.span), Tile(elem, like.axes))
    type = replace(require_tensor(like), borrow=Borrow.OWNED)
    if call.generics:
        type = replace(type, elem=terms.stored_element(cx, call.generics[0].value))
    cx.on_host("allocating a tensor", call.span)
    fill = build.zero(type.elem, call.span) if call.name.text == "zeros_like" else None
    return ir.Allocate(fill, like, type=type, span=call.span)


def require_tensor(value: ir.Expr) -> Tensor:
    if not isinstance(value.type, Tensor):
        raise values.not_a_tensor(value)
    return value.type


def _listed(node: syntax.Expr, what: str, example: str) -> tuple[syntax.Expr | syntax.Pack, ...]:
    if not isinstance(node, syntax.Array):
        raise shapes.not_a_list(node.span, what, example)
    return node.items


def _plain_entry(entry: syntax.Expr | syntax.Pack) -> syntax.Expr:
    if isinstance(entry, syntax.Pack):
        raise shapes.misplaced_pack(entry.span)
    return entry


def _shape(cx: Context, node: syntax.Expr) -> Shape:
    extents = (
        terms.pack(cx, entry)
        if isinstance(entry, syntax.Pack)
        else Extent(sizes.dimension(cx, entry), origin=entry.span)
        for entry in _listed(node, "dimensions", "[M, N]")
    )
    return terms.one_pack(tuple(extents), node.span)


def _static_shape(tensor: ir.Expr, what: str) -> Shape:
    shape = require_tensor(tensor).shape
    if shape is None:
        raise shapes.dynamic_shape(tensor, what)
    return shape


def _entry_number(cx: Context, node: syntax.Expr, rank: int) -> int:
    value = cx.expect(node, USIZE)
    if not isinstance(value, ir.Const) or not isinstance(value.value, int) or not -rank <= value.value < rank:
        raise shapes.no_such_dimension(node.span, rank)
    return value.value % rank


def _viewed(tensor: ir.Expr, shape: Shape) -> Tensor:
    return Tensor(shape, tensor.elem, Borrow.SHARED)


def _permute(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    shape = _static_shape(tensor, f"`.{call.name.text}`")
    if call.name.text == "t":
        call.take()
        if len(shape) != 2 or any(extent.pack for extent in shape):
            raise shapes.not_a_matrix(tensor, call.span)
        order: tuple[int, ...] = (1, 0)
    else:
        (node,) = call.take("order")
        entries = _listed(node, "positions", "x.permute([1, 0, 2])")
        order = tuple(_entry_number(cx, _plain_entry(entry), len(shape)) for entry in entries)
        if sorted(order) != list(range(len(shape))):
            raise shapes.not_a_permutation(node.span, len(shape))
    return ir.View("permute", tensor, order, type=_viewed(tensor, tuple(shape[i] for i in order)), span=call.span)


def _reshape(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    shape, span = _shape(cx, *call.take("shape")), call.span
    old, count = require_tensor(tensor).shape, sizes.element_count(shape, span)
    reason = "`reshape` must keep the number of elements"
    if old is not None:
        sizes.require(cx, Obligation(Claim(sizes.element_count(old, span), "==", count), reason, span))
    else:
        if ownership.place_of(tensor) is None:
            raise shapes.unnamed_tensor(tensor.span)
        found, wanted = ir.TensorQuery("numel", tensor, type=USIZE, span=span), sizes.size_value(count, span)
        same = build.binary(found, "==", wanted, span)
        sizes.check(cx, same, reason, {"the old number": found, "the new one": wanted})
    return ir.View("reshape", tensor, type=_viewed(tensor, shape), span=span)


def _narrow(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    shape = _static_shape(tensor, "`.narrow`")
    position, first, length = call.take("dim", "start", "len")
    entry = _entry_number(cx, position, len(shape))
    if shape[entry].pack:
        raise shapes.misplaced_pack(position.span)
    start, size, limit = sizes.host_size(cx, cx.expect(first, USIZE)), sizes.dimension(cx, length), shape[entry].size
    sizes.require(cx, Obligation(Claim(start, ">=", dim(0)), "`narrow` must not start below 0", first.span))
    sizes.require(cx, Obligation(Claim(start + size, "<=", limit), f"`narrow` must end within `{limit}`", call.span))
    narrowed = _viewed(tensor, (*shape[:entry], Extent(size, origin=length.span), *shape[entry + 1 :]))
    return ir.View("narrow", tensor, (entry,), sizes.size_value(start, first.span), type=narrowed, span=call.span)


def _expand(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    return expanded(cx, tensor, _shape(cx, *call.take("shape")), call.span)


def expanded(cx: Context, tensor: ir.Expr, shape: Shape, span: Span) -> ir.Expr:
    """`tensor`, broadcast to `shape` as torch does."""
    old = _static_shape(tensor, "broadcasting")
    cx.on_host("making a view", span)
    if len(old) > len(shape):
        raise shapes.not_expandable(tensor, old, shape, span)
    for before, after in zip(reversed(old), reversed(shape), strict=False):
        if not same_extent(cx, before, after):
            verdicts = {cx.facts.decide(Claim(before.size, "==", size)) for size in (dim(1), after.size)}
            if before.pack or after.pack or verdicts == {Verdict.NO}:
                raise shapes.not_expandable(tensor, old, shape, span)
            if Verdict.YES not in verdicts:
                _check_expansion(cx, before.size, after.size, span)
    return ir.View("expand", tensor, type=_viewed(tensor, shape), span=span)


def _check_expansion(cx: Context, before: Dim, after: Dim, span: Span) -> None:
    old, new, one = (sizes.size_value(size, span) for size in (before, after, dim(1)))
    kept, single = (build.binary(old, "==", other, span) for other in (new, one))
    either = build.binary(kept, "|", single, span)
    sizes.check(cx, either, "only a dimension of 1 broadcasts", {str(before): old, str(after): new})


def _copy(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    """The result may share memory with `tensor`, so it is owned only if that was."""
    type = require_tensor(tensor)
    if type.borrow is Borrow.MUTABLE:
        type = replace(type, borrow=Borrow.SHARED)
    if call.name.text == "contiguous":
        call.take()
        return ir.View("contiguous", tensor, type=type, span=call.span)
    if not call.generics or call.args:
        raise calls.unknown_element(".to", call.span)
    call.take(generic=True)
    return ir.View(
        "to", tensor, type=replace(type, elem=terms.stored_element(cx, call.generics[0].value)), span=call.span
    )


def _clone(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    call.take()
    return ir.View("clone", tensor, type=replace(require_tensor(tensor), borrow=Borrow.OWNED), span=call.span)


def _with_grad(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    type = replace(require_tensor(tensor), borrow=Borrow.SHARED)
    return ir.View("with_grad", tensor, start=cx.expect(call.take("wanted")[0], BOOL), type=type, span=call.span)


def _stride(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    return ir.TensorQuery("stride", tensor, _torch_position(cx, tensor, *call.take("dim")), type=USIZE, span=call.span)


def _torch_position(cx: Context, tensor: ir.Expr, node: syntax.Expr) -> ir.Expr:
    position, shape = cx.expect(node, USIZE), require_tensor(tensor).shape
    if isinstance(position, ir.Const) and shape is not None and not any(extent.pack for extent in shape):
        return replace(position, value=_entry_number(cx, node, len(shape)))
    return position


def shape_entry(cx: Context, tensor: ir.Expr, node: syntax.Index) -> ir.Expr:
    """`x.shape[i]`."""
    if len(node.indices) != 1 or isinstance(node.indices[0], syntax.FullSlice):
        raise shapes.index_count(tensor, len(node.indices), 1, node.span)
    position, shape = _torch_position(cx, tensor, node.indices[0]), require_tensor(tensor).shape
    if isinstance(position, ir.Const) and isinstance(i := position.value, int) and shape and ownership.place_of(tensor):
        passed = shape[: i + 1] if i >= 0 else shape[i:][::-1]
        if not any(extent.pack for extent in passed):
            return sizes.size_value(passed[-1].size, node.span)
    cx.on_host("asking for a shape", node.span)
    return ir.TensorQuery("shape", tensor, position, type=USIZE, span=node.span)


def numel(cx: Context, tensor: ir.Expr, call: Invocation) -> ir.Expr:
    call.take()
    shape = require_tensor(tensor).shape
    if shape is not None and ownership.place_of(tensor):
        return sizes.size_value(sizes.element_count(shape, call.span), call.span)
    cx.on_host("counting elements", call.span)
    return ir.TensorQuery("numel", tensor, type=USIZE, span=call.span)


def needs_grad(cx: Context, call: Invocation) -> ir.Expr:
    tensor = cx.infer(call.take("tensor")[0])
    if not isinstance(tensor, ir.Var) or tensor.symbol not in cx.parameters or not borrows(tensor.type):
        raise items.needs_grad_of_other(tensor.span)
    return ir.TensorQuery("needs_grad", tensor, type=BOOL, span=call.span)


HOST_METHODS: dict[str, Callable[[Context, ir.Expr, Invocation], ir.Expr]] = {
    "t": _permute,
    "permute": _permute,
    "reshape": _reshape,
    "narrow": _narrow,
    "expand": _expand,
    "contiguous": _copy,
    "to": _copy,
    "clone": _clone,
    "with_grad": _with_grad,
    "stride": _stride,
}
