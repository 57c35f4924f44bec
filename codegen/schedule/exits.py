"""Early exits: a counted loop that `break` or `return` has left stops, instead of skipping each remaining turn.

Flat code has no jumps, only a flag that guards the loop's whole body, and Triton's `for` cannot end early.
"""

from tgc.dsl import ir
from tgc.dsl.core.types import BOOL
from tgc.dsl.ir import build


def exit_early(kernel: ir.ParFor) -> ir.ParFor:
    return ir.splice(kernel, _with_exit)


def _with_exit(statement: ir.Stmt) -> ir.Body:
    match statement:
        case ir.For(ir.Range(step=None) as over, (ir.If(ir.Unary("!", ir.Var()) as going, _, ()), *rest)) if (
            not going.axes and all(isinstance(each, ir.Barrier) for each in rest)
        ):
            return _until_left(over, going, statement.body)
    return (statement,)


def _until_left(over: ir.Range, going: ir.Expr, body: ir.Body) -> ir.Body:
    """What remains of the range lies between `low` and `high`, so neither can overflow before the last turn."""
    span, of = over.span, over.stop.type
    low, high = (ir.Var(over.symbol.fresh(f"{over.symbol.name}_{end}"), type=of, span=span) for end in ("low", "high"))
    one = ir.Const(1, type=of, span=span)
    end = high if over.reverse else low
    take = ir.Let(over.symbol, end, span=span)
    advance = ir.Assign(end.symbol, build.binary(end, "-" if over.reverse else "+", one), span=span)
    ends = ir.Let(low.symbol, over.start, True, span=span), ir.Let(high.symbol, over.stop, True, span=span)
    apart = build.binary(low, "<", high)
    if not over.inclusive:
        turn = (advance, take) if over.reverse else (take, advance)
        return *ends, ir.While(build.binary(going, "&", apart), (*turn, *body), span=span)
    more = ir.Var(over.symbol.fresh(f"{over.symbol.name}_more"), type=BOOL, span=span)
    first = ir.Let(more.symbol, build.binary(low, "<=", high), True, span=span)
    body = ir.Assign(more.symbol, apart, span=span), take, advance, *body
    return *ends, first, ir.While(build.binary(going, "&", more), body, span=span)
