"""The rules for the functions that make blocks, rearrange them, or tell Triton about them."""

from tgc.dsl import ir
from tgc.dsl.checker import operators, sizes
from tgc.dsl.checker.errors import Code
from tgc.dsl.core.dims import combine, dim
from tgc.dsl.core.elements import FP8, INTEGRAL, Elem, Prim, possible
from tgc.dsl.core.types import USIZE, Pointers, Tile, Tuple
from tgc.dsl.ir import build
from tgc.dsl.pointers import effects, errors, shapes
from tgc.dsl.pointers.shapes import Shape, layout, reshaped, shape_arg, shape_of
from tgc.dsl.pointers.uses import Use
from tgc.grammar import Span


def program_axis(use: Use) -> ir.Expr:
    return use.call(USIZE, use.option(use.number(use.nodes["axis"], "`axis`", range(3))))


def arange(use: Use) -> ir.Expr:
    cx = use.cx
    start, end = (cx.block_size(cx.infer(use.nodes[name], USIZE)) for name in ("start", "end"))
    if "step" in use and cx.expect(use.nodes["step"], USIZE) != build.usize(1, use.span):
        raise errors.bad_argument("the step of `arange` is 1", use.nodes["step"].span, "multiply the result instead")
    length = end - start
    if start.constant is None and start == combine("/", end, dim(2)):
        # The upper half has the size of the lower one, which holds if the whole is even.
        cx.rejoined(start * 2, use.span)
        length = start
    shapes.require_valid(cx, (length,), use.span)
    first, last, zero, most = (sizes.size_value(size, use.span) for size in (start, end, dim(0), dim(2**31)))
    if start != dim(0):
        inside = build.binary(build.binary(first, ">=", zero), "&", build.binary(last, "<", most))
        cx.require(Code.TILE_SIZE, inside, "`arange` must lie in 0..2^31, but is ", first, "..", last)
    return use.call(shapes.block([length], Prim.USIZE), use.option(first), use.option(last))


def zeros(use: Use) -> ir.Expr:
    return _zeros(use, use.shape("shape"), use.dtype("dtype"))


def zeros_like(use: Use) -> ir.Expr:
    like = use.value("input")
    result = _zeros(use, shape_of(like.type), use.cx.element(like))
    if not effects.has_effect(use.cx, like):
        return result
    return ir.Block((ir.Evaluate(like, span=like.span),), result, type=result.type, span=use.span)


def _zeros(use: Use, shape: Shape, elem: Elem) -> ir.Expr:
    if possible(elem) & FP8 or not shape:
        return shapes.filled(ir.Const(0, type=Tile(elem), span=use.span), shape)
    dtype = use.option(build.type_value(elem, use.span))
    return use.call(shapes.block(shape, elem), shape_arg(shape, use.span), dtype, function="zeros")


def full(use: Use) -> ir.Expr:
    shape, elem = use.shape("shape"), use.dtype("dtype")
    return shapes.filled(use.cx.expect(use.nodes["value"], Tile(elem)), shape)


def broadcast_to(use: Use) -> ir.Expr:
    return shapes.filled(use.value("input"), use.shape("shape"))


def broadcast(use: Use) -> ir.Expr:
    values = [use.value("input"), use.value("other")]
    shape = shapes.common(use.cx, values)
    return build.tuple_of((shapes.filled(value, shape) for value in values), use.span)


def expand_dims(use: Use) -> ir.Expr:
    value, nodes = use.value("input"), use.items("axis")
    rank = len(shape_of(value.type)) + len(nodes)
    added = {use.number(node, "an axis", range(-rank, rank)) % rank for node in nodes}
    if len(added) < len(nodes):
        raise errors.bad_argument("an axis is named twice", use.nodes["axis"].span)
    return shapes.expanded(value, [at not in added for at in range(rank)], use.span)


def reshape(use: Use) -> ir.Expr:
    """It keeps the order of the elements, which `can_reorder` only permits to change."""
    value, shape, span = use.block("input"), use.shape("shape"), use.span
    use.flag("can_reorder")
    if not shape:
        raise errors.bad_argument("the new shape needs a dimension", use.nodes["shape"].span)
    old, new = (shapes.count(each, span) for each in (shape_of(value.type), shape))
    if old != new:
        before, after = sizes.size_value(old, span), sizes.size_value(new, span)
        message = (
            f"`{errors.spelt(shape_of(value.type))}` and `{errors.spelt(shape)}` must have as many elements, but have "
        )
        use.cx.require(Code.TILE_SIZE, build.binary(before, "==", after), message, before, " and ", after)
    return _reshaped(use, value, shape)


