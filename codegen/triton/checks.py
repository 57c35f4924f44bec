"""The checks that a GPU reports, and the NaN that a stray read gives. See Note [Strays] and Note [Marks]."""

from dataclasses import replace

from tgc.codegen.plan.nodes import CheckedOffset, Route, route_of
from tgc.codegen.text import Code, call, chain, infix, prefix
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import FP8, REAL, Prim, possible
from tgc.dsl.core.symbols import Symbol


def check_code(printer: TilePrinter, number: int) -> Code:
    """A constant that is 0 where the launch need not make the check."""
    return printer.parameter("CHECKS").then(f"[{number}]")


def report(printer: TilePrinter, number: int, failed: Value, index: Value, limit: Code, wish: str) -> Value:
    """Checks the lanes where `failed` holds, which has all axes of `index`. Gives those that stray."""
    arguments = (index.aligned(failed.axes), limit, check_code(printer, number))
    lanes = printer.named(failed.spelt(call("tg.stray", failed.code, *arguments)), f"{wish}_stray")
    # ptxas moves no read above a write, so a report between two reads would make them take turns.
    printer.lines.later(call("tg.report", lanes.code, *arguments, printer.parameter("STRAYS")))
    return lanes


def offset(printer: TilePrinter, node: CheckedOffset) -> Value:
    value = printer.expression(node.value)
    if printer.checked:
        value, most = printer.named(value, "offset"), printer.size(node.most.size).code
        below, above = infix(value.code, "<", printer.expression(node.least).code), infix(value.code, ">", most)
        report(printer, node.check, Value(infix(below, "|", above), Prim.BOOL), value, most, "offset")
    return value


def outside(printer: TilePrinter, inside: Value, axes: frozenset[Symbol]) -> Value:
    """The lanes of an operation over `axes` that are real and chosen, and not `inside`."""
    order = printer.common_order([inside, *printer.guards])
    conditions = [*printer.guards, *printer.masks(order), *printer.occupied(axes - set(order))]
    failed = chain("&", [prefix("~", inside.aligned(order)), *(each.aligned(order) for each in conditions)])
    return Value(failed, Prim.BOOL, order)


def nan_where(printer: TilePrinter, lanes: Value, check: Code, value: Value) -> Value:
    if not possible(value.elem) & (REAL | FP8):
        return value
    order = printer.common_order([value, lanes])
    # Padding that turns to NaN lies beside real lanes that do, so no sum can tell that it is not 0.
    return replace(value, code=call("tg.nan_where", lanes.aligned(order), value.aligned(order), check), axes=order)


def after_read(printer: TilePrinter, route: Route, strays: dict[int, Value], value: Value) -> None:
    """For the lanes that failed each check, sets the read's mark, or else puts NaN into the variable `value`."""
    for number, lanes in strays.items():
        check = printer.plan.checks[number]
        marks = [printer.marks[m] for m in route.marks if m.check == check and set(m.order) == set(lanes.axes)]
        if marks:
            printer.lines.add(f"{marks[0].code} = {infix(marks[0].code, '|', lanes.aligned(marks[0].axes))}")
        elif (spoilt := nan_where(printer, lanes, check_code(printer, number), value)) is not value:
            printer.lines.add(f"{value.code} = {spoilt.code}")


def written(printer: TilePrinter, node: ir.Store | ir.Atomic) -> Value:
    """The value to write, with NaN where a read that it depends on has left a mark."""
    value, marks = printer.exact(printer.expression(node.value)), route_of(node).marks
    for order in dict.fromkeys(mark.order for mark in marks):
        alike = [mark for mark in marks if mark.order == order]
        lanes = Value(chain("|", (printer.marks[mark].code for mark in alike)), Prim.BOOL, order)
        for axis in order:
            if axis in printer.plan.axes.mixed or axis not in node.access.axes:
                lanes = Value(call("tg.any", lanes.code, lanes.axes.index(axis)), Prim.BOOL, lanes.without(axis))
        checks = chain("or", (check_code(printer, printer.plan.checks.index(mark.check)) for mark in alike))
        value = nan_where(printer, lanes, checks, printer.spread(value, printer.common_order([value, lanes])))
    return value
