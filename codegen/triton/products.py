"""Products, and the ways round the crashes of Triton's search for their operands' layouts."""

from tgc.codegen.plan.nodes import Product
from tgc.codegen.schedule import facts
from tgc.codegen.text import call
from tgc.codegen.triton import reductions, tables
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import FLOAT, FP8, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis


class Products:
    def __init__(self, printer: TilePrinter) -> None:
        self._printer, kernel = printer, printer.plan.kernel
        self._reduced = facts.reduced(kernel) if printer.plan.products else set()
        searches = bool(printer.plan.products) and printer.infers_layouts
        self._counting = _counting(kernel) if searches else set()
        self._has_gather = searches and any(self._is_gather(x.access) for x in ir.find(kernel, ir.Load))

    def product(self, node: Product) -> Value:
        printer, order = self._printer, (*node.batch, node.rows, node.columns)
        total = node.total and printer.expression(node.total)
        a = self._operand(node.left).aligned((*node.batch, node.rows, node.axis))
        b = self._operand(node.right).aligned((*node.batch, node.axis, node.columns))
        a, b = tables.reordered(printer, node, a, b)
        kinds, precision = possible(node.left.elem), None
        others = {tensor.elem for tensor in printer.interface.tensors.values()} - {node.left.elem}
        if Prim.F64 in kinds and any(prim.bits < 32 for elem in others for prim in possible(elem)):
            a, b = (call("tg.hide_reads_from_dot", operand) for operand in (a, b))
        if Prim.F32 in kinds:
            precision = printer.expression(node.precision).code if node.precision else printer.parameter("PRECISION")
        accumulator = [printer.spread(total, order).code] if total else []
        # Free axes get sizes that the hardware takes. Other sizes, types and precisions are the helper's business.
        inner = printer.plan.axes[node.axis]
        if kinds <= FLOAT and not inner.is_fixed and not inner.is_whole and not node.precision:
            return Value(call("tl.dot", a, b, *accumulator, input_precision=precision), node.elem, order)
        fast = printer.expression(node.fast_accum).code if kinds & FP8 else None
        return Value(call("tg.dot", a, b, *accumulator, precision=precision, fast=fast), node.elem, order)

    def after_read(self, node: ir.Load, value: Value) -> None:
        """The choice between a gather and its fill is a condition on data, as in `_operand`."""
        if node.fill and self._has_gather and self._is_gather(node.access):
            self._printer.lines.add(f"{value.code} = {call('tg.stop_layout_search', value.code)}")

    def condition(self, node: ir.If | ir.Select, value: Value) -> Value:
        """Triton 3.6 crashes when it repeats a gather in the layout of a product, for the mask of another read."""
        if (
            self._has_gather
            and value.axes
            and self._is_data(node.condition)
            and ir.contains((node.then, node.otherwise), ir.Load)
        ):
            return value.spelt(call("tg.stop_layout_search", value.code))
        return value

    def _operand(self, node: ir.Expr) -> Value:
        match node:
            case ir.Filled(operand):
                return reductions.filled(self._printer, node, self._operand(operand))
            case ir.Cast(operand):
                return self._printer.cast(self._operand(operand), node.elem)
            case ir.Load():
                return self._printer.expression(node)
        value = self._printer.expression(node)
        # Triton crashes when it repeats a reduction, or a condition beside a gather, in the layout of an operand.
        conditions = [select.condition for select in ir.find(node, ir.Select) if select.condition.axes]
        reduced = ir.contains(conditions, ir.Reduce, ir.At) or analysis.used(conditions) & self._reduced
        gathered = self._has_gather and any(map(self._is_data, conditions))
        return value.spelt(call("tg.stop_layout_search", value.code)) if reduced or gathered else value

    def _is_gather(self, access: ir.Access) -> bool:
        return any(not each.proven and each.value.axes and self._is_data(each.value) for each in access.subscripts)

    def _is_data(self, value: ir.Expr) -> bool:
        return _is_data(value, self._counting)


def _counting(kernel: ir.ParFor) -> set[Symbol]:
    """The variables that hold only arithmetic on positions and scalars."""
    found: set[Symbol] = set()
    for let in ir.find(kernel, ir.Let):
        if not let.mutable and not ir.contains(let, ir.Reduce) and not _is_data(let.value, found):
            found.add(let.symbol)
    return found


def _is_data(value: ir.Expr, counting: set[Symbol]) -> bool:
    """Whether it may hold more than such arithmetic."""
    tiles = (node for node in ir.walk(value) if isinstance(node, ir.Load | ir.Var | ir.Field) and node.axes)
    return any(not isinstance(node, ir.Var) or node.symbol not in counting for node in tiles)