def ravel(use: Use) -> ir.Expr:
    value = use.block("x")
    use.flag("can_reorder")
    return _reshaped(use, value, (use.cx.rejoined(shapes.count(shape_of(value.type), use.span), use.span),))


def flattened(use: Use, value: ir.Expr) -> ir.Expr:
    return _reshaped(use, value, (shapes.count(shape_of(value.type), use.span),))


def _reshaped(use: Use, value: ir.Expr, shape: Shape) -> ir.Expr:
    if shape == shape_of(value.type):
        return value
    return layout("reshape", value, reshaped(value.type, shape), shape_arg(shape, use.span), span=use.span)


def permute(use: Use) -> ir.Expr:
    value = use.block("input")
    rank = len(shape_of(value.type))
    if "dims" not in use:
        return transposed(value, use.span)
    order = [use.number(node, "a dimension", range(rank)) for node in use.items("dims")]
    if sorted(order) != list(range(rank)):
        raise errors.bad_argument(f"`dims` must name each of the {rank} dimensions once", use.nodes["dims"].span)
    return _permuted(value, order, use.span)


def transposed(value: ir.Expr, span: Span) -> ir.Expr:
    """With its last two dimensions exchanged."""
    rank = len(shape_of(value.type))
    if rank < 2:
        raise errors.expected("a block of two or more dimensions", value)
    return _permuted(value, [*range(rank - 2), rank - 1, rank - 2], span)


def _permuted(value: ir.Expr, order: list[int], span: Span) -> ir.Expr:
    shape = shape_of(value.type)
    type = reshaped(value.type, [shape[at] for at in order])
    return layout("permute", value, type, shape_arg(map(dim, order), span), span=span)


def join(use: Use) -> ir.Expr:
    return _joined(use, *use.alike("a", "b"))


def _joined(use: Use, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    shape = (*shapes.common(use.cx, (a, b)), dim(2))
    shapes.require_small(use.cx, shape, use.span)
    return use.call(shapes.block(shape, a.elem), a, b, function="join")


def interleave(use: Use) -> ir.Expr:
    pairs = join(use)
    *leading, _ = shape_of(pairs.type)
    return _reshaped(use, pairs, (*leading[:-1], use.cx.rejoined(leading[-1] * 2, use.span))) if leading else pairs


def cat(use: Use) -> ir.Expr:
    """Triton's own may reorder the elements; this never does."""
    a, b = use.alike("input", "other")
    use.flag("can_reorder")
    if len(shape_of(a.type)) != 1 or shape_of(a.type) != shape_of(b.type):
        raise errors.shapes_differ("`cat` takes two blocks of one dimension and the same size", (a, b), use.span)
    size = use.cx.rejoined(shape_of(a.type)[0] * 2, use.span)
    return _reshaped(use, transposed(_joined(use, a, b), use.span), (size,))


def split(use: Use) -> ir.Expr:
    value = use.numbers("a")
    *leading, last = shape_of(value.type)
    if last != dim(2):
        raise errors.shapes_differ("`split` takes a block whose last size is the literal 2", [value], use.span)
    return use.call(Tuple((shapes.block(leading, value.elem),) * 2), value)


def hint(use: Use) -> ir.Expr:
    value, cx = use.value("input"), use.cx
    if not isinstance(value.type, Pointers):
        operators.require_among(cx, value, INTEGRAL, use.what)
    rank = len(shape_of(value.type))
    factors = [cx.static(cx.expect(node, USIZE), "a hint") for node in use.items("values")]
    if len(factors) != (max(rank, 1) if use.row.name == "multiple_of" else rank) or not factors:
        message = f"{use.what} takes a block, and a value for each of its dimensions"
        raise errors.shapes_differ(message, [value], use.span)
    for factor in factors:
        low, high = (build.usize(limit, factor.span) for limit in (0, 2**31))
        inside = build.binary(build.binary(factor, ">", low), "&", build.binary(factor, "<", high))
        cx.require(Code.BAD_ARGUMENTS, inside, "a hint must lie in 1..2^31, but is ", factor)
    return layout(
        use.row.function, value, value.type, ir.Arg(tuple(factors), typed=False, span=use.span), span=use.span
    )
