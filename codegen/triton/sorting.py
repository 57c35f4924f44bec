"""`argsort` and `gather`. See Note [Sorting]."""

from tgc.codegen.plan.nodes import CheckedGather
from tgc.codegen.text import call, tuple_of
from tgc.codegen.triton import checks
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim


def argsort(printer: TilePrinter, node: ir.Argsort) -> Value:
    value, along = printer.expression(node.operand), printer.tiles[node.along]
    [real] = printer.masks([node.axis])
    where = (real.aligned(value.axes), value.axes.index(node.axis))
    code = call("tg.argsort", value.code, *where, printer.expression(node.descending).code, along.stop, along.block)
    order = tuple(node.along if axis is node.axis else axis for axis in value.axes)
    return Value(code.method("to", INDEX), Prim.USIZE, order, narrow=True, natural=True)


def gather(printer: TilePrinter, node: ir.Gather) -> Value:
    value = printer.exact(printer.expression(node.operand))
    positions = printer.named(printer.expression(node.positions), "positions")
    order = printer.order(node.axes)
    lanes = [positions if a is node.axis else Value(printer.lanes(a), Prim.I32, (a,)) for a in value.axes]
    gathered = Value(call("tg.gather", value.code, tuple_of(each.aligned(order) for each in lanes)), node.elem, order)
    if not isinstance(node, CheckedGather):
        return gathered
    size, check = printer.tiles[node.axis].stop, checks.check_code(printer, node.check)
    inside = printer.named(Value(call("tg.within", positions.code, size, check), Prim.BOOL, positions.axes), "inside")
    strays = checks.report(printer, node.check, checks.outside(printer, inside, node.axes), positions, size, "position")
    zero = printer.literal(0, node.elem)
    return checks.nan_where(printer, strays, check, printer.where(inside, gathered, zero))
