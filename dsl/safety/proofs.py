"""Adds to a program what the proofs about digits need, and what they give. See Note [Digits].

They need launch checks that an index cannot wrap. They give the loops whose turns need no barrier between them.
"""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.ir import analysis, build
from tgc.dsl.safety.axes import Axes
from tgc.dsl.safety.digits import REACH
from tgc.dsl.safety.indices import Indices
from tgc.dsl.safety.races import Races
from tgc.grammar.source import Span


def record_proofs(program: ir.Program) -> ir.Program:
    return replace(program, functions={symbol: _recorded(function) for symbol, function in program.functions.items()})


def _recorded(function: ir.Function) -> ir.Function:
    written = {analysis.tensor_of(write.access) for write in analysis.writes(function.body)}
    accesses = (access for access in ir.find(function.body, ir.Access) if analysis.tensor_of(access) in written)
    if all(subscript.proven for access in accesses for subscript in access.subscripts):
        return function
    host = Indices(function)

    def rule(node: ir.Stmt) -> list[ir.Stmt]:
        if not isinstance(node, ir.ParFor):
            return [node]
        races = Races(function, node, Axes(node), host)
        races.find()
        apart = {loop.over.symbol: races.apart(loop) for loop in ir.find(node, ir.For)}
        node = ir.splice(node, lambda s: [replace(s, apart=apart[s.over.symbol]) if isinstance(s, ir.For) else s])
        return [*(_check(size, span) for size, span in races.reaches.items()), node]

    return ir.splice(function, rule)


def _check(size: Dim, span: Span) -> ir.Stmt:
    """A size that divides by zero belongs to a write that is never reached."""
    value = build.usize(size, span)
    message = (f"the digits of this index must fit 64 bits, but they reach `{size}`, which is ", value)
    check: ir.Stmt = ir.Assert(build.binary(value, "<=", build.usize(REACH - 1, span), span), message, span=span)
    for divisor in reversed(dict.fromkeys(size.divisors())):
        defined = build.binary(build.usize(divisor, span), "!=", build.usize(0, span), span)
        check = ir.If(defined, (check,), span=span)
    return check
