"""What the tuner must know of a kernel's roles."""

from tgc.codegen.gluon import nodes
from tgc.codegen.gluon.nodes import Roles
from tgc.codegen.text import Code, call, list_of, literal, tuple_of
from tgc.codegen.triton.tiles import KernelNames
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis


def roles_table(roles: Roles, names: KernelNames) -> Code:
    def axes(symbols: frozenset[Symbol]) -> Code:
        return tuple_of(literal(names.axes[axis]) for axis in roles.plan.axes.order(symbols))

    rings = [
        call("rt.Ring", tuple_of(literal(names.descriptors[each]) for each in ring.descriptors), slots)
        for ring, slots in roles.slots.items()
    ]
    vectors = [
        tuple_of([literal(roles.plan.interface.names[analysis.tensor_of(route)]), literal(names.axes[route.order[0]])])
        for ring in roles.rings
        for route in ring.vectors
    ]
    across = next(ir.find(roles.consumer, nodes.Across), None)
    sums, operands = _registers(roles)
    return call(
        "rt.Roles",
        literal(names.axes[roles.rows]),
        list_of(rings),
        sums=list_of(map(axes, sums)),
        operands=list_of(map(axes, operands)) if operands else None,
        vectors=list_of(vectors) if vectors else None,
        across=across and tuple_of(literal(names.axes[axis]) for axis in (across.rows, across.columns)),
        takes_turns=ir.contains(roles.consumer, nodes.TakeTurn) or None,
        overlaps=ir.contains(roles.consumer, nodes.Rotated) or None,
    )


def _registers(roles: Roles) -> tuple[list[frozenset[Symbol]], list[frozenset[Symbol]]]:
    """The axes of the products that a consumer holds at once, and of the operands that it holds beside them."""
    loops = [loop for loop in ir.find(roles.consumer, ir.For) if any(map(nodes.started, loop.body))]
    turn = loops[-1].body if loops else roles.consumer
    carried = set(analysis.carried(turn))
    sums = {step.symbol: step.value.axes for step in ir.find(turn, ir.Assign) if step.symbol in carried}
    held = {symbol: axes for symbol, axes in sums.items() if len(axes) == 2 and roles.rows in axes}
    operands = {
        s.symbol: s.value.axes
        for s in turn
        if isinstance(s, ir.Let | ir.Assign) and isinstance(s.value, nodes.InRegisters)
    }
    products = filter(None, map(nodes.started, turn))
    partial = [product.axes for symbol, product in products if symbol not in held and roles.rows in product.axes]
    # Unless they are chained, each of the others is added to a sum before the next one starts.
    return [
        *(axes for symbol, axes in held.items() if symbol not in operands),
        *(partial if operands else partial[-1:]),
    ], [*operands.values()]
