"""Mistakes with a `Softmax` accumulator."""

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected, listing, mark, reject
from tgc.dsl.core.symbols import Symbol
from tgc.grammar import Span, syntax

_MAKING = "let mut mix = Softmax::new([m], [d]);"
_PARAMETER = "mix: &mut Softmax<[m], [d]>"


def unknown_constructor(name: syntax.Name) -> Rejected:
    return reject(Code.UNKNOWN_NAME, f"`Softmax` has no function `{name.text}`", name.span, help=f"write `{_MAKING}`")


def unnamed(span: Span) -> Rejected:
    help = f"give it a `let` of its own, with no type: `{_MAKING}`"
    return reject(Code.BAD_SOFTMAX, "a `Softmax` cannot be made here", span, help=help)


def not_a_value(mix: Symbol, span: Span) -> Rejected:
    message = f"`{mix.name}` is a `Softmax`, which cannot be assigned, copied, captured or returned"
    help = f"use what it holds, such as `{mix.name}.mean()`; a helper may take it as `{_PARAMETER}`"
    return reject(Code.BAD_SOFTMAX, message, span, "", mark(mix.origin, "made here"), help=help)


def misplaced_softmax(span: Span) -> Rejected:
    help = f"write `{_PARAMETER}`, with one list if it has no values, and `f64` last if its scores have that type"
    return reject(Code.BAD_SOFTMAX, "only a parameter that borrows a `Softmax` names its type", span, help=help)


def not_lent(span: Span) -> Rejected:
    return reject(Code.BAD_SOFTMAX, "expected a borrowed `Softmax`", span, help="lend one by its name: `&mut mix`")


def lent_twice(mix: Symbol, first: Span, second: Span) -> Rejected:
    message, help = f"`{mix.name}` is lent twice in one call", "give each parameter a `Softmax` of its own"
    return reject(Code.BORROW_CONFLICT, message, second, "", mark(first, "first lent here"), help=help)


def has_no_values(mix: Symbol, span: Span) -> Rejected:
    help = "list the axes of the values too: `Softmax::new([m], [d])`, or `Softmax::new([m], [])` if they have none"
    made = mark(mix.origin, "made here")
    return reject(Code.BAD_SOFTMAX, f"`{mix.name}` takes scores alone, and has no mean", span, "", made, help=help)


def needs_values(mix: Symbol, span: Span) -> Rejected:
    help = f"write `{mix.name}.add(n, scores, values)`, or make it with one list: `Softmax::new([m])`"
    made = mark(mix.origin, "made with axes for values")
    return reject(Code.BAD_SOFTMAX, f"`{mix.name}` takes a value with each score", span, "", made, help=help)


def own_axis(mix: Symbol, axis: Symbol, span: Span) -> Rejected:
    message = f"`{mix.name}` keeps the positions of `{axis.name}` apart, so it cannot add along that axis"
    help = "name the axis that the softmax runs over, and leave that one out of `Softmax::new`"
    return reject(Code.BAD_SOFTMAX, message, span, "", mark(mix.origin, "made here"), help=help)


def extra_axes(mix: Symbol, role: str, value: ir.Expr, allowed: frozenset[Symbol]) -> Rejected:
    extra = listing(axis.name for axis in sorted(value.axes - allowed))
    message = f"`{role}` may vary along {listing(axis.name for axis in sorted(allowed))}, but this varies along {extra}"
    help = f"reduce it, or list {extra} among the rows in `Softmax::new`"
    return reject(Code.EXTRA_AXIS, message, value.span, "", mark(mix.origin, "made here"), help=help)


def under_tile_condition(span: Span, test: Span) -> Rejected:
    message = "`add` cannot stand under a condition on a tile"
    help = "pass the condition instead: `only = ..`"
    return reject(Code.GUARDED_ARM, message, span, "", mark(test, "the condition"), help=help)
