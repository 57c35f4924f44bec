"""The stores of a backward pass, and the tensors that hold what several of them would otherwise each compute."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.activity import is_float
from tgc.dsl.autodiff.algebra import TRUE, Mask
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.graph import Kind, Recurrence, Value, Variable, Variables, counters_of, label, make, ordered
from tgc.dsl.autodiff.loops import Runs
from tgc.dsl.autodiff.rewriting import swapped
from tgc.dsl.core.dims import Dim, operate
from tgc.dsl.core.elements import FP8, Elem, Prim, acc, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Extent, Tensor
from tgc.grammar.source import Span

COSTLY = ("fold", "final", "dot", "reduce", "item", "cumsum", "argsort", "gather", "share")


@dataclass(frozen=True, slots=True)
class Output:
    """`tensor[index] = value`, in parallel over `loops`, and at each turn of the recurrence `sweep` if there is one.

    It is `unchecked` if its positions are proven distinct in a way that the rules on races may not follow. `strips`
    has the tile sizes that its index takes for granted. Each program runs the `serial` loops around it.
    """

    tensor: ir.Var
    index: tuple[Value, ...]
    value: Value
    loops: Variables
    guard: Mask = ()
    atomic: bool = False
    unchecked: bool = False
    sweep: Value | None = None
    runs: Runs | None = None
    strips: tuple[tuple[Variable, Dim], ...] = ()
    serial: tuple[Variable, ...] = ()

    @property
    def axes(self) -> Variables:
        return frozenset().union(*(each.axes for each in self.index))

    @property
    def roots(self) -> list[Value]:
        return [*self.index, *self.guard, self.value, *filter(None, [self.sweep])]


@dataclass(frozen=True, slots=True)
class Layout:
    """How a value lies in a tensor."""

    index: tuple[Value, ...]
    shape: tuple[Dim, ...]
    runs: Runs | None
    unchecked: bool


def layout(value: Value, all_runs: list[Runs]) -> Layout | None:
    """None if it depends on what no index can tell. A row lies in one run, so the run needs no dimension."""
    runs = next((each for each in all_runs if each.run in value.loops and each.axis in value.axes), None)
    tiled = {axis.of or axis for axis in value.axes}
    index, shape, unchecked = [], [], False
    for variable in sorted(value.loops - tiled - {runs and runs.run} - counters_of(value.loops)):
        if variable.kind is Kind.FREE or not variable.extent:
            return None
        if variable.within and variable.size and (count := variable.within.counter.extent):
            # Each run has at most one tile more than fit into it.
            tiles = algebra.binary("/", make("start", (), variable, Prim.USIZE), algebra.size(variable.size))
            index.append(algebra.add(tiles, algebra.index(variable.within.counter)).called("slot"))
            shape.append(operate("/", variable.extent, variable.size) + count)
            unchecked = True
            continue
        index.append(algebra.tile_number(variable) if variable.size else algebra.index(variable))
        shape.append(operate("cdiv", variable.extent, variable.size) if variable.size else variable.extent)
    for axis in sorted(value.axes, key=lambda axis: (axis.kind is Kind.WHOLE, axis)):
        assert axis.extent
        is_paired = axis.of and any((other.of or other) is axis.of and other < axis for other in value.axes)
        position = algebra.index(axis)
        index.append(algebra.binary("%", position, algebra.size(axis.size)) if is_paired and axis.size else position)
        shape.append(axis.size if is_paired and axis.size else axis.extent)
        unchecked |= bool(is_paired)
    return None if value.carries else Layout(tuple(index), tuple(shape), runs, unchecked)


def new_tensor(name: str, shape: tuple[Dim, ...], elem: Elem, span: Span) -> ir.Var:
    type = Tensor(tuple(map(Extent, shape)), Prim.I64 if elem is Prim.USIZE else elem, Borrow.OWNED)
    return ir.Var(Symbol(name, span), type=type, span=span)


@dataclass(slots=True)
class Workspace:
    span: Span
    runs: list[Runs]
    given: frozenset[Symbol]
    """The gradients of the forward kernel's results."""
    rounded: dict[Value, Value]
    """The states that a product takes in a narrower type. Only that copy is stored."""
    outputs: list[Output] = field(default_factory=list)
    """Each comes after those that it reads."""
    tensors: dict[ir.Var, bool] = field(default_factory=dict)
    """The temporary ones, and whether each must start as zeros."""
    _stored: dict[Value, Value] = field(default_factory=dict)
    _sweeps: dict[Value, Value] = field(default_factory=dict)

    def add(self, output: Output) -> None:
        """Takes a store, once what it would compute too often is in tensors."""
        sweep = output.sweep or _own_sweep(output)
        inner = (sweep.detail[0],) if sweep else output.serial
        loops = output.loops - set(inner)
        spill = _Spill(self, loops, sweep)
        index, guard = (tuple(spill.value(each, inner) for each in part) for part in (output.index, output.guard))
        value = spill.value(output.value, inner)
        sweep = sweep and self.sweep(sweep)
        self.outputs.append(replace(output, index=index, guard=guard, value=value, loops=loops, sweep=sweep))

    def spilled(self, value: Value, loops: Variables) -> Value:
        return _Spill(self, loops, None).value(value, ())

    def sweep(self, node: Value) -> Value:
        if node not in self._sweeps:
            spill = _Spill(self, node.loops, None)
            self._sweeps[node] = spill.operands(node, ())
        return self._sweeps[node]

    def store(self, value: Value) -> Value:
        """A read of a tensor that holds `value`."""
        if value in self._stored:
            return self._stored[value]
        if (found := layout(value, self.runs)) is None:
            raise NoDerivative("this value, which no tensor can hold between two kernels", value.span)
        state = value.args[0] if value.op == "cast" else value
        sweep = state.args[0] if state.op == "before" else None
        name = label(value)
        tensor = new_tensor(f"{name}_all", found.shape, self._elem(value), self.span)
        self.tensors[tensor] = bool(found.runs or (sweep and sweep.args[0] is not TRUE))
        held = algebra.cast(value.args[0] if value.op == "pin" else value, tensor.elem)
        self.add(
            Output(tensor, found.index, held, value.loops, unchecked=found.unchecked, sweep=sweep, runs=found.runs)
        )
        read = algebra.cast(algebra.load(tensor, found.index), value.elem)
        # The tensor has no dimension for the run, so a sum over all runs would count each row in each of them.
        self._stored[value] = algebra.masked(found.runs.inside, read) if found.runs else read
        return self._stored[value]

    def _elem(self, value: Value) -> Elem:
        """A gradient with as many elements as a result's is rounded as that is, and as torch's would be."""
        for node in ordered([value], lambda each: each.variables == value.variables and each.op != "before"):
            if node.op == "load" and node.detail.symbol in self.given and len(node.axes) > 1:
                return node.elem if acc(node.elem) == value.elem else value.elem
        return value.elem


