"""The builtins, a row of meaning each. The checker, the table of pointer kernels and the editors all read these rows.

An element-wise builtin needs nothing else in this package. Each back end has a table of spellings.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tgc.dsl.core.elements import FP8, INTEGRAL, NUMBER, REAL, WORDS, Elem, Prim, acc
from tgc.dsl.core.types import Option, Softmax, Tensor, Tile


@dataclass(frozen=True)
class Builtin:
    """`usage` shows a call. `among` has the element types that its operands may have, if it computes on elements."""

    usage: str
    doc: str
    among: frozenset[Prim] = frozenset()
    result: Prim | Literal["same", "acc"] = "same"
    keeps_zero: bool = False
    """Whether code may rely on a result of 0 where the first operand is 0, as it is in padding."""
    slopes: tuple[str, ...] | None = None
    """The gradient of each operand, in tg, given the result `out` and its gradient `g`. Empty if it is always 0."""

    @cached_property
    def name(self) -> str:
        return str(re.findall(r"(\w+)(?:\(|::<)", self.usage)[0])

    @cached_property
    def params(self) -> tuple[str, ...]:
        """The operands of an element-wise builtin."""
        return tuple(re.findall(r"(\w+)[,)]", re.sub(r", \w+ = \w+", "", self.usage)))

    def result_for(self, elem: Elem) -> Elem:
        return elem if self.result == "same" else acc(elem) if self.result == "acc" else self.result


def _table(*rows: Builtin) -> dict[str, Builtin]:
    return {row.name: row for row in rows}


_BOOL = frozenset({Prim.BOOL})
_LONG = frozenset({Prim.I64, Prim.U64, Prim.USIZE})
_ATOMIC = WORDS | {Prim.F32, Prim.F64}

# The operands agree in element type, but for those of `RANDOM`. One whose first parameter is `x` is also a method.
ELEMENTWISE = _table(
    Builtin(
        "min(a, b)",
        "The smaller of two values, or NaN if either is.",
        NUMBER,
        slopes=(
            "if a > b { 0.0 } else { g * if a == b { 0.5 } else { 1.0 } }",
            "if a < b { 0.0 } else { g * if a == b { 0.5 } else { 1.0 } }",
        ),
    ),
    Builtin(
        "max(a, b)",
        "The larger of two values, or NaN if either is.",
        NUMBER,
        slopes=(
            "if a < b { 0.0 } else { g * if a == b { 0.5 } else { 1.0 } }",
            "if a > b { 0.0 } else { g * if a == b { 0.5 } else { 1.0 } }",
        ),
    ),
    Builtin(
        "clamp(x, lo, hi)",
        "`min(max(x, lo), hi)`.",
        NUMBER,
        slopes=(
            "if x >= lo && x <= hi { g } else { 0.0 }",
            "if x < lo && lo < hi { g } else { 0.0 }",
            "if x > hi || hi < lo { g } else { 0.0 }",
        ),
    ),
    Builtin(
        "abs(x)",
        "The magnitude.",
        NUMBER,
        keeps_zero=True,
        slopes=("if x != 0.0 { if x < 0.0 { -g } else { g } } else { 0.0 }",),
    ),
    Builtin("cdiv(a, b)", "`a / b`, rounded up.", INTEGRAL),
    Builtin("exp(x)", "e to the power `x`.", REAL, slopes=("g * out",)),
    Builtin(
        "exp2(x)",
        "2 to the power `x`. On a GPU, an f32 result under 2^-126 may be 0.",
        REAL,
        slopes=("g * out * 0.6931471805599453",),
    ),
    Builtin("expm1(x)", "`exp(x) - 1`, accurate near 0.", REAL, slopes=("g * exp(x)",)),
    Builtin("log(x)", "The natural logarithm.", REAL, slopes=("g / x",)),
    Builtin("log2(x)", "The logarithm to base 2.", REAL, slopes=("g / x * 1.4426950408889634",)),
    Builtin("log1p(x)", "`log(1 + x)`, accurate near 0.", REAL, slopes=("g / (1.0 + x)",)),
    Builtin("sqrt(x)", "The square root.", REAL, slopes=("g / out * 0.5",)),
    Builtin("rsqrt(x)", "`1 / sqrt(x)`.", REAL, slopes=("g * (out * out * out) * -0.5",)),
    Builtin("sin(x)", "The sine.", REAL, slopes=("g * cos(x)",)),
    Builtin("cos(x)", "The cosine.", REAL, slopes=("-(g * sin(x))",)),
    Builtin(
        "tanh(x, approx = false)",
        "The hyperbolic tangent. `approx` is faster, and good to about 2^-11.",
        REAL,
        slopes=("g * (1.0 - out * out)",),
    ),
    Builtin("tanh_approx(x)", "What `tanh(x, approx = true)` stands for.", REAL, slopes=("g * (1.0 - out * out)",)),
    Builtin("erf(x)", "The error function.", REAL, slopes=("g * exp(-(x * x)) * 1.1283791670955126",)),
    Builtin("sigmoid(x)", "`1 / (1 + exp(-x))`.", REAL, slopes=("g * (out * (1.0 - out))",)),
    Builtin("floor(x)", "The nearest whole number that is not above `x`.", REAL, slopes=()),
    Builtin("ceil(x)", "The nearest whole number that is not below `x`.", REAL, slopes=()),
    Builtin("round(x)", "The nearest whole number, ties to even.", REAL, slopes=()),
    Builtin(
        "powf(x, y)",
        "`x` to the power `y`.",
        REAL,
        slopes=(
            "if y != 0.0 { g * y * powf(x, y - 1.0) } else { 0.0 }",
            "if x != 0.0 || y < 0.0 { g * out * log(x) } else { 0.0 }",
        ),
    ),
    Builtin("fma(a, b, c)", "`a * b + c`, rounded once.", REAL, slopes=("g * b", "g * a", "g")),
    Builtin("is_nan(x)", "Whether `x` is NaN.", REAL, Prim.BOOL, slopes=()),
    Builtin("rand(seed, offset)", "A number in [0, 1), the same on each device.", _LONG, Prim.F32, slopes=()),
    Builtin(
        "fast_rand(seed, row, column)",
        "A number in [0, 1), at a fraction of `rand`'s cost.",
        _LONG,
        Prim.F32,
        slopes=(),
    ),
)
APPROXIMATE = {"tanh": ELEMENTWISE["tanh_approx"]}
"""The row that `approx = true` chooses. No source names it."""
NAMED = {name: row for name, row in ELEMENTWISE.items() if row not in APPROXIMATE.values()}
RANDOM = ("rand", "fast_rand")
FUNCTIONS = _table(
    Builtin("empty::<T>([M, N])", "A new tensor whose elements are not yet written."),
    Builtin("zeros::<T>([M, N])", "A new tensor of zeros, or a tile of zeros if the list names axes."),
    Builtin("full([M, N], value)", "A new tensor of one value, or a tile if the list names axes."),
    Builtin("empty_like(x)", "A new tensor with the shape and element type of `x`, not yet written."),
    Builtin("zeros_like(x)", "A new tensor of zeros, with the shape and element type of `x`."),
    Builtin(
        'dot(x, y, precision = "ieee", fast_accum = false, over = k)',
        "The product of two tiles, summed over the one axis that they share, or over those that `over` names. "
        "The result is `T::Acc`, and has all their other axes.",
        REAL | FP8 | {Prim.I8},
        "acc",
    ),
    Builtin(
        "scan((a, b), n, f, reverse = false)",
        "The inclusive scan along `n`. `f(a1, b1, a2, b2)` is associative, and takes the earlier element first.",
    ),
    Builtin("num_sms()", "The number of the device's multiprocessors."),
    Builtin("capability()", "The compute capability of an NVIDIA GPU, such as 90, or 0 on any other device."),
    Builtin("is_deterministic()", "Whether torch asks for deterministic algorithms, which rules out float atomics."),
    Builtin("needs_grad(w)", "Whether the gradient of a parameter is wanted, in either pass."),
    Builtin("Some(x)", "An `Option` that holds `x`."),
    Builtin(
        "tiles(M, size = 128, range = lo..hi)",
        "Cuts each dimension into tiles, for a loop's header. With no `size` the compiler picks one, "
        "and `range` visits only a part.",
    ),
    Builtin(
        "par for (e, m) in segments(M, offsets, size = 64)",
        "Tiles `m` inside the runs that `offsets` cuts `M` into. `e` is the number of the run. "
        "With no `size` the compiler picks one.",
    ),
    Builtin(
        "par for (e, run) in runs(M, offsets)",
        "One iteration for each run that `offsets` cuts `M` into. `for i in tiles(run)` walks its rows in order.",
    ),
    Builtin("let d = whole(D);", "A new axis over all of a dimension."),
    *NAMED.values(),
)
REDUCTIONS = _table(
    Builtin("v.sum(n)", "The sum along the current tile of `n`, as `T::Acc`.", NUMBER | _BOOL, "acc"),
    Builtin("v.max(n)", "The largest element along the current tile of `n`, or NaN if any is.", NUMBER),
    Builtin("v.min(n)", "The smallest element along the current tile of `n`, or NaN if any is.", NUMBER),
    Builtin("v.argmax(n)", "The position in the dimension of the first largest element along `n`.", NUMBER, Prim.USIZE),
    Builtin("v.argmin(n)", "The position in the dimension of the first least element along `n`.", NUMBER, Prim.USIZE),
    Builtin("v.any(n)", "Whether any element along `n` is true.", _BOOL),
    Builtin("v.all(n)", "Whether every element along `n` is true.", _BOOL),
)
ATOMICS = _table(
    Builtin("y[i].atomic_add(v)", "Adds `v` to the elements, safely among parallel iterations.", _ATOMIC),
    Builtin("y[i].atomic_max(v)", "Raises the elements to at least `v`, safely among parallel iterations.", _ATOMIC),
    Builtin("y[i].atomic_min(v)", "Lowers the elements to at most `v`, safely among parallel iterations.", _ATOMIC),
    Builtin("y[i].fetch_add(v)", "Like `atomic_add` on integers, and gives the old values.", WORDS),
)
METHODS: dict[type, dict[str, Builtin]] = {
    Tile: _table(
        *REDUCTIONS.values(),
        Builtin("v.cumsum(n, reverse = false)", "The running sum along the tile of `n`.", NUMBER | _BOOL, "acc"),
        Builtin("v.at(n, i)", "The slice of `v` at position `i` of the dimension of `n`."),
        Builtin("v.gather(n, positions)", "The elements of `v` at a tile of positions along the `whole` axis `n`."),
        Builtin("v.sort(n, descending = false)", "`v`, sorted along the `whole` axis `n`: stable, with NaN greatest."),
        Builtin("v.argsort(n, descending = false)", "The positions along `n` in the order in which `sort` puts them."),
        Builtin("v.topk(n, k)", "The greatest elements along `n` and their positions, in falling order along `k`."),
        Builtin("v.rename(c, j)", "`v`, moved from the axis `c` onto its twin `j`."),
        *ATOMICS.values(),
        *(row for row in NAMED.values() if row.params[0] == "x"),
        Builtin("x.bitcast::<U>()", "The same bits, read as another type of the same width."),
        Builtin("m.start()", "The first position of the current tile."),
        Builtin("m.end()", "The position after the current tile's last, clamped to the dimension."),
        Builtin("k.tile()", "The number of the current tile, for an axis with a `size`."),
        Builtin("let j = c.twin();", "A second axis over the same positions."),
    ),
    Tensor: _table(
        Builtin("x.t()", "A view of a matrix, transposed."),
        Builtin("x.permute([1, 0, 2])", "A view with the dimensions in another order."),
        Builtin("x.reshape([M * N])", "The same elements in another shape."),
        Builtin("x.narrow(dim, start, len)", "A view of a part of one dimension."),
        Builtin("x.expand([M, N])", "A view, broadcast as torch does."),
        Builtin("x.contiguous()", "The tensor in row-major order, copied if need be."),
        Builtin("x.to::<T>()", "The tensor with another element type, copied if need be."),
        Builtin("x.clone()", "An owned copy."),
        Builtin("x.with_grad(wanted)", "A view of which `needs_grad` gives `wanted`, to pass to a backward function."),
        Builtin("x.stride(dim)", "The distance, in elements, between neighbours along a dimension."),
        Builtin("x.get([i, j], fill)", "Reads `x[i, j]`, or gives `fill` where that is out of range."),
        Builtin("x.numel()", "The number of elements."),
    ),
    Softmax: _table(
        Builtin("mix.add(n, scores, values, only = true, factor = 1.0)", "Takes the tile of `n` into a `Softmax`."),
        Builtin("mix.mean()", "The values' mean under the softmax of the scores so far. Over nothing it is 0."),
        Builtin("mix.logsumexp()", "The natural logarithm of the sum of `exp` of the scaled scores so far."),
        Builtin("mix.max()", "The score that weighs most, before scaling. It is finite over nothing."),
        Builtin("mix.total()", "The sum of `exp((score - mix.max()) * scale)`."),
    ),
    Option: _table(
        Builtin("o.is_some()", "Whether the `Option` holds a value. Known at compile time."),
        Builtin("o.is_none()", "Whether the `Option` is `None`. Known at compile time."),
        Builtin("o.unwrap_or(default)", "The value of the `Option`, or `default`."),
    ),
}
"""By the kind of their receiver."""
