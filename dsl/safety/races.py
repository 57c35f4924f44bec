"""Finds the races among the accesses to each tensor variable of one kernel. `memory` sees to distinct variables.

Note [Ownership]
Two iterations differ in some owner: a parallel variable, or the axis of a free loop, whose tiles could be cut anywhere.
So a write meets no access of another iteration if the two can touch one element only where each owner is the same.
Within one iteration, a write needs the same of each axis of its indices. Note [Digits] tells how that is proven.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor, unwrapped
from tgc.dsl.flatten.instance import digits
from tgc.dsl.ir import analysis
from tgc.dsl.safety import errors
from tgc.dsl.safety.accesses import Use, header_reads, uses
from tgc.dsl.safety.axes import Axes
from tgc.dsl.safety.digits import Index, Meeting, Pair, Solver
from tgc.dsl.safety.facts import signature_facts
from tgc.dsl.safety.indices import Affine, Digit, Indices
from tgc.dsl.safety.ranges import Ranges
from tgc.grammar.diagnostics import Diagnostic
from tgc.grammar.source import Span

Position = tuple[int, int, Dim]
"""The first entry of a shape that an index addresses, how many it does, and their length together."""

_BOUNDS = list(product((False, True), repeat=2))


def check_races(function: ir.Function, kernel: ir.ParFor, axes: Axes, host: Indices) -> list[Diagnostic]:
    return Races(function, kernel, axes, host).find()


@dataclass(frozen=True, slots=True)
class _Place:
    """What decides whether two uses meet."""

    indices: tuple[tuple[Position, Affine], ...]
    owners: tuple[Symbol, ...]
    axes: frozenset[Symbol]
    writes: bool

    @property
    def digits(self) -> list[Digit]:
        return [digit for _, form in self.indices for digit, _ in form.factors]


class Races:
    def __init__(self, function: ir.Function, kernel: ir.ParFor, axes: Axes, host: Indices) -> None:
        by_tensor: dict[Symbol, list[Use]] = defaultdict(list)
        for use in uses(kernel.body):
            by_tensor[use.tensor].append(use)
        self.written = {tensor: each for tensor, each in by_tensor.items() if any(use.writes for use in each)}
        self.kernel, self.axes, self.indices = kernel, axes, host.within(kernel, set(self.written))
        self.facts = signature_facts(function, self.indices)
        self.ranges = Ranges(function, kernel, axes, self.indices)
        self.dimensions = {each.symbol for each in function.generics if each.kind is not ir.GenericKind.CONST}
        self.reaches: dict[Dim, Span] = {}
        """The sizes that must fit 64 bits for the answers so far to hold, each with an access that needs it."""

    def find(self) -> list[Diagnostic]:
        return [error for all_uses in self.written.values() if (error := next(self._races(all_uses), None))]

    def apart(self, loop: ir.For) -> frozenset[Symbol]:
        """The tensors of which no turn of `loop` touches an element that another turn writes."""
        inner = analysis.bound(loop)

        def is_apart(tensor: Symbol) -> bool:
            own = (use for use in uses(loop.body) if use.tensor is tensor)
            places = {replace(self._place(use), owners=(loop.over.symbol,)): use for use in own}
            axes = {axis for place in places for axis in place.axes}
            outer = {digit for place in places for digit in place.digits if digit.variable not in inner}
            same = {(digit, digit) for digit in outer if digit.of_tile or digit.variable not in axes}
            pairs = ((first, second) for first, second in product(places, repeat=2) if first.writes)
            return not any(self._shared_by(first, second, places[first], same) for first, second in pairs)

        return frozenset(filter(is_apart, {analysis.tensor_of(write.access) for write in analysis.writes(loop)}))

    def _races(self, all_uses: list[Use]) -> Iterator[Diagnostic]:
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
            if use.writes and (culprit := self._shared_by(place, place, use) or self._repeated_axis(place, use)):
                other = next((other for other in safe if other.action != use.action), None)
                if use.action != "write" and other:
                    yield errors.mixed_atomics(use, other)
                elif Digit(culprit) in place.digits:
                    yield errors.overlapping_digits(use, culprit)
                else:
                    yield errors.unowned_write(use, culprit)
        for (first, write), (second, use) in product(places.items(), repeat=2):
            if write.writes and first is not second and (owner := self._shared_by(first, second, write)):
                yield errors.race(write, use, owner)
        # With all writes in `unsafe`, the reads outside it still keep to the rule.
        parallel = {header.symbol for header in self.kernel.over}
        for place, use in places.items():
            own = replace(place, owners=tuple(owner for owner in place.owners if owner in parallel))
            if not use.writes and (owner := self._shared_by(own, own, use)):
                yield errors.race(first_write, use, owner)

    def _place(self, use: Use) -> _Place:
        loops = [scope.over for scope in use.scopes if isinstance(scope, ir.For)]
        headers = [*self.kernel.over, *(header for header in loops if header.symbol in self.axes.free)]
        owners = tuple(h.symbol for h in headers if h.symbol not in self.axes.reported and not self._runs_once(h))
        forms = ((position, self.indices.affine(index)) for position, index in _indices(use.access))
        return _Place(tuple((at, form) for at, form in forms if form), owners, use.access.axes, use.writes)

    def _runs_once(self, header: ir.Header) -> bool:
        ranges = (self.ranges.of(Digit(header.symbol), *bounds) for bounds in _BOUNDS)
        gaps = ((each.last - each.first).constant for each in ranges if each.first and each.last)
        return any(gap is not None and gap <= 0 for gap in gaps)

    def _shared_by(self, first: _Place, second: _Place, use: Use, known: Iterable[Pair] = ()) -> Symbol | None:
        """An owner in which two iterations may differ, although these accesses of theirs meet."""
        owners = [owner for owner in first.owners if owner in second.owners]
        for meeting in self._meetings(first, second, Meeting(equal=set(known)), use) if owners else ():
            same = {owner for pair in meeting.equal for owner in self._owners(pair[0]) & self._owners(pair[1])}
            if meeting.never or not (owners := [owner for owner in owners if owner not in same]):
                return None
        return next(iter(owners), None)

    def _repeated_axis(self, write: _Place, use: Use) -> Symbol | None:
        """An axis two of whose positions may write one element, in one run of the statement."""
        axes = write.axes - self.axes.reported
        scalars = {(digit, digit) for digit in write.digits if digit.of_tile or digit.variable not in write.axes}
        for meeting in self._meetings(write, write, Meeting(equal=scalars), use) if axes else ():
            axes -= {digit.variable for digit, _ in meeting.equal if not digit.of_tile}
            if meeting.never or not axes:
                return None
        return min(axes, default=None)

    def _meetings(self, first: _Place, second: _Place, meeting: Meeting, use: Use) -> Iterator[Meeting]:
        """Learns more with each choice of the digits' bounds."""
        others = dict(second.indices)
        shared = ((form, others[at], self.indices.resolved(at[2])) for at, form in first.indices if at in others)
        positions, tried = [Index(*each) for each in shared], []
        for bounds in _BOUNDS:
            values = {digit: self.ranges.of(digit, *bounds) for digit in (*first.digits, *second.digits)}
            if values not in tried:
                tried.append(values)
                Solver(self.facts, self.indices, self.dimensions, values).extend(meeting, positions)
                self.reaches = dict.fromkeys(meeting.reaches, use.access.span) | self.reaches
                yield meeting

    def _owners(self, digit: Digit) -> set[Symbol]:
        """The variables whose iteration its value tells."""
        ancestry = self.axes.ancestry(digit.variable)
        numbers = {header.symbol for header in ir.find(self.kernel.over, ir.Runs) if header.run in ancestry}
        return {ancestry[0]} if digit.of_tile else {*ancestry, *numbers}


def _indices(access: ir.Access) -> Iterator[tuple[Position, ir.Expr]]:
    """Each index as its author wrote it. Inlining cuts the index of a pack into digits, which this joins again."""
    at, tensor = 0, unwrapped(access.tensor.type)
    assert isinstance(tensor, Tensor) and tensor.shape is not None
    while at < len(access.subscripts):
        joins = ((stop, _joined(access, at, stop)) for stop in range(len(access.subscripts), at + 1, -1))
        stop, index = next(((stop, index) for stop, index in joins if index), (at + 1, access.subscripts[at].value))
        yield (at, stop - at, prod((extent.size for extent in tensor.shape[at:stop]), start=dim(1))), index
        at = stop


def _joined(access: ir.Access, start: int, stop: int) -> ir.Expr | None:
    """The index whose digits these subscripts are, if there is one."""
    given, tensor = access.subscripts[start:stop], access.tensor.type
    match given[-1].value, tensor:
        case ir.Binary("%", index), Tensor(tuple(shape)):
            return index if tuple(digits(replace(given[-1], value=index), shape[start:stop])) == given else None
    return None
