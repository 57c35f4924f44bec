"""Which gradients a call needs, and the tensors that hold them."""

from dataclasses import dataclass, field, replace
from functools import reduce

from tgc.dsl import ir
from tgc.dsl.core.elements import FP8, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, Borrow, Tensor, unwrapped
from tgc.dsl.ir import build

Wanted = frozenset[Symbol]
"""Parameters. A gradient is needed if that of any of them is."""


@dataclass(slots=True)
class Needs:
    wrt: dict[Symbol, ir.Var]
    sources: dict[Symbol, Wanted]
    """For each active tensor, the parameters that it varies with."""
    params: frozenset[Symbol]
    layouts: dict[Symbol, ir.Var] = field(default_factory=dict)
    """The parameters and their views. A gradient that is laid out as they are needs no copy by autograd."""
    contiguous: dict[Symbol, int] = field(default_factory=dict)
    """For a permuted view, the place that the last dimension of its tensor has."""

    def of(self, root: object) -> Wanted:
        return frozenset().union(*(self.sources.get(each.symbol, ()) for each in ir.find(root, ir.Var)))

    def test(self, wanted: Wanted) -> ir.Expr | None:
        """None if it always holds: the backward function runs only when some gradient is needed."""
        if wanted >= self.wrt.keys():
            return None
        asked = [each for symbol, each in self.wrt.items() if symbol in wanted]
        tests: list[ir.Expr] = [ir.TensorQuery("needs_grad", each, type=BOOL, span=each.span) for each in asked]
        span = next(iter(self.wrt.values())).span
        return reduce(lambda a, b: build.binary(a, "|", b), tests) if tests else build.boolean(False, span)

    def layout(self, tensor: ir.Var) -> ir.Var | None:
        return self.layouts.get(tensor.symbol)


def gradient_of(tensor: ir.Expr, name: str | None = None) -> ir.Var:
    """A new variable for its gradient. That of an fp8 tensor is an f32."""
    of = unwrapped(tensor.type)
    assert isinstance(of, Tensor)
    name = name or (f"d_{tensor.symbol.name}" if isinstance(tensor, ir.Var) else "gradient")
    type = replace(of, elem=Prim.F32 if possible(of.elem) & FP8 else of.elem, borrow=Borrow.OWNED)
    return ir.Var(Symbol(name, tensor.span), type=type, span=tensor.span)


def allocation(tensor: ir.Var, is_zeroed: bool, like: ir.Var | None, test: ir.Expr | None) -> ir.Let:
    """Nothing is spent on zeros unless `test` holds."""
    span = tensor.span
    value: ir.Expr = ir.Allocate(None, like, type=tensor.type, span=span)
    if is_zeroed:
        zeros = ir.Allocate(build.zero(tensor.elem, span), like, type=tensor.type, span=span)
        value = ir.IfValue(test, zeros, value, type=tensor.type, span=span) if test else zeros
    return ir.Let(tensor.symbol, value, mutable=True, span=span)
