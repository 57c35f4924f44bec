"""Dimensions, shapes and axes that do not agree."""

from collections.abc import Iterable, Sequence

from tgc.dsl import ir
from tgc.dsl.checker import limits
from tgc.dsl.checker.errors import Code, Rejected, counted, listing, mark, quoted, reject
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Axis, Extent, Option, Tile
from tgc.grammar import Label, Span


def _shape(extents: Iterable[Extent]) -> str:
    return f"`[{', '.join(map(str, extents))}]`"


def _axes(axes: Iterable[Symbol]) -> str:
    return f"`[{', '.join(axis.name for axis in sorted(axes))}]`"


def _homonym(axis: Symbol, others: Iterable[Symbol]) -> Label | None:
    twin = next((other for other in others if other.name == axis.name and other is not axis), None)
    return Label(twin.origin, f"this is another axis called `{axis.name}`") if twin else None


def not_a_dimension(value: ir.Expr, *, in_kernel: bool) -> Rejected:
    if isinstance(value.type, Tile) and value.axes:
        help = "an axis is a part of a dimension: name the dimension itself"
    elif value.type != USIZE:
        help = "a dimension is a `usize`: on the host, write `let n = value as usize;`"
    elif in_kernel:
        help = "the host must know it: for a length that the device computes, write `tiles(N, range = ..length)`"
    else:
        help = "bind it first, with a `let` that is not `mut`"
    message = f"`{quoted(value.span, 'this')}` is not a dimension"
    return reject(Code.NOT_A_DIMENSION, message, value.span, f"this is `{value.type}`", help=help)


def never_holds(reason: str, claim: Claim, span: Span, origin: Span | None) -> Rejected:
    return reject(Code.NEVER_HOLDS, reason, span, f"`{claim}` never holds", mark(origin, "required here"))


def shape_mismatch(
    value: ir.Expr,
    found: Sequence[Extent],
    wanted: Sequence[Extent],
    differing: Sequence[tuple[Extent, Extent]],
    because: Label | None,
) -> Rejected:
    label, help = f"this has {counted(len(found), 'dimension')}, not {len(wanted)}", None
    if len(found) == len(wanted):
        ((a, b),) = differing
        label = f"`{a}` is not `{b}`"
        if str(a) == str(b):
            label = f"these are two dimensions called `{a}`"
        elif a.pack or b.pack:
            help = (
                "`..B` is the dimensions themselves, and `B` their product: `.reshape([..])` turns one into the other"
            )
        elif sorted(map(str, found)) == sorted(map(str, wanted)):
            help = "`.t()` or `.permute([..])` reorders dimensions, with no copy"
        elif (a.size - b.size).constant is None:
            help = f"use one name for both, or state `where {a} == {b}`"
    message = f"expected the shape {_shape(wanted)}, found {_shape(found)}"
    return reject(Code.SHAPE_MISMATCH, message, value.span, label, because, help=help)


def rank_mismatch(value: ir.Expr, found: Sequence[Extent], wanted: Sequence[Extent], callee: str) -> Rejected:
    message = f"`{callee}` expects the shape {_shape(wanted)}, found `{value.type}`"
    help = (
        "a pack may be any number of dimensions: `.reshape([B, ..])` makes it one"
        if any(e.pack for e in found)
        else None
    )
    declared = mark(wanted[0].origin, "declared here") if wanted else None
    return reject(Code.SHAPE_MISMATCH, message, value.span, "", declared, help=help)


def not_expandable(tensor: ir.Expr, old: Sequence[Extent], new: Sequence[Extent], span: Span) -> Rejected:
    message = f"cannot broadcast {_shape(old)} to {_shape(new)}"
    return reject(Code.SHAPE_MISMATCH, message, span, "", mark(tensor.span, f"this is {_shape(old)}"))


def several_packs(span: Span) -> Rejected:
    return reject(Code.BAD_TYPE, "a shape holds at most one pack", span)


def misplaced_pack(span: Span) -> Rejected:
    return reject(Code.SHAPE_MISMATCH, "a pack cannot stand here", span, help="it may be any number of dimensions")


def not_a_matrix(tensor: ir.Expr, span: Span) -> Rejected:
    message = f"`.t()` needs two dimensions, found `{tensor.type}`"
    return reject(Code.SHAPE_MISMATCH, message, span, help="use `.permute([..])`")


