"""Moves the cast of a partial integer sum to its terms. Assumes flat code that has passed the safety checks.

Note [Widened sums]
Sums that wrap tile by tile merge to the sum that wraps once, but only in their own type. So a cast to a wider type, or
to a float, takes the value that a partial sum would have if nothing wrapped. Its terms and factors, which are the same
for all tile sizes, are converted first, and the arithmetic on them runs in i64. For a float it runs in f64 where i64
might not hold it. A part that cannot overflow stays as it is, so a `dot` keeps the tensor cores.

A variable on the way gets a wide copy, which is assigned wherever the variable is. The variable goes if nothing else
reads it.
"""

import math
from collections import defaultdict
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker.limits import TILE_SIZE
from tgc.dsl.core.elements import INTEGRAL, UNSIGNED, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.effects import is_pure
from tgc.dsl.safety.partials import Running
from tgc.dsl.safety.tile_size import partial_sums

_Definition = ir.Let | ir.Declare | ir.Assign
_MOST_TERMS = 2**20
"""Triton holds no larger block."""


def widen_sums(program: ir.Program) -> ir.Program:
    functions = {symbol: ir.map_children(function, _in_kernels) for symbol, function in program.functions.items()}
    return replace(program, functions=functions)


def _in_kernels(node: ir.Node) -> ir.Node:
    if not isinstance(node, ir.ParFor):
        return ir.map_children(node, _in_kernels)
    sums = (each for each in ir.walk(node) if isinstance(each, ir.Reduce | ir.Cumsum | ir.Dot))
    if not any(_integers(each.elem) for each in sums):
        return node
    # Nodes are told apart by identity, so none may stand in two places.
    return _Widening(ir.rewrite(node, replace)).run()


