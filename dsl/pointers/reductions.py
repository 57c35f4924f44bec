"""The rules for the functions that combine or reorder the elements of a block along an axis."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import operators, ownership, scans, sizes
from tgc.dsl.checker.errors import Code
from tgc.dsl.core.elements import INTEGRAL, Prim, acc
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Tile, Tuple
from tgc.dsl.ir import build
from tgc.dsl.pointers import errors, layouts, shapes
from tgc.dsl.pointers.shapes import ONE, Shape, shape_of
from tgc.dsl.pointers.uses import Use
from tgc.grammar import syntax


def total(use: Use) -> ir.Expr:
    return _reduced(use, _widened(use))


def plain(use: Use) -> ir.Expr:
    return _reduced(use, use.numbers("input"))


def extreme(use: Use) -> ir.Expr:
    use.flag("return_indices_tie_break_left")
    if not use.flag("return_indices"):
        return plain(use)
    with use.cx.block() as body:
        value = ownership.temporary(use.cx, use.numbers("input"))
        found = _reduced(use, value), _reduced(use, value, Prim.USIZE, f"arg{use.row.name}")
    pair = build.tuple_of(found, use.span)
    return build.block(body, pair, use.span)


def position(use: Use) -> ir.Expr:
    """The first position wins a tie, which `tie_break_left = false` only permits to change."""
    use.flag("tie_break_left")
    return _reduced(use, use.numbers("input"), Prim.USIZE)


def _reduced(use: Use, value: ir.Expr, elem: Prim | None = None, function: str | None = None) -> ir.Expr:
    rank, keeps = len(shape_of(value.type)), use.flag("keep_dims")
    if "axis" not in use:
        result = use.call(Tile(elem or value.elem), layouts.flattened(use, value), use.option(0), function=function)
        return shapes.filled(result, (ONE,) * rank if keeps else ())
    axis = use.axis("axis", rank)
    type = shapes.block(_without(shape_of(value.type), axis, keeps), elem or value.elem)
    options = [use.option(True, "keep_dims")] if keeps else []
    return use.call(type, value, use.option(axis), *options, function=function)


def _without(shape: Shape, axis: int, keeps: bool) -> Shape:
    return shape[:axis] + ((ONE,) if keeps else ()) + shape[axis + 1 :]


def _widened(use: Use) -> ir.Expr:
    """The operand of a sum, as `T::Acc`, or as the `dtype` that is asked for."""
    value = use.numbers("input")
    if "dtype" not in use:
        return operators.converted(use.cx, value, acc(value.elem), value.span)
    elem = use.dtype("dtype")
    value = operators.converted(use.cx, value, elem, use.nodes["dtype"].span)
    operators.require_among(use.cx, value, frozenset(p for p in Prim if acc(p) is p), f"the `dtype` of {use.what}")
    return value


def running(use: Use) -> ir.Expr:
    value = _widened(use)
    return use.call(value.type, value, use.option(use.axis("axis", len(shape_of(value.type)))), *use.switch("reverse"))


def along(use: Use) -> ir.Expr:
    """A function that keeps the type, along `dim`. `softmax` lines its sums up with or without `keep_dims`."""
    use.flag("keep_dims")
    use.only("ieee_rounding", "false", "for an exactly rounded quotient, use `triton::div_rn`")
    value = use.numbers("x")
    default = 0 if use.row.name == "softmax" else -1
    return use.call(value.type, value, use.option(use.axis("dim", len(shape_of(value.type)), default)))


def sort(use: Use) -> ir.Expr:
    value = _along_the_last(use)
    return use.call(value.type, value, *use.switch("descending"))


def topk(use: Use) -> ir.Expr:
    value, cx = _along_the_last(use), use.cx
    *leading, last = shape_of(value.type)
    size = cx.block_size(cx.infer(use.nodes["k"], USIZE))
    shapes.require_valid(cx, (size,), use.nodes["k"].span)
    k, length = sizes.size_value(size, use.span), sizes.size_value(last, use.span)
    cx.require(Code.TILE_SIZE, build.binary(k, "<=", length), "`k` is ", k, ", but the block has only ", length)
    return use.call(shapes.block([*leading, size], value.elem), value, use.option(k))


def _along_the_last(use: Use) -> ir.Expr:
    value = use.numbers("x")
    rank = len(shape_of(value.type))
    if use.axis("dim", rank, -1) != rank - 1:
        raise errors.bad_argument(f"{use.what} works along the last dimension", use.nodes["dim"].span)
    return value


def gather(use: Use) -> ir.Expr:
    source, index = use.numbers("src"), use.block("index")
    operators.require_among(use.cx, index, INTEGRAL, "the `index` of `gather`")
    have, want = shape_of(source.type), shape_of(index.type)
    axis = use.axis("axis", len(have))
    if len(have) != len(want) or _without(have, axis, False) != _without(want, axis, False):
        message = "`src` and `index` must have the same sizes but along `axis`"
        raise errors.shapes_differ(message, (source, index), use.span)
    return use.call(shapes.block(want, source.elem), source, index, use.option(axis))


def histogram(use: Use) -> ir.Expr:
    value, cx = use.numbers("input"), use.cx
    if len(shape_of(value.type)) != 1:
        raise errors.expected("a block of one dimension", value)
    bins = cx.block_size(cx.infer(use.nodes["num_bins"], USIZE))
    shapes.require_valid(cx, (bins,), use.nodes["num_bins"].span)
    mask = shapes.filled(use.truths("mask"), shape_of(value.type)) if "mask" in use else None
    count = use.option(sizes.size_value(bins, use.span))
    return use.call(shapes.block([bins], Prim.I32), value, count, *([use.arg(mask, "mask")] if mask else []))


def combination(use: Use) -> ir.Expr:
    """`reduce` or `associative_scan`, with a function of the author's."""
    cx, node = use.cx, use.nodes["input"]
    operands = [cx.infer(item) for item in use.items("input")]
    scalars, shape = [Tile(cx.element(operand)) for operand in operands], shapes.common(cx, operands)
    if not shape:
        raise errors.bad_argument(f"{use.what} takes a block, or a tuple of blocks", node.span)
    reverse = use.constant("reverse", BOOL) if "reverse" in use else build.boolean(False, use.span)
    axis, keeps, count = use.axis("axis", len(shape)), use.flag("keep_dims"), len(operands)
    symbols, combine = scans.combining(cx, use.nodes["combine_fn"], scalars)
    result = _without(shape, axis, keeps) if use.row.name == "reduce" else shape
    found = ir.Combination(
        tuple(shapes.filled(operand, shape) for operand in operands),
        Symbol("position", use.span),
        symbols[:count],
        symbols[count:],
        combine,
        False,
        use.row.function,
        axis,
        keeps,
        type=Tuple(tuple(shapes.block(result, scalar.elem) for scalar in scalars)),
        span=use.span,
    )
    chosen: ir.Expr = ir.IfValue(reverse, replace(found, reverse=True), found, type=found.type, span=use.span)
    if isinstance(reverse, ir.Const):
        chosen = replace(found, reverse=bool(reverse.value))
    return chosen if isinstance(node, syntax.Tuple) else build.fields(chosen)[0]
