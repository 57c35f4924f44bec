"""Functions under `torch.compile`, `torch.export`, fake tensors, dispatch modes and subclasses."""

import io
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import tgc
from tgc.cli import main

SCALED = """
const BY: f32 = 2.0;
pub fn scaled<N>(x: &DenseTensor<[N], f32>) -> DenseTensor<[N], f32> {
    let mut y = empty_like(x);
    par for n in tiles(N) { y[n] = x[n] * BY; }
    y
}
"""
POINTERS = """
#[jit]
pub fn twice<const BLOCK: usize>(x: &mut DenseTensor<DynamicShape, f32>, n: usize) {
    let i = triton::program_id(0) * BLOCK + triton::arange(0, BLOCK, 1);
    triton::store(x + i, triton::load(x + i, mask = i < n, other = 0.0) * 2.0, mask = i < n);
}
"""


@pytest.fixture
def randn(device):
    return lambda *shape, **options: torch.randn(shape, device=device, **options)


@pytest.fixture
def compiled():
    torch.compiler.reset()
    yield lambda f, **options: torch.compile(f, **{"backend": "aot_eager", "fullgraph": True} | options)
    torch.compiler.reset()


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tgc":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def test_one_graph_serves_all_sizes(kernels, randn, compiled):
    def f(x, w):
        y = kernels.affine(x, w, scale=0.5)
        return y, kernels.halves(torch.cat([x, -x], 1).detach(), Out=torch.bfloat16, SUBTRACT=True)

    graph = compiled(f, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for m, n in [(5, 7), (9, 4)]:
            x, w = randn(m, n, requires_grad=True), randn(n, requires_grad=True)
            got, want = graph(x, w), f(x, w)
            assert_close(got, want)
            assert_close(torch.autograd.grad(got[0].sum(), (x, w)), torch.autograd.grad(want[0].sum(), (x, w)))


def test_defaults_saved_results_and_sizes_from_scalars(kernels, randn, compiled):
    def f(x):
        once, twice, copy = kernels.powers(x, x.detach())
        return kernels.head(kernels.affine(once, twice, copy), x.shape[0] - 2) * kernels.ramp(3).to(x.device)

    x = randn(5, dtype=torch.float64, requires_grad=True)
    got, want = compiled(f, dynamic=True)(x), f(x)
    assert_close(got, want)
    assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(want.sum(), x))


def test_scalars_that_change(kernels, device, compiled):
    def f(y, x, alpha, count):
        kernels.axpy(y, x, alpha)
        return kernels.head(kernels.affine(y[0], x[0], scale=alpha).double(), count)

    graph, y, x = compiled(f), torch.zeros(2, 6, device=device), torch.ones(2, 6, device=device)
    found = [graph(y, x, alpha, count).tolist() for alpha, count in [(0.5, 2), (1.5, 3), (2.0, 4)]]
    assert found == [[0.25] * 2, [3] * 3, [8] * 4]


def test_scalar_results(kernels, randn, compiled):
    def f(x):
        difference, is_tall, half, top = kernels.facts(x, 2**63 + 5)
        return x * difference + half if is_tall else x - difference, top

    graph = compiled(f, dynamic=True)
    for x in (randn(5, 3), randn(3, 5), randn(20, 2)):
        assert_close(graph(x), f(x))


@pytest.mark.parametrize("options", [{}, {"fullgraph": False}, {"backend": "inductor", "dynamic": True}], ids=str)
def test_nested_and_float_results_with_a_gradient(kernels, randn, compiled, options):
    x = randn(3, dtype=torch.float64, requires_grad=True)
    (blank, count), y, by = compiled(lambda x: kernels.stretch(x, -0.1), **options)(x)
    assert (blank.requires_grad, count, by) == (False, 3, -0.1)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [-0.1] * 3


@pytest.mark.parametrize("value", [-0.0, 5e-324, sys.float_info.min, sys.float_info.max, -math.inf, math.nan])
def test_a_float_result_is_exact(kernels, randn, compiled, value):
    assert repr(compiled(lambda x: kernels.stretch(x, value))(randn(0, dtype=torch.float64))[2]) == repr(value)


def test_writing_and_returning(kernels, randn, compiled):
    def f(y, x):
        old, count = kernels.exchange(y[1:], x)
        return old * count, kernels.exchange(x, None)[0] + y[1:]

    y, x = randn(6), randn(5)
    y2, x2 = y.clone(), x.clone()
    assert_close((compiled(f, dynamic=True)(y, x), y, x), (f(y2, x2), y2, x2))


