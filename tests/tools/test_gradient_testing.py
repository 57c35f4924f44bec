"""`tgc test` finds each kind of wrong gradient, passes right ones that are hard to judge, and says if it cannot."""

from pathlib import Path

import pytest
import torch

import tgc
from tgc.cli import main
from tgc.testing import check, compare

TRAINED = str(Path(__file__).with_name("trained.tg"))


@pytest.fixture(scope="module")
def kernels():
    return tgc.load(TRAINED)


def scale(x, w):
    return (x.float().tanh() * w).to(x.dtype)


def kinked(x):
    """At ties and kinks, its autograd takes other sides than the derived gradient."""
    z = x.float()
    return ((z.relu() + z.abs() * z.clamp(-1, 1) + z.floor()).sum(1) + z.max(1).values).to(x.dtype)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


@pytest.mark.parametrize("against, dtype", [(scale, torch.bfloat16), (None, torch.float32)])
def test_each_fault_is_found_and_its_parameter_named(kernels, against, dtype):
    arguments = {"x": randn(11, 5, dtype=dtype), "w": randn(5, dtype=dtype)}
    compare(kernels.scale, arguments, against)
    compare(kernels.scale, arguments | {"fault": 2}, against)
    for fault, name, frozen in [(1, "x", []), (2, "x", ["w"]), (3, "w", []), (4, "w", ["x"]), (5, "w", ["x"])]:
        with pytest.raises(AssertionError, match=f"^scale: the gradient of `{name}` at"):
            compare(kernels.scale, arguments | {"fault": fault}, against, gradients={"frozen": frozen})


def test_a_failure_shrinks_and_its_script_repeats_it(kernels):
    with pytest.raises(AssertionError) as caught:
        check(kernels.scale, scale, dims={"fault": 2, "M": 1, "T": torch.float32}, device="cpu", examples=12)
    message = str(caught.value)
    assert "N=1, fault=2\n  and with `w` needing no gradient\n" in message
    with pytest.raises(AssertionError) as again:
        exec(message.partition("To repeat it:")[2], {})
    assert str(again.value) == message.partition("\n")[0]


def test_a_tenth_is_found_in_a_function_that_has_only_bf16(kernels):
    x = randn(40, dtype=torch.bfloat16)
    compare(kernels.coarse, {"x": x})
    with pytest.raises(AssertionError, match=r"the gradient of `x` at .* but finite differences give"):
        compare(kernels.coarse, {"x": x, "gain": 1.1})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_ties_kinks_and_stairs_raise_no_alarm(kernels, dtype):
    for x in (randn(9, 20).round().to(dtype), randn(3, 1, dtype=dtype).expand(3, 7)):
        compare(kernels.kinked, {"x": x}, kinked)
        compare(kernels.kinked, {"x": x})
        compare(kernels.rounded, {"x": x[:, 0]})


def test_a_step_across_a_pole_raises_no_alarm():
    kernels = tgc.compile("""
        #[derive(Backward)]
        pub fn inverse<N>(x: &DenseTensor<[N], f32>) -> DenseTensor<[N], bf16> {
            let mut y = empty::<bf16>([N]);
            par for n in tiles(N) {
                y[n] = (1.0 / x[n]) as bf16;
            }
            y
        }""")
    with pytest.raises(ValueError, match="could not be tested"):
        compare(kernels.inverse, {"x": torch.tensor([1.5, -2.0, 0.02])})


@pytest.mark.parametrize(
    "against, obstacle",
    [
        (lambda x, w: torch.tensor(scale(x, w).numpy()), "RuntimeError: Can't call numpy"),
        (torch.no_grad()(scale), "the result does not require a gradient"),
        (lambda x, w: scale(x, w.detach()), "it gives `w` no gradient"),
        (lambda x, w: torch.where(w > 9, (w - 9).sqrt(), scale(x, w)), "its gradient of `w` is not finite"),
    ],
)
def test_finite_differences_stand_in_for_autograd(kernels, against, obstacle):
    report = check(kernels.scale, against, dims={"T": torch.float32}, device="cpu", examples=1)
    assert report.gradients == {"x": (1, 1), "w": (1, 1)} and "finite differences" in report.methods
    assert f"autograd could not always go through the reference: {obstacle}" in str(report)


def test_a_gradient_that_cannot_be_tested_is_not_called_ok(capsys):
    command = ["test", TRAINED, "quantised", "--examples", "1", "--device", "cpu"]
    assert main(command) == 2
    shown = capsys.readouterr()
    assert "the gradient of `x` could not be tested" in shown.err and "ok" not in shown.out
    assert main([*command, "--no-gradients"]) == 0
    assert "its gradients are not tested, as asked" in capsys.readouterr().out


def test_a_mistake_in_gradients_is_named(kernels):
    arguments = {"x": randn(3, 2), "w": randn(2)}
    for gradients, complaint in [
        ({"freeze": []}, "no `freeze`"),
        ({"layout": "odd"}, "'odd'"),
        ({"frozen": ["v"]}, "`v`"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            compare(kernels.scale, arguments, gradients=gradients)
