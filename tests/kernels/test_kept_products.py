"""A derived gradient in 16 bits is as exact as its forward pass, whatever follows the product that it keeps."""

import pytest
import torch

import tgc
from tests.kernels.support import randn

pytestmark = pytest.mark.usefixtures("device")

EPILOGUE = """
#[derive(Backward(wrt = [a, b]))]
pub fn f<T: Float, M, N, K>(
    a: &DenseTensor<[M, K], T>,
    b: &DenseTensor<[N, K], T>,
    rows: &DenseTensor<[M], f32>,
    columns: &DenseTensor<[N], f32>,
    near: &DenseTensor<[M, N], f32>,
) -> DenseTensor<[M, N], {result}> {{
    let mut y = empty([M, N]);
    par for (m, n) in tiles(M, N) {{
        let mut acc = zeros::<f32>([m, n]);
        for k in tiles(K) {{
            acc += dot(a[m, k], b[n, k]);
        }}
        y[m, n] = ({body}) as {result};
    }}
    y
}}"""

# The operands' spread, the result's type, and the epilogue in tg and in torch.
EPILOGUES = {
    "outer scale": (90, "T", "tanh(acc / (rows[m] * columns[n]))", lambda z, r, c, _: (z / (r * c)).tanh()),
    "scale after a bias": (90, "T", "tanh((acc + columns[n]) * 1e-5)", lambda z, r, c, _: ((z + c) * 1e-5).tanh()),
    "residual": (1, "T", "tanh(acc - near[m, n])", lambda z, r, c, near: (z - near).tanh()),
    "distance": (
        0.8,
        "T",
        "exp(2.0 * acc - (rows[m] * rows[m] + columns[n] * columns[n]))",
        lambda z, r, c, _: (2 * z - r * r - c * c).exp(),
    ),
    "wide result": (0.4, "f32", "exp(acc)", lambda z, *_: z.exp()),
}


def assert_gradients_exact(ours, theirs, inputs, others):
    exact = [x.double().requires_grad_() for x in inputs]
    result = ours(*(x.requires_grad_() for x in inputs), *others)
    wanted = theirs(*exact, *(x.double() for x in others))
    grad = (torch.randn_like(wanted) * 500 / wanted.detach().abs().max()).to(result.dtype)  # Scaled, as f16 needs.
    pairs = torch.autograd.grad(result, inputs, grad), torch.autograd.grad(wanted, exact, grad.double())
    for got, want in zip(*pairs, strict=True):
        assert (got - want).norm() < torch.finfo(got.dtype).eps * want.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", EPILOGUES)
def test_an_epilogue_that_is_no_activation_gets_the_exact_product(name, dtype):
    spread, result, body, formula = EPILOGUES[name]
    a = (randn(40, 64) * spread).to(dtype)
    b = (a + randn(40, 64) * spread / 8).to(dtype)
    others = a.float().norm(dim=1), b.float().norm(dim=1), (a.double() @ b.double().T).float() + randn(40, 40)

    def theirs(a, b, rows, columns, near):
        return formula(a @ b.T, rows[:, None], columns, near)

    ours = tgc.compile(EPILOGUE.format(result=result, body=body)).f
    assert_gradients_exact(ours, theirs, (a, b), others)


def test_a_row_sum_that_is_written_as_a_product_is_not_rounded():
    ours = tgc.compile("""
        #[derive(Backward)]
        pub fn f<M, K>(a: &DenseTensor<[M, K], f16>) -> DenseTensor<[M], f16> {
            let mut y = empty([M]);
            par for m in tiles(M) {
                let mut total = zeros::<f32>([m]);
                for k in tiles(K) {
                    total += dot(a[m, k], a[m, k], over = k);
                }
                y[m] = log1p(total) as f16;
            }
            y
        }""").f
    assert_gradients_exact(ours, lambda a: a.square().sum(1).log1p(), [(randn(5, 300) * 20).half()], ())
