"""An operand that is looked up by its codes. See Note [Tables]."""

from tgc.codegen.plan.interface import stride_name
from tgc.codegen.plan.nodes import Product
from tgc.codegen.text import Code, call, tuple_of
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim


def tabulated(printer: TilePrinter, node: ir.Tabulated) -> Value:
    if not printer.arranges:
        return printer.expression(node.plain)
    lines, order = printer.lines, printer.order(node.axes)
    name, table, number = (Code(printer.names.fresh(wish)) for wish in ("decoded", "table", "number"))
    with lines.block(f"if {_suits(printer, node)}"):
        lines.add(f"{table} = tl.tuple([])")
        with lines.block(f"for {number} in tl.static_range(16)"):
            printer.bind(node.symbol, Value(call("tg.const", number, printer.type(Prim.U32)), Prim.U32))
            lines.add(f"{table} += {tuple_of([printer.spread(printer.expression(node.entry), order).code])}")
        code = printer.spread(printer.expression(node.code), order).code
        lines.add(f"{name} = {call('tg.look_up', table, code, order.index(node.axis))}")
    with lines.block("else"):
        lines.add(f"{name} = {printer.spread(printer.expression(node.plain), order).code}")
    return Value(name, node.elem, order)


def reordered(printer: TilePrinter, product: Product, left: Code, right: Code) -> tuple[Code, Code]:
    """The operands, as suits a right one that is looked up along the contracted axis."""
    node = next(iter(ir.find(product.right, ir.Tabulated)), None)
    if node is None or node.axis != product.axis or not printer.arranges:
        return left, right
    a, b = (Code(printer.names.fresh(wish)) for wish in ("left", "right"))
    printer.lines.add(f"{a}, {b} = {call('tg.as_looked_up', left, right, _suits(printer, node))}")
    return a, b


def _suits(printer: TilePrinter, node: ir.Tabulated) -> Code:
    runs = tuple_of(printer.expression(run).code for run in node.runs)
    stride = printer.parameter(stride_name(printer.variable(node.packed).code.text, node.dimension))
    return call("tg.suits_table", printer.type(node.elem), stride, printer.tiles[node.axis].block, runs)
