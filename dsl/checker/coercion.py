"""Where a value meets a type.

Nothing converts: a tile may gain axes, a borrow may weaken, and a shape may be forgotten or checked.
"""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import ownership, sizes
from tgc.dsl.checker.context import Context, plain
from tgc.dsl.checker.errors import borrows, shapes, values
from tgc.dsl.core.types import Axis, Borrow, Extent, Index, Option, Plain, Tensor, Tile, Tuple, Type
from tgc.dsl.ir import build
from tgc.grammar import Label


def coerce(cx: Context, value: ir.Expr, wanted: Type, because: Label | None = None) -> ir.Expr:
    """`value` as a `wanted`. A tensor keeps its own type wherever the run-time value is the same."""
    if isinstance(wanted, Axis):
        if not isinstance(value.type, Axis) or not sizes.equal(cx, value.type.extent, wanted.extent):
            raise values.mismatch(value, wanted, because)
        return value
    if isinstance(wanted, Index):
        if not sizes.lies_below(cx, value, wanted.extent):
            raise values.mismatch(value, wanted, because)
        return plain(value)
    value = plain(value)
    match value.type, wanted:
        case found, _ if found is Plain.NEVER or fits(cx, found, wanted):
            return value
        case Tile(elem, axes), Tile() if elem == wanted.elem:
            if not axes <= wanted.axes:
                raise shapes.extra_axes(value, wanted.axes, because)
            return build.broadcast(value, wanted.axes)
        case Tensor() as found, Tensor() if found.elem == wanted.elem:
            return _tensor(cx, value, found, wanted, because)
        case Option(found), Option(of):
            # The value inside has the better explanation, if it has one.
            if isinstance(found, Tensor) and isinstance(of, Tensor) and found.shape is not None:
                coerce(cx, replace(value, type=found), of, because)
        case Tuple(items), Tuple() if len(items) == len(wanted.items):
            return _tuple(cx, value, wanted, because)
    raise values.mismatch(value, wanted, because)


def fits(cx: Context, found: Type, wanted: Type) -> bool:
    """Whether a `found` is a `wanted` as it stands."""
    match found, wanted:
        case Tensor(), Tensor():
            lends = wanted.borrow in (found.borrow, Borrow.SHARED)
            return lends and found.elem == wanted.elem and same_shape(cx, found.shape, wanted.shape)
        case Option(a), Option(b):
            return fits(cx, a, b)
        case Tuple(these), Tuple(those):
            return len(these) == len(those) and all(fits(cx, a, b) for a, b in zip(these, those, strict=True))
    return found == wanted


def same_shape(cx: Context, found: tuple[Extent, ...] | None, wanted: tuple[Extent, ...] | None) -> bool:
    if found is None or wanted is None:
        return wanted is None
    return len(found) == len(wanted) and all(same_extent(cx, a, b) for a, b in zip(found, wanted, strict=True))


def same_extent(cx: Context, a: Extent, b: Extent) -> bool:
    return a == b or (not a.pack and not b.pack and sizes.equal(cx, a.size, b.size))


def _tensor(cx: Context, value: ir.Expr, found: Tensor, wanted: Tensor, because: Label | None) -> ir.Expr:
    if wanted.borrow not in (found.borrow, Borrow.SHARED):
        raise borrows.wrong_borrow(value, found, wanted, because)
    assert wanted.shape is not None
    if found.shape is None:
        cx.on_host("checking a dynamic shape", value.span)
        return ir.View("shaped", value, type=replace(found, shape=wanted.shape), span=value.span)
    differing = [(a, b) for a, b in zip(found.shape, wanted.shape, strict=False) if not same_extent(cx, a, b)]
    raise shapes.shape_mismatch(value, found.shape, wanted.shape, differing[:1], because)


def _tuple(cx: Context, value: ir.Expr, wanted: Tuple, because: Label | None) -> ir.Expr:
    if isinstance(value, ir.Tuple):
        items = (coerce(cx, item, type, because) for item, type in zip(value.items, wanted.items, strict=True))
        return build.tuple_of(tuple(items), value.span)
    with cx.block() as body:
        result = _tuple(cx, build.tuple_of(build.fields(ownership.temporary(cx, value)), value.span), wanted, because)
    return build.block(body, result, value.span)


def join(cx: Context, a: Type, b: Type) -> Type | None:
    """The type of a choice between an `a` and a `b`, if there is one."""
    match a, b:
        case (Plain.NEVER, other) | (other, Plain.NEVER):
            return other
        case Tile(), Tile() if a.elem == b.elem:
            return Tile(a.elem, a.axes | b.axes)
        case Tensor(), Tensor() if a.elem == b.elem:
            shape = None if a.shape is None else b.shape
            weaker = Tensor(shape, a.elem, a.borrow if a.borrow is b.borrow else Borrow.SHARED)
            return weaker if fits(cx, a, weaker) else None
        case Option(x), Option(y):
            of = join(cx, x, y)
            return Option(of) if of and fits(cx, x, of) and fits(cx, y, of) else None
        case Tuple(these), Tuple(those) if len(these) == len(those):
            items = [item for x, y in zip(these, those, strict=True) if (item := join(cx, x, y))]
            return Tuple(tuple(items)) if len(items) == len(these) else None
    return a if a == b else None
