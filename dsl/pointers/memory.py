"""The rules for pointer arithmetic, loads, stores, atomics and tensor descriptors."""

from itertools import combinations

from tgc.dsl import ir
from tgc.dsl.checker import operators, sizes
from tgc.dsl.checker.errors import Code
from tgc.dsl.core.elements import INTEGRAL, REAL, Prim
from tgc.dsl.core.types import BOOL, UNIT, Descriptor, Option, Plain, Pointers, Tile
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import evaluate
from tgc.dsl.pointers import errors, shapes
from tgc.dsl.pointers.context import KernelContext, bits
from tgc.dsl.pointers.uses import Use
from tgc.grammar import Label, Span

_EVICTIONS = ("", "evict_first", "evict_last")
_TEXTS = {
    "load": {"cache_modifier": ("", ".ca", ".cg", ".cv"), "eviction_policy": _EVICTIONS},
    "store": {"cache_modifier": ("", ".wb", ".cg", ".cs", ".wt"), "eviction_policy": _EVICTIONS},
    "atomic": {"sem": ("acquire", "release", "acq_rel", "relaxed"), "scope": ("gpu", "cta", "sys")},
}
_MOST_DIMENSIONS = 5


def offset(cx: KernelContext, pointer: ir.Expr, op: str, by: ir.Expr, span: Span) -> ir.Expr:
    """`pointer + by` or `pointer - by`."""
    if op not in ("+", "-") or isinstance(shapes.as_pointers(by).type, Pointers):
        help = "to read what it points to, use `triton::load`"
        message = "a pointer can only be moved, by adding or subtracting integers"
        raise errors.error(Code.TYPE_MISMATCH, message, span, help)
    operators.require_among(cx, by, INTEGRAL, "moving a pointer")
    if op == "-":
        by = operators.converted(cx, by, Prim.USIZE, by.span)
        by = ir.Unary("-", by, type=by.type, span=by.span)
    args = tuple(ir.Arg(value, span=value.span) for value in (pointer, by))
    type = shapes.reshaped(pointer.type, shapes.common(cx, (pointer, by)))
    return ir.Intrinsic("offset", args, "index", type=type, span=span)


def load(use: Use) -> ir.Expr:
    pointer, type = _pointers(use)
    args = _mask(use, pointer, type)
    if "other" in use and not args:
        raise errors.bad_argument("`other` is what a masked lane gets, but there is no `mask`", use.nodes["other"].span)
    if args:
        # Triton leaves a masked lane undefined, which would differ between devices.
        zero = build.zero(type.elem, use.span)
        args.append(use.arg(_stored(use, "other", pointer, type) if "other" in use else zero, "other"))
    options = _at_most_one(use, [*_texts(use), *use.switch("volatile")])
    return use.call(shapes.block(type.shape, type.elem), pointer, *args, *options)


def store(use: Use) -> ir.Expr:
    pointer, type = _pointers(use)
    value, mask = _stored(use, "value", pointer, type), _mask(use, pointer, type)
    return use.call(UNIT, pointer, value, *mask, *_at_most_one(use, _texts(use)))


def atomic(use: Use) -> ir.Expr:
    pointer, type = _pointers(use)
    result = shapes.block(type.shape, type.elem)
    operators.require_among(use.cx, ir.Const(0, type=result, span=pointer.span), use.row.among, use.what)
    values = [shapes.filled(_stored(use, name, pointer, type), type.shape) for name in ("cmp", "val") if name in use]
    extreme = [use.option(use.row.name == "atomic_max")] if use.row.name in ("atomic_max", "atomic_min") else []
    return use.call(result, pointer, *values, *extreme, *_mask(use, pointer, type), *_texts(use))


