"""`torch.vmap` and the rest of `torch.func`."""

import pytest
import torch
from torch.func import grad, jacrev, vjp, vmap
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tgc


class Calls(TorchDispatchMode):
    """Counts the calls of tgc's operators that reach real tensors."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += op.namespace == "tgc"
        return op(*args, **(kwargs or {}))


@pytest.fixture
def randn(device):
    return lambda *shape, dtype=torch.float64: torch.randn(shape, dtype=dtype, device=device)


def affine(x, w, bias=None, scale=None):
    return x * w * (1 / x.shape[-1] if scale is None else scale) + (0 if bias is None else bias)


@pytest.mark.parametrize(
    ("shapes", "in_dims"),
    [
        ([(4, 2, 3), (3,), (2, 1)], (0, None, None)),
        ([(2, 3, 4), (4, 3), (1, 4, 1)], (-1, 0, 1)),
        ([(2, 3), (4,), (3,)], (None, 0, None)),
        ([(4, 3), (4, 3), (3,)], (0, 0, None)),
    ],
)
def test_a_batch_joins_a_pack(kernels, randn, shapes, in_dims):
    args = [randn(*shape).requires_grad_() for shape in shapes]
    with Calls() as calls:
        got = vmap(kernels.affine, in_dims)(*args)
    want = vmap(affine, in_dims)(*args)
    assert calls.count == 1
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(y.square().sum(), args) for y in (got, want)))


@pytest.mark.parametrize(("in_dims", "count"), [((1, None), 1), ((None, 2), 1), ((0, 0), 3)])
def test_a_batch_joins_the_rows_or_the_columns_of_a_product(splits, randn, in_dims, count):
    x, w = (randn(3, 3, 3) if dim is not None else randn(3, 3) for dim in in_dims)
    args = x.requires_grad_(), w.requires_grad_()
    with Calls() as calls:
        got = vmap(splits.project, in_dims)(*args)
    want = vmap(torch.nn.functional.linear, in_dims)(*args)
    assert calls.count == count
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(y.square().sum(), args) for y in (got, want)))


def test_a_batch_does_not_lengthen_a_whole_axis(splits, randn):
    x, w = randn(3, 2, 4), randn(3, 4)
    with Calls() as calls:
        got = vmap(splits.gained)(x, w)
    assert calls.count == 3
    assert_close(got, x * w[:, None])


def test_nested_batches_make_one_call(kernels, randn):
    x, w = randn(2, 5, 3), randn(3, 4)
    with Calls() as calls:
        got = vmap(vmap(kernels.affine, (None, 1)), (1, None))(x, w)
    assert calls.count == 1
    assert_close(got, vmap(vmap(affine, (None, 1)), (1, None))(x, w))


def test_each_sample_has_its_own_positions_and_sizes(kernels, splits, randn):
    x = randn(3, 2, 4, dtype=torch.float32)
    assert_close(vmap(kernels.column_sum)(x), x.sum(1))
    assert_close(vmap(splits.numbered, (0, None))(x, True), x + torch.arange(4, device=x.device))
    assert_close(vmap(lambda x: kernels.head(x, 3))(x[:, 0].double()), x[:, 0, :3].double())
    assert_close(vmap(kernels.minus)(x), -x)
    assert vmap(kernels.minus)(x[:0]).shape == (0, 2, 4)

    def scalars(x):
        *numbers, filled = kernels.facts(x, 2**63)
        assert numbers == [-10, False, 1.0]
        return filled

    assert_close(vmap(scalars)(x), torch.full_like(x, 128, dtype=torch.uint8))
    with pytest.raises(tgc.LaunchError, match=r"`x` has 1 dimensions \(shape \[4\]\)"):
        vmap(kernels.column_sum)(x[0])


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_writes(kernels, randn, dim):
    y, x = randn(3, 3, 3, dtype=torch.float32), randn(3, 3, dtype=torch.float32)
    want = y + 2 * x.unsqueeze(dim)
    with Calls() as calls:
        vmap(lambda y: kernels.axpy(y, x, 2.0) or y, dim)(y)
    assert calls.count == 1
    assert_close(y, want)
    with pytest.raises(tgc.LaunchError, match="written under vmap"):
        vmap(lambda y: kernels.axpy(x, y) or y)(y)


def test_writes_in_turn(kernels, splits, randn):
    y = randn(2, 3, dtype=torch.float32)
    before = y.clone()
    vmap(lambda y: splits.double[lambda _: (1,)](y, 2) or y)(y)
    assert_close(y, before * torch.tensor([2, 2, 1], device=y.device))
    doubled = y.clone()
    assert_close(vmap(lambda y: kernels.exchange(y, None)[0], 1)(y), doubled.T)
    assert not y.any()


def test_per_sample_gradients(kernels, splits, randn):
    x, w, scales = randn(4, 2, 3), randn(5, 3), randn(5)

    def gradients(project, scale):
        loss = lambda w, scales, x: scale(project(x, w), scales).square().sum()  # noqa: E731
        return vmap(grad(loss, (0, 1, 2)), (None, None, 0))(w, scales, x)

    assert_close(gradients(splits.project, kernels.affine), gradients(torch.nn.functional.linear, affine))


def test_a_backward_function_takes_a_batch_at_once(splits, randn):
    x = randn(2, 3, 4, 2)
    with Calls() as calls:
        got = vmap(grad(lambda x: splits.by_sum(x).sin().sum()), 1)(x)
    assert calls.count == 2
    assert_close(got, vmap(grad(lambda x: (x * x.sum(-1, keepdim=True)).sin().sum()), 1)(x))


def test_a_backward_function_sees_one_sample(splits, randn):
    x = randn(3, 4, 2)
    with Calls() as calls:
        got = vmap(grad(lambda x: (splits.centring(x) * x.detach()).sum()))(x)
    assert calls.count == 2
    assert_close(got, x - x.mean(1, keepdim=True))


def test_each_level_gets_the_gradients_that_it_needs(splits, randn):
    x, w = randn(2, 3), randn(3).requires_grad_()
    by_x, value = torch.func.grad_and_value(lambda x: vmap(splits.eager, (0, None))(x, w).sum())(x)
    assert_close(by_x, 2 * x * w)
    assert_close(torch.autograd.grad(value, w)[0], x.square().sum(0))
    with pytest.raises(RuntimeError, match="no second derivative"):
        by_x.sum().backward()


def test_jacobians(kernels, randn):
    x, want = randn(3), torch.eye(3, dtype=torch.float64)[:2]
    head = lambda x: kernels.head(x, 2)  # noqa: E731
    assert_close(vjp(head, x)[1](x[:2])[0], x * want.sum(0).to(x.device))
    assert_close(jacrev(head)(x).cpu(), want)
    assert_close(torch.autograd.functional.jacobian(head, x, vectorize=True).cpu(), want)
    y = head(x.requires_grad_())
    assert_close(vmap(lambda row: torch.autograd.grad(y, x, row)[0])(want[:, :2].to(x.device)).cpu(), want)


def test_no_gradient_is_dropped(kernels, randn):
    x = randn(3)
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad(lambda x: grad(lambda x: kernels.affine(x, x).sum())(x).sum())(x)
    with pytest.raises(RuntimeError, match="`slope_of_square` has no gradient"):
        vmap(grad(lambda x: kernels.slope_of_square(x).sum()))(x[None])
    with pytest.raises(RuntimeError, match="no gradient for `shift`"):
        grad(lambda shift: kernels.powers(x, shift)[0].sum())(x)
    with pytest.raises(tgc.LaunchError, match="`scale` is a scalar parameter, but is given a tensor"):
        vmap(lambda row: kernels.affine(row, x, scale=x[0]))(x[None])


def test_compiled(splits, randn):
    x, w = randn(4, 2, 3), randn(5, 3)

    def gradients(project):
        return vmap(grad(lambda w, x: project(x, w).square().sum()), (None, 0))(w, x)

    compiled = torch.compile(gradients, backend="aot_eager", fullgraph=True)
    assert_close(compiled(splits.project), gradients(torch.nn.functional.linear))
