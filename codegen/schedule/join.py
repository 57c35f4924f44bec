"""Joining: an element-wise kernel takes its dimensions as one, and its full tiles have no mask.

Note [Joined dimensions]
Triton moves 16 bytes at once only if it knows that they are aligned, and that their mask is all true or all false. Rows
of 4,097 elements give it neither. So one axis runs over all positions, in the order of the written tensor's dimensions.

A tensor whose every access has just those positions, and whose shape is just their extents, is indexed as one pack. The
launch merges its strides where they allow that, and otherwise the kernel divides, so any layout is right. Each other
use of a variable gets its digit of the joined position. All written tensors must be of the first kind: an element is
then read and written by one lane alone, as it was before.
"""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.bundle import as_axes
from tgc.codegen.schedule.strategy import Join, Strategy
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Extent, Tensor, Tile
from tgc.dsl.ir import analysis, build

_LEAVES = (ir.Var, ir.Const, ir.Limit, ir.Size, ir.TypeValue, ir.Positions, ir.IsSome)
_OPERATIONS = (ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply, ir.Select, ir.Broadcast, ir.Load, ir.Access)
_ELEMENTWISE = (*_LEAVES, *_OPERATIONS, ir.Let, ir.Declare, ir.Assign, ir.If, ir.Store, ir.Barrier)

_Extents = dict[Symbol, Dim]


def join_dimensions(kernel: ir.ParFor) -> Strategy | None:
    headers, body = _nest(kernel.over, kernel.body)
    stores = list(ir.find(body, ir.Store))
    if not stores or not all(type(node) in _ELEMENTWISE for node in ir.walk(body)):
        return None
    extents = {analysis.binders(over)[0]: extent for over in headers if (extent := _extent(over)) is not None}
    order = _variables(stores[0].access, extents)
    accesses = list(ir.find(body, ir.Access))
    others = {analysis.tensor_of(x) for x in accesses if _variables(x, extents) != order}
    obstacles = {
        "a loop has a `range`, a `size` or `segments`": len(extents) < len(headers),
        "`#[autotune]` gives the tiles": kernel.tuning,
        "a written tensor has other indices or another shape than the loops": not order
        or any(analysis.tensor_of(store.access) in others for store in stores),
        "a read is neither of the same elements nor a broadcast": not all(
            _is_broadcast(x, extents) for x in accesses if analysis.tensor_of(x) in others
        ),
    }
    if notes.forbids("join", kernel, obstacles):
        return None
    notes.applied("join", kernel, "where rows are not on 16 bytes, one axis runs over all elements")
    if counters := frozenset(over.symbol for over in headers if isinstance(over, ir.Range)):
        body = as_axes(body, counters)
    span, tensors = kernel.span, dict.fromkeys(x for x in map(analysis.tensor_of, accesses) if x not in others)
    axis, size = Symbol("_".join(symbol.name for symbol in order), span), Symbol("ELEMENTS", span)
    join = Join(size, tuple(extents[symbol] for symbol in order), tuple(tensors))
    over = ir.Joined(axis, dim(size), span=span)
    joined = replace(kernel, over=(over,), body=_along(body, axis, order, join))
    return Strategy("join", {"join": joined}, may_specialise=False, join=join)


def _nest(headers: tuple[ir.Node, ...], body: ir.Body) -> tuple[tuple[ir.Node, ...], ir.Body]:
    """With the `whole` axes, and the last loop over tiles if it carries nothing. What precedes it runs in each lane."""
    headers += tuple(statement for statement in body if isinstance(statement, ir.Whole))
    body = tuple(statement for statement in body if not isinstance(statement, ir.Whole))
    match body:
        case [*before, ir.For(ir.Tiles() as over, inner) as loop] if not analysis.carried(loop):
            return _nest((*headers, over), (*before, *inner))
    return headers, body


def _extent(over: ir.Node) -> Dim | None:
    match over:
        case ir.Whole(_, extent):
            return extent
        case ir.Range() | ir.Tiles(size=None, part=None):
            return facts.extent(over)
    return None


def _variables(access: ir.Access, extents: _Extents) -> tuple[Symbol, ...]:
    """Its indices, if those are the variables, each once and bare, and along a dimension of its own extent."""
    tensor, found = access.tensor.type, []
    assert isinstance(tensor, Tensor)
    for subscript, entry in zip(access.subscripts, tensor.shape or (), strict=True):
        match subscript.value:
            case ir.Positions(symbol) | ir.Var(symbol) if subscript.proven and extents.get(symbol) == entry.size:
                found.append(symbol)
            case _:
                return ()
    return tuple(found) if sorted(found) == sorted(extents) else ()


def _is_broadcast(access: ir.Access, extents: _Extents) -> bool:
    """Whether it lacks a variable, and cannot stray. Any other read would want the tiles that it has."""
    indices = [subscript.value for subscript in access.subscripts]
    return all(subscript.proven for subscript in access.subscripts) and not extents.keys() <= analysis.used(indices)


def _along(body: ir.Body, axis: Symbol, order: tuple[Symbol, ...], join: Join) -> ir.Body:
    """`body`, with `axis` in place of each of the axes in `order`."""
    positions = build.positions(axis, axis.origin)
    digits = {symbol: ir.Var(symbol.fresh(), type=positions.type, span=symbol.origin) for symbol in order}

    def rule(node: ir.Node) -> ir.Node:
        match node:
            case ir.Access(ir.Var(symbol, type=Tensor() as held) as tensor) if symbol in join.tensors:
                packed = replace(tensor, type=replace(held, shape=(Extent(dim(join.size), pack=True),)))
                return replace(node, tensor=packed, subscripts=(ir.Subscript(positions, proven=True),))
            case ir.Positions(symbol):
                return digits[symbol]
            case ir.Broadcast(operand) if operand.axes:
                return operand
            case ir.Expr(type=Tile(elem, axes)) | ir.Declare(type=Tile(elem, axes)) if axes:
                return replace(node, type=Tile(elem, positions.axes))
        return node

    body = ir.rewrite(body, rule)
    used, lets = analysis.read(body), list[ir.Stmt]()
    sizes = [build.usize(size if size.constant is None else size.constant, axis.origin) for size in join.extents]
    for at, digit in enumerate(digits.values()):
        if digit.symbol in used:
            value = positions
            for size in reversed(sizes[at + 1 :]):
                value = build.binary(value, "/", size)
            lets.append(ir.Let(digit.symbol, build.binary(value, "%", sizes[at]) if at else value, span=digit.span))
    return (*lets, *body)
