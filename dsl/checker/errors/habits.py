"""What authors who come from Python, Triton or Rust are likely to mean."""

import re
from collections.abc import Iterable
from dataclasses import replace

from tgc.grammar import Diagnostic, Label, Span

MODULES = frozenset({"tl", "triton", "torch", "np", "math", "libdevice"})

SPELLINGS = {
    "True": "write `true`",
    "False": "write `false`",
    "float": 'write `f32`, and convert with `x as f32`; `float("-inf")` is `f32::NEG_INFINITY`',
    "int": "write `usize`, `i32` or `i64`, and convert with `x as i32`",
    "move": "drop `move`: a closure copies the scalars that it captures, and borrows the tensors",
    "isize": "write `usize`, which is signed here",
    "float16": "write `f16`",
    "bfloat16": "write `bf16`",
    "float32": "write `f32`",
    "float64": "write `f64`",
    "int32": "write `i32`",
    "int64": "write `i64`",
    "Tensor": "write `&DenseTensor<[M, N], f32>`",
    "constexpr": "declare a constant as `const BLOCK: usize`",
    "load": "read with `x[m, n]`: the compiler writes the mask",
    "store": "write with `y[m, n] = v;`: the compiler writes the mask",
    "program_id": "`par for m in tiles(M)` makes the grid, and `m` is this program's tile",
    "arange": "an axis is the tile of its positions: `par for n in tiles(N)`, or `let n = whole(N);`",
    "range": "write `0..n`, or `(0..n).step_by(2)`",
    "where": "write `if condition { a } else { b }`",
    "maximum": "write `max(a, b)`",
    "minimum": "write `min(a, b)`",
    "pow": "write `powf(x, y)`",
    "powi": "write `powf(x, 2.0)`, or `x * x`",
    "ln": "write `log(x)`",
    "isnan": "write `is_nan(x)`",
    "trans": "axes have names, so a tile needs no transposition: index it as it is stored",
    "to": "convert a value with `x as f32`",
    "len": "name the dimension in the signature, as in `&DenseTensor<[N], f32>`, and use `N`",
    "size": "name the dimension in the signature, or write `x.shape[i]`",
    "shape": "write `x.shape[i]` for one dimension",
    "mean": "write `v.sum(n) / N as f32`",
    "unwrap": "write `if let Some(x) = x { .. }`, or `x.unwrap_or(default)`",
    "clone": "allocate with `empty_like(x)`, and copy in a `par for`",
    "ones": "write `full([m], 1.0)`",
    "inf": "write `f32::INFINITY`",
    "INF": "write `f32::INFINITY`",
    "next_power_of_2": "size a block on its kernel, with `#[heuristics(BLOCK = next_power_of_2(n))]`",
    **dict.fromkeys(("consts", "PI", "EPSILON"), "declare it yourself, as in `const PI: f32 = 3.14159265;`"),
    "recip": "write `1.0 / x`",
    **dict.fromkeys(("sign", "signum"), "write `if x > 0.0 { 1.0 } else if x < 0.0 { -1.0 } else { 0.0 }`"),
    **dict.fromkeys(("is_finite", "isfinite"), "write `abs(x) < f32::INFINITY`"),
    **dict.fromkeys(("is_infinite", "isinf"), "write `abs(x) == f32::INFINITY`"),
    "mul_add": "write `fma(a, b, c)`",
    "div_ceil": "write `cdiv(a, b)`",
    "relu": "write `max(x, 0.0)`",
    "pass": "an empty block is `{}`",
    "print": "a kernel cannot print: store the value in a tensor, and print that from Python",
    **{name: f"write `v.{name}(axis)`" for name in ("sum", "argmax", "argmin", "cumsum", "any", "all")},
    **{name: f"write `v.{name}(axis)`" for name in ("sort", "argsort")},
    "topk": "write `let (values, positions) = v.topk(n, k);`, where `k` is `whole(K)`",
    "gather": "write `v.gather(n, positions)` for a tile, and `x[positions]` for a tensor",
    **{name: f"write `y[n].{name}(v)`" for name in ("atomic_add", "atomic_max", "atomic_min")},
}

_DIVISOR = re.compile(r"//\s*(\(.*\)|\w+)\s*($|[;,)\]*+/%-])")
_OPERAND_END = re.compile(r"[\w)\]]\s*$")


def with_division_hints(diagnostics: Iterable[Diagnostic], comments: Iterable[Span]) -> list[Diagnostic]:
    """Marks each `//` that looks like Python's division, on the line of an error, and drops its own warning."""
    found = list(diagnostics)
    if not found:
        return found
    suspects = {(comment.source, comment.line): comment for comment in comments if _divides(comment)}
    marked = set()
    for position, diagnostic in enumerate(found):
        comment = suspects.get((diagnostic.span.source, diagnostic.line))
        if comment and diagnostic.severity == "error" and "`//`" not in f"{diagnostic.message}{diagnostic.help}":
            label = Label(comment, "`//` starts a comment: integer division is `/`")
            found[position] = replace(diagnostic, labels=(*diagnostic.labels, label))
            marked.add((comment.source, comment.start))
    return [each for each in found if each.severity == "error" or (each.span.source, each.span.start) not in marked]


def _divides(comment: Span) -> bool:
    before = comment.source.text[max(0, comment.start - 8) : comment.start].rpartition("\n")[2]
    return bool(_DIVISOR.match(comment.text) and _OPERAND_END.search(before))
