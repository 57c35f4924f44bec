"""The wide forms of accesses, and the loops that are unrolled for them. See Note [Windows]."""

from tgc.codegen.plan.interface import stride_name
from tgc.codegen.plan.nodes import Constant, Route, Unrolled, Window
from tgc.codegen.plan.windows import MOST_TURNS
from tgc.codegen.text import Code, call, citation, infix, literal, tuple_of
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.tiles import TilePrinter
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.ir import analysis
from tgc.dsl.ir.evaluate import literal as literal_of


def window_of(printer: TilePrinter, route: Route) -> Window | None:
    """The route's window, if this code can use it."""
    if not printer.arranges or not route.window:
        return None
    variables = [term.symbol for _, term in route.window.offset if isinstance(term, ir.Var)]
    known = all(symbol in printer.turns_of or printer.variables[symbol].constant for symbol in variables)
    return route.window if known else None


def condition(printer: TilePrinter, window: Window) -> Code | None:
    """The constant that says whether to take the wide form, or `None` for always."""
    if window.repeats is None:
        return _vector(printer, window)
    times = printer.expression(window.repeats)
    return None if literal_of(window.repeats) else call("tg.is_power_of_2", times.code)


def load(printer: TilePrinter, route: Route, window: Window, pointers: Code, mask: Code | None, other: Code) -> Code:
    common = (pointers, mask or literal(None), other, *_run(printer, route, window))
    block = (printer.shape(route.order), route.order.index(window.axis))
    if window.repeats:
        tensor = printer.variable(analysis.tensor_of(route)).code.text
        stride = printer.parameter(stride_name(tensor, window.at))
        vector = None if window.number is None or other != literal(0) else _vector(printer, window)
        return call("tg.load_repeated", *common, stride, *block, printer.expression(window.repeats).code, VECTOR=vector)
    offset = _constant(printer, window.offset)
    return call("tg.load_strided", *common, *block, window.step, offset, _vector(printer, window))


def hold(printer: TilePrinter, route: Route, window: Window, value: Value) -> Value:
    """Keeps what one of a window's writes has for it, in a variable that nothing changes."""
    name = printer.names.fresh(f"{analysis.tensor_of(route).name}_part")
    printer.lines.add(f"{name} = {printer.spread(value, route.order).code}")
    held = Value(Code(name), value.elem, route.order)
    printer.interleaved[window.number, window.offset[0][0] % window.step] = held
    return held


def store(printer: TilePrinter, route: Route, window: Window, pointers: Code, mask: Code | None) -> Code:
    values = tuple_of(printer.interleaved.pop((window.number, at)).aligned(route.order) for at in range(window.step))
    tile, (first, size) = printer.tiles[window.axis], _run(printer, route, window)
    if offset := window.offset[0][0] // window.step * window.step:
        first = infix(first, "+", literal(offset))
    real = infix(tile.stop, "-", tile.start)
    where = (first, size, real, route.order.index(window.axis))
    return call("tg.store_interleaved", pointers, mask or literal(None), values, *where)


def _run(printer: TilePrinter, route: Route, window: Window) -> tuple[Code, Code]:
    """Its first index, and the size of its dimension. The index as it was written has made the checks."""
    outer, printer.checked = printer.checked, False
    first = printer.tensor(printer.expression(window.first))
    printer.checked = outer
    return first.aligned(route.order), printer.size(printer.interface.shape(route)[window.at].size).code


def _vector(printer: TilePrinter, window: Window) -> Code:
    return printer.parameter("VECTORS").then(f"[{window.number}]")


def _constant(printer: TilePrinter, terms: Constant) -> Code:
    """A Python number, while Triton compiles."""
    code = None
    for factor, term in terms:
        part = literal(abs(factor))
        if term:
            own = printer.turns_of.get(term.symbol) if isinstance(term, ir.Var) else None
            own = own or printer.expression(term).code
            part = own if abs(factor) == 1 else infix(part, "*", own)
        code = part if code is None and factor >= 0 else infix(code or literal(0), "+" if factor >= 0 else "-", part)
    return code or literal(0)


def unrolled(printer: TilePrinter, node: Unrolled) -> None:
    symbol, start, stop = node.over.symbol, _constant(printer, node.start), _constant(printer, node.stop)

    def each_turn() -> None:
        turn = printer.turns_of[symbol] = Code(printer.names.fresh(f"{symbol.name}_turn"))
        printer.lines.comment(citation(node.span))
        with printer.lines.block(f"for {turn} in {call('tl.static_range', start, stop)}"):
            printer.bind(symbol, Value(call("tg.const", turn, INDEX), Prim.USIZE, narrow=True))
            printer.body(node.body)
        del printer.turns_of[symbol]

    if not any(term for _, term in node.start + node.stop):
        each_turn()
        return
    turns = infix(stop, "-", start) if node.start else stop
    with printer.lines.block(f"if {infix(turns, '<=', literal(MOST_TURNS))}"):
        each_turn()
    with printer.lines.block("else"):
        printer.statement(ir.For(node.over, node.body, span=node.span))
