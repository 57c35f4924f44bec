"""Prints a kernel with roles: the function that makes its rings and starts them."""

from tgc.codegen.gluon.consumer import Consumer
from tgc.codegen.gluon.nodes import Roles
from tgc.codegen.gluon.role_printer import Producer
from tgc.codegen.gluon.table import roles_table
from tgc.codegen.names import Names
from tgc.codegen.text import INDENT, WIDTH, Lines, call, essence, infix, literal
from tgc.codegen.triton.kernel import Printed, definition, filled
from tgc.dsl.ir import analysis


def print_roles(name: str, roles: Roles, module: Names) -> Printed:
    producer, consumer = Producer(roles), Consumer(roles)
    texts, calls = [], []
    for role, printer, body in (("produce", producer, roles.producer), ("consume", consumer, roles.consumer)):
        printer.run(body)
        own, groups = module.fresh(f"{name}_{role}"), [printer.shared(), *printer.parameters()]
        arguments = [item.removesuffix(": tl.constexpr") for group in groups for item in group]
        calls += [f"{own}, (", *filled([arguments], WIDTH - 2 * len(INDENT)), "),"]
        number = [[f"{consumer.names.consumer}: tl.constexpr"]] if printer is consumer else []
        texts.append(f"@gluon.jit\n{definition(own, [*groups, *number], printer.lines)}")
    names, lines = consumer.names, Lines()
    consumer.taken |= producer.taken
    sharers, consumers = consumer.parameter("SHARERS"), consumer.parameter("CONSUMERS")
    for ring, ring_name in names.rings.items():
        stages = consumer.parameter("STAGES" if ring.routes[0].loops else "OUTER_STAGES")
        barriers = call("ws.new_ring", stages, len(ring.descriptors), sharers, VECTORS=bool(ring.vectors) or None)
        lines.add(f"{ring_name} = {barriers}")
        for route in ring.routes:
            if route.descriptor:
                count = infix(stages, "*", sharers) if roles.rows in route.order else stages
                slots = call("ws.new_slots", names.descriptors[route.descriptor], count)
            else:
                tensor = consumer.variable(analysis.tensor_of(route)).code
                slots = call("ws.new_vectors", tensor, consumer.tiles[route.order[0]].block, stages)
            lines.add(f"{names.buffers[route]} = {slots}")
    earlier: list[str] = []
    for stored, staging in names.staging.items():
        assert stored is not None
        count = consumers if stored in names.squares else infix(literal(2), "*", consumers)
        lines.add(f"{staging} = {call('ws.new_staging', names.descriptors[stored], count, *earlier)}")
        earlier = [staging]
    if names.across:
        width = consumer.tiles[names.across.rows].block
        lines.add(f"{names.exchange} = {call('ws.new_exchange', consumer.exchanged_type, width)}")
    if names.queue:
        lines.add(f"{names.queue} = {call('ws.new_queue', consumers)}")
    if names.turns:
        lines.add(f"{names.turns} = {call('ws.new_barriers', consumers, 1)}")
    lines.add("ws.fence()")
    lines.rows += ["ws.specialise(", *(INDENT + row for row in (*calls, f"{consumers},")), ")  # fmt: skip"]
    if names.turns:
        lines.add(call("ws.keep_alive", names.turns))
    texts.append(f"@gluon.jit\n{definition(name, consumer.parameters(), lines)}")
    code = essence(f"{producer.lines}\n{consumer.lines}")
    return Printed(name, "\n\n\n".join(texts), code, names, roles_table(roles, names))
