"""What the host code around a statement knows of dimensions."""

from dataclasses import dataclass, field, replace

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.prover import Claim, Facts
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Tensor, Type, unwrapped
from tgc.dsl.ir.evaluate import as_dim

_LARGEST_FACTOR = 2**24
_MOST_TERMS = 8


@dataclass(frozen=True, slots=True)
class Sizes:
    """Assumes that no host variable changes. `lets` has the variables that are computed from other dimensions."""

    facts: Facts
    lets: dict[Symbol, Dim] = field(default_factory=dict)

    @staticmethod
    def of_signature(function: ir.Function) -> "Sizes":
        facts = Facts()
        for generic in function.generics:
            if generic.kind in (ir.GenericKind.DIMENSION, ir.GenericKind.PACK):
                facts = facts.assume(Claim(dim(generic.symbol), ">=", dim(0)))
        sizes = Sizes(facts)
        for param in function.params:
            for extent in sizes.shape(param.type) if isinstance(param.type, Tensor) else ():
                sizes = replace(sizes, facts=sizes.facts.assume(Claim(extent, ">=", dim(0))))
        for fact in function.facts:
            sizes = sizes.after(fact)
        return sizes

    def of(self, symbol: Symbol) -> Dim:
        return self.lets.get(symbol) or dim(symbol)

    def resolved(self, size: Dim) -> Dim:
        return size.substitute(self.lets)

    def shape(self, type: Type) -> list[Dim]:
        tensor = unwrapped(type)
        assert isinstance(tensor, Tensor)
        return [self.resolved(extent.size) for extent in tensor.shape or ()]

    def value(self, node: ir.Expr) -> Dim | None:
        """The dimension that a host value is, unless its arithmetic is of the kind that wraps."""
        size = as_dim(node, self.of)
        is_tame = size and all(abs(factor) <= _LARGEST_FACTOR for _, factor in size.terms)
        return self.resolved(size) if size and is_tame else None

    def after(self, statement: ir.Stmt) -> "Sizes":
        match statement:
            case ir.Let(symbol, value, False) if value.type == USIZE and (size := self.value(value)):
                return replace(self, facts=self._with_products(size), lets={**self.lets, symbol: size})
            case ir.Assert(condition):
                return self._assuming(condition)
        return self

    def _with_products(self, size: Dim) -> Facts:
        """Once a product of sums is written out, the prover no longer sees that it is not negative."""
        facts, total = self.facts, dim(1)
        for each in (size, *reversed(self.lets.values())):
            if len(each.terms) == 2 and len(total.terms) < _MOST_TERMS and facts.proves(Claim(each, ">=", dim(0))):
                total *= each
                facts = facts.assume(Claim(total, ">=", dim(0)))
        return facts

    def _assuming(self, condition: ir.Expr) -> "Sizes":
        match condition:
            case ir.Binary("&", left, right):
                return self._assuming(left)._assuming(right)
            case ir.Binary("==" | "!=" | "<" | "<=" | ">" | ">=" as relation, left, right):
                if (first := self.value(left)) and (second := self.value(right)):
                    return replace(self, facts=self.facts.assume(Claim(first, relation, second)))
        return self

    def are_equal(self, left: Dim | None, right: Dim | None) -> bool:
        return bool(left and right and (left == right or self.facts.proves(Claim(left, "==", right))))
