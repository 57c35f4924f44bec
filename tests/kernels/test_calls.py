"""What a call accepts and refuses."""

import inspect

import numpy as np
import pytest
import torch

import tgc
from tests.kernels.support import DEVICE, EXAMPLES, assert_close, randn

SOURCE = """
/// Adds `alpha * x` to `y`.
pub fn axpy<M, N>(y: &mut DenseTensor<[M, N], f32>, x: &DenseTensor<[M, N], f32>, alpha: f32 = 1.0) {
    par for (m, n) in tiles(M, N) {
        y[m, n] += alpha * x[m, n];
    }
}

pub fn repeat<T: Float | Int, Out: Any = T>(
    like: &DenseTensor<[], T>, value: T, count: usize
) -> DenseTensor<[count], Out> {
    let mut y = empty::<Out>([count]);
    par for i in tiles(count) {
        y[i] = value as Out;
    }
    y
}

pub fn halves<H>(x: &DenseTensor<[2 * H + 1], f32>, by: i8 = 1) -> (usize, i8) {
    assert!(H != 3, "H is {H}");
    (H, by + 1)
}
"""


@pytest.fixture
def kernels():
    return tgc.compile(SOURCE)


@pytest.fixture
def matmul():
    return tgc.load(EXAMPLES / "matmul.tg").matmul


def test_signature_and_docstring(kernels):
    assert str(inspect.signature(kernels.axpy)) == "(y: torch.Tensor, x: torch.Tensor, alpha: float = 1.0) -> None"
    assert kernels.axpy.__doc__ == "Adds `alpha * x` to `y`."


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (
            lambda: randn(47, 2),
            r"dimension 0 of `b` is 47, but must be `K`, which is 31 \(`K` is 31, from dimension 1 of `a`\)",
        ),
        (lambda: randn(31), r"`b` has 1 dimensions \(shape \[31\]\), but must have 2, as in \[K, N\]"),
        (
            lambda: randn(31, 2).half(),
            r"`b` has dtype torch.float16, but must have torch.float32 \(`T` is .*, from `a`\)",
        ),
        (lambda: np.ones((31, 2)), r"`b` must be a torch.Tensor, but is of type ndarray"),
        (lambda: None, r"`b` must be a torch.Tensor, but is None"),
        (lambda: randn(31, 2).to_sparse(), r"`b` must be a dense tensor"),
        (lambda: torch.complex(randn(31, 2), randn(31, 2)).conj().imag, r"resolve_neg"),
        (lambda: torch.empty(31, 2, device="meta"), r"`b` is on meta, but `a` is on "),
    ],
)
def test_wrong_tensors(matmul, wrong, message):
    a = randn(2, 31)
    matmul(a, randn(31, 2))
    with pytest.raises(tgc.LaunchError, match=f"^matmul: .*{message}"):
        matmul(a, wrong())


def test_a_dtype_outside_the_bound(matmul):
    a = randn(2, 2).double()
    with pytest.raises(tgc.LaunchError, match=r"`a` has dtype torch\.float64, but `T` must be .* or torch\.float32"):
        matmul(a, a)


@pytest.mark.parametrize("wrong", ["1", None, True, [1.0]])
def test_wrong_scalars(kernels, wrong):
    with pytest.raises(tgc.LaunchError, match="`alpha` must be a number"):
        kernels.axpy(randn(2, 2), randn(2, 2), wrong)


def test_scalars_keep_their_value_and_type(kernels):
    for dtype, value in [(torch.float16, 0.0), (torch.float16, -0.0), (torch.int8, -7), (torch.uint64, 2**64 - 1)]:
        y = kernels.repeat(torch.zeros((), dtype=dtype, device=DEVICE), value, 2)
        assert (y.dtype, repr(y.tolist())) == (dtype, repr([value] * 2))
    like = torch.zeros((), dtype=torch.int8, device=DEVICE)
    assert kernels.repeat(like, 3, 1, Out=torch.float32).tolist() == [3.0]
    for value, count, message in [(128, 1, "does not fit"), (1.0, 1, "must be an integer"), (1, -1, "count")]:
        with pytest.raises(tgc.LaunchError, match=message):
            kernels.repeat(like, value, count)


def test_dimensions_are_solved_and_asserted(kernels):
    assert kernels.halves(randn(9), 127) == (4, -128)
    with pytest.raises(tgc.LaunchError, match=r"is 8, but must be `2 \* H \+ 1` for some size `H`"):
        kernels.halves(randn(8))
    with pytest.raises(tgc.LaunchError, match="H is 3"):
        kernels.halves(randn(7))


def test_aliasing(kernels):
    matrix = torch.ones(6, 8, device=DEVICE)
    kernels.axpy(matrix[:, :4], matrix[:, 4:])
    kernels.axpy(matrix[:, ::2], matrix[:, 1::2])
    kernels.axpy(matrix[:3], matrix[3:])
    before = matrix.clone()
    for y, x in [
        (matrix[:, :4], matrix[:, 3:7]),
        (matrix, matrix),
        (matrix[:3], matrix[2:5]),
        (matrix[:, :6], matrix[:, :6].T),
    ]:
        with pytest.raises(tgc.LaunchError, match="`y` is written, but may share memory with `x`"):
            kernels.axpy(y, x)
    with pytest.raises(tgc.LaunchError, match="share memory with each other"):
        kernels.axpy(matrix[:1].expand(6, 8), before)
    assert torch.equal(matrix, before)


