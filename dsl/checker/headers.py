"""What a `for` loop runs over: ranges, `tiles`, `segments` and `runs`, and the variables that each binds."""

from collections.abc import Sequence
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import constants, limits, operators, ownership, sizes
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.context import AxisInfo, Context
from tgc.dsl.checker.errors import flow, names, shapes
from tgc.dsl.checker.resolution import plain_name
from tgc.dsl.checker.scope import Obligation, Variable
from tgc.dsl.checker.tensors import require_tensor
from tgc.dsl.checker.tiles import axis_argument, is_axis
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Axis, Index, Plain, Tile, Type
from tgc.dsl.ir import build
from tgc.grammar import Span, syntax

_OFFSETS = frozenset({Prim.I32, Prim.I64})


def variable_count(node: syntax.Expr) -> int:
    match node:
        case syntax.Tuple():
            return sum(map(variable_count, node.items))
        case syntax.Call(callee=syntax.Member(base=base)):
            return variable_count(base)
        case syntax.Call(callee=syntax.Path(segments=(syntax.Name(text="tiles"),))):
            return max(1, sum(arg.name is None for arg in node.args))
        case syntax.Call(callee=syntax.Path(segments=(syntax.Name(text="segments" | "runs"),))):
            return 2
    return 1


def over(cx: Context, node: syntax.Expr, variables: list[syntax.Name], parallel: bool) -> list[ir.Header]:
    """Checks one part of a header, and binds the `variables` that belong to it."""
    parts = _ordered(cx, node, variables, parallel)
    return [replace(part, reverse=False) if parallel and not isinstance(part, ir.Segments) else part for part in parts]


def _ordered(cx: Context, node: syntax.Expr, variables: list[syntax.Name], parallel: bool) -> list[ir.Header]:
    match node:
        case syntax.Range():
            return [_range(cx, node, variables[0], parallel)]
        case syntax.Call(callee=syntax.Path(segments=(name,)) as callee) if name.text in ("tiles", "segments", "runs"):
            call = Invocation(name, node.args, node.span, callee.generics)
            if name.text == "tiles":
                return list(_tiles(cx, call, variables, parallel))
            return [(_segments if name.text == "segments" else _runs)(cx, call, variables, parallel)]
        case syntax.Call(callee=syntax.Member() as method):
            call = Invocation(method.name, node.args, node.span, method.generics)
            return _adapted(cx, method.base, call, variables, parallel)
    raise flow.not_iterable(node.span, plain_name(node.callee) if isinstance(node, syntax.Call) else None)


def _adapted(
    cx: Context, base: syntax.Expr, call: Invocation, variables: list[syntax.Name], parallel: bool
) -> list[ir.Header]:
    if call.name.text == "step_by" and len(variables) == 1:
        (node,) = call.take("step")
        step = sizes.host_size(cx, cx.expect(node, USIZE))
        sizes.require(cx, Obligation(Claim(step, ">", dim(0)), "a step must be positive", node.span))
        (counter,) = _ordered(cx, base, variables, parallel)
        if not isinstance(counter, ir.Range) or counter.step:
            raise flow.not_iterable(call.span)
        by = sizes.size_value(step, node.span)
        return [replace(_ending_on_a_step(cx, counter, by) if counter.reverse else counter, step=by)]
    if call.name.text != "rev" or isinstance(base, syntax.Tuple):
        raise flow.not_iterable(call.span)
    call.take()
    turned: list[ir.Header] = []
    for part in _ordered(cx, base, variables, parallel):
        if isinstance(part, ir.Segments | ir.Runs):
            raise flow.not_iterable(call.span)
        turned.append(replace(part, reverse=not part.reverse))
    return turned


def _ending_on_a_step(cx: Context, counter: ir.Range, step: ir.Expr) -> ir.Range:
    """Raises the start until steps from it meet the last value, where `(a..b).rev().step_by(n)` begins."""
    span, elem = counter.span, counter.start.elem
    start, stop = (
        bound if isinstance(bound, ir.Const | ir.Size | ir.Var) else cx.spill(bound, "bound")
        for bound in (counter.start, counter.stop)
    )
    wide = Prim.U64 if possible(elem) & {Prim.I64, Prim.U64} else Prim.USIZE

    def computed(left: ir.Expr, op: ir.BinaryOp, right: ir.Expr) -> ir.Expr:
        return build.binary(build.cast(left, wide), op, build.cast(right, wide), span)

    distance = computed(stop, "-", start)
    if not counter.inclusive:
        distance = computed(distance, "-", ir.Const(1, type=Tile(wide), span=span))
    raised = build.cast(computed(start, "+", computed(distance, "%", step)), elem)
    is_filled = build.binary(start, "<", stop, span)
    return replace(counter, start=ir.IfValue(is_filled, raised, start, type=Tile(elem), span=span), stop=stop)


