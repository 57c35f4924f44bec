"""Calls whose arguments or generics do not suit the callee."""

from collections.abc import Sequence

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected, counted, listing, mark, reject
from tgc.dsl.checker.errors.names import suggestion
from tgc.dsl.checker.errors.values import bound
from tgc.dsl.core.elements import Elem, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tile
from tgc.grammar import Span, syntax


def too_many_arguments(owner: str, params: Sequence[str], span: Span, origin: Span | None) -> Rejected:
    message = f"`{owner}` takes {counted(len(params), 'argument')}" + (f": {listing(params)}" if params else "")
    return reject(Code.BAD_ARGUMENTS, message, span, "one too many", mark(origin, "defined here"))


def missing_arguments(owner: str, missing: Sequence[str], span: Span, origin: Span | None) -> Rejected:
    message = f"this call of `{owner}` lacks {listing(missing)}"
    return reject(Code.BAD_ARGUMENTS, message, span, "", mark(origin, "defined here"))


def unknown_argument(owner: str, name: syntax.Name, known: Sequence[str], kind: str) -> Rejected:
    help = suggestion(name.text, known) or f"it has {listing(known)}"
    return reject(Code.BAD_ARGUMENTS, f"`{owner}` has no {kind} `{name.text}`", name.span, help=help)


def repeated_argument(name: str, span: Span, first: Span) -> Rejected:
    return reject(Code.BAD_ARGUMENTS, f"`{name}` is given twice", span, "", mark(first, "first here"))


def positional_after_named(span: Span) -> Rejected:
    return reject(Code.BAD_ARGUMENTS, "an argument with no name follows a named one", span, help="name it too")


def generic_count(owner: str, count: int, span: Span) -> Rejected:
    return reject(Code.BAD_ARGUMENTS, f"`{owner}` takes {counted(count, 'generic argument')}", span)


def pack_given(generic: ir.Generic, span: Span) -> Rejected:
    help = "name the other generics, as in `f::<Out = f32>(..)`"
    message = f"the pack `{generic.symbol.name}` comes from an argument's shape alone"
    return reject(Code.BAD_ARGUMENTS, message, span, help=help)


def outside_bound(generic: ir.Generic, elem: Elem, span: Span) -> Rejected:
    assert isinstance(generic.type, Tile)
    among = possible(generic.type.elem)
    outside = possible(elem) - among
    label = f"this makes `{generic.symbol.name}` `{elem}`"
    if len(possible(elem)) > 1:
        label += f", which may be `{bound(outside)}`"
    help = "convert it, or widen the bound"
    message = f"`{elem}` is not in `{bound(among)}`"
    return reject(Code.OUTSIDE_BOUND, message, span, label, mark(generic.span, "the bound"), help=help)


def not_inferred(owner: str, generic: Symbol, span: Span) -> Rejected:
    help = f"give it, as in `{owner}::<{generic.name} = ..>(..)`, or declare a default"
    message = f"no argument determines `{generic.name}` of `{owner}`"
    return reject(Code.CANNOT_INFER, message, span, "", mark(generic.origin, "declared here"), help=help)


def axes_not_inferred(owner: str, generics: Sequence[Symbol], candidates: Sequence[Symbol], span: Span) -> Rejected:
    first = generics[0]
    label = (
        f"it could be {listing((axis.name for axis in candidates), 'or')}"
        if candidates
        else "no axis of the arguments suits it"
    )
    help = f"name it, as in `{owner}::<{first.name} = ..>(..)`, or pass it as an `Axis` parameter"
    message = f"cannot tell which axis `{first.name}` of `{owner}` is"
    return reject(Code.CANNOT_INFER, message, span, label, mark(first.origin, "declared here"), help=help)


def tile_for_scalar(callee: Symbol, param: ir.Param, value: ir.Expr) -> Rejected:
    message = f"`{callee.name}` takes a scalar for `{param.symbol.name}`, but this is a `{value.type}`"
    help = (
        "only a function over scalars, with no loop and no write, applies to each element of a tile; "
        "otherwise declare an `Axis` or a `Tile` parameter"
    )
    return reject(Code.EXTRA_AXIS, message, value.span, "", mark(param.span, "declared here"), help=help)


def unknown_element(name: str, span: Span) -> Rejected:
    message = f"`{name}` needs an element type"
    return reject(Code.CANNOT_INFER, message, span, help=f"write `{name}::<f32>({'' if name == '.to' else '..'})`")


def not_an_element_type(value: ir.Expr) -> Rejected:
    help = "name an element type, or bind the choice with a `let` first"
    message = "expected the name of an element type"
    return reject(Code.TYPE_MISMATCH, message, value.span, f"this is `{value.type}`", help=help)


def recursion(callee: Symbol, span: Span) -> Rejected:
    defined = mark(callee.origin, "defined here")
    message = f"`{callee.name}` calls itself"
    return reject(Code.CYCLE, message, span, "", defined, help="functions are not recursive: use a loop")


def unknown_precision(span: Span, known: Sequence[str]) -> Rejected:
    return reject(Code.BAD_ARGUMENTS, f"unknown precision {span.text}", span, help=f"use {listing(known, 'or')}")


def bad_combine(callee: Symbol, elems: Sequence[Elem], span: Span) -> Rejected:
    types = ", ".join(map(str, elems))
    help = f"it must be a loop-free `fn({types}, {types}) -> {f'({types})' if len(elems) > 1 else types}`"
    message = f"`{callee.name}` cannot combine the elements of this scan"
    return reject(Code.TYPE_MISMATCH, message, span, "", mark(callee.origin, "defined here"), help=help)


def bad_message(span: Span, problem: str) -> Rejected:
    return reject(Code.BAD_ARGUMENTS, problem, span, help="`{name}` shows a scalar or a generic, and `{{` is a brace")


def bad_fastest(span: Span, problem: str) -> Rejected:
    return reject(Code.BAD_ARGUMENTS, problem, span)


def outside_pointer_kernel(callee: Symbol, span: Span) -> Rejected:
    help = "mark the caller `#[jit]`; or, to launch it from the host, give it `#[jit]` and a `#[grid]`"
    message = f"`{callee.name}` works on blocks, so only a pointer kernel can call it"
    return reject(Code.WRONG_PLACE, message, span, help=help)


def no_grid(callee: Symbol, span: Span) -> Rejected:
    help = "give it an attribute such as `#[grid(cdiv(n, BLOCK))]`"
    return reject(Code.WRONG_PLACE, f"`{callee.name}` has no `#[grid]`, so only Python can launch it", span, help=help)
