"""Lowering of constants, variables and element-wise operations."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tgc.codegen.names import Names
from tgc.codegen.plan.nodes import Narrow, Order, ShiftedRead
from tgc.codegen.plan.values import LARGEST_LITERAL, NO_LARGER
from tgc.codegen.schedule import roundings
from tgc.codegen.text import Code, Lines, call, chain, infix, literal, place, prefix
from tgc.codegen.triton import numbers, spellings
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.dsl.core.elements import HALVES, INTEGRAL, UNSIGNED, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.grammar.diagnostics import InternalError

INDEX = Code("INDEX")
_LOGIC = {"&": "and", "|": "or", "^": "!="}


class Elementwise:
    """Lowers expressions to `Value`s. What must run first goes to `lines`."""

    def __init__(self, names: Names, variables: dict[Symbol, Value]) -> None:
        self.names = names
        self.variables = variables
        self.lines = Lines()
        self.guards: list[Value] = []
        """The conditions of the arms that enclose the code at hand, where both arms run."""
        self.checked = True
        self._counting: set[Elem] = {Prim.USIZE}
        """The types in which positions are held. See Note [Sums of positions]."""

    def expression(self, node: ir.Expr) -> Value:
        match node:
            case ir.Const(value):
                return self.literal(value, node.elem if isinstance(value, int | float) else Prim.BOOL)
            case ir.Limit(which):
                return Value(call("tg.lowest" if which == "MIN" else "tg.highest", self.type(node.elem)), node.elem)
            case ir.Var(symbol):
                return self.variable(symbol)
            case ir.TypeValue(of):
                return Value(self.type(of), Prim.BOOL, constant=True)
            case ir.IsSome(option):
                return Value(infix(self.expression(option).code, "is not", literal(None)), Prim.BOOL, constant=True)
            case ir.Unary(op, operand):
                return self._unary(op, self.expression(operand))
            case ir.Binary(op, left, right):
                return self.binary(self.expression(left), op, self.expression(right), node)
            case ir.Cast(operand):
                return self.cast(self.expression(operand), node.elem)
            case ir.Bitcast(operand):
                bits = self.exact(self.expression(operand))
                self._follow(bits, node.elem)
                return Value(bits.code.method("to", self.type(node.elem), "bitcast=True"), node.elem, bits.axes)
            case ir.Apply(roundings.OPAQUE, (operand,)):
                hidden = self.tensor(self.expression(operand))
                return hidden.spelt(call("tg.prevent_narrowing", hidden.code))
            case ir.Apply(name, args):
                return self._apply(name, [self.expression(arg) for arg in args], node)
        raise InternalError(f"no lowering for {type(node).__name__}")

    # What a subclass with axes refines

    def order(self, axes: Iterable[Symbol]) -> Order:
        return tuple(sorted(axes))

    def masks(self, axes: Iterable[Symbol]) -> list[Value]:
        """For each of `axes` that may have padding, which lanes are real."""
        return []

    def occupied(self, axes: Iterable[Symbol]) -> list[Value]:
        """For each of `axes` whose tile may be all padding, whether any lane is real."""
        return []

    def vary_together(self, left: Value, right: Value) -> bool:
        """Whether both are known to change along one axis."""
        return False

    def dividend(self, value: Value, code: Code) -> Code:
        """The `code` of positions that are divided by a scalar. It hides their contiguity if they may be negative."""
        return code if value.natural else call("tg.hide_contiguity", code)

    # Values

    def variable(self, symbol: Symbol) -> Value:
        return self.variables[symbol]

    def type(self, elem: Elem) -> Code:
        return numbers.type_code(elem, lambda symbol: self.variable(symbol).code.text)

    def held_type(self, value: Value) -> Code:
        return INDEX if value.narrow else self.type(value.elem)

    def literal(self, value: bool | int | float | str | None, elem: Elem = Prim.USIZE) -> Value:
        if not isinstance(value, int | float):
            return Value(literal(value), elem, constant=True)
        code, narrow = numbers.number_code(value, elem), elem == Prim.USIZE and abs(value) < LARGEST_LITERAL
        return Value(code, elem, constant=True, number=value, narrow=narrow, natural=value >= 0)

    def tensor(self, value: Value) -> Value:
        """`value`, with a type of its own."""
        if not value.constant:
            return value
        return Value(call("tg.const", value.code, self.held_type(value)), value.elem, narrow=value.narrow)

    def exact(self, value: Value) -> Value:
        """`value`, held in the full width of its element type."""
        if value.constant or not value.narrow:
            return self.tensor(replace(value, narrow=False))
        return replace(value, code=value.code.method("to", numbers.I64), narrow=False)

    def named(self, value: Value, wish: str) -> Value:
        """`value`, in a variable if it is more than a name or a constant."""
        if value.constant or value.code.text.isidentifier():
            return value
        name = self.names.fresh(wish)
        self.lines.add(f"{name} = {value.code}")
        return value.spelt(Code(name))

    def common_order(self, values: Sequence[Value]) -> Order:
        return self.order({axis for value in values for axis in value.axes})

    def conjunction(self, conditions: Sequence[Value], order: Order) -> Code | None:
        return chain("&", (condition.aligned(order) for condition in conditions)) if conditions else None

    @contextmanager
    def guarded(self, condition: Value) -> Iterator[None]:
        self.guards.append(condition)
        yield
        self.guards.pop()

    def check(self, function: str, value: Value, *args: object, of: ir.Node, what: str) -> None:
        """A check that raises on the CPU, for the lanes of the operation `of` that are real and chosen."""
        if self.checked:
            order = self.common_order([value, *self.guards])
            others = of.axes - set(order) if isinstance(of, ir.Expr | ir.Access) else ()
            active = self.conjunction([*self.guards, *self.masks(order), *self.occupied(others)], order)
            self.lines.add(call(f"tg.{function}", self.tensor(value).aligned(order), *args, active, literal(what)))

    # Operations

    def cast(self, value: Value, elem: Elem) -> Value:
        if value.elem == elem:
            return value
        self._follow(value, elem)
        code = numbers.conversion(self.tensor(value).code, value.elem, elem, self.type(elem))
        return Value(code, elem, value.axes)

    def _follow(self, value: Value, elem: Elem) -> None:
        if value.axes and value.elem in self._counting and possible(elem) & INTEGRAL:
            self._counting.add(elem)

    def binary(self, left: Value, op: str, right: Value, node: ir.Node) -> Value:
        elem, compares = left.elem, op in ir.COMPARISONS
        if left.constant and right.constant and possible(elem) <= (INTEGRAL | {Prim.BOOL} if compares else {Prim.BOOL}):
            return Value(infix(left.code, _LOGIC.get(op, op), right.code), Prim.BOOL, constant=True)
        if op in ("/", "%"):
            right = self._divisor(right, node)
        if op in ("<<", ">>"):
            right = self._shift_amount(right, elem, node)
        if isinstance(node, ShiftedRead) and elem == Prim.U16 and right.number is not None:
            return Value(call("tg.shift_right", left.code, right.code), elem, left.axes)
        narrow = not compares and self._narrow(op, [left, right], node)
        order, codes = self._operands([left, right], narrow=compares or bool(narrow))
        code = self._infix(left, op, right, codes, bool(narrow))
        if compares:
            return Value(code, Prim.BOOL, order)
        code = self._rounded(code, elem, is_sum=op in ("+", "-"))
        natural = bool(narrow) and op != "-" and left.natural and (op == "%" or right.natural)
        in_runs = left.in_runs or right.in_runs or (op == "%" and bool(order))
        return Value(code, elem, order, narrow=narrow, natural=natural, in_runs=in_runs)

    def _infix(self, left: Value, op: str, right: Value, codes: list[Code], narrow: bool) -> Code:
        """`left op right` on their lined-up `codes`, in a form that Triton and LLVM get right."""
        (a, b), elem = codes, left.elem
        if elem in self._counting and op in ("+", "-") and self.vary_together(left, right):
            return call("tg.add_positions" if op == "+" else "tg.subtract_positions", a, b)
        if elem in self._counting and op == "-" and right.axes:
            return infix(a, "+", call("tg.negated_positions", b))
        if self._misleads(left, op, right):
            a = call("tg.hide_contiguity", a)
        elif op in ("/", "%") and left.axes and elem in self._counting:
            a = self.dividend(left, a)
        # This may be `MIN / -1`.
        if op == "/" and not narrow and possible(elem) & (INTEGRAL - UNSIGNED) and right.number in (None, -1):
            return call("tg.divide", a, b)
        return numbers.operation(op, a, b, elem)

    def _misleads(self, left: Value, op: str, right: Value) -> bool:
        """Whether Triton would be wrong about the result. See Note [Sums of positions]."""
        if not left.axes or left.elem not in self._counting:
            return False
        if op in ("/", "%"):
            return bool(right.axes) or (op == "%" and left.in_runs)
        return op == "cdiv" or (op in ("<<", ">>") and not right.number)

    def where(self, condition: Value, then: Value, otherwise: Value) -> Value:
        narrow = self._narrow("max", [then, otherwise])
        if not narrow:
            then, otherwise = (arm if arm.constant else self.exact(arm) for arm in (then, otherwise))
        hold = self.exact if not narrow else self.tensor
        if not self._stands_bare(otherwise) or then.constant or possible(then.elem) & HALVES:
            otherwise = hold(otherwise)
        if not self._stands_bare(then) or possible(then.elem) & HALVES:
            then = hold(then)
        values = [self.tensor(condition), then, otherwise]
        order = self.common_order(values)
        code = call("tl.where", *(value.aligned(order) for value in values))
        return Value(code, then.elem, order, narrow=narrow, in_runs=bool(order))

    def _unary(self, op: str, value: Value) -> Value:
        if op == "!" and value.constant and value.elem == Prim.BOOL:
            return Value(prefix("not", value.code), Prim.BOOL, constant=True)
        if op == "!":
            return Value(prefix("~", self.exact(value).code), value.elem, value.axes)
        value = replace(self.tensor(value), natural=False)
        if value.axes and value.elem in self._counting and possible(value.elem) <= INTEGRAL:
            return value.spelt(call("tg.negated_positions", value.code))
        code = numbers.negation(numbers.widened(value.code, value.elem), value.elem)
        return value.spelt(self._rounded(code, value.elem))

    def _apply(self, name: str, args: list[Value], node: ir.Expr) -> Value:
        row = ELEMENTWISE[name]
        if name == "cdiv":
            args[1] = self._divisor(args[1], node)
        narrow = self._narrow(name, args)
        if args[0].elem != Prim.F32 or args[0].constant:
            args = [self.exact(arg) if not narrow else self.tensor(arg) for arg in args]
        if name == "fma":  # It rounds once, so halves are not widened.
            order = self.common_order(args)
            return Value(call(spellings.ELEMENTWISE[name], *(arg.aligned(order) for arg in args)), node.elem, order)
        order, codes = self._operands(args, bool(narrow))
        if name == "cdiv" and self._misleads(args[0], name, args[1]):
            codes[0] = call("tg.hide_contiguity", codes[0])
        code = call(spellings.ELEMENTWISE[name], *codes)
        if row.result == "same":
            code = self._rounded(code, node.elem)
        return Value(code, node.elem, order, narrow=narrow, in_runs=bool(order))

    def _rounded(self, code: Code, elem: Elem, is_sum: bool = False) -> Code:
        """The inverse of `numbers.widened`."""
        if not possible(elem) & HALVES:
            return code
        return call("tg.round_sum", code, self.type(elem)) if is_sum else code.method("to", self.type(elem))

    def _operands(self, values: list[Value], narrow: bool) -> tuple[Order, list[Code]]:
        """The operands lined up and widened. At least one has the type in which the operation must run."""
        hold = self.tensor if narrow else self.exact
        values = [value if self._stands_bare(value) or not value.constant else hold(value) for value in values]
        typed = [value for value in values if not value.constant and (narrow or not value.narrow)]
        if not typed:
            first = next((i for i, value in enumerate(values) if not value.constant), 0)
            values[first] = hold(values[first])
        order = self.common_order(values)
        return order, [v.code if v.constant else numbers.widened(v.aligned(order), v.elem) for v in values]

    def _stands_bare(self, value: Value) -> bool:
        return value.constant and (bool(value.narrow) or numbers.may_stand_bare(value.number, value.elem))

    def _narrow(self, op: str, values: list[Value], node: ir.Node | None = None) -> int:
        return (op in NO_LARGER or isinstance(node, Narrow)) and all(value.narrow for value in values)

    def _divisor(self, value: Value, node: ir.Node) -> Value:
        if value.number or not possible(value.elem) & INTEGRAL:
            return value
        value = self.named(value, "divisor")
        self.check("check_divisor", value, of=node, what=place(node.span))
        if value.constant and possible(value.elem) <= INTEGRAL:
            return value.spelt(infix(value.code, "or", literal(1)))
        value = self.tensor(value)
        return value.spelt(call("tg.nonzero", value.code))

    def _shift_amount(self, value: Value, shifted: Elem, node: ir.Node) -> Value:
        if value.number is not None and 0 <= value.number < min(prim.bits for prim in possible(shifted)):
            return self.literal(value.number, shifted)
        value = self.named(value, "amount")
        bits = self.type(shifted).then(".primitive_bitwidth")
        self.check("check_shift", value, bits, of=node, what=place(node.span))
        # To LLVM an oversized shift is no value at all, and would spoil each mask that is made from it.
        value = self.cast(value, shifted)
        return value.spelt(infix(value.code, "&", infix(bits, "-", literal(1))))
