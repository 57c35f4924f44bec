"""Which accesses move a run of adjacent elements, and arrange it in registers.

Note [Windows]
Triton moves elements one at a time unless their index counts up by ones from a multiple of 16 bytes. So `x[k / 2]`,
`x[2 * j + 1]` and `x[t - 1]` read a window instead: the aligned run that holds their elements. Each thread then
repeats, thins out or shifts its own part, by naming other registers. Triton merges the reads of a window.
Writes that together fill a window are made at once, where the last of them stands.

Along its dimension a window is read up to the tensor's ends, whatever the tile's padding and conditions. What strays is
still found from the index as written. Only the launch knows whether the dimension is contiguous and aligned, so the
kernel has the plain access too, and chooses by `VECTORS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tgc.codegen.plan.axes import Axes
from tgc.codegen.plan.indices import Sums, Terms, total
from tgc.codegen.plan.interface import Interface
from tgc.codegen.plan.nodes import Constant, Kind, Order, Unrolled, Window
from tgc.codegen.schedule import notes
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import literal

MOST_TURNS = 8
"""Of a loop that is unrolled."""
_STEPS = (1, 2, 4, 8)
_POWERS = [2**power for power in range(1, 20)]
_ALIGNED = 8
_LARGEST_FACTOR = 2**20


@dataclass(frozen=True, slots=True)
class Run:
    """What the launch looks at, to give one of `VECTORS`."""

    tensor: Symbol
    at: int
    step: int
    axes: Order


@dataclass(frozen=True, slots=True)
class _Index:
    """`along + rest`, where only the term `along` has the axis."""

    at: int
    axis: Symbol
    along: ir.Expr
    factor: int
    rest: Terms


class Windows:
    """`planned` plans a value where the access at hand stands."""

    def __init__(
        self, kernel: ir.ParFor, interface: Interface, axes: Axes, planned: Callable[[ir.Expr], ir.Expr]
    ) -> None:
        self._interface, self._axes, self._planned = interface, axes, planned
        self._sums, self._has_products = Sums(kernel), ir.contains(kernel, ir.Dot)
        tiled = {over.symbol for over in ir.find(kernel, ir.Tiles) if not (over.lo or over.parent)}
        tails = {over.tail for over in ir.find(kernel.over, ir.Jammed)}
        self._aligned = tiled | tails | {whole.axis for whole in ir.find(kernel, ir.Whole)}
        """The axes whose tiles start at multiples of their size."""
        self._counters = {loop.over.symbol for loop in ir.find(kernel, ir.For) if self._may_unroll(loop)}
        self._unrolled: set[Symbol] = set()
        self.runs: dict[Run, int] = {}
        self._written: dict[int, tuple[_Index, bool]] = {}

    def of(self, access: ir.Access, kind: Kind) -> Window | None:
        return self._of_read(access) if kind == "read" else self._of_write(access)

    def _of_read(self, access: ir.Access) -> Window | None:
        for index in self._indices(access):
            if window := self._repeated(access, index) or self._strided(access, index):
                name = analysis.tensor_of(access).name
                notes.applied("window", access, f"`{name}` is read in adjacent runs, and arranged in registers")
                return window
        return None

    def _of_write(self, access: ir.Access) -> Window | None:
        if id(access) not in self._written:
            return None
        index, is_last = self._written[id(access)]
        name = analysis.tensor_of(access).name
        notes.applied("window", access, f"the interleaved writes to `{name}` are made as one")
        return replace(self._window(access, index, {None: index.rest.get(None, 0)}), is_last=is_last)

    def find_writes(self, body: ir.Body) -> None:
        """Groups the writes among these statements that fill a window, with no other access to it between them."""
        begun: dict[Symbol, tuple[object, dict[int, tuple[ir.Access, _Index]]]] = {}
        for statement in body:
            if isinstance(statement, ir.Store) and (index := self._interleaved(statement.access)):
                access, (number, place) = statement.access, divmod(index.rest.get(None, 0), index.factor)
                others = [each for at, each in enumerate(access.subscripts) if at != index.at]
                key = (others, replace(index, rest=index.rest | {None: number}))
                earlier, group = begun.pop(analysis.tensor_of(access), (key, {}))
                group = (group if earlier == key and place not in group else {}) | {place: (access, index)}
                if len(group) == index.factor:
                    self._written |= {id(each): (own, each is access) for each, own in group.values()}
                else:
                    begun[analysis.tensor_of(access)] = key, group
                statement = ir.Evaluate(statement.value, span=statement.span)
            if ir.bodies(statement):
                begun.clear()
            for other in ir.find(statement if begun else (), ir.Access):
                begun.pop(analysis.tensor_of(other), None)

    def loop(self, source: ir.For, planned: ir.For) -> ir.For:
        """`planned`, marked if a window in it needs its variable to be a constant."""
        if not isinstance(source.over, ir.Range) or source.over.symbol not in self._unrolled:
            return planned
        start, stop = (_constant(self._sums.terms(end)) for end in (source.over.start, source.over.stop))
        return Unrolled(planned.over, planned.body, start=start, stop=stop, span=planned.span)

    def _indices(self, access: ir.Access) -> list[_Index]:
        found = []
        for at, (subscript, entry) in enumerate(zip(access.subscripts, self._interface.shape(access), strict=True)):
            value = subscript.value
            if entry.pack or value.elem != Prim.USIZE or isinstance(value, ir.Positions) or not value.axes:
                continue
            if not self._interface.knows(entry.size):  # A bundled counter, which is proven to fit, needs no size.
                continue
            terms = self._sums.terms(value) if self._sums.is_steady(value) else {}
            tiles = [term for term in terms if term and term.axes]
            if not tiles or any(abs(factor) > _LARGEST_FACTOR for factor in terms.values()):
                continue
            along = min(tiles, key=lambda term: abs(terms[term]))
            axis, factor = min(along.axes), terms.pop(along)
            others = [each.value for each in access.subscripts if each is not subscript] + list(filter(None, terms))
            is_alone = along.axes == {axis} and not any(axis in other.axes for other in others)
            is_whole_index = value.axes == along.axes.union(*(term.axes for term in terms if term))
            if is_alone and is_whole_index and self._axes[axis].symbol in self._aligned:
                found.append(_Index(at, axis, along, factor, terms))
        return found[::-1]

    def _repeated(self, access: ir.Access, index: _Index) -> Window | None:
        match index.along:
            case ir.Binary("/", ir.Positions(), times) if literal(times) in _POWERS:
                pass
            case ir.Binary("/", ir.Positions(), times) if literal(times) is None and self._is_constant(times):
                pass
            case ir.Binary(">>", ir.Positions(), amount) if (bits := literal(amount)) and 0 < bits < 20:
                times = build.usize(2**bits, amount.span)
            case _:
                return None
        if index.factor != 1:
            return None
        first = build.binary(_start(index), "/", times)
        first = build.binary(total(index.rest, access), "+", first) if index.rest else first
        number = None if index.rest else self._number(access, index)
        return Window(index.at, index.axis, self._planned(first), repeats=times, number=number)

    def _strided(self, access: ir.Access, index: _Index) -> Window | None:
        if not isinstance(index.along, ir.Positions) or index.factor not in _STEPS:
            return None
        offset = {t: f for t, f in index.rest.items() if t is None or self._is_constant(t) or self._is_counter(t)}
        counters = {term.symbol for term in offset if isinstance(term, ir.Var) and self._is_counter(term)}
        unit = index.factor if index.factor > 1 else _ALIGNED
        if any(factor % unit for term, factor in index.rest.items() if term not in offset):
            return None
        # A product's operand goes straight to shared memory, and any other shift may well be aligned.
        if index.factor == 1 and (self._has_products or not (counters or offset.get(None, 0) % _ALIGNED)):
            return None
        self._unrolled |= counters
        return self._window(access, index, offset)

    def _interleaved(self, access: ir.Access) -> _Index | None:
        for index in self._indices(access):
            is_steady = all(self._sums.is_steady(each.value) for each in access.subscripts)
            if is_steady and isinstance(index.along, ir.Positions) and index.factor in _STEPS[1:]:
                return index
        return None

    def _window(self, access: ir.Access, index: _Index, offset: Terms) -> Window:
        rest = {term: factor for term, factor in index.rest.items() if term not in offset}
        if not self._axes[index.axis].is_whole:
            rest[_start(index)] = rest.get(_start(index), 0) + index.factor
        first = total(rest, access)
        number = self._number(access, index)
        return Window(index.at, index.axis, self._planned(first), None, index.factor, _constant(offset), number)

    def _number(self, access: ir.Access, index: _Index) -> int:
        run = Run(analysis.tensor_of(access), index.at, index.factor, self._axes.order(access.axes))
        return self.runs.setdefault(run, len(self.runs))

    def _is_constant(self, term: ir.Expr) -> bool:
        match term:
            case ir.Var(symbol):
                return symbol in self._interface.constants
            case ir.Size(size):
                held = self._interface.size(size)
                return isinstance(held, int) or held in self._interface.constants
        return False

    def _is_counter(self, term: ir.Expr) -> bool:
        return isinstance(term, ir.Var) and term.symbol in self._counters

    def _may_unroll(self, loop: ir.For) -> bool:
        over = loop.over
        if type(over) is not ir.Range or over.step or over.reverse or over.inclusive or over.stop.type != USIZE:
            return False
        if self._has_products or ir.contains(loop.body, ir.For, ir.While):
            return False
        terms = [term for end in (over.start, over.stop) for term in self._sums.terms(end) if term]
        turns = self._sums.terms(build.binary(over.stop, "-", over.start))
        return all(map(self._is_constant, terms)) and (turns.keys() != {None} or turns[None] <= MOST_TURNS)


def _start(index: _Index) -> ir.Expr:
    return ir.AxisQuery("start", index.axis, type=USIZE, span=index.along.span)


def _constant(terms: Terms) -> Constant:
    return tuple((factor, term) for term, factor in terms.items())
