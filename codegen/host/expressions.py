"""Host expressions as Python.

Scalars are Python numbers that always fit their type, and element types are torch dtypes.
"""

from collections.abc import Callable, Iterable

from tgc.codegen.names import Names
from tgc.codegen.plan.interface import Turns, unwrapped
from tgc.codegen.text import Code, call, chain, conditional, infix, literal, place, prefix, tuple_of
from tgc.dsl import ir
from tgc.dsl.core import elements
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.dsl.core.dims import Atom, Dim
from tgc.dsl.core.elements import FP8, REAL, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Extent, Tensor, Tile
from tgc.grammar.diagnostics import InternalError

DEVICE = "device"
_FALLIBLE = {"/": "divide", "%": "remainder", "cdiv": "cdiv"}
_LOGIC = {"&": "and", "|": "or", "^": "!="}


class HostExpressions:
    """Translates the expressions of one function."""

    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.names = Names(taken=[DEVICE, "check"])
        for generic in function.generics:
            if generic.kind is ir.GenericKind.PACK:
                self.names.bind(generic.symbol, lambda name: [f"{name}_shape"])
            else:
                self.names.bind(generic.symbol)
        for param in function.params:
            self.names.bind(param.symbol)

    def generic(self, generic: ir.Generic) -> str:
        """The variable in which a generic is passed. A pack comes as its sizes."""
        name = self.names[generic.symbol]
        return f"{name}_shape" if generic.kind is ir.GenericKind.PACK else name

    def expression(self, node: ir.Expr) -> Code:
        match node:
            case ir.Const(value):
                return self._constant(value, node)
            case ir.Limit(which):
                return call("scalars.lowest" if which == "MIN" else "scalars.highest", self.type(node.elem))
            case ir.Var(symbol):
                return Code(self.names[symbol])
            case ir.Pack(size):
                return Code(f"{self.size(size, node)}_shape")
            case ir.Size(size):
                may_wrap = size.constant is None and any(abs(coefficient) > 2**32 for _, coefficient in size.terms)
                return self._fitted(self.size(size, node), Prim.USIZE) if may_wrap else self.size(size, node)
            case ir.TypeValue(of):
                return self.type(of)
            case ir.Tuple(items):
                return tuple_of(self.each(items)) if items else literal(None)
            case ir.Field(of, position):
                return self.expression(of).then(f"[{position}]")
            case ir.IsSome(option):
                return infix(self.expression(option), "is not", literal(None))
            case ir.Broadcast(operand):
                return self.expression(operand)
            case ir.Select(condition, then, otherwise):
                return conditional(*self.each((condition, then, otherwise)))
            case ir.Unary() | ir.Binary() | ir.Cast() | ir.Bitcast() | ir.Apply():
                return self._arithmetic(node)
            case Turns(over):
                return call("rt.turns", *self.bounds(over), _where(node))
            case ir.DeviceQuery(query):
                return call(f"rt.{query}", DEVICE)
        return self._about_tensors(node)

    def each(self, nodes: Iterable[ir.Expr]) -> list[Code]:
        return [self.expression(node) for node in nodes]

    def bounds(self, over: ir.Range) -> tuple[Code, Code, Code]:
        """The arguments of Python's `range`."""
        start, stop = self.each((over.start, over.stop))
        stop = infix(stop, "+", literal(1)) if over.inclusive else stop
        return start, stop, self.expression(over.step) if over.step else literal(1)

    def type(self, elem: Elem) -> Code:
        match elem:
            case Prim():
                return Code(f"torch.{elem.torch}")
            case elements.TypeVar(symbol):
                return Code(self.names[symbol])
            case elements.Acc(of):
                return call("rt.acc_type", self.type(of))
            case elements.Promote(left, right):
                return call("rt.promote", self.type(left), self.type(right))

    def size(self, size: Dim, at: ir.Node) -> Code:
        """A dimension, computed exactly."""

        def factor(atom: Atom) -> Code:
            if isinstance(atom, Symbol):
                return Code(self.names[atom])
            operands = (self.size(atom.left, at), self.size(atom.right, at))
            if atom.operation in _FALLIBLE:
                return call(f"scalars.{_FALLIBLE[atom.operation]}", *operands, _where(at))
            return call(f"scalars.{atom.operation}", *operands)

        return polynomial(size, factor)

    def shape(self, shape: tuple[Extent, ...], at: ir.Node) -> Code:
        return tuple_of(f"*{self.size(e.size, at)}_shape" if e.pack else self.size(e.size, at) for e in shape)

    def _constant(self, value: bool | int | float | str | None, node: ir.Expr) -> Code:
        of = unwrapped(node.type)
        if isinstance(value, bool) or not isinstance(value, int | float) or not isinstance(of, Tile):
            return literal(value)
        kinds = possible(of.elem)
        if not kinds & (REAL | FP8):
            return literal(value)
        exact = kinds == {Prim.F64} or (kinds <= REAL and abs(value) <= 256 and float(value).is_integer())
        return literal(float(value)) if exact else self._fitted(literal(value), of.elem)

    def _fitted(self, code: Code, elem: Elem) -> Code:
        return call("scalars.fit", code, self.type(elem))

    def _arithmetic(self, node: ir.Unary | ir.Binary | ir.Cast | ir.Bitcast | ir.Apply) -> Code:
        match node:
            case ir.Unary("!", operand) if node.elem == Prim.BOOL:
                return prefix("not", self.expression(operand))
            case ir.Unary(op, operand):
                code = prefix("~" if op == "!" else op, self.expression(operand))
            case ir.Binary(op, left, right):
                a, b = self.each((left, right))
                if op in ir.COMPARISONS or node.elem == Prim.BOOL:
                    return infix(a, _LOGIC.get(op, op), b)
                if op in ("<<", ">>"):
                    name = "scalars.shift_left" if op == "<<" else "scalars.shift_right"
                    return call(name, a, b, self.type(node.elem), _where(node))
                code = call(f"scalars.{_FALLIBLE[op]}", a, b, _where(node)) if op in _FALLIBLE else infix(a, op, b)
            case ir.Cast(operand):
                return call("scalars.cast", self.expression(operand), self.type(node.elem))
            case ir.Bitcast(operand):
                return call("scalars.bitcast", self.expression(operand), self.type(operand.elem), self.type(node.elem))
            case ir.Apply(name, args):
                where = [_where(node)] if name in _FALLIBLE else []
                code = call(f"scalars.{name}", *self.each(args), *where)
                if name in ("min", "max", "clamp") or ELEMENTWISE[name].result != "same":
                    return code
        return self._fitted(code, node.elem)

    def _about_tensors(self, node: ir.Expr) -> Code:
        match node:
            case ir.Allocate():
                return self._allocation(node)
            case ir.View():
                return self._view(node)
            case ir.TensorQuery("numel", tensor):
                return self.expression(tensor).method("numel")
            case ir.TensorQuery("needs_grad", tensor):
                return call("rt.needs_grad", self.expression(tensor))
            case ir.TensorQuery(query, tensor, ir.Expr() as position):
                return call(f"rt.{query}_at", *self.each((tensor, position)), _where(node))
            case ir.PackShape(tensor, first, count):
                after = len(shape_of(tensor)) - first - count
                return self.expression(tensor).then(f".shape[{first or ''}:{-after or ''}]")
        raise InternalError(f"no host code for {type(node).__name__}")

    def _allocation(self, node: ir.Allocate) -> Code:
        dtype = self.type(node.elem)
        if node.like:
            code = call("rt.empty_like", self.expression(node.like), dtype, DEVICE)
        else:
            code = call("rt.empty", self.shape(shape_of(node), node), dtype, DEVICE)
        return call("rt.filled", code, self.expression(node.fill)) if node.fill else code

    def _view(self, node: ir.View) -> Code:
        tensor = self.expression(node.tensor)
        if node.op in ("contiguous", "clone"):
            return tensor.method(node.op)
        if node.op == "with_grad" and node.start:
            return call("rt.with_grad", tensor, self.expression(node.start))
        if node.op == "to":
            return call("rt.converted", tensor, self.type(node.elem))
        shape = self.shape(shape_of(node), node)
        if node.op == "reshape" and isinstance(node.type, Tensor) and node.type.borrow is Borrow.MUTABLE:
            return call("rt.reshape_in_place", tensor, shape, _where(node))
        if node.op not in ("permute", "narrow"):
            return call(f"rt.{node.op}", tensor, shape, _where(node))
        source = shape_of(node.tensor)
        pack = next((at for at, entry in enumerate(source) if entry.pack), None)
        if node.op == "permute":
            return call("rt.permute", tensor, tuple_of(node.dims), pack=pack)
        assert node.start is not None
        [at] = node.dims
        length = self.size(shape_of(node)[at].size, node)
        from_end = pack is not None and at > pack
        return tensor.method("narrow", at - len(source) * from_end, self.expression(node.start), length)


def polynomial(size: Dim, factor: Callable[[Atom], Code]) -> Code:
    total = None
    for monomial, coefficient in sorted(size.terms, key=lambda term: term[1] < 0):
        scale = coefficient if total is None else abs(coefficient)
        factors = [factor(atom) for atom in monomial]
        term = chain("*", factors if scale == 1 and factors else [literal(scale), *factors])
        total = term if total is None else infix(total, "-" if coefficient < 0 else "+", term)
    return total or literal(0)


def shape_of(tensor: ir.Expr) -> tuple[Extent, ...]:
    of = unwrapped(tensor.type)
    assert isinstance(of, Tensor)
    assert of.shape is not None
    return of.shape


def _where(node: ir.Node) -> Code:
    return literal(place(node.span))
