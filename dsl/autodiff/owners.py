"""Turns the gradients of a tensor's reads into stores that each own their elements.

| The reads | Their gradient |
|---|---|
| touch each element once at most | is stored at their own indices |
| overlap or repeat, at indices that can be inverted | is summed for each element, and stored once |
| repeat, at indices that were loaded, or lie in ranges that move with a counter | is added by atomics |
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.absorbing import absorbed
from tgc.dsl.autodiff.activity import is_float
from tgc.dsl.autodiff.algebra import Mask, cast, masked
from tgc.dsl.autodiff.graph import Kind, Run, Value, Variable, Variables, contains, counters_of, loops_of, ordered
from tgc.dsl.autodiff.indices import ONE, Digit, Indices, quotient
from tgc.dsl.autodiff.inversion import Solution, solve
from tgc.dsl.autodiff.ranges import Ranged, exchanged, ranged
from tgc.dsl.autodiff.rewriting import replaced, rewritten, substituted, swapped
from tgc.dsl.autodiff.sizes import Sizes
from tgc.dsl.autodiff.supports import assuming, support
from tgc.dsl.autodiff.workspace import Output, Workspace, layout
from tgc.dsl.core.dims import Dim, dim, operate
from tgc.dsl.core.elements import Prim, acc
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor

_MOST_READS = 20
"""For one element of a gradient, before a workspace is cheaper."""


@dataclass(frozen=True, slots=True)
class Piece:
    """The gradient of one read."""

    index: tuple[Value, ...]
    value: Value
    mask: Mask

    @property
    def axes(self) -> Variables:
        return frozenset().union(*(each.axes for each in self.index))

    @property
    def loops(self) -> Variables:
        return frozenset().union(*(each.loops for each in self.index))

    @property
    def pairs_twins(self) -> bool:
        """Whether it has two axes over one tile, and so reads only blocks along a diagonal."""
        return len({axis.of or axis for axis in self.axes}) < len(self.axes)

    @property
    def variables(self) -> Variables:
        """Those that tell its turns apart. A row lies in one run, so that needs no counter."""
        return (self.axes | self.loops) - counters_of(self.axes)


@dataclass(frozen=True, slots=True)
class Gradient:
    """The tensor that the stores fill, which has the accumulator's type if they add to it."""

    tensor: ir.Var
    is_zeroed: bool
    has_earlier: bool = False
    """Whether it includes the term that was already in memory."""


