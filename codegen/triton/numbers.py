"""The language's arithmetic in Triton's terms, one element type at a time. Operands are already lined up."""

import math
from collections.abc import Callable

from tgc.codegen.text import Code, call, infix, literal, prefix
from tgc.codegen.triton.values import Value
from tgc.dsl.core import elements
from tgc.dsl.core.elements import FP8, HALVES, INTEGRAL, REAL, Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol

F32 = Code("tl.float32")
I64 = Code("tl.int64")


def type_code(elem: Elem, name: Callable[[Symbol], str]) -> Code:
    match elem:
        case Prim():
            return Code(f"tl.{elem.triton}")
        case elements.TypeVar(symbol):
            return Code(name(symbol))
        case elements.Acc(of):
            return call("tg.acc_type", type_code(of, name))
        case elements.Promote(left, right):
            return call("tg.promote", type_code(left, name), type_code(right, name))


def number_code(number: bool | int | float, elem: Elem) -> Code:
    return literal(float(number) if possible(elem) <= REAL | FP8 else number, "tg")


def may_stand_bare(number: bool | int | float | None, elem: Elem) -> bool:
    """Whether Triton gives this literal the right value beside an operand of type `elem`, widened as `widened` does."""
    if number is None or isinstance(number, bool) or (number == 0 and math.copysign(1, number) < 0):
        return False
    kinds = possible(elem)
    if kinds <= {Prim.I32, Prim.I64, Prim.USIZE}:
        return abs(number) < 2**31
    if not math.isfinite(number):
        return kinds == {Prim.F32}
    exact_in_halves = (
        abs(number) <= 256 and float(number * 256).is_integer() and (math.frexp(number)[0] * 256).is_integer()
    )
    return kinds <= REAL and (exact_in_halves or (kinds == {Prim.F32} and 1e-37 < abs(number) < 1e38))


def widened(code: Code, elem: Elem) -> Code:
    """f16 and bf16 compute in f32."""
    kinds = possible(elem)
    if not kinds & HALVES:
        return code
    return code.method("to", F32) if kinds <= elements.FLOAT else call("tg.widen", code)


def operation(op: str, left: Code, right: Code, elem: Elem) -> Code:
    kinds = possible(elem)
    if op == "/" and not kinds <= REAL:
        return infix(left, "//", right) if kinds <= INTEGRAL else call("tg.divide", left, right)
    if op == "%" and not kinds <= INTEGRAL:
        return call("tg.remainder", left, right)
    return infix(left, op, right)


def is_sound_other(fill: Value) -> bool:
    """Whether `tl.load` may take it as `other`.

    Triton packs a narrow constant into a word by extending its sign, and may give a tile's first lane to several.
    """
    narrow = any(prim.bits < 32 for prim in possible(fill.elem) & INTEGRAL)
    return not fill.axes and (not narrow or fill.number in range(128))


def negation(code: Code, elem: Elem) -> Code:
    # Triton's own minus subtracts from zero, which loses the sign of -0.0.
    if possible(elem) <= INTEGRAL:
        return prefix("-", code)
    return infix(literal(-1.0), "*", code) if possible(elem) <= REAL else call("tg.negate", code)


def conversion(code: Code, source: Elem, target: Elem, target_code: Code) -> Code:
    """`as`. Triton's `.to` serves where it rounds once, and has nothing to saturate."""
    sources, targets = possible(source), possible(target)
    plain = (
        (sources <= elements.FLOAT and targets <= {Prim.F32, Prim.F64})
        or (sources <= {Prim.F32} and targets <= REAL)
        or (sources <= INTEGRAL | {Prim.BOOL} and targets <= INTEGRAL | {Prim.F32, Prim.F64})
    )
    return code.method("to", target_code) if plain else call("tg.cast", code, target_code)
