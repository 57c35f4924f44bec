"""Turns `runs` into a plain range, and each `tiles(run)` into tiles between two checked offsets."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.types import USIZE, Tile
from tgc.dsl.ir import build


def lower_runs(program: ir.Program) -> ir.Program:
    def rule(node: ir.Stmt) -> list[ir.Stmt]:
        if isinstance(node, ir.ParFor):
            for header in reversed(list(ir.find(node.over, ir.Runs))):
                node = _lowered(node, header)
        return [node]

    return replace(program, functions={symbol: ir.splice(each, rule) for symbol, each in program.functions.items()})


def _lowered(kernel: ir.ParFor, runs: ir.Runs) -> ir.ParFor:
    span, lets = runs.span, list[ir.Stmt]()

    def offset(suffix: str, at: ir.Expr, least: ir.Expr) -> ir.Expr:
        access = ir.Access(runs.offsets, (ir.Subscript(at, proven=True),), span=span)
        value = build.cast(ir.Load(access, type=Tile(runs.offsets.elem), span=span), Prim.USIZE)
        checked = ir.Offset(value, least, ir.Size(runs.extent, type=USIZE, span=span), type=USIZE, span=span)
        return build.spill(runs.run.fresh(f"{runs.run.name}_{suffix}"), checked, lets)

    number = build.usize(runs.symbol, span)
    lo = offset("start", number, build.usize(0, span))
    hi = offset("end", build.binary(number, "+", build.usize(1, span)), lo)

    def rule(node: ir.Stmt) -> list[ir.Stmt]:
        if not (isinstance(node, ir.For) and isinstance(over := node.over, ir.Tiles) and over.parent is runs.run):
            return [node]
        tiles = ir.RunTiles(
            over.symbol, over.extent, over.size, lo, hi, over.reverse, among=runs.symbol, span=over.span
        )
        return [replace(node, over=tiles)]

    plain = ir.Range(runs.symbol, runs.start, runs.stop, span=span)
    over = tuple(plain if header is runs else header for header in kernel.over)
    return replace(kernel, over=over, body=(*lets, *ir.splice(kernel, rule).body))
