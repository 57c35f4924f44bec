"""The writes of one kernel: what a later read sees of them, and which of them last."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import FALSE, TRUE, Mask
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.graph import Kind, Value, Variable, Variables, loops_of
from tgc.dsl.autodiff.indices import Indices
from tgc.dsl.autodiff.inversion import Solution, refuse_to_store, solve
from tgc.dsl.autodiff.rewriting import substituted
from tgc.dsl.core.symbols import Symbol
from tgc.grammar.source import Span

Index = tuple[Value, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Loop:
    """One loop of the source. Loops that follow each other may share a variable."""

    variable: Variable
    parallel: bool = False
    at_once: bool = False


@dataclass(frozen=True, slots=True)
class Access:
    """A read, if it has no `value`. A write that `adds` keeps what was there. `flaw` says why one has no derivative."""

    tensor: Symbol
    index: Index
    around: tuple[Loop, ...]
    span: Span
    value: Value | None = None
    guard: Mask = ()
    adds: bool = False
    flaw: str | None = None

    @property
    def axes(self) -> Variables:
        return frozenset().union(*(each.axes for each in self.index))

    @property
    def loops(self) -> Variables:
        return frozenset(loop.variable for loop in self.around if not loop.at_once) | loops_of(self.axes)


@dataclass(slots=True)
class Memory:
    indices: Indices
    accesses: list[Access] = field(default_factory=list)
    """In the order of the source. The reads are those of tensors that the kernel writes."""

    def writes(self, tensor: Symbol) -> list[Access]:
        return [each for each in self.accesses if each.tensor is tensor and each.value is not None]

    def read(self, access: Access, initial: Value) -> Value:
        self.accesses.append(access)
        return self._seen(self.writes(access.tensor), access, initial)

    def _seen(self, writes: list[Access], read: Access, initial: Value) -> Value:
        if not writes:
            return initial
        *earlier, last = writes
        covers, value = self._covers(last, read.index, read.around)
        if last.flaw and covers is not FALSE:
            raise NoDerivative(last.flaw, last.span)
        if last.adds:
            return algebra.add(self._seen(earlier, read, initial), value)
        return value if covers is TRUE else algebra.select(covers, value, self._seen(earlier, read, initial))

    def lasts(self, tensor: Symbol, index: Index, after: Access | None = None) -> Mask:
        """Where no write replaces this element, later than `after`."""
        writes = self.writes(tensor)
        later = writes[next(at for at, each in enumerate(writes) if each is after) + 1 :] if after else writes
        around = after.around if after else ()
        covered = (self._covers(replace(each, value=FALSE), index, around)[0] for each in later if not each.adds)
        return algebra.conjuncts(*map(algebra.negation, covered))

    def _covers(self, write: Access, index: Index, around: tuple[Loop, ...]) -> tuple[Value, Value]:
        """Whether `write` has touched this element in the current turns of the loops `around`, and what it left."""
        assert write.value is not None
        if any(map(self.indices.are_disjoint, write.index, index)):
            return FALSE, algebra.const(0, write.value.elem)
        current = {loop.variable for loop in around if loop in write.around and loop.variable not in write.axes}
        found = self._solved(write, (write.axes | write.loops) - current, index)
        if write.index == index and not found.rest:
            found = replace(found, values={}, conditions=())
        guard = substituted(algebra.all_of(write.guard), found.values, refuse_to_store)
        mask = self.indices.unproven([*found.conditions, guard])
        value = substituted(write.value, found.values, refuse_to_store)
        axes, loops = algebra.axes_among(found.rest), frozenset(each for each in found.rest if each.is_loop)
        if any(each.variables & found.rest for each in index):
            raise NoDerivative("a kernel that returns to these elements in this way", write.span)
        covers, rest = algebra.closed("any", TRUE, axes, loops, mask)
        if write.adds or (found.rest and write.value is not FALSE):
            value, left = algebra.closed("sum", value, axes, loops, mask)
            value = algebra.masked(left, value)
        return algebra.all_of((*rest, covers)), value

    def _solved(self, write: Access, variables: Variables, targets: Index) -> Solution:
        """A condition such as `t == T - 1` settles a variable as an index does."""
        gaps = [algebra.sub(*each.args) for each in write.guard if each.op == "==" and _is_position(each.args[0])]
        gaps = [gap for gap in gaps if gap.loops & variables and not gap.axes]
        return solve(self.indices, [*write.index, *gaps], variables, [*targets, *[algebra.size(0)] * len(gaps)])

    def check_turns(self, loop: Loop) -> None:
        """Refuses a loop in order whose turns meet in memory. The rules on races have seen to the free ones."""
        variable = loop.variable
        if variable.kind is Kind.FREE:
            return
        inside = [each for each in self.accesses if loop in each.around]
        for (at, write), other in product(enumerate(self.accesses), inside):
            if loop not in write.around or write.value is None or write.tensor is not other.tensor or write.flaw:
                continue
            if (write.adds and other.adds) or any(map(self.indices.are_disjoint, write.index, other.index)):
                continue
            found = self._solved(write, write.axes | write.loops, other.index)
            is_same = write.index == other.index or found.values.get(variable) is algebra.index(variable)
            if found.conditions != (FALSE,) and (variable in found.rest or not is_same):
                flaw = "a loop whose turns meet in this tensor's elements, where a variable could carry them"
                if other.value is None:
                    raise NoDerivative(flaw, other.span)
                self.accesses[at] = replace(write, flaw=flaw)

    def change(self, function: Callable[[Value], Value]) -> None:
        for at, each in enumerate(self.accesses):
            index, guard = (tuple(map(function, values)) for values in (each.index, each.guard))
            self.accesses[at] = replace(each, index=index, guard=guard, value=each.value and function(each.value))


def _is_position(value: Value) -> bool:
    return value.elem == algebra.size(0).elem


def added_term(store: ir.Store) -> tuple[ir.BinaryOp, ir.Expr] | None:
    """The operator and the `v` of `y[i] += v` or `y[i] -= v`."""
    match store.value:
        case ir.Binary("+" | "-" as op, ir.Load(access, None), term) if access == store.access:
            return op, term
    return None
