"""Kernels on the CPU. The tests that use `launch` or `apply` also run on a GPU, to show that the two agree."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from tests.runtime.numerics import FLOATS, NAN, TYPES, apply, assert_same, each, jit, launch
from tgc.runtime import cpu
from tgc.runtime.cpu import values
from tgc.runtime.dtypes import FP8, SIGNATURE, TRITON, acc_type


@triton.jit
def copy(out, x, strides, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i * strides[0], tl.load(x + i * strides[1], mask=i < n), mask=i < n)


def run_copy(out, x, n=None, **options):
    cpu.run(copy, (2,), [out, x, (out.stride(0), x.stride(0)), len(x) if n is None else n, 4], **options)


def test_views_are_written_in_place():
    storage = torch.arange(12.0)
    run_copy(storage[1::2], storage[0::2])
    assert storage.tolist() == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10]
    run_copy(storage[:3], storage[-1:].expand(3))
    assert storage[:4].tolist() == [10, 10, 10, 2]
    run_copy(torch.empty(0), torch.empty(0))


def test_parameters_and_inference_tensors():
    with torch.inference_mode():
        out = torch.zeros(5)
    x = torch.nn.Parameter(torch.ones(5))
    run_copy(out, x)
    assert (out.tolist(), x._version) == ([1] * 5, 0)


@pytest.mark.parametrize("offset", [4, -1, 2**40, -(2**45), 2**46, 2**60])
@pytest.mark.parametrize("access", ["tl.load(x + n)", "tl.store(x + n, 1)", "tl.atomic_add(x + n, 1)"])
def test_a_stray_access_names_its_line(access, offset):
    x = torch.zeros(4)
    with pytest.raises(IndexError, match=r"^line 3: (load|store|atomic) .*outside"):
        cpu.run(jit("x, n", "tl.load(x + 3)", access), (1,), [x, offset], locate=lambda line: f"line {line}")
    assert x.tolist() == [0] * 4


def test_a_stray_access_in_a_helper_names_the_call():
    with pytest.raises(IndexError, match=r"^<kernel \d+>:2: load at element 0 is outside the tensor's storage, 0..0$"):
        cpu.run(jit("x", "tg.atomic_max(x, 1.0, None)"), (1,), [torch.empty(0)])


def test_one_block_may_point_into_two_tensors():
    out = torch.zeros(2)
    kernel = jit("out, a, b", "i = tl.arange(0, 2)", "tl.store(out + i, tl.load(tl.where(i == 0, a + i, b + i)))")
    launch(kernel, out, torch.tensor([1.0, 2]), torch.tensor([3.0, 4]))
    assert out.tolist() == [1, 4]


@each(list(TRITON))
def test_a_scalar_has_the_type_that_it_names(dtype):
    value = True if dtype is torch.bool else 0.1 if dtype.is_floating_point else torch.iinfo(dtype).max
    kernel = jit("out, x, T: tl.constexpr, none", "tl.static_assert(x.dtype == T and none is None)", "tl.store(out, x)")
    out = torch.empty(1, dtype=dtype)
    cpu.run(kernel, (1,), [out, cpu.Scalar(value, SIGNATURE[dtype]), TRITON[dtype], None])
    assert_same(out, torch.tensor([value], dtype=dtype))


@each([torch.bfloat16, torch.float8_e5m2, torch.float32, torch.uint8])
def test_descriptors_fill_loads_and_clip_stores(dtype):
    x, out = torch.full((4, 32), 2.0).to(dtype), torch.full((4, 32), 7.0).to(dtype)
    descriptors = [TensorDescriptor.from_tensor(view, [4, 16]) for view in (out[:3, :21], x[:2, :19])]
    cpu.run(jit("out, x", "out.store([0, 16], x.load([0, 16]))"), (1,), descriptors)
    want = torch.full((4, 32), 7.0)
    want[:3, 16:21], want[:2, 16:19] = 0, 2
    assert torch.equal(out.float(), want)


@each([torch.bfloat16, torch.float16])
def test_arithmetic_on_halves(dtype):
    a, b = (torch.randn(2, 64, generator=torch.Generator().manual_seed(0)) * 5).to(dtype)
    for expression in ("a + b", "a - b", "a * b", "-a", "a * 1.5"):
        assert_same(apply(expression, dtype, a=a, b=b), eval(expression))
    assert_same(apply("a < b", torch.bool, a=a, b=b), a < b)
    whole = a.round().clamp(-3, 3)
    assert_same(apply("tl.sum(a, 0) + tl.zeros_like(a)", dtype, a=whole), whole.sum().expand(64))


@each([dtype for dtype in FLOATS if dtype in FP8])
def test_fp8_is_selected_and_filled(dtype):
    x = torch.tensor([1.5, -3, 8]).to(dtype)
    assert apply("tl.where(i == 1, tl.zeros([4], T), x)", dtype, x=x).tolist() == [1.5, 0, 8]
    assert apply("tl.where(i == 1, x, tl.full([4], tg.const(0.5, T), T))", dtype, x=x).tolist() == [0.5, -3, 0.5]


def test_rounding_toward_zero():
    x = torch.tensor([1.999, -1.999, 3.4e38])
    got = apply("x.to(T, fp_downcast_rounding='rtz')", torch.bfloat16, x=x)
    assert_same(got, (x.view(torch.int32) >> 16).short().view(torch.bfloat16))


def test_tritons_own_extremes_drop_nan():
    x = torch.tensor([NAN, 1, -1, 0.5])
    assert apply("tl.maximum(x, 0.0)", x.dtype, x=x).tolist() == [0, 1, 0, 0.5]
    assert apply("x.max(0) + tl.zeros_like(x)", x.dtype, x=x).tolist() == [1] * 4


def test_variables_and_counters_are_typed_and_wrap():
    kernel = jit(
        "out, n",
        "a, b = -7, 2147483647",
        "b += 1",
        "tl.store(out, a // 2)",
        "tl.store(out + 1, b)",
        "for i in range(-7, -6):",
        "    tl.store(out + 2, (i // 2).to(tl.int64) * 10 + i % 2)",
        "for j in tl.range(n, n + 1, flatten=True, num_stages=2, warp_specialize=False):",
        "    tl.store(out + 3, j * 2)",
        "tl.debug_barrier()",
        "while a < 0 and not b > 0:",
        "    a += 3",
        "tl.store(out + 4, min(a, 5))",
    )
    out = torch.zeros(5, dtype=torch.int64)
    launch(kernel, out, 2**40)
    assert out.tolist() == [-3, -(2**31), -31, 2**41, 2]


@each([dtype for dtype in TYPES if dtype.is_floating_point or dtype is torch.int8])
def test_dot_is_exact_on_integers(dtype):
    top = 127 if dtype is torch.int8 else 2**20 if dtype is torch.float64 else 4
    a, b = torch.randint(-top, top, (2, 32, 32)).double()
    acc = acc_type(dtype)
    kernel = jit(
        "out, a, b",
        "i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]",
        "tl.store(out + i, tl.dot(tl.load(a + i), tl.load(b + i).T, out_dtype=out.dtype.element_ty))",
    )
    out = torch.empty(32, 32, dtype=acc)
    launch(kernel, out, a.to(dtype), b.to(dtype))
    assert torch.equal(out.double(), a @ b.T)


@triton.jit
def compose(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def last_nonzero(a, b):
    if b != 0:
        a = b
    return a


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_combines_in_order(reverse):
    a, b = torch.randint(-1, 3, (2, 32))
    got = apply(f"tl.associative_scan((a, b), 0, compose, reverse={reverse})[1]", a.dtype, a=a, b=b, compose=compose)
    want, state = torch.empty_like(b), 0
    for i in reversed(range(32)) if reverse else range(32):
        want[i] = state = state * a[i] + b[i]
    assert torch.equal(got, want)


def test_a_combining_function_may_branch():
    x = torch.tensor([0, 3, 0, 0, 5, 0, 1, 0])
    assert apply("tl.associative_scan(x, 0, f)", x.dtype, x=x, f=last_nonzero).tolist() == [0, 3, 3, 3, 5, 5, 1, 1]


def test_tritons_library_runs():
    x = torch.tensor([3.0, -1, 4, 1, 5, -9, 2, 6])
    for expression, want in [
        ("tl.sort(x)", x.sort().values),
        ("tl.flip(x, 0)", x.flip(0)),
        ("x.cumsum(0)", x.cumsum(0)),
        ("tl.softmax(x)", x.softmax(0)),
        ("x + tl.argmax(x, 0)", x + 7),
        ("x + tl.sum(x.reshape(2, 4))", x + 11),
        ("tl.interleave(*tl.split(x.reshape(4, 2)))", x),
        ("tl.gather(x, tl.multiple_of(7 - i, 1), 0)", x.flip(0)),
        ("tl.histogram(x.to(tl.int32), 8, mask=x > 0).to(T)", torch.tensor([0.0, 1, 1, 1, 1, 1, 1, 0])),
        ("libdevice.atan2(x, x * x) + libdevice.erf(x)", torch.atan2(x, x * x) + x.erf()),
        ("tl.where(tl.abs(tl.randn(1, i)) < 9, x, 0.0)", x),
    ]:
        torch.testing.assert_close(apply(expression, x.dtype, x=x), want, msg=expression)


def test_other_atomics():
    kernel = jit(
        "x, half",
        "i = tl.arange(0, 4)",
        "tl.atomic_or(x + i * 0, 1 << i, mask=i != 1)",
        "tl.store(x + 2, tl.atomic_xchg(x + 1, 9) + tl.atomic_cas(x + 3, 4, 8))",
        "tl.atomic_add(half + i * 0, 1.5)",
    )
    x, half = torch.tensor([0, 2, 0, 4], dtype=torch.int32), torch.ones(1, dtype=torch.bfloat16)
    launch(kernel, x, half)
    assert (x.tolist(), half.item()) == ([13, 9, 6, 8], 7)


def test_errors_arrive_as_themselves():
    with pytest.raises(AssertionError, match="too wide"):
        cpu.run(jit("N: tl.constexpr", "tl.static_assert(N < 4, 'too wide')"), (1,), [8])


def test_threads_run_at_once():
    def work(value):
        out = torch.zeros(8)
        for _ in range(20):
            run_copy(out, out + value)
        return out.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[20 * value] * 8 for value in range(4)]


def test_tritons_own_interpreter_may_be_switched_on():
    script = """
import torch
from tests.runtime.numerics import cpu, jit
x = torch.tensor([1.0, 2.0])
cpu.run(jit("x", "tl.store(x, tg.cast(tl.load(x + tl.arange(0, 2)).sum(0), tg.acc_type(tl.float16)))"), (1,), [x])
print(x.tolist())
"""
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=root, text=True) == "[3.0, 2.0]\n"
    )


def test_the_short_cut_to_bf16_rounds_as_the_long_way_does():
    halves = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    numbers = (halves | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    with np.errstate(all="ignore"):
        short, long = (values.encode(each, tl.bfloat16).data for each in (numbers, numbers.astype(np.float64)))
    assert np.array_equal(short, long)
