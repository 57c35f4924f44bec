"""`tgc.testing` and `tgc test`: they pass right kernels, and find, shrink and repeat each kind of fault."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tgc
from tgc._loader import compile_cell
from tgc.cli import main
from tgc.testing import check, compare

AUTHORED = str(Path(__file__).with_name("authored.tg"))
EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = {"device": "cpu", "examples": 18}


@pytest.fixture(scope="module")
def kernels():
    return tgc.load(AUTHORED)


@pytest.fixture(scope="module")
def matmul():
    return tgc.load(EXAMPLES / "matmul.tg").matmul


def failure(*args, **named):
    with pytest.raises(AssertionError) as caught:
        check(*args, **QUICK | named)
    return str(caught.value)


def recording(reference, seen):
    def recorded(*args):
        seen.append(args)
        return reference(*args)

    return recorded


def test_a_right_kernel_passes_on_every_type_and_on_odd_tensors(matmul):
    seen = []
    report = check(matmul, recording(torch.matmul, seen), **QUICK)
    assert report.dtypes == {"f16", "bf16", "f32"} and report.empty and not report.skipped
    assert {"direct", "split"} <= report.strategies
    tensors = [tensor for args in seen for tensor in args]
    assert any(0 in tensor.shape for tensor in tensors) and any(not tensor.is_contiguous() for tensor in tensors)


def test_a_failure_shrinks_to_the_smallest_call(matmul):
    message = failure(matmul, lambda a, b: a[:, :20] @ b[:20], examples=30)
    assert "T=f32, M=1, K=21, N=1\n" in message


def test_a_fault_in_one_type_is_found(matmul):
    assert "T=bf16" in failure(matmul, lambda a, b: a @ b * (1.25 if a.dtype is torch.bfloat16 else 1))


def test_a_false_promise_is_found_with_no_reference_and_its_script_repeats_it(kernels):
    message = failure(kernels.share)
    assert "`#[any_tile_size]` at authored.tg:5" in message and "M=1," in message
    with pytest.raises(AssertionError) as caught:
        exec(message.partition("To repeat it:")[2], {})
    assert str(caught.value) == message.partition("\n")[0]


def test_a_true_promise_passes():
    kept = tgc.compile(Path(AUTHORED).read_text().partition("\n\npub fn add_to")[0].replace(" / e.sum(n)", ""))
    assert check(kept.share, **QUICK).calls > 10


def test_written_tensors_are_compared(kernels):
    assert "i32" in check(kernels.add_to, lambda y, x: y.add_(x), **QUICK).dtypes
    assert check(kernels.add_to, torch.add, **QUICK).calls
    assert "add_to: `y` at [0, 0]" in failure(kernels.add_to, lambda y, x: y.copy_(x))


def test_a_reference_returns_all_the_new_values_or_only_the_written_tensors():
    both = tgc.compile("""
        pub fn both<N>(x: &mut DenseTensor<[N], f32>, y: &mut DenseTensor<[N], f32>) {
            par for n in tiles(N) { x[n] *= 2.0; y[n] *= 1.0; }
        }""").both
    for right in (lambda x, y: (x * 2, y), lambda x, y: x.mul_(2), lambda x, y: x[None].mul_(2)):
        assert check(both, right, device="cpu", examples=3).calls
    for wrong, count in [(lambda x, y: x.mul_(2) + y, "1 value"), (lambda x, y: (x * 2, y, y), "3 values")]:
        with pytest.raises(ValueError, match=f"^the reference returns {count}, but `both` .* writes `x` and `y`"):
            check(both, wrong, **QUICK)


@pytest.mark.parametrize("examples", [1, 2, 7])
def test_no_more_calls_are_compared_than_are_asked_for(matmul, examples):
    assert 1 <= check(matmul, torch.matmul, device="cpu", examples=examples).calls <= examples


def test_the_script_for_a_cell_reaches_the_files_that_it_uses(monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    cell = compile_cell("""
        use matmul::matmul;
        pub fn square<N>(a: &DenseTensor<[N, N], f32>) -> DenseTensor<[N, N], f32> { matmul(a, a) }""")
    with pytest.raises(AssertionError, match="square: the result"):
        exec(failure(cell.square, torch.clone).partition("To repeat it:")[2], {})


def test_options_and_defaults_vary_only_where_the_reference_takes_them(kernels):
    seen = set()

    def affine(x, bias, *, scale):
        seen.add((bias is None, scale == 3))
        return x * scale + (0 if bias is None else bias)

    check(kernels.affine, affine, device="cpu", examples=40)
    assert len(seen) == 4
    assert check(kernels.affine, lambda x, bias: x * 3 + (0 if bias is None else bias), **QUICK).calls


def test_sizes_satisfy_the_facts(kernels):
    def repeat(x, w):
        return w.repeat(len(x) // len(w)) + (x[:, 95] if x.shape[1] else 0)

    report = check(kernels.repeat, repeat, **QUICK)
    assert report.calls - report.empty > 8 and not report.skipped


def test_plain_indices_are_derived_and_others_supplied(kernels):
    assert check(kernels.take, lambda table, ids: table[ids], **QUICK).calls > 10
    assert "IndexError: authored.tg:" in (message := failure(kernels.take_from_one)) and "--inputs" in message
    inputs = {"ids": lambda shape, V: torch.randint(1, V + 1, shape)}
    assert check(kernels.take_from_one, lambda table, ids: table[ids - 1], inputs=inputs, **QUICK).calls > 10
    assert "'ids': torch.tensor([1]" in failure(
        kernels.take_from_one, lambda table, ids: -table[ids - 1], inputs=inputs
    )


def test_cancellation_is_no_failure_unless_a_tolerance_is_given(kernels):
    arguments = {"x": torch.tensor([1e4, 1e-3, -1e4, 1e-3])}
    options = {"against": lambda x: x.double().sum(), "schedule": {"tile": 1}}
    compare(kernels.total, arguments, **options)
    with pytest.raises(AssertionError, match="the result is"):
        compare(kernels.total, arguments, **options, tolerance=1e-3)


@pytest.mark.parametrize("fill", [-1e9, -100.0, 1e200])
@pytest.mark.parametrize("kept", [1, 32])
def test_large_elements_excuse_no_error_in_the_others(fill, kept):
    masked = tgc.compile("""
        pub fn masked<N>(x: &DenseTensor<[N], f64>, kept: usize, fill: f64) -> DenseTensor<[N], f64> {
            let mut y = empty_like(x);
            par for n in tiles(N) { y[n] = if n < kept { x[n] } else { x[n] + fill }; }
            y
        }""").masked

    def off_by(factor):
        return lambda x, kept, fill: torch.cat([x[:kept] * factor, x[kept:] + fill])

    arguments = {"x": torch.linspace(1, 2, 64, dtype=torch.float64), "kept": kept, "fill": fill}
    compare(masked, arguments, off_by(1.01), tolerance=0.02)
    with pytest.raises(AssertionError, match=f"{kept} of 64 elements differ"):
        compare(masked, arguments, off_by(1.5), tolerance=0.02)


def test_an_element_that_cancels_keeps_the_scale_of_its_terms(matmul):
    a = torch.tensor([[1e4, 1e-4, -1e4], [1e4, 1e4, 1e4]])
    arguments = {"a": a, "b": torch.ones(3, 1)}
    compare(matmul, arguments, lambda a, b: a.double() @ b.double(), schedule={"tile": 1}, tolerance=1e-6)


def test_nan_and_shapes_must_match(kernels):
    assert "should be nan" in failure(kernels.total, lambda x: x.sum() * torch.nan)
    assert "has the shape [], but should have [1]" in failure(kernels.total, lambda x: x.sum()[None])


def test_pointer_kernels_compare_configurations_and_their_neighbours(kernels):
    assert "under configuration=1" in failure(kernels.count)
    beside = {"y": torch.ones(8)[:3]}
    with pytest.raises(AssertionError, match="memory beside `y`"):
        compare(kernels.clear, beside, torch.zeros_like)
    assert beside["y"].all()


def test_what_cannot_be_tested_never_passes(kernels):
    add = tgc.load(EXAMPLES / "pointer_add.tg").add_kernel
    for function, options, reason in [
        (kernels.total, {"against": lambda x: x.no_such_method()}, "the reference raised: AttributeError"),
        (kernels.repeat, {"dims": {"K": 5}}, "K % 96"),
        (kernels.total, {"dims": {"Q": 5}}, "has no `Q`; it has `N`"),
        (kernels.add_to, {"dims": {"T": torch.float64}}, "`T` must be"),
        (kernels.take, {"inputs": {"ids": lambda W: W}}, "asks for `W`"),
        (kernels.total, {"against": lambda x: "a"}, "of type `str`, and makes no tensor"),
        (kernels.total, {"against": lambda x: x.to_sparse()}, "is a sparse tensor"),
        (kernels.total, {"against": lambda x: x.sum().to("meta")}, "is a meta tensor"),
        (kernels.total, {"against": lambda x: x.sum() + 1j}, "is a complex tensor"),
        (kernels.total, {"against": lambda x: sys.exit(0)}, "tried to end the process"),
        (kernels.total, {"inputs": {"x": "a"}}, "the input `x` is of type `str`"),
        (kernels.total, {"dims": {"N": 10**17}}, "too large for this machine's memory"),
        (kernels.total, {"tolerance": torch.nan}, "must be a finite number"),
        (kernels.clear, {}, "only one way to run"),
        (add, {}, "has no `#\\[grid\\]`"),
        (torch.add, {}, "has no tg source"),
    ]:
        with pytest.raises(ValueError, match=reason):
            check(function, device="cpu", examples=2, **options)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("refs.py").write_text("def total(x):\n    return x.sum()\n\ndef wrong(x):\n    return x[:4].sum()\n")
    command = ["test", AUTHORED, "--device", "cpu", "--examples", "12"]
    assert main([*command, "--against", "refs.py:total"]) == 0
    assert capsys.readouterr().out.startswith("ok total: ")
    assert main([*command, "--against", "refs.py:wrong"]) == 2
    assert "name a function" in capsys.readouterr().err
    assert main([*command, "--against", "refs.py:absent"]) == 2
    assert main(["test", AUTHORED, "total", *command[2:], "--against", "refs.py:wrong"]) == 1
    output = capsys.readouterr().out
    assert "N=5" in output and "\x1b" not in output
    with pytest.raises(AssertionError, match="total: the result is"):
        exec(output.partition("To repeat it:")[2], {})


def test_the_manual_s_example():
    page = (EXAMPLES.parent / "docs" / "commands.md").read_text()
    exec(page.partition("### From pytest\n\n```python\n")[2].partition("```")[0] + "test_cross_entropy()", {})


def test_missing_extras_are_named_and_no_command_loads_torch_early():
    script = """
import sys
sys.modules["hypothesis"] = sys.modules["matplotlib"] = None
from tgc.cli import main
assert main(["test", "any.tg"]) == main(["bench", "any.tg", "--plot", "a.png"]) == 2
assert "torch" not in sys.modules
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert "tgc-lang[test]" in errors and "tgc-lang[plot]" in errors


def test_on_a_gpu(gpu, kernels, matmul):
    assert check(matmul, torch.matmul, examples=4, dims={"T": torch.bfloat16}).calls
    assert "device='cuda'" in failure(kernels.share, device="cuda", dims={"M": 3, "N": 40}, examples=6)
