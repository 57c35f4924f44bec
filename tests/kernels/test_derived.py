"""`#[derive(Backward)]`: its gradients against finite differences, and the passes that it takes against an expert's."""

import re
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tgc
from tests.kernels.compiling import meta, searches
from tests.kernels.support import DEVICE, EXAMPLES, assert_close, program, randn
from tgc.cli import main

pytestmark = pytest.mark.usefixtures("device")

LAYERS = EXAMPLES.parent / "benchmarks" / "kernels" / "derived.tg"
ARGUMENTS = {
    "conv_strided": [(3, 19), (4, 3, 5), 2, 3],
    "distances": [(5, 7), (19, 7)],
    "chamfer": [(5, 3), (19, 3)],
    "batch_norm": [(19, 5), (5,), torch.zeros(5, dtype=torch.float64)],
    "bilinear": [(4, 3), (19, 2)],
    "run_softmax": [(19,), torch.tensor([2, 7, 7, 17], dtype=torch.int32)],
    "rnn": [(2, 3, 5), (5, 5), (2, 5)],
    "sinkhorn": [(5, 7), 2],
    "halves": [(2, 3, 10)],
    "concat": [(5, 7), (3, 5)],
    "stencil": [(5, 7), 2],
    "newton": [(2,)],
    "welford": [(3, 70)],
    "moe": [(7, 4), (5, 4), (5, 4)],
    "window_max": [(7, 6)],
    "varlen_gated": [(9, 3), (9, 3), (9, 4), (9,), (3, 3, 4), torch.tensor([1, 4, 4, 8], dtype=torch.int32)],
    "decayed": [(3, 11), (3, 11)],
    "sparse_rows": [(7,), (3, 5), *(torch.tensor(each).int() for each in ([1, 4, 4, 6], [0, 2, 2, 1, 0, 2, 1]))],
    "interpolated": [(5,), (19,)],
    "cheapest": [(5, 7)],
    "improved": [(3, 4), (3, 19)],
    "tempered": [(5, 3), (140, 3), ()],
    "steps_in_runs": [(9, 3), (3, 3, 5), torch.tensor([1, 4, 4, 8], dtype=torch.int32)],
    "best_ranked": [torch.arange(95.0).double().sin().view(5, 19), (5,), torch.eye(19).double()],
    "loss": [(7,), True],
    "row_norm": [(2, 19, 5), (2, 19, 5), (5,)],
}


def flat(results):
    return torch.cat([each.flatten() for each in (results if isinstance(results, tuple) else [results])])


def check(function, args, step, tolerance):
    """Along one random direction for each argument that requires a gradient."""
    result = flat(function(*args))
    weights = torch.randn_like(result)
    result.backward(weights)
    for at, arg in enumerate(args):
        if getattr(arg, "requires_grad", False):
            direction = torch.randn_like(arg)
            with torch.no_grad():
                ends = [flat(function(*args[:at], arg + by * direction, *args[at + 1 :])) for by in (step, -step)]
            slope = (ends[0] - ends[1]) @ weights / (2 * step)
            assert_close((arg.grad * direction).sum(), slope, tolerance, scale=arg.grad.norm().item())


@pytest.mark.parametrize("name", ARGUMENTS)
def test_gradients_match_finite_differences(name):
    def made(given):
        if isinstance(given, tuple):
            return randn(*given, dtype=torch.float64).requires_grad_()
        return given.to(DEVICE) if isinstance(given, torch.Tensor) else given

    check(getattr(program("derived"), name), list(map(made, ARGUMENTS[name])), 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("causal_conv", [(3, 600), (3, 4)]), ("recurrent", [(1, 140, 8)] * 3), ("add_norm", [(35, 9), (35, 9), (9,)])],
)
def test_layers_over_several_tiles(name, shapes):
    check(getattr(tgc.load(LAYERS), name), [randn(*shape).requires_grad_() for shape in shapes], 3e-3, 1e-2)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        partial(torch.compile, backend="aot_eager", fullgraph=True),
        lambda f: partial(checkpoint, f, use_reentrant=False),
    ],
    ids=["eager", "compiled", "checkpointed"],
)
def test_what_is_kept_is_overwritten_only_by_the_last_backward_pass(wrap):
    x, gate, up, bias = leaves = [randn(*shape).requires_grad_() for shape in [(35, 5), (7, 5), (7, 5), (7,)]]
    loss = wrap(tgc.load(LAYERS).gated)(*leaves).square().sum()
    wanted = torch.autograd.grad((torch.tanh(x @ gate.T + bias) * (x @ up.T)).square().sum(), leaves)
    for retains in True, False:
        for found, exact in zip(torch.autograd.grad(loss, leaves, retain_graph=retains), wanted, strict=True):
            assert_close(found, exact)