def test_sizes_that_depend_on_data(kernels, randn, compiled):
    def f(x):
        rows = x[(x[:, 0] > 0).nonzero()[:, 0]]
        y = torch.zeros_like(rows)
        kernels.axpy(y, rows)
        return kernels.column_sum(kernels.affine(y, x[:1]))

    x = randn(9, 3)
    assert_close(compiled(f)(x), f(x))


@pytest.mark.parametrize("compiles_autograd", [False, True])
def test_an_eager_graph_whose_backward_pass_is_compiled(kernels, randn, compiled, compiles_autograd):
    x, w = randn(4, 8), randn(8, requires_grad=True)
    y = kernels.affine(x, w).sum()
    with torch._dynamo.config.patch(compiled_autograd=compiles_autograd):
        compiled(lambda: y.backward(), fullgraph=False)()
    assert_close(w.grad, x.sum(0) / 8)


def test_inductor(kernels, randn, compiled):
    """With no arithmetic of torch's own in the graph, inductor has little to compile."""

    def f(x, w, y):
        kernels.axpy(y[:, 1:], kernels.minus(x.detach().t()), 0.5)
        return kernels.affine(x, w)

    x, w, y = randn(4, 6, requires_grad=True), randn(4, 6, requires_grad=True), randn(6, 5)
    y2, grad = y.clone(), randn(4, 6)
    got, want = compiled(f, backend="inductor", dynamic=True)(x, w, y), f(x, w, y2)
    assert_close((got, y), (want, y2))
    assert_close(torch.autograd.grad(got, (x, w), grad), torch.autograd.grad(want, (x, w), grad))


def test_a_missing_gradient_raises_only_when_the_backward_pass_runs(kernels, randn, compiled):
    def in_place(x):
        y = x * 2
        kernels.axpy(y, x)
        return y

    x = randn(2, 3, requires_grad=True)
    for f in (kernels.column_sum, in_place):
        y = compiled(f)(x)
        assert_close(y, f(x))
        with pytest.raises(RuntimeError, match=r"#\[backward"):
            y.sum().backward()


@pytest.mark.parametrize("part", [..., slice(1)], ids=["whole", "view"])
@pytest.mark.parametrize("trained", [(True, False), (False, True), (True, True)], ids=str)
def test_a_write_to_an_input_of_the_graph_drops_no_gradient(kernels, randn, compiled, trained, part):
    start, x = (randn(2, 3, requires_grad=each) for each in trained)
    y, want = start * 1, start * 1
    compiled(lambda y, x: kernels.axpy(y[part], x[part]))(y, x)
    want[part] += x[part]
    assert_close(y, want)
    with pytest.raises(RuntimeError, match="`axpy` has no gradient"):
        (y + x).sum().backward()


def test_each_function_compiles_to_its_own_graph(kernels, randn, compiled):
    """Both have one parameter, and a break in the caller makes each the root of a graph."""
    x = randn(2, 3)
    for f in (kernels.column_sum, kernels.minus):
        assert_close(compiled(lambda x, f=f: torch.compiler.disable(f, recursive=False)(x), fullgraph=False)(x), f(x))


def test_a_mistake_is_named_when_compiling(kernels, randn, compiled):
    with pytest.raises(Exception, match="dimension 1 of `x` is 4"):
        compiled(kernels.axpy)(randn(2, 3), randn(2, 4))


