"""A product with a vector multiplies and sums: it waits for memory, and has no use for the tensor cores."""

from tgc.codegen.schedule import notes
from tgc.dsl import ir
from tgc.dsl.ir import build


def sum_vector_products(kernel: ir.ParFor) -> ir.ParFor:
    return ir.rewrite(kernel, _summed) if any(map(_has_vector, ir.find(kernel, ir.Dot))) else kernel


def _has_vector(dot: ir.Dot) -> bool:
    return dot.left.axes <= dot.right.axes or dot.right.axes <= dot.left.axes


def _summed(node: ir.Node) -> ir.Node:
    if not isinstance(node, ir.Dot) or not _has_vector(node):
        return node
    notes.applied("vector", node, "a product with a vector multiplies and sums, without the tensor cores")
    total = build.binary(build.cast(node.left, node.elem), "*", build.cast(node.right, node.elem), node.span)
    # The innermost loop's axis goes last, so that its sum can be deferred.
    for axis in sorted(node.over):
        total = build.reduce("sum", total, axis)
    return total