class Owners:
    def __init__(self, indices: Indices, sizes: Sizes, workspace: Workspace) -> None:
        self._indices, self._sizes, self._workspace = indices, sizes, workspace
        self._runs = frozenset(each.run for each in workspace.runs)
        self._positions: dict[tuple[int, Dim, Kind], Variable] = {}

    def store(self, tensor: ir.Var, pieces: list[Piece], earlier: ir.Var | None) -> Gradient:
        shape = self._sizes.shape(tensor.type)
        pieces = [piece for piece in pieces if algebra.FALSE not in self._in_range(tensor, piece)]
        pieces = [replace(piece, value=exchanged(piece.value, self._runs)) for piece in pieces]
        moving = {piece: found for piece in pieces if (found := self._ranged(piece))}
        are_distinct = not moving and all(map(self._is_distinct, pieces))
        if are_distinct and all(self._are_apart(*pair) for pair in combinations(pieces, 2)):
            outputs = [self._direct(tensor, piece) for piece in pieces]
            count = sum((self._count(piece) for piece in pieces), dim(0))
            has_gaps = any(each.guard for each in outputs) or any(piece.pairs_twins for piece in pieces)
            if not has_gaps and self._is_all(count, shape):
                return self._fill(outputs, earlier)
            for output in outputs:
                self._workspace.add(output)
            return Gradient(tensor, is_zeroed=True)
        are_in_step = self._are_in_step(pieces, shape)
        added = [
            each
            for each in pieces
            if each in moving or self._must_add(each) or (counters_of(each.loops) and not are_in_step)
        ]
        inverted = [piece for piece in pieces if piece not in added]
        if not added:
            return self._fill([self._inverted(tensor, inverted, shape)], earlier)
        assert isinstance(tensor.type, Tensor)
        tensor = replace(tensor, type=replace(tensor.type, elem=acc(tensor.elem)))
        if inverted:
            self._fill([self._inverted(tensor, inverted, shape)], None)
        for piece in added:
            output = self._direct(tensor, piece)
            if found := moving.get(piece):
                self._workspace.add(self._in_ranges(tensor, piece, found))
            elif self._is_distinct(piece) and not output.unchecked:
                self._workspace.add(replace(output, value=algebra.add(algebra.load(tensor, piece.index), output.value)))
            else:
                guard = algebra.conjuncts(*output.guard, *piece.mask)
                self._workspace.add(replace(output, guard=guard, atomic=True, unchecked=False))
        return Gradient(tensor, is_zeroed=not inverted)

    def _fill(self, outputs: list[Output], earlier: ir.Var | None) -> Gradient:
        """With stores that reach each element once, or each that lies in a run."""
        tensor, earlier = outputs[0].tensor, None if any(map(_in_runs, outputs)) else earlier
        for output in outputs:
            if earlier:
                terms = (
                    output.value.args[0] if _is_rounded(output.value) else output.value,
                    algebra.load(earlier, output.index),
                )
                total = algebra.add(*(cast(term, acc(tensor.elem)) for term in terms))
                output = replace(output, value=cast(total, tensor.elem))
            self._workspace.add(output)
            self._clear_outside_runs(output)
        return Gradient(tensor, is_zeroed=False, has_earlier=earlier is not None)

    # At the read's own indices

    def _in_range(self, tensor: ir.Var, piece: Piece) -> Mask:
        pairs = zip(piece.index, self._sizes.shape(tensor.type), strict=True)
        return self._indices.unproven(each for pair in pairs for each in algebra.within(*pair))

    def _direct(self, tensor: ir.Var, piece: Piece) -> Output:
        guard = self._in_range(tensor, piece)
        output = Output(tensor, piece.index, masked(piece.mask, piece.value), piece.loops, guard)
        owners = {form[0] for form in map(self._affine, piece.index) if form}
        is_plain = {each.of or each for each in piece.variables} <= {each.of or each for each in owners}
        output = self._by_runs(replace(output, unchecked=not is_plain or not piece.axes <= owners))
        return replace(output, value=cast(output.value, tensor.elem))

    def _ranged(self, piece: Piece) -> Ranged | None:
        has_states = any(contains(each, "recur") for each in (*piece.index, *piece.mask))
        return None if has_states else ranged(piece.value, piece.loops, self._runs)

    def _in_ranges(self, tensor: ir.Var, piece: Piece, found: Ranged) -> Output:
        guard = algebra.conjuncts(*found.inside, *self._in_range(tensor, piece), *piece.mask)
        loops, value = (
            piece.loops - {found.position} | {found.counter},
            cast(assuming(found.term, found.inside), tensor.elem),
        )
        return Output(tensor, piece.index, value, loops, guard, atomic=True, serial=(found.position,))

    def _by_runs(self, output: Output) -> Output:
        """A sum over all runs, of which one at most holds the row, needs no loop."""
        value, factor = algebra.factored(output.value)
        for runs in self._workspace.runs:
            is_sum = value.op == "fold" and value.detail == ("sum", runs.run) and runs.axis in output.loops
            if is_sum and set(runs.inside) <= set(support(value.args[0])):
                term = algebra.mul(value.args[0], factor)
                return replace(output, value=term, loops=output.loops | {runs.run}, runs=runs)
        return output

    def _clear_outside_runs(self, output: Output) -> None:
        """A store by runs misses the rows before the first and after the last."""
        if (found := _in_runs(output)) is None:
            return
        axis, (counter, offsets) = found
        assert counter.extent
        row = Variable(axis.symbol.fresh(), Kind.FREE, axis.extent)
        first, stop = (cast(algebra.load(offsets, [algebra.size(at)]), Prim.USIZE) for at in (0, counter.extent))
        outside = algebra.binary(
            "|", *(algebra.binary(op, algebra.index(row), end) for op, end in (("<", first), (">=", stop)))
        )
        index = tuple(replaced(each, {algebra.index(axis): algebra.index(row)}) for each in output.index)
        loops = frozenset().union(*(each.loops for each in index))
        self._workspace.add(
            Output(
                output.tensor,
                index,
                algebra.const(0, output.tensor.elem),
                loops,
                (outside,),
                unchecked=output.unchecked,
            )
        )

    def _affine(self, index: Value) -> tuple[Variable, Dim] | None:
        """The variable and the term of `c * n + e` or `c * k.tile() + e`."""
        form = self._indices.form(index)
        moving = [term for term in form.terms if not self._indices.is_uniform(Dim((term,)))]
        match moving:
            case [((Symbol() as symbol,), _)] if isinstance(digit := self._indices.meanings[symbol], Digit):
                is_tile = index.op == "tile" and not index.axes
                return (digit.variable, Dim((moving[0],))) if is_tile or digit == Digit(digit.variable) else None
        return None

    def _solved(self, piece: Piece, targets: tuple[Value, ...]) -> Solution:
        return solve(self._indices, piece.index, piece.variables, targets)

    def _is_distinct(self, piece: Piece) -> bool:
        """Whether no two turns read one element."""
        if any(not each.extent for each in piece.loops):
            return False
        owners = {form[0] for form in map(self._affine, piece.index) if form}
        if piece.axes <= owners and piece.loops <= owners | loops_of(piece.axes):
            return True
        return not any(axis.of for axis in piece.axes) and not self._solved(piece, piece.index).rest

    def _are_apart(self, first: Piece, second: Piece) -> bool:
        pairs = list(zip(first.index, second.index, strict=True))
        are_alike = all(a is b or (self._affine(a) == self._affine(b) and self._is_regular(a, b)) for a, b in pairs)
        return are_alike and any(self._indices.are_disjoint(a, b) for a, b in pairs)

    def _is_regular(self, first: Value, second: Value) -> bool:
        return self._indices.is_uniform(self._indices.form(first) - self._indices.form(second))

    def _count(self, piece: Piece) -> Dim:
        total = ONE
        for variable in sorted(piece.axes | (piece.loops - loops_of(piece.axes))):
            assert variable.extent
            is_numbered = variable.size and variable not in piece.axes
            total *= (
                operate("cdiv", variable.extent, variable.size) if is_numbered and variable.size else variable.extent
            )
        return total

    def _is_all(self, count: Dim, shape: list[Dim]) -> bool:
        """The prover knows little of products, so the factors that both sides have are taken out first."""
        total = ONE
        for extent in shape:
            rest = quotient(count, extent)
            count, total = (rest, total) if rest else (count, total * extent)
        return self._sizes.are_equal(count, total)

    def _are_in_step(self, pieces: list[Piece], shape: list[Dim]) -> bool:
        """Whether the same tiles of a run cover one dimension of each read, so that they can own its gradient."""
        for at, extent in enumerate(shape):
            first, *others = {
                each.index[at].detail.of or each.index[at].detail if each.index[at].op == "index" else None
                for each in pieces
            }
            if first and first.within and not others and self._sizes.are_equal(first.extent, extent):
                return all(each is first or not each.within for piece in pieces for each in piece.loops)
        return False

    def _must_add(self, piece: Piece) -> bool:
        """Whether inverting it would search, or would repeat a product for positions that it does not reach."""
        if piece.pairs_twins:
            return True
        is_bare = all(each.op == "index" for each in piece.index)
        if self._is_distinct(piece):
            return not is_bare and contains(piece.value, "dot")
        return self._solved(_without_twins(piece), piece.index).searches

    # At each element

    def _inverted(self, tensor: ir.Var, pieces: list[Piece], shape: list[Dim]) -> Output:
        pieces = [_without_twins(self._spilled(each)) if any(a.of for a in each.axes) else each for each in pieces]
        pieces = self._with_common_stored(pieces)
        variables = self._targets(pieces, shape)
        targets, terms = tuple(map(algebra.index, variables)), []
        for piece in pieces:
            found = self._solved_once(piece, targets)
            if any(value is not algebra.index(variable) for variable, value in found.values.items()):
                piece = self._spilled(piece)
            value, *mask = self._at_targets(piece, found, targets)
            value, conditions = absorbed(value, self._indices.unproven([*found.conditions, *mask]), self._sizes)
            axes = algebra.axes_among(found.rest) & piece.axes
            loops = frozenset(each for each in found.rest if each.is_loop)
            total, rest = algebra.closed("sum", value, axes, loops, conditions)
            terms.append(masked(rest, total))
        output = self._by_runs(Output(tensor, targets, reduce(algebra.add, terms), loops_of(variables)))
        return replace(output, value=cast(output.value, tensor.elem))

    def _with_common_stored(self, pieces: list[Piece]) -> list[Piece]:
        """Each read of a stencil would compute the whole stencil again, at its own neighbour."""
        uses = Counter(node for piece in pieces for node in ordered([piece.value]) if node.variables == piece.variables)

        def rule(node: Value) -> Value | None:
            if uses[node] < 2 or not is_float(node) or not layout(node, self._workspace.runs):
                return None
            if algebra.factored(node)[0] is not node:
                return None
            reads = sum(each.op == "load" and each.variables == node.variables for each in ordered([node]))
            return self._workspace.store(node) if uses[node] * reads > _MOST_READS else node

        return [replace(piece, value=rewritten(piece.value, rule)) for piece in pieces]

    def _at_targets(self, piece: Piece, found: Solution, targets: tuple[Value, ...]) -> list[Value]:
        """The value and the mask, in the turn that reads this element. There each index is its target."""

        def moved(value: Value) -> Value:
            return substituted(value, found.values, self._workspace.store)

        pairs = zip(piece.index, targets, strict=True)
        known = {moved(index): at for index, at in pairs if index.op in ("+", "-", "/") and not contains(index, "load")}
        known = {index: at for index, at in known.items() if index.args and at.variables <= index.variables}
        return [replaced(moved(each), known) for each in (piece.value, *piece.mask)]

    def _solved_once(self, piece: Piece, targets: tuple[Value, ...]) -> Solution:
        """A read that only numbers a fixed tile is made once for the tile, so only the tile's first position counts."""
        numbered = [each for each in sorted(piece.loops - piece.axes) if each.size]
        offsets = [algebra.binary("%", algebra.index(each), algebra.size(each.size or 1)) for each in numbered]
        zeros = [algebra.size(0) for _ in offsets]
        return solve(self._indices, [*offsets, *piece.index], piece.variables, [*zeros, *targets])

    def _spilled(self, piece: Piece) -> Piece:
        value, *mask = (self._workspace.spilled(each, piece.loops) for each in (piece.value, *piece.mask))
        return Piece(piece.index, value, tuple(mask))

    def _targets(self, pieces: list[Piece], shape: list[Dim]) -> list[Variable]:
        """A variable for each dimension: that of a read where it can be, since its formula then stays as it is."""
        pivots = [self._solved(piece, piece.index).pivots for piece in pieces]
        has_product = any(contains(piece.value, "dot") for piece in pieces)
        is_bounded = all(each.extent for piece in pieces for each in piece.loops)
        found: list[Variable] = []
        for at, extent in enumerate(shape):
            own = [variable for each in pivots for variable in each[at]]
            is_last = all(variable not in later for each in pivots for variable in own for later in each[at + 1 :])
            is_tiled = is_last and any(variable.kind is not Kind.COUNTER for variable in own)
            is_tiled |= at == len(shape) - 1 and not has_product and is_bounded
            for variable in sorted(own, key=lambda each: (each.kind is Kind.FREE, each)):
                is_free = all(
                    variable in p[at] or variable not in (e.axes | e.loops) for e, p in zip(pieces, pivots, strict=True)
                )
                is_run = any(runs.axis is variable for runs in self._workspace.runs)
                is_bare = all(each.index[at] is algebra.index(variable) for each in pieces)
                fits = self._sizes.are_equal(variable.extent, extent) and is_tiled == (
                    variable.kind is not Kind.COUNTER
                )
                if fits and is_free and variable not in found and (is_bare or not is_run):
                    found.append(variable)
                    break
            else:
                kind, name = Kind.FREE if is_tiled else Kind.COUNTER, own[0].symbol.name if own else "i"
                new = Variable(Symbol(name, self._indices.span), kind, extent)
                found.append(self._positions.setdefault((at, extent, kind), new))
        return found


def _in_runs(output: Output) -> tuple[Variable, Run] | None:
    """The axis by which it stores only the rows that lie in runs."""
    if runs := output.runs:
        return runs.axis, Run(runs.run, runs.offsets)
    return next(((axis, axis.within) for each in output.index for axis in each.axes if axis.within), None)


def _is_rounded(value: Value) -> bool:
    return value.op == "cast" and value.args[0].elem == acc(value.elem)


def _without_twins(piece: Piece) -> Piece:
    """`piece` on the axes that its twins are twins of."""
    for twin, root in sorted((axis, axis.of) for axis in piece.axes if axis.of):
        index, mask = (tuple(swapped(each, twin, root) for each in part) for part in (piece.index, piece.mask))
        piece = Piece(index, swapped(piece.value, twin, root), mask)
    return piece
