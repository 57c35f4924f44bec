"""The protocol IR: rings, products in flight, and waits. See Note [Roles] and Note [Rings].

Each role counts the items of each ring. An item's `age` is 0 until the count advances past it, and 1 after that.
"""

from dataclasses import dataclass, field, replace

from tgc.codegen.plan import Plan
from tgc.codegen.plan.nodes import Descriptor, Route
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol


@dataclass(frozen=True, slots=True, eq=False)
class Ring:
    """Each of its items holds one tile for each of `routes`: a matrix that TMA copies, or a vector."""

    routes: tuple[Route, ...]

    @property
    def descriptors(self) -> list[Descriptor]:
        return [route.descriptor for route in self.routes if route.descriptor]

    @property
    def vectors(self) -> list[Route]:
        return [route for route in self.routes if not route.descriptor]


@dataclass(frozen=True, slots=True)
class Roles:
    """`plan` has a descriptor only where the roles use one."""

    plan: Plan
    rows: Symbol
    """The parallel axis that the consumers divide."""
    rings: list[Ring]
    producer: ir.Body
    consumer: ir.Body
    slots: dict[Ring, int] = field(default_factory=dict)
    """The fewest that each ring needs."""
    dealt: Symbol | None = None
    """The workspace that counts the tiles, if they are dealt on demand. See Note [Dealing]."""


@dataclass(frozen=True, slots=True)
class OnRing(ir.Stmt):
    ring: Ring


@dataclass(frozen=True, slots=True)
class Fill(OnRing):
    """The producer waits for an empty slot, and starts the copies into it."""


@dataclass(frozen=True, slots=True)
class Acquire(OnRing):
    """Waits for the current item. To do so `again` passes at once, but ends a basic block for ptxas.

    Only an item that is waited for again may have an `age`.
    """

    again: bool = False
    age: int = 0


@dataclass(frozen=True, slots=True)
class Release(OnRing):
    """With `if_counted`, only if the ring has advanced since its last `CountFrom`."""

    age: int = 0
    if_counted: bool = False


@dataclass(frozen=True, slots=True)
class Fence(ir.Stmt):
    """Ends all copies from shared memory to registers. A release does not wait for those, and nor does TMA."""


@dataclass(frozen=True, slots=True)
class Advance(OnRing):
    pass


@dataclass(frozen=True, slots=True)
class CountFrom(OnRing):
    pass


@dataclass(frozen=True, slots=True)
class TakeTurn(OnRing):
    """Where consumers take tiles in turn: waits for this one's, and skips the items of the others' tiles."""

    levels: tuple[ir.Range | ir.Tiles, ...]
    """The loop that takes the items, or each of a nest."""


@dataclass(frozen=True, slots=True)
class PassTurn(ir.Stmt):
    pass


@dataclass(frozen=True, slots=True)
class Shared(ir.Expr):
    """The tile that `load` reads, where it lies in the ring's current item."""

    load: ir.Load
    ring: Ring


@dataclass(frozen=True, slots=True)
class FromShared(ir.Expr):
    """A copy in registers."""

    tile: Symbol


@dataclass(frozen=True, slots=True)
class InRegisters(ir.Expr):
    """A left operand, in the form in which the tensor cores take it from registers."""

    operand: ir.Expr


@dataclass(frozen=True, slots=True)
class Exchanged(ir.Expr):
    """An operand, put where the other consumer can read it too. See Note [Across the rows]."""

    operand: ir.Expr


@dataclass(frozen=True, slots=True)
class ClearPadding(ir.Stmt):
    tile: Symbol
    axis: Symbol


@dataclass(frozen=True, slots=True)
class Started(ir.Expr):
    """`total + left @ right`, in flight. It is the whole value of a statement, whose variable is not yet readable."""

    left: Symbol
    right: Symbol
    rows: Symbol
    columns: Symbol
    inner: Symbol
    total: ir.Expr | None
    fast_accum: ir.Expr


@dataclass(frozen=True, slots=True)
class Across(Started):
    """This consumer's square of a product whose `inner` axis is the rows that the consumers divide.

    `left` is `Exchanged`, and has the axis `rows`. It starts when the other consumer's part of that has come.
    """


@dataclass(frozen=True, slots=True)
class Finish(ir.Stmt):
    """Waits until only the last `pending` products are in flight. `values` are made before it, and used after it."""

    pending: int
    values: tuple[Symbol, ...]


@dataclass(frozen=True, slots=True)
class Rotated(ir.Stmt):
    """Unless `loop` has no tile: `first` for its first tile, the loop for the others, and then `last`."""

    first: ir.Body
    loop: ir.For | ir.Peeled
    last: ir.Body


@dataclass(frozen=True, slots=True)
class InStrips(ir.Stmt):
    """Runs `body` for each `width` positions of the tile of `axis`, with that strip of each of `matrices`."""

    axis: Symbol
    width: int
    matrices: tuple[Symbol, ...]
    body: ir.Body


def started(step: ir.Stmt) -> tuple[Symbol, Started] | None:
    """The variable and the product, if `step` starts one."""
    if isinstance(step, ir.Let | ir.Assign) and isinstance(step.value, Started):
        return step.symbol, step.value
    return None


def header_of(loop: ir.For | ir.Peeled) -> ir.For:
    return loop.loop if isinstance(loop, ir.Peeled) else loop


def turns_of(loop: ir.For | ir.Peeled) -> list[ir.Body]:
    """Its bodies, the general one first."""
    return [loop.loop.body, loop.interior] if isinstance(loop, ir.Peeled) else [loop.body]


def with_turns(loop: ir.For | ir.Peeled, bodies: list[ir.Body]) -> ir.For | ir.Peeled:
    if isinstance(loop, ir.Peeled):
        return replace(loop, loop=replace(loop.loop, body=bodies[0]), interior=bodies[1])
    return replace(loop, body=bodies[0])
