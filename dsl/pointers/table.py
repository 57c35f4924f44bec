"""The `triton::` functions, a row each: parameters, typing rule, and the device function that the rule calls."""

from tgc.dsl.builtins import ELEMENTWISE, NUMBER
from tgc.dsl.elements import ANY, FP8, HALVES, INTEGRAL, REAL, Prim
from tgc.dsl.pointers import arithmetic, layouts, memory, reductions
from tgc.dsl.pointers.uses import Row

_WORDS = frozenset({Prim.I32, Prim.I64, Prim.U32, Prim.U64})
_WIDE = _WORDS | {Prim.F32, Prim.F64}
_SUMMED = NUMBER | {Prim.BOOL}
_ADDED = HALVES | {Prim.I32, Prim.U32, Prim.U64, Prim.F32}
_F32 = frozenset({Prim.F32})
_ATOMIC = "pointer val mask? sem? scope?"
_REDUCED = "input axis? keep_dims?"
_EXTREME = "input axis? return_indices? return_indices_tie_break_left? keep_dims?"

_ROWS = (
    # The grid, and new blocks
    Row("program_id", "axis", layouts.program_axis, "program_id", role="index"),
    Row("num_programs", "axis", layouts.program_axis, "num_programs", role="index"),
    Row("arange", "start end step?", layouts.arange, "arange", role="index"),
    Row("zeros", "shape dtype", layouts.zeros),
    Row("zeros_like", "input", layouts.zeros_like),
    Row("full", "shape value dtype", layouts.full),
    Row("swizzle2d", "i j size_i size_j size_g", arithmetic.swizzle),
    # Memory
    Row("load", "pointer mask? other? cache_modifier? eviction_policy? volatile?", memory.load, "tl.load", role="load"),
    Row("store", "pointer value mask? cache_modifier? eviction_policy?", memory.store, "tl.store", role="store"),
    Row("atomic_add", _ATOMIC, memory.atomic, "tl.atomic_add", _WIDE | HALVES, "atomic"),
    Row("atomic_max", _ATOMIC, memory.atomic, "tg.fetch_extreme", _WIDE, "atomic"),
    Row("atomic_min", _ATOMIC, memory.atomic, "tg.fetch_extreme", _WIDE, "atomic"),
    Row("atomic_and", _ATOMIC, memory.atomic, "tl.atomic_and", _WORDS, "atomic"),
    Row("atomic_or", _ATOMIC, memory.atomic, "tl.atomic_or", _WORDS, "atomic"),
    Row("atomic_xor", _ATOMIC, memory.atomic, "tl.atomic_xor", _WORDS, "atomic"),
    Row("atomic_xchg", _ATOMIC, memory.atomic, "tl.atomic_xchg", _WIDE, "atomic"),
    Row("atomic_cas", "pointer cmp val sem? scope?", memory.atomic, "tl.atomic_cas", _WORDS, "atomic"),
    Row(
        "make_tensor_descriptor",
        "base shape strides block_shape padding_option?",
        memory.make_descriptor,
        "tl.make_tensor_descriptor",
        ANY - {Prim.BOOL},
        "effect",
    ),
    Row("load_tensor_descriptor", "desc offsets", memory.through_descriptor, ".load", role="load"),
    Row("store_tensor_descriptor", "desc offsets value", memory.through_descriptor, ".store", role="store"),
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
    Row("split", "a", layouts.split, "tl.split"),
    # Products, reductions and scans
    Row(
        "dot",
        "input other acc? input_precision? allow_tf32? max_num_imprecise_acc? out_dtype?",
        arithmetic.dot,
        "tl.dot",
        REAL | FP8 | {Prim.I8},
        "dot",
    ),
    Row("sum", f"{_REDUCED} dtype?", reductions.total, "tl.sum", _SUMMED),
    Row("max", _EXTREME, reductions.extreme, "tg.block_max", _SUMMED),
    Row("min", _EXTREME, reductions.extreme, "tg.block_min", _SUMMED),
    Row("argmax", "input axis? tie_break_left? keep_dims?", reductions.position, "tg.block_argmax", NUMBER),
    Row("argmin", "input axis? tie_break_left? keep_dims?", reductions.position, "tg.block_argmin", NUMBER),
    Row("xor_sum", _REDUCED, reductions.plain, "tl.xor_sum", INTEGRAL),
    Row("reduce_or", _REDUCED, reductions.plain, "tl.reduce_or", INTEGRAL),
    Row("reduce", "input axis combine_fn keep_dims?", reductions.combination, "tl.reduce"),
    Row("cumsum", "input axis? reverse? dtype?", reductions.running, "tl.cumsum", _SUMMED),
    Row("cumprod", "input axis? reverse?", reductions.running, "tl.cumprod", NUMBER),
    Row("associative_scan", "input axis combine_fn reverse?", reductions.combination, "tl.associative_scan"),
    Row("softmax", "x dim? keep_dims? ieee_rounding?", reductions.along, "tg.softmax", REAL),
    Row("flip", "x dim?", reductions.along, "tg.flip", NUMBER),
    Row("sort", "x dim? descending?", reductions.sort, "tg.sort", NUMBER),
    Row("topk", "x k dim?", reductions.topk, "tg.topk", NUMBER),
    Row("gather", "src index axis", reductions.gather, "tl.gather", NUMBER),
    Row("histogram", "input num_bins mask?", reductions.histogram, "tg.histogram", INTEGRAL),
    # Element by element
    *(
        Row(name, "x", arithmetic.elementwise, name)
        for name, builtin in ELEMENTWISE.items()
        if builtin.params == ("x",)
    ),
    Row("minimum", "x y propagate_nan?", arithmetic.elementwise, "min"),
    Row("maximum", "x y propagate_nan?", arithmetic.elementwise, "max"),
    Row("clamp", "x min max propagate_nan?", arithmetic.elementwise, "clamp"),
    Row("cdiv", "x div", arithmetic.elementwise, "cdiv"),
    Row("fma", "x y z", arithmetic.elementwise, "fma"),
    Row("pow", "x y", arithmetic.elementwise, "powf"),
    Row("fdiv", "x y ieee_rounding?", arithmetic.divide, among=REAL),
    Row("div_rn", "x y", arithmetic.function, "tl.div_rn", _F32),
    Row("sqrt_rn", "x", arithmetic.function, "tl.sqrt_rn", _F32),
    Row("umulhi", "x y", arithmetic.function, "tl.umulhi", _WORDS),
    Row("where", "condition x y", arithmetic.where, "where", role="index"),
    Row("cast", "input dtype fp_downcast_rounding? bitcast?", arithmetic.cast),
    *(
        Row(name, "seed offset n_rounds?", arithmetic.random, f"tl.{name}", _WORDS | {Prim.USIZE})
        for name in ("rand", "randn", "randint", "rand4x", "randn4x", "randint4x")
    ),
    # Hints and checks
    *(
        Row(name, "input values", layouts.hint, f"tl.{name}")
        for name in ("multiple_of", "max_contiguous", "max_constancy")
    ),
    Row("assume", "cond", arithmetic.effect, "tl.assume", role="effect"),
    Row("debug_barrier", "", arithmetic.effect, "tl.debug_barrier", role="effect"),
    Row("device_assert", "cond msg? mask?", arithmetic.device_assert, "tg.check", role="effect"),
    Row("static_assert", "cond msg?", arithmetic.static_assert),
    Row("next_power_of_2", "n", arithmetic.next_power_of_2, "tg.next_power_of_2"),
)

ROWS = {row.name: row for row in _ROWS}
METHODS = ROWS | {"to": ROWS["cast"]}
DESCRIPTOR_METHODS = {name: ROWS[f"{name}_tensor_descriptor"] for name in ("load", "store")} | {
    "atomic_add": Row("atomic_add", "desc offsets value", memory.through_descriptor, ".atomic_add", _ADDED, "atomic")
}

TYPES = {
    "int1": Prim.BOOL,
    "bfloat16": Prim.BF16,
    "float8e4nv": Prim.F8E4M3,
    "float8e5": Prim.F8E5M2,
    **{f"float{bits}": Prim(f"f{bits}") for bits in (16, 32, 64)},
    **{f"int{bits}": Prim(f"i{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": Prim(f"u{bits}") for bits in (8, 16, 32, 64)},
}
"""Triton's names for the element types, as in `triton::float32`."""
TYPE_TESTS = {"is_floating": REAL | FP8, "is_fp8": FP8, "is_int": INTEGRAL | {Prim.BOOL}}