def make_descriptor(use: Use) -> ir.Expr:
    cx, base = use.cx, use.value("base")
    if not isinstance(base.type, Pointers) or base.type.shape:
        raise errors.expected("a tensor or one pointer", base)
    elem = base.type.elem
    operators.require_among(cx, ir.Const(0, type=Tile(elem), span=base.span), use.row.among, use.what)
    block = use.shape("block_shape")
    if not 0 < len(block) <= _MOST_DIMENSIONS:
        raise errors.bad_argument(f"a descriptor has 1 to {_MOST_DIMENSIONS} dimensions", use.nodes["block_shape"].span)
    shape, strides = (_integers(use, name, len(block)) for name in ("shape", "strides"))
    if cx.closed(strides[-1]) != build.usize(1, use.span):
        raise errors.bad_argument("the last stride of a descriptor must be the literal 1", strides[-1].span)
    span = use.nodes["block_shape"].span
    last = sizes.size_value(block[-1], span)
    wide = build.binary(build.binary(last, "*", bits(elem, span)), ">=", build.usize(128, span))
    cx.require(Code.TILE_SIZE, wide, "a row of a descriptor's block needs 16 bytes, but has ", last, " of ", elem)
    args = [use.arg(shape, "shape"), use.arg(strides, "strides"), shapes.shape_arg(block, span, "block_shape")]
    if "padding_option" in use:
        padding = use.cx.coerce(use.text("padding_option", ("zero", "nan")), Plain.STR)
        if padding != ir.Const("zero", type=Plain.STR, span=span):
            operators.require_among(cx, ir.Const(0, type=Tile(elem), span=padding.span), REAL, "padding with NaN")
        args.append(use.option(padding, "padding_option"))
    return use.call(Descriptor(block, elem, base.type.writes, base.type.tensor), base, *args)


def through_descriptor(use: Use) -> ir.Expr:
    descriptor = use.cx.infer(use.nodes["desc"])
    type = descriptor.type
    if not isinstance(type, Descriptor):
        raise errors.expected("a tensor descriptor", descriptor)
    offsets = use.arg(_integers(use, "offsets", len(type.shape)), "offsets")
    if use.row.role == "load":
        return use.call(shapes.block(type.shape, type.elem), descriptor, offsets)
    _require_writable(descriptor, type)
    value = shapes.filled(_stored(use, "value", descriptor, type), type.shape)
    operators.require_among(use.cx, value, use.row.among, use.what)
    return use.call(UNIT, descriptor, offsets, use.arg(value, "value"))


def _pointers(use: Use) -> tuple[ir.Expr, Pointers]:
    pointer = use.value("pointer")
    if not isinstance(pointer.type, Pointers):
        raise errors.expected("pointers", pointer, "add the offsets to a tensor: `x + offsets`")
    if use.row.role != "load":
        _require_writable(pointer, pointer.type)
    return pointer, pointer.type


def _require_writable(pointer: ir.Expr, type: Pointers | Descriptor) -> None:
    if not type.writes:
        raise errors.read_only(pointer, type.tensor)


def _mask(use: Use, pointer: ir.Expr, type: Pointers) -> list[ir.Arg]:
    if "mask" not in use:
        return []
    return [use.arg(shapes.lined_up(use.truths("mask"), type.shape, _because(pointer)), "mask")]


def _stored(use: Use, name: str, pointer: ir.Expr, type: Pointers | Descriptor) -> ir.Expr:
    value = use.value(name, type.elem)
    use.cx.require_element(value, type.elem, _because(pointer))
    return shapes.lined_up(value, type.shape, _because(pointer))


def _because(pointer: ir.Expr) -> Label:
    return Label(pointer.span, f"this is `{pointer.type}`")


def _texts(use: Use) -> list[ir.Arg]:
    return [use.option(use.text(name, known), name) for name, known in _TEXTS[use.row.role].items() if name in use]


def _at_most_one(use: Use, options: list[ir.Arg]) -> list[ir.Arg]:
    """PTX has no access with two of a cache modifier, an eviction policy and `volatile`."""
    for first, second in combinations(options, 2):
        message = f"`{first.keyword}` and `{second.keyword}` cannot be combined in one {use.what}"
        apart = build.binary(_is_unset(second), "|", _is_unset(first))
        if evaluate(apart) is False:
            raise errors.bad_argument(message, apart.span, "the GPU has no such instruction: keep one of them")
        use.cx.require(Code.BAD_ARGUMENTS, apart, message)
    return options


def _is_unset(option: ir.Arg) -> ir.Expr:
    value = option.value
    assert isinstance(value, ir.Expr)
    if value.type == BOOL:
        return build.negated(value)
    empty = build.binary(value, "==", ir.Const("", type=Plain.STR, span=value.span))
    if not isinstance(value.type, Option):
        return empty
    return build.binary(empty, "|", build.negated(ir.IsSome(value, type=BOOL, span=value.span)))


def _integers(use: Use, name: str, count: int) -> list[ir.Expr]:
    nodes = use.items(name)
    if len(nodes) != count:
        raise errors.bad_argument(f"`{name}` needs {count} entries, one for each dimension", use.nodes[name].span)
    return [operators.integer_scalar(use.cx, node) for node in nodes]
