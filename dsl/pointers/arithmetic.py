"""The rules for `dot`, and for the functions that work element by element or on constants."""

from itertools import product

from tgc.dsl import ir
from tgc.dsl.checker import builtins, literals, operators, sizes
from tgc.dsl.checker.errors import Code, values
from tgc.dsl.checker.tiles import PRECISIONS
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import FP8, REAL, Elem, Prim, acc, possible
from tgc.dsl.core.types import BOOL, UNIT, USIZE, Option, Plain, Pointers, Tensor, Tile, Tuple, Type
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import UNKNOWN, evaluate
from tgc.dsl.pointers import errors, shapes
from tgc.dsl.pointers.context import KernelContext, bits, is_among, same_type
from tgc.dsl.pointers.shapes import shape_of
from tgc.dsl.pointers.static import PRECISION
from tgc.dsl.pointers.uses import Use
from tgc.grammar import Label, Span, syntax

_BYTES = FP8 | {Prim.I8}


def elementwise(use: Use) -> ir.Expr:
    row, hint = ELEMENTWISE[use.row.function], use.hint
    if row.among == REAL and not literals.is_float_hint(hint):
        hint = Tile(Prim.F32)
    use.only("propagate_nan", "triton::PropagateNan::ALL", "NaN is always kept")
    nodes = [use.nodes[name] for name in use.row.params.split() if not name.endswith("?")]
    return builtins.apply(use.cx, row, operators.operands(use.cx, nodes, hint), use.span)


def function(use: Use) -> ir.Expr:
    """A function of Triton's, on operands of one type and one shape."""
    operands = use.alike(*use.row.params.split())
    shape = shapes.common(use.cx, operands)
    return use.call(shapes.block(shape, operands[0].elem), *(shapes.filled(operand, shape) for operand in operands))


def divide(use: Use) -> ir.Expr:
    x, y = use.alike("x", "y")
    if not use.flag("ieee_rounding"):
        return operators.apply(use.cx, "/", x, y, use.span)
    operators.require_among(use.cx, x, frozenset({Prim.F32}), "`ieee_rounding`")
    shape = shapes.common(use.cx, (x, y))
    return use.call(shapes.block(shape, x.elem), shapes.filled(x, shape), shapes.filled(y, shape), function="div_rn")


def where(use: Use) -> ir.Expr:
    cx, condition, nodes = use.cx, use.truths("condition"), (use.nodes["x"], use.nodes["y"])
    if any(isinstance(found, Pointers | Tensor) for found in cx.preview(nodes)):
        x, y = use.value("x"), use.value("y")
        if not isinstance(x.type, Pointers) or not isinstance(y.type, Pointers) or x.elem != y.elem:
            raise values.arms_differ(x, y)
        type: Type = y.type if x.type.writes else x.type
    else:
        x, y = use.alike("x", "y")
        type = x.type
    return use.call(shapes.reshaped(type, shapes.common(cx, (condition, x, y))), condition, x, y)


def cast(use: Use) -> ir.Expr:
    use.only("fp_downcast_rounding", '"rtne"', "a cast always rounds to nearest even")
    value, elem = use.value("input"), use.dtype("dtype")
    return (bitcast if use.flag("bitcast") else operators.converted)(use.cx, value, elem, use.span)


def bitcast(cx: KernelContext, value: ir.Expr, elem: Elem, span: Span) -> ir.Expr:
    source = cx.element(value)
    prims = possible(elem) | possible(source)
    if Prim.BOOL in prims or len({prim.bits for prim in prims}) > 1:
        if not cx.is_deferred(source, elem):
            raise values.bad_bitcast(value, elem, span)
        same = build.binary(bits(source, span), "==", bits(elem, span))
        cx.require(
            Code.UNSUPPORTED_TYPE, same, "a bitcast keeps the width, but this one is from ", source, " to ", elem
        )
    return ir.Bitcast(value, type=cx.elementwise(elem, [value]), span=span)