def rounded_states(roots: Iterable[Value]) -> dict[Value, Value]:
    operands = (arg for node in ordered(roots) if node.op == "dot" for arg in node.args if arg.op == "cast")
    narrow = (each for each in operands if each.args[0].elem == acc(each.elem) and not possible(each.elem) & FP8)
    return {each.args[0]: each for each in narrow if each.args[0].op == "before"}


def _own_sweep(output: Output) -> Value | None:
    """The last recurrence at each of whose turns the output has a part. It then needs no copy of those states."""
    nodes = ordered(output.roots, lambda node: node.op != "recur")
    sweeps = [node.args[0] for node in nodes if node.op == "before" and node.loops == output.loops]
    whole = [each for each in dict.fromkeys(sweeps) if each.args[0] is TRUE and not each.carries]
    latest = [each for each in whole if not any(other is not each and each in ordered([other]) for other in whole)]
    return latest[-1] if latest and not output.runs else None


class _Spill:
    """For one kernel, which is parallel over `loops`. `inner` are the loops in order around a value."""

    def __init__(self, workspace: Workspace, loops: Variables, sweep: Value | None) -> None:
        self._workspace, self._loops, self._sweep = workspace, loops, sweep
        self._done: dict[tuple[Value, tuple[Variable, ...], bool], Value] = {}

    def value(self, node: Value, inner: tuple[Variable, ...], is_operand: bool = False) -> Value:
        while inner and inner[-1] not in node.loops:
            inner = inner[:-1]
        key = node, inner, is_operand
        if key not in self._done:
            self._done[key] = self._value(node, inner, is_operand)
        return self._done[key]

    def _value(self, node: Value, inner: tuple[Variable, ...], is_operand: bool) -> Value:
        workspace = self._workspace
        state = node.args[0] if node.op == "cast" and acc(node.elem) == node.args[0].elem else node
        if state.op == "before":
            if state.args[0] is self._sweep and len(inner) == 1:
                return algebra.cast(algebra.rebuilt(state, (workspace.sweep(state.args[0]),), state.detail), node.elem)
            if layout(node, workspace.runs):
                return algebra.cast(workspace.store(workspace.rounded.get(node, node)), node.elem)
            return algebra.cast(self.value(_replayed(state), inner), node.elem)
        if node.op == "final" and not node.carries and self._loops == node.loops and not inner:
            return algebra.rebuilt(node, (workspace.sweep(node.args[0]),), node.detail)
        is_repeated = not node.loops >= self._loops.union(inner)
        found = layout(node, workspace.runs) if is_repeated and _is_worth_storing(node, is_operand) else None
        if node.op == "pin" or (found and not found.unchecked):
            return workspace.store(node)
        return node if node.op == "index" else self.operands(node, inner)

    def operands(self, node: Value, inner: tuple[Variable, ...]) -> Value:
        if node.op in ("fold", "recur", "until"):
            inner += (node.detail[1] if node.op == "fold" else node.detail[0],)
        return algebra.rebuilt(node, tuple(self.value(arg, inner, node.op == "dot") for arg in node.args), node.detail)


def _is_worth_storing(node: Value, is_operand: bool) -> bool:
    """Whether it has as much work as one costly operation. For the operand of a product, any arithmetic counts."""
    if node.op in ("recur", "scan", "load"):
        return False
    large = ordered([node], lambda each: each.variables >= node.variables and each.op != "load")
    works = (each.op in ("+", "-", "*", "/", "apply") and is_float(each) for each in large)
    return any(each.op in COSTLY for each in large) or (is_operand and len(node.axes) > 1 and any(works))


def _replayed(state: Value) -> Value:
    """A state that no tensor can hold, computed again from the first turn."""
    variable = state.args[0].detail[0]
    other = variable.copy()
    parts = Recurrence.of(swapped(state.args[0], variable, other))
    turns = [algebra.tile_number(each) if each.size else algebra.index(each) for each in (other, variable)]
    earlier = algebra.binary(">" if parts.reverse else "<", *turns)
    steps = tuple(algebra.select(earlier, step, held) for step, held in zip(parts.steps, parts.carries, strict=True))
    node = parts._replace(steps=steps, guard=algebra.binary("&", parts.guard, earlier)).node("recur")
    return make("final", (node,), state.detail, state.elem).called(state.name)
