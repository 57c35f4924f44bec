"""The `triton::` functions, a row each: its parameters and its typing rule."""

from tgc.dsl.core.builtins import ATOMICS, FUNCTIONS, NAMED, REDUCTIONS
from tgc.dsl.core.elements import ANY, FLOATING, FP8, HALVES, INTEGRAL, NUMBER, REAL, WORDS, Prim
from tgc.dsl.pointers import arithmetic, layouts, memory, reductions
from tgc.dsl.pointers.uses import Row

_WIDE = ATOMICS["atomic_add"].among
_SUMMED = REDUCTIONS["sum"].among
_ADDED = HALVES | {Prim.I32, Prim.U32, Prim.U64, Prim.F32}
_F32 = frozenset({Prim.F32})
_ATOMIC = "pointer val mask? sem? scope?"
_REDUCED = "input axis? keep_dims?"
_EXTREME = "input axis? return_indices? return_indices_tie_break_left? keep_dims?"

_ROWS = (
    # The grid, and new blocks
    Row("program_id", "axis", layouts.program_axis, role="index"),
    Row("num_programs", "axis", layouts.program_axis, role="index"),
    Row("arange", "start end step?", layouts.arange, role="index"),
    Row("zeros", "shape dtype", layouts.zeros),
    Row("zeros_like", "input", layouts.zeros_like),
    Row("full", "shape value dtype", layouts.full),
    Row("swizzle2d", "i j size_i size_j size_g", arithmetic.swizzle),
    # Memory
    Row("load", "pointer mask? other? cache_modifier? eviction_policy? volatile?", memory.load, role="load"),
    Row("store", "pointer value mask? cache_modifier? eviction_policy?", memory.store, role="store"),
    Row("atomic_add", _ATOMIC, memory.atomic, _WIDE | HALVES, "atomic"),
    Row("atomic_max", _ATOMIC, memory.atomic, _WIDE, "atomic"),
    Row("atomic_min", _ATOMIC, memory.atomic, _WIDE, "atomic"),
    Row("atomic_and", _ATOMIC, memory.atomic, WORDS, "atomic"),
    Row("atomic_or", _ATOMIC, memory.atomic, WORDS, "atomic"),
    Row("atomic_xor", _ATOMIC, memory.atomic, WORDS, "atomic"),
    Row("atomic_xchg", _ATOMIC, memory.atomic, _WIDE, "atomic"),
    Row("atomic_cas", "pointer cmp val sem? scope?", memory.atomic, WORDS, "atomic"),
    Row(
        "make_tensor_descriptor",
        "base shape strides block_shape padding_option?",
        memory.make_descriptor,
        ANY - {Prim.BOOL},
        "effect",
    ),
    Row("load_tensor_descriptor", "desc offsets", memory.through_descriptor, role="load"),
    Row("store_tensor_descriptor", "desc offsets value", memory.through_descriptor, role="store"),
    # Shapes
    Row("broadcast", "input other", layouts.broadcast),
    Row("broadcast_to", "input *shape", layouts.broadcast_to),
    Row("expand_dims", "input axis", layouts.expand_dims),
    Row("reshape", "input *shape can_reorder?", layouts.reshape),
    Row("view", "input *shape", layouts.reshape),
    Row("ravel", "x can_reorder?", layouts.ravel),
    Row("permute", "input *dims", layouts.permute),
    Row("trans", "input *dims?", layouts.permute),
    Row("join", "a b", layouts.join),
    Row("interleave", "a b", layouts.interleave),
    Row("cat", "input other can_reorder?", layouts.cat),
    Row("split", "a", layouts.split),
    # Products, reductions and scans
    Row(
        "dot",
        "input other acc? input_precision? allow_tf32? max_num_imprecise_acc? out_dtype?",
        arithmetic.dot,
        FUNCTIONS["dot"].among,
        "dot",
    ),
    Row("sum", f"{_REDUCED} dtype?", reductions.total, _SUMMED),
    Row("max", _EXTREME, reductions.extreme, _SUMMED),
    Row("min", _EXTREME, reductions.extreme, _SUMMED),
    Row("argmax", "input axis? tie_break_left? keep_dims?", reductions.position, NUMBER),
    Row("argmin", "input axis? tie_break_left? keep_dims?", reductions.position, NUMBER),
    Row("xor_sum", _REDUCED, reductions.plain, INTEGRAL),
    Row("reduce_or", _REDUCED, reductions.plain, INTEGRAL),
    Row("reduce", "input axis combine_fn keep_dims?", reductions.combination),
    Row("cumsum", "input axis? reverse? dtype?", reductions.running, _SUMMED),
    Row("cumprod", "input axis? reverse?", reductions.running, NUMBER),
    Row("associative_scan", "input axis combine_fn reverse?", reductions.combination),
    Row("softmax", "x dim? keep_dims? ieee_rounding?", reductions.along, REAL),
    Row("flip", "x dim?", reductions.along, NUMBER),
    Row("sort", "x dim? descending?", reductions.sort, NUMBER),
    Row("topk", "x k dim?", reductions.topk, NUMBER),
    Row("gather", "src index axis", reductions.gather, NUMBER),
    Row("histogram", "input num_bins mask?", reductions.histogram, INTEGRAL),
    # Element by element
    Row("minimum", "x y propagate_nan?", arithmetic.elementwise, synonym="min"),
    Row("maximum", "x y propagate_nan?", arithmetic.elementwise, synonym="max"),
    Row("clamp", "x min max propagate_nan?", arithmetic.elementwise),
    Row("cdiv", "x div", arithmetic.elementwise),
    Row("fma", "x y z", arithmetic.elementwise),
    Row("pow", "x y", arithmetic.elementwise, synonym="powf"),
    Row("fdiv", "x y ieee_rounding?", arithmetic.divide, among=REAL),
    Row("div_rn", "x y", arithmetic.function, _F32),
    Row("sqrt_rn", "x", arithmetic.function, _F32),
    Row("umulhi", "x y", arithmetic.function, WORDS),
    Row("where", "condition x y", arithmetic.where, role="index"),
    Row("cast", "input dtype fp_downcast_rounding? bitcast?", arithmetic.cast),
    *(
        Row(name, "seed offset n_rounds?", arithmetic.random, WORDS | {Prim.USIZE})
        for name in ("rand", "randn", "randint", "rand4x", "randn4x", "randint4x")
    ),
    # Hints and checks
    *(Row(name, "input values", layouts.hint) for name in ("multiple_of", "max_contiguous", "max_constancy")),
    Row("assume", "cond", arithmetic.effect, role="effect"),
    Row("debug_barrier", "", arithmetic.effect, role="effect"),
    Row("device_assert", "cond msg? mask?", arithmetic.device_assert, role="effect"),
    Row("static_assert", "cond msg?", arithmetic.static_assert),
    Row("next_power_of_2", "n", arithmetic.next_power_of_2),
)

_LISTED = {row.function for row in _ROWS}
ROWS = {row.name: row for row in _ROWS} | {
    name: Row(name, " ".join(builtin.params), arithmetic.elementwise)
    for name, builtin in NAMED.items()
    if name not in _LISTED
}
"""An element-wise builtin that Triton knows by no other name or parameters needs no row here."""
METHODS = ROWS | {"to": ROWS["cast"]}
DESCRIPTOR_METHODS = {name: ROWS[f"{name}_tensor_descriptor"] for name in ("load", "store")} | {
    "atomic_add": Row(
        "atomic_add", "desc offsets value", memory.through_descriptor, _ADDED, "atomic", "atomic_add_tensor_descriptor"
    )
}

TYPES = {prim.triton: prim for prim in Prim if prim in ANY}
"""Triton's names for the element types, as in `triton::float32`."""
TYPE_TESTS = {"is_floating": FLOATING, "is_fp8": FP8, "is_int": INTEGRAL | {Prim.BOOL}}
