"""Gives the function of a scan the scalars that it captures. Triton passes it nothing but the operands."""

from collections.abc import Callable
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.flatten import errors
from tgc.dsl.ir import analysis, build
from tgc.grammar.diagnostics import Diagnostic


def with_captures(scan: ir.Scan, report: Callable[[Diagnostic], None]) -> ir.Scan:
    """The flat `scan`, with a further operand for each, which its function passes on unchanged."""
    own = {*scan.earlier, *scan.later, *analysis.bound(scan.combine)}
    inner: dict[ir.Expr, ir.Var] = {}

    def rule(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Var | ir.Size) or analysis.references(node) <= own:
            return node
        if not isinstance(node.type, Tile):
            report(errors.captured_by_scan(node.span))
            return node
        name = node.symbol.name if isinstance(node, ir.Var) else "size"
        return inner.setdefault(node, ir.Var(Symbol(name, node.span), type=Tile(node.elem), span=node.span))

    combine = ir.rewrite(scan.combine, rule)
    if not inner or not isinstance(combine.value, ir.Tuple):
        return scan
    assert isinstance(scan.type, types.Tuple)
    added = [build.broadcast(value, build.fields(scan)[0].axes) for value in inner]
    value = build.tuple_of((*combine.value.items, *inner.values()), combine.span)
    return replace(
        scan,
        operands=(*scan.operands, *added),
        earlier=(*scan.earlier, *(each.symbol.fresh(f"earlier_{each.symbol.name}") for each in inner.values())),
        later=(*scan.later, *(each.symbol for each in inner.values())),
        combine=replace(combine, value=value, type=value.type),
        type=types.Tuple((*scan.type.items, *(each.type for each in added))),
    )
