"""The library's gradients, against torch's autograd in f64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE, E4M3, LAYOUTS, TOLERANCES, assert_close, randn
from tgc import ops
from tgc.runtime.schedules.preference import Preference, forced

pytestmark = pytest.mark.usefixtures("device")


def check(ours, theirs, *inputs, frozen=(), layout="contiguous", scale=0.0):
    """The inputs at the positions in `frozen` need no gradient."""
    arranged = LAYOUTS[layout]
    given = [(arranged(x) if x.ndim > 1 else x).detach().requires_grad_(i not in frozen) for i, x in enumerate(inputs)]
    exact = [x.detach().cpu().double().requires_grad_() for x in inputs]
    result, wanted = ours(*given), theirs(*exact)
    grad = randn(*result.shape, dtype=result.dtype)
    result.backward(arranged(grad) if grad.ndim > 1 else grad)
    wanted.backward(grad.cpu().double())
    assert_close(result, wanted, 2 * TOLERANCES[inputs[0].dtype], scale)
    for x, reference in zip(given, exact, strict=True):
        if x.requires_grad:
            assert_close(x.grad, reference.grad, 2 * TOLERANCES[x.dtype], scale)
        else:
            assert x.grad is None


@pytest.mark.parametrize("causal", [False, True])
def test_attention_that_adds_to_the_gradient_of_the_queries(monkeypatch, causal):
    monkeypatch.setattr("tgc.runtime.generated.capability", lambda device: 90)
    monkeypatch.setattr("tgc.runtime.generated.num_sms", lambda device: 4)
    inputs = [randn(1, heads, length, 40, dtype=torch.bfloat16) for heads, length in ((2, 150), (1, 1030), (1, 1030))]
    check(partial(ops.attention, causal=causal), attention(is_causal=causal), *inputs, scale=1.0)


def rms_norm(x, w):
    return F.rms_norm(x, w.shape, w, 1e-6)


def layer_norm(x, w, b=None):
    return F.layer_norm(x, w.shape, w, b)


def linear_gelu(*args):
    return F.gelu(F.linear(*args), approximate="tanh")


def linear_recurrence(a, b):
    states = [torch.zeros_like(b[..., 0])]
    for gain, shift in zip(a.expand_as(b).unbind(-1), b.unbind(-1), strict=True):
        states.append(gain * states[-1] + shift)
    return torch.stack(states[1:], -1)


def scaled(addmm):
    return lambda *args: addmm(*args, beta=0.5, alpha=-2.0)


def attention(**named):
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **named)


CASES = {
    "mm": (torch.mm, [(19, 33), (33, 21)]),
    "best_mm": (torch.mm, [(19, 33), (33, 21)]),
    "bmm": (torch.bmm, [(2, 19, 33), (2, 33, 21)]),
    "addmm": (torch.addmm, [(19, 21), (19, 33), (33, 21)]),
    "linear": (F.linear, [(2, 9, 33), (21, 33), (21,)]),
    "linear_gelu": (linear_gelu, [(2, 9, 5), (21, 5), (21,)]),
    "softmax": (lambda x: x.softmax(-1), [(2, 9, 33)]),
    "rms_norm": (rms_norm, [(3, 13, 33), (33,)]),
    "layer_norm": (layer_norm, [(3, 13, 33), (33,), (33,)]),
    "silu_mul": (lambda gate, up: F.silu(gate) * up, [(2, 9, 33), (2, 9, 33)]),
    "swiglu": (lambda x, gate, up: F.silu(x @ gate.T) * (x @ up.T), [(2, 9, 5), (21, 5), (21, 5)]),
    "cumsum": (lambda x: x.cumsum(-1), [(2, 3, 70)]),
    "linear_recurrence": (linear_recurrence, [(2, 3, 5), (2, 3, 5)]),
    "attention": (attention(), [(2, 2, 19, 24), (2, 1, 21, 24), (2, 1, 21, 24)]),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "layout"), [(torch.float32, "offset"), (torch.bfloat16, "transposed")])
def test_each_gradient_matches_torch(name, dtype, layout):
    theirs, shapes = CASES[name]
    check(getattr(ops, name), theirs, *(randn(*shape, dtype=dtype) for shape in shapes), layout=layout)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"softmax", "cumsum"}))
def test_any_one_gradient_can_be_asked_for_alone(name):
    theirs, shapes = CASES[name]
    for wanted in range(len(shapes)):
        frozen = set(range(len(shapes))) - {wanted}
        check(getattr(ops, name), theirs, *(randn(*shape) for shape in shapes), frozen=frozen)


@pytest.mark.parametrize("name", ["linear", "linear_gelu", "layer_norm"])
def test_the_bias_is_optional(name):
    theirs, shapes = CASES[name]
    check(getattr(ops, name), theirs, *(randn(*shape) for shape in shapes[:2]))


@pytest.mark.parametrize("name", ["mm", "linear", "softmax", "rms_norm", "layer_norm", "swiglu"])
def test_an_empty_batch_gives_zeros(name):
    theirs, (first, *rest) = CASES[name]
    check(getattr(ops, name), theirs, randn(0, *first[1:]), *(randn(*shape) for shape in rest))


def test_products_differentiate_in_f64():
    check(ops.linear_gelu, linear_gelu, *(randn(*shape, dtype=torch.float64) for shape in CASES["linear_gelu"][1]))


@pytest.mark.parametrize("shape", [(21,), (19, 1), ()])
def test_addmm_sums_the_gradient_of_a_broadcast_input(shape):
    check(scaled(ops.addmm), scaled(torch.addmm), randn(*shape), randn(19, 33), randn(33, 21))


@pytest.mark.parametrize("dtype", [torch.int8, E4M3])
def test_mixed_mm_differentiates_its_activations(dtype):
    if dtype is E4M3 and DEVICE.type == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no e4m3")
    b = (randn(33, 21) * 20).to(dtype)
    check(lambda a: ops.mixed_mm(a, b), lambda a: a @ b.cpu().double(), randn(70, 33, dtype=torch.float16))


@pytest.mark.parametrize("name", ["softmax", "rms_norm", "layer_norm"])
def test_rows_too_long_for_registers(name):
    theirs, shapes = CASES[name]
    check(getattr(ops, name), theirs, randn(18, 16400) + 1, *(randn(16400) for _ in shapes[1:]))


def test_scans_of_a_few_long_rows():
    a, b = 1 - randn(2, 1, dtype=torch.float64).abs() / 4000, randn(2, 17000, dtype=torch.float64)

    def by_powers(a, b):
        powers = a ** torch.arange(b.shape[-1])
        return powers * (b / powers).cumsum(-1)

    check(ops.cumsum, lambda x: x.cumsum(-1), b)
    check(ops.linear_recurrence, by_powers, a, b)


@pytest.mark.parametrize("group", [16, 64])
def test_int4_mm_differentiates_its_activations(group):
    packed, scales = ops.quantize_int4(randn(128, 24), group)
    w = ops.int4_mm(torch.eye(128, dtype=torch.float16, device=DEVICE), packed, scales, group).cpu().double()
    check(lambda x: ops.int4_mm(x, packed, scales, group), lambda x: x @ w, randn(5, 128, dtype=torch.float16))


def test_a_tall_norm_adds_up_its_strips():
    with forced(Preference(tile=32)):
        check(ops.layer_norm, layer_norm, randn(8200, 5), randn(5), randn(5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shift", [0.0, 1e4])
def test_cross_entropy_skips_ignored_rows_and_masked_logits(dtype, shift):
    target = torch.tensor([[3, -100, 76], [0, 5, -100]])
    logits = randn(2, 3, 77, dtype=dtype) + shift
    logits[..., 10:20] = -torch.inf
    check(
        lambda x: ops.cross_entropy(x, target.to(DEVICE)),
        lambda x: F.cross_entropy(x.transpose(1, 2), target, reduction="none"),
        logits,
    )


def test_rope_rotates_the_gradient_back():
    cosines, sines = randn(7, 6), randn(7, 6)

    def theirs(x):
        (low, high), c, s = x.chunk(2, -1), cosines.cpu().double(), sines.cpu().double()
        return torch.cat([low * c - high * s, high * c + low * s], -1)

    check(lambda x: ops.rope(x, cosines, sines), theirs, randn(2, 7, 3, 12).transpose(1, 2))


@pytest.mark.parametrize("shape", [(2, 15), (), (0,)])
@pytest.mark.parametrize(("dtype", "index"), [(torch.float32, torch.int64), (torch.bfloat16, torch.int32)])
def test_embedding_sums_repeated_rows_and_clears_unused_ones(shape, dtype, index):
    ids = 2 * torch.randint(4, shape, dtype=index)
    check(lambda w: ops.embedding(ids.to(DEVICE), w), lambda w: F.embedding(ids, w), randn(9, 33, dtype=dtype))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "tile", "scale"),
    [(50, 50, (16, 32), 0.3), (50, 70, (32, 16), -0.2), (70, 33, (16, 16), 0.0), (1, 40, (16, 16), 0.3)],
)
def test_attention_at_any_lengths_tile_sizes_and_scale(causal, queries, keys, tile, scale):
    def theirs(q, k, v):
        scores = q @ k.repeat_interleave(2, 1).mT * scale
        hidden = torch.ones(queries, keys, dtype=torch.bool).triu(1) & causal
        return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v.repeat_interleave(2, 1)

    inputs = randn(1, 4, queries, 16), randn(1, 2, keys, 16), randn(1, 2, keys, 16)
    with forced(Preference(tile=tile, tma="all")):
        check(lambda *qkv: ops.attention(*qkv, causal=causal, scale=scale), theirs, *inputs, scale=1.0)


def test_no_gradient_needs_a_float_atomic():
    ids, table, w = torch.randint(9, (2, 20), device=DEVICE), randn(9, 16), randn(16)
    torch.use_deterministic_algorithms(True)
    try:
        runs = []
        for _ in range(2):
            leaves = [x.clone().requires_grad_() for x in (table, w)]
            x = ops.layer_norm(ops.embedding(ids, leaves[0]), leaves[1], leaves[1])[None]
            x = ops.rms_norm(ops.attention(x, x, x, causal=True), leaves[1])[0]
            runs.append(torch.autograd.grad(ops.cross_entropy(ops.linear(x, leaves[0]), ids).sum(), leaves))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, *runs))


def test_rope_moves_16_bytes_at_a_time_where_batch_and_heads_do_not_merge():
    [kernel] = compiled("sm_90", ops.rope, meta(2, 64, 4, 64).transpose(1, 2), meta(64, 32), meta(64, 32))
    assert "st.global.v4.b32" in kernel.asm["ptx"]
    assert "st.global.b16" not in kernel.asm["ptx"]


def test_tg_callers_get_no_saved_results():
    module = tgc.compile("""
        use ops::{attention, cross_entropy};
        pub fn attend<B, H, S, const D: usize>(x: &DenseTensor<[B, H, S, D], f32>) -> DenseTensor<[B, H, S, D], f32> {
            attention(x, x, x)
        }
        pub fn loss<M, V>(x: &DenseTensor<[M, V], f32>, target: &DenseTensor<[M], i64>) -> DenseTensor<[M], f32> {
            cross_entropy(x, target)
        }
    """)
    x, target = randn(1, 2, 5, 16), torch.arange(5, device=DEVICE)
    assert_close(module.attend(x), ops.attention(x, x, x))
    assert_close(module.loss(x[0, 0], target), ops.cross_entropy(x[0, 0], target))
