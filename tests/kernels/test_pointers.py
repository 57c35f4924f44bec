"""Pointer kernels mean what Triton's functions do, under the language's rules for numbers, and compile for a GPU."""

import re
from functools import cache
from pathlib import Path

import pytest
import torch
import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st

import tgc
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import DEVICE, EXAMPLES, assert_close, program, randn
from tgc.dsl.pointers.table import ROWS
from tgc.runtime.pointers import intervals
from tgc.runtime.pointers.intervals import Interval

SOURCE = Path(__file__).with_name("programs") / "pointers.tg"
F32, I32, I64 = torch.float32, torch.int32, torch.int64


@cache
def kernels():
    return program("pointers")


def rows(count, dtype=F32):
    return torch.zeros(count, 64, dtype=dtype, device=DEVICE)


def assert_rows(out, wanted, **tolerances):
    for row, want in zip(out, wanted, strict=True):
        torch.testing.assert_close(row[: want.numel()], want.flatten().to(out.dtype), equal_nan=True, **tolerances)


def test_each_function_is_tested_and_documented():
    manual = (EXAMPLES.parent / "docs" / "pointer-kernels.md").read_text()
    assert set(ROWS) <= set(re.findall(r"\w+", SOURCE.read_text()))
    assert set(ROWS) <= set(re.findall(r"`(\w+)", manual))


@pytest.mark.parametrize("dtype", [F32, torch.bfloat16])
def test_reductions_keep_nan_and_sum_in_f32(device, dtype):
    x, out, at = randn(4, 16, dtype=dtype), rows(10), rows(3, I64)
    x[2, 5] = torch.nan
    kernels().reductions(x, out, at)
    v = x.float()
    softmax, ordered = v.softmax(1).to(dtype), v.sort(1, descending=True).values
    sums = v.flip(1).cumsum(1).flip(1)
    wanted = [v.sum(1), v.amax(0), v.amin(1), sums, v.cumprod(0), softmax, ordered, ordered[:, :2], v.flip(0), v.sum()]
    assert_rows(out, wanted, rtol=1e-5 if dtype is F32 else 1e-2, atol=1e-5)
    assert_rows(at, [v.argmax(1), v.argmin(0), v.argmax()])


def test_scans_and_reductions_with_a_function(device):
    a, b, out = randn(16), randn(16), rows(3)
    kernels().combinations(a, b, out)
    states = [b[0]]
    for factor, term in zip(a[1:], b[1:], strict=True):
        states.append(states[-1] * factor + term)
    assert_rows(out, [torch.stack(states), b.flip(0).cummax(0).values.flip(0), a.max()])


def test_a_function_over_scalars_may_use_triton_and_apply_to_blocks(device):
    x, out = randn(2, 8), rows(2)
    kernels().activated(x, out)
    assert_rows(out, [torch.nn.functional.elu(x).clamp(max=0.5), x.relu().softmax(1)])


def test_two_halves_make_a_whole_block(device):
    x, out = randn(8), rows(2)
    kernels().halves(x, out, D=8)
    assert_rows(out, [x.view(2, 4).T, x.roll(4)])


def test_a_loop_reads_its_running_sum(device):
    x, out = randn(32, 4, 128), randn(32, 4)
    kernels().carried(x, out, 512)
    assert_close(out, x.sum(2).cumsum(1) - x.sum(2))


def test_shapes(device):
    x, out = torch.arange(32, dtype=I32, device=device), rows(11, I32)
    kernels().shapes(x, out)
    v, row, even, odd = x.view(4, 8), x[8:16], x[::2], x[1::2]
    bits = (v[0] ^ v[1] ^ v[2] ^ v[3]) + (v[0] | v[1] | v[2] | v[3])
    moved = [v.T, v.view(2, 2, 8).permute(2, 0, 1), torch.cat([even, odd]), torch.stack([odd, even], 1)]
    spread = [torch.cat([even, torch.full_like(even, 7)]), row.repeat(2), row.repeat_interleave(2), row.flip(0)[:4]]
    assert_rows(out, [*moved, *spread, torch.full_like(x[:4], 6), bits, torch.full_like(x[:4], 6)])


@pytest.mark.parametrize("dtype", [F32, torch.float16])
def test_maths(device, dtype):
    x, out = randn(16, dtype=dtype), rows(9, dtype)
    kernels().maths(x, out)
    size = x.abs()
    wanted = [
        x.exp() + x.exp2() + x.expm1() + x.sigmoid(),
        size.log() + size.log2() + size.log1p(),
        size.sqrt() + size.rsqrt() + size**1.5,
        x.sin() + x.cos() + x.tanh() + x.erf(),
        x.floor() + x.ceil() + x.round(),
        x.clamp(min=0.5) + x.clamp(max=0) + x.clamp(-1, 1),
        torch.where(x < 0, 1, x * x + x / 2),
        size.sqrt() / 3,
        x,
    ]
    assert_rows(out, wanted, rtol=1e-5 if dtype is F32 else 4e-3, atol=1e-5 if dtype is F32 else 4e-3)


