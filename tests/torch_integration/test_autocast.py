"""The library under `torch.autocast`, beside the operators that it mirrors, and `#[autocast]` on other functions."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import tgc
from tests.kernels.support import DEVICE, assert_close, randn
from tgc import ops

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.filterwarnings("ignore:Mismatch dtype")]
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
MATRIX, HEADS = (16, 16), (1, 1, 16, 16)


def labels():
    return torch.arange(16, device=DEVICE)


# Our function's torch peer, and the shapes of its arguments. The first is an activation, and the rest are weights.
MIRRORED = {
    "mm": (torch.mm, MATRIX, MATRIX),
    "best_mm": (torch.mm, MATRIX, MATRIX),
    "bmm": (torch.bmm, (2, *MATRIX), (2, *MATRIX)),
    "addmm": (torch.addmm, (16,), MATRIX, MATRIX),
    "linear": (F.linear, MATRIX, MATRIX, (16,)),
    "linear_gelu": (lambda x, w: F.gelu(F.linear(x, w), approximate="tanh"), MATRIX, MATRIX),
    "swiglu": (lambda x, a, b: F.silu(F.linear(x, a)) * F.linear(x, b), MATRIX, MATRIX, MATRIX),
    "silu_mul": (lambda gate, up: F.silu(gate) * up, MATRIX, MATRIX),
    "attention": (F.scaled_dot_product_attention, HEADS, HEADS, HEADS),
    "softmax": (lambda x: x.softmax(-1), MATRIX),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (16,), w, b), MATRIX, (16,), (16,)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (16,), w, 1e-6), MATRIX, (16,)),
    "cross_entropy": (lambda x: F.cross_entropy(x, labels(), reduction="none"), MATRIX),
}
AUTHORS = """
extern "torch" fn mm<N>(a: &DenseTensor<[N, N], f32>, b: &DenseTensor<[N, N], f32>) -> DenseTensor<[N, N], f32>;

pub fn square<N>(a: &DenseTensor<[N, N], f32>) -> DenseTensor<[N, N], f32> {
    mm(a, a)
}

