"""The values of a function's or an alias's generics at one use, and their substitution into types and defaults."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker.sizes import size_value
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Axis, Substitution
from tgc.grammar import Span


class Instance(Substitution):
    def __init__(self) -> None:
        super().__init__()
        self.pack_sources: dict[Symbol, Symbol] = {}
        """The parameter from whose argument each pack was taken."""
        self.values: dict[Symbol, ir.Expr] = {}
        """The argument of each generic that has one so far, and of each parameter."""
        self.origins: dict[Symbol, Span] = {}
        """What settled each generic."""

    def set(self, symbol: Symbol, value: ir.Expr) -> None:
        self.values[symbol] = value
        self.origins[symbol] = value.span
        match value:
            case ir.TypeValue(elem):
                self.elems[symbol] = elem
            case ir.Size(size):
                self.sizes[symbol] = size
            case ir.Var(axis, type=Axis()):
                self.axes[symbol] = axis

    def default(self, value: ir.Expr, span: Span) -> ir.Expr:
        """A default, as the argument that it stands for at `span`."""

        def rule(node: ir.Node) -> ir.Node:
            match node:
                case ir.Var(symbol):
                    return self.values[symbol]
                case ir.Size(size):
                    return size_value(size.substitute(self.sizes), span)
                case ir.TypeValue(elem):
                    return replace(node, of=self.elem(elem), span=span)
                case ir.Expr():
                    return replace(node, type=self.type(node.type), span=span)
            return node

        return ir.rewrite(value, rule)
