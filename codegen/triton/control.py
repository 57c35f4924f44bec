"""Lowering of variables, branches and counted loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from tgc.codegen.names import Names
from tgc.codegen.plan.nodes import Order
from tgc.codegen.text import Code, call, citation, conditional, infix, prefix
from tgc.codegen.triton.elementwise import Elementwise
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, effects
from tgc.grammar.diagnostics import InternalError

_LONGEST_STEP = 2**20


class Control(Elementwise):
    """Adds statements.

    A variable that is assigned keeps one order of axes and its type's full width, as Triton's loops demand.
    """

    def __init__(self, names: Names, variables: dict[Symbol, Value]) -> None:
        super().__init__(names, variables)
        self.branches = True
        """Whether a scalar condition makes a real branch. If not, both arms run, as they do for a tile."""
        self.depth = 0
        """How many `for` loops enclose the code at hand."""
        self._depths: dict[Symbol, int] = {}
        self._numbers_of_tests = count(1)
        self._settled = {symbol for symbol, value in variables.items() if value.constant}
        """The variables that hold only what constants give them, so that Triton's first pass removes a dead arm."""

    def spread(self, value: Value, order: Order) -> Value:
        """`value`, as a full block over `order`."""
        return self.tensor(value)

    def condition(self, node: ir.If | ir.Select) -> Value:
        return self.expression(node.condition)

    def parts_arms(self, node: ir.If) -> bool:
        """Whether a real branch becomes two, each with no `else`."""
        return False

    def loop_options(self, loop: ir.For) -> dict[str, object]:
        return {}

    @contextmanager
    def looping(self) -> Iterator[None]:
        self.depth += 1
        yield
        self.depth -= 1

    def body(self, statements: ir.Body) -> None:
        assigns = ir.find(statements if any(getattr(each, "mutable", False) for each in statements) else (), ir.Assign)
        varying = {assign.symbol for assign in assigns if not isinstance(assign.value, ir.Const)}
        for at, statement in enumerate(statements):
            self.statement(statement)
            if isinstance(statement, ir.Let) and statement.symbol not in varying and self._is_settled(statement.value):
                self._settled.add(statement.symbol)
            if isinstance(statement, ir.Declare) and self._selects(statements[at + 1 :]):
                self.assign(statement.symbol, self.literal(0, self.variables[statement.symbol].elem))

    def statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Let(symbol, value, mutable=True):
                lowered = self.expression(value)
                self._declare(symbol, Tile(lowered.elem, value.axes))
                self.assign(symbol, lowered)
            case ir.Let(symbol, value):
                self.bind(symbol, self.expression(value))
            case ir.Declare(symbol, Tile() as tile):
                self._declare(symbol, tile)
            case ir.Assign(symbol, value):
                self.assign(symbol, self.expression(value))
            case ir.Evaluate(value):
                self.expression(value)
            case ir.If():
                self._branch(node)
            case ir.Unsafe(body):
                self.body(body)
            case ir.While(condition, body):
                self._while(condition, body)
            case ir.For(ir.Range() as over, body):
                self.lines.comment(citation(node.span))
                with self.counting(over, **self.loop_options(node)), self.looping():
                    self.body(body)
            case _:
                raise InternalError(f"no lowering for {type(node).__name__}")

    def expression(self, node: ir.Expr) -> Value:
        if not isinstance(node, ir.Select):
            return super().expression(node)
        condition = self.condition(node)
        if condition.constant and _is_one_expression((node.then, node.otherwise)):
            order = self.order(node.axes)
            then, otherwise = (self.spread(self.exact(self.expression(a)), order) for a in (node.then, node.otherwise))
            return Value(conditional(condition.code, then.code, otherwise.code), then.elem, order)
        if condition.constant:
            result = Symbol("chosen", node.span)
            self._declare(result, Tile(node.elem, node.axes))
            for header, arm in ((f"if {condition.code}", node.then), ("else", node.otherwise)):
                with self.lines.block(header):
                    self.assign(result, self.expression(arm))
            return self.variables[result]
        if any(isinstance(n, ir.Load | ir.Binary | ir.Apply) for n in ir.walk((node.then, node.otherwise))):
            condition = self.named(condition, "condition")
        with self.guarded(condition):
            then = self.expression(node.then)
        with self.guarded(_negated(condition)):
            otherwise = self.expression(node.otherwise)
        return self.where(condition, then, otherwise)

    def bind(self, symbol: Symbol, value: Value) -> None:
        """Makes `symbol` an immutable variable.

        A constant stands at each use instead, since Triton would give it a type.
        """
        if not value.constant:
            self.lines.add(f"{self.names[symbol]} = {value.code}")
            value = value.spelt(Code(self.names[symbol]))
        self.variables[symbol] = value

    @contextmanager
    def counting(self, over: ir.Range, **options: object) -> Iterator[None]:
        start, stop = self.expression(over.start), self.expression(over.stop)
        step = self.expression(over.step) if over.step else self.literal(1, start.elem)
        narrow = bool(start.narrow and stop.narrow and step.narrow)
        # The counter takes one step past the last turn, and must not overflow there.
        if narrow and not (over.reverse or over.inclusive) and 0 < (step.number or 0) <= _LONGEST_STEP:
            bounds = [start.code, (self.tensor(stop) if start.constant else stop).code]
            if step.number != 1:
                bounds.append(step.code)
            name = self.names[over.symbol]
            self.variables[over.symbol] = Value(Code(name), Prim.USIZE, narrow=True)
            with self.lines.block(f"for {name} in {call('tl.range', *bounds, **options)}"):
                yield
            return
        # Triton's loops count in signed integers, upwards, so any other range counts its turns.
        hold = self.tensor if narrow else self.exact
        first, step = self._copied(hold(start), "first"), self._copied(hold(step), "step")
        turns = self._turns(over, first, hold(stop), step)
        turn = self.names.fresh("turn")
        with self.lines.block(f"for {turn} in {call('tl.range', turns.code, **options)}"):
            steps = Code(f"({turns.code} - 1 - {turn})" if over.reverse else turn)
            offset = infix(steps, "*", step.code).method("to", self.held_type(first))
            self.bind(over.symbol, Value(infix(first.code, "+", offset), start.elem, narrow=narrow))
            yield

    def _turns(self, over: ir.Range, start: Value, stop: Value, step: Value) -> Value:
        counted = call("tg.count_through" if over.inclusive else "tg.count", start.code, stop.code, step.code)
        return self.named(Value(counted, Prim.USIZE), "turns")

    def _copied(self, value: Value, wish: str) -> Value:
        """`value`, in a new variable: it may be one that the code which uses it assigns."""
        name = self.names.fresh(wish)
        self.lines.add(f"{name} = {value.code}")
        return value.spelt(Code(name))

    def _declare(self, symbol: Symbol, tile: Tile) -> None:
        self.variables[symbol] = Value(Code(self.names[symbol]), tile.elem, self.order(tile.axes))
        self._depths[symbol] = len(self.guards)

    def assign(self, symbol: Symbol, value: Value) -> None:
        variable = self.variables[symbol]
        for guard in reversed(self.guards[self._depths[symbol] :]):
            value = self.where(guard, value, variable)
        value = replace(value, narrow=False) if value.constant else self.exact(value)
        self.lines.add(f"{variable.code} = {self.spread(value, variable.axes).code}")

    def _selects(self, statements: ir.Body) -> bool:
        """Whether the branch that comes next may assign by `tl.where` or in parted arms, and so needs a value."""
        branch = next((statement for statement in statements if isinstance(statement, ir.If)), None)
        inner = ir.find(branch, ir.If)
        return not self.branches or any(each.condition.axes or self.parts_arms(each) for each in inner)

    def _is_settled(self, value: ir.Expr) -> bool:
        computed = ir.contains(value, ir.Access, ir.AxisQuery)
        return not computed and analysis.used(value) <= self._settled

    def _hiding_dead_code(self, condition: Value) -> Code:
        return call("tg.hide_dead_code", condition.code, next(self._numbers_of_tests))

    def _branch(self, node: ir.If) -> None:
        condition = self.condition(node)
        if condition.constant or (self.branches and not condition.axes):
            plain = condition.constant or self._is_settled(node.condition)
            parted = not plain and self.parts_arms(node)
            condition = self._copied(condition, "condition") if parted else condition
            with self.lines.block(f"if {condition.code if plain else self._hiding_dead_code(condition)}"):
                self.body(node.then)
            if node.otherwise:
                with self.lines.block(f"if {self._hiding_dead_code(_negated(condition))}" if parted else "else"):
                    self.body(node.otherwise)
            return
        condition = self._copied(condition, "condition")
        for guard, arm in ((condition, node.then), (_negated(condition), node.otherwise)):
            with self.guarded(guard):
                self.body(arm)

    def _while(self, condition: ir.Expr, body: ir.Body) -> None:
        again = Symbol("again", condition.span)
        self._declare(again, Tile(Prim.BOOL))
        self.assign(again, self.expression(condition))
        with self.lines.block(f"while {self._hiding_dead_code(self.variables[again])}"):
            self.body(body)
            self.assign(again, self.expression(condition))


def _is_one_expression(root: object) -> bool:
    """Whether its code needs no statement before it."""
    return effects.is_pure(root) and not ir.contains(root, ir.Select, ir.At, ir.Gather, ir.Dot)


def _negated(condition: Value) -> Value:
    return Value(prefix("~", condition.code), Prim.BOOL, condition.axes)
