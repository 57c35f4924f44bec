"""The element-wise builtins, a row each: what the checker accepts, what is emitted, and what the docs say."""

from dataclasses import dataclass
from typing import Literal

from tgc.dsl.elements import INTEGRAL, REAL, Prim


@dataclass(frozen=True, slots=True)
class Builtin:
    """All arguments have one element type, out of `among`; those of `rand` may differ.

    `triton` names the device function, which gets f16 and bf16 as f32, but for `fma`. The host's function has the
    builtin's own name in `tgc.runtime.scalars`.
    """

    name: str
    params: tuple[str, ...]
    among: frozenset[Prim]
    triton: str
    doc: str
    result: Literal["same", "bool", "f32"] = "same"


def _real(name: str, triton: str, doc: str) -> Builtin:
    return Builtin(name, ("x",), REAL, triton, doc)


NUMBER = REAL | INTEGRAL
_WIDE_INTEGER = frozenset({Prim.I64, Prim.U64, Prim.USIZE})

ELEMENTWISE = {
    row.name: row
    for row in (
        Builtin("min", ("a", "b"), NUMBER, "tg.minimum", "the smaller of two values, or NaN if either is"),
        Builtin("max", ("a", "b"), NUMBER, "tg.maximum", "the larger of two values, or NaN if either is"),
        Builtin("clamp", ("x", "lo", "hi"), NUMBER, "tg.clamp", "`min(max(x, lo), hi)`"),
        Builtin("abs", ("x",), NUMBER, "tl.abs", "the magnitude"),
        Builtin("cdiv", ("a", "b"), INTEGRAL, "tg.cdiv", "`a / b`, rounded up"),
        _real("exp", "tl.exp", "e to the power `x`"),
        _real("exp2", "tg.exp2", "2 to the power `x`; on a GPU, an f32 result under 2^-126 may be 0"),
        _real("expm1", "tg.expm1", "`exp(x) - 1`, accurate near 0"),
        _real("log", "tl.log", "the natural logarithm"),
        _real("log2", "tl.log2", "the logarithm to base 2"),
        _real("log1p", "tg.log1p", "`log(1 + x)`, accurate near 0"),
        _real("sqrt", "tl.sqrt", "the square root"),
        _real("rsqrt", "tl.rsqrt", "`1 / sqrt(x)`"),
        _real("sin", "tl.sin", "the sine"),
        _real("cos", "tl.cos", "the cosine"),
        _real("tanh", "tg.tanh", "the hyperbolic tangent"),
        _real("erf", "tl.erf", "the error function"),
        _real("sigmoid", "tg.sigmoid", "`1 / (1 + exp(-x))`"),
        _real("floor", "tl.floor", "the nearest whole number that is not above `x`"),
        _real("ceil", "tl.ceil", "the nearest whole number that is not below `x`"),
        _real("round", "tg.round_even", "the nearest whole number, ties to even"),
        Builtin("powf", ("x", "y"), REAL, "tg.powf", "`x` to the power `y`"),
        Builtin("fma", ("a", "b", "c"), REAL, "tg.fma", "`a * b + c`, rounded once"),
        Builtin("is_nan", ("x",), REAL, "tg.is_nan", "whether `x` is NaN", "bool"),
        Builtin(
            "rand", ("seed", "offset"), _WIDE_INTEGER, "tg.rand", "a number in [0, 1), the same on each device", "f32"
        ),
    )
}
