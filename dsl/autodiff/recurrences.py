"""Turns a recurrence through memory, such as `h[t] = a * h[t - 1] + x[t]`, into one through a variable."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.dims import dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import as_dim


def with_carried_reads(function: ir.Function) -> ir.Function:
    def in_kernel(statement: ir.Stmt) -> ir.Body:
        return (ir.splice(statement, _carried) if isinstance(statement, ir.ParFor) else statement,)

    return ir.splice(function, in_kernel)


def _carried(loop: ir.Stmt) -> ir.Body:
    if (
        not isinstance(loop, ir.For)
        or not isinstance(over := loop.over, ir.Range)
        or over.step
        or over.stop.type != USIZE
    ):
        return (loop,)
    for at, store in enumerate(loop.body):
        if isinstance(store, ir.Store) and (found := _through(loop, over, at, store)):
            start, changed = found
            return (start, *_carried(changed))
    return (loop,)


def _through(loop: ir.For, over: ir.Range, at: int, store: ir.Store) -> tuple[ir.Let, ir.For] | None:
    """If `store` is the loop's only write to its tensor, and each turn reads what the last one stored."""
    tensor, span = analysis.tensor_of(store.access), store.span
    inside = analysis.defined(loop.body)
    if sum(analysis.tensor_of(write.access) is tensor for write in analysis.writes(loop)) > 1:
        return None
    if analysis.used(store.access.subscripts) & inside or over.symbol not in analysis.read(store.access):
        return None
    counter, one = build.usize(over.symbol, span), build.usize(1, span)
    earlier = _at(store.access, over.symbol, build.binary(counter, "+" if over.reverse else "-", one))
    reads = [load for load in ir.find(loop.body, ir.Load) if _are_same(load.access, earlier)]
    fills = {load.fill or build.zero(load.elem, span) for load in reads}
    if len(fills) != 1 or not isinstance(fill := fills.pop(), ir.Const) or _are_same(earlier, store.access):
        return None
    last = over.stop if over.inclusive else build.binary(over.stop, "-", one)
    type = Tile(store.value.elem, store.access.axes)
    state, stored = (ir.Var(Symbol(f"{tensor.name}_{name}", span), type=type, span=span) for name in ("last", "next"))
    first = _at(reads[0].access, over.symbol, last if over.reverse else over.start)
    start = ir.Let(state.symbol, ir.Load(first, fill, type=type, span=span), mutable=True, span=span)
    writing = ir.Let(stored.symbol, build.broadcast(store.value, type.axes), span=span), replace(store, value=stored)
    body = (*loop.body[:at], *writing, *loop.body[at + 1 :], ir.Assign(state.symbol, stored, span=span))
    return start, replace(loop, body=ir.rewrite(body, lambda node: state if node in reads else node))


def _at(access: ir.Access, counter: Symbol, value: ir.Expr) -> ir.Access:
    moved = ir.rewrite(access, lambda node: value if isinstance(node, ir.Var) and node.symbol is counter else node)
    pairs = zip(access.subscripts, moved.subscripts, strict=True)
    return replace(moved, subscripts=tuple(new if new == old else replace(new, proven=False) for old, new in pairs))


def _are_same(first: ir.Access, second: ir.Access) -> bool:
    if analysis.tensor_of(first) is not analysis.tensor_of(second):
        return False
    for a, b in zip(first.subscripts, second.subscripts, strict=True):
        left, right = (as_dim(each.value, dim) for each in (a, b))
        if a.value != b.value and (left is None or left != right):
            return False
    return True
