"""Gives a scalar that an `Option` chooses one definition, as in `window.unwrap_or(L)`.

Flat code assigns it in two arms. A variable that changes could not bound a loop of a kernel with roles.
"""

from collections import Counter

from tgc.dsl import ir
from tgc.dsl.flatten.hoisting import inlined
from tgc.dsl.ir import effects


def select_options(kernel: ir.ParFor) -> ir.ParFor:
    assignments = Counter(assign.symbol for assign in ir.find(kernel, ir.Assign))

    def visit(body: ir.Body) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for statement in (ir.map_bodies(each, visit) for each in body):
            declared = result[-1] if result else None
            if (
                isinstance(declared, ir.Declare)
                and assignments[declared.symbol] == 2
                and (value := _chosen(declared, statement))
            ):
                result[-1] = ir.Let(declared.symbol, value, span=statement.span)
            else:
                result.append(statement)
        return result

    return ir.map_bodies(kernel, visit) if ir.contains(kernel, ir.IsSome) else kernel


def _chosen(declared: ir.Declare, branch: ir.Stmt) -> ir.Select | None:
    if not isinstance(branch, ir.If) or not isinstance(branch.condition, ir.IsSome):
        return None
    then, otherwise = (_value(declared, arm) for arm in (branch.then, branch.otherwise))
    if not (then and otherwise):
        return None
    return ir.Select(branch.condition, then, otherwise, type=then.type, span=branch.span)


def _value(declared: ir.Declare, arm: ir.Body) -> ir.Expr | None:
    """What `arm` assigns, if that is a scalar and it does nothing else."""
    match arm:
        case [*steps, ir.Assign(symbol, value)] if symbol is declared.symbol and len(steps) < 4:
            lets = {step.symbol: step for step in steps if isinstance(step, ir.Let)}
            if len(lets) == len(steps) and effects.is_pure((steps, value)):
                value = inlined(value, lets)
                return None if any(node.axes for node in ir.find(value, ir.Expr)) else value
    return None
