"""What a proof gathers besides the dependences of values: on shapes, on the course of the host, and its conditions."""

from collections.abc import Iterable, Sequence

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Extent
from tgc.dsl.independence.graph import ALWAYS, Cell, Guard, faults_of, sources_of
from tgc.dsl.independence.layouts import Layouts, TooLargeError

_MOST_STATEMENTS = 10_000
"""A callee is followed once for each call, so a few functions may make very many."""


class Ledger:
    def __init__(self, dimension: Symbol) -> None:
        self.layouts = Layouts(dimension)
        self.course = Cell()
        """Depends on all that steers the host, or may raise."""
        self.shapes = Cell()
        """A fault here spoils every tensor."""
        self.amounts: set[Cell] = set()
        """Each `usize` that is cast, to compute with."""
        self.is_held = False
        """Whether some `whole` axis grows with the dimension."""
        self._unknowns: dict[Symbol, Cell] = {}
        self._conditions: dict[ir.Expr, int] = {}
        self._erased: list[tuple[Sequence[Extent] | None, Guard]] = []
        self._budget = _MOST_STATEMENTS

    def spend(self, statements: int) -> None:
        self._budget -= statements
        if self._budget < 0:
            raise TooLargeError

    def number(self, condition: ir.Expr) -> int:
        """A condition that must hold for another to be evaluated has the lower number."""
        return self._conditions.setdefault(condition, len(self._conditions))

    def unknown(self, symbol: Symbol, cell: Cell) -> Dim:
        """A new size, for a value that the host computes."""
        self._unknowns[unknown := symbol.fresh()] = cell
        return dim(unknown)

    def as_number(self, size: Dim, into: Cell, guard: Guard) -> None:
        if self.layouts.holds(size):
            into.faults.add(guard)
        self._trace(size, into, guard)

    def as_shape(self, size: Dim, guard: Guard) -> Dim:
        self._trace(size, self.shapes, guard)
        return size

    def _trace(self, size: Dim, into: Cell, guard: Guard) -> None:
        for symbol in size.symbols() & self._unknowns.keys():
            into.take(self._unknowns[symbol], guard)

    def erase(self, shape: Sequence[Extent] | None, guard: Guard = ALWAYS) -> None:
        """A tensor of this shape, or of one that is not known, passes to or from `DynamicShape`."""
        self._erased.append((shape, guard))

    @property
    def dynamic(self) -> Sequence[Extent] | None:
        """The shape that each tensor of `DynamicShape` is taken to have. Any other is a fault."""
        return next((shape for shape, _ in self._erased if shape and self.layouts.holders(shape)), None)

    def faults(self, cells: Iterable[Cell], sums: Iterable[Cell] = ()) -> list[tuple[ir.Expr, ...]]:
        """The conditions of each fault that reaches `cells`, or that reaches `sums` through one of `amounts`."""
        if dynamic := self.dynamic:
            self.shapes.faults.update(guard for shape, guard in self._erased if shape != dynamic)
        guards, conditions = faults_of([*cells, self.shapes]), list(self._conditions)
        for cell, guard in sources_of(sums).items():
            if cell in self.amounts:
                guards |= {guard | own for own in faults_of([cell])}
        weakest = sorted(sorted(guard) for guard in guards if not any(other < guard for other in guards))
        return [tuple(conditions[number] for number in guard) for guard in weakest]
