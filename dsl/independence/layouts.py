"""Where the dimension under proof lies within the entries of shapes, and the views that keep it there."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

from tgc.dsl.core.dims import Dim, Opaque, combine, dim, manageable
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Extent

Shape = Sequence[Extent]
ONE = dim(1)


class TooLargeError(Exception):
    """The proof would take too long, or a size has grown too large to compute with."""


class Layouts:
    """An entry of size `A * D * S` may hold `D` with a step of `S`: position `p` belongs to `p / S % D`.

    All entries of one size must agree on the step, so that a loop over that size may pair their positions.
    """

    def __init__(self, dimension: Symbol) -> None:
        self._dimension = dimension
        self._steps = {dim(dimension): ONE}
        self.ratios: dict[Dim, Dim] = {}
        """For the size that stands for the heads of a group, how a call computes it."""
        self.needs_positions = False
        """Whether the proof has assumed that no piece is empty."""

    def substituted(self, size: Dim, values: Mapping[Symbol, Dim]) -> Dim:
        """With exact divisions carried out."""
        if symbol := size.symbol:
            return values[symbol]
        total = dim(0)
        for monomial, coefficient in size.terms:
            term = dim(coefficient)
            for atom in monomial:
                factor = self._operation(atom, values) if isinstance(atom, Opaque) else values[atom]
                term = _bounded(combine("*", term, factor))
            total = _bounded(total + term)
        return total

    def _operation(self, atom: Opaque, values: Mapping[Symbol, Dim]) -> Dim:
        left, right = self.substituted(atom.left, values), self.substituted(atom.right, values)
        if atom.operation in ("/", "%", "cdiv") and (exact := quotient(left, right)) is not None:
            self.needs_positions |= self.holds(right)
            return dim(0) if atom.operation == "%" else exact
        return _bounded(combine(atom.operation, left, right))

    def holds(self, size: Dim) -> bool:
        return self._dimension in size.symbols()

    def holders(self, shape: Shape) -> list[int]:
        return [at for at, entry in enumerate(shape) if self.holds(entry.size)]

    def scales(self, size: Dim) -> bool:
        """Whether a size is proportional to the dimension."""
        rest = quotient(size, dim(self._dimension))
        return rest is not None and not self.holds(rest)

    def link(self, part: Dim, inner: Dim, whole: Dim) -> bool:
        """Records that `whole` takes `inner` positions to each of `part`. False if that contradicts what is known."""
        if (part, inner) == (whole, ONE):
            return True
        if part not in self._steps or self.holds(inner):
            return False
        step = size_of([Extent(self._steps[part]), Extent(inner)])
        return self._steps.setdefault(whole, step) == step

    def merge(self, shape: Shape) -> bool:
        """Records that these entries are indexed as one."""
        match self.holders(shape):
            case [at]:
                return self.link(shape[at].size, size_of(shape[at + 1 :]), size_of(shape))
            case holders:
                return not holders

    def reshapes(self, source: Shape, target: Shape) -> bool:
        if not self.holders(source) and not self.holders(target):
            return True
        return self._joins(source, target) or self._joins(target, source)

    def _joins(self, fine: Shape, coarse: Shape) -> bool:
        """Whether the entry of `coarse` that holds the dimension is a run of entries of `fine`."""
        match self.holders(fine), self.holders(coarse):
            case [i], [j]:
                for first, stop in product(range(i + 1), range(i + 1, len(fine) + 1)):
                    # The launch checks that both have as many elements, so one side need not be proven.
                    before, after = (fine[:first], coarse[:j]), (fine[stop:], coarse[j + 1 :])
                    is_aligned = any(size_of(a) == size_of(b) for a, b in (before, after))
                    if is_aligned and size_of(fine[first:stop]) == coarse[j].size:
                        return self.merge(fine[first:stop])
        return False

    def broadcasts(self, source: Shape, target: Shape) -> bool:
        """Whether each entry that holds the dimension meets its like, or else an entry of 1."""
        rest, wanted = list(source), list(target)
        while rest and wanted and (rest[-1] == wanted[-1] or not (rest[-1].pack or wanted[-1].pack)):
            have, want = rest.pop(), wanted.pop()
            if have.size not in (want.size, ONE) and self.holders([have, want]):
                return False
        return all(entry.size == ONE for entry in rest) or not self.holders([*rest, *wanted])


def size_of(shape: Shape) -> Dim:
    return math.prod((entry.size for entry in shape), start=ONE)


def quotient(size: Dim, divisor: Dim) -> Dim | None:
    """None unless `divisor` is one term that each term of `size` has as a factor."""
    if len(divisor.terms) != 1:
        return None
    [(factors, scale)] = divisor.terms
    found = dim(0)
    for monomial, coefficient in size.terms:
        if coefficient % scale or Counter(factors) - Counter(monomial):
            return None
        rest = (Counter(monomial) - Counter(factors)).elements()
        found += math.prod(map(dim, rest), start=dim(coefficient // scale))
    return found


def _bounded(size: Dim | None) -> Dim:
    if size is None or not manageable(size):
        raise TooLargeError
    return size
