"""Spells graph values as flat IR. Each is computed once, outside as many loops as it can be."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from tgc.dsl import ir
from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.graph import Kind, Recurrence, Value, Variable, label
from tgc.dsl.autodiff.indices import Indices
from tgc.dsl.autodiff.sizes import Sizes
from tgc.dsl.core import types
from tgc.dsl.core.elements import INT, Elem, acc, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import build


@dataclass(eq=False, slots=True)
class Scope:
    """The body of a kernel, a loop or a branch. `bound` has what it gives a meaning to: variables, and carries."""

    parent: "Scope | None" = None
    bound: dict[Variable | Symbol, Symbol] = field(default_factory=dict)
    is_branch: bool = False
    body: list[ir.Stmt] = field(default_factory=list)
    known: dict[Value, ir.Expr] = field(default_factory=dict)

    def chain(self) -> "list[Scope]":
        """From itself outwards."""
        return [self, *(self.parent.chain() if self.parent else ())]

    def visible(self, node: Value) -> "list[Scope]":
        """The scopes, from itself outwards, in which the variables of `node` mean what they do here."""
        chain = self.chain()
        needs = node.loops | node.carries
        return chain[: next((at for at, each in enumerate(chain) if not needs.isdisjoint(each.bound)), len(chain)) + 1]

    def find(self, node: Value) -> ir.Expr | None:
        return next((each.known[node] for each in self.visible(node) if node in each.known), None)

    def home(self, node: Value) -> "Scope":
        """Where `node` is to be computed. It leaves a branch only to leave a loop."""
        *inner, home = self.visible(node)
        while inner and inner[-1].is_branch:
            home = inner.pop()
        return home


class Speller:
    """`control` spells the nodes that need a loop or a branch, or gives None."""

    def __init__(self, indices: Indices, sizes: Sizes, control: Callable[[Value, Scope], ir.Expr | None]) -> None:
        self.indices, self.sizes, self.span, self._control = indices, sizes, indices.span, control
        self.named: set[Symbol] = set()
        """The variables that have a name from the source."""
        self.rows: Variable | None = None
        """An axis that stands in the left operand of each product."""

    def value(self, node: Value, scope: Scope) -> ir.Expr:
        if (known := scope.find(node)) is None:
            home = scope.home(node)
            known = self._control(node, home) or self._expression(node, home)
            if node.args and node.op != "index" and not isinstance(known, ir.Var | ir.Tuple):
                known = self.let(label(node), known, home)
                self.named |= {known.symbol} if node.name else set()
            home.known[node] = known
        return known

    def let(self, name: str, value: ir.Expr, scope: Scope, mutable: bool = False) -> ir.Var:
        scope.body.append(ir.Let(symbol := Symbol(name, self.span), value, mutable, span=self.span))
        return ir.Var(symbol, type=value.type, span=self.span)

    def symbol(self, variable: Variable, scope: Scope) -> Symbol:
        """A whole axis or a twin is declared when it is first named."""
        chain = scope.chain()
        home = next((each for each in chain if (variable.of or variable) in each.bound), chain[-1])
        if variable not in home.bound:
            assert variable.extent and not variable.is_loop
            symbol = home.bound[variable] = variable.symbol.fresh()
            if variable.of:
                home.body.append(ir.Twin(symbol, home.bound[variable.of], span=self.span))
            else:
                home.body.append(ir.Whole(symbol, variable.extent, span=self.span))
        return home.bound[variable]

    def tile(self, elem: Elem, axes: Iterable[Variable], scope: Scope) -> Tile:
        return Tile(elem, frozenset(self.symbol(axis, scope) for axis in sorted(axes)))

    def access(self, tensor: ir.Var, index: tuple[Value, ...], scope: Scope) -> ir.Access:
        subscripts = []
        for position, extent in zip(index, self.sizes.shape(tensor.type), strict=True):
            is_inside = position.op == "strip" or not self.indices.unproven(algebra.within(position, extent))
            is_idle_cast = position.op == "cast" and not is_inside and possible(position.args[0].elem) <= INT
            subscripts.append(
                ir.Subscript(self.value(position.args[0] if is_idle_cast else position, scope), is_inside)
            )
        return ir.Access(tensor, tuple(subscripts), span=self.span)

    def _expression(self, node: Value, scope: Scope) -> ir.Expr:
        detail, span = node.detail, self.span
        if node.op in ("load", "scan", "share"):
            return self._compound(node, scope)
        args = [] if node.op == "index" else [self.value(arg, scope) for arg in node.args]
        typed: dict[str, Any] = {"type": self.tile(node.elem, node.axes, scope), "span": span}

        def axis(variable: Variable) -> Symbol:
            return self.symbol(variable, scope)

        match node.op:
            case "const":
                return ir.Const(algebra.number_of(node), **typed)
            case "limit":
                return ir.Limit(detail, **typed)
            case "size":
                return build.usize(detail, span)
            case "host":
                return replace(detail, span=span)  # type: ignore[no-any-return]
            case "index":
                return (ir.Var if detail.kind is Kind.COUNTER else ir.Positions)(axis(detail), **typed)
            case "tile" | "strip":
                numbered = scope.chain()[-1].bound.get(detail) if node.op == "strip" else None
                return ir.AxisQuery("tile", numbered or axis(detail), type=USIZE, span=span)
            case "start":
                return ir.AxisQuery("start", axis(detail), type=USIZE, span=span)
            case "neg" | "not":
                return ir.Unary("-" if node.op == "neg" else "!", args[0], **typed)
            case "cast":
                return ir.Cast(args[0], **typed)
            case "bitcast":
                return ir.Bitcast(args[0], **typed)
            case "broadcast":
                return ir.Broadcast(args[0], **typed)
            case "apply":
                return ir.Apply(detail, tuple(args), **typed)
            case "select":
                return ir.Select(args[0], args[1], args[2], **typed)
            case "reduce":
                return ir.Reduce(detail[0], args[0], axis(detail[1]), **typed)
            case "dot":
                if self.rows in node.args[1].axes - node.args[0].axes:
                    args.reverse()
                return build.dot(args[0], args[1], map(axis, detail[0]), detail[1])
            case "cumsum":
                return ir.Cumsum(args[0], axis(detail[0]), detail[1], **typed)
            case "rename":
                return ir.Rename(args[0], axis(detail[0]), axis(detail[1]), **typed)
            case "at":
                return ir.At(args[0], axis(detail), args[1], **typed)
            case "argsort":
                return ir.Argsort(
                    args[0], axis(detail[0]), axis(detail[1]), detail[2] or build.boolean(False, span), **typed
                )
            case "gather":
                return ir.Gather(args[0], axis(detail), args[1], **typed)
            case "item":
                return ir.Field(args[0], detail, **typed)
        return ir.Binary(node.op, args[0], args[1], **typed)  # type: ignore[arg-type]

    def _compound(self, node: Value, scope: Scope) -> ir.Expr:
        if node.op == "load":
            access = self.access(node.detail, node.args, scope)
            fill = None if all(each.proven for each in access.subscripts) else build.zero(node.elem, self.span)
            return ir.Load(access, fill, type=self.tile(node.elem, node.axes, scope), span=self.span)
        if node.op == "scan":
            return self._scan(Recurrence.of(node), scope)
        (op, axis), (operand,) = node.detail, node.args
        hits = algebra.cast(algebra.binary("==", operand, algebra.reduction(op, operand, axis)), acc(node.elem))
        ties = algebra.apply("max", algebra.reduction("sum", hits, axis), algebra.const(1, hits.elem))
        return self.value(algebra.binary("/", hits.called("hits"), ties.called("ties")), scope)

    def _scan(self, parts: Recurrence, scope: Scope) -> ir.Expr:
        span, operands = self.span, tuple(self.value(each, scope) for each in parts.starts)
        inside, symbols = Scope(), [each.detail.symbol.fresh() for each in parts.carries]
        for symbol, each in zip(symbols, parts.carries, strict=True):
            inside.known[each] = ir.Var(symbol, type=Tile(each.elem), span=span)
        results = build.tuple_of([self.value(step, inside) for step in parts.steps], span)
        combine = ir.Block(tuple(inside.body), results, type=results.type, span=span)
        earlier, later = tuple(symbols[: len(operands)]), tuple(symbols[len(operands) :])
        type = types.Tuple(tuple(each.type for each in operands))
        axis = self.symbol(parts.variable, scope)
        return ir.Scan(operands, axis, earlier, later, combine, parts.reverse, type=type, span=span)