def test_a_pointer_kernel_and_its_grid(device, compiled):
    twice, x = tgc.compile(POINTERS).twice, torch.ones(40, device=device)
    compiled(lambda x: twice[((x.numel() + 15) // 16,)](x, x.numel(), BLOCK=16), dynamic=True)(x)
    compiled(lambda x: twice[lambda meta: (64 // meta["BLOCK"],)](x, 40, BLOCK=16), fullgraph=False)(x)
    assert x.tolist() == [4] * 40


def test_an_edited_file_gives_new_operators(tmp_path, randn, compiled):
    path, x = tmp_path / "scaled.tg", randn(4)
    for by in (2.0, 30.0, 2.0):
        path.write_text(SCALED.replace("2.0", str(by)))
        assert_close(compiled(tgc.load(path).scaled)(x), x * by)


def test_export(kernels, randn):
    class Model(torch.nn.Module):
        def forward(self, x, y):
            kernels.axpy(y, x)
            return kernels.halves(kernels.affine(x, y))

    rows = {0: torch.export.Dim("rows", min=2)}
    for strict in (False, True):
        program = torch.export.export(Model(), (randn(3, 8), randn(3, 8)), dynamic_shapes=(rows, rows), strict=strict)
        torch.export.save(program.run_decompositions() if strict else program, stored := io.BytesIO())
        x, y = randn(5, 8), randn(5, 8)
        assert_close(torch.export.load(stored).module()(x, y.clone()), Model()(x, y))


def test_another_process_loads_an_export_once_it_has_the_functions(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return tgc.ops.softmax(x)

    torch.export.save(torch.export.export(Model(), (torch.ones(2, 4),)), tmp_path / "model.pt2")
    script = """
import torch
from tgc.ops import softmax
assert torch.export.load("model.pt2").module()(torch.ones(2, 4)).tolist() == [[0.25] * 4] * 2
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_opcheck(kernels, randn):
    with Recorder() as recorder:
        x, w = randn(3, 4, requires_grad=True), randn(4, requires_grad=True)
        kernels.affine(x, w, None).sum().backward()
        kernels.powers(randn(3, dtype=torch.float64, requires_grad=True), randn(3, dtype=torch.float64))
        kernels.axpy(randn(2, 3), randn(3, 2).t())
        kernels.exchange(randn(3), None)
        kernels.stretch(randn(3, dtype=torch.float64, requires_grad=True), 0.5)
    names = [operator.name().rpartition("_")[0] for operator, _ in recorder.calls]
    assert names == [f"tgc::{name}" for name in ("affine", "affine_backward", "powers", "axpy", "exchange", "stretch")]
    for name, (operator, args) in zip(names, recorder.calls, strict=True):
        if name.endswith("backward"):
            args = [arg.detach() if isinstance(arg, torch.Tensor) else arg for arg in args]
        assert set(torch.library.opcheck(operator, tuple(args)).values()) == {"SUCCESS"}


def test_meta_and_fake_tensors_give_shapes(kernels):
    x = torch.empty(10**6, 10**6, device="meta", requires_grad=True)
    kernels.affine(x, x[0]).sum().backward()
    assert (x.grad.shape, kernels.halves(x).shape) == (x.shape, (10**6, 500_000))
    with FakeTensorMode():
        y = kernels.halves(torch.empty(10**6, 8), Out=torch.float16)
    assert (y.shape, y.dtype, y.device.type) == ((10**6, 4), torch.float16, "cpu")


def test_subclasses_go_through_the_operator(kernels, randn):
    class Tagged(torch.Tensor):
        pass

    a, b = randn(2, 3), randn(2, 3)
    for _ in range(2):
        both, tagged = kernels.column_sum(TwoTensor(a, b)), kernels.column_sum(a.as_subclass(Tagged))
        assert_close((both.a, both.b), (a.sum(0), b.sum(0)))
        assert type(tagged) is Tagged


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_jit_trace_records_the_call(kernels, randn):
    x = randn(2, 3)
    assert_close(torch.jit.trace(lambda x: kernels.minus(x), randn(2, 3))(x), -x)


def test_plain_calls_skip_the_dispatcher_and_autocast(kernels, randn, device):
    x = randn(2, 3, requires_grad=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        with torch.autocast(device.type, torch.bfloat16):
            y = kernels.affine(x, x)
        y.sum().backward()
    assert y.dtype == torch.float32
    assert [event.name for event in profile.events() if "affine" in event.name and "tgc::" in event.name] == [
        "tgc::affine"
    ]
    assert "affineBackward" in [event.name for event in profile.events()]


def test_in_a_new_process(tmp_path):
    """A generated file loads no dynamo, and the library may be first touched inside a compiled function."""
    assert main(["compile", str(Path(__file__).with_name("programs.tg")), "-o", str(tmp_path / "made.py")]) == 0
    script = """
import sys, torch, made, tgc
x = torch.randn(2, 3, requires_grad=True)
made.affine(x, x).sum().backward()
assert "torch._dynamo" not in sys.modules
f = torch.compile(lambda x: tgc.ops.softmax(x), backend="eager", fullgraph=True)
torch.testing.assert_close(f(x), x.softmax(-1))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
