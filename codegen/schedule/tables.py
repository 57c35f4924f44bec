"""Looks up an operand that is made from 4-bit codes, where a run of them shares all else.

Note [Tables]
`decode(code) * scale[n, k / 32]` has only sixteen values in each run of 32 lanes. A thread computes those, by the
author's own arithmetic, and picks four at a time with byte permutations. So the cost does not grow with `decode`.
A thread holds a whole run only if the codes are contiguous along it, so the kernel has the plain form too.
A sum takes its terms in any order, so a product with few rows reorders both operands to suit those threads. Otherwise
the decoded tile would pass through shared memory, whose bandwidth then bounds the kernel.
"""

from dataclasses import replace

from tgc.codegen.schedule import facts, notes
from tgc.dsl import ir
from tgc.dsl.core.elements import HALVES, INTEGRAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor, Tile
from tgc.dsl.ir import analysis, build, effects
from tgc.dsl.ir.evaluate import literal

_CODES = 16
_LONGEST = 200
"""The nodes of an entry, of which Triton compiles sixteen copies."""
_ELEMENTWISE = (ir.Unary, ir.Binary, ir.Cast, ir.Bitcast, ir.Apply, ir.Select)


class _Unsuited(Exception):
    pass


def tabulate_operands(kernel: ir.ParFor) -> ir.ParFor:
    changing = analysis.assigned(kernel) | {analysis.tensor_of(write.access) for write in analysis.writes(kernel)}

    def rule(loop: ir.Stmt) -> list[ir.Stmt]:
        if not isinstance(loop, ir.For) or not isinstance(loop.over, ir.Tiles) or not facts.plain_tiles(loop.over):
            return [loop]
        lets = (step for step in loop.body if isinstance(step, ir.Let) and step.symbol not in changing)
        # A table computes these again, later.
        fixed = {let.symbol: let.value for let in lets if changing.isdisjoint(analysis.read(let.value))}
        body = [new for step in loop.body for new in _with_tables(step, loop.over.symbol, fixed)]
        return [replace(loop, body=tuple(body))]

    return ir.splice(kernel, rule) if ir.contains(kernel, ir.Dot) else kernel


def _with_tables(statement: ir.Stmt, axis: Symbol, lets: dict[Symbol, ir.Expr]) -> list[ir.Stmt]:
    before: list[ir.Stmt] = []

    def tabulated(operand: ir.Expr) -> ir.Expr:
        if len(operand.axes) != 2 or not possible(operand.elem) & HALVES:
            return operand
        table = _Table(axis, lets)
        try:
            node = table.of(operand)
        except _Unsuited:
            return operand
        notes.applied("table", operand, "the sixteen values of a 4-bit code are computed once for a run, and looked up")
        before.extend(table.lets)
        return node

    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Dot) and node.over == (axis,) and len(node.axes) == 2:
            return replace(node, left=tabulated(node.left), right=tabulated(node.right))
        return node

    # A read must not leave a condition.
    if not isinstance(statement, ir.Let | ir.Assign) or any(
        ir.contains(select, ir.Dot) for select in ir.find(statement, ir.Select)
    ):
        return [statement]
    statement = ir.rewrite(statement, rule)
    return [*before, statement]


