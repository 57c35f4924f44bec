"""Early exits: a counted loop that `break` or `return` has left stops, instead of skipping each remaining turn.

Flat code has no jumps, only a flag that guards the loop's whole body, and Triton's `for` cannot end early.
"""

from dataclasses import replace

from tgc.codegen.schedule import nodes
from tgc.dsl import ir
from tgc.dsl.types import BOOL


def exit_early(kernel: ir.ParFor) -> ir.ParFor:
    def rule(node: ir.Node) -> ir.Node:
        match node:
            case ir.ParFor() | ir.For() | ir.While():
                return replace(node, body=_with_exits(node.body))
            case ir.If():
                return replace(node, then=_with_exits(node.then), otherwise=_with_exits(node.otherwise))
        return node

    return ir.rewrite(kernel, rule)


def _with_exits(body: ir.Body) -> ir.Body:
    result: list[ir.Stmt] = []
    for statement in body:
        match statement:
            case ir.For(ir.Range(step=None) as over, (ir.If(ir.Unary("!", ir.Var()) as going, _, ()), *rest)) if (
                not going.axes and all(isinstance(each, nodes.Barrier) for each in rest)
            ):
                result += _until_left(over, going, statement.body)
            case _:
                result.append(statement)
    return tuple(result)


def _until_left(over: ir.Range, going: ir.Expr, body: ir.Body) -> ir.Body:
    """What remains of the range lies between `low` and `high`, so neither can overflow."""
    span, of = over.span, over.stop.type
    low, high = (ir.Var(over.symbol.fresh(f"{over.symbol.name}_{end}"), type=of, span=span) for end in ("low", "high"))
    one = ir.Const(1, type=of, span=span)
    turn: ir.Body
    if over.reverse:
        turn = ir.Assign(high.symbol, nodes.binary(high, "-", one), span=span), ir.Let(over.symbol, high, span=span)
    else:
        turn = ir.Let(over.symbol, low, span=span), ir.Assign(low.symbol, nodes.binary(low, "+", one), span=span)
    remains = nodes.binary(going, "&", ir.Binary("<", low, high, type=BOOL, span=span))
    ends = ir.Let(low.symbol, over.start, True, span=span), ir.Let(high.symbol, over.stop, True, span=span)
    return *ends, ir.While(remains, (*turn, *body), span=span)
