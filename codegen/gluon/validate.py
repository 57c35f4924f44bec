"""Proves the protocol of a kernel's roles, for every number of turns of its loops and every timing.

Note [No deadlock]
The producer fills items in the very order in which each consumer acquires them. Take the consumer that is furthest
behind, waiting for some item. All earlier items are filled, so the producer is at that one, and lacks only a slot. The
others have released at least what this consumer has. So there is a slot, if the ring has more of them than a consumer
ever holds when it acquires. `validate` gives that number, and the launch respects it. Where consumers meet, the one
that is behind never waits: the other has been there.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tgc.codegen.gluon import nodes
from tgc.codegen.gluon.nodes import Acquire, Advance, CountFrom, Fill, Finish, Release, Ring, Roles, Rotated, Shared
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis

Item = tuple[Ring, int]
"""With its age."""
_OLDEST = 3


class Unproven(Exception):
    """A fault of this back end, which costs the kernel only its roles."""


@dataclass(frozen=True, slots=True)
class _Flying:
    result: Symbol
    items: frozenset[Item]
    registers: Symbol | None
    is_across: bool


@dataclass(frozen=True, slots=True)
class _State:
    """What a consumer has between two statements. There are few of these, so a loop's can all be listed."""

    held: frozenset[Item] = frozenset()
    tiles: frozenset[tuple[Symbol, Item]] = frozenset()
    flight: tuple[_Flying, ...] = ()
    uncounted: frozenset[Ring] = frozenset()
    acquired: frozenset[Ring] = frozenset()
    """The rings whose current item has been waited for."""
    copying: frozenset[Ring] = frozenset()
    """Those from which a copy to registers may be under way."""
    exchanged: bool = False
    """Whether it has put an operand in the exchange, and not yet met the other consumer."""


def validate(roles: Roles) -> dict[Ring, int]:
    """The fewest slots that each ring needs. Raises `Unproven` for a protocol that could go wrong."""
    kernel = roles.plan.kernel
    _require(_order(roles.producer) == _order(roles.consumer), kernel, "the roles take the rings in different orders")
    fills, advances = ([step.ring for step in ir.find(roles.producer, kind)] for kind in (Fill, Advance))
    _require(fills == advances, kernel, "the producer does not count each item once")
    consumer = _Consumer(roles)
    for state in consumer.body(roles.consumer, {_State()}):
        _require(
            not (state.held or state.flight or state.acquired or state.exchanged), kernel, "a tile ends with work left"
        )
    return consumer.slots


def _order(body: ir.Body) -> list[object]:
    found: list[object] = []
    for step in body:
        loop = step.loop if isinstance(step, Rotated) else step
        if isinstance(step, Fill) or (isinstance(step, Acquire) and not step.again):
            found.append(step.ring)
        elif isinstance(loop, ir.For | ir.Peeled) and ir.contains(loop, Fill, Acquire):
            first, *others = map(_order, [*nodes.turns_of(loop), *([step.first] if isinstance(step, Rotated) else [])])
            _require(all(other == first for other in others), step, "the turns of a loop take different items")
            found.append((nodes.header_of(loop).over, first))
        else:
            _require(not ir.contains(step, Fill, nodes.Started) or nodes.started(step), step, "it is conditional")
    return found


def _require(holds: object, at: ir.Node, fault: str) -> None:
    if not holds:
        raise Unproven(f"its protocol is not proven: at line {at.span.line}, {fault}")


