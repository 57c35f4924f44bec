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
    """What remains of the range lies between `low` and `high`, so neither can overflow before the last turn."""
    span, of = over.span, over.stop.type
    low, high = (ir.Var(over.symbol.fresh(f"{over.symbol.name}_{end}"), type=of, span=span) for end in ("low", "high"))
    one = ir.Const(1, type=of, span=span)
    end = high if over.reverse else low
    take = ir.Let(over.symbol, end, span=span)
    advance = ir.Assign(end.symbol, nodes.binary(end, "-" if over.reverse else "+", one), span=span)
    ends = ir.Let(low.symbol, over.start, True, span=span), ir.Let(high.symbol, over.stop, True, span=span)
    apart = ir.Binary("<", low, high, type=BOOL, span=span)
    if not over.inclusive:
        turn = (advance, take) if over.reverse else (take, advance)
        return *ends, ir.While(nodes.binary(going, "&", apart), (*turn, *body), span=span)
    more = ir.Var(over.symbol.fresh(f"{over.symbol.name}_more"), type=BOOL, span=span)
    first = ir.Let(more.symbol, replace(apart, op="<="), True, span=span)
    body = ir.Assign(more.symbol, apart, span=span), take, advance, *body
    return *ends, first, ir.While(nodes.binary(going, "&", more), body, span=span)