def test_a_missing_gradient_raises(kernels, matmul):
    a = randn(3, 3).requires_grad_()
    c = matmul(a, a.detach())
    assert_close(c, a.double() @ a.double())
    with pytest.raises(RuntimeError, match=r"`matmul` has no gradient.*#\[backward"):
        c.sum().backward()
    y = torch.zeros(3, 3, device=DEVICE)
    kernels.axpy(y, a)
    with pytest.raises(RuntimeError, match="`axpy` has no gradient"):
        y.sum().backward()
    with pytest.raises(tgc.LaunchError, match="leaf"):
        kernels.axpy(a, y.detach())
    with torch.no_grad():
        assert not matmul(a, a).requires_grad


def test_a_write_is_seen_by_autograd(kernels):
    x, saved = randn(2, 2).requires_grad_(), randn(2, 2)
    product = (x * saved).sum()
    kernels.axpy(saved, randn(2, 2))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_an_inference_tensor_is_written_only_in_inference_mode(kernels):
    y, x = torch.zeros(2, 2, device=DEVICE), torch.ones(2, 2, device=DEVICE)
    with torch.inference_mode():
        kernels.axpy(made := y.clone(), x)
    kernels.axpy(y, made)
    with pytest.raises(tgc.LaunchError, match="`y` is an inference tensor"):
        kernels.axpy(made, x)
    assert made.tolist() == y.tolist() == [[1, 1], [1, 1]]


def test_a_fixed_size_is_named_once():
    module = tgc.compile("pub fn f<N>(x: &DenseTensor<[N], f32>, #[broadcast] s: &DenseTensor<[2, 1], f32>) {}")
    for shape, allowed in [((2, 3), "1"), ((3, 1), "2, or 1")]:
        with pytest.raises(tgc.LaunchError, match=f"is 3, but must be {allowed}$"):
            module.f(randn(1), randn(*shape))


def test_the_two_zeros_are_different_constants():
    module = tgc.compile("""
        pub fn invert<N>(y: &mut DenseTensor<[N], f32>, const S: f32) {
            par for n in tiles(N) { y[n] = 1.0 / S; }
        }
    """)
    for zero, want in [(0.0, torch.inf), (-0.0, -torch.inf)] * 2:
        module.invert(y := randn(1), zero)
        assert y.item() == want


def extern(name, params, result="()"):
    """A function that only calls the ATen operator. `V` is a vector."""
    signature = f"<N>({params}) -> {result}".replace("V", "DenseTensor<[N], f32>")
    args = ", ".join(param.partition(":")[0] for param in params.split(", "))
    return tgc.compile(f'extern "torch" fn {name}{signature}; pub fn f{signature} {{ {name}({args}) }}').f


def test_an_extern_writes_only_what_is_lent_for_writing():
    x, y = -torch.ones(2, device=DEVICE), torch.zeros(2, device=DEVICE)
    with pytest.raises(tgc.LaunchError, match="`relu_` writes `x`, which is declared with `&`"):
        extern("relu_", "x: &V")(x)
    with pytest.raises(tgc.LaunchError, match="`neg` writes `out`"):
        extern("neg", "x: &V, out: &V")(x, y)
    extern("add_", "y: &mut V, x: &V")(y, x)
    assert x.tolist() == y.tolist() == [-1, -1]
    with pytest.raises(tgc.LaunchError, match=r"changed the shape of `x`, from \[2\] to \[1, 2\]"):
        extern("unsqueeze_", "x: &mut V, at: i64")(x, 0)


def test_an_extern_knows_an_operator_that_nothing_has_used(monkeypatch):
    for packet in (torch.ops.aten.neg, torch.ops.aten.relu_):
        monkeypatch.setattr(packet, "_dir", [])  # The overloads that have been looked up.
    x = torch.ones(4)
    assert torch.equal(extern("neg", "x: &V", "V")(x), -x)
    with pytest.raises(tgc.LaunchError, match="write"):
        extern("relu_", "x: &V")(x)


def test_an_extern_returns_what_is_declared():
    x = torch.full((1,), 300.1, device=DEVICE)
    assert (extern("item", "x: &V", "f16")(x), extern("numel", "x: &V", "usize")(x)) == (300, 1)
    for name, result, message in [
        ("item", "i32", "must be an integer"),
        ("sum", "f32", "must be a number"),
        ("sum", "Option<V>", r"of shape \[\], not"),
    ]:
        with pytest.raises(tgc.LaunchError, match=message):
            extern(name, "x: &V", result)(x)


def test_meta_tensors_give_shapes(matmul):
    c = matmul(torch.empty(3, 4, device="meta"), torch.empty(4, 5, device="meta"))
    assert (c.shape, c.device.type) == ((3, 5), "meta")