class _Table:
    """Takes one operand apart. `lets` then has the reads in it, which its table and its plain form share."""

    def __init__(self, axis: Symbol, known: dict[Symbol, ir.Expr]) -> None:
        self._axis, self._known = axis, dict(known)
        self.lets: list[ir.Let] = []
        self._code: ir.Expr | None = None
        self._runs: dict[ir.Expr, None] = {}
        self._size = 0

    def of(self, operand: ir.Expr) -> ir.Tabulated:
        self._symbol = Symbol("each_code", operand.span)
        plain = self._without_reads(operand)
        entry = self._entry(plain)
        if self._code is None or not (self._runs or entry.axes or ir.contains(entry, ir.Load)):
            raise _Unsuited
        fields = (plain, build.cast(self._code, Prim.U32), self._symbol, entry, self._axis, tuple(self._runs))
        return ir.Tabulated(*fields, *self._packed(self._code), type=operand.type, span=operand.span)

    def _packed(self, code: ir.Expr) -> tuple[Symbol, int]:
        """The tensor that holds the codes, and its dimension along the axis."""
        values = [code]
        for value in values:
            values += [self._known[each.symbol] for each in ir.find(value, ir.Var) if each.symbol in self._known]
        for read in ir.find(values, ir.Load):
            along = [at for at, each in enumerate(read.access.subscripts) if self._axis in each.value.axes]
            if read.axes == code.axes and len(along) == 1:
                return analysis.tensor_of(read.access), along[0]
        raise _Unsuited

    def _without_reads(self, node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and not self._is_level(node):
            symbol = Symbol(f"{analysis.tensor_of(node.access).name}_tile", node.span)
            self._known[symbol] = node
            return build.spill(symbol, node, self.lets)
        if isinstance(node, ir.Select) and ir.contains(node, ir.Load):
            raise _Unsuited
        return ir.map_operands(node, self._without_reads) if isinstance(node, _ELEMENTWISE) else node

    def _entry(self, node: ir.Expr) -> ir.Expr:
        """The value for one code."""
        self._size += 1
        if self._size > _LONGEST:
            raise _Unsuited
        runs: list[ir.Expr] = []
        if self._is_steady(node, runs) and not ir.contains(node, ir.Load):
            self._runs |= dict.fromkeys(runs)
            return node
        if self._is_code(node) and self._code in (None, node):
            self._code = node
            return build.cast(ir.Var(self._symbol, type=Tile(Prim.U32), span=node.span), node.elem)
        if isinstance(node, ir.Var) and node.symbol in self._known:
            return self._entry(self._known[node.symbol])
        if isinstance(node, ir.Load) and self._is_level(node):
            index = ir.Subscript(self._entry(node.access.subscripts[0].value), proven=True)
            return replace(node, access=replace(node.access, subscripts=(index,)), type=Tile(node.elem))
        if not isinstance(node, _ELEMENTWISE) or not effects.is_pure_itself(node):
            raise _Unsuited
        node = ir.map_operands(node, self._entry)
        return replace(node, type=Tile(node.elem, frozenset().union(*(each.axes for each in ir.operands(node)))))

    def _is_steady(self, node: ir.Expr, runs: list[ir.Expr]) -> bool:
        """Whether it is the same in runs of lanes, whose lengths join `runs`."""
        match node:
            case _ if self._axis not in node.axes:
                return True
            case ir.Binary("/", ir.Positions(), ir.Const() | ir.Size() | ir.Var() as length) if not length.axes:
                runs.append(length)
                return (literal(length) or 0) % (2 * _CODES) == 0
            case ir.Var(symbol):
                return symbol in self._known and self._is_steady(self._known[symbol], runs)
            case ir.Load(access, None):
                indices = (each.value for each in access.subscripts)
                return node.axes == access.axes and all(self._is_steady(index, runs) for index in indices)
        return isinstance(node, _ELEMENTWISE) and all(self._is_steady(each, runs) for each in ir.operands(node))

    def _is_code(self, node: ir.Expr) -> bool:
        """Whether it is a field of four bits. It has both axes, or there would be little to gain."""
        if len(node.axes) != 2 or not possible(node.elem) <= INTEGRAL:
            return False
        match node:
            case ir.Var(symbol):
                return symbol in self._known and self._is_code(self._known[symbol])
            case ir.Binary("&", _, mask):
                return literal(mask) == _CODES - 1
            case ir.Binary(">>", _, amount):
                return node.elem == Prim.U8 and literal(amount) == 4
            case ir.Select(_, then, otherwise):
                return self._is_code(then) and self._is_code(otherwise)
        return False

    def _is_level(self, read: ir.Load) -> bool:
        """Whether it reads a vector at a code, which cannot stray."""
        tensor, subscripts = read.access.tensor.type, read.access.subscripts
        assert isinstance(tensor, Tensor) and tensor.shape is not None
        if read.fill or len(subscripts) != 1 or (tensor.shape[0].size.constant or 0) < _CODES:
            return False
        index = subscripts[0].value
        return self._is_code(index.operand if isinstance(index, ir.Cast) else index)
