"""From a plan to roles, for any kernel that suits them. See Note [Roles]."""

from dataclasses import replace

from tgc.codegen.gluon import nodes
from tgc.codegen.gluon.nodes import Acquire, Advance, Fill, Roles, Rotated, Shared
from tgc.codegen.gluon.operands import Operands, Unsuited
from tgc.codegen.gluon.strips import with_strips
from tgc.codegen.gluon.validate import Unproven, validate
from tgc.codegen.gluon.waits import with_fences, with_waits
from tgc.codegen.plan import Plan
from tgc.codegen.plan.nodes import Merged, Nest, Product, Route, Unmerged, route_of
from tgc.codegen.schedule import Strategy, Workspace, facts, notes
from tgc.dsl import ir
from tgc.dsl.core.elements import FP8, HALVES, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, Borrow, Tensor
from tgc.dsl.ir import analysis


def assign_roles(planned: list[tuple[Strategy, Plan]]) -> list[tuple[str, Strategy, Roles]]:
    """The ways to give roles to the first kernel of each strategy, with their names as strategies.

    Those of `direct` are `specialised` and `overlapped`. Any others have their strategy's name in front.
    """
    found, reasons = [], []
    for strategy, plan in planned:
        if not plan.products or not strategy.may_specialise:
            continue
        try:
            variants = _variants(plan)
            for roles in variants.values():
                roles.slots.update(validate(roles))
        except (Unsuited, Unproven) as reason:
            reasons.append(str(reason))
            continue
        prefix = "" if strategy.name == "direct" else f"{strategy.name}_"
        if _is_uneven(plan):
            strategy, variants = _dealing(strategy, variants)
        # Where the cost model cannot tell them apart, the first is taken.
        found += [(prefix + name, strategy, roles) for name, roles in reversed(variants.items())]
    kernel = planned[0][1].kernel
    if found:
        notes.applied("specialise", kernel, "on Hopper, one warp copies tiles for two or three warpgroups")
    elif reasons:
        notes.refused("specialise", kernel, reasons[0])
    return found


def _is_uneven(plan: Plan) -> bool:
    """Whether tiles differ in length, and not in a way that their order could even out."""
    kernel = plan.kernel
    loops = [loop.over for loop in ir.find(kernel, ir.For) if ir.contains(loop, Product)]
    sources = analysis.dependencies(loops, kernel.body)
    if sources.isdisjoint(analysis.bound(kernel.over)):
        return False
    values = [let.value for let in ir.find(kernel, ir.Let) if let.symbol in sources]
    if ir.contains((loops, values), ir.Load, ir.Offset) or ir.contains(kernel.over, ir.Segments):
        return True
    return not plan.grid.falls and ir.contains((loops, values), ir.AxisQuery)


def _dealing(strategy: Strategy, variants: dict[str, Roles]) -> tuple[Strategy, dict[str, Roles]]:
    first = next(iter(variants.values())).plan
    count = Workspace(Symbol("dealt", first.kernel.span), Tensor((), Prim.I64, Borrow.OWNED), zeroed=True)
    plan = replace(first, interface=replace(first.interface, tensors=dict(first.interface.tensors)))
    plan.interface.add_tensor(count.symbol, count.type)
    dealing = {name: replace(roles, plan=plan, dealt=count.symbol) for name, roles in variants.items()}
    return replace(strategy, workspaces=(*strategy.workspaces, count)), dealing


def _variants(plan: Plan) -> dict[str, Roles]:
    rows = plan.products[0].rows
    _require_rows(plan, rows)
    kernel = ir.rewrite(ir.splice(plan.kernel, _simplified), lambda node: ir.map_bodies(node, _with_whole_sums))
    operands = Operands(kernel, rows)
    rings = list(dict.fromkeys(operands.rings.values()))

    def rerouted(node: ir.Node) -> ir.Node:
        """Any other read needs no shared memory, and more writes can use it."""
        if isinstance(node, Route) and node.kind == "read" and node not in operands.rings:
            return replace(node, descriptor=None, corner=())
        return replace(node, descriptor=node.staged) if isinstance(node, Route) and node.staged else node

    flat = ir.rewrite(operands.flattened(kernel.body), rerouted)
    _require_registers(flat, plan, rows, set())
    plan = replace(plan, routes=[rerouted(route) for route in plan.routes])  # type: ignore[misc]
    flat = with_strips(flat, plan, rows)
    consumer = with_fences(with_waits(flat, overlaps=False, takes_turns=len(rings) == 1 and _has_even_turns(flat)))
    found = {"specialised": Roles(plan, rows, rings, _producer(consumer, kernel), consumer)}
    if operands.is_chained:
        overlapped = with_fences(with_waits(flat, overlaps=True))
        if ir.contains(overlapped, Rotated) or any(wait.pending for wait in ir.find(overlapped, nodes.Finish)):
            found["overlapped"] = Roles(plan, rows, rings, _producer(overlapped, kernel), overlapped)
    return found