def test_atomics(device):
    counts, extremes = torch.tensor([0, 0, 0, -1, 0, 0], dtype=I32, device=device), torch.zeros(8, device=device)
    values = randn(5, 4)
    values[1, 0] = torch.nan
    kernels().atomics(counts, extremes, values, 5)
    assert counts.tolist() == [5, 31, 4, -32, 0, 25]
    wanted = torch.cat([values.amax(0).clamp(min=0), values.amin(0).clamp(max=0)])
    wanted[3] = 0
    torch.testing.assert_close(extremes, wanted, equal_nan=True)


def test_random_numbers(device):
    first, second = torch.empty(2, 4, 4000, device=device)
    kernels().random(first, 4000, 1)
    kernels().random(second, 4000, 2**40 + 1)
    assert first.mean(1).tolist() == pytest.approx([0.5, 0, 0, 0.5], abs=0.06)
    assert first.std(1).tolist() == pytest.approx([12**-0.5, 1, 1, 12**-0.5], abs=0.06)
    assert (first != second).float().mean() > 0.99


def test_descriptors(device):
    if device.type == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs TMA")
    a, b = randn(130, 40, dtype=torch.float16), randn(40, 72, dtype=torch.float16)
    c = a.new_empty(130, 72)
    kernels().described(a, b, c)
    assert_close(c, a.double() @ b.double())


def test_misaligned_descriptor_raises_on_the_cpu():
    with pytest.raises(IndexError, match=r"pointers\.tg:\d+: a descriptor's base and outer strides"):
        kernels().described(torch.ones(4, 5), torch.ones(5, 4), torch.ones(4, 4))