def random(use: Use) -> ir.Expr:
    cx = use.cx
    seed, offset = operators.integer_scalar(cx, use.nodes["seed"]), use.value("offset")
    operators.require_among(cx, offset, use.row.among, use.what)
    type = cx.elementwise(Prim.U32 if "randint" in use.row.name else Prim.F32, [offset])
    rounds = [use.option(use.number(use.nodes["n_rounds"], "`n_rounds`", range(1, 33)))] if "n_rounds" in use else []
    return use.call(Tuple((type,) * 4) if use.row.name.endswith("4x") else type, seed, offset, *rounds)


def swizzle(use: Use) -> ir.Expr:
    """It is written out, so that a launch can bound its results."""
    cx = use.cx
    with cx.block() as body:
        i, j, rows, columns, group = (cx.spill(cx.expect(use.nodes[p], USIZE), p) for p in use.row.params.split())
        tile = cx.spill(build.binary(build.binary(i, "*", columns), "+", j), "tile")
        width = cx.spill(build.binary(group, "*", columns), "width")
        first = cx.spill(build.binary(build.binary(tile, "/", width), "*", group), "first")
        height = cx.spill(build.apply("min", build.binary(rows, "-", first), group), "height")
        rest = cx.spill(build.binary(tile, "%", width), "rest")
    row, column = build.binary(first, "+", build.binary(rest, "%", height)), build.binary(rest, "/", height)
    return build.block(body, build.tuple_of((row, column), use.span), use.span)


def next_power_of_2(use: Use) -> ir.Expr:
    cx = use.cx
    value = build.constant_call(use.row.function, [use.constant("n", USIZE)], USIZE, use.span)
    if (number := evaluate(value)) is not UNKNOWN:
        return build.usize(number, use.span)
    return value if cx.in_attribute or cx.closed(value) is None else sizes.size_value(cx.block_size(value), use.span)


def static_assert(use: Use) -> ir.Expr:
    condition = use.constant("cond", BOOL)
    use.cx.require(Code.NEVER_HOLDS, condition, _message(use))
    return build.unit(use.span)


def device_assert(use: Use) -> ir.Expr:
    holds = use.truths("cond")
    if "mask" in use:
        mask = use.truths("mask")
        masked = ir.Unary("!", mask, type=mask.type, span=mask.span)
        holds = ir.Binary("|", holds, masked, type=use.cx.elementwise(Prim.BOOL, (holds, mask)), span=use.span)
    return use.call(UNIT, holds, use.place(f": {_message(use)}"))


def _message(use: Use) -> str:
    node = use.nodes.get("msg")
    if node is None:
        return f"assertion failed: {use.nodes['cond'].span.text}"
    if not isinstance(node, syntax.StringLiteral):
        raise errors.bad_argument("`msg` must be a string literal", node.span)
    return node.value


def effect(use: Use) -> ir.Expr:
    return use.call(UNIT, *(use.cx.expect(node, BOOL) for node in use.nodes.values()))