def _simplified(node: ir.Stmt) -> ir.Body:
    """The producer has one loop for both parts of a peeled one, so they must copy the same tiles."""
    if isinstance(node, ir.Peeled):
        edge, interior = ([r for r in ir.find(turn, Route) if r.descriptor] for turn in nodes.turns_of(node))
        return (node if edge == interior else node.loop,)
    return node.body if isinstance(node, ir.Unsafe) else (node,)


def _with_whole_sums(body: ir.Body) -> ir.Body:
    """Joins the read, the barrier and the store of each sum that TMA may make."""
    steps: list[ir.Stmt] = []
    for step in body:
        if isinstance(step, ir.Store) and route_of(step).adds and route_of(step).staged:
            *steps, total, _ = steps
            assert isinstance(total, ir.Let)
            step = replace(step, value=total.value)
        steps.append(step)
    return tuple(steps)


def _require_rows(plan: Plan, rows: Symbol) -> None:
    kernel, name = plan.kernel, f"`{rows.name}`"
    headers = {over.symbol: over for over in kernel.over}
    across = [product for product in plan.products if product.axis is rows]
    others = [node.axis for node in ir.find(kernel, ir.Reduce)] + [node.old for node in ir.find(kernel, ir.Rename)]
    tiled = {part for part in plan.axes.parts(rows) if not plan.axes[part].is_whole}
    obstacles = {
        "a product has no operands of f16, bf16 or fp8": any(
            not possible(product.left.elem) & (HALVES | FP8) for product in plan.products
        ),
        "a product has a batch": any(product.batch for product in plan.products),
        "merged axes are also used apart": ir.contains(kernel, Merged, Unmerged)
        or any(part in block for block in plan.blocks for part in plan.axes[rows].parts),
        "the padding of merged axes must be cleared": any(plan.axes[x.axis].parts for x in ir.find(kernel, ir.Filled)),
        f"a product contracts {name} beside merged axes": across and any(axis.parts for axis in plan.axes.values()),
        "its products do not all have their rows along one parallel axis": not tiled
        or not tiled <= headers.keys()
        or any(rows not in (product.rows, product.axis) for product in plan.products),
        f"several products contract {name}": len(across) > 1,
        f"the tile size of {name} is fixed": plan.axes[rows].is_fixed,
        f"values pass between the positions of {name}": rows in (others if across else plan.axes.mixed),
        f"a write lacks the axis {name}": any(
            rows not in write.access.axes and not _adds_squares(write, across) for write in analysis.writes(kernel)
        ),
        "it has a `while`, a scan, a sort, `gather`, `at`, a twin, `fetch_add`, or tiles of a tile": ir.contains(
            kernel, ir.While, ir.Scan, ir.Cumsum, ir.At, ir.Argsort, ir.Gather, ir.Twin
        )
        or any(over.parent for over in ir.find(kernel, ir.Tiles))
        or any(atomic.type != UNIT for atomic in ir.find(kernel, ir.Atomic)),
    }
    if reason := next((reason for reason, there in obstacles.items() if there), None):
        raise Unsuited(reason)


def _adds_squares(write: ir.Store | ir.Atomic, across: list[Product]) -> bool:
    route = route_of(write)
    is_sum = route.kind == "add" and route.staged is not None and not any(mark.order for mark in route.marks)
    return is_sum and any(product.axes == route.axes == write.value.axes for product in across)


