"""The state of checking one item, and the few operations through which the rules call each other.

Note [Rejection]
A rule that finds a mistake raises `Rejected`. The nearest statement or `attempt` reports it, poisons the names that it
would have bound, and carries on. Using a poisoned name raises a `Rejected` with no diagnostic, so one mistake gives one
error, and no rule ever sees a value of an invalid type.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

from tgc.dsl import ir
from tgc.dsl.checker.errors import Rejected, flow, names
from tgc.dsl.checker.loans import Invalidations, Loans
from tgc.dsl.checker.scope import Binding, Namespace, Obligation, PlacementReason, Poison, Scopes, Usage, Variable
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem, Prim
from tgc.dsl.core.prover import Facts
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Axis, Index, Type
from tgc.dsl.ir import build
from tgc.grammar import Diagnostic, Label, Span, syntax

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class AxisInfo:
    """`family` is the axis itself, or the one of which it is a twin. A `given` axis is a parameter or a generic."""

    extent: Dim
    family: Symbol
    size: Dim | None = None
    parallel: bool = False
    given: bool = False


@dataclass(slots=True)
class Loop:
    """A loop whose body is being checked, with what is invalid at each `break` and `continue` in it."""

    span: Span
    parallel: bool = False
    variables: int = 1
    breaks: list[Invalidations] = field(default_factory=list)
    continues: list[Invalidations] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Guard:
    """A tile condition around the code that is being checked."""

    axes: frozenset[Symbol]
    span: Span


@dataclass(frozen=True, slots=True)
class SideCondition:
    """A fact holds only if `value` equals `size`. `before` was known without it. See Note [Wrapping conditions]."""

    value: ir.Expr
    size: Dim
    before: Facts


@dataclass(slots=True)
class InferenceState:
    """What one pass over a function leaves to the next. See Note [Undecided integers]."""

    symbols: dict[syntax.Name, Symbol] = field(default_factory=dict)
    decisions: dict[syntax.NamePattern, Elem] = field(default_factory=dict)
    final: bool = False
    changed: bool = False


class Context(ABC):
    def __init__(self, items: Namespace, inference: InferenceState | None = None) -> None:
        self.scopes = Scopes(items)
        self.inference = inference or InferenceState()
        self.diagnostics: list[Diagnostic] = []
        self.failures = 0
        self.mentions: dict[Span, Binding] = {}
        self.usage = Usage()
        self.loans = Loans()
        self.result: Type | None = None
        self.result_span: Span | None = None
        self.facts = Facts()
        self.side_conditions: tuple[SideCondition, ...] = ()
        self.obligations: list[Obligation] = []
        self.variables: dict[Symbol, Variable] = {}
        self.declared: dict[Symbol, int] = {}
        """The order in which symbols were bound."""
        self.axes: dict[Symbol, AxisInfo] = {}
        self.sizes: dict[Symbol, Dim] = {}
        """The value of each immutable `usize` that may stand in a dimension."""
        self.inexact: set[Symbol] = set()
        """Those of them whose value may have wrapped."""
        self.wrapped_inside: set[Symbol] = set()
        """Those of them that may have wrapped on the way into a division, a minimum or a maximum."""
        self.limits: dict[Symbol, Dim] = {}
        """For a counter that is no `Index`, a dimension that it stays below. It is never negative."""
        self.generics: set[Symbol] = set()
        self.parameters: set[Symbol] = set()
        self.constants: set[Symbol] = set()
        self.loops: list[Loop] = []
        self.guards: list[Guard] = []
        self.pending: list[ir.Stmt] = []
        """The statements of the current block so far."""
        self.launch: list[ir.Stmt] | None = None
        """Inside a `par for`, and under no scalar condition there, the host statements before it."""

    # The recursion, and what another kind of function may override.

    @abstractmethod
    def precise(self, node: syntax.Expr, hint: Type | None = None) -> ir.Expr:
        """The value of `node`, which may be an `Axis` or an `Index`. Literals take their type from `hint`."""

    @abstractmethod
    def statement(self, node: syntax.Statement) -> bool:
        """Emits `node`, and says whether it always jumps away."""

    @abstractmethod
    def coerce(self, value: ir.Expr, wanted: Type, because: Label | None = None) -> ir.Expr:
        """`value` as a `wanted`. `because` marks what asks for that type."""

    @abstractmethod
    def type_of(self, term: syntax.Term) -> Type: ...

    @abstractmethod
    def element(self, value: ir.Expr) -> Elem:
        """The element type of an operand of an element-wise operation."""

    @abstractmethod
    def elementwise(self, elem: Elem, operands: Iterable[ir.Expr]) -> Type:
        """The type of an element-wise result."""

    def admits(self, elem: Elem, among: frozenset[Prim], what: str, span: Span) -> bool:
        """Whether a launch will check that `elem` lies in `among`. See Note [Deferred types]."""
        return False

    def reconciles(self, a: Elem, b: Elem, what: str, span: Span) -> bool:
        """Whether a launch will check that `a` is `b`."""
        return False

    def assignable(self, tensor: ir.Expr) -> ir.Expr:
        """What a `mut` variable holds of a tensor."""
        return tensor

    def infer(self, node: syntax.Expr, hint: Type | None = None) -> ir.Expr:
        return plain(self.precise(node, hint))

    def expect(self, node: syntax.Expr, wanted: Type, because: Label | None = None) -> ir.Expr:
        return self.coerce(self.precise(node, wanted), wanted, because)

    # Mistakes

    def attempt(self, rule: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """The result of `rule`, or None after reporting its mistake."""
        try:
            return rule(*args, **kwargs)
        except Rejected as rejection:
            self.report(rejection)
            return None

    def report(self, rejection: Rejected) -> None:
        self.failures += 1
        if rejection.diagnostic:
            self.diagnostics.append(rejection.diagnostic)

    # Names

    def symbol(self, name: syntax.Name) -> Symbol:
        symbol = self.inference.symbols.get(name) or self.inference.symbols.setdefault(
            name, Symbol(name.text, name.span)
        )
        self.declared[symbol] = len(self.declared)
        return symbol

    def bind(self, name: syntax.Name, binding: Binding) -> None:
        self.scopes.bind(name.text, binding)
        self.mentions[name.span] = binding

    def declare(self, name: syntax.Name, type: Type, *, mutable: bool = False) -> Variable:
        variable = Variable(self.symbol(name), type, mutable, len(self.loops), len(self.guards))
        self.variables[variable.symbol] = variable
        self.bind(name, variable)
        return variable

    def lookup(self, name: syntax.Name) -> Binding | None:
        binding = self.scopes.lookup(name.text)
        if isinstance(binding, Poison):
            raise Rejected
        if binding:
            self.mentions[name.span] = binding
        return binding

    def is_foreign(self, node: syntax.Expr) -> bool:
        """Whether it names a Python module, such as `tl`, that nothing of the author's hides."""
        if not isinstance(node, syntax.Path):
            return False
        return names.is_foreign_module(node) and not self.scopes.lookup(node.segments[0].text)

    # Blocks

    def emit(self, statement: ir.Stmt) -> None:
        self.pending.append(statement)

    def spill(self, value: ir.Expr, name: str) -> ir.Var:
        """Emits a `let` that the author did not write."""
        symbol = Symbol(name, value.span)
        self.declared[symbol] = len(self.declared)
        self.variables[symbol] = Variable(symbol, value.type, True, len(self.loops), len(self.guards))
        self.emit(ir.Let(symbol, value, span=value.span))
        return ir.Var(symbol, type=value.type, span=value.span)

    @contextmanager
    def block(self) -> Iterator[list[ir.Stmt]]:
        """Collects what is emitted inside. Names and facts that arise there end with it."""
        outer = self.pending, self.facts, self.side_conditions
        self.pending = []
        try:
            with self.scopes.nested():
                yield self.pending
        finally:
            self.pending, self.facts, self.side_conditions = outer

    @contextmanager
    def guarded(self, condition: ir.Expr | None) -> Iterator[None]:
        depth, launch, jumps = len(self.guards), self.launch, self._jumps()
        if condition and condition.axes:
            self.guards.append(Guard(condition.axes, condition.span))
        elif condition:
            # A launch check stays in its arm, so that flattening can keep it under a condition that the host knows.
            self.launch = None
        try:
            yield
        finally:
            del self.guards[depth:]
            # What follows an arm that may jump is under its condition too.
            self.launch = launch if self._jumps() == jumps else None

    def _jumps(self) -> int:
        return sum(len(loop.breaks) + len(loop.continues) for loop in self.loops)

    @property
    def guard_axes(self) -> frozenset[Symbol]:
        return frozenset().union(*(guard.axes for guard in self.guards))

    # Placement

    @property
    def kernel(self) -> Loop | None:
        return next((loop for loop in self.loops if loop.parallel), None)

    def on_host(self, what: str, span: Span) -> None:
        if kernel := self.kernel:
            raise flow.host_work_in_kernel(what, span, kernel.span)
        self.usage.host = self.usage.host or PlacementReason(what, span)

    def on_device(self, what: str, span: Span) -> None:
        if not self.kernel:
            self.usage.device = self.usage.device or PlacementReason(what, span)


def plain(value: ir.Expr) -> ir.Expr:
    """`value` as arithmetic sees it: an `Index` is a `usize`, and an axis is the tile of its positions."""
    match value:
        case ir.Var(symbol, type=Axis()):
            return build.positions(symbol, value.span)
        case ir.Var(symbol, type=Index()):
            return ir.Var(symbol, type=USIZE, span=value.span)
        case ir.AxisQuery(query, axis, type=Index()):
            return ir.AxisQuery(query, axis, type=USIZE, span=value.span)
        case ir.Invoke(function, args, type=Index()):
            return ir.Invoke(function, args, type=USIZE, span=value.span)
    return value