def dot(use: Use) -> ir.Expr:
    cx, span = use.cx, use.span
    a, b = use.numbers("input"), use.numbers("other")
    left, right = shape_of(a.type), shape_of(b.type)
    if len(left) not in (2, 3) or left[:-2] != right[:-2] or len(left) != len(right):
        raise errors.shapes_differ("`dot` takes two matrices, or two batches of as many matrices", (a, b), span)
    if left[-1] != right[-2]:
        message = (
            f"cannot multiply `{errors.spelt(left)}` by `{errors.spelt(right)}`: `{left[-1]}` is not `{right[-2]}`"
        )
        raise errors.shapes_differ(message, (a, b), span, "sizes are compared by name; `x.T` transposes a block")
    _require_alike(cx, a, b, span)
    inner, least, bytes_least = (sizes.size_value(size, span) for size in (left[-1], dim(16), dim(32)))
    subject = f"the inner size{f' `{left[-1]}`' if left[-1].constant is None else ''} of `dot` must be at least"
    long = build.binary(build.negated(is_among(a.elem, _BYTES, span)), "|", build.binary(inner, ">=", bytes_least))
    cx.require(Code.BAD_DOT, long, f"{subject} 32 for 8-bit operands, but is ", inner)
    cx.require(Code.BAD_DOT, build.binary(inner, ">=", least), f"{subject} 16, but is ", inner)
    shape = (*left[:-1], right[-1])
    shapes.require_small(cx, shape, span)
    total = use.block("acc") if "acc" in use else None
    out = use.dtype("out_dtype") if "out_dtype" in use else cx.element(total) if total else acc(a.elem)
    _require_accumulator(cx, a.elem, out, span)
    args = [cx.coerce(total, shapes.block(shape, out), Label(span, "the product has this type"))] if total else []
    options = [use.option(_precision(use), "input_precision"), use.option(build.type_value(out, span), "out_dtype")]
    if "max_num_imprecise_acc" in use:
        most, zero = use.constant("max_num_imprecise_acc", USIZE), build.usize(0, span)
        inside = build.binary(build.binary(most, ">=", zero), "&", build.binary(most, "<=", inner))
        cx.require(Code.BAD_ARGUMENTS, inside, "`max_num_imprecise_acc` is ", most, ", but must lie in 0..=", inner)
        options.append(use.option(most, "max_num_imprecise_acc"))
    return use.call(shapes.block(shape, out), a, b, *args, *options)


def _require_alike(cx: KernelContext, a: ir.Expr, b: ir.Expr, span: Span) -> None:
    if a.elem == b.elem or possible(a.elem) | possible(b.elem) <= FP8:
        return
    if not cx.is_deferred(a.elem, b.elem):
        raise values.mixed_types("`dot`", a, a.elem, b, b.elem)
    both_fp8 = build.binary(is_among(a.elem, FP8, span), "&", is_among(b.elem, FP8, span))
    alike = build.binary(same_type(a.elem, b.elem, span), "|", both_fp8)
    message = "the operands of `dot` must have one type, or both be fp8, but are "
    cx.require(Code.UNSUPPORTED_TYPE, alike, message, a.elem, " and ", b.elem)


def _require_accumulator(cx: KernelContext, elem: Elem, out: Elem, span: Span) -> None:
    """A product is summed in `T::Acc`, or one of f16 in f16."""
    pairs = zip(possible(elem), possible(elem), strict=True) if elem == out else product(possible(elem), possible(out))
    if out == acc(elem) or all(total == acc(prim) or prim is total is Prim.F16 for prim, total in pairs):
        return
    if not cx.is_deferred(elem, out):
        help = f"use `{acc(elem)}`"
        raise errors.error(Code.UNSUPPORTED_TYPE, f"a `dot` of `{elem}` cannot accumulate in `{out}`", span, help)
    halves = build.binary(same_type(elem, Prim.F16, span), "&", same_type(out, Prim.F16, span))
    fits = build.binary(same_type(out, acc(elem), span), "|", halves)
    cx.require(Code.UNSUPPORTED_TYPE, fits, "a `dot` of ", elem, " cannot accumulate in ", out)


def _precision(use: Use) -> ir.Expr:
    span = use.span
    setting = build.constant_call(PRECISION, [], Plain.STR, span)
    if "allow_tf32" in use:
        if "input_precision" in use:
            raise errors.bad_argument("give `input_precision` or `allow_tf32`, not both", use.nodes["allow_tf32"].span)
        names = [ir.Const(name, type=Plain.STR, span=span) for name in ("tf32", "ieee")]
        return build.constant_call("choose", [use.constant("allow_tf32", BOOL), *names], Plain.STR, span)
    if "input_precision" not in use:
        return setting
    given = use.text("input_precision", PRECISIONS)
    if not isinstance(given.type, Option):
        return given
    return build.constant_call("choose", [ir.IsSome(given, type=BOOL, span=span), given, setting], Plain.STR, span)
