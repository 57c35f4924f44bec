"""Backward functions under compiled autograd, with no graph break."""

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch.testing import assert_close

import tgc

CASES = {
    "needs_grad and a broadcast": lambda kernels, x, w: kernels.affine(x, w, w),
    "an absent option": lambda kernels, x, w: kernels.affine(x, w.detach()) * w,
    "an unused result": lambda kernels, x, w: kernels.powers(x[0] * w, w.detach())[1],
    "a scalar result": lambda kernels, x, w: kernels.stretch(x[0] * w, 1.5)[1],
    "the library": lambda kernels, x, w: tgc.ops.rms_norm(x.float(), w.float()),
}


@pytest.fixture
def compiling():
    torch.compiler.reset()
    yield lambda fullgraph=True: compiled_autograd._enable(torch.compile(backend="eager", fullgraph=fullgraph))
    torch.compiler.reset()


@pytest.mark.parametrize("case", CASES)
def test_the_gradients_are_those_of_eager(kernels, device, compiling, case):
    for columns in (3, 5):
        x, w = (torch.randn(*s, columns, dtype=torch.float64, device=device, requires_grad=True) for s in ([4], []))
        want = torch.autograd.grad(CASES[case](kernels, x, w).square().sum(), (x, w))
        loss = CASES[case](kernels, x, w).square().sum()
        with compiling():
            loss.backward()
        assert_close((x.grad, w.grad), want)


@pytest.mark.parametrize("call", [lambda k, x: k.minus(x.float()[None]), lambda k, x: k.powers(x, x)[0]])
def test_a_missing_gradient_is_still_an_error(kernels, device, compiling, call):
    loss = call(kernels, torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)).sum()
    # Under `fullgraph`, torch replaces the error of any operator by one of its own.
    with compiling(fullgraph=False), pytest.raises(RuntimeError, match="has no gradient"):
        loss.backward()
