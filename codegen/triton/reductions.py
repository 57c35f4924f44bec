"""What works across the positions of an axis: reductions, scans and `at`."""

from tgc.codegen.plan.nodes import CheckedAt
from tgc.codegen.text import Code, call, citation, infix, literal, tuple_of
from tgc.codegen.triton import checks
from tgc.codegen.triton.combine import combine_function
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import REAL, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import build

_REDUCTIONS = {"sum": "tl.sum", "any": "tg.any", "all": "tg.all", "max": "tg.reduce_max", "min": "tg.reduce_min"}


def identity(printer: TilePrinter, op: str, elem: Elem) -> Value:
    if op in ("sum", "any", "all"):
        return printer.literal(op == "all" if elem == Prim.BOOL else 0, elem)
    if possible(elem) <= REAL:
        return printer.literal(float("-inf" if op == "max" else "inf"), elem)
    return Value(call(f"tg.{op}_identity", printer.type(elem)), elem, constant=True)


def filled(printer: TilePrinter, node: ir.Filled, value: Value) -> Value:
    [real] = printer.masks([node.axis])
    return printer.where(real, printer.exact(value), identity(printer, node.op, value.elem))


def reduce(printer: TilePrinter, node: ir.Reduce, is_in_loop: bool) -> Value:
    value = printer.expression(node.operand)
    at, rest = value.axes.index(node.axis), value.without(node.axis)
    if node.op in ("argmax", "argmin"):
        positions = printer.expression(build.positions(node.axis, node.span))
        valid = printer.conjunction(printer.masks([node.axis]), value.axes) or call("tg.const", True, "tl.int1")
        code = call(f"tg.{node.op}", value.code, positions.aligned(value.axes), valid, at)
        return Value(code, Prim.USIZE, rest, narrow=True)
    code = printer.exact(value).code
    if len(rest) >= (1 if is_in_loop else 2) and possible(node.elem) & REAL:
        code = call("tg.hide_read_from_reduction", code)
    return Value(call(_REDUCTIONS[node.op], code, at), node.elem, rest)


def cumsum(printer: TilePrinter, node: ir.Cumsum) -> Value:
    value = printer.exact(printer.expression(node.operand))
    code = call("tl.cumsum", value.code, value.axes.index(node.axis), reverse=node.reverse or None)
    return Value(code, node.elem, value.axes)


def pick(printer: TilePrinter, node: ir.At) -> Value:
    value, tile, axes = printer.exact(printer.expression(node.operand)), printer.tiles[node.axis], (node.axis,)
    position = printer.named(printer.tensor(printer.expression(node.position)), "position")
    here = Value(infix(Code(tile.name), "==", position.code), Prim.BOOL, axes)
    here = printer.named(here.spelt(printer.conjunction([here, *printer.masks(axes)], axes) or here.code), "here")
    code = call("tg.pick", value.code, here.aligned(value.axes), value.axes.index(node.axis))
    picked = Value(code, node.elem, value.without(node.axis))
    if not isinstance(node, CheckedAt):
        return picked
    inside = Value(call("tg.in_tile", position.code, tile.start, tile.block, tile.stop), Prim.BOOL)
    failed = checks.outside(printer, inside, frozenset())
    lanes = checks.report(printer, node.check, failed, position, literal(0), "position")
    return checks.nan_where(printer, lanes, checks.check_code(printer, node.check), picked)


def scan(printer: TilePrinter, result: Symbol, node: ir.Scan) -> list[Value]:
    printer.lines.comment(citation(node.span))
    order = printer.order(axis for operand in node.operands for axis in operand.axes)
    values = [printer.spread(printer.exact(printer.expression(operand)), order) for operand in node.operands]
    function = printer.interface.module.fresh("combine")
    text, carried = combine_function(function, node, [value.elem for value in values])
    printer.helpers.append(text)
    extras = [printer.spread(printer.literal(0, elem), order) for elem in carried]
    if node.reverse:
        [real] = printer.masks([node.axis]) or [printer.literal(True, Prim.BOOL)]
        extras.append(printer.spread(printer.cast(real, Prim.I32), order))
    names = [printer.names.fresh(f"{result.name}_{at}") for at in range(len(values) + len(extras))]
    operands = [value.code for value in (*values, *extras)]
    scanned = tuple_of(operands) if len(operands) > 1 else operands[0]
    code = call("tl.associative_scan", scanned, order.index(node.axis), function, reverse=node.reverse or None)
    printer.lines.add(f"{', '.join(names)} = {code}")
    return [Value(Code(name), value.elem, order) for name, value in zip(names, values, strict=False)]
