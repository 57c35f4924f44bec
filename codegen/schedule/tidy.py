"""Removes what inlining and the other rewrites leave idle: copies, unused values, and branches with nothing to do."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, effects


def tidy(kernel: ir.ParFor) -> ir.ParFor:
    changing = analysis.assigned(kernel)
    return replace(kernel, body=_needed(_uncopied(kernel.body, changing, {}), set()))


def _uncopied(body: ir.Body, changing: set[Symbol], copies: dict[Symbol, ir.Var]) -> ir.Body:
    """Uses each variable in place of its copies, for as long as it keeps its value."""

    def original(node: ir.Node) -> ir.Node:
        match node:
            case ir.Var(symbol) if symbol in copies and copies[symbol].type == node.type:
                return copies[symbol]
            case ir.Broadcast(operand) if operand.type == node.type:
                return original(operand)
            case ir.Stmt():
                return node
        return ir.map_children(node, original)

    def forget(symbols: set[Symbol]) -> None:
        for copy in [copy for copy, source in copies.items() if source.symbol in symbols]:
            del copies[copy]

    result = []
    for statement in body:
        if isinstance(statement, ir.Peeled):
            forget(analysis.assigned(statement))
            [loop] = _uncopied((statement.loop,), changing, dict(copies))
            statement = replace(statement, loop=loop)  # type: ignore[arg-type]
        elif ir.bodies(statement):
            forget(analysis.assigned(statement))
        statement = ir.map_children(statement, original)
        statement = ir.map_bodies(statement, lambda inner: _uncopied(inner, changing, dict(copies)))
        match statement:
            case ir.Let(symbol, ir.Var() as source) if symbol not in changing:
                copies[symbol] = source
            case ir.Assign(symbol):
                forget({symbol})
        result.append(statement)
    return tuple(result)


def _needed(body: ir.Body, read: set[Symbol]) -> ir.Body:
    """Goes backwards, and adds to `read` the variables that the kept statements use."""
    kept = []
    for statement in reversed(body):
        if isinstance(statement, ir.Peeled):
            statement = replace(statement, loop=_needed((statement.loop,), read)[0])  # type: ignore[arg-type]
        statement = ir.map_bodies(statement, lambda inner: _needed(inner, read))
        match statement:
            case ir.Assign(symbol, ir.Var(source)) if source is symbol:
                continue
            case ir.Let(symbol, value, mutable=False) if symbol not in read and _is_silent(value):
                continue
            case ir.If(condition, (), ()) if effects.is_pure(condition):
                continue
        own = [part for part in ir.children(statement) if not isinstance(part, ir.Stmt)]
        read.update(analysis.read(own))
        kept.append(statement)
    return tuple(reversed(kept))


def _is_silent(value: ir.Expr) -> bool:
    """Whether nothing can tell if it runs. A read whose index may stray has an error to report."""
    match value:
        case ir.Size():  # The host computes it.
            return True
        case ir.Cast(ir.Load() as read):
            return _is_silent(read)
        case ir.Load(access, fill=None) if all(each.proven for each in access.subscripts):
            return effects.is_pure([each.value for each in access.subscripts])
    return effects.is_pure(value)