def _range(cx: Context, node: syntax.Range, name: syntax.Name, parallel: bool) -> ir.Range:
    if node.start is None or node.end is None:
        raise flow.not_iterable(node.span)
    bounds = (node.start, node.end)
    start, stop = _host_bounds(cx, bounds) if parallel else operators.operands(cx, bounds, None)
    type: Type = Tile(operators.common_element(cx, (start, stop), INTEGRAL, "a range"))
    start, stop = (cx.coerce(_uniform(bound), type) for bound in (start, stop))
    inclusive = node.inclusive and not _has_successor(cx, stop)
    end = _successor(cx, stop) if node.inclusive else stop
    stop = stop if inclusive else end
    first = sizes.as_size(cx, start)
    limit = None if inclusive and isinstance(stop, ir.Const) else sizes.as_size(cx, end)
    exact = not sizes.may_wrap(cx, start) and not sizes.may_wrap(cx, stop)
    # Only a dimension of the signature makes an `Index`. Any other bound just spares a check, where the proof succeeds.
    from_zero = first == dim(0) and not sizes.wraps_inside(cx, start)
    if limit and from_zero and limit.symbols() <= cx.generics | cx.usage.dimensions:
        sizes.require_divisors(cx, limit, node.end.span)
        type, stop, inclusive = Index(limit), sizes.size_value(limit, stop.span), False
    symbol = cx.declare(name, type).symbol
    if limit and first and exact and sizes.at_most(cx, dim(0), first):
        cx.limits[symbol] = limit
    if not cx.kernel and stop.type == USIZE:
        cx.sizes[symbol] = dim(symbol)
        if isinstance(type, Index):
            cx.facts = cx.facts.assume(Claim(dim(symbol), ">=", dim(0))).assume(Claim(dim(symbol), "<", type.extent))
    return ir.Range(symbol, start, stop, inclusive=inclusive, span=node.span)


def _successor(cx: Context, last: ir.Expr) -> ir.Expr:
    return operators.apply(cx, "+", last, ir.Const(1, type=last.type, span=last.span), last.span)


def _has_successor(cx: Context, last: ir.Expr) -> bool:
    """Whether `last` is surely not the greatest value of its type."""
    end = _successor(cx, last)
    if isinstance(last, ir.Const):
        return isinstance(end, ir.Const) and int(end.value or 0) > int(last.value or 0)
    return isinstance(last, ir.AxisQuery) or not sizes.may_wrap(cx, end)


def _uniform(bound: ir.Expr) -> ir.Expr:
    if bound.axes:
        raise flow.bound_on_tile(bound)
    return bound


def _host_bounds(cx: Context, nodes: tuple[syntax.Expr, ...]) -> list[ir.Expr]:
    """The host computes the bounds of a parallel range, since they make the grid."""
    kernel, earlier = cx.loops.pop(), cx.usage.device
    cx.usage.device = None
    try:
        bounds = operators.operands(cx, nodes, None)
        reasons = [cx.usage.device]
    finally:
        cx.loops.append(kernel)
        cx.usage.device = earlier
    inner = (node for node in ir.find(bounds, ir.Var) if cx.variables[node.symbol].loops == len(cx.loops))
    for culprit in (*filter(None, reasons), *inner, *ir.find(bounds, ir.AxisQuery)):
        raise flow.device_bound(culprit.span)
    return bounds


def _tiles(cx: Context, call: Invocation, variables: list[syntax.Name], parallel: bool) -> list[ir.Tiles]:
    labels = ["dimension"] if len(variables) == 1 else [f"dimension {i + 1}" for i in range(len(variables))]
    nodes, options = call.take_with(labels, ["size", "range"])
    cx.on_device("a loop over tiles", call.span)
    size = _tile_size(cx, options["size"]) if "size" in options else None
    if "range" in options and len(nodes) > 1:
        raise shapes.bad_tile_range(options["range"].span)
    lo, hi = _tile_range(cx, options["range"]) if "range" in options else (None, None)
    parents = [_parent(cx, node, parallel, "range" in options) for node in nodes]
    extents = [cx.axes[p].extent if p else sizes.dimension(cx, node) for p, node in zip(parents, nodes, strict=True)]
    found = []
    for name, parent, extent in zip(variables, parents, extents, strict=True):
        numbered = "range" not in options and parent is None
        axis = _axis(cx, name, extent, size if numbered else None, parallel)
        if size is None:
            cx.usage.free_axes.add(name.text)
        found.append(ir.Tiles(axis, extent, size, lo, hi, parent=parent, span=call.span))
    return found


