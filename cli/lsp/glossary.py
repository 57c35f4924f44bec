"""What hover and completion say of each name that the language itself defines."""

from typing import NamedTuple

from tgc.dsl.core import builtins
from tgc.dsl.core.types import Softmax
from tgc.dsl.pointers import table


class Entry(NamedTuple):
    usage: str
    doc: str


def _entries(table: dict[str, str]) -> dict[str, Entry]:
    """Each key is a usage, in which the name stands between `$` signs."""
    return {usage.split("$")[1]: Entry(usage.replace("$", ""), doc) for usage, doc in table.items()}


FUNCTIONS = {name: Entry(row.usage, row.doc) for name, row in builtins.FUNCTIONS.items()}
MACROS = _entries(
    {
        '$assert$!(condition, "text {M}")': "Raises `tgc.LaunchError` unless the condition holds.",
        "$fastest$!(a, b)": "Times each arm once for each class of sizes, and from then on runs the fastest.",
    }
)
METHODS = {
    name: Entry(f"x.{name}({', '.join(row.params[1:])})" if row.usage.startswith(name) else row.usage, row.doc)
    for rows in reversed(builtins.METHODS.values())
    for name, row in rows.items()
} | _entries(
    {
        "tiles(N).$rev$()": "The same tiles, last first.",
        "(a..b).$step_by$(n)": "Every `n`th number of a range, for a loop's header.",
        "x.$shape$[i]": "The size of a dimension.",
        "x.$dtype$": "The element type.",
    }
)
OF_SOFTMAX = {name: Entry(row.usage, row.doc) for name, row in builtins.METHODS[Softmax].items()}
TYPES = _entries(
    {
        "$DenseTensor$<[M, N], T>": "A torch tensor, with any strides.",
        "DenseTensor<$DynamicShape$, T>": "The shape of a tensor of any rank.",
        "$Tile$<[m, n], T>": "A value for each position of its axes, whose order does not matter.",
        "$Axis$<M>": "The positions of the current tile along a dimension.",
        "$Index$<M>": "One position, known to lie in `0..M`.",
        "$Softmax$::new([m], [d], scale = 1.0)": "An accumulator: a softmax for each row, and its values' mean.",
        "impl $Fn$(f32, Index<M>) -> f32": "The type of a parameter that takes a closure, or the name of a function.",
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
        "#[$derive$(Backward)]": "The compiler writes the gradients: of each floating tensor parameter, or with "
        "`Backward(wrt = [x, w])` of those. `tgc derive` prints them.",
        "#[$broadcast$]": "This parameter accepts whatever torch broadcasts to its shape.",
        "#[$jit$]": "Marks a pointer kernel.",
        "#[$grid$(cdiv(n, BLOCK))]": "A pointer kernel's grid, so that it is called like any function.",
        "#[$heuristics$(EVEN = n % BLOCK == 0)]": "Constants of a pointer kernel, computed at each launch.",
        "#[$prune$(condition)]": "Drops the configurations where the condition holds.",
        "#[$zeroed$(C, when = SPLIT_K > 1)]": "Clears an output before each launch.",
    }
)
