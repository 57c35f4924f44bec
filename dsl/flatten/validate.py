"""Checks Note [Flat form], so that a bug in flattening names its culprit."""

from collections.abc import Iterable

from tgc.dsl import ir, types
from tgc.dsl.flatten.effects import JUMPS, is_quiet, stands_alone
from tgc.dsl.flatten.lowering import INLINED
from tgc.dsl.flatten.values import leaves, operands_of
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import Axis, Option, Tensor, Tile, Type
from tgc.grammar.diagnostics import InternalError

_ELEMENTWISE = (ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply, ir.Select)


def validate(program: ir.Program) -> None:
    """Raises `InternalError` unless the program is flat, well scoped, and consistent in its axes."""
    for function in program.functions.values():
        _Validator(program, function).run()


def _require(holds: object, node: ir.Node, rule: str) -> None:
    if not holds:
        raise InternalError(f"{node.span.source.name}:{node.span.line}: {type(node).__name__} is not flat: {rule}")


class _Validator:
    def __init__(self, program: ir.Program, function: ir.Function) -> None:
        self.program, self.function = program, function
        self.scope: dict[Symbol, Type | None] = {generic.symbol: None for generic in function.generics}
        self.scope |= {param.symbol: param.type for param in function.params}
        self.scope |= dict.fromkeys(function.launch.settings if function.launch else ())
        self.bound = set(self.scope)
        self.on_device = function.placement is ir.Placement.POINTERS
        self.in_par_for = False

    def run(self) -> None:
        self._scoped(self.function.body, frozenset())
        if self.function.placement in (ir.Placement.HOST, ir.Placement.EITHER):
            _require(_returns(self.function.body), self.function, "each path ends in a return")

    def _bind(self, node: ir.Node, symbol: Symbol, type: Type | None = None) -> None:
        _require(symbol not in self.bound, node, f"`{symbol.name}` is bound once")
        _require(not (self.in_par_for and isinstance(type, Tensor | Axis)), node, "no device variable holds a tensor")
        self.bound.add(symbol)
        self.scope[symbol] = type

    def _scoped(self, body: ir.Body, guard: frozenset[Symbol], headers: Iterable[ir.Node] = ()) -> None:
        outer = dict(self.scope)
        for header in headers:
            for operand in operands_of(header):
                self._expression(operand, guard)
            for name in ("symbol", "run"):
                if hasattr(header, name):
                    self._bind(header, getattr(header, name))
        for statement in body:
            self._statement(statement, guard)
        self.scope = outer

    def _statement(self, node: ir.Stmt, guard: frozenset[Symbol]) -> None:
        _require(not (self.on_device and isinstance(node, JUMPS)), node, "device code holds no jump")
        _require(not (self.in_par_for and isinstance(node, ir.Assert)), node, "checks stand before the kernel")
        match node:
            case ir.Let(symbol, value):
                self._expression(value, guard, alone=True)
                self._bind(node, symbol, value.type)
            case ir.Evaluate(value):
                self._expression(value, guard, alone=True)
            case ir.Declare(symbol, type):
                _require(not isinstance(type, types.Tuple), node, "tuples are taken apart")
                self._bind(node, symbol, type)
            case ir.Assign(symbol, value):
                self._expression(value, guard)
                _require(symbol in self.scope, node, f"`{symbol.name}` is in scope")
                # In a pointer kernel, a function over scalars keeps its types when it is applied to a block.
                exempt = self.function.launch or not isinstance(value.type, Tile)
                _require(exempt or self.scope[symbol] == value.type, node, "types agree")
                _require(guard <= value.axes, node, "it has the axes of its conditions")
            case ir.Whole(axis) | ir.Twin(axis) | ir.Derive(axis):
                self._bind(node, axis)
            case ir.If(condition, then, otherwise):
                self._expression(condition, guard)
                self._scoped(then, guard | condition.axes)
                self._scoped(otherwise, guard | condition.axes)
            case ir.Unsafe(body):
                for statement in body:
                    self._statement(statement, guard)
            case ir.While(condition, body):
                self._expression(condition, guard)
                self._scoped(body, guard)
            case ir.For(over, body):
                self._scoped(body, guard, [over])
            case ir.ParFor(over, body):
                self.on_device = self.in_par_for = True
                self._scoped(body, guard, over)
                self.on_device = self.in_par_for = False
            case ir.Return(value):
                self._result(value)
            case _:
                for operand in operands_of(node):
                    self._expression(operand, guard)

    def _result(self, value: ir.Expr) -> None:
        for leaf in leaves(value):
            self._expression(leaf, frozenset())

    def _block(self, block: ir.Block, params: Iterable[Symbol] = ()) -> None:
        outer = dict(self.scope)
        for param in params:
            self._bind(block, param)
        for statement in block.body:
            self._statement(statement, frozenset())
        self._result(block.value)
        self.scope = outer

    def _expression(self, node: ir.Expr, guard: frozenset[Symbol], alone: bool = False) -> None:
        _require(alone or not stands_alone(node), node, "it has a statement of its own")
        _require(not isinstance(node, ir.IfValue | ir.Block), node, "expressions hold no statement")
        _require(not isinstance(node, ir.Tuple) or isinstance(node.type, Option), node, "tuples are taken apart")
        _require(node.axes <= self.scope.keys(), node, "its axes are in scope")
        operands = operands_of(node)
        if isinstance(node, _ELEMENTWISE):
            _require(node.axes == frozenset().union(*(o.axes for o in operands)), node, "it has its operands' axes")
        match node:
            case ir.Var(symbol):
                _require(symbol in self.scope, node, f"`{symbol.name}` is in scope")
                held = self.scope[symbol]
                _require(not isinstance(held, Tile) or node.type in (held, Option(held)), node, "types agree")
            case ir.Size(size):
                _require(size.symbols() <= self.scope.keys(), node, "its symbols are in scope")
            case ir.Field(of):
                _require(isinstance(of, ir.Var | ir.Field), node, "it reads a variable")
            case ir.Load(access):
                _require(isinstance(access.tensor, ir.Var), node, "its tensor is a variable")
                _require(guard | access.axes <= node.axes, node, "it has the axes of its indices and conditions")
            case ir.Select(condition, then, otherwise):
                _require(condition.axes or is_quiet((then, otherwise)), node, "a scalar condition has quiet arms")
                self._expression(condition, guard)
                operands, guard = [then, otherwise], guard | condition.axes
            case ir.Call(callee):
                target = self.program.functions.get(callee)
                _require(target and target.placement not in INLINED, node, "helpers are inlined")
                operands = [leaf for operand in operands for leaf in leaves(operand)]
            case ir.Fastest(arms):
                for arm in arms:
                    self._block(arm)
                return
            case ir.Scan():
                self._block(node.combine, node.earlier + node.later)
                operands = list(node.operands)
        for operand in operands:
            self._expression(operand, guard)


def _returns(body: ir.Body) -> bool:
    match body[-1:]:
        case [ir.If(_, then, otherwise)]:
            return _returns(then) and _returns(otherwise)
        case [ir.Unsafe(statements)]:
            return _returns(statements)
        case [ir.Return() | ir.While(ir.Const(True))]:
            return True
    return False
