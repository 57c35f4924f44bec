"""Reads, writes and atomics. One function builds every address and mask."""

import math
from typing import NamedTuple

from tgc.codegen.plan.interface import stride_name
from tgc.codegen.plan.nodes import Route, Window, route_of
from tgc.codegen.text import Code, call, chain, citation, conditional, infix, literal, tuple_of
from tgc.codegen.triton import checks, numbers, windows
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import FP8, INTEGRAL, Prim, possible
from tgc.dsl.core.types import UNIT
from tgc.dsl.ir import analysis


class Indices(NamedTuple):
    values: list[Value]
    inside: list[Value]
    """Which lanes are in range, for each index that is not proven to be."""
    strays: dict[int, Value]
    """The lanes that fail each check, by its number."""


def load(printer: TilePrinter, node: ir.Load, name: str | None = None) -> Value:
    """Reads into a variable. Without a `fill`, what is masked reads as 0."""
    route = route_of(node)
    fill, order = node.fill and printer.expression(node.fill), route.order
    found = indices(printer, route)
    pointer, mask = address(printer, route, found)
    zero = literal(0.0 if possible(node.elem) & FP8 or not possible(node.elem) & INTEGRAL else 0)
    other = printer.exact(fill).aligned(order) if fill else zero
    if route.masks_to_nan:
        other = printer.exact(printer.literal(math.nan, node.elem)).code
    name = name or printer.names.fresh(f"{analysis.tensor_of(route).name}_{'tile' if order else 'value'}")
    read = call("tl.load", pointer, mask=mask, other=mask and other)
    window = windows.window_of(printer, route)
    if fill and mask and not numbers.is_sound_other(fill):
        window = None
        mask = printer.named(Value(mask, Prim.BOOL, order), "inside").code
        read = call("tl.where", mask, call("tl.load", pointer, mask=mask, other=zero), other)
    if window:
        wide = windows.load(printer, route, window, *address(printer, route, found, window), other)
        test = windows.condition(printer, window)
        read = conditional(test, wide, read) if test else wide
    if route.descriptor:
        by_tma = call("tg.load_tile", *block(printer, route))
        _either(printer, route, f"{name} = {read}", f"{name} = {by_tma}")
    else:
        printer.lines.add(f"{name} = {read}")
    value = Value(Code(name), node.elem, order)
    if not route.masks_to_nan:
        checks.after_read(printer, route, found.strays, value)
    return value


def store(printer: TilePrinter, node: ir.Store) -> None:
    printer.lines.comment(citation(node.span))
    route, value = route_of(node), checks.written(printer, node)
    found = indices(printer, route)
    pointer, mask = address(printer, route, found)
    if window := windows.window_of(printer, route):
        value = windows.hold(printer, route, window, value)
        with printer.lines.block(f"if not {windows.condition(printer, window)}"):
            printer.lines.add(call("tl.store", pointer, value.code, mask=mask))
        if window.is_last:
            with printer.lines.block("else"):
                printer.lines.add(windows.store(printer, route, window, *address(printer, route, found, window)))
    elif route.descriptor:
        value = printer.named(printer.spread(value, route.order), f"{analysis.tensor_of(route).name}_tile")
        described = call("tg.store_tile", *block(printer, route), value.code)
        _either(printer, route, call("tl.store", pointer, value.code, mask=mask), described)
    else:
        printer.lines.add(call("tl.store", pointer, value.aligned(route.order), mask=mask))
    printer.lines.catch_up()


def atomic(printer: TilePrinter, node: ir.Atomic) -> Value:
    printer.lines.comment(citation(node.span))
    route = route_of(node)
    if route.counter is not None:
        return _count(printer, node)
    value = printer.spread(checks.written(printer, node), route.order)
    pointer, mask = address(printer, route, indices(printer, route))
    old = Value(call(f"tg.atomic_{node.op}", pointer, value.code, mask), value.elem, route.order)
    if node.type != UNIT:
        return printer.named(old, "old")
    printer.lines.add(old.code)
    return Value(literal(None), Prim.BOOL, constant=True)