class _Consumer:
    def __init__(self, roles: Roles) -> None:
        self.slots = dict.fromkeys(roles.rings, 1)

    def body(self, body: ir.Body, states: set[_State]) -> set[_State]:
        for step in body:
            if isinstance(step, Rotated):
                states |= self.body((*step.first, step.loop, *step.last), set(states))
            elif isinstance(step, ir.For | ir.Peeled) and ir.contains(step, nodes.Started):
                for turn in reversed(nodes.turns_of(step)):
                    states = self._loop(turn, states)
            else:
                states = {self._step(step, state) for state in states}
        return states

    def _loop(self, body: ir.Body, states: set[_State]) -> set[_State]:
        """The states after any number of turns."""
        found, new = set(states), states
        while new := self.body(body, set(new)) - found:
            for state in new:
                in_registers = any(product.registers for product in state.flight)
                _require(not in_registers, body[-1], "an operand in registers is in flight at the end of a turn")
            found |= new
        return found

    def _step(self, step: ir.Stmt, state: _State) -> _State:
        match step:
            case Acquire(ring, True, age):
                _require((ring, age) in state.held, step, "an item that is not held is waited for again")
                return state
            case Acquire(ring):
                _require(ring not in state.acquired, step, "an item is acquired twice")
                count = 1 + max((age for own, age in state.held if own is ring), default=0)
                self.slots[ring] = max(self.slots[ring], count)
                return replace(state, held=state.held | {(ring, 0)}, acquired=state.acquired | {ring})
            case Release(ring, age, if_counted):
                if if_counted and ring in state.uncounted:
                    return state
                _require((ring, age) in state.held, step, "an item that is not held is released")
                _require(all((ring, age) not in p.items for p in state.flight), step, "a product still reads the item")
                _require(ring not in state.copying, step, "a copy to registers still reads the item")
                return replace(state, held=state.held - {(ring, age)})
            case nodes.Fence():
                return replace(state, copying=frozenset())
            case Advance(ring):
                _require(ring in state.acquired, step, "an item is skipped")
                _require((ring, _OLDEST) not in state.held, step, "an item is never released")
                return _advanced(state, ring)
            case CountFrom(ring):
                return replace(state, uncounted=state.uncounted | {ring})
            case Finish(pending):
                return replace(state, flight=state.flight[max(len(state.flight) - pending, 0) :])
        return self._computing(step, state)

    def _computing(self, step: ir.Stmt, state: _State) -> _State:
        tiles, product = dict(state.tiles), nodes.started(step)
        own = {step.symbol} if isinstance(step, ir.Let | ir.Assign) else set()
        for symbol in (analysis.mentioned(step) - own) & tiles.keys():
            _require(tiles[symbol] in state.held, step, f"`{symbol.name}` is used after its release")
        copied = {tiles[node.tile][0] for node in ir.find(step, nodes.FromShared)}
        state = replace(state, copying=state.copying | copied)
        for flying in state.flight:
            adds = product and product[0] is flying.result and isinstance(product[1].total, ir.Var)
            _require(adds or flying.result not in analysis.mentioned(step), step, "a result in flight is touched")
            _require(flying.registers not in analysis.defined(step), step, "an operand in flight is overwritten")
        if ir.contains(step, nodes.Exchanged, nodes.Across):
            _require(state.exchanged == bool(product), step, "the consumers do not meet once for each exchange")
            _require(not any(p.is_across for p in state.flight), step, "a product still reads the exchange")
            state = replace(state, exchanged=not product)
        if product:
            result, started = product
            items = frozenset(tiles[symbol] for symbol in (started.left, started.right) if symbol in tiles)
            flying = _Flying(
                result, items, None if started.left in tiles else started.left, isinstance(started, nodes.Across)
            )
            _require(len(state.flight) < 64, step, "products are never waited for")
            return replace(state, flight=(*state.flight, flying))
        if isinstance(step, ir.Let | ir.Assign) and isinstance(step.value, Shared):
            _require((step.value.ring, 0) in state.held, step, "a tile is taken before it has arrived")
            tiles[step.symbol] = (step.value.ring, 0)
        elif isinstance(step, ir.Let | ir.Assign) and isinstance(step.value, ir.Var) and step.value.symbol in tiles:
            tiles[step.symbol] = tiles[step.value.symbol]
        return replace(state, tiles=frozenset(tiles.items()))


def _advanced(state: _State, ring: Ring) -> _State:
    def older(items: Iterable[Item]) -> frozenset[Item]:
        return frozenset((own, min(age + 1, _OLDEST) if own is ring else age) for own, age in items)

    return _State(
        older(state.held),
        frozenset((symbol, *older([item])) for symbol, item in state.tiles),  # type: ignore[misc]
        tuple(replace(product, items=older(product.items)) for product in state.flight),
        state.uncounted - {ring},
        state.acquired - {ring},
        state.copying,
        state.exchanged,
    )
