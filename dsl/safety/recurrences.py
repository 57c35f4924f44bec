"""Tells a read of what an earlier turn of a loop wrote from a read of what nothing wrote.

`h[t] = h.get([t - 1], 0.0) + x[t]` fills an `empty` tensor properly, though its read stands before its only write.
"""

from collections.abc import Callable, Iterable

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis
from tgc.dsl.safety.accesses import Scope


def may_follow_a_write(
    read: ir.Access | None,
    scopes: tuple[Scope, ...],
    writes_in: Callable[[ir.Stmt], Iterable[ir.Access | None]],
) -> bool:
    """Whether a loop around the read writes its tensor, and its first turn may skip the read or aim it elsewhere."""
    for depth, loop in enumerate(scopes):
        if not isinstance(loop, ir.For | ir.While) or not (writes := list(writes_in(loop))):
            continue
        changing = _changing(loop)
        if any(_mentions(_control(scope), changing) for scope in scopes[depth + 1 :]):
            return True
        if read and read not in writes and _mentions(read.subscripts, changing):
            return True
    return False


def _changing(loop: ir.For | ir.While) -> set[Symbol]:
    """The variables that differ from turn to turn."""
    changing = analysis.assigned(loop.body) | ({loop.over.symbol} if isinstance(loop, ir.For) else set())
    for let in ir.find(loop.body, ir.Let):
        if _mentions(let.value, changing):
            changing.add(let.symbol)
    return changing


def _control(scope: Scope) -> ir.Node | None:
    if isinstance(scope, ir.Unsafe):
        return None
    return scope.over if isinstance(scope, ir.For) else scope.condition


def _mentions(root: object, symbols: set[Symbol]) -> bool:
    axes = {node.axis for node in ir.walk(root) if isinstance(node, ir.Positions | ir.AxisQuery)}
    return bool((analysis.read(root) | axes) & symbols)