def _count(printer: TilePrinter, node: ir.Atomic) -> Value:
    """The scalar indices choose a table, and the others an offset in it. See Note [Counting]."""
    route = route_of(node)
    addend = printer.exact(
        printer.expression(node.value.operand if isinstance(node.value, ir.Broadcast) else node.value)
    )
    found = indices(printer, route)
    table, offsets = [printer.variable(analysis.tensor_of(route)).code], list[Code]()
    for at, (subscript, index) in enumerate(zip(route.subscripts, found.values, strict=True)):
        (offsets if subscript.value.axes else table).append(_offset(printer, route, at, index))
    mask = printer.conjunction([*printer.guards, *printer.masks(route.order), *found.inside], route.order)
    bins = printer.parameter("BINS").then(f"[{route.counter}]")
    printer.lines.add(call("tg.atomic_count", chain("+", table), chain("+", offsets), addend.code, mask, bins))
    return Value(literal(None), Prim.BOOL, constant=True)


def _offset(printer: TilePrinter, route: Route, at: int, index: Value) -> Code:
    """How many elements an index leads along the dimension `at`."""
    stride = printer.parameter(stride_name(printer.variable(analysis.tensor_of(route)).code.text, at))
    if printer.interface.shape(route)[at].pack:
        return call("tg.pack_offset", printer.tensor(index).aligned(route.order), stride)
    return infix(index.aligned(route.order), "*", stride)


def indices(printer: TilePrinter, route: Route) -> Indices:
    """Computes and checks them."""
    found, name = Indices([], [], {}), analysis.tensor_of(route).name
    for subscript, entry, number in zip(route.subscripts, printer.interface.shape(route), route.checks, strict=True):
        index = printer.expression(subscript.value)
        if index.elem not in (Prim.USIZE, Prim.I64, Prim.I32):
            index = printer.cast(index, Prim.I64)
        if not subscript.proven:
            index, size = printer.named(printer.tensor(index), f"{name}_index"), printer.size(entry.size).code
            # Given its check, the test folds away where the launch finds that it cannot fail.
            check = [] if number is None else [checks.check_code(printer, number)]
            found.inside.append(Value(call("tg.within", index.code, size, *check), Prim.BOOL, index.axes))
            if number is not None and printer.checked:
                failed = checks.outside(printer, found.inside[-1], route.axes)
                found.strays[number] = checks.report(printer, number, failed, index, size, name)
        found.values.append(index)
    return found


def address(
    printer: TilePrinter, route: Route, found: Indices, without: Window | None = None
) -> tuple[Code, Code | None]:
    """Pointers over all of the route's axes, and which of them may be used. A window adds its own dimension."""
    base, order = printer.variable(analysis.tensor_of(route)).code, route.order
    pointer, conditions = base, [*printer.guards, *printer.masks(order), *found.inside]
    for at, (entry, index) in enumerate(zip(printer.interface.shape(route), found.values, strict=True)):
        if without and at == without.at:
            conditions = [condition for condition in conditions if without.axis not in condition.axes]
        elif entry.pack or index.number != 0:
            pointer = infix(pointer, "+", _offset(printer, route, at, index))
    if route.axes and route.axes != set(order):
        pointer = call("tl.broadcast_to", pointer, printer.shape(order))
    elif order and not route.axes:
        pointer = printer.full(Value(pointer, Prim.I64), order)
    if route.steps is not None and not without:
        strides = ((printer.parameter(stride_name(base.text, at)), factor) for at, factor in route.steps)
        steps = [tuple_of((x, printer.variable(factor).code) if factor else (x,)) for x, factor in strides]
        pointer = call("tg.along_last_axis", pointer, *steps)
    return pointer, printer.conjunction(conditions, order)


def block(printer: TilePrinter, route: Route) -> list[Code]:
    """The descriptor, where its block starts, and whether it is flipped. Rows and columns are the last coordinates."""
    assert route.descriptor is not None
    outer, printer.checked = printer.checked, False
    starts = []
    for subscript, first in zip(route.subscripts, route.corner, strict=True):
        start = printer.expression(first)
        starts.append(start.code if subscript.proven else call("tg.coordinate", printer.tensor(start).code))
    printer.checked = outer
    (outer_rows, outer_columns), name = route.descriptor.outer, printer.names.descriptors[route.descriptor]
    tiled = (*outer_rows, *outer_columns, route.descriptor.rows, route.descriptor.columns)
    corner = [*(start for at, start in enumerate(starts) if at not in tiled), *(starts[at] for at in tiled)]
    return [printer.parameter(name), tuple_of(corner), printer.parameter(f"{name}_T")]


def _either(printer: TilePrinter, route: Route, by_pointers: object, by_tma: object) -> None:
    """The launch chooses, by passing a descriptor or `None`."""
    assert route.descriptor is not None
    with printer.lines.block(f"if {printer.names.descriptors[route.descriptor]} is None"):
        printer.lines.add(by_pointers)
    with printer.lines.block("else"):
        printer.lines.add(by_tma)
