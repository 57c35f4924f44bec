"""The wording of the mistakes that only pointer kernels can hold."""

from collections.abc import Iterable, Sequence

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Type
from tgc.grammar import Diagnostic, Label, Span


def error(code: Code, message: str, span: Span, help: str | None = None, labels: Iterable[Label] = ()) -> Rejected:
    return Rejected(Diagnostic("error", code.value, message, span, labels=tuple(labels), help=help))


def spelt(shape: Sequence[Dim]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def shapes_differ(what: str, values: Sequence[ir.Expr], span: Span, help: str | None = None) -> Rejected:
    labels = [Label(value.span, f"this is `{value.type}`") for value in values]
    return error(Code.SHAPE_MISMATCH, what, span, help, labels)


def not_broadcastable(first: ir.Expr, a: Sequence[Dim], second: ir.Expr, b: Sequence[Dim]) -> Rejected:
    if len(a) == len(b) == 1:
        help = "sizes are compared by name; for all pairs, write `x[:, None]` and `y[None, :]`"
    else:
        help = "sizes are compared by name, and only a literal 1 broadcasts"
    message = f"blocks of the shapes `{spelt(a)}` and `{spelt(b)}` do not broadcast"
    return shapes_differ(message, (first, second), second.span, help)


def does_not_fill(value: ir.Expr, shape: Sequence[Dim], wanted: Sequence[Dim], because: Label | None) -> Rejected:
    target = f"the shape `{spelt(wanted)}`" if wanted else "a scalar"
    message = f"a block of the shape `{spelt(shape)}` does not broadcast to {target}"
    return error(Code.SHAPE_MISMATCH, message, value.span, "sizes are compared by name", [because] if because else [])


def expected(what: str, value: ir.Expr, help: str | None = None) -> Rejected:
    return error(Code.TYPE_MISMATCH, f"expected {what}, found `{value.type}`", value.span, help)


def not_constant(what: str, span: Span) -> Rejected:
    help = "use literals, and generics or parameters that are marked `const`"
    return error(Code.NOT_CONSTANT, f"{what} must be known when the kernel is compiled", span, help)


def bad_argument(message: str, span: Span, help: str | None = None) -> Rejected:
    return error(Code.BAD_ARGUMENTS, message, span, help)


def bad_attribute(message: str, span: Span, help: str | None = None) -> Rejected:
    return error(Code.BAD_ATTRIBUTE, message, span, help)


def read_only(pointer: ir.Expr, tensor: Symbol | None) -> Rejected:
    if tensor is None:
        return error(Code.READ_ONLY, "cannot write through a `Ptr`", pointer.span, "declare it as `PtrMut`")
    labels = [Label(tensor.origin, "borrowed with `&` here")]
    return error(Code.READ_ONLY, f"cannot write to `{tensor.name}`", pointer.span, "borrow it with `&mut`", labels)


def host_work(what: str, span: Span) -> Rejected:
    return error(Code.WRONG_PLACE, f"{what} runs on the host, so it cannot stand in a pointer kernel", span)


def tile_work(what: str, span: Span, help: str | None = None) -> Rejected:
    return error(Code.WRONG_PLACE, f"{what} belongs to tile code, and blocks and tiles do not mix", span, help)


def block_condition(test: ir.Expr) -> Rejected:
    return expected("one `bool` as the condition", test, "to choose for each element, use `triton::where(c, a, b)`")


def chosen_at_run_time(type: Type, span: Span) -> Rejected:
    return not_constant(f"the choice of a `{type}`", span)
