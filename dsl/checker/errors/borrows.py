"""Writes that are not allowed, and tensors that are used after they have moved or changed."""

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected, mark, quoted, reject
from tgc.dsl.checker.loans import Invalidation, Place
from tgc.dsl.checker.scope import Variable
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Axis, Borrow, Tensor
from tgc.grammar import Label, Span

_USES = {Borrow.SHARED: "read", Borrow.MUTABLE: "written", Borrow.OWNED: "moved"}


def immutable(variable: Variable, span: Span, verb: str) -> Rejected:
    name = variable.symbol.name
    help = None if isinstance(variable.type, Axis) else f"declare it as `mut {name}`"
    if help and verb == "assign to":
        help += f", or shadow it with `let {name} = ..`"
    message = f"cannot {verb} `{name}`, which is not `mut`"
    return reject(Code.IMMUTABLE, message, span, "", mark(variable.origin, "bound here"), help=help)


def outer_variable(variable: Variable, span: Span, kernel: Span) -> Rejected:
    message = f"`{variable.symbol.name}` is read-only inside this `par for`"
    labels = mark(variable.origin, "bound outside the loop"), mark(kernel, "its iterations run at once")
    help = "gather results in a tensor, as in `total[0].atomic_add(v)`"
    return reject(Code.OUTER_VARIABLE, message, span, "", *labels, help=help)


def read_only(tensor: ir.Expr, variable: Variable | None, *, parameter: bool) -> Rejected:
    help = (
        "declare the parameter as `&mut`"
        if parameter
        else "write to the tensor itself, or make the view with `&mut`, as in `let v = &mut y.t();`"
    )
    declared = mark(variable.origin, f"this is `{variable.type}`") if variable else None
    message = f"cannot write through `{quoted(tensor.span, 'this')}`, a shared borrow"
    return reject(Code.READ_ONLY, message, tensor.span, "", declared, help=help)


def unwritable_view(view: ir.View) -> Rejected:
    label = "one element may stand at many positions" if view.op == "expand" else "this may be a copy"
    help = "write through `t`, `permute`, `reshape` and `narrow`, or to a `.clone()`"
    return reject(Code.READ_ONLY, f"cannot write through `.{view.op}`", view.span, label, help=help)


def wrong_borrow(value: ir.Expr, found: Tensor, wanted: Tensor, because: Label | None) -> Rejected:
    text = quoted(value.span, "x")
    if wanted.borrow is Borrow.OWNED:
        message = "expected an owned tensor, found a borrow"
        help = f"copy it with `{text}.clone()`"
    elif found.borrow is Borrow.OWNED:
        message, help = "expected a `&mut` borrow, found an owned tensor", f"write `&mut {text}`"
    else:
        message = "expected a `&mut` borrow, found a shared one"
        help = "lend an owned `mut` tensor or a `&mut` parameter with `&mut y`, and a view of one with `&mut y.t()`"
    return reject(Code.READ_ONLY, message, value.span, f"this is `{found}`", because, help=help)


def invalidated(place: Place, reason: Invalidation, *, in_loop: bool = False) -> Rejected:
    name, cause = place.symbol.name, reason.cause.name
    when = ", in another turn of the loop" if in_loop else ""
    if reason.cause is place.symbol:
        help = f"lend it with `&{name}`; an owned tensor has one name at a time"
        moved = mark(reason.place.span, f"moved here{when}")
        label = "" if moved and moved.span != place.span else when[2:]
        return reject(Code.MOVED, f"`{name}` is used after it has moved", place.span, label, moved, help=help)
    message = f"`{name}` borrows from `{cause}`, which is {reason.how} while the borrow is in use"
    labels = (
        mark(reason.place.span, f"`{cause}` is {reason.how} here"),
        mark(place.symbol.origin, "the borrow starts here"),
    )
    help = f"write to another tensor, or borrow `{cause}` again afterwards"
    return reject(Code.BORROW_CONFLICT, message, place.span, "used here", *labels, help=help)


def aliased(first: Place, how: Borrow, second: Place, again: Borrow) -> Rejected:
    a, b = first.symbol.name, second.symbol.name
    message = f"`{a}` stands here twice" if a == b else f"`{a}` and `{b}` may share memory"
    help = "a tensor that is written or moved shares no memory with another"
    label = f"{_USES[again]} here"
    return reject(Code.BORROW_CONFLICT, message, second.span, label, mark(first.span, f"{_USES[how]} here"), help=help)


def mutable_borrow_assigned(variable: Variable, span: Span) -> Rejected:
    name = variable.symbol.name
    message = f"`{name}` holds a `&mut`, so it cannot be assigned"
    return reject(Code.BORROW_CONFLICT, message, span, help=f"shadow it with `let {name} = ..`")


def borrow_outlives_turn(variable: Variable, span: Span) -> Rejected:
    message = f"`{variable.symbol.name}` would carry a borrow of a writable tensor into the next turn of the loop"
    help = "let the variable own its tensor, and assign a new one in each turn"
    return reject(Code.BORROW_CONFLICT, message, span, "", mark(variable.origin, "bound outside the loop"), help=help)


def changed_in_fastest(symbol: Symbol, span: Span) -> Rejected:
    help = "an arm may run many times or never, so it takes no `&mut` and moves nothing"
    return reject(Code.BORROW_CONFLICT, f"an arm of `fastest!` cannot change `{symbol.name}`", span, help=help)


def written_in_gradient(name: str, span: Span, refusal: str) -> Rejected:
    help = f"it may change before the backward pass runs: return what that needs of `{name}` as a `saved` result"
    return reject(Code.BAD_BACKWARD, f"the function writes `{name}`, so {refusal} it", span, help=help)