class _Widening:
    def __init__(self, kernel: ir.ParFor) -> None:
        self.kernel = kernel
        self.partial = partial_sums(kernel)
        self.bounds: dict[Symbol, float] = {}
        for let in ir.find(kernel, ir.Let):
            if not let.mutable and isinstance(let.value.type, Tile):
                self.bounds[let.symbol] = self._bound(let.value)
        self.definitions: dict[Symbol, list[tuple[_Definition, _Definition]]] = defaultdict(list)
        """The statements that give each variable a value, before and after their casts have moved."""
        self.copies: dict[Symbol, dict[Prim, Symbol]] = defaultdict(dict)
        self.undefined: list[tuple[Symbol, Prim]] = []

    def run(self) -> ir.ParFor:
        kernel = self._moved(self.kernel)
        before: dict[int, list[ir.Stmt]] = defaultdict(list)
        after: dict[int, list[ir.Stmt]] = defaultdict(list)
        while self.undefined:
            symbol, wide = self.undefined.pop()
            copy = self.copies[symbol][wide]
            for old, new in self.definitions[symbol]:
                if isinstance(old, ir.Declare):
                    assert isinstance(old.type, Tile)
                    before[id(new)].append(replace(old, symbol=copy, type=Tile(wide, old.type.axes)))
                elif self._can_be_repeated(old.value) and analysis.read(new).isdisjoint(self.copies[symbol].values()):
                    before[id(new)].append(replace(old, symbol=copy, value=self._wide(old.value, wide)))
                else:
                    narrow = ir.Var(symbol, type=old.value.type, span=old.span)
                    after[id(new)].append(replace(old, symbol=copy, value=build.cast(narrow, wide)))

        def with_copies(dropped: set[Symbol]) -> ir.ParFor:
            def statements(node: ir.Stmt) -> list[ir.Stmt]:
                kept = [] if isinstance(node, _Definition) and node.symbol in dropped else [node]
                return [*before.get(id(node), ()), *kept, *after.get(id(node), ())]

            return ir.splice(kernel, statements)

        unread = set(self.copies)
        read = analysis.read(with_copies(unread))
        while read:
            if (symbol := read.pop()) in unread:
                unread.remove(symbol)
                read |= analysis.read([new for _, new in self.definitions[symbol]])
        return with_copies(unread)

    def _can_be_repeated(self, value: ir.Expr) -> bool:
        """Whether a wide copy takes `value` itself, rather than what the variable holds afterwards."""
        return id(value) in self.partial or (is_pure(value) and not analysis.read(value))

    def _moved(self, node: ir.N) -> ir.N:
        if isinstance(node, ir.Cast) and (wide := self._type_for(node)):
            return build.cast(self._wide(node.operand, wide), node.elem)  # type: ignore[return-value]
        new = ir.map_children(node, self._moved)
        if isinstance(node, _Definition) and isinstance(new, _Definition):
            self.definitions[node.symbol].append((node, new))
        return new

    def _type_for(self, cast: ir.Cast) -> Prim | None:
        """The type in which to compute the operand, unless its own will do."""
        operand, targets = cast.operand, possible(cast.elem)
        if self._is_exact(operand) or isinstance(self.partial[id(operand)], Running):
            return None
        if targets <= INTEGRAL:
            widens = max(prim.bits for prim in targets) > min(prim.bits for prim in possible(operand.elem))
            return Prim.I64 if widens and possible(operand.elem) <= INTEGRAL else None
        return Prim.I64 if possible(operand.elem) <= INTEGRAL and self._bound(operand) < 2**63 else Prim.F64

    def _wide(self, node: ir.Expr, wide: Prim) -> ir.Expr:
        if not self._is_exact(node):
            of = Tile(wide, node.axes)
            match node:
                case ir.Var(symbol):
                    if wide not in self.copies[symbol]:
                        self.copies[symbol][wide] = symbol.fresh(f"{symbol.name}_{wide}")
                        self.undefined.append((symbol, wide))
                    return replace(node, symbol=self.copies[symbol][wide], type=of)
                case ir.Cast(operand):
                    return self._wide(operand, wide)
                case ir.Select(condition, then, otherwise):
                    arms = self._wide(then, wide), self._wide(otherwise, wide)
                    return ir.Select(self._moved(condition), *arms, type=of, span=node.span)
                case ir.Binary() | ir.Unary() | ir.Broadcast() | ir.Rename() | ir.Reduce() | ir.Cumsum():
                    return replace(ir.map_operands(node, lambda operand: self._wide(operand, wide)), type=of)
        return build.cast(self._moved(node), wide)

    def _is_exact(self, node: ir.Expr) -> bool:
        """Whether it is no partial sum of integers, or one that cannot wrap."""
        if id(node) not in self.partial or not (integers := _integers(node.elem)):
            return True
        return not integers & UNSIGNED and self._bound(node) < 2 ** (min(prim.bits for prim in integers) - 1)

    def _bound(self, node: ir.Expr) -> float:
        """No integer that `node` gives is further from 0. A partial sum counts as if nothing wrapped."""
        partial = id(node) in self.partial
        held = 2.0 ** max((prim.bits for prim in _integers(node.elem)), default=0)
        match node:
            case ir.Const(int(number)):
                return abs(number)
            case ir.Var(symbol) if symbol in self.bounds:
                return self.bounds[symbol]
            case ir.Cast(operand) if possible(operand.elem) <= INTEGRAL | {Prim.BOOL}:
                # Wrapping to a signed type never moves a number away from 0.
                return self._bound(operand) if partial or not possible(node.elem) & UNSIGNED else held
            case _ if not partial:
                return held
            case ir.Dot():
                return 128 * 128 * TILE_SIZE
            case ir.Reduce(_, operand) | ir.Cumsum(operand):
                return self._bound(operand) * _MOST_TERMS
            case ir.Binary(op, left, right):
                return self._bound(left) * self._bound(right) if op == "*" else self._bound(left) + self._bound(right)
        return math.inf


def _integers(elem: Elem) -> frozenset[Prim]:
    return possible(elem) & INTEGRAL
