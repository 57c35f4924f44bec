"""Orders a consumer's statements, and adds the waits and releases. Each wait comes as late as it can."""

from collections.abc import Iterator
from dataclasses import replace

from tgc.codegen.gluon import nodes
from tgc.codegen.gluon.nodes import (
    Acquire,
    Advance,
    CountFrom,
    Fence,
    Finish,
    FromShared,
    InRegisters,
    PassTurn,
    Release,
    Ring,
    Rotated,
    Shared,
    Started,
    TakeTurn,
    started,
)
from tgc.codegen.plan.nodes import Nest
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis

Loop = ir.For | ir.Peeled


def with_waits(body: ir.Body, overlaps: bool, takes_turns: bool = False) -> ir.Body:
    """With `overlaps`, products run under element-wise work that they do not depend on, at a cost in registers."""
    steps: list[ir.Stmt] = []
    for step in _ordered(body, overlaps):
        if isinstance(step, Loop) and ir.contains(step, Started):
            steps += _loop(step, overlaps, takes_turns)
        else:
            steps.append(step)
    return _Turn(steps).run()


def with_fences(body: ir.Body) -> ir.Body:
    """Adds one before each release of a ring whose tiles are copied to registers."""
    copied = {node.tile for node in ir.find(body, FromShared)}
    rings = _rings([let for let in ir.find(body, ir.Let) if let.symbol in copied])

    def fenced(steps: ir.Body) -> Iterator[ir.Stmt]:
        for step in steps:
            if isinstance(step, Release) and step.ring in rings:
                yield Fence(span=step.span)
            yield step

    return tuple(fenced(ir.rewrite(body, lambda node: ir.map_bodies(node, fenced))))


def only_accumulates(loop: Loop) -> bool:
    """Whether all its products have operands in shared memory, and add to sums that nothing else in it touches."""
    for body in nodes.turns_of(loop):
        products = list(filter(None, map(started, body)))
        others = [step for step in body if not started(step)]
        sums = {symbol for symbol, _ in products}
        adds = all(isinstance(p.total, ir.Var) and p.total.symbol is symbol for symbol, p in products)
        if not adds or ir.contains(others, InRegisters, Started, FromShared) or sums & analysis.mentioned(others):
            return False
        tiles = {step.symbol for step in others if isinstance(step, ir.Let) and isinstance(step.value, Shared)}
        if not tiles <= {operand for _, p in products for operand in (p.left, p.right)}:
            return False
    return True


def _loop(loop: Loop, overlaps: bool, takes_turns: bool) -> list[ir.Stmt]:
    if only_accumulates(loop):
        return _accumulating(loop, takes_turns)
    if overlaps and (rotated := _rotated(loop)):
        return [rotated]
    planned = nodes.with_turns(loop, [with_waits(body, overlaps) for body in nodes.turns_of(loop)])
    return _in_turn(loop, [planned]) if takes_turns else [planned]


def _in_turn(loop: Loop, steps: list[ir.Stmt]) -> list[ir.Stmt]:
    header, [ring] = nodes.header_of(loop), _rings(nodes.turns_of(loop)[0])
    levels = header.levels if isinstance(header, Nest) else (header.over,)
    return [TakeTurn(ring, levels, span=loop.span), *steps, PassTurn(span=loop.span)]


def _accumulating(loop: Loop, takes_turns: bool) -> list[ir.Stmt]:
    """Each turn's products stay in flight through the next one's start, so its tiles are released a turn late."""
    general, span = nodes.turns_of(loop)[0], loop.span
    rings, products = _rings(general), list(filter(None, map(started, general)))
    sums = tuple(dict.fromkeys(symbol for symbol, _ in products))
    late = [Release(ring, age=1, if_counted=True, span=span) for ring in rings]
    end = (Finish(len(products), sums, span=span), *late, *(Advance(ring, span=span) for ring in rings))
    turns = nodes.with_turns(loop, [(*_acquiring(body), *end) for body in nodes.turns_of(loop)])
    steps: list[ir.Stmt] = [*(CountFrom(ring, span=span) for ring in rings), turns]
    return [*(_in_turn(loop, steps) if takes_turns else steps), Finish(0, sums, span=span), *late]


