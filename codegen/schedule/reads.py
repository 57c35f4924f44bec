"""Reads once what the source reads twice. A sort is shared likewise, as by `sort` and `argsort` of one value."""

from collections import Counter
from collections.abc import Iterator

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build

_Read = ir.Load | ir.Argsort


def share_reads(kernel: ir.ParFor) -> ir.ParFor:
    reads = Counter(_reads(kernel))
    if max(reads.values(), default=0) < 2:
        return kernel
    changing = analysis.assigned(kernel) | {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
    repeated = {read for read, count in reads.items() if count > 1 and analysis.read(read).isdisjoint(changing)}

    def shared(body: ir.Body, known: dict[ir.Expr, ir.Var]) -> list[ir.Stmt]:
        """`known` has the reads that each path to `body` has made."""

        def reused(node: ir.Node) -> ir.Node:
            if isinstance(node, _Read | ir.Var) and node in known:
                return known[node]
            return node if isinstance(node, ir.Stmt | ir.Scan) else ir.map_children(node, reused)

        result: list[ir.Stmt] = []
        left = Counter(read for read in _reads(body) if read in repeated)
        for statement in body:
            match statement:
                case ir.Let(symbol, ir.Load() as read, mutable=False) if read in repeated and read not in known:
                    result.append(ir.Let(symbol, ir.map_children(read, reused), span=statement.span))
                    known[read] = ir.Var(symbol, type=read.type, span=read.span)
                    continue
                case ir.Let(symbol, ir.Load() as read, mutable=False) if read in known:
                    known[ir.Var(symbol, type=read.type, span=read.span)] = known[read]
            for made in () if isinstance(statement, ir.While) else certain(statement):
                if left[made] > 1 and made not in known:
                    known[made] = build.spill(Symbol(_name(made), made.span), ir.map_children(made, reused), result)
            result.append(ir.map_bodies(ir.map_children(statement, reused), lambda inner: shared(inner, dict(known))))
        return result

    return ir.map_bodies(kernel, lambda body: shared(body, {}))


def name_indices(kernel: ir.ParFor) -> ir.ParFor:
    """In `x[pages[i], m, k]`, the scalar is read ahead of its statement, so that TMA can copy the matrix."""

    def named(statement: ir.Stmt) -> list[ir.Stmt]:
        made = () if isinstance(statement, ir.While) else certain(statement)
        matrices = (read.access for read in made if isinstance(read, ir.Load) and len(read.access.axes) > 1)
        scalars = (each.value for access in matrices for each in access.subscripts if not each.value.axes)
        lets: list[ir.Stmt] = []
        loaded = dict.fromkeys(index for index in scalars if ir.contains(index, ir.Load))
        known = {index: build.spill(Symbol("index", index.span), index, lets) for index in loaded}

        def reused(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.Expr) and node in known:
                return known[node]
            return node if isinstance(node, ir.Stmt | ir.Scan) else ir.map_children(node, reused)

        return [*lets, ir.map_children(statement, reused)] if known else [statement]

    return ir.splice(kernel, named) if ir.contains(kernel, ir.Dot) else kernel


def _reads(root: object) -> Iterator[_Read]:
    return (node for node in ir.walk(root) if isinstance(node, _Read))


def _name(read: _Read) -> str:
    if isinstance(read, ir.Argsort):
        return "order"
    return f"{analysis.tensor_of(read.access).name}_{'tile' if read.axes else 'value'}"


def certain(node: ir.Node) -> Iterator[_Read]:
    """The reads that `node` itself makes whenever it runs, inner ones first."""
    for part in [node.condition] if isinstance(node, ir.Select) else ir.children(node):
        if not isinstance(part, ir.Stmt):
            yield from certain(part)
    if isinstance(node, _Read):
        yield node
