"""The element types, as torch, Triton and tg spell them."""

import torch
import triton.language as tl

_ROWS = (
    (torch.bool, tl.int1, "u1", "bool"),
    (torch.int8, tl.int8, "i8", "i8"),
    (torch.int16, tl.int16, "i16", "i16"),
    (torch.int32, tl.int32, "i32", "i32"),
    (torch.int64, tl.int64, "i64", "i64"),
    (torch.uint8, tl.uint8, "u8", "u8"),
    (torch.uint16, tl.uint16, "u16", "u16"),
    (torch.uint32, tl.uint32, "u32", "u32"),
    (torch.uint64, tl.uint64, "u64", "u64"),
    (torch.float8_e4m3fn, tl.float8e4nv, "fp8e4nv", "f8e4m3"),
    (torch.float8_e5m2, tl.float8e5, "fp8e5", "f8e5m2"),
    (torch.float16, tl.float16, "fp16", "f16"),
    (torch.bfloat16, tl.bfloat16, "bf16", "bf16"),
    (torch.float32, tl.float32, "fp32", "f32"),
    (torch.float64, tl.float64, "fp64", "f64"),
)

TRITON: dict[torch.dtype, tl.dtype] = {dtype: triton for dtype, triton, _, _ in _ROWS}
SIGNATURE: dict[torch.dtype, str] = {dtype: signature for dtype, _, signature, _ in _ROWS}
"""Each type's name in the signature of a Triton kernel."""
NAMES: dict[torch.dtype, str] = {dtype: name for dtype, _, _, name in _ROWS}
"""Each type's name in tg."""
FP8 = frozenset({torch.float8_e4m3fn, torch.float8_e5m2})

_FROM_TRITON: dict[str, torch.dtype] = {triton.name: dtype for dtype, triton in TRITON.items()}
_PROMOTION_ORDER = (torch.int8, torch.float16, torch.bfloat16, torch.float32, torch.float64)


def as_torch(value: object) -> torch.dtype | None:
    """The torch dtype that a torch or `tl` dtype stands for, or None if `value` is no type that tg has."""
    if isinstance(value, torch.dtype):
        return value if value in TRITON else None
    return _FROM_TRITON.get(value.name) if isinstance(value, tl.dtype) else None


def acc_type(dtype: torch.dtype) -> torch.dtype:
    """`T::Acc`."""
    if dtype.itemsize >= 4:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int32


def promote(left: torch.dtype, right: torch.dtype) -> torch.dtype:
    """`Promote<A, B>`."""
    return max((torch.float16 if dtype in FP8 else dtype for dtype in (left, right)), key=_PROMOTION_ORDER.index)
