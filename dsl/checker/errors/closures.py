"""Closures that do what none may, stand where none can, or do not suit their type."""

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected, counted, mark, quoted, reject
from tgc.dsl.checker.scope import PlacementReason, Variable
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.types import Axis, Fn, Type
from tgc.grammar import Label, Span, syntax

_ONLY_PASSED = "no function is returned, stored or chosen at run time"


def misplaced_type(span: Span) -> Rejected:
    message = "`impl Fn` can only be the whole type of a function's parameter"
    return reject(Code.BAD_CLOSURE, message, span, help=_ONLY_PASSED)


def other_trait(trait: syntax.Name) -> Rejected:
    return reject(Code.BAD_CLOSURE, f"there is no `{trait.text}`", trait.span, help="write `Fn`: it changes nothing")


def no_result(span: Span) -> Rejected:
    help = "it writes nothing, so it is only of use for its value: add `-> f32` or the like"
    return reject(Code.BAD_CLOSURE, "a closure must have a result", span, help=help)


def not_scalar(type: Type, span: Span) -> Rejected:
    help = "it applies to tiles element by element, and reads the tensors that it captures"
    return reject(Code.BAD_CLOSURE, f"a closure takes and gives scalars and `Index`es, not `{type}`", span, help=help)


def as_value(span: Span) -> Rejected:
    message = "a closure can only be called, named by a plain `let`, or passed for an `impl Fn`"
    help = f"{_ONLY_PASSED}; choose inside it, as in `|x| if c {{ f(x) }} else {{ g(x) }}`"
    return reject(Code.BAD_CLOSURE, message, span, help=help)


def mutable(span: Span) -> Rejected:
    return reject(Code.BAD_CLOSURE, "a closure's variable cannot be `mut`", span, help=_ONLY_PASSED)


def in_pointer_kernel(span: Span) -> Rejected:
    return reject(Code.BAD_CLOSURE, "a pointer kernel has no closures", span, help="call a named function")


def not_for_skeleton(what: str, span: Span, param: ir.Param) -> Rejected:
    message = f"a function that takes a closure cannot {what}"
    help = "it serves tg callers alone: do that in a function that calls it with a closure"
    return reject(Code.BAD_CLOSURE, message, span, "", mark(param.span, "it takes one here"), help=help)


def writes(span: Span) -> Rejected:
    return reject(Code.BAD_CLOSURE, "a closure cannot write", span, help="give the value as its result")


def cannot_hold(what: str, span: Span) -> Rejected:
    help = "it works on one element: compute the rest beforehand, into a tensor that it captures"
    return reject(Code.BAD_CLOSURE, f"a closure cannot hold {what}", span, help=help)


def host_work(reason: PlacementReason) -> Rejected:
    help = "do that before the closure, in a `let`"
    return reject(Code.BAD_CLOSURE, f"{reason.what} cannot stand in a closure", reason.span, help=help)


def captures_mutable(variable: Variable, span: Span) -> Rejected:
    name = variable.symbol.name
    help = f"capture its present value: write `let {name}_now = {name};` before the closure"
    message = f"a closure cannot capture `{name}`, which is `mut`"
    return reject(Code.BAD_CLOSURE, message, span, "", mark(variable.origin, "bound here"), help=help)


def captures_tile(variable: Variable, span: Span) -> Rejected:
    what, stands = ("an axis", "an `Index`") if isinstance(variable.type, Axis) else ("a tile", "a scalar")
    message = f"a closure cannot capture `{variable.symbol.name}`, which is {what}"
    help = f"give it as an argument: {what} may stand for {stands}"
    return reject(Code.BAD_CLOSURE, message, span, "", mark(variable.origin, "bound here"), help=help)


def untyped_parameter(name: syntax.Name) -> Rejected:
    help = f"write it, as in `|{name.text}: f32|`"
    return reject(Code.CANNOT_INFER, f"nothing gives the type of `{name.text}`", name.span, help=help)


def untyped_return(span: Span) -> Rejected:
    help = "declare it, as in `|x: f32| -> f32 { .. }`"
    return reject(Code.CANNOT_INFER, "`return` needs the type of the closure's result", span, help=help)


def arity(count: int, wanted: Fn, span: Span, because: Label | None) -> Rejected:
    message = f"expected a closure of {counted(len(wanted.params), 'parameter')}, but this one has {count}"
    help = f"it must be an `{wanted}`" + ("; `_` names what it does not use" if count < len(wanted.params) else "")
    return reject(Code.TYPE_MISMATCH, message, span, "", because, help=help)


def unsuited(found: Type, wanted: Type, span: Span, because: Label | None) -> Rejected:
    return reject(Code.TYPE_MISMATCH, f"expected `{wanted}`, found `{found}`", span, "", because)


def not_a_closure(wanted: Type, span: Span, because: Label | None) -> Rejected:
    help = "write a closure, such as `|x| x * x`, or the name of a function"
    return reject(Code.TYPE_MISMATCH, f"expected `{wanted}`", span, "this is no closure", because, help=help)


def unsuited_function(name: syntax.Name, wanted: Fn, why: str, because: Label | None) -> Rejected:
    help = f"adapt it with a closure, as in `|x| {name.text}(x, ..)`"
    return reject(Code.TYPE_MISMATCH, f"`{name.text}` is not an `{wanted}`", name.span, why, because, help=help)


def argument_count(variable: Variable, type: Fn, span: Span) -> Rejected:
    message = f"`{variable.symbol.name}` takes {counted(len(type.params), 'argument')}, with no names or generics"
    return reject(Code.BAD_ARGUMENTS, message, span, "", mark(variable.origin, f"this is an `{type}`"))


def axis_mismatch(axis: ir.Expr, extent: Dim, wanted: Type, because: Label | None) -> Rejected:
    message = f"`{quoted(axis.span)}` runs over `{extent}`, so it cannot stand for an `{wanted}`"
    return reject(Code.AXIS_MISMATCH, message, axis.span, "", because, help="are the arguments in the right order?")
