"""`as`, constants and the rules on types, on the device and on the host."""

import pytest
import torch
import triton.language as tl

from tests.runtime.numerics import INF, NAN, TYPES, apply, assert_same, each, exact_cast, jit, launch, samples
from tgc.dsl.core import elements
from tgc.runtime import device as tg
from tgc.runtime import dtypes, scalars
from tgc.runtime.device import casts
from tgc.runtime.dtypes import FP8, NAMES, TRITON

OUTS = ", ".join(f"out{n}" for n in range(len(TYPES)))


def to_every_type(x, index, grid):
    kernel = jit(
        f"x, {OUTS}",
        f"i = {index}",
        f"value = tl.load(x + i, mask=i < {len(x)})",
        *(
            f"tl.store({out} + i, tg.cast(value, {out}.dtype.element_ty), mask=i < {len(x)})"
            for out in OUTS.split(", ")
        ),
    )
    outs = [torch.empty(len(x), dtype=dtype) for dtype in TYPES]
    launch(kernel, x, *outs, grid=grid)
    return outs


def expected(x, dtype):
    return x.tolist() if dtype is x.dtype else [exact_cast(value, dtype) for value in x.tolist()]


@each(TYPES)
def test_cast_to_every_type(dtype):
    x = samples(dtype)
    for out in to_every_type(x, "tl.arange(0, 1024)", (1,)):
        want = expected(x, out.dtype)
        assert_same(out, want)
        if out.dtype is not dtype:
            assert_same([scalars.cast(value, out.dtype) for value in x.tolist()], want)


@pytest.mark.parametrize("index", ["tl.program_id(0)", "tl.program_id(0) + tl.arange(0, 1)"], ids=["scalar", "block"])
@each([dtype for dtype in TYPES if dtype in FP8] + [torch.float16, torch.float64])
def test_cast_of_one_element(dtype, index):
    x = torch.tensor([-0.75, 40, NAN]).to(dtype)
    for out in to_every_type(x, index, (3,)):
        assert_same(out, expected(x, out.dtype))


@each([dtype for dtype in TYPES if dtype in FP8])
def test_fp8_without_an_instruction_has_the_same_bits(dtype):
    halves = torch.arange(-(2**15), 2**15, 16).short().view(torch.float16)
    x = torch.cat([samples(torch.float32), halves.float()])
    by_bits = apply("by_bits(x, T)", dtype, x=x, by_bits=casts._fp8_by_bits)
    assert torch.equal(by_bits.view(torch.uint8), apply("tg.cast(x, T)", dtype, x=x).view(torch.uint8))


@each(TYPES)
def test_constants(dtype):
    floats = [0.0, -0.0, 0.1, 1e-7, -1 / 3, 1e300, INF, -INF, NAN]
    values = [1, -7, 2**64 - 1, 2**63 + 2**39 + 1, *floats]
    literals = [f"float('{value}')" if isinstance(value, float) else value for value in values]
    calls = [f"tg.const({literal}, T)" for literal in literals] + ["tg.cast(2.5, T)", "tg.lowest(T)", "tg.highest(T)"]
    out = torch.empty(len(calls), dtype=dtype)
    launch(jit("out, T: tl.constexpr", *(f"tl.store(out + {n}, {c})" for n, c in enumerate(calls))), out, TRITON[dtype])
    limits = None if dtype is torch.bool else (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    extremes = [limits.min, limits.max] if limits else [False, True]
    assert_same(out, [exact_cast(value, dtype) for value in (*values, 2.5)] + extremes)


def test_widen():
    for dtype, wide in [(torch.bfloat16, torch.float32), (torch.float16, torch.float32), (torch.int8, torch.int8)]:
        assert apply("tg.widen(x)", wide, x=torch.tensor([3, -2], dtype=dtype)).tolist() == [3, -2]


def test_rules_on_types_agree_with_the_checker():
    prims = {dtype: elements.Prim(name) for dtype, name in NAMES.items()}
    for a, prim in prims.items():
        assert (getattr(torch, prim.torch), getattr(tl, prim.triton), 8 * a.itemsize) == (a, TRITON[a], prim.bits)
        assert prims[dtypes.acc_type(a)] is elements.acc(prim)
        assert dtypes.as_torch(tg.acc_type(TRITON[a])) is dtypes.acc_type(a)
        for b, other in prims.items():
            if {prim, other} <= elements.PROMOTABLE:
                assert prims[dtypes.promote(a, b)] is elements.promote(prim, other)
                assert dtypes.as_torch(tg.promote(TRITON[a], TRITON[b])) is dtypes.promote(a, b)


def test_names_of_types():
    for dtype, name in dtypes.SIGNATURE.items():
        assert dtypes.as_torch(tl.str_to_ty(name, None)) is dtypes.as_torch(dtype) is dtype
    assert [dtypes.as_torch(value) for value in (torch.complex64, tl.float8e4b15, "f32", None, [])] == [None] * 5
