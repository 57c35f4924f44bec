"""Lowering of what works across the positions of an axis: reductions, scans and `dot`.

Padding is filled only where it may not be 0.
"""

from dataclasses import dataclass, replace

from tgc.codegen.interface import Interface
from tgc.codegen.lower.accesses import Accesses
from tgc.codegen.lower.combine import combine_function
from tgc.codegen.lower.values import Order, Value
from tgc.codegen.schedule import facts
from tgc.codegen.text import Code, call, citation, infix, literal, tuple_of
from tgc.dsl import ir
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import FLOAT, FP8, REAL, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build


@dataclass(frozen=True, slots=True)
class Product:
    """A `dot`, for the cost model."""

    rows: Symbol
    columns: Symbol
    inner: Symbol
    elem: Elem
    precision: Code | None
    loops: Order


class Tiles(Accesses):
    def __init__(self, kernel: ir.ParFor, interface: Interface) -> None:
        super().__init__(kernel, interface)
        self.products: list[Product] = []
        self.helpers: list[str] = []
        """The functions that the kernel's scans call."""
        self._scanned: dict[Symbol, list[Value]] = {}
        self._fixed = {over.symbol for over in ir.find(kernel, ir.Tiles) if over.size}
        multiplies = ir.contains(kernel, ir.Dot)
        self._reduced = facts.reduced(kernel) if multiplies else set()
        self._gathers_and_multiplies = multiplies and any(map(_is_gather, ir.find(kernel, ir.Load)))

    def load(self, node: ir.Load, order: Order, name: str | None = None) -> Value:
        """The choice between a gather and its fill is a condition on data, as in `_operand`."""
        value = super().load(node, order, name)
        if node.fill and self._gathers_and_multiplies and _is_gather(node):
            self.lines.add(f"{value.code} = {call('tg.anchored', value.code)}")
        return value

    def condition(self, node: ir.If | ir.Select) -> Value:
        """Triton 3.6 crashes when it repeats a gather in the layout of a product, for the mask of another read."""
        value = super().condition(node)
        masks_a_read = self._gathers_and_multiplies and ir.contains((node.then, node.otherwise), ir.Load)
        if masks_a_read and value.axes and _is_data(node.condition):
            return value.spelt(call("tg.anchored", value.code))
        return value

    def _expression(self, node: ir.Expr) -> Value:
        match node:
            case ir.Dot():
                return self._dot(node, None)
            case ir.Binary("+", total, ir.Dot() as dot) | ir.Binary("+", ir.Dot() as dot, total) if (
                total.axes == dot.axes
            ):
                return self._dot(dot, self.expression(total))
            case ir.Reduce():
                return self._reduce(node)
            case ir.Cumsum(operand, axis, reverse):
                value = self.exact(self.cast(self.expression(operand), node.elem))
                # Going forwards, the padding comes after all that is real.
                value = self._filled(value, axis, "sum") if reverse else value
                return Value(
                    call("tl.cumsum", value.code, value.axes.index(axis), reverse=reverse or None),
                    node.elem,
                    value.axes,
                )
            case ir.At():
                return self._at(node)
            case ir.Rename(operand, old, new):
                value = self.expression(operand)
                axes = tuple(new if axis is old else axis for axis in value.axes)
                return replace(value, axes=axes, zero=frozenset(new if axis is old else axis for axis in value.zero))
            case ir.Field(ir.Var(symbol), position):
                return self._scanned[symbol][position]
            case ir.Identity(op):
                return self._identity(op, node.elem)
            case ir.Filled(operand, axis, op):
                return self._filled(self.expression(operand), axis, op)
        return super()._expression(node)

    def statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Let(symbol, ir.Scan() as scan):
                self._scanned[symbol] = self._scan(symbol, scan)
            case _:
                super().statement(node)

    def _identity(self, op: str, elem: Elem) -> Value:
        if op in ("sum", "any", "all"):
            return self.literal(op == "all" if elem == Prim.BOOL else 0, elem)
        if possible(elem) <= REAL:
            return self.literal(float("-inf" if op == "max" else "inf"), elem)
        return Value(call(f"tg.{op}_identity", self.type(elem)), elem, constant=True)

    def _filled(self, value: Value, axis: Symbol, op: str) -> Value:
        masks = self.masks([axis])
        if not masks or (op in ("sum", "any") and axis in value.zero):
            return value
        return replace(
            self.where(masks[0], value, self._identity(op, value.elem)),
            zero=value.zero - {axis} if op == "sum" else frozenset(),
        )

    def _reduce(self, node: ir.Reduce) -> Value:
        op, value = node.op, self.expression(node.operand)
        at = value.axes.index(node.axis)
        rest = value.axes[:at] + value.axes[at + 1 :]
        if op in ("argmax", "argmin"):
            positions = self.expression(build.positions(node.axis, node.span))
            valid = self.conjunction(self.masks([node.axis]), value.axes) or call("tg.const", True, "tl.int1")
            code = call(f"tg.{op}", value.code, positions.aligned(value.axes), valid, at)
            assert positions.magnitude is not None
            return Value(code, Prim.USIZE, rest, magnitude=positions.magnitude + dim(1))  # Over nothing it is -1.
        value = self._filled(self.exact(self.cast(value, node.elem)), node.axis, op)
        function = {"sum": "tl.sum", "any": "tg.any", "all": "tg.all"}.get(op, f"tg.reduce_{op}")
        exposed = len(rest) >= (1 if self.loops else 2) and possible(node.elem) & REAL
        return Value(call(function, call("tg.screened", value.code) if exposed else value.code, at), node.elem, rest)

    def _at(self, node: ir.At) -> Value:
        value, state = self.exact(self.expression(node.operand)), self.axes[node.axis]
        position = self.named(self.tensor(self.expression(node.position)), "position")
        here = Value(infix(Code(state.name), "==", position.code), Prim.BOOL, (node.axis,))
        here = self.named(
            here.spelt(self.conjunction([here, *self.masks([node.axis])], here.axes) or here.code), "here"
        )
        at = value.axes.index(node.axis)
        code = call("tg.pick", value.code, here.aligned(value.axes), at)
        picked = Value(code, node.elem, value.axes[:at] + value.axes[at + 1 :])
        match node.position:
            case ir.Binary("-", ir.AxisQuery("end", axis), ir.Const(1)) | ir.AxisQuery("start", axis) if (
                axis is node.axis and axis not in self._wholes
            ):
                return picked
        inside = call("tg.in_tile", position.code, state.start, state.block, state.stop)
        check = self.other_check("position", node, state.extent)
        failed = self.outside(Value(inside, Prim.BOOL), frozenset())
        return self.nan_where(self.report(check, failed, position, literal(0), "position"), picked)

    def _scan(self, result: Symbol, node: ir.Scan) -> list[Value]:
        self.lines.comment(citation(node.span))
        order = self.order(frozenset().union(*(operand.axes for operand in node.operands)))
        values = [self.spread(self.exact(self.expression(operand)), order) for operand in node.operands]
        function = self.interface.module.fresh("combine")
        text, carried = combine_function(function, node, [value.elem for value in values])
        self.helpers.append(text)
        extras = [self.spread(self.literal(0, elem), order) for elem in carried]
        if node.reverse:
            [real] = self.masks([node.axis]) or [self.literal(True, Prim.BOOL)]
            extras.append(self.spread(self.cast(real, Prim.I32), order))
        names = [self.names.fresh(f"{result.name}_{at}") for at in range(len(values) + len(extras))]
        operands = [value.code for value in (*values, *extras)]
        scanned = tuple_of(operands) if len(operands) > 1 else operands[0]
        scan = call("tl.associative_scan", scanned, order.index(node.axis), function, reverse=node.reverse or None)
        self.lines.add(f"{', '.join(names)} = {scan}")
        return [Value(Code(name), value.elem, order) for name, value in zip(names, values, strict=False)]

    def _dot(self, node: ir.Dot, total: Value | None) -> Value:
        rows, columns = order = self.order(node.axes)
        left, right = (node.left, node.right) if rows in node.left.axes else (node.right, node.left)
        # 0 times NaN is NaN, so both operands need zeros in the padding.
        a, b = (
            self._filled(self._operand(operand, wanted), node.axis, "sum").aligned(wanted)
            for operand, wanted in ((left, (rows, node.axis)), (right, (node.axis, columns)))
        )
        kinds, precision = possible(left.elem), None
        others = {tensor.elem for tensor in self.interface.tensors.values()} - {left.elem}
        if Prim.F64 in kinds and any(prim.bits < 32 for elem in others for prim in possible(elem)):
            a, b = (call("tg.detached", operand) for operand in (a, b))
        if Prim.F32 in kinds:
            precision = self.expression(node.precision).code if node.precision else Code("PRECISION")
        self.products.append(Product(rows, columns, node.axis, left.elem, precision, tuple(self.loops)))
        accumulator = [self.spread(total, order).code] if total else []
        # Free axes get sizes that the hardware takes. Other sizes, types and precisions are the helper's business.
        free = not any(self.axes[node.axis] is self.axes[axis] for axis in self._fixed | self._wholes)
        if kinds <= FLOAT and free and not node.precision:
            return Value(call("tl.dot", a, b, *accumulator, input_precision=precision), node.elem, order)
        fast = self.expression(node.fast_accum).code if kinds & FP8 else None
        return Value(call("tg.dot", a, b, *accumulator, precision=precision, fast=fast), node.elem, order)

    def _operand(self, node: ir.Expr, order: Order) -> Value:
        """A read that feeds a `dot` is made in the order that the `dot` wants."""
        if isinstance(node, ir.Load):
            return self.load(node, order)
        if isinstance(node, ir.Cast):
            return self.cast(self._operand(node.operand, order), node.elem)
        value = self.expression(node)
        # Triton crashes when it repeats a reduction, or a condition beside a gather, in the layout of an operand.
        conditions = [select.condition for select in ir.find(node, ir.Select) if select.condition.axes]
        reduced = ir.contains(conditions, ir.Reduce, ir.At) or analysis.used(conditions) & self._reduced
        gathered = self._gathers_and_multiplies and any(map(_is_data, conditions))
        return value.spelt(call("tg.anchored", value.code)) if reduced or gathered else value


def _is_gather(load: ir.Load) -> bool:
    return any(not each.proven and each.value.axes and _is_data(each.value) for each in load.access.subscripts)


def _is_data(value: ir.Expr) -> bool:
    """Whether it may hold more than arithmetic on positions and scalars."""
    return any(isinstance(node, ir.Load | ir.Var) and node.axes for node in ir.walk(value))