def _rotated(loop: Loop) -> Rotated | None:
    """A turn's last product starts in the next turn, behind that one's first, and runs under its element-wise work."""
    over, span = nodes.header_of(loop).over, loop.span
    turns = [_ordered(body, overlaps=True) for body in nodes.turns_of(loop)]
    if isinstance(loop, Nest) or not isinstance(over, ir.Tiles) or over.reverse or not all(map(_can_rotate, turns)):
        return None
    operand, earlier = Symbol("operand", span), Symbol("earlier_tile", span)

    def parts(body: list[ir.Stmt], is_first: bool) -> tuple[list[ir.Stmt], ir.Stmt, Ring]:
        """The body without its last product, that product, and the ring of its right operand."""
        at = _starts(body)[-1]
        step, (_, product) = body[at], _product(body[at])
        assert isinstance(step, ir.Assign)
        [tile] = (s.value for s in body if isinstance(s, ir.Let) and s.symbol is product.right)
        assert isinstance(tile, Shared)

        def keep(symbol: Symbol, value: ir.Expr) -> ir.Stmt:
            return ir.Let(symbol, value, mutable=True, span=span) if is_first else ir.Assign(symbol, value, span=span)

        rest = [keep(operand, s.value) if isinstance(s, ir.Let) and s.symbol is product.left else s for s in body]
        rest[at] = keep(earlier, ir.Var(product.right, type=tile.type, span=span))
        # Its tile is waited for last, which gives the copy the most time.
        users = [s for s in rest[:at] if product.right in analysis.mentioned(s)]
        if all(isinstance(s, nodes.ClearPadding) or ir.contains(s, Shared) for s in users):
            rest[:at] = [*(s for s in rest[:at] if s not in users), *users]
        return rest, replace(step, value=replace(product, left=operand, right=earlier)), tile.ring

    first, product, ring = parts(turns[0], is_first=True)
    bodies = []
    for body in turns:
        rest = parts(body, is_first=False)[0]
        rest.insert(_starts(rest)[-1] + 1, product)
        bodies.append(_Turn(rest, kept=ring, earlier=earlier).run())
    last = (product, Finish(0, (_product(product)[0], operand), span=span), Release(ring, age=1, span=span))
    return Rotated(_Turn(first, kept=ring).run(), nodes.with_turns(loop, bodies), last, span=span)


def _can_rotate(body: list[ir.Stmt]) -> bool:
    starts = _starts(body)
    if ir.contains(body, nodes.Across):
        return False
    if len(starts) < 2 or len(list(ir.find(body, Started))) > len(starts) or len(list(ir.find(body, InRegisters))) != 1:
        return False
    symbol, product = _product(body[starts[-1]])
    bound = {step.symbol: step.value for step in body if isinstance(step, ir.Let)}
    # Until the last of the other products has started, the sum and the operand still hold what the turn before left.
    before, after = body[: starts[-2] + 1], body[starts[-1] + 1 :]
    return (
        product.total == ir.Var(symbol, type=product.type, span=product.span)
        and isinstance(bound.get(product.left), InRegisters)
        and isinstance(bound.get(product.right), Shared)
        and product.left not in analysis.bound(before)
        and symbol not in analysis.mentioned([*before, *after])
    )


def _starts(body: list[ir.Stmt]) -> list[int]:
    return [at for at, step in enumerate(body) if started(step)]


def _product(step: ir.Stmt) -> tuple[Symbol, Started]:
    found = started(step)
    assert found is not None
    return found


