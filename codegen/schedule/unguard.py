"""Takes reads that cannot stray out from under conditions on tiles, and small ones out of loops.

A guarded read has the axes of its conditions, so `n <= m && ids[m] == ids[n]` would read two matrices, by elements.
"""

from dataclasses import replace

from tgc.codegen.schedule import facts
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, build, effects


def unguard_reads(kernel: ir.ParFor) -> ir.ParFor:
    """Only where there is a product: any other kernel waits for memory, and gains from each read that it skips."""
    if not ir.contains(kernel, ir.Dot, ir.SoftmaxAdd):
        return kernel
    return ir.map_bodies(kernel, _Reads(kernel).unguarded)


class _Reads:
    def __init__(self, kernel: ir.ParFor) -> None:
        self._written = {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
        self._rows = {axis for made in ir.find(kernel, ir.NewSoftmax) for axis in made.type.rows}

    def unguarded(self, body: ir.Body) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for statement in body:
            if isinstance(statement, ir.For) and ir.contains(statement, ir.Dot, ir.SoftmaxAdd):
                result.append(self._hoisted(ir.map_bodies(statement, self.unguarded), result))
            elif ir.bodies(statement) and not (isinstance(statement, ir.If) and statement.condition.axes):
                result.append(ir.map_bodies(statement, self.unguarded))
            else:
                result.append(self._lifted(statement, result))
        return result

    def _hoisted(self, loop: ir.For, ahead: list[ir.Stmt]) -> ir.For:
        """Makes once the reads that are the same in each turn, and cost few registers: a scalar, or one for a row."""
        unknown = analysis.defined(loop) | self._written

        def visit(node: ir.Node) -> ir.Node:
            if ir.bodies(node) or isinstance(node, ir.Select):
                return node
            is_small = isinstance(node, ir.Load) and node.axes <= self._rows and len(node.axes) < 2
            if isinstance(node, ir.Load) and is_small and facts.is_silent(node) and not analysis.used(node) & unknown:
                return _spilt(node, ahead)
            return ir.map_children(node, visit)

        return replace(loop, body=ir.map_children(loop.body, visit))

    def _lifted(self, statement: ir.Stmt, ahead: list[ir.Stmt]) -> ir.Stmt:
        unknown = analysis.defined(statement) | self._written

        def visit(node: ir.Node, in_test: bool) -> ir.Node:
            if isinstance(node, ir.If) and not node.condition.axes:
                return node
            in_test |= isinstance(node, ir.Select) and node.elem == Prim.BOOL
            if isinstance(node, ir.Load) and facts.is_silent(node) and analysis.read(node).isdisjoint(unknown):
                axes = node.access.axes | (node.fill.axes if node.fill else frozenset())
                if (in_test or axes < node.axes) and axes.isdisjoint(unknown):
                    return build.broadcast(_spilt(replace(node, type=Tile(node.elem, axes)), ahead), node.axes)
            changed = ir.map_children(node, lambda part: visit(part, in_test))
            return node if changed is node else _narrowed(changed)

        return ir.map_children(statement, lambda part: visit(part, in_test=False))


def _spilt(read: ir.Load, body: list[ir.Stmt]) -> ir.Var:
    name = f"{analysis.tensor_of(read.access).name}_{'tile' if read.axes else 'value'}"
    return build.spill(Symbol(name, read.span), read, body)


def _narrowed(node: ir.Node) -> ir.Node:
    """An operation on what was read, with none of the axes that the read has lost."""
    match node:
        case ir.Select(test, then, ir.Const(False)) if node.elem == Prim.BOOL and effects.is_pure(then):
            node = build.binary(test, "&", then)
        case ir.Select(test, ir.Const(True), otherwise) if node.elem == Prim.BOOL and effects.is_pure(otherwise):
            node = build.binary(test, "|", otherwise)
    if not isinstance(node, ir.Unary | ir.Binary | ir.Cast | ir.Apply) or not effects.is_pure(node):
        return node
    narrow = ir.map_operands(node, lambda operand: operand.operand if isinstance(operand, ir.Broadcast) else operand)
    axes = frozenset().union(*(operand.axes for operand in ir.operands(narrow)))
    return build.broadcast(replace(narrow, type=Tile(node.elem, axes)), node.axes)