@pytest.mark.parametrize(
    "wrap", [lambda f: f, partial(torch.compile, backend="aot_eager", fullgraph=True)], ids=["eager", "compiled"]
)
def test_the_terms_of_a_sum_share_one_gradient(wrap):
    x, residual, w = (randn(*shape) for shape in [(3, 5), (3, 5), (5,)])
    total = (x + residual).requires_grad_()
    (wanted,) = torch.autograd.grad(torch.rms_norm(total, [5], 1 + w, 1e-6).sum() + total.sum(), total)
    for leaves in [residual], [x, residual]:
        leaves[0].requires_grad_()
        found = torch.autograd.grad(flat(wrap(tgc.load(LAYERS).add_norm)(x, residual, w)).sum(), leaves)
        assert len({each.data_ptr() for each in found}) == 1
        assert_close(found[0], wanted)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_statistics_of_a_row_are_not_rounded_to_the_type_of_its_products(dtype):
    a, b, temperature = randn(140, 24, dtype=dtype), randn(300, 24, dtype=dtype), torch.tensor(0.2, device=DEVICE)
    exact = [each.double().requires_grad_() for each in (a, b, temperature)]
    weights = randn(140)
    program("derived").contrastive(*(each.requires_grad_() for each in (a, b, temperature))).backward(weights)
    (exact[0] @ exact[1].T * exact[2]).logsumexp(1).backward(weights.double())
    assert temperature.grad.item() == pytest.approx(exact[2].grad.item(), rel=1e-4)
    for found, wanted in zip((a, b), exact, strict=False):
        assert (found.grad - wanted.grad).norm() < torch.finfo(dtype).eps / 2 * wanted.grad.norm()


def test_the_elements_of_a_window_that_tie_share_its_gradient():
    x = torch.ones(2, 2, dtype=torch.float64, device=DEVICE, requires_grad=True)
    program("derived").window_max(x).sum().backward()
    assert x.grad.tolist() == [[0.25, 0.25]] * 2


@pytest.mark.parametrize(
    ("name", "args", "kernels"),
    [
        ("softmax", [(64, 64)], 1),
        ("layer_norm", [(64, 64), (64,), (64,)], 3),
        ("cross_entropy", [(64, 999), meta(64, dtype=torch.int64)], 1),
        ("causal_conv", [(64, 999), (64, 4)], 3),
        ("gated", [(64, 64)] * 3 + [(64,)], 5),
        ("recurrent", [(2, 256, 64)] * 3, 3),
    ],
)
def test_the_backward_pass_has_no_more_kernels_than_an_expert_would_write(name, args, kernels):
    def both_passes():
        leaves = [meta(*each).requires_grad_() if isinstance(each, tuple) else each for each in args]
        result = getattr(tgc.load(LAYERS), name)(*leaves)
        result.backward(torch.empty_like(result))

    assert len(searches("sm_90", both_passes)) == 1 + kernels


def printed(name, capsys):
    assert main(["derive", str(EXAMPLES.parent / "tests" / "kernels" / "programs" / "derived.tg"), name]) == 0
    return capsys.readouterr().out


def test_an_element_does_not_ask_each_row_whether_its_range_holds_it(capsys):
    backward = printed("sparse_rows", capsys).partition("fn sparse_rows_backward")[2]
    assert "0..E" not in backward and "d_values[e].atomic_add" in backward


def test_rows_with_a_program_each_store_one_share_for_a_strip(capsys):
    assert "d_w_shares = empty::<f64>([B, cdiv(M, STRIP), N])" in printed("row_norm", capsys)


@pytest.mark.parametrize("name", ["contrastive", "tempered"])
def test_the_gradient_of_a_scalar_repeats_no_product(name, capsys):
    assert printed(name, capsys).partition(f"fn {name}_backward")[2].count("dot(") == 3


def generated(text, tmp_path):
    (tmp_path / "own.tg").write_text(text)
    assert main(["compile", str(tmp_path / "own.tg")]) == 0
    return (tmp_path / "own.py").read_text()


def test_a_recurrence_that_stores_at_a_twin_waits_at_no_barrier(tmp_path):
    code = generated(
        """
        #[derive(Backward)]
        pub fn running<S, D>(x: &DenseTensor<[S, D], f32>) -> DenseTensor<[S, D], f32> {
            let mut y = empty_like(x);
            par for d in tiles(D) {
                let mut state = zeros::<f32>([d]);
                for c in tiles(S, size = 64) {
                    let j = c.twin();
                    y[c, d] = state + dot((j <= c) as f32, x[j, d]);
                    state += x[j, d].sum(j);
                }
            }
            y
        }""",
        tmp_path,
    )
    assert "debug_barrier" not in code and "store_tile(d_x_desc" in code


def test_a_gradient_between_two_kernels_is_freed_before_the_next_is_made(tmp_path):
    code = generated(
        """
        use ops::mm;

        #[derive(Backward(wrt = [x]))]
        pub fn thrice<N>(x: &DenseTensor<[N, N], f32>, w: &DenseTensor<[N, N], f32>) -> DenseTensor<[N, N], f32> {
            mm(&mm(&mm(x, w), w), w)
        }""",
        tmp_path,
    )
    backward = code.partition("def _thrice_backward(")[2].partition("return")[0]
    assert re.findall(r"\bdel\b|\.launch\b", backward) == [".launch", ".launch", "del", ".launch"]


@pytest.mark.parametrize("name", ["rnn", "concat", "row_norm"])
def test_the_printed_source_compiles_and_gives_the_same_gradients(name, capsys):
    text = printed(name, capsys)
    assert "#[derive" not in text
    args = [randn(*shape, dtype=torch.float64).requires_grad_() for shape in ARGUMENTS[name]]
    found = [
        torch.autograd.grad(flat(getattr(module, name)(*args)).square().sum(), args)
        for module in (tgc.compile(text), program("derived"))
    ]
    torch.testing.assert_close(*found)