def _require_registers(root: object, plan: Plan, rows: Symbol, squares: set[Symbol]) -> None:
    """`squares` gathers the variables that hold this consumer's square of a product across the rows."""
    for node in ir.children(root):
        if isinstance(node, ir.Let) and not node.mutable and _is_square(node.value, squares):
            squares.add(node.symbol)
            continue
        if isinstance(node, ir.Atomic) and rows not in node.access.axes and _is_square(node.value, squares):
            continue
        axes = node.axes if isinstance(node, ir.Expr | Route) and not isinstance(node, Shared) else frozenset()
        is_stray = len(axes) == 2 and (
            rows not in axes if isinstance(node, Route) else plan.axes.order(axes)[0] is not rows
        )
        if len(axes) > 2 or is_stray:
            raise Unsuited(f"a value of several axes is no matrix with rows along `{rows.name}`")
        _require_registers(node.load.access.subscripts if isinstance(node, Shared) else node, plan, rows, squares)


def _is_square(value: ir.Expr, squares: set[Symbol]) -> bool:
    match value:
        case ir.Var(symbol):
            return symbol in squares
        case ir.Binary("*" | "/", square, factor) | ir.Binary("*", factor, square) if not factor.axes:
            return _is_square(square, squares)
    return isinstance(value, nodes.Across)


def _has_even_turns(body: ir.Body) -> bool:
    """Whether every tile takes the same number of items, in one loop."""
    users = [step for step in body if ir.contains(step, Shared, nodes.Started)]
    if len(users) != 1 or ir.contains(body, nodes.Across) or not isinstance(loop := users[0], ir.For | ir.Peeled):
        return False
    inner = [step for step in nodes.turns_of(loop)[0] if ir.bodies(step) or isinstance(step, ir.Peeled)]
    over = nodes.header_of(loop).over
    is_whole = isinstance(over, ir.Tiles) and facts.plain_tiles(over) and not over.part
    return (is_whole or isinstance(loop, Nest)) and not ir.contains(inner, Shared, nodes.Started)


def _producer(consumer: ir.Body, kernel: ir.ParFor) -> ir.Body:
    """It fills the rings in the order in which a consumer waits for them."""

    def skeleton(body: ir.Body) -> ir.Body:
        kept: list[ir.Stmt] = []
        for step in body:
            loop = step.loop if isinstance(step, Rotated) else step
            if isinstance(step, Acquire) and not step.again:
                kept += [Fill(step.ring, span=step.span), Advance(step.ring, span=step.span)]
            elif isinstance(loop, ir.For | ir.Peeled) and ir.contains(loop, Acquire):
                kept.append(replace(nodes.header_of(loop), body=skeleton(nodes.turns_of(loop)[0])))
            elif isinstance(step, ir.Let | ir.Whole):
                kept.append(step)
        for fill in [step for step in kept if isinstance(step, Fill)]:
            # A ring is filled for its first operand, which may come before the `let` that places another.
            places = analysis.dependencies([route.corner for route in fill.ring.routes], consumer)
            at = next(at for at, step in enumerate(kept) if step is fill)
            kept[at:] = sorted(kept[at:], key=lambda step: not (isinstance(step, ir.Let) and step.symbol in places))
        return tuple(kept)

    def sliced(body: ir.Body) -> ir.Body:
        lets = [step for step in body if not isinstance(step, ir.Let) or step.symbol in needed]
        return tuple(replace(step, body=sliced(step.body)) if isinstance(step, ir.For) else step for step in lets)

    whole = skeleton(consumer)
    rings = [fill.ring for fill in ir.find(whole, Fill)]
    corners = [route.corner for ring in rings for route in ring.routes]
    corners += [(each.value,) for ring in rings for v in ring.vectors for each in v.subscripts if not each.value.axes]
    needed = analysis.dependencies((corners, [loop.over for loop in ir.find(whole, ir.For)]), consumer)
    producer = sliced(whole)
    values = (corners, producer)
    if needed & analysis.assigned(kernel) or any(value.axes for value in ir.find(values, ir.Expr)):
        raise Unsuited("where an operand lies depends on a tile's values, or on a variable that changes")
    if {analysis.tensor_of(write.access) for write in analysis.writes(kernel)} & analysis.read(values):
        raise Unsuited("where an operand lies depends on a tensor that is written")
    return producer
