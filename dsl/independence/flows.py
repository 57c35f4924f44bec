"""Follows every value of a function and its callees, for one dimension. See Note [Independence]."""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.elements import FLOATING, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Borrow, Tensor, unwrapped
from tgc.dsl.independence.frames import Frame, Position, declared, is_dynamic, tensors_in
from tgc.dsl.independence.graph import Cell
from tgc.dsl.independence.places import Place
from tgc.dsl.ir import analysis, effects
from tgc.dsl.ir.evaluate import literal


class Flows:
    def __init__(self, program: ir.Program) -> None:
        self._program = program

    def body(self, body: ir.Body, at: Place) -> None:
        at.ledger.spend(len(body))
        for statement in body:
            self._statement(statement, at)
            if isinstance(statement, ir.If) and analysis.ends_in(statement.then, ir.Return):
                if (rest := at.assuming(statement.condition, False)) is None:
                    return
                at = rest

    def _statement(self, node: ir.Stmt, at: Place) -> None:
        frame = at.frame
        match node:
            case ir.Let(symbol, ir.PackShape() | ir.Pack() as value):
                frame.packs[symbol] = frame.pack(value)
            case ir.Let(symbol, value, False):
                self._name(symbol, value, at, frame)
            case ir.Let(symbol, value):
                frame.cells[symbol], frame.types[symbol] = Cell.of(value.type), value.type
                self._assign(symbol, value, at)
            case ir.Declare(symbol, of):
                at.define(symbol, Cell.of(of), of)
            case ir.Assign(symbol, value):
                self._assign(symbol, value, at)
            case ir.Return(value):
                self._assign(frame.result, value, at)
            case ir.Store(access, value):
                self._write(access, value, at)
            case ir.Evaluate(value):
                self.value(value, at)
            case ir.If(condition, then, otherwise):
                inside = at.under(self.value(condition, at))
                for body, holds in ((then, True), (otherwise, False)):
                    if arm := inside.assuming(condition, holds):
                        self.body(body, arm)
            case ir.While(condition, body):
                self.body(body, at.under(self.value(condition, at)))
            case ir.For(over, body):
                inside = self._enter(over, at)
                for symbol in analysis.carried(body) if inside.axis is not at.axis else ():
                    at.fault(frame.cells[symbol])
                self.body(body, inside)
            case ir.ParFor(over, body):
                inside = replace(at, on_device=True)
                for header in over:
                    inside = self._enter(header, inside)
                self.body(body, inside)
            case ir.Whole(axis, extent):
                if frame.layouts.holds(size := at.size(extent)):
                    frame.positions[axis] = Position(None, size)
                    at.ledger.is_held |= frame.layouts.scales(size)
                else:
                    frame.bounds[axis] = size
            case ir.Assert(condition):
                if not isinstance(node, ir.Fits) and not _holds_in_pieces(condition, at):
                    self.flow(condition, at.ledger.course, at)
            case ir.Unsafe(body):
                self.body(body, at)
            case ir.NewSoftmax(symbol) | ir.SoftmaxAdd(symbol) | ir.Twin(symbol):
                frame.cells.setdefault(symbol, Cell()).take(at.control, at.guard)
                self._parts(node, frame.cells[symbol], at)
            case ir.Break() | ir.Continue():
                pass
            case _:
                at.fault(at.ledger.shapes)

    def _name(self, symbol: Symbol, value: ir.Expr, at: Place, frame: Frame) -> None:
        """Binds a symbol of `frame` that never changes."""
        source = at.frame
        replace(at, frame=frame).define(symbol, self.value(value, at), value.type)
        if size := source.size_of(value):
            frame.sizes[symbol] = size
        if position := source.position(value):
            frame.positions[symbol] = position
        if bound := source.bound(value):
            frame.bounds[symbol] = bound
        if argument := source.argument(value):
            frame.arguments[symbol] = argument

    def _assign(self, symbol: Symbol, value: ir.Expr, at: Place) -> None:
        at.convert(value.type, at.frame.types[symbol])
        cell = at.frame.cells[symbol]
        cell.take(at.control, at.guard)
        cell.assign(self.value(value, at), value.type, at.guard)

    def _enter(self, over: ir.Header, at: Place) -> Place:
        frame, extent = at.frame, _extent(over, at)
        parent = over.parent if isinstance(over, ir.Tiles) else None
        if extent and frame.layouts.holds(extent) and at.on_device and parent is at.axis:
            frame.positions[over.symbol] = Position(over.symbol, extent)
            return replace(at, axis=over.symbol)
        control = Cell()
        if extent and not frame.layouts.holds(extent) and not parent:
            frame.bounds[over.symbol] = extent
        else:
            self._parts(over, control, at)
        for symbol in analysis.binders(over):
            at.define(symbol, control, USIZE)
        return at.under(control)

    def value(self, node: ir.Expr, at: Place) -> Cell:
        """For a tensor, its own cell, which writes change."""
        cell = Cell.of(node.type)
        match node:
            case ir.Call():
                cell = self._call(node, at)
            case ir.Tuple(items):
                return Cell(self.value(item, at) for item in items)
            case ir.Field(ir.Expr(type=types.Tuple(items)) as of, position):
                at.convert(items[position], node.type)
                cell = self.value(of, at).items[position]
            case ir.Var(symbol) if isinstance(unwrapped(node.type), Tensor | types.Tuple):
                at.convert(at.frame.types[symbol], node.type)
                return at.frame.cells[symbol]
            case ir.Fastest(arms):
                for arm in arms:
                    self.body(arm.body, at)
                    at.convert(arm.value.type, node.type)
                    cell.assign(self.value(arm.value, at), node.type, at.guard)
            case ir.View(_, tensor, _, start):
                cell = self.value(tensor, at)
                at.convert(tensor.type, node.type)
                if start:
                    self.flow(start, cell, at)
                if not at.frame.keeps_in_place(node):
                    at.fault(cell)
                    at.fault(at.ledger.course)
            case ir.Allocate(fill, like):
                if fill:
                    self.flow(fill, cell, at)
                if like:
                    self.value(like, at)
                    at.convert(like.type, node.type)
            case _:
                for leaf in cell.leaves():
                    self.flow(node, leaf, at)
                if not at.on_device and not at.frame.size_of(node) and not effects.is_pure(node):
                    at.ledger.course.take(cell, at.guard)
        for entry in declared(node.type):
            at.size(entry.size)
        return cell

    def flow(self, node: ir.Expr, into: Cell, at: Place) -> None:
        """Makes `into` depend on a value, as numbers."""
        if size := at.frame.size_of(node):
            at.ledger.as_number(size, into, at.guard)
            return
        match node:
            case ir.Load(access, fill):
                into.take(self._access(access, into, at), at.guard)
                if fill:
                    self.flow(fill, into, at)
            case ir.Atomic(_, access, value):
                into.take(self._write(access, value, at), at.guard)
            case ir.Select(condition, then, otherwise):
                self.flow(condition, into, at)
                for arm, holds in ((then, True), (otherwise, False)):
                    if inside := at.assuming(condition, holds):
                        self.flow(arm, into, inside)
            case ir.Binary("&" | "|" as op, left, right) if node.elem == Prim.BOOL:
                first, second = (left, right) if at.frame.argument(left) else (right, left)
                self.flow(first, into, at)
                if inside := at.assuming(first, op == "&"):
                    self.flow(second, into, inside)
            case ir.Binary(op, left, right) if op in ir.COMPARISONS and _is_layout(left) and _is_layout(right):
                pass
            case ir.Cast(operand) if _is_amount(node, at):
                at.ledger.amounts.add(number := Cell())
                self.flow(operand, number, at)
                into.take(number, at.guard)
            case ir.Block(body, value):
                self.body(body, at)
                self.flow(value, into, at)
            case ir.IsSome(ir.Var(symbol)) if symbol in at.frame.arguments:
                pass
            case ir.TensorQuery("needs_grad"):
                pass
            case ir.TensorQuery("shape", tensor, ir.Const(int(position))) if at.frame.is_other(tensor.type, position):
                self.value(tensor, at)
            case ir.IsSome(option) if tensors_in(option.type):
                into.take(self.value(option, at), at.guard)
            case ir.Field() | ir.View() | ir.Var() if isinstance(node, ir.Field) or tensors_in(node.type):
                into.take(self.value(node, at), at.guard)
                if at.frame.may_hold(node.type):
                    at.fault(into)
            case _:
                self._parts(node, into, at)

    def _parts(self, node: ir.Node, into: Cell, at: Place) -> None:
        """Makes `into` depend on all that a node names and holds. To name an axis over the dimension is a fault."""
        frame = at.frame
        for symbol in analysis.references(node):
            if symbol in frame.positions:
                at.fault(into)
            elif symbol in frame.sizes:
                at.ledger.as_number(frame.sizes[symbol], into, at.guard)
            elif symbol in frame.cells:
                into.take(frame.cells[symbol], at.guard)
        for operand in ir.operands(node):
            self.flow(operand, into, at)

    def _access(self, access: ir.Access, into: Cell, at: Place) -> Cell:
        """Makes `into` depend on the indices, and gives the tensor."""
        indices = Cell()
        for subscript, entry in zip(access.subscripts, declared(access.tensor.type), strict=True):
            if not at.frame.layouts.holds(size := at.frame.size(entry.size)):
                self.flow(subscript.value, indices, at)
            elif at.frame.position(subscript.value) != Position(at.axis, size):
                at.fault(indices)
        into.take(indices, at.guard)
        at.ledger.course.take(indices, at.guard)
        return self.value(access.tensor, at)

    def _write(self, access: ir.Access, value: ir.Expr, at: Place) -> Cell:
        tensor = self._access(access, written := Cell(), at)
        self.flow(value, written, at)
        written.take(at.control, at.guard)
        along = {*(access.axes | value.axes), at.axis} & at.frame.positions.keys()
        if len(along) > at.frame.may_hold(access.tensor.type):
            at.fault(written)
        tensor.take(written, at.guard)
        return tensor

    def _call(self, node: ir.Call, at: Place) -> Cell:
        callee = self._program.functions[node.callee]
        if callee.placement is not ir.Placement.HOST:
            return self._opaque(node, callee, at)
        frame = Frame(callee, at.frame.layouts)
        for generic, value in zip(callee.generics, node.generics, strict=True):
            if generic.kind is not ir.GenericKind.PACK:
                self._name(generic.symbol, value, at, frame)
            elif not frame.bind_pack(generic.symbol, at.frame.pack(value)):
                at.fault(at.ledger.shapes)
        for param, value in zip(callee.params, node.args, strict=True):
            self._name(param.symbol, value, at, frame)
            frame.types[param.symbol] = param.type
        for param, value in zip(callee.params, node.args, strict=True):
            at.convert(value.type, param.type, frame)
            if not frame.layouts.broadcasts(at.frame.shape(value.type), frame.shape(param.type)):
                at.fault(at.ledger.shapes)
        self.body(callee.body, replace(at, frame=frame))
        replace(at, frame=frame).convert(callee.result, node.type, at.frame)
        return frame.cells[frame.result]

    def _opaque(self, node: ir.Call, callee: ir.Function, at: Place) -> Cell:
        """Of an extern or a pointer kernel, all that is known is that it does the same with the same arguments."""
        inputs, result = Cell(), Cell.of(node.type)
        for value in (*node.generics, *node.args):
            self.flow(value, inputs, at)
        at.ledger.course.take(inputs, at.guard)
        for leaf in result.leaves():
            leaf.take(inputs, at.guard)
        if any(map(is_dynamic, tensors_in(node.type))):
            at.ledger.erase(None, at.guard)
        for param, value in zip(callee.params, node.args, strict=True):
            is_only_read = isinstance(of := unwrapped(param.type), Tensor) and of.borrow is Borrow.SHARED
            if tensors_in(value.type) and not is_only_read:
                for leaf in self.value(value, at).leaves():
                    leaf.take(inputs, at.guard)
        return result


