"""Lowering of constants. Their code is plain Python, so it means the same in a kernel and in its outline.

Note [Faults in constants]
A division of constants by zero, or a shift out of range, fails the launch if each program reaches it, or if Triton
needs the result for a size or an option. Any other is like the fault of a run-time value: it raises on the CPU when it
is reached, and gives some number on a GPU.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tgc.codegen.names import Names
from tgc.codegen.text import Code, Lines, call, conditional, infix, literal, place, prefix, tuple_of
from tgc.codegen.triton import spellings
from tgc.codegen.triton.control import Control
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem, Prim, TypeVar
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL
from tgc.dsl.ir.evaluate import as_arithmetic
from tgc.dsl.pointers.static import is_static
from tgc.grammar.diagnostics import InternalError

OUTLINE = "outline"
_LOGIC = {"&": "and", "|": "or", "^": "!="}


class Constants(Control):
    def __init__(self, names: Names, variables: dict[Symbol, Value]) -> None:
        super().__init__(names, variables)
        self.outline = Lines()
        """See Note [Outlines]."""
        self._tests: list[Code] = []
        """The conditions under which the constant at hand is evaluated."""
        self._doubts = 0
        """How many run-time branches and loops enclose the code at hand."""
        self._deferring = False

    @property
    def is_reached(self) -> bool:
        """Whether constants alone decide if the code at hand runs."""
        return not self._doubts and not self.guards

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """Around code that may not run."""
        self._doubts += 1
        yield
        self._doubts -= 1

    def computed(self, node: ir.Expr) -> Code:
        """A constant that serves as an ordinary value. See Note [Faults in constants]."""
        self._deferring = not self.is_reached
        code = self.static(node)
        self._deferring = False
        return code

    def is_static(self, node: ir.Expr) -> bool:
        return is_static(node, lambda symbol: self.variables[symbol].constant)

    def type(self, elem: Elem) -> Code:
        return self.variables[elem.symbol].code if isinstance(elem, TypeVar) else super().type(elem)

    def derive(self, node: ir.Derive, named: bool) -> None:
        """Triton lets a constant have a name only outside loops."""
        value = self.expression(node.value)
        if named and not value.code.text.isidentifier():
            name = self.names[node.symbol]
            self.lines.add(f"{name}: tl.constexpr = {value.code}")
            self.outline.add(f"{name} = {value.code}")
            value = value.spelt(Code(name))
        self.variables[node.symbol] = value

    def static(self, node: ir.Expr) -> Code:
        match node:
            case ir.Const(value):
                return literal(value, "tg")
            case ir.Size(size):
                return self.static(as_arithmetic(size, node.span))
            case ir.Unary(op, operand):
                return prefix("not" if node.type == BOOL else op.replace("!", "~"), self.static(operand))
            case ir.Binary(op, left, right) | ir.Apply(op, (left, right)):
                return self._operation(op, left, right, node)
            case ir.Intrinsic("choose"):
                test, then, otherwise = node.operands
                chosen = self.static(test)
                return conditional(chosen, self._under(chosen, then), self._under(prefix("not", chosen), otherwise))
            case ir.Intrinsic(function, args):
                return call(spellings.intrinsic(function), *map(self.static, node.operands)) if args else Code(function)
            case ir.IsSome(option) if not isinstance(option, ir.Var):
                return infix(self.static(option), "is not", literal(None))
            case ir.Var() | ir.TypeValue() | ir.IsSome():
                return Control.expression(self, node).code
        raise InternalError(f"{type(node).__name__} is no constant")

    def shape(self, sizes: Iterable[Dim], at: ir.Node) -> Code:
        return tuple_of(self.static(as_arithmetic(size, at.span)) for size in sizes)

    def require(self, condition: Code, at: ir.Node, *message: Code) -> None:
        for test in reversed(self._tests):
            condition = infix(prefix("not", test), "or", condition)
        self.outline.add(call(f"{OUTLINE}.require", condition, literal(place(at.span)), *message))

    def _under(self, test: Code, node: ir.Expr) -> Code:
        self._tests.append(test)
        code = self.static(node)
        self._tests.pop()
        return code

    def _operation(self, op: str, left: ir.Expr, right: ir.Expr, node: ir.Expr) -> Code:
        a, b = self.static(left), self.static(right)
        if op in ir.COMPARISONS or op in ("+", "-", "*", *_LOGIC):
            return infix(a, _LOGIC.get(op, op) if node.elem is Prim.BOOL else op, b)
        number = right.value if isinstance(right, ir.Const) else None
        if op in ("<<", ">>") and number not in range(64):
            if self._deferring:
                self._check_when_reached("check_shift", b, node, 64)
            else:
                self.require(Code(f"0 <= {b} < 64", 4), node, literal("a shift must be by 0 to 63 bits"))
        elif op in ("/", "%", "cdiv") and not number:
            if self._deferring:
                self._check_when_reached("check_divisor", b, node)
            else:
                self.require(infix(b, "!=", literal(0)), node, literal("division by zero"))
        return call("tg.folded", literal(op), a, b)

    def _check_when_reached(self, function: str, operand: Code, at: ir.Node, *args: object) -> None:
        for test in reversed(self._tests):
            operand = conditional(test, operand, literal(1))
        self.check(function, Value(operand, Prim.USIZE, constant=True), *args, of=at, what=place(at.span))
