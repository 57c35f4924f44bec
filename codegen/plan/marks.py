"""Which reads leave a mark when they stray, in place of NaN.

Note [Marks]
A float read that strays gives NaN. But a tile that goes to a `dot` is copied straight to shared memory, where a masked
lane can only be 0, and to choose NaN would send it through registers. So such a read sets a mark, and each write that
depends on the read turns to NaN where the mark is set. A mark keeps the axes along which the kernel mixes no values,
such as the rows of a gathered product. Along any other, one stray lane spoils the whole tile.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tgc.dsl import ir
from tgc.dsl.core.elements import FP8, REAL, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis
from tgc.dsl.ir.walk import children


@dataclass(frozen=True, slots=True, eq=False)
class MarkedRead:
    """For the index `at` of `load`."""

    load: ir.Load
    at: int
    axes: frozenset[Symbol]
    """Those of the index, and of the conditions around it."""
    dependents: frozenset[Symbol]
    """The variables that the read goes into."""
    home: ir.Body
    """The body of the innermost loop that holds the read and binds all those variables.

    The mark starts afresh there.
    """

    def reaches(self, value: ir.Expr) -> bool:
        return _reaches(self.load, self.dependents, value)


def marked_reads(kernel: ir.ParFor) -> Iterator[MarkedRead]:
    operands = [(dot.left, dot.right) for dot in ir.find(kernel, ir.Dot)]
    if not operands:
        return
    users: dict[Symbol | int, set[Symbol]] = defaultdict(set)
    for node in ir.walk(kernel):
        if isinstance(node, ir.Let | ir.Assign):
            for part in ir.walk(node.value):
                if isinstance(part, ir.Var | ir.Load):
                    users[part.symbol if isinstance(part, ir.Var) else id(part)].add(node.symbol)
    for load, guarded, bodies in _float_reads(kernel, frozenset(), (kernel.body,)):
        computed = [at for at, subscript in enumerate(load.access.subscripts) if not subscript.proven]
        if not computed:
            continue
        dependents, new = frozenset[Symbol](), users[id(load)]
        while new:
            dependents |= new
            new = {user for symbol in new for user in users[symbol]} - dependents
        if _reaches(load, dependents, operands):
            home = next(body for body in reversed(bodies) if dependents <= analysis.bound(body))
            for at in computed:
                yield MarkedRead(load, at, load.access.subscripts[at].value.axes | guarded, dependents, home)


def _reaches(load: ir.Load, dependents: frozenset[Symbol], root: object) -> bool:
    return any(node is load or (isinstance(node, ir.Var) and node.symbol in dependents) for node in ir.walk(root))


def _float_reads(
    node: ir.Node, guarded: frozenset[Symbol], bodies: tuple[ir.Body, ...]
) -> Iterator[tuple[ir.Load, frozenset[Symbol], tuple[ir.Body, ...]]]:
    """Each read of floats with no `fill`, with the axes of the conditions around it, and the bodies around it."""
    if isinstance(node, ir.Load) and not node.fill and possible(node.elem) & (REAL | FP8):
        yield node, guarded, bodies
    parts: list[tuple[object, frozenset[Symbol], tuple[ir.Body, ...]]] = [(node, guarded, bodies)]
    match node:
        case ir.If(condition, then, otherwise) | ir.Select(condition, then, otherwise):
            parts = [((condition,), guarded, bodies), ((then, otherwise), guarded | condition.axes, bodies)]
        case ir.For(head, body) | ir.While(head, body) | ir.Peeled(head, body):
            parts = [((head,), guarded, bodies), (body, guarded, (*bodies, body))]
    for part, axes, around in parts:
        for child in children(part):
            yield from _float_reads(child, axes, around)