def _extent(over: ir.Header, at: Place) -> Dim | None:
    """The size of which a loop visits each position."""
    if type(over) is ir.Tiles and not (over.lo or over.hi):
        return None if over.size and at.frame.layouts.holds(at.size(over.size)) else at.size(over.extent)
    if type(over) is ir.Range and at.frame.size_of(over.start) == dim(0) and not (over.step or over.inclusive):
        stop = at.frame.size_of(over.stop)
        return stop and at.ledger.as_shape(stop, at.guard)
    return None


def _is_amount(cast: ir.Cast, at: Place) -> bool:
    """Whether it makes a number to compute with from a `usize`. A kernel's cast to an integer may only compare."""
    is_compared = at.on_device and not at.frame.size_of(cast.operand) and not possible(cast.elem) & FLOATING
    return cast.operand.elem == Prim.USIZE and not is_compared


def _is_layout(value: ir.Expr) -> bool:
    """To compare these is to ask how a tensor lies in memory, which a rank's piece may answer in its own way."""
    return (isinstance(value, ir.TensorQuery) and value.query == "stride") or literal(value) in (0, 1)


def _holds_in_pieces(condition: ir.Expr, at: Place) -> bool:
    """Whether it compares sizes whose difference is proportional to the dimension, as the check of a reshape does."""
    if not (isinstance(condition, ir.Binary) and condition.op in ir.COMPARISONS):
        return False
    left, right = at.frame.size_of(condition.left), at.frame.size_of(condition.right)
    if not (left and right and at.frame.layouts.scales(at.ledger.as_shape(left - right, at.guard))):
        return False
    at.frame.layouts.needs_positions |= condition.op in ("!=", "<", ">")
    return True
