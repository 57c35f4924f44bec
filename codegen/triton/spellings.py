"""What Triton code calls each builtin. `tl` is `triton.language`, and `tg` is `tgc.runtime.device`."""

ELEMENTWISE = {
    "min": "tg.minimum",
    "max": "tg.maximum",
    "clamp": "tg.clamp",
    "abs": "tl.abs",
    "cdiv": "tg.cdiv",
    "exp": "tl.exp",
    "exp2": "tg.exp2",
    "expm1": "tg.expm1",
    "log": "tl.log",
    "log2": "tl.log2",
    "log1p": "tg.log1p",
    "sqrt": "tl.sqrt",
    "rsqrt": "tl.rsqrt",
    "sin": "tl.sin",
    "cos": "tl.cos",
    "tanh": "tg.tanh",
    "tanh_approx": "tg.tanh_approx",
    "erf": "tl.erf",
    "sigmoid": "tg.sigmoid",
    "floor": "tl.floor",
    "ceil": "tl.ceil",
    "round": "tg.round_even",
    "powf": "tg.powf",
    "fma": "tg.fma",
    "is_nan": "tg.is_nan",
    "rand": "tg.rand",
    "fast_rand": "tg.fast_rand",
}
"""Each gets f16 and bf16 as f32, but for `fma`."""

_INTRINSICS = {
    **{name: f"tg.{name}" for name in ("softmax", "flip", "sort", "topk", "histogram")},
    **{name: f"tg.{name}" for name in ("among", "bits", "is_power_of_2", "next_power_of_2")},
    **{name: f"tg.block_{name}" for name in ("dot", "max", "min", "argmax", "argmin")},
    **{f"{name}_tensor_descriptor": f".{name}" for name in ("load", "store", "atomic_add")},
    "atomic_max": "tg.fetch_extreme",
    "atomic_min": "tg.fetch_extreme",
    "device_assert": "tg.check",
}


def intrinsic(name: str) -> str:
    """A function of pointer kernels. Most are Triton's own. One that starts with a dot is a method."""
    return _INTRINSICS.get(name, f"tl.{name}")
