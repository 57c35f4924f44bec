"""What a function's signature guarantees about its dimensions, in the terms of one kernel's indices."""

from collections.abc import Iterator

from tgc.dsl import ir
from tgc.dsl.core.dims import dim
from tgc.dsl.core.prover import Claim, Facts
from tgc.dsl.core.types import USIZE
from tgc.dsl.safety.indices import Indices


def signature_facts(function: ir.Function, indices: Indices) -> Facts:
    sizes = (ir.GenericKind.DIMENSION, ir.GenericKind.PACK)
    facts = Facts()
    for generic in function.generics:
        if generic.kind in sizes:
            facts = facts.assume(Claim(dim(generic.symbol), ">=", dim(0)))
    for fact in function.facts:
        for claim in _claims(fact.condition, indices):
            if not claim.symbols() & indices.changing:
                facts = facts.assume(claim)
    return facts


def _claims(condition: ir.Expr, indices: Indices) -> Iterator[Claim]:
    match condition:
        case ir.Binary("&", left, right):
            yield from _claims(left, indices)
            yield from _claims(right, indices)
        case ir.Binary("==" | "!=" | "<" | "<=" | ">" | ">=" as relation, left, right) if left.type == USIZE:
            first, second = indices.uniform(left), indices.uniform(right)
            if first and second:
                yield Claim(first, relation, second)
