"""Moves and borrows: what a value takes from the variables that it is made of.

Reading a variable takes nothing. A value is `transfer`red where it is bound, passed or given as a result: an owned
tensor moves, and a `&mut` counts as a write. So no variable that may still be used shares memory with one that has been
written since.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product, takewhile

from tgc.dsl import ir
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import borrows as errors
from tgc.dsl.checker.loans import Place
from tgc.dsl.checker.structure import borrowed, borrows
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Borrow, Tuple, Type
from tgc.dsl.ir import build
from tgc.grammar import Span

Transfer = tuple[Place, Borrow]


def use(cx: Context, place: Place, type: Type) -> None:
    if borrows(type):
        _require_alive(cx, place)
        cx.loans.use(place)


def _require_alive(cx: Context, place: Place) -> None:
    if reason := cx.loans.invalidation(place):
        raise errors.invalidated(place, reason)


def place_of(value: ir.Expr) -> Place | None:
    match value:
        case ir.Var(symbol):
            return Place(symbol, (), value.span)
        case ir.Field(of, position):
            outer = place_of(of)
            return outer and Place(outer.symbol, (*outer.path, position), value.span)
    return None


def require_writable(cx: Context, tensor: ir.Expr) -> None:
    place = place_of(tensor)
    variable = cx.variables.get(place.symbol) if place else None
    held = borrows(tensor.type)
    # Each error mends its declaration, since further writes have the same cause.
    if Borrow.SHARED in held:
        rejection = errors.read_only(tensor, variable, parameter=bool(variable and variable.symbol in cx.parameters))
        if variable and variable.symbol in cx.parameters:
            variable.type = borrowed(variable.type, Borrow.MUTABLE)
        raise rejection
    if Borrow.OWNED in held and variable and not variable.mutable:
        variable.mutable = True
        raise errors.immutable(variable, tensor.span, "write to")


def lent_for_writing(cx: Context, value: ir.Expr) -> ir.Expr:
    """`&mut value`. For a view, that reaches through to the tensor which it shows."""
    type = borrowed(value.type, Borrow.MUTABLE)
    if isinstance(value, ir.View) and value.op in ("permute", "reshape", "narrow"):
        return replace(value, tensor=lent_for_writing(cx, value.tensor), type=type)
    if isinstance(value, ir.View) and Borrow.SHARED in borrows(value.type):
        raise errors.unwritable_view(value)
    require_writable(cx, value)
    return retyped(cx, value, type)


def write(cx: Context, tensor: ir.Expr) -> None:
    require_writable(cx, tensor)
    transfer(cx, [(tensor, borrowed(tensor.type, Borrow.MUTABLE))])


def transfer(cx: Context, values: Iterable[tuple[ir.Expr, Type]]) -> frozenset[Symbol]:
    """Hands over several values at once, each as the type beside it. Returns the variables that they borrow from."""
    transfers = _together(cx, values)
    for place, _ in transfers:
        _require_alive(cx, place)
    for place, borrow in transfers:
        if borrow is Borrow.OWNED:
            cx.loans.move(place)
        elif borrow is Borrow.MUTABLE:
            cx.loans.write(place)
    return frozenset().union(*(cx.loans.lineage(p.symbol) for p, borrow in transfers if borrow is not Borrow.OWNED))


def _together(cx: Context, values: Iterable[tuple[ir.Expr, Type]]) -> list[Transfer]:
    found: list[Transfer] = []
    held: list[Transfer] = []
    for value, type in values:
        for (first, how), change in product(held, _changes_in(cx, value.span, held[0][0].span) if held else ()):
            if _share_memory(cx, first, change):
                raise errors.aliased(first, how, change, Borrow.MUTABLE)
        transfers = _transfers(cx, value, type)
        for (first, how), (second, again) in product(found, transfers):
            if {how, again} != {Borrow.SHARED} and _share_memory(cx, first, second):
                raise errors.aliased(first, how, second, again)
        found += transfers
        # A plain borrow is the tensor itself, whatever is written to it, unless that can move.
        lent = place_of(value) and not any(_may_move(cx, place) for place, _ in transfers)
        held += [] if lent else transfers
    return found


def _may_move(cx: Context, place: Place) -> bool:
    return not cx.kernel and Borrow.OWNED in borrows(cx.variables[place.symbol].type)


def _changes_in(cx: Context, span: Span, since: Span) -> list[Place]:
    """The writes and moves inside `span`, which was checked after `since`."""
    recent = takewhile(lambda change: change.span.start >= since.start, reversed(cx.loans.changes))
    return [change for change in recent if span.start <= change.span.start < span.end]


def _share_memory(cx: Context, a: Place, b: Place) -> bool:
    if a.symbol is b.symbol and Borrow.SHARED not in borrows(cx.variables[a.symbol].type):
        return a.overlaps(b)
    return not cx.loans.lineage(a.symbol).isdisjoint(cx.loans.lineage(b.symbol))


def _transfers(cx: Context, value: ir.Expr, type: Type) -> list[Transfer]:
    held = borrows(type)
    if not held:
        return []
    if place := place_of(value):
        return _of_place(place, type)
    match value:
        case ir.Tuple(items) if isinstance(type, Tuple):
            return _together(cx, zip(items, type.items, strict=True))
        case ir.View(op, tensor) if op != "clone":
            return _transfers(cx, tensor, type)
        case ir.Closure(args=captured):
            return [each for held in captured for each in _transfers(cx, held, held.type)]
        case ir.Block(_, inner):
            return _of_arm(cx, inner, type)
        case ir.Field(of):
            return _transfers(cx, of, of.type)
        case ir.IfValue(_, then, otherwise):
            return _of_arm(cx, then, type) + _of_arm(cx, otherwise, type)
    return []


def _of_arm(cx: Context, value: ir.Expr, type: Type) -> list[Transfer]:
    """What the value of a block or an arm owns was moved where that ends. Only its borrows remain."""
    transfers = _transfers(cx, value, value.type if Borrow.OWNED in borrows(value.type) else type)
    return [each for each in transfers if each[1] is not Borrow.OWNED or Borrow.OWNED not in borrows(value.type)]


def _of_place(place: Place, type: Type) -> list[Transfer]:
    if isinstance(type, Tuple):
        fields = (replace(place, path=(*place.path, i)) for i in range(len(type.items)))
        return [each for field, item in zip(fields, type.items, strict=True) for each in _of_place(field, item)]
    held = borrows(type)
    return [(place, borrow) for borrow in (Borrow.OWNED, Borrow.MUTABLE, Borrow.SHARED) if borrow in held][:1]


def hold(cx: Context, symbol: Symbol, value: ir.Expr, type: Type) -> None:
    """Transfers `value` into a variable."""
    held = borrows(type)
    if held:
        lenders = transfer(cx, [(value, type)])
        cx.loans.restore(symbol)
        cx.loans.lend(symbol, lenders, writes=Borrow.MUTABLE in held)
        if held != {Borrow.OWNED} and _expands(value):
            cx.loans.foreign.add(symbol)


def temporary(cx: Context, value: ir.Expr, name: str = "value") -> ir.Var:
    """Transfers `value` into a new variable, so that it can be named twice or under another type."""
    variable = cx.spill(value, name)
    hold(cx, variable.symbol, value, value.type)
    return variable


def retyped(cx: Context, value: ir.Expr, type: Type) -> ir.Expr:
    """The same run-time value under another type."""
    if value.type == type:
        return value
    if isinstance(value, ir.Const | ir.TypeValue) or place_of(value):
        return replace(value, type=type)
    with cx.block() as body:
        variable = replace(temporary(cx, value), type=type)
        transfer(cx, [(variable, type)])
    return build.block(body, variable, value.span)


def may_pass_for_owned(cx: Context, view: ir.Expr) -> bool:
    """Whether a function may return `view`: all that it borrows from ends with the function."""
    lenders = {each for place, _ in _transfers(cx, view, view.type) for each in cx.loans.lineage(place.symbol)}
    # The rest of a loop around this place is not checked yet, and may assign another borrow.
    may_change = any(cx.variables[each].loops < len(cx.loops) for each in lenders & cx.loans.assignable)
    return not (_expands(view) or may_change or lenders & cx.loans.foreign)


def _expands(value: ir.Expr) -> bool:
    match value:
        case ir.View(op, inner) if op != "clone":
            return op == "expand" or _expands(inner)
        case ir.Block(_, inner) | ir.Field(inner):
            return _expands(inner)
        case ir.IfValue(_, then, otherwise):
            return _expands(then) or _expands(otherwise)
        case ir.Tuple(items):
            return any(map(_expands, items))
    return False


def require_apart(cx: Context, value: ir.Expr, type: Type) -> None:
    """No two parts of `value` may share memory, if either is written or moved."""
    _transfers(cx, value, type)
