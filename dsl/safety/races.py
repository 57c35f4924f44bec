"""Finds the races among the accesses to each tensor variable of one kernel. `memory` sees to distinct variables.

Note [Ownership]
Two iterations differ in some owner: a parallel variable, or the axis of a free loop, whose tiles could be cut anywhere.
So a write meets no access of another iteration if, for each owner, there is a position where both have an affine
function of that owner, and the two functions are the same or have no value in common. Within one iteration, a write
needs each axis of its indices to stand at a position of its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import gcd

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim, operate
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor
from tgc.dsl.flatten.instance import digits
from tgc.dsl.safety import errors
from tgc.dsl.safety.accesses import Use, header_reads, uses
from tgc.dsl.safety.axes import Axes
from tgc.dsl.safety.facts import signature_facts
from tgc.dsl.safety.indices import Affine, Indices
from tgc.grammar.diagnostics import Diagnostic

Position = tuple[int, int]
"""The first entry of a shape that an index addresses, and how many it does."""


def check_races(function: ir.Function, kernel: ir.ParFor, axes: Axes, host: Indices) -> list[Diagnostic]:
    by_tensor: dict[Symbol, list[Use]] = defaultdict(list)
    for use in uses(kernel.body):
        by_tensor[use.tensor].append(use)
    written = {tensor: all_uses for tensor, all_uses in by_tensor.items() if any(use.writes for use in all_uses)}
    check = _Check(function, kernel, axes, host.within(kernel, set(written)))
    return [error for all_uses in written.values() if (error := next(check.races(all_uses), None))]


@dataclass(frozen=True, slots=True)
class _Place:
    """What decides whether two uses meet."""

    indices: frozenset[tuple[Position, Affine]]
    owners: tuple[Symbol, ...]
    axes: frozenset[Symbol]
    writes: bool


class _Check:
    def __init__(self, function: ir.Function, kernel: ir.ParFor, axes: Axes, indices: Indices) -> None:
        self.kernel, self.axes, self.indices = kernel, axes, indices
        self.facts = signature_facts(function, indices)
        self.headers: dict[Symbol, ir.Header] = {header.symbol: header for header in kernel.over}

    def races(self, all_uses: list[Use]) -> Iterator[Diagnostic]:
        first_write = next(use for use in all_uses if use.writes)
        for read in header_reads(self.kernel):
            if read.tensor is first_write.tensor:
                yield errors.writes_its_bounds(first_write, read)
        safe = [use for use in all_uses if not any(isinstance(scope, ir.Unsafe) for scope in use.scopes)]
        if len({use.action for use in safe}) == 1 and safe[0].action not in ("read", "write"):
            return
        places: dict[_Place, Use] = {}
        for use in safe:
            places.setdefault(self._place(use), use)
        for place, use in places.items():
            if use.writes and (culprit := self._repeats(place)):
                other = next((other for other in safe if other.action != use.action), None)
                atomic = use.action != "write"
                yield errors.mixed_atomics(use, other) if atomic and other else errors.unowned_write(use, culprit)
        for (first, write), (second, use) in product(places.items(), repeat=2):
            for owner in first.owners if write.writes else ():
                if owner in second.owners and not self._separates(owner, first, second):
                    yield errors.race(write, use, owner)
        # With all writes in `unsafe`, the reads outside it still keep to the rule.
        for place, use in places.items():
            for owner in place.owners:
                if any(owner is h.symbol for h in self.kernel.over) and not self._separates(owner, place, place):
                    yield errors.race(first_write, use, owner)

    def _place(self, use: Use) -> _Place:
        loops = [scope.over for scope in use.scopes if isinstance(scope, ir.For)]
        headers = [*self.kernel.over, *(header for header in loops if header.symbol in self.axes.free)]
        self.headers |= {header.symbol: header for header in headers}
        owners = tuple(h.symbol for h in headers if h.symbol not in self.axes.reported and not self._runs_once(h))
        forms = ((position, self.indices.affine(index)) for position, index in _indices(use.access))
        indices = frozenset((position, form) for position, form in forms if form)
        return _Place(indices, owners, use.access.axes, use.writes)

    def _runs_once(self, header: ir.Header) -> bool:
        sizes = ((stop - start).constant for start, stop in self._ranges(header, of_tile=False))
        return any(size is not None and size <= 1 for size in sizes)

    def _repeats(self, write: _Place) -> Symbol | None:
        """A variable two of whose values may write one element."""
        for owner in write.owners:
            if not self._separates(owner, write, write):
                return owner
        placed = {form.variable for _, form in write.indices if not form.of_tile}
        return min(write.axes - placed - self.axes.reported, default=None)

    def _separates(self, owner: Symbol, first: _Place, second: _Place) -> bool:
        """Whether the two cannot meet in iterations that differ in `owner`. See Note [Ownership]."""
        others = dict(second.indices)
        return any(
            (one.of_tile == other.of_tile and self._stands_for(one, owner) and self._stands_for(other, owner))
            and ((one.factor, one.offset) == (other.factor, other.offset) or self._disjoint(one, other, owner))
            for position, one in first.indices
            if (other := others.get(position))
        )

    def _stands_for(self, index: Affine, owner: Symbol) -> bool:
        if index.of_tile:
            return self.axes.original(index.variable) is owner
        return owner in self.axes.ancestry(index.variable)

    def _disjoint(self, first: Affine, second: Affine, owner: Symbol) -> bool:
        stride, gap = gcd(first.factor, second.factor), dict((first.offset - second.offset).terms)
        if gap.pop((), 0) % stride and not any(coefficient % stride for coefficient in gap.values()):
            return True
        for start, stop in self._ranges(self.headers[owner], first.of_tile):
            facts = self.facts.assume(Claim(start, "<", stop))
            for lower, upper in (first, second), (second, first):
                highest = (stop - 1 if lower.factor > 0 else start) * lower.factor + lower.offset
                lowest = (start if upper.factor > 0 else stop - 1) * upper.factor + upper.offset
                if facts.proves(Claim(highest, "<", lowest)):
                    return True
        return False

    def _ranges(self, header: ir.Header, of_tile: bool) -> list[tuple[Dim, Dim]]:
        """Ranges that each hold all the values of the header's variable, or all the numbers of its tiles."""
        uniform = self.indices.uniform
        if isinstance(header, ir.Range):
            start, stop = uniform(header.start), uniform(header.stop)
            return [(start, stop + header.inclusive)] if start and stop and header.step is None else []
        extent = self.indices.resolved(header.extent)
        if isinstance(header, ir.Segments):
            return [(dim(0), extent)]
        if of_tile and header.size:
            return [(dim(0), operate("cdiv", extent, header.size))]
        return list(product(filter(None, [dim(0), uniform(header.lo)]), filter(None, [extent, uniform(header.hi)])))


def _indices(access: ir.Access) -> Iterator[tuple[Position, ir.Expr]]:
    """Each index as its author wrote it. Inlining cuts the index of a pack into digits, which this joins again."""
    at = 0
    while at < len(access.subscripts):
        joins = ((stop, _joined(access, at, stop)) for stop in range(len(access.subscripts), at + 1, -1))
        stop, index = next(((stop, index) for stop, index in joins if index), (at + 1, access.subscripts[at].value))
        yield (at, stop - at), index
        at = stop


def _joined(access: ir.Access, start: int, stop: int) -> ir.Expr | None:
    """The index whose digits these subscripts are, if there is one."""
    given, tensor = access.subscripts[start:stop], access.tensor.type
    match given[-1].value, tensor:
        case ir.Binary("%", index), Tensor(tuple(shape)):
            return index if tuple(digits(replace(given[-1], value=index), shape[start:stop])) == given else None
    return None