def not_a_permutation(span: Span, rank: int) -> Rejected:
    return reject(Code.SHAPE_MISMATCH, f"expected each of the positions `0..{rank}` once", span)


def no_such_dimension(span: Span, rank: int) -> Rejected:
    return reject(Code.SHAPE_MISMATCH, f"expected the constant position of one of {counted(rank, 'dimension')}", span)


def dynamic_shape(tensor: ir.Expr, what: str) -> Rejected:
    help = "pass it to a parameter that has a shape, or write `let x: &DenseTensor<[M, N], T> = x;`"
    message = f"{what} needs a static shape"
    return reject(Code.SHAPE_MISMATCH, message, tensor.span, f"this is `{tensor.type}`", help=help)


def bad_offsets(offsets: ir.Expr) -> Rejected:
    return reject(Code.TYPE_MISMATCH, f"offsets are a vector of `i32` or `i64`, found `{offsets.type}`", offsets.span)


def not_a_list(span: Span, what: str, example: str) -> Rejected:
    return reject(Code.BAD_ARGUMENTS, f"expected a list of {what}", span, help=f"write it as in `{example}`")


def axis_mismatch(index: ir.Expr, over: Dim, origin: Span | None, tensor: ir.Expr, extent: Extent) -> Rejected:
    name, owner = quoted(index.span), quoted(tensor.span, "the tensor")
    message = f"`{name}` runs over `{over}`, but this dimension of `{owner}` is `{extent.size}`"
    shape = getattr(tensor.type, "shape", ())
    if any(other.size == over for other in shape):
        help = f"`{owner}` is {_shape(shape)}: are the indices in the right order?"
    else:
        kind = "an axis" if isinstance(index.type, Axis) else "an index"
        help = (
            f"use {kind} over `{extent.size}`, state `where {over} <= {extent.size}`, or read with `.get([..], fill)`"
        )
        if over != extent.size and all(factor > 0 for _, factor in (over - extent.size).terms):
            help = f"use {kind} over `{extent.size}`, or read with `.get([..], fill)`"
    labels = mark(extent.origin, f"the dimension is `{extent.size}`"), mark(origin, f"`{name}` runs over `{over}`")
    return reject(Code.AXIS_MISMATCH, message, index.span, f"does not fit `{extent.size}`", *labels, help=help)


def not_indexable(value: ir.Expr) -> Rejected:
    help = None
    if isinstance(value.type, Tile):
        help = "tiles line up by the names of their axes, so they need no index; `v.at(n, i)` takes a slice"
    elif isinstance(value.type, Option):
        help = f"take the tensor out with `if let Some(x) = {quoted(value.span, 'x')} {{ .. }}`"
    return reject(Code.BAD_INDEX, f"a `{value.type}` cannot be indexed", value.span, help=help)


def index_count(tensor: ir.Expr, found: int, wanted: int, span: Span) -> Rejected:
    message = f"expected {counted(wanted, 'index')}, found {found}"
    help = "one pair of brackets holds an index for each dimension, as in `x[m, n]`; a pack takes one"
    return reject(Code.BAD_INDEX, message, span, "", mark(tensor.span, f"this is `{tensor.type}`"), help=help)


def slice_in_tile_code(span: Span) -> Rejected:
    help = "name an axis: `let n = whole(N);` covers a dimension, and `tiles(N, range = lo..hi)` a part of it"
    return reject(Code.BAD_INDEX, "tile code has no slices", span, help=help)


def negative_index(span: Span, meant: Dim) -> Rejected:
    help = f"an index does not count from the end: write `{meant}`"
    return reject(Code.BAD_INDEX, "a negative index is always out of range", span, help=help)


def unnamed_tensor(span: Span) -> Rejected:
    return reject(Code.BAD_INDEX, "this tensor needs a name", span, help="bind it with a `let` on the host")


def atomic_without_element(name: str, span: Span) -> Rejected:
    return reject(Code.BAD_INDEX, f"`{name}` acts on elements of a tensor", span, help=f"write `y[n].{name}(v)`")


def extra_axes(value: ir.Expr, allowed: frozenset[Symbol], because: Label | None) -> Rejected:
    extra = sorted(value.axes - allowed)
    message = (
        f"this value varies along {listing(axis.name for axis in extra)}, but its target has the axes {_axes(allowed)}"
    )
    help = f"reduce it, as in `.sum({extra[0].name})`, or give the target that axis"
    label = f"this has the axes {_axes(value.axes)}"
    return reject(Code.EXTRA_AXIS, message, value.span, label, because, _homonym(extra[0], allowed), help=help)


