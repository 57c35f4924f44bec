"""Masks only where they are needed, in a loop with a product.

Where the tiles that need none all come first, as under `n <= m`, they run in a copy of the loop. Otherwise, as in a
band, a branch around each mask tests the tile. Such a copy also serves the leading tiles that have no padding.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from tgc.codegen.schedule import facts, notes
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build, effects
from tgc.dsl.ir.bands import EVERYWHERE, Band, Runs

# Scalar conditions, each with the value that it has where some code runs.
_Conditions = tuple[tuple[ir.Expr, bool], ...]


def peel_loops(kernel: ir.ParFor) -> ir.ParFor:
    def visit(node: ir.Stmt) -> ir.Body:
        own = ir.map_bodies(node, lambda body: [new for statement in body for new in visit(statement)])
        if not isinstance(node, ir.For) or not isinstance(node.over, ir.Tiles):
            return (own,)
        assert isinstance(own, ir.For)
        # Without a `dot`, a loop waits for memory, and its masks cost nothing.
        return _Masks(own, Band(node, kernel)).peeled() if ir.contains(node, ir.Dot, ir.Surveyed) else (own,)

    return ir.map_bodies(kernel, lambda body: [new for statement in body for new in visit(statement)])


class _Masks:
    def __init__(self, loop: ir.For, band: Band) -> None:
        self._loop, self._band, self._axis = loop, band, loop.over.symbol
        self._found: list[Runs] = []
        """Where each test that has been dropped is not needed."""
        self._changing = analysis.assigned(loop)
        self._assigned: Symbol | None = None
        """The variable that the statement at hand assigns. There it lacks the value that bands take it to have."""
        self._tests: dict[Symbol, ir.Expr] = {}
        """The variables that hold tests, and may as well be computed where they are used."""

    def peeled(self) -> ir.Body:
        loop, over, name = self._loop, self._loop.over, self._axis.name
        assert isinstance(over, ir.Tiles)
        obstacles = {"the loop runs in reverse": over.reverse, "the loop holds another": ir.contains(loop.body, ir.For)}
        may_copy = not any(obstacles.values())
        if isinstance(over, ir.Listed):
            interior, general = (ir.rewrite(loop.body, partial(_surveyed, full=full)) for full in (True, False))
            loop = replace(loop, body=general)
            if notes.forbids("peel", loop, obstacles):
                return (loop,)
            notes.applied("peel", loop, f"the tiles of `{name}` that the survey finds wholly true run with no mask")
            return (ir.Peeled(loop, interior, (), span=loop.span),)

        interior = ir.map_children(loop.body, partial(self._decided, conditions=()))
        match list(dict.fromkeys(self._found)):
            case [[(None, ir.Expr() as limit)]] if may_copy:
                notes.applied("peel", loop, f"the leading tiles of `{name}` run with no mask")
                return *self._band.before(limit), ir.Peeled(loop, interior, (limit,), span=loop.span)

        self._found = []
        loop = replace(loop, body=self._with_branches(loop.body))
        if self._found:
            notes.applied("peel", loop, f"only the tiles of `{name}` that a condition cuts are masked")
        if not (over.hi or loop.any_tile_size) or (not may_copy and self._found):
            return *self._band.before(loop), loop
        if notes.forbids("peel", loop, obstacles):
            return (loop,)
        notes.applied("peel", loop, f"the full tiles of `{name}` run with no mask for padding")
        return *self._band.before(loop), ir.Peeled(loop, loop.body, (), span=loop.span)

    def _runs(self, condition: ir.Expr, value: bool) -> Runs:
        """Where `condition` need not be computed, since it has `value`."""
        if self._axis not in condition.axes or self._assigned in analysis.read(condition):
            return ()
        runs = self._band.surely(condition, value)
        return runs if self._band.understood or facts.is_silent(condition) else ()

    def _side(self, node: ir.If | ir.Select) -> tuple[bool, Runs]:
        """The arm that does the work, and not the one that hides it, and where that is surely taken."""
        sides = [side for side, arm in ((True, node.then), (False, node.otherwise)) if not _is_constant(arm)]
        found = [(side, self._runs(node.condition, side)) for side in sides or (True, False)]
        return next((each for each in found if _leads(each[1])), found[0])

    # A copy for the leading tiles

    def _decided(self, node: ir.Node, conditions: _Conditions) -> ir.Node:
        visit = partial(self._decided, conditions=conditions)
        if isinstance(node, ir.Stmt):
            self._assigned = node.symbol if isinstance(node, ir.Assign) else None
        match node:
            case ir.For() | ir.Peeled():
                return node
            case ir.If(test, then, otherwise) | ir.Select(test, then, otherwise) if flag := self._uniform(test):
                arms: list[Any] = [
                    ir.map_children((arm,), partial(self._decided, conditions=(*conditions, (flag, taken))))[0]
                    for arm, taken in ((then, True), (otherwise, False))
                ]
                return replace(node, then=arms[0], otherwise=arms[1])
            case ir.Let(_, value) | ir.Assign(_, value) if _is_test(value):  # It is decided where it is used.
                return node
            case ir.Expr() if _is_test(node) and self._drops(self._runs(node, True), conditions):
                return build.broadcast(build.boolean(True, node.span), node.axes)
            case ir.If(test) | ir.Select(test):
                side, runs = self._side(node)
                if not self._drops(runs, conditions):
                    return ir.map_children(node, lambda part: part if part is test and not side else visit(part))
                if isinstance(node, ir.Select):
                    arm: Any = visit(node.then if side else node.otherwise)
                    return build.broadcast(arm, node.axes)
                node = replace(node, condition=build.broadcast(build.boolean(side, node.span), test.axes))
        return ir.map_children(node, visit)

    def _uniform(self, condition: ir.Expr) -> ir.Expr | None:
        return None if condition.axes or self._assigned in analysis.read(condition) else self._band.uniform(condition)

    def _drops(self, runs: Runs, conditions: _Conditions) -> bool:
        if runs and runs != EVERYWHERE:
            # A test that is not reached, as under `if causal`, sets no limit.
            for condition, taken in reversed(conditions):
                runs = self._band.chosen(condition, *((runs, EVERYWHERE) if taken else (EVERYWHERE, runs)))
            self._found.append(runs)
        return bool(runs)

    # Branches

    def _with_branches(self, body: ir.Body) -> ir.Body:
        result: list[ir.Stmt] = []
        for statement in body:
            self._assigned = statement.symbol if isinstance(statement, ir.Assign) else None
            match statement:
                case ir.Let(symbol, value, mutable=False) if _is_test(value):
                    if effects.is_pure(value) and analysis.read(value).isdisjoint(self._changing):
                        self._tests[symbol] = self._inlined(value)
                case ir.Let(symbol) | ir.Assign(symbol):
                    statement = ir.map_operands(statement, partial(self._branching, name=symbol.name, body=result))
                case ir.Store() | ir.Evaluate():
                    statement = ir.map_operands(statement, partial(self._branching, name="masked", body=result))
                case ir.If(condition, then, otherwise) if condition.axes:
                    if not (then and otherwise) and (runs := self._runs(condition, not then)):
                        statement = self._unless_inside(runs, replace(statement, condition=self._inlined(condition)))
                case ir.If() | ir.Unsafe():
                    statement = ir.map_bodies(statement, self._with_branches)
            result.append(statement)
        return tuple(result)

    def _branching(self, node: ir.Expr, name: str, body: list[ir.Stmt]) -> ir.Expr:
        """Takes each mask of a matrix out of `node`, into statements that it adds to `body`."""
        if not isinstance(node, ir.Select):
            return ir.map_operands(node, partial(self._branching, name=name, body=body))
        side, runs = self._side(node)
        kept = node.then if side else node.otherwise
        if not runs or len(node.axes) < 2 or _is_test(node) or not facts.is_silent(kept):
            return node
        own = ir.Var(Symbol(f"{name}_masked", node.span), type=node.type, span=node.span)
        first = build.broadcast(self._branching(kept, name, body), node.axes)
        arms = (own, node.otherwise) if side else (node.then, own)
        masked = ir.with_operands(node, (self._inlined(node.condition), *arms))
        body.append(ir.Let(own.symbol, first, mutable=True, span=node.span))
        body.append(self._unless_inside(runs, ir.Assign(own.symbol, masked, span=node.span)))
        return own

    def _unless_inside(self, runs: Runs, statement: ir.Stmt) -> ir.If:
        self._found.append(runs)
        return ir.If(build.negated(self._band.covers_tile(runs)), (statement,), span=statement.span)

    def _inlined(self, test: ir.Expr) -> ir.Expr:
        """With the tests that variables hold, unless that would make it much larger."""
        found = ir.rewrite(test, lambda node: self._tests.get(node.symbol, node) if isinstance(node, ir.Var) else node)
        return found if sum(1 for _ in ir.walk(found)) < 256 else test


def _is_test(value: ir.Expr) -> bool:
    return bool(value.axes) and value.elem == Prim.BOOL


def _is_constant(arm: ir.Expr | ir.Body) -> bool:
    if isinstance(arm, tuple):
        return bool(arm) and all(isinstance(each, ir.Assign | ir.Store) and _is_constant(each.value) for each in arm)
    return not any(isinstance(node, ir.Var | ir.Load | ir.Positions) and node.axes for node in ir.walk(arm))


def _leads(runs: Runs) -> bool:
    return len(runs) == 1 and runs[0].lo is None


def _surveyed(node: ir.Node, full: bool) -> ir.Node:
    if not isinstance(node, ir.Surveyed):
        return node
    return build.broadcast(build.boolean(True, node.span), node.axes) if full else node.condition
