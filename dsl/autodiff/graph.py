"""A kernel's values as pure functions of its loop variables and axes, with no statement and no order.

Note [Graph form]
A `Value` is a formula in `Variable`s, and equal formulas are one object. A loop that only adds is a `fold`, which binds
its variable as a sum sign does. So a gradient is again a formula, and it says nothing of which loops are parallel:
exchanging loops is merely to emit it inside other ones. Any formula may be evaluated anywhere, since a read out of
range gives 0.

| `op` | `args` | `detail` |
|---|---|---|
| const, size, host | | a literal's text, a `Dim`, or an expression that the host knows |
| index | the number of turns, if the variable has no extent | the variable |
| tile, strip | | the variable whose tile it numbers. That of a `strip` is free, and its kernel fixes a size |
| start | | the variable whose tile starts there. It lies `within` a run |
| load | the indices | the tensor's `ir.Var` |
| an operator, neg, not, cast, bitcast, select | its operands | |
| apply | its operands | the builtin's name |
| broadcast | the operand | the further axes |
| reduce, share | the operand | the operation and the axis. A `share` is each element's part in a `max` or `min` |
| dot | both operands | the contracted axes, and the precision |
| cumsum, rename, at, argsort, gather | as in the IR | the axes first |
| fold | the term, and the turns as for `index` | the operation and the variable |
| carry | | a `Carry`: the state of a recurrence, or an argument of a scan's function |
| recur, scan, until | a `Recurrence`'s parts | its variable and direction. `until` counts the turns of a `while` |
| before, final, item | one of those | a position. `before` is a state at the start of a turn |
| stop, pin | the operand | `stop` has no gradient. A `pin` is computed once, so each use sees the same bits |
| custom | the value, and a formula with the same gradient | |
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem, Prim
from tgc.dsl.core.symbols import Symbol
from tgc.grammar.source import Span


class Kind(Enum):
    COUNTER = auto()
    FREE = auto()
    FIXED = auto()
    WHOLE = auto()
    TWIN = auto()
    """Of a fixed axis. That of a whole axis is another whole one."""


class Run(NamedTuple):
    """The rows that `offsets` give to the run which `counter` numbers."""

    counter: "Variable"
    offsets: ir.Var


@dataclass(eq=False, slots=True)
class Variable:
    """It runs over `0..extent`. A counter whose end only the device knows has `turns` instead.

    Fixed tiles `within` a run cover that alone, from its start. So all that depends on them depends on its counter.
    """

    symbol: Symbol
    kind: Kind
    extent: Dim | None
    size: Dim | None = None
    of: "Variable | None" = None
    turns: "Value | None" = None
    is_promised: bool = False
    """Whether its `size` is our choice, for a loop under `#[any_tile_size]`."""
    within: Run | None = None
    twins: "list[Variable]" = field(default_factory=list)

    def __lt__(self, other: "Variable") -> bool:
        return self.symbol < other.symbol

    def __repr__(self) -> str:
        return repr(self.symbol)

    @property
    def is_loop(self) -> bool:
        return self.kind not in (Kind.WHOLE, Kind.TWIN)

    def copy(self) -> "Variable":
        return Variable(self.symbol.fresh(), self.kind, self.extent, self.size, self.of, self.turns, within=self.within)

    def twin(self, number: int, symbol: Symbol) -> "Variable":
        while len(self.twins) <= number:
            self.twins.append(Variable(symbol.fresh(), Kind.TWIN, self.extent, self.size, self, within=self.within))
        return self.twins[number]


Variables = frozenset[Variable]


class Carry(NamedTuple):
    symbol: Symbol
    axes: Variables
    loops: Variables


@dataclass(eq=False, repr=False)
class Value:
    """`loops` are the loop variables that it depends on: through an axis, or as a sum over one tile does."""

    op: str
    args: tuple["Value", ...]
    detail: Any
    elem: Elem
    axes: Variables
    loops: Variables
    carries: frozenset[Symbol]
    name: str | None = None
    """That of its variable in the source."""
    hint: str | None = None
    """A name for it, should it need a variable."""
    span: Span | None = None

    @property
    def variables(self) -> Variables:
        return self.axes | self.loops

    def called(self, name: str | None) -> "Value":
        """Itself, with a name if it had none."""
        if self.args and not self.name:
            self.name = name
        return self


class Recurrence(NamedTuple):
    """Each carry starts as its item of `starts`, and then takes that of `steps`. Only turns in `guard` change any.

    A scan has its operands as `starts`, and the carries of its function's earlier arguments before those of the later.
    """

    variable: Variable
    reverse: bool
    carries: tuple[Value, ...]
    guard: Value
    starts: tuple[Value, ...]
    steps: tuple[Value, ...]

    def node(self, op: str) -> Value:
        args = (self.guard, *self.carries, *self.starts, *self.steps)
        return make(op, args, (self.variable, self.reverse, len(self.starts)), Prim.USIZE)

    @staticmethod
    def of(node: Value) -> "Recurrence":
        variable, reverse, count = node.detail
        guard, *rest = node.args
        carries, starts, steps = rest[: -2 * count], rest[-2 * count : -count], rest[-count:]
        return Recurrence(variable, reverse, tuple(carries), guard, tuple(starts), tuple(steps))


LOOPING = ("recur", "scan", "until")
_NOUNS = {"dot": "product", "reduce": "total", "fold": "total", "+": "added", "*": "scaled", "/": "ratio"}
_made: WeakValueDictionary[object, Value] = WeakValueDictionary()


def make(op: str, args: tuple[Value, ...], detail: Any, elem: Elem) -> Value:
    """The node as it is given. `algebra` has constructors that simplify."""
    key = op, args, detail, elem
    if (known := _made.get(key)) is None:
        axes, loops = _variables(op, args, detail)
        carries = frozenset([detail.symbol]) if op == "carry" else frozenset().union(*(arg.carries for arg in args))
        known = _made[key] = Value(op, args, detail, elem, axes, loops, carries)
        if op in LOOPING:
            known.carries -= {carry.detail.symbol for carry in Recurrence.of(known).carries}
    return known


def _variables(op: str, args: tuple[Value, ...], detail: Any) -> tuple[Variables, Variables]:
    axes: Variables = frozenset().union(*(arg.axes for arg in args))
    loops: Variables = frozenset().union(*(arg.loops for arg in args))
    match op:
        case "index":
            own = frozenset([detail])
            return frozenset() if detail.kind is Kind.COUNTER else own, loops | loops_of(own)
        case "tile" | "strip" | "start":
            return axes, loops_of([detail])
        case "carry":
            return detail.axes, detail.loops
        case "broadcast":
            return axes | detail, loops | loops_of(detail)
        case "reduce":
            return axes - {detail[1]}, loops
        case "dot":
            return axes - set(detail[0]), loops
        case "at":
            return axes - {detail}, loops
        case "rename" | "argsort":
            return axes - {detail[0]} | {detail[1]}, loops
        case "gather":
            return args[0].axes - {detail} | args[1].axes, loops
        case "fold":
            return axes, (loops | loops_of([detail[1]])) - {detail[1]}
        case "recur" | "until":
            return frozenset(), loops - {detail[0]}
        case "before" | "final":
            axes = Recurrence.of(args[0]).carries[detail].axes
            return axes, (loops | {args[0].detail[0]}) if op == "before" else loops
    return axes, loops


def loops_of(axes: Iterable[Variable]) -> Variables:
    """The loops whose tiles these axes lie in."""
    tiled = frozenset(axis.of or axis for axis in axes if axis.kind is not Kind.WHOLE)
    return tiled | counters_of(tiled)


def counters_of(variables: Iterable[Variable]) -> Variables:
    """Those of the runs that these variables lie within."""
    return frozenset(each.within.counter for each in variables if each.within)


def ordered(roots: Iterable[Value], enters: Callable[[Value], bool] = lambda _: True) -> list[Value]:
    """Each node under `roots`, operands first. One that `enters` refuses is left out, with all that only it reaches."""
    found: list[Value] = []
    seen: set[Value] = set()
    stack: list[tuple[Value | None, Iterator[Value]]] = [(None, iter(roots))]
    while stack:
        node, args = stack[-1]
        arg = next((arg for arg in args if arg not in seen and enters(arg)), None)
        if arg is not None:
            seen.add(arg)
            stack.append((arg, iter(arg.args)))
        else:
            stack.pop()
            if node is not None:
                found.append(node)
    return found


def label(node: Value) -> str:
    """What to call its variable."""
    if found := node.name or node.hint:
        return found
    match node.op:
        case "load":
            return str(node.detail.symbol.name.rstrip("0")) + ("_tile" if node.axes else "_value")
        case "carry" | "index":
            return str(node.detail.symbol.name)
        case "size":
            return "count"
        case "cast" | "neg" | "broadcast" | "stop" | "pin" | "custom" | "rename":
            return label(node.args[0])
        case "apply":
            inner = label(node.args[0])
            is_telling = inner not in ("value", *_NOUNS.values()) or node.args[0].name
            return f"{node.detail}_{inner if is_telling and len(inner) < 10 else 'value'}"
    if node.op == "scan":
        return "scanned"
    if node.elem in (Prim.BOOL, Prim.USIZE):
        return "holds" if node.elem is Prim.BOOL else "position"
    return _NOUNS.get(node.op, "value")


def contains(root: Value, *ops: str) -> bool:
    return any(node.op in ops for node in ordered([root]))
