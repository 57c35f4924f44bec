"""Forwarding: a read of what the program has just stored takes the stored value, and needs no barrier."""

from dataclasses import replace

from tgc.codegen.schedule import notes
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build


def forward_stores(kernel: ir.ParFor) -> ir.ParFor:
    written = {analysis.tensor_of(store.access) for store in ir.find(kernel, ir.Store)}
    # Several lanes of a scatter may hit one element, and then all read the winner's value.
    if written.isdisjoint(analysis.tensor_of(x.access) for x in ir.find(kernel, ir.Load)) or ir.contains(
        kernel, ir.Unsafe
    ):
        return kernel
    changing = analysis.assigned(kernel) | written

    def forwarded(body: ir.Body) -> ir.Body:
        done, rest = list[ir.Stmt](), list(body)
        while rest:
            statement = ir.map_bodies(rest.pop(0), forwarded)
            if isinstance(statement, ir.Store) and _is_steady(statement.access, changing):
                lets: list[ir.Stmt] = []
                name = Symbol(f"{analysis.tensor_of(statement.access).name}_stored", statement.span)
                value = build.spill(name, statement.value, lets)
                if (later := _taking(rest, statement.access, value)) != rest:
                    notes.applied("forward", statement, "later reads take the stored value from registers")
                    done += lets
                    statement, rest = replace(statement, value=value), later
            done.append(statement)
        return tuple(done)

    return replace(kernel, body=forwarded(kernel.body))


def _is_steady(access: ir.Access, changing: set[Symbol]) -> bool:
    """Whether it means the same elements wherever it stands, and cannot stray."""
    return all(each.proven for each in access.subscripts) and changing.isdisjoint(analysis.read(access.subscripts))


def _taking(statements: list[ir.Stmt], access: ir.Access, value: ir.Expr) -> list[ir.Stmt]:
    """With `value` for the reads of `access`, up to the next write to its tensor."""

    def taken(node: ir.Node) -> ir.Node:
        return build.broadcast(value, node.axes) if isinstance(node, ir.Load) and node.access == access else node

    result: list[ir.Stmt] = []
    for at, statement in enumerate(statements):
        writes = any(analysis.tensor_of(x.access) is analysis.tensor_of(access) for x in analysis.writes(statement))
        # A store reads before it writes.
        if not writes or isinstance(statement, ir.Store):
            statement = ir.rewrite(statement, taken)
        result.append(statement)
        if writes:
            return [*result, *statements[at + 1 :]]
    return result