def _ordered(body: ir.Body, overlaps: bool) -> list[ir.Stmt]:
    """Starts small reads early, or with `overlaps` the products that wait for nothing in registers."""
    steps, is_chained = list(body), ir.contains(body, InRegisters)
    shared = {step.symbol for step in body if isinstance(step, ir.Let) and isinstance(step.value, Shared)}
    for vector in reversed(_from_vectors(body)):
        _sink(steps, vector)
    for step in body:
        if not isinstance(step, ir.Let) or step.mutable:
            continue
        at = next(at for at, other in enumerate(steps) if other is step)
        if not is_chained and len(step.value.axes) < 2 and ir.contains(step, ir.Load):
            _raise(steps, at, 0)
        elif isinstance(step.value, nodes.Across):
            _raise_across(steps, at)
        elif overlaps and is_chained and isinstance(step.value, Started) and step.value.total is None:
            earlier = _starts(steps[:at])
            if earlier and not any(ir.contains(s, InRegisters) and step.value.left in analysis.bound(s) for s in body):
                # The statements that give it its tiles go with it.
                first = at
                while isinstance(tile := steps[first - 1], ir.Let) and tile.symbol in shared:
                    first -= 1
                for moved, position in enumerate(range(first, at + 1)):
                    _raise(steps, position, earlier[0] + 1 + moved)
    return steps


def _from_vectors(body: ir.Body | list[ir.Stmt]) -> list[ir.Let]:
    """The statements that copy a vector from its ring, or compute another from that. Those take many registers."""
    found: list[ir.Let] = []
    for step in body:
        if isinstance(step, ir.Let) and not step.mutable and len(step.value.axes) == 1:
            sources = {variable.symbol for variable in ir.find(step, ir.Var) if variable.axes}
            is_derived = sources and sources <= {each.symbol for each in found} and not ir.contains(step, ir.Load)
            if is_derived or isinstance(step.value, FromShared):
                found.append(step)
    return found


def _sink(steps: list[ir.Stmt], step: ir.Let) -> None:
    """Moves it down to its first use."""
    at, needs = next(at for at, other in enumerate(steps) if other is step), analysis.read(step)
    for below in steps[at + 1 :]:
        if step.symbol in analysis.mentioned(below) or not _is_passable(below) or needs & analysis.assigned(below):
            break
        steps[at], steps[at + 1] = below, step
        at += 1


def _raise_across(steps: list[ir.Stmt], at: int) -> None:
    """Moves a product across the rows above the sum before it, which then runs while its result is added."""
    sums = [before for before in _starts(steps[:at]) if _product(steps[before])[1].total]
    if sums and isinstance(exchanged := steps[at - 1], ir.Let) and isinstance(exchanged.value, nodes.Exchanged):
        _raise(steps, at - 1, sums[-1])
        _raise(steps, at, sums[-1] + 1)


def _raise(steps: list[ir.Stmt], at: int, top: int) -> None:
    """Moves a statement that binds a new variable up, towards `top`, past those that it does not depend on."""
    needs = analysis.mentioned(steps[at])
    while at > top and _is_passable(steps[at - 1]) and needs.isdisjoint(analysis.defined(steps[at - 1])):
        steps[at - 1], steps[at] = steps[at], steps[at - 1]
        at -= 1


def _is_passable(step: ir.Stmt) -> bool:
    return isinstance(step, ir.Let | ir.Assign | ir.Declare | ir.If) and not any(analysis.writes(step))


def _rings(body: ir.Body | list[ir.Stmt]) -> list[Ring]:
    return list(dict.fromkeys(s.value.ring for s in body if isinstance(s, ir.Let) and isinstance(s.value, Shared)))


def _acquiring(body: ir.Body | list[ir.Stmt]) -> list[ir.Stmt]:
    steps: list[ir.Stmt] = []
    for step in body:
        steps += [Acquire(ring, span=step.span) for ring in _rings([step]) if ring not in _rings(steps)]
        steps.append(step)
    return steps


