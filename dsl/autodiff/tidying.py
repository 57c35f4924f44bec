"""The last touches to a derived kernel: ranges for its loops, and no variable that a reader has no use for."""

from collections import Counter
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.autodiff.pruning import pruned
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build, effects
from tgc.dsl.ir.bands import Band

_MOST_NODES = 16
"""In an expression that is put in the place of its variable."""


def with_bands(kernel: ir.ParFor, conditions: dict[Symbol, ir.Expr]) -> ir.ParFor:
    """Limits each loop to the tiles on which its condition may hold."""
    limits: dict[Symbol, tuple[ir.Body, ir.Tiles]] = {}
    for loop in ir.find(kernel, ir.For):
        if isinstance(over := loop.over, ir.Tiles) and over.symbol in conditions:
            band = Band(loop, kernel)
            lo, hi = band.hull(band.possibly(conditions[over.symbol]))
            if lo or hi:
                ranged = replace(over, lo=_inner("max", over.lo, lo), hi=_inner("min", over.hi, hi))
                limits[over.symbol] = band.before((lo, hi)), ranged

    def rule(statement: ir.Stmt) -> ir.Body:
        if not isinstance(statement, ir.For) or statement.over.symbol not in limits:
            return (statement,)
        before, over = limits[statement.over.symbol]
        return (*before, replace(statement, over=over, any_tile_size=True))

    return ir.splice(kernel, rule)


def _inner(name: str, first: ir.Expr | None, second: ir.Expr | None) -> ir.Expr | None:
    return build.apply(name, first, second) if first and second else first or second


def tidied(kernel: ir.ParFor, named: set[Symbol]) -> ir.ParFor:
    written = {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}
    kernel = replace(kernel, body=pruned(kernel.body, written))
    uses = Counter(node.symbol for node in ir.find(kernel, ir.Var))
    kernel = replace(
        kernel, body=_inlined(kernel.body, {symbol for symbol, count in uses.items() if count == 1} - named)
    )
    return _with_twins(kernel) if ir.contains(kernel, ir.Rename) else kernel


def _inlined(body: ir.Body, single: set[Symbol]) -> ir.Body:
    done: list[ir.Stmt] = []
    for statement in body:
        statement = ir.map_bodies(statement, lambda inner: _inlined(inner, single))
        if isinstance(statement, ir.Let) and isinstance(scan := statement.value, ir.Scan):
            *inner, last = _inlined((*scan.combine.body, ir.Return(scan.combine.value, span=scan.span)), single)
            combine = replace(scan.combine, body=tuple(inner), value=ir.operands(last)[0])
            statement = replace(statement, value=replace(scan, combine=combine))
        for at in reversed(range(len(done))):
            let = done[at]
            if isinstance(let, ir.Let) and let.symbol in single and _may_move(let, done[at + 1 :], statement):
                statement = _with_value(statement, let)
                del done[at]
        done.append(statement)
    return tuple(done)


def _may_move(let: ir.Let, between: list[ir.Stmt], user: ir.Stmt) -> bool:
    if let.mutable or isinstance(let.value, ir.Scan) or let.symbol not in analysis.read(user):
        return False
    places = _places(user, is_plain=not ir.contains(let.value, ir.Load, *effects.UNGUARDABLE))
    is_small = sum(1 for _ in ir.walk(let.value)) <= _MOST_NODES or (
        isinstance(user, ir.Store | ir.Assign) and not between
    )
    changed = analysis.assigned(between) | {analysis.tensor_of(write.access) for write in analysis.writes(between)}
    return let.symbol in places and is_small and not analysis.read(let.value) & changed


def _places(node: ir.Node, is_plain: bool) -> set[Symbol]:
    """The variables that `node` reads once, in its own turn. Unless `is_plain`, only those under no tile condition."""
    match node:
        case ir.Var(symbol):
            return {symbol}
        case ir.For(over):
            return _places(over, is_plain)
        case ir.While():
            return set()
        case ir.If(condition, (ir.Store() | ir.Evaluate() | ir.If() | ir.Unsafe() as only,), ()) if (
            is_plain or not condition.axes
        ):
            return _places(condition, is_plain) | _places(only, is_plain)
        case ir.If(condition) | ir.Select(condition) if isinstance(node, ir.If) or not is_plain:
            return _places(condition, is_plain)
    return set().union(*(_places(child, is_plain) for child in ir.children(node)))


def _with_value(statement: ir.Stmt, let: ir.Let) -> ir.Stmt:
    return ir.rewrite(
        statement, lambda node: let.value if isinstance(node, ir.Var) and node.symbol is let.symbol else node
    )


def _with_twins(kernel: ir.ParFor) -> ir.ParFor:
    """Whole axes over one dimension become twins, since `rename` moves a value between no others."""
    firsts: dict[object, Symbol] = {}

    def rule(statement: ir.Stmt) -> list[ir.Stmt]:
        if (
            isinstance(statement, ir.Whole)
            and firsts.setdefault(statement.extent, statement.axis) is not statement.axis
        ):
            return [ir.Twin(statement.axis, firsts[statement.extent], span=statement.span)]
        return [statement]

    return ir.splice(kernel, rule)
