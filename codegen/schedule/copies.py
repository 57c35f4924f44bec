"""Private copies, for atomic sums at computed indices, as in a histogram.

Atomics on one address take turns. So a program walks a part of the first parallel variable, and adds to a zeroed copy
of the tensor that is that part's alone. A second kernel adds the copies to the tensor.
"""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.strategy import Strategy, Workspace
from tgc.dsl import ir
from tgc.dsl.core.dims import dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, Borrow, Extent, Tensor, Tile
from tgc.dsl.ir import analysis, build


def add_to_copies(kernel: ir.ParFor) -> Strategy | None:
    sums = [atomic for atomic in ir.find(kernel, ir.Atomic) if atomic.op == "add" and atomic.type == UNIT]
    scattered = next((atomic for atomic in sums if not all(each.proven for each in atomic.access.subscripts)), None)
    if scattered is None or ir.contains(kernel, ir.Dot):
        return None
    tensor, span, walked = analysis.tensor_of(scattered.access), scattered.span, kernel.over[0]
    own, held = [x for x in sums if analysis.tensor_of(x.access) is tensor], scattered.access.tensor.type
    assert isinstance(held, Tensor) and held.shape is not None
    obstacles = {
        "a parallel variable has a `range` or `segments`": not all(map(facts.extent, kernel.over)),
        f"`{tensor.name}` has other accesses than atomic sums": len(own) != len(analysis.accesses(kernel, tensor)),
        f"`{tensor.name}` may be `None`": tensor in analysis.read(list(ir.find(kernel, ir.IsSome))),
        f"`{tensor.name}` has a pack of dimensions": any(entry.pack for entry in held.shape),
    }
    if notes.forbids("copies", scattered, obstacles):
        return None
    assert not isinstance(walked, ir.Segments)
    notes.applied("copies", scattered, f"programs add to copies of `{tensor.name}`, which a second kernel sums")
    parts, part = Symbol("PARTS", span), Symbol("part", span)
    # It has the tensor's name, which an index out of range reports.
    space = Workspace(
        Symbol(tensor.name, span), Tensor((Extent(dim(parts)), *held.shape), held.elem, Borrow.OWNED), True
    )
    copies = ir.Var(space.symbol, type=space.type, span=span)

    def redirected(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Access) and analysis.tensor_of(node) is tensor:
            subscripts = (ir.Subscript(build.usize(part, span), proven=True), *node.subscripts)
            return replace(node, tensor=copies, subscripts=subscripts)
        return node

    loop = ir.For(
        facts.part_of(walked, part, parts), ir.rewrite(kernel.body, redirected), kernel.any_tile_size, span=span
    )
    each_part = ir.Range(part, build.usize(0, span), build.usize(parts, span), span=span)
    first = replace(kernel, over=(each_part, *kernel.over[1:]), body=(loop,))
    return Strategy("copies", {"copies": first, "finish": _summing(space, scattered.access)}, parts, (space,))


def _summing(space: Workspace, target: ir.Access) -> ir.ParFor:
    span, elem = target.span, space.type.elem
    shape = enumerate(space.type.shape or ())
    each, *over = (ir.Tiles(Symbol(f"i{at}" if at else "parts", span), x.size, span=span) for at, x in shape)
    subscripts = tuple(ir.Subscript(build.positions(tiles.symbol, span), proven=True) for tiles in (each, *over))
    read = ir.Access(ir.Var(space.symbol, type=space.type, span=span), subscripts, span=span)
    written = replace(target, subscripts=subscripts[1:])
    tile = Tile(elem, written.axes)
    total = ir.Var(Symbol("total", span), type=tile, span=span)
    terms = build.reduce("sum", ir.Load(read, type=Tile(elem, read.axes), span=span), each.symbol)
    loop = ir.For(each, (ir.Assign(total.symbol, build.combine("sum", total, terms), span=span),), span=span)
    add = ir.Evaluate(ir.Atomic("add", written, total, type=UNIT, span=span), span=span)
    # Adding 0 would change the sign of a -0.0 that nothing was added to.
    end = ir.If(build.binary(total, "!=", build.zero(elem, span)), (add,), span=span)
    return ir.ParFor(tuple(over), (build.accumulator(total.symbol, "sum", tile, span), loop, end), span=span)
