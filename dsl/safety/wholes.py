"""Sorts and gathers need all of a dimension. Only flat code shows which axis a helper was given."""

from collections.abc import Iterator

from tgc.dsl import ir
from tgc.dsl.safety import errors
from tgc.dsl.safety.axes import Axes
from tgc.grammar.diagnostics import Diagnostic


def check_wholes(kernel: ir.ParFor, axes: Axes) -> Iterator[Diagnostic]:
    tiled = {over.symbol for over in ir.walk(kernel) if isinstance(over, ir.Tiles | ir.Segments)}
    for node in ir.walk(kernel):
        if isinstance(node, ir.Argsort | ir.Gather):
            needed = {node.axis, node.along} if isinstance(node, ir.Argsort) else {node.axis}
            for axis in sorted(set(map(axes.original, needed)) & tiled - axes.reported):
                axes.reported.add(axis)
                yield errors.needs_whole(node.span, axis)