def _axis(cx: Context, name: syntax.Name, extent: Dim, size: Dim | None, parallel: bool) -> Symbol:
    axis = cx.declare(name, Axis(extent)).symbol
    cx.axes[axis] = AxisInfo(extent, axis, size, parallel)
    return axis


def _parent(cx: Context, node: syntax.Expr, parallel: bool, ranged: bool) -> Symbol | None:
    """The axis or run that `node` names, if it does."""
    run = cx.lookup(node.segments[0]) if isinstance(node, syntax.Path) and plain_name(node) else None
    if isinstance(run, Variable) and run.type is Plain.RUN and not (parallel or ranged):
        return run.symbol
    if not is_axis(cx, node):
        return None
    axis = axis_argument(cx, node)
    if parallel or ranged:
        raise shapes.not_subdividable(axis, node.span)
    require_parallel(cx, axis, node.span)
    return axis


def require_parallel(cx: Context, axis: Symbol, span: Span) -> None:
    info = cx.axes[axis]
    if info.given and axis in cx.parameters:
        cx.usage.subdivided.add(axis)
    elif not info.parallel:
        raise shapes.not_subdividable(axis, span)


def _tile_size(cx: Context, node: syntax.Expr) -> Dim:
    value, span = cx.expect(node, USIZE), node.span
    constants.require(cx, value, "a tile size")
    size = sizes.host_size(cx, value)
    if (number := size.constant) is not None:
        if not 0 < number <= limits.TILE_SIZE or number & number - 1:
            raise shapes.bad_tile_size(number, span)
        return size
    reason = f"the tile size `{size}` must be a power of two, up to {limits.TILE_SIZE}"
    sizes.require(cx, Obligation(Claim(size, ">", dim(0)), reason, span))
    # The positive divisors of a power of two are the smaller powers of two.
    given, most, zero = (sizes.size_value(each, span) for each in (size, dim(limits.TILE_SIZE), dim(0)))
    rest = build.binary(most, "%", given, span)
    sizes.check(cx, build.binary(rest, "==", zero, span), reason, {str(size): given})
    return size


def _tile_range(cx: Context, node: syntax.Expr) -> tuple[ir.Expr | None, ir.Expr | None]:
    if not isinstance(node, syntax.Range):
        raise shapes.bad_tile_range(node.span)
    lo, hi = (operators.as_position(cx, _uniform(cx.infer(end))) if end else None for end in (node.start, node.end))
    if hi and node.inclusive:
        if not _has_successor(cx, hi):  # No dimension reaches this far.
            hi = build.apply("min", hi, build.usize(2**63 - 2, hi.span))
        hi = _successor(cx, hi)
    return lo, hi


def _segments(cx: Context, call: Invocation, variables: list[syntax.Name], parallel: bool) -> ir.Segments:
    nodes, options = call.take_with(["dimension", "offsets"], ["size"])
    extent, offsets, runs = _cut(cx, call, nodes, parallel)
    size = _tile_size(cx, options["size"]) if "size" in options else None
    number = cx.declare(variables[0], Index(runs)).symbol
    if size is None:
        cx.usage.free_axes.add(variables[1].text)
    axis = _axis(cx, variables[1], extent, None, True)
    return ir.Segments(axis, extent, number, runs, offsets, size=size, span=call.span)


def _runs(cx: Context, call: Invocation, variables: list[syntax.Name], parallel: bool) -> ir.Runs:
    extent, offsets, runs = _cut(cx, call, call.take("dimension", "offsets"), parallel)
    number, run = cx.declare(variables[0], Index(runs)).symbol, cx.declare(variables[1], Plain.RUN).symbol
    cx.axes[run] = AxisInfo(extent, run)
    start, stop = (sizes.size_value(size, call.span) for size in (dim(0), runs))
    return ir.Runs(number, start, stop, run=run, extent=extent, offsets=offsets, span=call.span)


def _cut(cx: Context, call: Invocation, nodes: Sequence[syntax.Expr], parallel: bool) -> tuple[Dim, ir.Expr, Dim]:
    """The dimension that is cut into runs, their offsets, and their number."""
    name, (length, node) = call.name.text, nodes
    if not parallel:
        raise names.wrong_place(name, call.span, "the header of a `par for`")
    extent, offsets = sizes.dimension(cx, length), cx.infer(node)
    type = require_tensor(offsets)
    if type.shape is None or len(type.shape) != 1 or type.shape[0].pack or not possible(type.elem) <= _OFFSETS:
        raise shapes.bad_offsets(offsets)
    if ownership.place_of(offsets) is None:
        raise shapes.unnamed_tensor(offsets.span)
    runs = type.shape[0].size - 1
    sizes.require(cx, Obligation(Claim(runs, ">=", dim(0)), f"`{name}` needs at least one offset", node.span))
    return extent, offsets, runs
