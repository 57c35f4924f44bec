"""What hover and completion say of each name that the language itself defines."""

from typing import NamedTuple

from tgc.dsl.builtins import ELEMENTWISE
from tgc.dsl.pointers import table


class Entry(NamedTuple):
    usage: str
    doc: str


def _entries(table: dict[str, str]) -> dict[str, Entry]:
    """Each key is a usage, in which the name stands between `$` signs."""
    return {usage.split("$")[1]: Entry(usage.replace("$", ""), doc) for usage, doc in table.items()}


FUNCTIONS = {
    name: Entry(f"{name}({', '.join(row.params)})", f"Element by element: {row.doc}.")
    for name, row in ELEMENTWISE.items()
} | _entries(
    {
        "$tiles$(M, size = 128, range = lo..hi)": "Cuts each dimension into tiles, for a loop's header. With no `size` "
        "the compiler picks one, and `range` visits only a part.",
        "let d = $whole$(D);": "A new axis over all of a dimension.",
        "par for (e, m) in $segments$(M, offsets)": "Tiles `m` inside the runs that `offsets` cuts `M` into. "
        "`e` is the number of the run.",
        "$empty$::<T>([M, N])": "A new tensor whose elements are not yet written.",
        "$zeros$::<T>([M, N])": "A new tensor of zeros, or a tile of zeros if the list names axes.",
        "$full$([M, N], value)": "A new tensor of one value, or a tile if the list names axes.",
        "$empty_like$(x)": "A new tensor with the shape and element type of `x`, not yet written.",
        "$zeros_like$(x)": "A new tensor of zeros, with the shape and element type of `x`.",
        '$dot$(x, y, precision = "ieee", fast_accum = false)': "The matrix product of two tiles of two axes, over the "
        "one axis that they share. The result is `T::Acc`.",
        "$scan$((a, b), n, f, reverse = false)": "The inclusive scan along `n`. `f(a1, b1, a2, b2)` is associative, "
        "and takes the earlier element first.",
        "$num_sms$()": "The number of the device's multiprocessors.",
        "$needs_grad$(w)": "In a backward function, whether the gradient of a parameter is wanted.",
        "$Some$(x)": "An `Option` that holds `x`.",
    }
)
MACROS = _entries(
    {
        '$assert$!(condition, "text {M}")': "Raises `tgc.LaunchError` unless the condition holds.",
        "$fastest$!(a, b)": "Times each arm once for each class of sizes, and from then on runs the fastest.",
    }
)
METHODS = {
    name: Entry(f"x.{name}({', '.join(row.params[1:])})", FUNCTIONS[name].doc)
    for name, row in ELEMENTWISE.items()
    if row.params[0] == "x"
} | _entries(
    {
        "v.$sum$(n)": "The sum along the current tile of `n`, as `T::Acc`.",
        "v.$max$(n)": "The largest element along the current tile of `n`, or NaN if any is.",
        "v.$min$(n)": "The smallest element along the current tile of `n`, or NaN if any is.",
        "v.$argmax$(n)": "The position in the dimension of the first largest element along `n`.",
        "v.$argmin$(n)": "The position in the dimension of the first smallest element along `n`.",
        "v.$any$(n)": "Whether any element along `n` is true.",
        "v.$all$(n)": "Whether every element along `n` is true.",
        "v.$cumsum$(n, reverse = false)": "The running sum along the current tile of `n`.",
        "v.$at$(n, i)": "The slice of `v` at position `i` of the dimension of `n`.",
        "v.$rename$(c, j)": "`v`, moved from the axis `c` onto its twin `j`.",
        "x.$bitcast$::<U>()": "The same bits, read as another type of the same width.",
        "y[i].$atomic_add$(v)": "Adds `v` to the elements, safely among parallel iterations.",
        "y[i].$atomic_max$(v)": "Raises the elements to at least `v`, safely among parallel iterations.",
        "y[i].$atomic_min$(v)": "Lowers the elements to at most `v`, safely among parallel iterations.",
        "y[i].$fetch_add$(v)": "Like `atomic_add` on integers, and gives the old values.",
        "m.$start$()": "The first position of the current tile.",
        "m.$end$()": "The position after the current tile's last, clamped to the dimension.",
        "k.$tile$()": "The number of the current tile, for an axis with a `size`.",
        "let j = c.$twin$();": "A second axis over the same positions.",
        "tiles(N).$rev$()": "The same tiles, last first.",
        "(a..b).$step_by$(n)": "Every `n`th number of a range, for a loop's header.",
        "x.$get$([i, j], fill)": "Reads `x[i, j]`, or gives `fill` where that is out of range.",
        "x.$t$()": "A view of a matrix, transposed.",
        "x.$permute$([1, 0, 2])": "A view with the dimensions in another order.",
        "x.$reshape$([M * N])": "The same elements in another shape.",
        "x.$narrow$(dim, start, len)": "A view of a part of one dimension.",
        "x.$expand$([M, N])": "A view, broadcast as torch does.",
        "x.$contiguous$()": "The tensor in row-major order, copied if need be.",
        "x.$to$::<T>()": "The tensor with another element type, copied if need be.",
        "x.$stride$(dim)": "The distance, in elements, between neighbours along a dimension.",
        "x.$numel$()": "The number of elements.",
        "x.$shape$[i]": "The size of a dimension.",
        "x.$dtype$": "The element type.",
        "o.$is_some$()": "Whether the `Option` holds a value. Known at compile time.",
        "o.$is_none$()": "Whether the `Option` is `None`. Known at compile time.",
        "o.$unwrap_or$(default)": "The value of the `Option`, or `default`.",
    }
)
TYPES = _entries(
    {
        "$DenseTensor$<[M, N], T>": "A torch tensor, with any strides.",
        "DenseTensor<$DynamicShape$, T>": "The shape of a tensor of any rank.",
        "$Tile$<[m, n], T>": "A value for each position of its axes, whose order does not matter.",
        "$Axis$<M>": "The positions of the current tile along a dimension.",
        "$Index$<M>": "One position, known to lie in `0..M`.",
        "$Option$<T>": "A value or `None`. Which, is known at compile time.",
        "$Promote$<A, B>": "The higher of two element types in i8 < f16 < bf16 < f32, with fp8 counted as f16.",
        "$Block$<[BM, BN], T>": "In a pointer kernel, a block of values with ordered dimensions.",
        "$Ptr$<T>": "In a pointer kernel, the address of an element.",
        "$PtrMut$<T>": "In a pointer kernel, the address of an element that may be written.",
        "T: $Float$": "f16, bf16 or f32.",
        "T: $Fp8$": "f8e4m3 or f8e5m2.",
        "T: $Int$": "Any integer type that a tensor can hold.",
        "T: $Any$": "Any element type.",
        "const D: $dtype$": "An element type, as a constant.",
    }
)
MEMBERS_OF_ELEMENTS = _entries(
    {
        "T::$Acc$": "The type of sums: f32 for floats but f64, i32 for `bool` and narrow integers, else `T`.",
        "T::$MIN$": "The lowest finite value.",
        "T::$MAX$": "The highest finite value.",
        "T::$INFINITY$": "Plus infinity.",
        "T::$NEG_INFINITY$": "Minus infinity.",
        "T::$NAN$": "Not a number.",
    }
)
TRITON = {
    name: Entry(
        f"triton::{name}({', '.join(row.params.split())})",
        f"Triton's `{name}`, typed." + (" An argument with `?` may be left out." if "?" in row.params else ""),
    )
    for name, row in table.ROWS.items()
} | {name: Entry(f"triton::{name}", f"The element type `{prim.value}`.") for name, prim in table.TYPES.items()}
ATTRIBUTES = _entries(
    {
        "#[$any_tile_size$]": "Promises that this loop gives the same result for every tile size.",
        "#[$autocast$(lower, cpu = f32)]": "Under `torch.autocast`, converts the float tensors that Python gives: to "
        "autocast's type (`lower`), to `f32`, or to the widest among them (`promote`).",
        "#[$autotune$(m = [64, 128], num_warps = [4, 8])]": "The configurations that tuning tries.",
        "#[$backward$(g, wrt = [x, w], saved = [out1])]": "Makes a function differentiable: `g` gives its gradients.",
        "#[$broadcast$]": "This parameter accepts whatever torch broadcasts to its shape.",
        "#[$jit$]": "Marks a pointer kernel.",
        "#[$grid$(cdiv(n, BLOCK))]": "A pointer kernel's grid, so that it is called like any function.",
        "#[$heuristics$(EVEN = n % BLOCK == 0)]": "Constants of a pointer kernel, computed at each launch.",
        "#[$prune$(condition)]": "Drops the configurations where the condition holds.",
        "#[$zeroed$(C, when = SPLIT_K > 1)]": "Clears an output before each launch.",
    }
)
