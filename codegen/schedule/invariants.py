"""A read that is the same in every turn of a loop is made once, before it.

Triton does that only where the loop writes nothing, and never for TMA.
"""

from collections.abc import Iterator
from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.reads import certain
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build


def hoist_reads(kernel: ir.ParFor) -> ir.ParFor:
    written = {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
    body: list[ir.Stmt] = []
    for statement in kernel.body:
        body += _hoisted(statement, kernel, written) if isinstance(statement, ir.For) else [statement]
    return replace(kernel, body=tuple(body))


def _hoisted(loop: ir.For, kernel: ir.ParFor, written: set[Symbol]) -> list[ir.Stmt]:
    # Beside a product, registers are scarce, and only a matrix has a place in shared memory.
    least = 2 if ir.contains(loop, ir.Dot) else 0
    lets: list[ir.Stmt] = []
    known: dict[ir.Node, ir.Node] = {}
    for read in _in_each_turn(loop):
        tensor = analysis.tensor_of(read.access)
        is_plain = not read.fill and tensor not in written and len(read.axes) >= least
        # Its indices are then parallel variables, `whole` axes and numbers, which fit even if the loop has no turn.
        if is_plain and read not in known and facts.fits_everywhere(read.access, kernel):
            notes.applied("hoist", read, f"`{tensor.name}` is read once, before the loop")
            known[read] = build.spill(Symbol(f"{tensor.name}_held", read.span), read, lets)
    if not known:
        return [loop]
    return [*lets, ir.rewrite(loop, lambda node: known.get(node, node) if isinstance(node, ir.Load) else node)]


def _in_each_turn(loop: ir.For) -> Iterator[ir.Load]:
    for statement in loop.body:
        if isinstance(statement, ir.For):
            yield from _in_each_turn(statement)
        elif not isinstance(statement, ir.While):
            yield from (read for read in certain(statement) if isinstance(read, ir.Load))
