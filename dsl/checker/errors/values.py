"""Values of the wrong type."""

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected, listing, mark, quoted, reject
from tgc.dsl.core.elements import FLOAT, FP8, HALVES, INT, INTEGRAL, REAL, Elem, Prim, TypeVar, possible
from tgc.dsl.core.types import UNIT, Index, Option, Tensor, Tile, Type
from tgc.grammar import Label, Span, syntax


def bound(among: frozenset[Prim]) -> str:
    """A set of element types, as a bound would spell it."""
    names = []
    for name, members in (("Float", FLOAT), ("Fp8", FP8), ("Int", INT)):
        if members <= among:
            names.append(name)
            among -= members
    return " | ".join([*names, *(prim.value for prim in Prim if prim in among)])


def _cast(value: ir.Expr, elem: Elem) -> str:
    text = quoted(value.span, "(..)")
    loose = isinstance(value, ir.Binary | ir.IfValue | ir.Size) and " " in text and not text.startswith("(")
    return f"`({text}) as {elem}`" if loose else f"`{text} as {elem}`"


def mismatch(value: ir.Expr, wanted: Type, because: Label | None) -> Rejected:
    found, help = value.type, None
    if isinstance(found, Tile) and isinstance(wanted, Tile):
        wanted, found = Tile(wanted.elem), Tile(found.elem)
        help = f"nothing converts implicitly: write {_cast(value, wanted.elem)}"
    elif isinstance(found, Tensor) and isinstance(wanted, Tensor):
        help = f"`.to::<{wanted.elem}>()` makes a converted copy"
    elif isinstance(wanted, Option) and not isinstance(found, Option):
        help = f"write `Some({quoted(value.span)})`"
    elif isinstance(found, Option) and not isinstance(wanted, Option):
        help = "take the value out with `if let Some(x) = x { .. }`"
    elif isinstance(wanted, Index):
        help = f"an `{wanted}` must provably lie in `0..{wanted.extent}`; a `usize` need not"
    elif wanted == UNIT:
        help = "end it with `;` to drop the value, or declare a result with `->`"
    message = f"expected `{wanted}`, found `{found}`"
    return reject(Code.TYPE_MISMATCH, message, value.span, f"this is `{found}`", because, help=help)


def mixed_types(what: str, left: ir.Expr, a: Elem, right: ir.Expr, b: Elem) -> Rejected:
    def rank(elem: Elem) -> tuple[bool, int, bool]:
        return possible(elem) <= REAL, min(prim.bits for prim in possible(elem)), elem is Prim.USIZE

    advice = _cast(left, b) if rank(b) > rank(a) else _cast(right, a)
    for wide, elem, narrow in (left, a, b), (right, b, a):
        may_narrow = elem is Prim.F32 and possible(narrow) & HALVES and not isinstance(wide, ir.Cast)
        if what == "`dot`" and may_narrow:
            advice = f"{_cast(wide, narrow)}, or {advice} for a product in f32, which is many times slower"
    message = f"{what} needs operands of one type, but these are `{a}` and `{b}`"
    help = f"nothing converts implicitly: write {advice}"
    label = f"this is `{b}`"
    return reject(Code.TYPE_MISMATCH, message, right.span, label, mark(left.span, f"this is `{a}`"), help=help)


def arms_differ(first: ir.Expr, second: ir.Expr) -> Rejected:
    message = f"the arms have different types: `{first.type}` and `{second.type}`"
    label = f"this is `{second.type}`"
    return reject(Code.TYPE_MISMATCH, message, second.span, label, mark(first.span, f"this is `{first.type}`"))


def pattern_mismatch(pattern: syntax.TuplePattern, value: ir.Expr) -> Rejected:
    message = f"expected a tuple of {len(pattern.items)}, found `{value.type}`"
    return reject(Code.TYPE_MISMATCH, message, value.span, "", mark(pattern.span, "this pattern takes it apart"))


