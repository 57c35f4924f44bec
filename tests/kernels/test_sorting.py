"""`sort`, `argsort`, `topk` and `gather`, beside torch's stable sort."""

from contextlib import nullcontext

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE, E4M3, E5M2, EXAMPLES, assert_close, program
from tests.ptx import on_ptx
from tgc.runtime.compat import sass

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.int64, torch.uint64]
TYPES = [torch.bool, *INTEGERS, E4M3, E5M2, torch.float16, torch.bfloat16, torch.float32, torch.float64]
ON_GPU = DEVICE.type == "cuda"


def awkward(dtype, *shape):
    """Few distinct values, so that many tie, with the type's extremes among them."""
    if dtype is torch.bool:
        values = torch.tensor([False, True])
    elif dtype.is_floating_point:
        info, inf = torch.finfo(dtype), torch.inf if dtype is not E4M3 else 2
        values = [0.0, -0.0, 1, -1, inf, -inf, torch.nan, -torch.nan, info.max, info.min, info.tiny, -info.tiny]
        values = torch.tensor(values, dtype=torch.float64).to(dtype)
    else:
        info = torch.iinfo(dtype)
        values = torch.tensor([0, 1, 5, info.max, info.max - 1, info.min, info.min + 1], dtype=dtype)
    torch.manual_seed(0)
    return bits(values)[torch.randint(len(values), shape)].view(dtype)


def bits(x):
    return x.cpu().view(getattr(torch, f"int{8 * x.dtype.itemsize}"))


def order(x, descending):
    if x.dtype is torch.uint64:
        x = x.view(torch.int64) ^ -(2**63)
    return (x.double() if x.is_floating_point() else x.long()).argsort(dim=1, stable=True, descending=descending)


def assert_sorted(result, x, descending, count=None):
    want = order(x, descending)[:, :count]
    assert torch.equal(result[1].cpu(), want)
    assert torch.equal(bits(result[0]), bits(x).gather(1, want))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_each_type(dtype):
    x, descending = awkward(dtype, 3, 37), TYPES.index(dtype) % 2 == 0
    assert_sorted(program("sorting").sorted(x.to(DEVICE), descending), x, descending)
    x = awkward(dtype, 2, 13, 3)
    assert_sorted(program("sorting").greatest(x.to(DEVICE), 7), x, True, 7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("length", [0, 1, 2, 16])
def test_short_rows(dtype, length):
    x = awkward(dtype, 5, length)
    assert_sorted(program("sorting").sorted(x.to(DEVICE), False), x, False)


@pytest.mark.parametrize(("length", "count"), [(0, 0), (5, 0), (1, 1), (5, 5), (100, 29), (100, 65), (5000, 2)])
def test_any_count(length, count):
    x = awkward(torch.float32, 2, length, 3)
    assert_sorted(program("sorting").greatest(x.to(DEVICE), count), x, True, count)


def test_too_many():
    with pytest.raises(tgc.LaunchError, match="`topk` takes no more elements"):
        program("sorting").greatest(torch.zeros(2, 3, 2, device=DEVICE), 4)


def test_positions_sort():
    x = torch.randn(21).abs() + 1
    assert torch.equal(program("sorting").ranks(x.to(DEVICE)).cpu(), x.argsort().argsort())


@pytest.mark.parametrize("dtype", [torch.bool, E4M3, torch.float32, torch.int64], ids=str)
def test_gather(dtype):
    x, positions = awkward(dtype, 3, 11), torch.randint(11, (5, 2), dtype=torch.int32)
    got = program("sorting").gathered(x.to(DEVICE), positions.to(DEVICE))
    assert torch.equal(bits(got), bits(x)[:, positions])


@pytest.mark.parametrize(("length", "position"), [(11, 11), (11, -1), (0, 0)])
def test_a_stray_position_raises(length, position):
    positions = torch.tensor([[position]], dtype=torch.int32, device=DEVICE)
    with pytest.raises(IndexError, match=rf"sorting.tg:\d+: index {position} is out of range 0..{length}"):
        program("sorting").gathered(torch.ones(3, length, device=DEVICE), positions)
        tgc.check_indices()


def test_after_a_product():
    x, w = (torch.randint(-3, 4, shape).bfloat16() for shape in ((70, 64), (24, 64)))
    got = program("sorting").router(x.to(DEVICE), w.to(DEVICE))
    assert torch.equal(got.cpu(), order(x.float() @ w.float().T, True)[:, :2])


def test_routing_example():
    logits = torch.randn(50, 60)
    weights, experts = tgc.load(EXAMPLES / "routing.tg").route(logits.to(DEVICE), 6)
    best, chosen = logits.topk(6)
    assert torch.equal(experts.cpu().long(), chosen)
    assert_close(weights, best.softmax(1))


def test_after_the_optimisers():
    x, y = awkward(torch.float32, 2, 70), awkward(torch.bfloat16, 2, 70, 1)
    with nullcontext() if ON_GPU else on_ptx():
        assert_sorted(program("sorting").sorted(x.to(DEVICE), True), x, True)
        assert_sorted(program("sorting").greatest(y.to(DEVICE), 3), y, True, 3)


def test_keys_of_64_bits_compile_for_amd():
    assert compiled("gfx942", program("sorting").sorted, meta(2, 33, dtype=torch.float64), False)


def test_routing_stays_in_registers():
    [kernel] = compiled("sm_90", tgc.load(EXAMPLES / "routing.tg").route, meta(16384, 256, dtype=torch.float32), 8)
    assert "STL" not in sass.disassemble(kernel.kernel)


def test_approximate_tanh():
    x = torch.tensor([0, 1e-4, -0.3, 1, 2.5, -40, torch.inf, torch.nan], device=DEVICE)
    torch.testing.assert_close(program("sorting").rough_tanh(x), x.tanh(), rtol=2**-10, atol=0, equal_nan=True)
    [kernel] = compiled("sm_90", program("sorting").rough_tanh, meta(256))
    assert "tanh.approx.f32" in kernel.asm["ptx"]
