"""A validator for each form of the IR. Tests run them after every pass, so that a bug names its culprit.

Each raises `InternalError` at the first node that breaks a rule. A new kind of node needs nothing here: its symbols
must be in scope, and its bodies are scopes of their own.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Axis, Index, Option, Plain, Tensor, Tile, Type
from tgc.dsl.ir import analysis, effects
from tgc.dsl.ir.show import show
from tgc.grammar.diagnostics import InternalError

_ELEMENTWISE = (ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply, ir.Select)


def validate_typed(program: ir.Program) -> None:
    """What the checker gives: each symbol is used in its scope, and types and axes agree.

    A subtree may stand in both arms of a choice, and what a `Block` binds lasts to the end of its arm or loop.
    """
    for function in program.functions.values():
        _Typed(program.functions).function(function)


def validate_flat(program: ir.Program) -> None:
    """See Note [Flat form]."""
    for function in program.functions.values():
        _Flat(program.functions).function(function)


def validate_scheduled(kernel: ir.ParFor, parameters: Iterable[Symbol]) -> None:
    """See Note [Scheduled form]."""
    validator = _Scheduled({})
    validator.bind(kernel, parameters)
    validator.visit(kernel, kernel)


class _Typed:
    form = "typed"
    unscoped: tuple[type[ir.Node], ...] = (ir.Unsafe, ir.Block)

    def __init__(self, functions: dict[Symbol, ir.Function]) -> None:
        self.functions = functions
        self.scope: dict[Symbol, Type | None] = {}
        self.bound: set[Symbol] = set()
        self.lanes: frozenset[Symbol] = frozenset()
        """The axes that values may have although they are not in scope."""
        self.guard: frozenset[Symbol] = frozenset()
        """The axes of the tile conditions around the node at hand."""
        self.on_device = self.in_par_for = False

    def require(self, holds: object, node: ir.Node, rule: str) -> None:
        if not holds:
            place = f"{node.span.source.name}:{node.span.line}"
            raise InternalError(f"{place}: in {self.form} code {rule}, but not in:\n{show(node)}")

    def bind(self, node: ir.Node, symbols: Iterable[Symbol], type: Type | None = None) -> None:
        taken = self.scope if self.form == "typed" else self.bound
        for symbol in symbols:
            self.require(symbol not in taken, node, f"`{symbol.name}` is bound once")
            self.bound.add(symbol)
            self.scope[symbol] = type

    @contextmanager
    def inside(self, guard: frozenset[Symbol] = frozenset()) -> Iterator[None]:
        count, outer = len(self.scope), (self.guard, self.lanes, self.on_device, self.in_par_for)
        self.guard |= guard
        yield
        while len(self.scope) > count:
            self.scope.popitem()
        self.guard, self.lanes, self.on_device, self.in_par_for = outer

    def function(self, function: ir.Function) -> None:
        for generic in function.generics:
            self.bind(
                generic, [generic.symbol, *(generic.type.extent.symbols() if isinstance(generic.type, Axis) else ())]
            )
        for param in function.params:
            self.bind(param, [param.symbol], param.type)
        self.scope |= dict.fromkeys(function.launch.settings if function.launch else ())
        self.on_device = function.placement in (ir.Placement.POINTERS, ir.Placement.DEVICE)
        self.visit_all(function.body, function)

    def visit_all(self, nodes: Iterable[ir.Node], parent: ir.Node) -> None:
        for node in nodes:
            self.visit(node, parent)

    def visit(self, node: ir.Node, parent: ir.Node) -> None:
        self.check(node, parent)
        match node:
            case ir.Let(symbol, ir.Expr(type=type)) | ir.Declare(symbol, type):
                self.visit_all(ir.children(node), node)
                self.bind(node, [symbol], type)
            case ir.If(test, then, otherwise) | ir.IfValue(test, then, otherwise) | ir.Select(test, then, otherwise):
                self.visit(test, node)
                for arm in (then, otherwise):
                    with self.inside(test.axes):
                        self.visit_all(ir.children((arm,)), node)
            case ir.Scan():
                self.visit_all(node.operands, node)
                with self.inside():
                    self.bind(node, analysis.binders(node))
                    self.visit(node.combine, node)
            case ir.Tabulated():
                with self.inside():
                    self.bind(node, [node.symbol])
                    self.visit_all(ir.children(node), node)
            case _ if ir.bodies(node) and not isinstance(node, self.unscoped):
                with self.inside():
                    self.bind(node, analysis.binders(node))
                    if isinstance(node, ir.ParFor):
                        self.on_device = self.in_par_for = True
                    self.visit_all(ir.children(node), node)
            case _:
                self.visit_all(ir.children(node), node)
                self.bind(node, analysis.binders(node))

    def check(self, node: ir.Node, parent: ir.Node) -> None:
        """The rules for one node, apart from those inside it."""
        is_scheduled = type(node).__module__ == ir.Barrier.__module__ or (isinstance(node, ir.Tiles) and node.part)
        self.require(self.form == "scheduled" or not is_scheduled, node, "no schedule has been chosen")
        if isinstance(node, ir.Call):
            self.require(node.callee in self.functions, node, "each callee is in the program")
        elif not isinstance(node, ir.Combination):
            for symbol in analysis.references(node) - (self.lanes if isinstance(node, ir.Reduce) else frozenset()):
                self.require(symbol in self.scope, node, f"`{symbol.name}` is in scope")
        if isinstance(node, ir.Expr):
            self.require(node.type is not Plain.INVALID and not isinstance(node.type, Index), node, "types are final")
            self.require(all(axis in self.scope for axis in node.axes - self.lanes), node, "axes are in scope")
        if isinstance(node, _ELEMENTWISE):
            axes = frozenset().union(*(operand.axes for operand in ir.operands(node)))
            self.require(node.axes == axes, node, "a result has the axes of its operands")
        match node:
            case ir.Var(symbol) if isinstance(held := self.scope[symbol], Tile):
                self.require(node.type in (held, Option(held)), node, "a variable keeps its type")
            # In a pointer kernel, a function over scalars keeps its types when it is applied to a block.
            case ir.Assign(symbol, value) if isinstance(value.type, Tile) and (self.in_par_for or not self.on_device):
                self.require(self.scope[symbol] == value.type, node, "a variable keeps its type")
            case ir.Load(access):
                self.require(access.axes <= node.axes, node, "a read has the axes of its indices")
            case ir.Store(access, value) | ir.Atomic(_, access, value):
                self.require(self.guard | value.axes <= access.axes, node, "a write has the axes of what it writes")


class _Flat(_Typed):
    form = "flat"
    unscoped = (ir.Unsafe,)

    def function(self, function: ir.Function) -> None:
        super().function(function)
        if function.placement in (ir.Placement.HOST, ir.Placement.EITHER):
            self.require(_returns(function.body), function, "each path ends in a `return`")

    def check(self, node: ir.Node, parent: ir.Node) -> None:
        super().check(node, parent)
        alone = isinstance(parent, ir.Let | ir.Evaluate)
        self.require(alone or not effects.stands_alone(node), node, "an effect has a statement of its own")
        match node:
            case ir.Return() | ir.Break() | ir.Continue():
                self.require(not self.on_device, node, "the device has no jump")
            case ir.Assert():
                self.require(not self.in_par_for, node, "checks stand before the kernel")
            case ir.Let(_, ir.Expr(type=type)) | ir.Declare(_, type):
                self.require(not (self.in_par_for and isinstance(type, Tensor | Axis)), node, "the host holds tensors")
                self.require(isinstance(node, ir.Let) or not isinstance(type, types.Tuple), node, "tuples are apart")
            case ir.Assign(_, value):
                self.require(self.guard <= value.axes, node, "an assignment has the axes of its conditions")
            case ir.IfValue() | ir.Block():
                self.require(isinstance(parent, ir.Fastest | ir.Scan), node, "expressions hold no statement")
            case ir.Tuple(type=types.Tuple()):
                self.require(isinstance(parent, ir.Return | ir.Block | ir.Call | ir.Tuple), node, "tuples are apart")
            case ir.Field(of) | ir.Access(of):
                self.require(isinstance(of, ir.Var | ir.Field), node, "only a variable has parts")
            case ir.Load():
                self.require(self.guard <= node.axes, node, "a read has the axes of its conditions")
            case ir.Select(condition, then, otherwise):
                real = condition.axes or isinstance(condition, ir.TileDivides)
                self.require(real or effects.is_pure((then, otherwise)), node, "a scalar selects among pure values")
            case ir.Call(callee):
                self.require(self.functions[callee].placement not in ir.INLINED, node, "helpers are inlined")


class _Scheduled(_Flat):
    form = "scheduled"

    def visit_all(self, nodes: Iterable[ir.Node], parent: ir.Node) -> None:
        nodes = list(nodes)
        loops = (node.loop if isinstance(node, ir.Peeled) else node for node in nodes)
        self.lanes |= {
            loop.over.symbol for loop in loops if isinstance(loop, ir.For) and isinstance(loop.over, ir.Tiles)
        }
        super().visit_all(nodes, parent)

    def visit(self, node: ir.Node, parent: ir.Node) -> None:
        if isinstance(node, ir.Peeled):
            self.visit_all(node.limits, node)
            self.visit(ir.For(node.loop.over, node.interior, span=node.span), node)
            self.bound -= analysis.bound(node)
            node = node.loop
        super().visit(node, parent)
        if isinstance(node, ir.Range) and isinstance(parent, ir.ParFor):
            from_zero = isinstance(node.start, ir.Const) and node.start.value == 0 and node.stop.type == USIZE
            self.require(from_zero and not (node.step or node.inclusive), node, "a parallel range counts from 0")


def _returns(body: ir.Body) -> bool:
    match body[-1:]:
        case [ir.If(_, then, otherwise)]:
            return _returns(then) and _returns(otherwise)
        case [ir.Unsafe(statements)]:
            return _returns(statements)
        case [ir.Return() | ir.While(ir.Const(True))]:
            return True
    return False
