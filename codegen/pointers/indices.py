"""Lowering of `usize` arithmetic and of loops, with their images in the outline. See Note [Outlines].

A value that is held in `INDEX` has the number of its interval as `narrow`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from tgc.codegen.names import Names
from tgc.codegen.pointers.constants import OUTLINE, Constants
from tgc.codegen.text import Code, call, infix, literal
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Option, Tile
from tgc.dsl.ir.evaluate import as_arithmetic

NEGATIVE = "NEGATIVE"
"""The constant with a bit for each dividend, which the launch sets if that may be negative."""


class Indices(Constants):
    def __init__(self, names: Names, variables: dict[Symbol, Value]) -> None:
        super().__init__(names, variables)
        self._intervals: list[Code] = []
        self._dividends = count()
        self._unheld: dict[int, Code] = {}
        """The intervals that the outline has yet to note, since no other interval is computed from them."""

    def interval(self, code: Code, held: bool = False) -> int:
        """The key of a new interval."""
        self._intervals.append(code)
        key = len(self._intervals)
        if not held:
            self._unheld[key] = code
        return key

    def flush(self) -> None:
        for code in dict.fromkeys(self._unheld.values()):
            self.outline.add(call(f"{OUTLINE}.hold", code))
        self._unheld.clear()

    def expression(self, node: ir.Expr) -> Value:
        if isinstance(node, ir.Size):
            return self.expression(as_arithmetic(node.size, node.span))
        if isinstance(node, ir.Const | ir.Var) or not self.is_static(node):
            return super().expression(node)
        of = node.type.of if isinstance(node.type, Option) else node.type
        code, elem = self.computed(node), of.elem if isinstance(of, Tile) else Prim.BOOL
        is_index = elem is Prim.USIZE and of is node.type
        return Value(code, elem, constant=True, narrow=self.interval(code) if is_index else False)

    def bind(self, symbol: Symbol, value: Value) -> None:
        if value.narrow and not value.constant:
            name = self.names[symbol]
            self.outline.add(f"{name} = {call(f'{OUTLINE}.hold', self._taken(value))}")
            value = replace(value, narrow=self.interval(Code(name), held=True))
        super().bind(symbol, value)

    def statement(self, node: ir.Stmt) -> None:
        super().statement(node)
        self.flush()

    def dividend(self, value: Value, code: Code) -> Code:
        """The launch decides where it can, or `offsets % N` would lose its vector accesses."""
        if not value.narrow:
            return call("tg.hide_contiguity", code)
        bit = 1 << next(self._dividends)
        self.outline.add(call(f"{OUTLINE}.divide", self._interval_of(value), bit))
        return call("tg.hide_contiguity", code, f"{NEGATIVE} & {bit}")

    def where(self, condition: Value, then: Value, otherwise: Value) -> Value:
        chosen = super().where(condition, then, otherwise)
        if not chosen.narrow:
            return chosen
        # The base class takes a choice for a maximum, which has another interval.
        del self._unheld[chosen.narrow]
        return replace(chosen, narrow=self._narrow("or", [then, otherwise]))

    @contextmanager
    def counting(self, over: ir.Range, **options: object) -> Iterator[None]:
        name = self.names[over.symbol]
        start, stop = self.expression(over.start), self.expression(over.stop)
        step = self.expression(over.step) if over.step else self.literal(1, start.elem)
        if step.constant and not step.number:
            self.require(infix(step.code, "!=", literal(0)), over, literal("the step of a range is 0"))
        if isinstance(over, ir.Hinted) and over.static:
            self.flush()
            values = call("range", start.code, stop.code, step.code)
            self.variables[over.symbol] = Value(Code(name), Prim.USIZE, constant=True)
            with self.lines.block(f"for {name} in tl.static_{values}"), self.outline.block(f"for {name} in {values}"):
                self.variables[over.symbol] = replace(self.variables[over.symbol], narrow=self.interval(Code(name)))
                yield
            return
        hints = over.options if isinstance(over, ir.Hinted) else ()
        options = {str(hint.keyword): self.static(hint.value) for hint in hints if isinstance(hint.value, ir.Expr)}
        narrow = all(value.narrow for value in (start, stop, step))
        bounds = [self._taken(value) for value in (start, stop, step) if narrow]
        if narrow and over.inclusive:
            bounds[1] = infix(bounds[1], "+", literal(1))
        self.flush()
        hold = self.tensor if narrow else self.exact
        if step.constant and start.elem is Prim.USIZE and not (over.reverse or over.inclusive):
            first = start if start.number == 0 else hold(start)
            steps = [] if step.number == 1 else [step.code]
            header = call("tl.range", first.code, hold(stop).code, *steps, **options)
            turn, counter = name, None
        else:
            # Triton's loops count in signed integers, in a direction that is known when they are compiled.
            first, step = self._copied(hold(start), "first"), self._copied(hold(step), "step")
            turns = self._turns(over, first, hold(stop), step)
            turn, header = self.names.fresh("turn"), call("tl.range", turns.code, **options)
            done = Code(f"({turns.code} - 1 - {turn})" if over.reverse else turn).method("to", self.held_type(first))
            counter = f"{name} = {first.code} + {done} * {step.code}"
        image = f"with {call(f'{OUTLINE}.loop', *bounds)}" + (f" as {name}" if narrow else "")
        with self.lines.block(f"for {turn} in {header}"), self.outline.block(image), self.perhaps():
            if counter:
                self.lines.add(counter)
            number = self.interval(Code(name), held=True) if narrow else False
            self.variables[over.symbol] = Value(Code(name), start.elem, narrow=number)
            yield

    def _unary(self, op: str, value: Value) -> Value:
        result = super()._unary(op, value)
        if not result.narrow:
            return result
        return replace(result, narrow=self._narrow("-", [self.literal(0), value]))

    def _divisor(self, value: Value, node: ir.Node) -> Value:
        if not value.constant or value.number or value.elem is not Prim.USIZE or not self.is_reached:
            return super()._divisor(value, node)
        self.require(infix(value.code, "!=", literal(0)), node, literal("division by zero"))
        return value

    def _narrow(self, op: str, values: list[Value], node: ir.Node | None = None) -> int:
        ring = op in ("+", "-", "*")
        if not all(value.narrow for value in values) or not (ring or op in ("/", "%", "cdiv", "min", "max", "or")):
            return False
        a, b = map(self._taken, values)
        return self.interval(infix(a, op, b) if ring else call(f"{OUTLINE}.apply", literal(op), a, b))

    def _taken(self, value: Value) -> Code:
        """The interval of `value`, for use in another. A constant is still noted: Triton needs it to fit."""
        if value.constant:
            return value.code
        self._unheld.pop(value.narrow, None)
        return self._interval_of(value)

    def _interval_of(self, value: Value) -> Code:
        return self._intervals[value.narrow - 1]