#[autocast(ATTRIBUTE)]
pub fn f<T: Float | f64, N>(
    total: &mut DenseTensor<[N], f32>,
    x: &DenseTensor<[N], T>,
    scale: &DenseTensor<[], f32>,
    y: Option<&DenseTensor<[N], T>> = None,
) -> DenseTensor<[N], T> {
    par for n in tiles(N) {
        total[n] += x[n] as f32 * scale[];
    }
    zeros_like(x)
}
"""


def autocast(dtype=BF16, **options):
    return torch.autocast(DEVICE.type, dtype, **options)


def leaves(first, *rest, dtype=BF16):
    return [x.requires_grad_() for x in (randn(*first, dtype=dtype), *(randn(*shape) for shape in rest))]


def check(ours, theirs, inputs, dtype=BF16, inside=False):
    with autocast(dtype):
        got, want = ours(*inputs), theirs(*inputs)
    grad = torch.randn_like(want)
    with autocast(dtype, enabled=inside):
        gradients = torch.autograd.grad(got, inputs, grad)
    for own, peer in zip((got, *gradients), (want, *torch.autograd.grad(want, inputs, grad)), strict=True):
        assert own.dtype == peer.dtype
        assert_close(own, peer, 2e-2)


@pytest.mark.parametrize("name", MIRRORED)
def test_the_library_follows_torch(name):
    theirs, *shapes = MIRRORED[name]
    ours = (lambda x: ops.cross_entropy(x, labels())) if name == "cross_entropy" else getattr(ops, name)
    check(ours, theirs, leaves(*shapes))


def test_f16_and_a_backward_pass_inside_the_block():
    check(ops.linear, F.linear, leaves(MATRIX, MATRIX, dtype=F32), F16, inside=True)


def test_functions_with_no_gradient():
    x, offsets = randn(*MATRIX), torch.tensor([0, 16], device=DEVICE)
    low, tokens, pages = x.bfloat16(), x[:, None], x[None, :, None]
    with autocast():
        assert ops.cumsum(low).dtype == low.cumsum(-1).dtype
        assert ops.cumsum(offsets).dtype == torch.int64
        assert ops.linear_recurrence(x / 8, low).dtype == F32
        assert ops.varlen_attention(tokens, tokens, tokens, offsets).dtype == BF16
        assert ops.paged_attention(tokens[:1], pages, pages, offsets[None, :1], offsets[1:]).dtype == BF16
        assert_close(ops.grouped_mm(low, x[None], offsets), low @ x)
        assert_close(ops.mixed_mm(x, x.to(torch.int8)), x @ x.trunc())
        assert ops.int4_mm(x, *ops.quantize_int4(x, 16), 16).dtype == BF16


@pytest.mark.parametrize(("of_x", "of_w"), [(BF16, F32), (F32, F16)])
def test_the_norms_take_weights_of_another_type(of_x, of_w):
    x, w, b = randn(*MATRIX, dtype=of_x), *randn(2, 16, dtype=of_w)
    for name, inputs in (("layer_norm", (x, w, b)), ("rms_norm", (x, w))):
        given, exact = ([each.detach().to(dtype).requires_grad_() for each in inputs] for dtype in (None, F64))
        got, want = getattr(ops, name)(*given), MIRRORED[name][0](*exact)
        got.backward(x)
        want.backward(x.double())
        assert got.dtype == of_x
        assert_close(got, want)
        assert_close(given[1].grad, exact[1].grad)
    _, top = ops.layer_norm_fp8(x, w, b, torch.ones((), device=DEVICE))
    assert_close(top, F.layer_norm(x.double(), (16,), w.double(), b.double()).abs().max())


@pytest.mark.parametrize("block_inside", [False, True])
def test_compiled(block_inside):
    def model(x, w, gain):
        with autocast(enabled=block_inside or torch.is_autocast_enabled(DEVICE.type)):
            return ops.layer_norm(ops.linear(x, w), gain)

    torch.compiler.reset()
    compiled, inputs = (
        torch.compile(model, backend="aot_eager", fullgraph=True),
        leaves(MATRIX, MATRIX, (16,), dtype=F32),
    )
    check(compiled, lambda x, w, gain: F.layer_norm(F.linear(x, w), (16,), gain), inputs)
    assert torch.equal(compiled(*inputs), model(*inputs))


def test_a_weight_that_was_first_cast_under_no_grad_gets_its_gradient():
    x, w = leaves(MATRIX, MATRIX)
    with autocast():
        with torch.no_grad():
            ops.linear(x, w)
        ops.linear(x, w).sum().backward()
    assert_close(w.grad, x.float().sum(0).expand(MATRIX), 1e-2)


def test_a_weight_is_cast_once_in_a_block(gpu):
    class Casts(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.count += operator is torch.ops.aten._to_copy.default
            return operator(*args, **kwargs or {})

    x, w = leaves(MATRIX, MATRIX)
    with autocast(), Casts() as casts:
        ops.linear(ops.linear(F.linear(x, w), w), w)
    assert casts.count == 1


@pytest.mark.parametrize(
    ("attribute", "given", "wanted"),
    [
        ("lower", (F32, F16), BF16),
        ("lower", (F64, F64), F64),
        ("f32", (BF16, None), F32),
        ("promote", (F16, F16), F16),
        ("promote", (BF16, F32), F32),
        ("lower, HERE = f32", (F16, None), F32),
        ("THERE = lower", (F32, None), F32),
        ('lower, since = "2.9"', (F32, None), BF16),
        ('lower, since = "99.0"', (F32, None), F32),
    ],
)
def test_policies(attribute, given, wanted):
    attribute = attribute.replace("THERE", "cpu" if DEVICE.type == "cuda" else "cuda").replace("HERE", DEVICE.type)
    f = tgc.compile(AUTHORS.replace("ATTRIBUTE", attribute)).f
    x, y = (dtype and torch.ones(4, dtype=dtype, device=DEVICE) for dtype in given)
    total, scale = torch.zeros(4, device=DEVICE), torch.tensor(1.001, device=DEVICE)
    with autocast():
        assert f(total, x, scale, y).dtype == wanted
        with pytest.raises(tgc.LaunchError, match="`x`"):
            f(total, [1.0], scale)
    assert torch.equal(total, scale.expand(4))
    assert f(total, x, scale).dtype == x.dtype


def test_an_extern_operator_keeps_its_declared_types():
    x = randn(4, 4)
    with autocast():
        square = tgc.compile(AUTHORS.replace("ATTRIBUTE", "lower")).square(x)
    assert torch.equal(square, x @ x)
