"""The one value that a variable of flat code has wherever it is read, if it has one."""

from functools import cached_property

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis


class Definitions:
    """Of the variables that `root` binds. It sees through `let mut keep = a; if local { keep = keep & b; }` too."""

    def __init__(self, root: ir.Node) -> None:
        self._root, self._changing = root, analysis.assigned(root)
        self._values = {let.symbol: let.value for let in ir.find(root, ir.Let) if let.symbol not in self._changing}

    def is_settled(self, symbol: Symbol) -> bool:
        """Whether nothing reads it before its last assignment, but its own assignments."""
        if symbol not in self._changing:
            return True
        statements = self._making(symbol)
        own = [assign.value for assign in ir.find(statements, ir.Assign) if assign.symbol is symbol]
        return bool(statements) and _reads(statements, symbol) == _reads(own, symbol)

    def of(self, symbol: Symbol) -> ir.Expr | None:
        """It may name variables that stand for earlier values, which exist only here."""
        if symbol in self._changing and symbol not in self._values and self.is_settled(symbol):
            first, *rest = self._making(symbol)
            if value := self._after(tuple(rest), symbol, first.value if isinstance(first, ir.Let) else None):
                self._values[symbol] = value
        return self._values.get(symbol)

    def is_made_up(self, symbol: Symbol) -> bool:
        """Whether it is one of those for an earlier value."""
        return symbol in self._values and symbol not in self._bound

    @cached_property
    def _bound(self) -> set[Symbol]:
        return analysis.bound(self._root)

    @cached_property
    def _homes(self) -> dict[Symbol, ir.Body]:
        bodies = [body for node in ir.walk(self._root) for body in ir.bodies(node).values()]
        return {
            statement.symbol: body[at:]
            for body in bodies
            for at, statement in enumerate(body)
            if isinstance(statement, ir.Let | ir.Declare) and statement.symbol in self._changing
        }

    def _making(self, symbol: Symbol) -> ir.Body:
        """The statements from its binding to its last assignment."""
        home = self._homes.get(symbol, ())
        return home[: max((at + 1 for at, each in enumerate(home) if symbol in analysis.assigned(each)), default=0)]

    def _after(self, body: ir.Body, symbol: Symbol, value: ir.Expr | None) -> ir.Expr | None:
        for statement in body:
            match statement:
                case ir.Assign(own, new) if own is symbol:
                    if value is None and _reads(new, symbol):
                        return None
                    value = new if value is None else self._with_earlier(new, symbol, value)
                case ir.If(condition, then, otherwise) if symbol in analysis.assigned(statement):
                    a, b = self._after(then, symbol, value), self._after(otherwise, symbol, value)
                    if not (a and b and isinstance(a.type, Tile)):
                        return None
                    value = ir.Select(condition, a, b, type=a.type, span=statement.span)
                case _ if symbol in analysis.assigned(statement):
                    return None
        return value

    def _with_earlier(self, new: ir.Expr, symbol: Symbol, value: ir.Expr) -> ir.Expr:
        earlier = ir.Var(symbol.fresh(), type=value.type, span=value.span)
        self._values[earlier.symbol] = value
        return ir.rewrite(new, lambda node: earlier if isinstance(node, ir.Var) and node.symbol is symbol else node)


def _reads(root: object, symbol: Symbol) -> int:
    return sum(var.symbol is symbol for var in ir.find(root, ir.Var))
