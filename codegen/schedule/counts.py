"""Counts conditions in floats, as in `(x > 1.0) as u8 + (x > 2.0) as u8 + (x > 4.0) as u8`.

A GPU turns a comparison into a float in one instruction, and adds floats on units that integers do not use. In a sum
that starts from 2^23, the count is the low bits.
"""

from functools import reduce

from tgc.dsl import ir
from tgc.dsl.core.elements import INTEGRAL, Prim, possible
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import build

_FEWEST = 3
_BASE = 2**23


def count_in_floats(kernel: ir.ParFor) -> ir.ParFor:
    return ir.map_children(kernel, _visit)


def _visit(node: ir.Node) -> ir.Node:
    is_sum = isinstance(node, ir.Binary) and node.axes and possible(node.elem) <= INTEGRAL
    conditions = _counted(node) if is_sum else None
    if not isinstance(node, ir.Expr) or conditions is None or len(conditions) < _FEWEST:
        return ir.map_children(node, _visit)
    base: ir.Expr = ir.Const(float(_BASE), type=Tile(Prim.F32), span=node.span)
    total = reduce(lambda total, each: build.binary(total, "+", build.cast(each, Prim.F32)), conditions, base)
    bits = ir.Bitcast(total, type=Tile(Prim.U32, total.axes), span=node.span)
    return build.cast(build.binary(bits, "&", ir.Const(_BASE - 1, type=Tile(Prim.U32), span=node.span)), node.elem)


def _counted(node: ir.Node) -> list[ir.Expr] | None:
    """The conditions that it adds up, if it does nothing else."""
    match node:
        case ir.Cast(ir.Binary(op) as condition) if op in ir.COMPARISONS:
            return [condition]
        case ir.Binary("+", left, right) if (later := _counted(right)) and (earlier := _counted(left)):
            return earlier + later
    return None