def unsupported(what: str, elem: Elem, among: frozenset[Prim], span: Span) -> Rejected:
    outside = [prim for prim in Prim if prim in possible(elem) - among]
    label, declared = f"this is `{elem}`", None
    if isinstance(elem, TypeVar):
        label = f"`{elem}` may be {listing(outside[:3], 'or')}"
        declared = mark(elem.symbol.origin, f"`{elem}` is any of `{bound(elem.among)}`")
    help = f"it takes `{bound(among)}`"
    if set(outside) <= FP8 and Prim.F32 in among:
        help = f"fp8 only moves, selects, converts and feeds `dot`: write `{quoted(span, '(..)')} as f32`"
    elif "atomic" in what:
        help += ": gather in a tensor of such a type, and convert it afterwards"
    elif among == INTEGRAL or Prim.F32 in among:
        help += f": convert with `as {'f32' if Prim.F32 in among else 'usize'}`"
    return reject(Code.UNSUPPORTED_TYPE, f"{what} is not defined for `{elem}`", span, label, declared, help=help)


def not_a_number(value: ir.Expr) -> Rejected:
    help = None
    if isinstance(value.type, Tensor):
        help = (
            f"index it inside a `par for`, as in `{quoted(value.span, 'x')}[m, n]`; a tensor of rank 0 is read as `x[]`"
        )
    elif isinstance(value.type, Option):
        help = "take the value out with `if let Some(x) = x { .. }` or `.unwrap_or(default)`"
        if isinstance(value.type.of, Tensor):
            help = f"use the tensor inside `if let Some(x) = {quoted(value.span, 'x')} {{ .. }}`"
    return reject(Code.TYPE_MISMATCH, f"expected a scalar or a tile, found `{value.type}`", value.span, help=help)


def not_a_tensor(value: ir.Expr) -> Rejected:
    return reject(Code.TYPE_MISMATCH, f"expected a tensor, found `{value.type}`", value.span)


def not_an_option(value: ir.Expr) -> Rejected:
    return reject(Code.TYPE_MISMATCH, f"expected an `Option`, found `{value.type}`", value.span)


def untyped_none(span: Span, hint: Type | None) -> Rejected:
    if hint:
        return reject(Code.TYPE_MISMATCH, f"expected `{hint}`, found `None`", span)
    help = "write `let x: Option<f32> = None;`, or test an option with `.is_none()`"
    return reject(Code.CANNOT_INFER, "cannot tell the type of this `None`", span, help=help)


def not_borrowable(type: Type, span: Span) -> Rejected:
    return reject(Code.BAD_TYPE, f"a `{type}` cannot be borrowed", span, help="only tensors are borrowed: drop the `&`")


def usize_in_tensor(span: Span) -> Rejected:
    return reject(Code.BAD_TYPE, "a tensor cannot hold `usize`", span, help="use `i32` or `i64`")


def literal_out_of_range(span: Span, elem: Elem, prim: Prim) -> Rejected:
    label = "" if elem is prim else f"`{elem}` may be `{prim}`"
    help = f"`{elem}::MIN` and `{elem}::MAX` are its extremes"
    return reject(Code.OUT_OF_RANGE, f"`{quoted(span, 'this literal')}` does not fit `{prim}`", span, label, help=help)


def oversized_shift(amount: ir.Const, elem: Elem) -> Rejected:
    return reject(Code.OUT_OF_RANGE, f"cannot shift a `{elem}` by {amount.value} bits", amount.span)


def division_by_zero(span: Span) -> Rejected:
    return reject(Code.OUT_OF_RANGE, "this divides by zero", span)


def bad_bitcast(value: ir.Expr, target: Elem | None, span: Span) -> Rejected:
    if target is None:
        return reject(Code.CANNOT_INFER, "`.bitcast` needs a type", span, help="write `.bitcast::<u32>()`")
    message = f"cannot reinterpret `{value.elem}` as `{target}`"
    help = "both must be numbers of one width; `as` converts the value"
    return reject(Code.UNSUPPORTED_TYPE, message, span, help=help)
