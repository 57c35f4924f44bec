"""The classic matmul in examples/pointer_matmul.tg."""

from functools import cache

import pytest
import torch
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

import tgc
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import DEVICE, E4M3, E5M2, EXAMPLES, FLOATS, assert_close, examples, layouts, randn, sizes

SOURCE = EXAMPLES / "pointer_matmul.tg"


@cache
def matmul():
    return tgc.load(SOURCE).matmul


@settings(max_examples=examples(12))
@given(sizes, sizes, sizes, st.sampled_from(FLOATS), layouts, layouts)
def test_any_sizes_and_layouts(m, k, n, dtype, left, right):
    a, b = left(randn(m, k, dtype=dtype)), right(randn(k, n, dtype=dtype))
    assert_close(matmul()(a, b), a.double() @ b.double(), scale=k**0.5)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (torch.float16, torch.float32, torch.float32),
        (torch.int8, torch.bfloat16, torch.bfloat16),
        (E5M2, torch.float16, torch.float16),
        (E4M3, E5M2, torch.float16),
    ],
)
def test_mixed_types(device, left, right, result):
    a, b = randn(20, 48, dtype=left), randn(24, 48, dtype=right).T
    c = matmul()(a, b, fp8_fast_accum=False)
    assert c.dtype is result
    assert_close(c, a.double() @ b.double())


def test_integers_are_exact(device):
    a, b = torch.randint(-128, 128, (2, 40, 40), dtype=torch.int8)
    assert torch.equal(matmul()(a.to(device), b.to(device), Out=torch.int32).cpu(), a.int() @ b.int())


@pytest.mark.parametrize("k", [128, 150])
def test_split_k(device, k):
    lines = [line for line in SOURCE.read_text().split("\n") if "autotune(BLOCK" not in line]
    only = "#[jit]\n#[autotune(BLOCK_M = 16, BLOCK_N = 32, BLOCK_K = 32, SPLIT_K = 4)]"
    a, b = randn(20, k), randn(k, 40)
    assert_close(tgc.compile("\n".join(lines).replace("#[jit]", only)).matmul(a, b), a.double() @ b.double())


@pytest.mark.parametrize(
    ("k", "named", "message"),
    [
        (5, {}, "dimension 0 of `b` is 5, but must be `K`"),
        (4, {"Acc": torch.float16}, "a `dot` of bf16 cannot accumulate in f16"),
        (4, {"input_precision": "fast"}, '`input_precision` must be "ieee", "tf32" or "tf32x3"'),
    ],
)
def test_wrong_calls(k, named, message):
    a, b = (torch.ones(shape, dtype=torch.bfloat16, device=DEVICE) for shape in ((3, 4), (k, 3)))
    with pytest.raises(tgc.LaunchError, match=message):
        matmul()(a, b, **named)


def test_the_model_keeps_ten_that_suit_the_shape():
    def kept(m, k, n):
        [search] = searches("sm_90", matmul(), meta(m, k, dtype=torch.float16), meta(k, n, dtype=torch.float16))
        return [search.encode(config) for config in search.candidates()]

    square, deep = kept(4096, 4096, 4096), kept(16, 16384, 64)
    assert len(square) == len(deep) == 10
    assert all(config["BLOCK_M"] * config["BLOCK_N"] >= 128 * 128 and config["SPLIT_K"] == 1 for config in square)
    assert all(config["BLOCK_M"] <= 32 and config["SPLIT_K"] > 1 for config in deep)


def test_large_operands_get_64_bit_offsets():
    def width(m):
        [search] = searches("sm_90", matmul(), meta(m, 8192), meta(8192, 8192))
        return search.recipe(search.candidates()[0]).launches[0].args[-2]

    assert (width(2**17), width(2**18 + 1)) == (tl.int32, tl.int64)


def test_uses_the_tensor_cores_and_asynchronous_copies():
    [kernel] = compiled("sm_90", matmul(), meta(4096, 4096), meta(4096, 4096))
    assert "wgmma.mma_async" in kernel.asm["ptx"]
    assert "cp.async.cg.shared.global" in kernel.asm["ptx"]
