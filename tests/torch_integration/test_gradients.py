"""`#[backward]`, and each way in which a gradient could go missing."""

import weakref

import pytest
import torch
from torch.autograd import forward_ad, gradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tgc


@pytest.fixture
def leaf(device):
    return lambda *shape: torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


@pytest.mark.parametrize(
    "shapes", [[(2, 3, 4), (4,), (2, 1, 1)], [(4,), (), (4,)], [(2, 3), (2, 3)], [(0, 3), (3,), (3,)]], ids=str
)
def test_packs_broadcasts_options_and_defaults(kernels, leaf, shapes):
    x, w, *bias = inputs = [leaf(*shape) for shape in shapes]
    y, want = kernels.affine(*inputs), x * w / x.shape[-1] + sum(bias)
    assert_close(y, want)
    assert_close(torch.autograd.grad(y.sum(), inputs), torch.autograd.grad(want.sum(), inputs))


def test_several_results_with_any_gradient_undefined(kernels, leaf):
    shift = leaf(3).detach()
    assert gradcheck(lambda x: kernels.powers(x, shift)[:2], [leaf(3)], check_undefined_grad=True)
    assert [result.requires_grad for result in kernels.powers(leaf(3), shift)] == [True, True, False]


def test_a_shape_that_a_scalar_gives(kernels, leaf):
    assert gradcheck(lambda x: kernels.head(x, 2), [leaf(4)])


def test_a_tg_caller_gets_the_saved_result(kernels, leaf):
    x = leaf(5).detach()
    assert_close(kernels.slope_of_square(x), 2 * (2 * x).exp())


def test_only_what_the_backward_takes_is_saved(kernels, leaf):
    x = leaf(5) * 2
    once, *_ = kernels.powers(x, x.detach().clone())
    assert len(once.grad_fn.saved_tensors) == 2
    assert all(tensor.data_ptr() != x.data_ptr() for tensor in once.grad_fn.saved_tensors)
    alive = weakref.ref(once)
    del once, _
    assert alive() is None


def test_a_saved_tensor_that_changed_is_an_error(kernels, device):
    x, w = torch.ones(2, 3, device=device), torch.ones(3, device=device, requires_grad=True)
    y = kernels.affine(x, w)
    kernels.axpy(x, torch.ones_like(x))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_saved_tensor_of_another_type_is_an_error(kernels, leaf):
    x, w = leaf(2, 3), leaf(3)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.half(), lambda t: t):
        y = kernels.affine(x, w)
    with pytest.raises(RuntimeError, match="changed its shape, dtype or device"):
        y.sum().backward()


def test_checkpoints_and_saved_tensor_hooks_keep_needs_grad(kernels, leaf):
    x, w = leaf(2, 3), leaf(3)
    want = x.detach().sum(0) / 3
    assert_close(torch.autograd.grad(checkpoint(kernels.affine, x, w, use_reentrant=False).sum(), w)[0], want)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        y = kernels.affine(x, w)
    assert_close(torch.autograd.grad(y.sum(), w)[0], want)


def test_a_result_may_be_changed_in_place(kernels, leaf):
    x, w = leaf(2, 3), leaf(3)
    kernels.affine(x, w, scale=1.0).mul_(2).sum().backward()
    assert_close(x.grad, 2 * w.detach().expand(2, 3))


def test_a_second_derivative_raises(kernels, leaf):
    x = leaf(3)
    [slope] = torch.autograd.grad(kernels.powers(x, torch.zeros_like(x))[1].sum(), x, create_graph=True)
    assert_close(slope, 2 * (2 * x).exp())
    with pytest.raises(RuntimeError, match="`powers` has no second derivative"):
        torch.autograd.grad(slope.sum() + x.sum(), x)


def test_no_attribute_raises_in_the_backward_pass(kernels, device):
    x = torch.ones(2, 3, device=device, requires_grad=True)
    total, y = kernels.column_sum(x), torch.zeros(2, 3, device=device)
    kernels.axpy(y, x)
    for result in (total, y):
        with pytest.raises(RuntimeError, match=r"no gradient: give it a `#\[backward"):
            result.sum().backward()
    with pytest.raises(tgc.LaunchError, match="`y` is written in place, but is a leaf"):
        kernels.axpy(x, y.detach())


def test_a_parameter_outside_wrt_raises(kernels, leaf):
    with pytest.raises(RuntimeError, match="no gradient for `shift`"):
        kernels.powers(leaf(3), leaf(3))[0].sum().backward()


def test_tangents_are_refused(kernels, device):
    x = torch.ones(2, 3, device=device)
    kernels.column_sum(x)
    with forward_ad.dual_level():
        assert kernels.column_sum(x).tolist() == [2, 2, 2]
        with pytest.raises(NotImplementedError, match="forward-mode"):
            kernels.column_sum(forward_ad.make_dual(x, x))
    for transform in (torch.func.jacfwd, torch.func.hessian):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            transform(lambda x: kernels.affine(x, x).sum())(x)


def test_gradients_that_do_not_lie_in_memory(kernels, leaf):
    x = leaf(3)
    assert torch.autograd.grad(kernels.head(x, 2).sgn().sum(), x)[0].tolist() == [0, 0, 0]
    dense, once = leaf(3).detach(), kernels.powers(x, torch.zeros_like(x))[0]
    for grad in (dense.to_sparse(), torch.complex(dense, -dense).conj().imag):
        assert_close(torch.autograd.grad(once, x, grad, retain_graph=True)[0], dense * once)
