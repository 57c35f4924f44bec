"""Reductions and atomics with tg's rules."""

import itertools
import math

import pytest
import torch

from tests.runtime.numerics import INF, NAN, assert_same, each, jit, launch

each_extreme = pytest.mark.parametrize("name", ["max", "min"])


def reduce_rows(expression, x, out):
    kernel = jit(
        "out, x_at",
        f"rows, n = tl.arange(0, {len(x)}), tl.arange(0, {x.shape[1]})[None, :]",
        f"x = tl.load(x_at + rows[:, None] * {x.shape[1]} + n)",
        f"result = {expression}",
        "tl.static_assert(result.dtype == out.dtype.element_ty)",
        "tl.store(out + rows, result)",
    )
    result = torch.empty(len(x), dtype=out)
    launch(kernel, result, x)
    return result


@each_extreme
@each([torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8, torch.uint8, torch.int64])
def test_extremes_and_their_positions(name, dtype):
    x = torch.randint(-4, 5, (8, 64), generator=torch.Generator().manual_seed(0)).to(dtype)
    if dtype.is_floating_point:
        x[0, 9] = x[0, 30] = x[1, 63] = NAN
        x[2], x[3] = INF, -INF
    want, positions = getattr(x, name)(1)
    assert_same(reduce_rows(f"tg.reduce_{name}(x, 1)", x, dtype), want)
    assert_same(reduce_rows(f"tg.arg{name}(x, n, None, 1)", x, torch.int32), positions)
    far = reduce_rows(f"tg.arg{name}(x, n.to(tl.int64) + 2**40, (n >= 10) & (n < 50), 1)", x, torch.int64)
    assert_same(far, getattr(x[:, 10:50], name)(1).indices + 10 + 2**40)
    assert reduce_rows(f"tg.arg{name}(x, n, n < 0, 1)", x, torch.int32).tolist() == [-1] * 8


def test_any_and_all():
    x = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]], dtype=torch.bool)
    assert reduce_rows("tg.any(x, 1)", x, torch.bool).tolist() == [False, True, True, True]
    assert reduce_rows("tg.all(x, 1)", x, torch.bool).tolist() == [False, False, False, True]


@each_extreme
@each([torch.float32, torch.float64])
def test_atomic_extremes_keep_nan_and_order_the_zeros(name, dtype):
    rows = list(itertools.product([NAN, -NAN, 0.0, -0.0, 2.0, -2.0, INF, -INF], repeat=3))
    memory, first, second = torch.tensor(rows, dtype=dtype).t().contiguous()
    kernel = jit(
        "memory, values",
        "i = tl.arange(0, 512)",
        f"tg.atomic_{name}(memory + i, tl.load(values + tl.program_id(0) * 512 + i), None)",
    )
    launch(kernel, memory, torch.stack([first, second]), grid=(2,))
    pick = {"max": max, "min": min}[name]
    want = [NAN if any(map(math.isnan, row)) else pick(row, key=lambda v: (v, math.copysign(1, v))) for row in rows]
    assert_same(memory, want)


@each([torch.float32, torch.float64, torch.int32, torch.int64, torch.uint32, torch.uint64])
def test_masked_atomics_on_one_element(dtype):
    kernel = jit(
        "memory, found",
        "i = tl.arange(0, 16)",
        "tg.atomic_max(memory + i * 0, i, i < 10)",
        "tg.atomic_min(memory + 1 + i * 0, i, i > 2)",
        "tg.atomic_max(memory + 2, 7, None)",
        "tl.store(found + i, tg.atomic_add(memory + 3 + i * 0, 2, i < 4), mask=i < 4)",
    )
    memory, found = torch.tensor([5] * 4, dtype=dtype), torch.empty(4, dtype=dtype)
    launch(kernel, memory, found)
    assert (memory.tolist(), sorted(found.tolist())) == ([9, 3, 7, 13], [5, 7, 9, 11])
