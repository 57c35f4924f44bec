"""Tiles whose width is the sum of two powers of two, such as 128 x 144 or 128 x 192.

Triton's blocks are powers of two, so their number often fits a GPU's multiprocessors badly. Here a program takes a tile
of a parallel axis and a narrower one, its tail. Whatever depends on that axis runs for both, side by side in the same
loops, and they share the rest. That is legal because iterations of a `par for` may interleave in any way.
"""

from dataclasses import fields, replace
from typing import Any

from tgc.codegen.schedule import facts, notes
from tgc.codegen.schedule.strategy import Strategy
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, build


def jam_tail(kernel: ir.ParFor) -> Strategy | None:
    *outer, last = kernel.over
    axis, name = last.symbol, last.symbol.name
    if not isinstance(last, ir.Tiles) or not facts.plain_tiles(last) or last.size:
        notes.refused("jam", kernel, f"the last parallel variable, `{name}`, is not a free axis over a whole dimension")
        return None
    obstacles = {
        "the `par for` is `#[any_tile_size]` or has `#[autotune]`": kernel.any_tile_size or kernel.tuning,
        # A tail may lie wholly past the end, and must then write nothing, and has no position.
        f"a write lacks the axis `{name}`": any(axis not in write.access.axes for write in analysis.writes(kernel)),
        f"`{name}` shares a side of a product with another axis, or is a batch": any(
            axis in dot.axes and {axis} not in (dot.left.axes - dot.right.axes, dot.right.axes - dot.left.axes)
            for dot in ir.find(kernel, ir.Dot)
        ),
        f"the body asks where a tile of `{name}` lies": any(
            isinstance(node, ir.AxisQuery | ir.At) and node.axis is axis for node in ir.walk(kernel)
        ),
    }
    if notes.forbids("jam", kernel, obstacles):
        return None
    own = _dependents(kernel.body, axis) if ir.contains(kernel, ir.Dot) else {axis}
    tails = {symbol: symbol.fresh(f"{symbol.name}_tail") for symbol in sorted(own)}
    shared = [loop for loop in kernel.body if isinstance(loop, ir.For) and _is_shared(loop, own)]
    if not any(axis in dot.axes for dot in ir.find(shared, ir.Dot)):
        notes.refused("jam", kernel, f"no loop that two tiles of `{name}` could share has a `dot` along it")
        return None
    notes.applied("jam", kernel, f"a program takes a tile of `{name}` and a narrower one")
    over = ir.Jammed(axis, last.extent, tail=tails[axis], span=last.span)
    return Strategy(
        "jam", {"jam": replace(kernel, over=(*outer, over), body=_jammed(kernel.body, tails))}, may_specialise=False
    )


def _is_shared(statement: ir.Stmt, own: set[Symbol]) -> bool:
    """Whether it is a loop or a branch that runs alike for the tile and its tail."""
    if isinstance(statement, ir.For):
        return not analysis.mentioned(statement.over) & own
    return (
        isinstance(statement, ir.If) and not statement.condition.axes and not analysis.used(statement.condition) & own
    )


def _dependents(body: ir.Body, axis: Symbol) -> set[Symbol]:
    own = {axis}

    def visit(statements: ir.Body) -> None:
        for statement in statements:
            if _is_shared(statement, own):
                for inner in ir.bodies(statement).values():
                    visit(inner)
            elif analysis.mentioned(statement) & own:
                own.update(analysis.defined(statement))

    count = 0
    while count < len(own):
        count = len(own)
        visit(body)
    return own


def _jammed(body: ir.Body, tails: dict[Symbol, Symbol]) -> ir.Body:
    own = set(tails)
    result: list[ir.Stmt] = []
    for statement in body:
        if _is_shared(statement, own):
            result.append(ir.map_bodies(statement, lambda inner: _jammed(inner, tails)))
        elif analysis.mentioned(statement) & own:
            reads, rest = _with_reads_first(statement)
            names = dict(tails)
            for read in reads:
                if analysis.used(read) & names.keys():
                    names[read.symbol] = read.symbol.fresh(f"{read.symbol.name}_tail")
            narrow = [read for read in reads if read.symbol in names]
            # The wide product goes last, so that the tensor cores have work while the next reads are started.
            result += [*reads, *(_renamed(each, names) for each in (*narrow, rest)), rest]
        else:
            result.append(statement)
    return tuple(result)


def _with_reads_first(statement: ir.Stmt) -> tuple[list[ir.Let], ir.Stmt]:
    """Takes out the operands of `dot`, so that a common one is read once, and one wait serves them all."""
    lets: list[ir.Let] = []

    def operand(value: ir.Expr) -> ir.Expr:
        loads = list(ir.find(value, ir.Load))
        if not loads:
            return value
        return build.spill(Symbol(f"{analysis.tensor_of(loads[0].access).name}_tile", value.span), value, lets)

    def rule(node: ir.Node) -> ir.Node:
        return replace(node, left=operand(node.left), right=operand(node.right)) if isinstance(node, ir.Dot) else node

    if not isinstance(statement, ir.Let | ir.Assign) or ir.contains(statement, ir.Select, ir.Scan):
        return [], statement
    return lets, ir.rewrite(statement, rule)


def _renamed(statement: ir.Stmt, tails: dict[Symbol, Symbol]) -> ir.Stmt:
    def renamed(value: Any) -> Any:
        if isinstance(value, Tile):
            return Tile(value.elem, frozenset(map(renamed, value.axes)))
        if isinstance(value, tuple):
            return tuple(map(renamed, value))
        return tails.get(value, value) if isinstance(value, Symbol) else value

    return ir.rewrite(statement, lambda n: replace(n, **{f.name: renamed(getattr(n, f.name)) for f in fields(n)}))
