"""About how many positions a loop visits, for the cost model. A value that selects no plan is guessed."""

from collections.abc import Callable
from typing import Any

from tgc.codegen.plan import Plan
from tgc.codegen.plan.nodes import Order
from tgc.codegen.schedule import facts
from tgc.codegen.text import Code, call, conditional, infix, literal, prefix, tuple_of
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.definitions import Definitions
from tgc.dsl.ir.evaluate import OPERATIONS, UNKNOWN

_GUESS = 1024
"""For a window, or the length of a prefix."""
_TURNS = 16
_MOST_NODES = 400
_PYTHON = {"/": "//", "&": "and", "|": "or"}


def counter_extent(loop: ir.For, plan: Plan) -> Dim:
    """For a counter whose end only the GPU knows: the size of a dimension that it indexes, or else a guess."""
    for access in ir.find(loop.body, ir.Access):
        for subscript, entry in zip(access.subscripts, plan.interface.shape(access), strict=True):
            index = subscript.value.operand if isinstance(subscript.value, ir.Cast) else subscript.value
            if isinstance(index, ir.Var) and index.symbol is loop.over.symbol and plan.interface.knows(entry.size):
                return entry.size
    return dim(_TURNS)


def sharing(over: ir.Tiles, plan: Plan) -> Symbol | None:
    """The parallel counter whose values divide the dimension among them, as by `range = starts[i]..starts[i + 1]`."""
    if isinstance(over, ir.RunTiles):
        return over.among
    if not (over.lo and over.hi):
        return None
    lets = list(ir.find(plan.kernel, ir.Let))
    sources = [analysis.dependencies(end, plan.kernel) for end in (over.lo, over.hi)]
    first, last = (
        {read.access for read in ir.find((end, [let for let in lets if let.symbol in used]), ir.Load)}
        for end, used in zip((over.lo, over.hi), sources, strict=True)
    )
    counters = [x.symbol for x in plan.kernel.over if isinstance(x, ir.Range) and all(x.symbol in s for s in sources)]
    is_cut = any(a.tensor == b.tensor for a in first for b in last - first)
    return counters[-1] if is_cut and counters else None


def band_of(over: ir.Tiles, plan: Plan, name: Callable[[Symbol], str]) -> tuple[Order, Code | None]:
    """The parallel axes that the loop's tiles follow, and its `ends`. See `Axis` in the runtime's table."""
    zero, extent = build.usize(0, over.span), build.usize(over.extent, over.span)
    live = [zero, extent, zero, zero]
    if isinstance(over, ir.Skipping):
        live = [over.first or zero, over.last or extent, *(over.gap or (zero, zero))]
    elif plan.axes[over.symbol].bounds is not None or over in plan.kernel.over:
        return (), None
    guesser = _Guesser(plan, name)
    try:
        ends = tuple_of([guesser.value(end) for end in (over.lo or zero, over.hi or extent, *live)])
    except _Unknown:
        return (), None
    return tuple(guesser.followed), ends if guesser.followed else None


class _Unknown(Exception):
    pass


class _Guesser:
    """Gives Python code, or a number where it can."""

    def __init__(self, plan: Plan, name: Callable[[Symbol], str]) -> None:
        self.followed: dict[Symbol, None] = {}
        self._interface, self._name, self._definitions = plan.interface, name, Definitions(plan.kernel)
        self._parallel = {over.symbol for over in plan.kernel.over if facts.plain_tiles(over)}
        self._budget = _MOST_NODES

    def value(self, node: ir.Expr) -> Any:
        self._budget -= 1
        if self._budget < 0 or node.axes:
            raise _Unknown
        interface = self._interface
        match node:
            case ir.Const(int(number)):
                return number
            case ir.Size(size):
                return self.value(build.usize(interface.size(size), node.span))
            case ir.Var(symbol) if symbol in interface.sizes or symbol in interface.constants:
                return Code(f"of.{interface.names[symbol]}")
            case ir.Var(symbol) if definition := self._definitions.of(symbol):
                return self.value(definition)
            case ir.IsSome(ir.Var(symbol)) if symbol in interface.values:
                return infix(literal(interface.names[symbol]), "in", Code("of.GIVEN"))
            case ir.AxisQuery("start" | "end" as query, axis) if axis in self._parallel:
                self.followed[axis] = None
                start = Code(f"of.AT[{literal(self._name(axis))}]")
                return start if query == "start" else infix(start, "+", literal(1))
            case ir.AxisQuery():
                raise _Unknown
            case ir.Cast(operand):
                return self.value(operand)
            case ir.Select(condition, then, otherwise):
                if not isinstance(test := self.value(condition), Code):
                    return self.value(then if test else otherwise)
                return conditional(test, _code(self.value(then)), _code(self.value(otherwise)))
            case ir.Unary(op, operand) if op == "-" or node.elem == Prim.BOOL:
                return prefix("-" if op == "-" else "not", _code(self.value(operand)))
            case ir.Binary(op, left, right) | ir.Apply(op, (left, right)) if op in OPERATIONS and op != "<<":
                return _operation(op, self.value(left), self.value(right), node.elem == Prim.BOOL)
        return True if node.elem == Prim.BOOL else _GUESS


def _operation(op: str, left: Any, right: Any, is_test: bool) -> Any:
    if not isinstance(left, Code) and not isinstance(right, Code):
        found = OPERATIONS[op](left, right)
        return _GUESS if found is UNKNOWN else found
    a, b = _code(left), _code(right)
    if op in ("min", "max"):
        return call(op, a, b)
    if op in ("/", "%", "cdiv", ">>") and (isinstance(right, Code) or right < 1):
        b = call("max", b, 1)
    return infix(a, "//" if op in ("/", "cdiv") else _PYTHON.get(op, op) if is_test else op, b)


def _code(value: Any) -> Code:
    return value if isinstance(value, Code) else literal(value)
