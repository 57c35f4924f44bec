"""Closures and the functions that take them, beside torch."""

import re

import pytest
import torch

import tgc
from tests.kernels.compiling import meta, searches
from tests.kernels.support import DEVICE, EXAMPLES, assert_close, program, randn


@pytest.fixture(scope="module")
def kernels():
    return program("closures")


def test_defaults_names_and_closures_of_closures(kernels):
    x = randn(19)
    functions = [lambda z: 3 * z + 19, lambda z: z / 2 + 19, torch.square, torch.sin, lambda z: (z + 0.5) * 1.5]
    for got, f in zip(kernels.passed_on(x, 0.5), functions, strict=True):
        assert_close(got, f(f(x)))


@pytest.mark.parametrize(("batch", "adds", "sign"), [((2, 3), True, -1), ((), False, 1), ((0,), True, 1)])
def test_captures(kernels, batch, adds, sign):
    x, residual, weights = *randn(2, *batch, 21, dtype=torch.bfloat16), randn(21, 2)
    want = torch.zeros_like(x, dtype=torch.float32)
    want[..., 4:] = sign * (x[..., 4:] * weights[:-4, 1] / 42 + (residual[..., 4:] if adds else 0))
    assert_close(kernels.captures(x, weights, residual if adds else None, 4, NEGATE=sign < 0), want)


def test_a_closure_keeps_its_tensor(kernels):
    x = randn(5)
    assert_close(kernels.reassigned(x, 3), 4 * x + 3)


def test_made_in_a_kernel(kernels):
    x, gains = randn(21), randn(3, 21)
    assert_close(kernels.in_a_kernel(x, gains), x.max() + gains[:, 0] - (x * gains).amin(1))


def test_an_index_as_result(kernels):
    x = randn(14)
    assert torch.equal(kernels.first_half(x, x[7:]), x[:7])


def test_named_functions_that_read_apply_to_each_element(kernels):
    x = randn(5, 21)
    assert_close(kernels.named_readers(x), torch.nn.functional.pad(x, (1, -1)) + x.sum(1, keepdim=True))


def test_scans(kernels):
    x = randn(21).abs()
    greatest, capped = kernels.scans(x, 0.25)
    assert torch.equal(greatest, x.flip(0).cummax(0).values.flip(0))
    assert_close(capped, x.flip(0).cumsum(0).flip(0).clamp(max=5.25))


def test_a_caller_has_gradients_and_autocast(kernels):
    a, b = randn(9, 17).requires_grad_(), randn(17, 5).requires_grad_()
    y = kernels.scaled(a, b, 0.5)
    wanted = torch.autograd.grad((a @ b / 2).square().sum(), (a, b))
    for got, want in zip(torch.autograd.grad(y.square().sum(), (a, b)), wanted, strict=True):
        assert_close(got, want)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert kernels.scaled(a, b, 0.5).dtype is torch.bfloat16


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_example(dtype):
    a, b, bias, residual = (randn(*shape, dtype=dtype) for shape in ((37, 70), (70, 19), (19,), (37, 19)))
    got = tgc.load(EXAMPLES / "epilogue.tg").residual_relu(a, b, bias, residual)
    assert_close(got, (a.double() @ b.double() + bias).relu() + residual)


def test_an_epilogue_leaves_the_product_its_roles():
    operands = meta(8192, 1024), meta(1024, 4096), meta(4096), meta(8192, 4096)
    [search] = searches("sm_90", tgc.load(EXAMPLES / "epilogue.tg").residual_relu, *operands)
    assert re.fullmatch(r"residual_relu \(epilogue.tg:\d+\)", search.name)
    assert any(candidate.kernels[0].consumers for candidate in search.candidates())


def test_each_call_of_a_skeleton_is_tuned_apart(kernels):
    found = searches("sm_90", kernels.passed_on, meta(1024, dtype=torch.float32), 0.5)
    assert len({search.name for search in found}) == len({search.digest for search in found}) == 5


def test_python_cannot_call_a_skeleton(kernels):
    with pytest.raises(AttributeError, match="`ops::gemm` serves tg code alone"):
        tgc.ops.gemm  # noqa: B018
    with pytest.raises(AttributeError, match="`twice` takes a closure"):
        kernels.twice  # noqa: B018