def missing_axis(value: ir.Expr, axis: Symbol, span: Span) -> Rejected:
    found = mark(value.span, f"this has the axes {_axes(value.axes)}")
    return reject(Code.BAD_AXIS, f"the value has no axis `{axis.name}`", span, "", found, _homonym(axis, value.axes))


def not_an_axis(value: ir.Expr) -> Rejected:
    help = "axes have names, not numbers or lengths: use the `n` of `for n in tiles(N)` or `let n = whole(N);`"
    return reject(Code.BAD_AXIS, f"expected an axis, found `{value.type}`", value.span, help=help)


def repeated_axis(axis: Symbol, span: Span, first: Span) -> Rejected:
    help = f"`let j = {axis.name}.twin();` is a second axis over the same positions"
    message = f"the axis `{axis.name}` stands here twice"
    return reject(Code.BAD_AXIS, message, span, "", mark(first, "first here"), help=help)


def not_twins(old: Symbol, new: Symbol, span: Span) -> Rejected:
    message = f"`{new.name}` is not a twin of `{old.name}`"
    return reject(Code.BAD_AXIS, message, span, help=f"make one with `let j = {old.name}.twin();`")


def reduction_form(name: str, value: ir.Expr, span: Span) -> Rejected:
    axis = min(value.axes).name if value.axes else "n"
    help = f"write `.{name}({axis})`" + (f"; for two values, write `{name}(a, b)`" if name in ("max", "min") else "")
    return reject(Code.BAD_AXIS, f"`.{name}` reduces along one axis, which it takes by name", span, help=help)


def no_tile_number(axis: Symbol, span: Span) -> Rejected:
    help = "only an axis from `tiles(K, size = 128)`, with no `range`, numbers its tiles"
    message = f"`{axis.name}` has no `.tile()`"
    return reject(Code.BAD_AXIS, message, span, "", mark(axis.origin, "defined here"), help=help)


def not_subdividable(axis: Symbol, span: Span) -> Rejected:
    help = "`for i in tiles(m)`, with no `range`, subdivides an axis of the `par for`"
    message = f"cannot subdivide `{axis.name}` here"
    return reject(Code.BAD_AXIS, message, span, "", mark(axis.origin, "defined here"), help=help)


def empty_tile(span: Span) -> Rejected:
    message = "a tile cannot be `empty`"
    return reject(Code.BAD_AXIS, message, span, help="use `zeros`, or name dimensions to make a tensor")


def dot_axes(left: ir.Expr, right: ir.Expr, span: Span) -> Rejected:
    shared = [axis.name for axis in sorted(left.axes & right.axes)]
    if not left.axes or not right.axes:
        help = "to multiply by a scalar, write `*`"
    elif not shared:
        help = "index both with the same axis: each `whole` is a new one"
    else:
        help = (
            f"`over = [{', '.join(shared)}]` contracts them all, and `over = {shared[-1]}` leaves the rest as a batch; "
            "`.twin()` gives a second axis over the same positions"
        )
    labels = (mark(side.span, f"this has the axes {_axes(side.axes)}") for side in (left, right))
    message = f"`dot` contracts the one axis that its operands share, but these share {len(shared) or 'none'}"
    return reject(Code.BAD_DOT, message, span, "", *labels, help=help)


def contracted_twice(axis: Symbol, span: Span, first: Span) -> Rejected:
    message = f"`over` names the axis `{axis.name}` twice"
    return reject(Code.BAD_DOT, message, span, "", mark(first, "first here"), help="name each axis once")


def nothing_contracted(span: Span) -> Rejected:
    return reject(Code.BAD_DOT, "`over` names no axis", span, help="for a product with no sum, write `x * y`")


def bad_tile_size(size: int, span: Span) -> Rejected:
    nearest = min(1 << max(size - 1, 0).bit_length(), limits.TILE_SIZE)
    help = f"write `size = {nearest}`, or leave the size to the compiler: it need not divide the dimension"
    message = f"a tile size is a power of two up to {limits.TILE_SIZE}, and {size} is not"
    return reject(Code.TILE_SIZE, message, span, help=help)


def bad_tile_range(span: Span) -> Rejected:
    message = "`range` takes `lo..hi`, for one dimension"
    return reject(Code.BAD_LOOP, message, span, help="write `tiles(S, range = lo..hi)`")
