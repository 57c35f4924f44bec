"""Binds the names of a pattern to a value, and records what each then stands for: a dimension, type or borrow."""

from collections.abc import Container, Iterator

from tgc.dsl import ir
from tgc.dsl.checker import literals, ownership, sizes
from tgc.dsl.checker.context import Context, plain
from tgc.dsl.checker.errors import flow, values
from tgc.dsl.checker.literals import Flex
from tgc.dsl.checker.resolution import plain_name
from tgc.dsl.checker.scope import POISON, Dimension, Element, Variable
from tgc.dsl.checker.structure import borrows, erased, is_numeric
from tgc.dsl.core.dims import dim
from tgc.dsl.core.elements import ANY, Prim, TypeVar, possible
from tgc.dsl.core.types import USIZE, Axis, Borrow, Plain, Tensor, Tile, Tuple, Type
from tgc.dsl.ir import build
from tgc.grammar import syntax


def leaves(pattern: syntax.Pattern) -> Iterator[syntax.NamePattern]:
    if isinstance(pattern, syntax.NamePattern):
        yield pattern
    else:
        for item in pattern.items:
            yield from leaves(item)


def poison(cx: Context, pattern: syntax.Pattern) -> None:
    for leaf in leaves(pattern):
        cx.bind(leaf.name, POISON)


def require_distinct(pattern: syntax.Pattern) -> None:
    seen: dict[str, syntax.Name] = {}
    for leaf in leaves(pattern):
        if leaf.name.text != "_" and seen.setdefault(leaf.name.text, leaf.name) is not leaf.name:
            raise flow.bound_twice(leaf.name, seen[leaf.name.text])


def decided_hint(cx: Context, pattern: syntax.Pattern, blank: Container[syntax.NamePattern]) -> Type:
    """The types that an earlier pass found for the pattern's names. `INVALID` stands where it found none."""
    if isinstance(pattern, syntax.TuplePattern):
        return Tuple(tuple(decided_hint(cx, item, blank) for item in pattern.items))
    elem = Prim.F32 if pattern in blank else cx.inference.decisions.get(pattern)
    return Tile(elem) if elem else Plain.INVALID


def undecided(cx: Context, pattern: syntax.Pattern, value: syntax.Expr) -> list[syntax.NamePattern]:
    """The names of the pattern that get an integer with no type of its own."""
    return [leaf for leaf, part in _open(cx, pattern, value) if literals.flexibility(cx, part) is Flex.INTEGER]


def blank(cx: Context, pattern: syntax.Pattern, value: syntax.Expr) -> dict[syntax.NamePattern, syntax.Call]:
    """The names of the pattern that get an `empty` or `zeros` with no element type."""
    return {
        leaf: part
        for leaf, part in _open(cx, pattern, value)
        if isinstance(part, syntax.Call)
        and plain_name(part.callee) in ("empty", "zeros")
        and literals.flexibility(cx, part) is Flex.ANY
    }


def _open(cx: Context, pattern: syntax.Pattern, value: syntax.Expr) -> Iterator[tuple[syntax.NamePattern, syntax.Expr]]:
    """The names whose type a use may still decide, each with its value."""
    if isinstance(pattern, syntax.NamePattern):
        if not cx.inference.final and pattern not in cx.inference.decisions:
            yield pattern, value
    elif isinstance(value, syntax.Tuple):
        for item, part in zip(pattern.items, value.items, strict=False):
            yield from _open(cx, item, part)


def bind(cx: Context, pattern: syntax.Pattern, value: ir.Expr, type: Type | None = None) -> None:
    """Emits the `let`s of `pattern`. `type` is the declared one, which `value` fits."""
    type = type or value.type
    if isinstance(pattern, syntax.NamePattern):
        _bind_name(cx, pattern, value, type)
        return
    if not isinstance(type, Tuple) or len(type.items) != len(pattern.items):
        raise values.pattern_mismatch(pattern, value)
    if isinstance(value, ir.Tuple):
        ownership.require_apart(cx, value, type)
        items = value.items
    else:
        items = build.fields(value if ownership.place_of(value) else ownership.temporary(cx, value))
    for item, part, part_type in zip(pattern.items, items, type.items, strict=True):
        bind(cx, item, part, part_type)


def _bind_name(cx: Context, pattern: syntax.NamePattern, value: ir.Expr, type: Type) -> None:
    name, mutable = pattern.name, pattern.mutable
    if type is Plain.NEVER:
        raise flow.no_value(value.span)
    if isinstance(value, ir.Var) and isinstance(type, Axis):
        if mutable:
            raise flow.mutable_axis(pattern.span)
        cx.bind(name, cx.variables[value.symbol])
    elif isinstance(value, ir.Size) and not mutable and type == USIZE:
        cx.bind(name, Dimension(value.size, name.span))
    elif isinstance(value, ir.TypeValue) and not mutable:
        cx.bind(name, Element(value.of, name.span))
    else:
        if mutable and isinstance(type, Tensor) and (held := cx.assignable(value)) is not value:
            value, type = held, held.type
        if mutable and not is_numeric(erased(type)):
            cx.on_host(f"a `mut` variable of type `{type}`", pattern.span)
        variable = cx.declare(name, erased(type) if mutable else type, mutable=mutable)
        ownership.hold(cx, variable.symbol, value, type)
        cx.emit(ir.Let(variable.symbol, plain(value), mutable, span=pattern.span))
        if not mutable:
            _remember(cx, variable, name, value)
        elif not borrows(type) <= {Borrow.OWNED}:
            cx.loans.assignable.add(variable.symbol)


def _remember(cx: Context, variable: Variable, name: syntax.Name, value: ir.Expr) -> None:
    symbol = variable.symbol
    if erased(variable.type) == USIZE:
        size = sizes.as_size(cx, value)
        if size or not cx.kernel:
            cx.sizes[symbol] = size or dim(symbol)
        if size and not sizes.is_exact(cx, value):
            cx.inexact.add(symbol)
        if size and sizes.wraps_inside(cx, value):
            cx.wrapped_inside.add(symbol)
    elif variable.type is Plain.DTYPE and not cx.kernel:
        cx.on_host("choosing an element type", name.span)
        chosen = [node for node in ir.walk(value) if isinstance(node, ir.Expr) and node.type is Plain.DTYPE]
        known = [possible(node.of) for node in chosen if isinstance(node, ir.TypeValue)]
        opaque = any(not isinstance(node, ir.TypeValue | ir.IfValue | ir.Block) for node in chosen)
        cx.bind(name, Element(TypeVar(symbol, ANY if opaque else frozenset().union(*known)), name.span))
