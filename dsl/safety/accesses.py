"""The accesses of a kernel, in the order of evaluation, each with what encloses it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis

Scope = ir.For | ir.While | ir.If | ir.Select | ir.Unsafe


@dataclass(frozen=True, slots=True)
class Use:
    access: ir.Access
    action: Literal["read", "write"] | ir.AtomicOp
    scopes: tuple[Scope, ...]
    """Outermost first."""

    @property
    def tensor(self) -> Symbol:
        return analysis.tensor_of(self.access)

    @property
    def writes(self) -> bool:
        return self.action != "read"


def uses(root: ir.Node | ir.Body, scopes: tuple[Scope, ...] = ()) -> Iterator[Use]:
    match root:
        case tuple():
            for statement in root:
                yield from uses(statement, scopes)
        case ir.If(test, then, otherwise) | ir.Select(test, then, otherwise):
            yield from uses(test, scopes)
            yield from uses(then, (*scopes, root))
            yield from uses(otherwise, (*scopes, root))
        case ir.For(header, body) | ir.While(header, body):
            yield from uses(header, scopes)
            yield from uses(body, (*scopes, root))
        case ir.Unsafe(body):
            yield from uses(body, (*scopes, root))
        case _:
            for operand in ir.operands(root):
                yield from uses(operand, scopes)
    match root:
        case ir.Load(access):
            yield Use(access, "read", scopes)
        case ir.Store(access):
            yield Use(access, "write", scopes)
        case ir.Atomic(op, access):
            yield Use(access, op, scopes)


def header_reads(kernel: ir.ParFor) -> Iterator[Use]:
    """What is read to find the iterations."""
    for header in kernel.over:
        yield from uses(header)
        if isinstance(header, ir.Segments | ir.Runs):
            yield Use(ir.Access(header.offsets, (), span=header.offsets.span), "read", ())