class _Turn:
    """A body that ends with nothing in flight.

    It releases the item of each ring that it acquires, except `kept`, of which `earlier` is a tile of the item before.
    """

    def __init__(self, steps: list[ir.Stmt], kept: Ring | None = None, earlier: Symbol | None = None) -> None:
        self._steps, self._done = _acquiring(steps), list[ir.Stmt]()
        self._flight: list[tuple[Symbol, Started]] = []
        self._kept, self._earlier = kept, earlier
        self._held: dict[tuple[Ring, int], set[Symbol]] = {(kept, 1): {earlier}} if kept and earlier else {}
        for step in steps:
            if isinstance(step, ir.Let) and isinstance(step.value, Shared) and step.value.ring is not kept:
                self._held.setdefault((step.value.ring, 0), set()).add(step.symbol)
        self._in_registers = {
            s.symbol for s in steps if isinstance(s, ir.Let | ir.Assign) and isinstance(s.value, InRegisters)
        }
        self._summed: list[Symbol] = []
        """The variables that have taken in a product since the last wait."""

    def run(self) -> ir.Body:
        last_uses = {symbol: at for at, step in enumerate(self._steps) for symbol in _tiles_used(step)}
        vectors = {id(step) for step in _from_vectors(self._steps)}
        for at, step in enumerate(self._steps):
            # A vector is copied after the wait of the statement that needs it, so that it is never held whole.
            self._wait_for(next((each for each in self._steps[at:] if id(each) not in vectors), step))
            if not isinstance(step, Finish):  # The loop before it has left products in flight.
                self._release({symbol for symbol, last in last_uses.items() if last >= at})
            self._add(step)
        if self._flight:
            self._finish(len(self._flight), self._steps[-1])
        self._release(set())
        return (*self._done, *(Advance(ring, span=self._steps[0].span) for ring in _rings(self._steps)))

    def _add(self, step: ir.Stmt) -> None:
        if product := started(step):
            if self._summed and not self._flight and not self._in_registers:
                # LLVM would sink the sum below this product, and keep two partial results in registers.
                self._done.append(Finish(0, tuple(self._summed), span=step.span))
            self._flight.append(product)
            self._summed = []
        elif isinstance(step, ir.Assign) and len(step.value.axes) == 2 and any(map(started, self._done)):
            self._summed.append(step.symbol)
        self._done.append(step)

    def _wait_for(self, step: ir.Stmt) -> None:
        touched, changed = analysis.mentioned(step), analysis.assigned(step)
        if product := started(step):
            # A product may add to one that is in flight.
            symbol, own = product
            touched -= {symbol} if own.total == ir.Var(symbol, type=own.type, span=own.span) else set()
        waits_for_all = not product and ir.contains(step, Started)
        needed = [
            at
            for at, (result, other) in enumerate(self._flight, 1)
            if waits_for_all or result in touched or {other.left, other.right} & changed
        ]
        if needed:
            self._finish(needed[-1], step)

    def _finish(self, count: int, at: ir.Stmt) -> None:
        ended, self._flight = self._flight[:count], self._flight[count:]
        if self._kept and any(product.right is self._earlier for _, product in ended):
            # Within one basic block, ptxas would lift this wait above the work that the product runs under.
            made = tuple(
                sorted(v.symbol for v in ir.find(at, ir.Var) if len(v.axes) == 2 and v.symbol not in dict(ended))
            )
            acquired = self._recent_acquire()
            self._done[acquired:acquired] = [Finish(count, made, span=at.span)] if made else []
            if acquired == len(self._done) - bool(made):
                is_taken = any(isinstance(step, Acquire) and step.ring is self._kept for step in self._done)
                self._done.append(Acquire(self._kept, again=True, age=int(not is_taken), span=at.span))
        operands = (product.left for _, product in ended if product.left in self._in_registers)
        values = dict.fromkeys([*(result for result, _ in ended), *operands])
        self._done.append(Finish(len(self._flight), tuple(values), span=at.span))

    def _recent_acquire(self) -> int:
        """Where the last wait for an item stands, if only its tiles have been taken since. Otherwise the end."""
        for at, step in reversed(list(enumerate(self._done))):
            if isinstance(step, Acquire):
                return at
            if not isinstance(step, nodes.ClearPadding) and not ir.contains(step, Shared):
                break
        return len(self._done)

    def _release(self, still_used: set[Symbol]) -> None:
        still_used |= {operand for _, product in self._flight for operand in (product.left, product.right)}
        for (ring, age), tiles in list(self._held.items()):
            if tiles.isdisjoint(still_used):
                del self._held[ring, age]
                self._done.append(Release(ring, age, span=self._steps[0].span))


def _tiles_used(step: ir.Stmt) -> set[Symbol]:
    """A superset of the tiles that it takes or uses."""
    return analysis.mentioned(step) - ({step.symbol} if isinstance(step, ir.Assign) else set())
