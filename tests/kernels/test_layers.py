"""The library's layers for language models, with their gradients, against torch in f64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import tgc
from tests.kernels.compiling import meta, searches
from tests.kernels.support import DEVICE, assert_close, randn
from tests.kernels.test_gradients import check
from tgc import ops
from tgc.runtime.schedules.preference import Preference, forced

pytestmark = pytest.mark.usefixtures("device")
BF16 = torch.bfloat16


def test_rms_norm_adds_its_offset_before_any_rounding():
    x, w = randn(5, 33), randn(33, dtype=BF16) / 1024
    check(partial(ops.rms_norm, offset=1.0), lambda x, w: F.rms_norm(x, (33,), 1 + w, 1e-6), x, w)


@pytest.mark.parametrize(("width", "dtype"), [(33, BF16), (16400, torch.float32)])
@pytest.mark.parametrize("used", [lambda y, total: y, lambda y, total: total, torch.sub], ids=["y", "total", "both"])
def test_add_rms_norm(width, dtype, used):
    def theirs(x, residual, w):
        return used(F.rms_norm(x + residual, (width,), 0.5 + w, 1e-6), x + residual + 0 * w)

    inputs = randn(2, 3, width, dtype=dtype), randn(2, 3, width), randn(width)
    check(lambda *inputs: used(*ops.add_rms_norm(*inputs, offset=0.5)), theirs, *inputs)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("softmax", [(2, 5)]),
        ("rms_norm", [(2, 5), (5,)]),
        ("layer_norm", [(2, 5), (5,), (5,)]),
        ("add_rms_norm", [(2, 5), (2, 5), (5,)]),
    ],
)
def test_gradcheck_passes_in_f64(name, shapes):
    inputs = [randn(*shape, dtype=torch.float64).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(getattr(ops, name), inputs, atol=1e-7, rtol=1e-6, fast_mode=True)


def rotated(x, cosines, sines):
    low, high = x.chunk(2, -1)
    return x * cosines.cpu()[:, None] + torch.cat([-high, low], -1) * sines.cpu()[:, None]


@pytest.mark.parametrize("tables", [1, 2])
def test_rope_with_tables_for_each_sequence(tables):
    q, k = randn(2, 7, 4, 12).transpose(1, 2), randn(2, 7, 2, 12).transpose(1, 2)
    angles = randn(tables, 7, 12), randn(tables, 7, 12)
    check(lambda q, k: torch.cat(ops.rope_qk(q, k, *angles), 1), lambda *qk: rotated(torch.cat(qk, 1), *angles), q, k)
    assert [x.stride() for x in ops.rope_qk(q, k, *angles)] == [q.stride(), k.stride()]
    halves = [table[..., :6] for table in angles]
    check(
        lambda x: ops.rope(x, *(half[:, None] for half in halves)),
        lambda x: rotated(x, *(half.repeat(1, 1, 2) for half in halves)),
        k,
    )


@pytest.mark.parametrize("row", [0, -2])
def test_the_padding_row_of_an_embedding_gets_no_gradient(row):
    ids = torch.arange(10) % 5
    check(lambda w: ops.embedding(ids.to(DEVICE), w, row), lambda w: F.embedding(ids, w, row), randn(5, 9))
    with pytest.raises(tgc.LaunchError, match="`padding_idx` is 5, but `weight` has 5 rows"):
        ops.embedding(ids.to(DEVICE), randn(5, 9), 5)


def loss_of(logits, target, reduction="mean", label_smoothing=0.0, z_loss=0.0, softcap=None):
    target = target.cpu()
    logits = softcap * torch.tanh(logits / softcap) if softcap else logits
    losses = F.cross_entropy(logits.movedim(-1, 1), target, reduction="none", label_smoothing=label_smoothing)
    losses = losses + z_loss * logits.logsumexp(-1).square() * (target != -100)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / (target != -100).sum()}[reduction]


def labels(classes, *shape):
    target = torch.randint(classes, shape, device=DEVICE)
    target[..., ::5] = -100
    return target


OPTIONS = [
    {"reduction": "mean"},
    {"reduction": "sum", "label_smoothing": 0.1, "z_loss": 0.01, "softcap": 2.0},
    {"reduction": "none", "label_smoothing": 0.1},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_options_of_cross_entropy(options):
    given = {"target": labels(37, 2, 9), **options}
    check(partial(ops.cross_entropy, **given), partial(loss_of, **given), randn(2, 9, 37))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduction": "avg"}, '`reduction` is "avg", but must be "mean", "sum" or "none"'),
        ({"label_smoothing": 1.5}, "`label_smoothing` is 1.5"),
        ({"softcap": 0.0}, "`softcap` is 0.0"),
    ],
)
def test_a_wrong_option_of_a_loss_is_named(options, message):
    with pytest.raises(tgc.LaunchError, match=message):
        ops.cross_entropy(randn(3, 4), labels(4, 3), **options)


def linear_loss(x, w, **given):
    return loss_of(x @ w.T, **given)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("dtype", "frozen"), [(torch.float32, ()), (BF16, ()), (torch.float16, (0,)), (BF16, (1,))])
def test_linear_cross_entropy_over_two_chunks(options, dtype, frozen):
    given = {"target": labels(37, 2, 150), **options}
    inputs = randn(2, 150, 8, dtype=dtype), randn(37, 8, dtype=dtype) / 2
    check(partial(ops.linear_cross_entropy, **given), partial(linear_loss, **given), *inputs, frozen=frozen)


def test_linear_cross_entropy_sums_many_chunks_in_f32():
    given = {"target": labels(5, 16400)}
    inputs = randn(16400, 4, dtype=BF16), randn(5, 4, dtype=BF16)
    with forced(Preference(tile=256)):
        check(partial(ops.linear_cross_entropy, **given), partial(linear_loss, **given), *inputs)


def head(rows=9, dtype=torch.float32):
    return randn(rows, 8, dtype=dtype).requires_grad_(), randn(37, 8, dtype=dtype).requires_grad_(), labels(37, rows)


def test_a_kept_gradient_is_scaled_in_place_only_by_the_last_backward_pass():
    x, w, target = head()
    loss = ops.linear_cross_entropy(x, w, target)
    kept = loss.grad_fn.saved_tensors[-1].data_ptr()
    (first,) = torch.autograd.grad(3 * loss, w, retain_graph=True)
    (last,) = torch.autograd.grad(3 * loss, w)
    assert first.data_ptr() != kept == last.data_ptr()
    assert torch.equal(first, last)


@pytest.mark.parametrize("rows", [0, 9])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_loss_of_no_targets_is_nan_with_gradients_of_zero(rows, reduction):
    x, w, target = head(rows)
    loss = ops.linear_cross_entropy(x, w, target.fill_(-100), reduction) / 0
    loss.backward()
    assert loss.isnan()
    assert not x.grad.any()
    assert not w.grad.any()


def test_a_scaled_loss_in_f16_keeps_small_gradients():
    x, w, target = head(dtype=torch.float16)
    check(
        lambda x, w: 65536 * ops.linear_cross_entropy(x, w, target),
        lambda x, w: 65536 * linear_loss(x, w, target=target),
        x / 2**13,
        w / 2**13,
    )


def test_linear_cross_entropy_makes_only_the_products_that_are_needed():
    def count(x, w):
        return len(searches("sm_90", ops.linear_cross_entropy, x, w, meta(256, dtype=torch.int64)))

    x, w = meta(256, 64).requires_grad_(), meta(512, 64).requires_grad_()
    assert count(x, w) == count(x, w.detach()) + 1 == count(x.detach(), w) + 1
    plain = count(x.detach(), w.detach())
    with torch.no_grad():
        assert count(x, w) == plain


def test_linear_cross_entropy_compiled_under_autocast():
    x, w, target = head(300)
    compiled = torch.compile(ops.linear_cross_entropy, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch.autocast(DEVICE.type, BF16):
        losses = [f(x, w, target) for f in (compiled, ops.linear_cross_entropy)]
        frozen = compiled(x, w.detach(), target)
    got, want = (torch.autograd.grad(3 * loss, (x, w)) for loss in losses)
    assert all(map(torch.equal, got, want))
    assert torch.equal(torch.autograd.grad(3 * frozen, x)[0], want[0])


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs CUDA")
def test_a_cuda_graph_replays_the_loss_with_other_targets():
    x, w, target = head(300)

    def gradients():
        leaves = [each.detach().requires_grad_() for each in (x, w)]
        return torch.autograd.grad(3 * ops.linear_cross_entropy(*leaves, target), leaves)

    gradients()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = gradients()
    target[:100] = -100
    graph.replay()
    graph.replay()
    for own, wanted in zip(got, gradients(), strict=True):
        assert_close(own, wanted)