@pytest.mark.parametrize("grid", [(2,), [1, 3], lambda meta: (-(-meta["n"] // meta["BLOCK"]),)])
def test_loops_jumps_options_and_helpers(device, grid):
    x, bias, out = randn(70), randn(70)[::2], torch.zeros(70, device=device)
    kernels().flow[grid](x, bias, out, 70, 0.5, BLOCK=16, num_warps=2, num_stages=1)
    v = x + bias.repeat_interleave(2)
    assert_close(out, torch.where(v < 0, v / 4, v + 2))
    kernels().flow[grid](x, None, out, 70, 0.5, "relu", BLOCK=16)
    assert torch.equal(out, x.relu())


@pytest.mark.parametrize(
    ("through", "dtype", "wanted"),
    [(None, F32, [4.5, -6.75, 300]), (tl.int8, F32, [3, -6, 44]), (torch.float16, torch.int8, [4, -6, 127])],
)
def test_element_types_that_python_supplies(device, through, dtype, wanted):
    out = torch.zeros(3, dtype=dtype, device=device)
    kernels().converted(torch.tensor([1.5, -2.25, 100], device=device), out, through)
    assert out.tolist() == wanted


@pytest.mark.parametrize("step", [5, 2**30, -(2**30), 2**40])
def test_usize_has_64_bits(device, step):
    out = torch.zeros(4, dtype=I64, device=device)
    kernels().large(out, step)
    assert out.tolist() == [-at * step if step < 0 else at * step // 2 for at in range(4)]


def test_indices_are_narrow_only_where_they_fit():
    def width(step):
        [search] = searches("sm_90", kernels().large, meta(4, dtype=I64), step)
        return search.recipe(search.settled()).launches[0].args[-2]

    assert (width(2**20), width(2**30)) == (tl.int32, tl.int64)


@given(st.sampled_from(sorted(intervals.OPERATIONS)), *[st.lists(st.integers(-9, 9), min_size=3, max_size=3)] * 2)
def test_intervals_hold_every_result(operation, left, right):
    (a_low, a, a_high), (b_low, b, b_high) = sorted(left), sorted(right)
    x, y, divisor = Interval(a_low, a_high), Interval(b_low, b_high), b or 1
    exact = {"/": int(a / divisor), "%": a - int(a / divisor) * divisor, "cdiv": -(-a // divisor)}
    exact |= {"min": min(a, b), "max": max(a, b), "or": a}
    pairs = [(x + y, a + b), (x - y, a - b), (3 - y, 3 - b), (x * y, a * b)]
    pairs += [(intervals.OPERATIONS[operation](x, y), exact[operation])] * bool(b)
    assert all(found.low <= value <= found.high for found, value in pairs)


def test_tuning_leaves_no_trace(device):
    storage, total = torch.ones(300_000, device=device), torch.full((1,), 7.0, device=device)
    for turn, n in enumerate([300_000 if device.type == "cuda" else 100] * 2):
        kernels().summed[lambda meta: (-(-meta["n"] // meta["BLOCK"]),)](storage[:1], total, n)
        assert total.item() == n * (turn + 1)
        assert storage.sum().item() == 300_000 + n * (turn + 1)


def test_pruning_and_top_k():
    def count(n):
        [search] = searches("sm_90", kernels().summed[(1,)], meta(n, dtype=F32), meta(1, dtype=F32), n)
        return len(search.candidates())

    assert (count(8), count(1000)) == (2, 4)
    with pytest.raises(tgc.LaunchError, match="leaves no configuration"):
        count(2)


@pytest.mark.parametrize(
    ("grid", "n", "named", "message"),
    [
        ((1,), 8, {"BLOCK": 24}, r"pointers\.tg:\d+: the block size `BLOCK` must be a power of two, but is 24"),
        ((1,), 8, {"REPEATS": 0}, "REPEATS must be positive"),
        ((1,), 7, {}, "`n` is 7, which is odd"),
        ((1,), 8.0, {}, "`n` must be an integer"),
        ((1,), 8, {"num_warps": 3}, "`num_warps` is 3"),
        (4, 8, {}, "a grid is a tuple of one to three integers"),
        ((1, 70_000), 8, {}, "axis 1 of the grid is 70000"),
    ],
)
def test_wrong_launches(device, grid, n, named, message):
    with pytest.raises(tgc.LaunchError, match=message):
        kernels().flow[grid](randn(8), None, randn(8), n, 0.5, **{"BLOCK": 8, **named})


def test_other_wrong_calls(device):
    with pytest.raises(tgc.LaunchError, match=r"launched as `flow\[grid\]"):
        kernels().flow(randn(8))
    with pytest.raises(tgc.LaunchError, match=r"takes .* not f8e4m3"):
        kernels().converted(randn(3), randn(3), torch.float8_e4m3fn)


def test_stray_access_names_its_line_on_the_cpu():
    line = SOURCE.read_text().split("\n").index("    let sum = triton::load(x + first)") + 1
    for offsets, at in ((4, 0), line), ((0, -1), line + 1):
        with pytest.raises(IndexError, match=rf"pointers\.tg:{at}: load"):
            kernels().stray(torch.ones(4), *offsets)


def test_backward_raises(device):
    x, out = randn(8).requires_grad_(), randn(8)
    kernels().flow[(1,)](x, None, out, 8, 0.5, BLOCK=8)
    with pytest.raises(RuntimeError, match="no gradient"):
        out.sum().backward()


def test_add_and_softmax_examples(device):
    x, y, out = randn(1500), randn(1500), randn(1500)
    tgc.load(EXAMPLES / "pointer_add.tg").add_kernel[(2,)](x, y, out, 1500, BLOCK=1024)
    assert torch.equal(out, x + y)
    for x in randn(3, 70, dtype=torch.bfloat16), randn(5, 4).T, randn(2, 1), randn(2, 0), randn(0, 3):
        assert_close(tgc.load(EXAMPLES / "pointer_softmax.tg").softmax(x), x.double().softmax(1))


CALLS = {
    "reductions": (meta(64), meta(1, dtype=F32), meta(1, dtype=I64)),
    "combinations": (meta(16, dtype=F32),) * 3,
    "carried": (meta(32, 512, dtype=F32), meta(32, 4, dtype=F32), 512),
    "shapes": (meta(32, dtype=I32),) * 2,
    "maths": (meta(16),) * 2,
    "atomics": (meta(6, dtype=I32), meta(8, dtype=F32), meta(8, dtype=F32), 2),
    "random": (meta(3, dtype=F32), 1, 1),
    "described": (meta(128, 128),) * 3,
    "converted": (meta(3, dtype=F32), meta(3, dtype=torch.float8_e5m2), torch.bfloat16),
    "large": (meta(4, dtype=I64), 2**40),
}


@pytest.mark.parametrize("name", [*CALLS, "flow"])
def test_compiles_for_a_gpu(name):
    if name == "flow":
        [kernel] = compiled("sm_90", kernels().flow[(2,)], *[meta(64, dtype=F32)] * 3, 64, 0.5, BLOCK=32)
    else:
        [kernel] = compiled("sm_90", getattr(kernels(), name), *CALLS[name])
    assert ("cp.async.bulk.tensor" in kernel.asm["ptx"]) == (name == "described")
