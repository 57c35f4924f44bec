"""Programs that Triton or LLVM would miscompile. The compiled code must give what the CPU's executor gives.

It runs on the GPU if there is one, and otherwise on the evaluator of PTX.
"""

from contextlib import nullcontext

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE
from tests.ptx import on_ptx
from tgc.runtime.schedules.preference import Preference, forced

TYPES = {"i8": torch.int8, "u8": torch.uint8, "i16": torch.int16, "i32": torch.int32, "f32": torch.float32}


def agree(source, *args, tile=16, target="sm_90"):
    """The last argument is the result, which this returns."""
    f = tgc.compile(source).f
    plain, real = ([a.to(device, copy=True) if torch.is_tensor(a) else a for a in args] for device in ("cpu", DEVICE))
    with forced(Preference(tile=tile, tma="none")):
        f(*plain)
        with on_ptx(target) if DEVICE.type == "cpu" else nullcontext():
            f(*real)
    assert real[-1].tolist() == plain[-1].tolist()
    return plain[-1]


def ramp(of, *shape):
    return torch.arange(torch.Size(shape).numel()).to(TYPES[of]).view(shape)


@pytest.mark.parametrize(
    ("of", "value"),
    [
        ("i8", "x.get([n - 16], -128)"),
        ("u8", "x.get([n - 16], 128)"),
        ("i16", "x.get([n - 16], i16::MIN)"),
        ("i32", "x.get([n / 4 - 8], x[n]) + 1"),
        ("i32", "((n - 16) / 4) as i32"),
        ("i32", "((n + k) / 4) as i32"),
        ("i32", "cdiv(n - 16, 4) as i32"),
        ("i32", "x[(n - 32) % 16 + 16]"),
        ("i32", "if x[n] != 0 { 500 / x[n] } else { 777 }"),
        ("i32", "((x[n] + i32::MIN) / -1 < 0) as i32"),
        ("i32", "((x[n] + i32::MIN) / (k as i32 / 16 | 1) == i32::MIN) as i32"),
    ],
)
def test_along_one_axis(of, value):
    source = f"""pub fn f<N>(x: &DenseTensor<[N], {of}>, k: usize, y: &mut DenseTensor<[N], {of}>) {{
        par for n in tiles(N, size = 2048) {{ y[n] = {value}; }}
    }}"""
    agree(source, ramp(of, 2048), -16, ramp(of, 2048))


@pytest.mark.parametrize(
    "value",
    [
        "x.get([m, n + m % (m / 16 * 16 + 16)], 0)",
        "x.get([0, (m << k) + n], 0)",
        "(n < (m << k)) as i32",
        "x.get([m, n + (16 - (m as i32).bitcast::<u32>()) as usize], 0)",
    ],
)
def test_along_two_axes(value):
    source = f"""pub fn f<M, N>(x: &DenseTensor<[M, N], i32>, k: usize, y: &mut DenseTensor<[M, N], i32>) {{
        par for (m, n) in tiles(M, N) {{ y[m, n] = {value}; }}
    }}"""
    agree(source, ramp("i32", 32, 64), 1, ramp("i32", 32, 64), tile=(32, 64))


@pytest.mark.parametrize(
    ("of", "value"),
    [
        ("i8", "triton::load(x + i, mask = i < n, other = -128)"),
        ("i32", "triton::load(x + i / 4, mask = i < n, other = i as i32) + 1"),
        ("i32", "((i - n) / 4) as i32"),
        (
            "f32",
            """{
                let (r, k) = (triton::arange(0, 32) as f32, triton::arange(0, 4) as f32);
                let (a, b) = (r[:, None] + k[None, :], k[:, None] + r[None, :]);
                triton::reshape(triton::sum(a[:, :, None] * b[None, :, :], 1), [1024])
            }""",
        ),
    ],
)
def test_in_a_pointer_kernel(of, value):
    source = f"""#[jit] #[grid(1)]
    pub fn f(x: &DenseTensor<DynamicShape, {of}>, n: usize, y: &mut DenseTensor<DynamicShape, {of}>) {{
        let i = triton::arange(0, 1024);
        triton::store(y + i, {value});
    }}"""
    agree(source, ramp(of, 1024), 16, ramp(of, 1024))


@pytest.mark.parametrize(
    "body",
    [
        "let (k, n) = (whole(K), whole(N)); y[m, n] = (a[m, k] * b[k, n]).sum(k);",
        """let n = whole(N);
        let mut total = zeros::<f32>([m, n]);
        for k in tiles(K, size = 4) { total += dot(a[m, k], b[k, n], precision = "ieee"); }
        y[m, n] = total;""",
    ],
)
def test_a_short_sum_of_products_counts_each_term_once(body):
    source = f"""type Matrix<R, C> = DenseTensor<[R, C], f32>;
    pub fn f<M, K, N>(a: &Matrix<M, K>, b: &Matrix<K, N>, y: &mut Matrix<M, N>) {{
        par for m in tiles(M, size = 32) {{ {body} }}
    }}"""
    y = agree(source, torch.ones(32, 4) + 2**-12, torch.ones(4, 32), torch.empty(32, 32), target="sm_80")
    assert (y == 4 + 2**-10).all()


@pytest.mark.parametrize(
    "condition", ["w[m, k, d].any(d)", "(if w[0, 0, d].any(d) { true } else { w[m, k, 0] }) && w[m, k, 1]"]
)
def test_a_reduction_may_choose_an_operand_of_a_product(condition):
    f = tgc.compile(f"""pub fn f<N, D>(
        a: &DenseTensor<[N, N], f16>, w: &DenseTensor<[N, N, D], bool>, y: &mut DenseTensor<[N, N], f32>,
    ) {{
        par for (m, n) in tiles(N, N) {{
            let d = whole(D);
            let mut total = zeros::<f32>([m, n]);
            for k in tiles(N) {{ total += dot(if {condition} {{ a[m, k] }} else {{ 0.0 }}, a[k, n]); }}
            y[m, n] = total;
        }}
    }}""").f
    args = meta(64, 64, dtype=torch.float16), meta(64, 64, 32, dtype=torch.bool), meta(64, 64, dtype=torch.float32)
    with forced(Preference(tile=(64, 16, 16))):
        assert compiled("sm_90", f, *args)


def test_a_product_with_a_chosen_operand_may_start_from_a_gather():
    f = tgc.compile("""pub fn f<M, K>(
        a: &DenseTensor<[K, M], f16>, b: &DenseTensor<[M, K], f16>, c: &DenseTensor<[M, K], bool>,
        w: &DenseTensor<[M, M], f32>, i: &DenseTensor<[M, M], i32>, y: &mut DenseTensor<[M, M], f32>,
    ) {
        par for m in tiles(M) {
            let d = whole(M);
            let mut total = w[m, i[m, d] as usize];
            for k in tiles(K) { total += dot(a[k, d], if c[m, k] { b[m, k] } else { 0.0 }); }
            y[d, m] = total;
        }
    }""").f
    operands = meta(32, 16, dtype=torch.float16), meta(16, 32, dtype=torch.float16), meta(16, 32, dtype=torch.bool)
    squares = (meta(16, 16, dtype=dtype) for dtype in (torch.float32, torch.int32, torch.float32))
    with forced(Preference(tile=16)):
        assert compiled("sm_90", f, *operands, *squares)


@pytest.mark.parametrize("step", ["total += dot(a[k, n], GATHER);", "let v = GATHER; total += dot(a[k, n], -v);"])
def test_an_operand_may_be_a_gather_with_a_fill(step):
    f = tgc.compile(f"""pub fn f<M, K>(
        a: &DenseTensor<[K, M], i8>, w: &DenseTensor<[M, K], i8>, i: &DenseTensor<[K, M], u64>,
        y: &mut DenseTensor<[M, M], i32>,
    ) {{
        par for (m, n) in tiles(M, M) {{
            let mut total = y[m, n];
            for k in tiles(K) {{ {step.replace("GATHER", "w.get([m, i[k, m]], -3i8)")} }}
            y[m, n] = total;
        }}
    }}""").f
    operands = meta(32, 6, dtype=torch.int8), meta(6, 32, dtype=torch.int8), meta(32, 6, dtype=torch.uint64)
    with forced(Preference(tile=16, num_stages=1)):
        assert compiled("sm_90", f, *operands, meta(6, 6, dtype=torch.int32))


def test_an_operand_may_be_chosen_by_one_lane_of_a_tile():
    f = tgc.compile("""pub fn f<M, K>(
        a: &DenseTensor<[K, K], f8e4m3>, b: &DenseTensor<[M, K], f8e4m3>, other: &DenseTensor<[K, M], f8e4m3>,
        c: &DenseTensor<[K, K], bool>, d: &DenseTensor<[K, M], bool>, e: &DenseTensor<[M], bool>,
        first: &DenseTensor<[], i64>, start: &DenseTensor<[K, M], f32>, y: &mut DenseTensor<[M, K], f32>,
    ) {
        par for (m, n) in (tiles(M, size = 16), tiles(K, size = 16)) {
            let mut total = start[n, m];
            for k in tiles(K, range = first[] as usize..K) {
                let wanted = if c[n, k].at(n, n.end() - 1) { e[m] && n.tile() == 0 } else { d[k, m] };
                total += dot(a.get([k, n], 0.0f8e4m3), if wanted { b[m, k] } else { other[k, m] });
            }
            y[m, n] = total;
        }
    }""").f

    def strided(dtype, *shapes):
        return [meta(*shape, 2, dtype=dtype)[..., 0] for shape in shapes]

    operands = strided(torch.float8_e4m3fn, (1, 1), (70, 1), (1, 70))
    flags = [*strided(torch.bool, (1, 1), (1, 70)), meta(70, dtype=torch.bool)]
    with forced(Preference(tile=16)):
        assert compiled(
            "sm_90", f, *operands, *flags, meta(dtype=torch.int64), *strided(torch.float32, (1, 70), (70, 1))
        )


def test_a_float_of_a_generic_type_may_be_divided_by_zero():
    source = """pub fn f<N, T: f32 | i32>(y: &mut DenseTensor<[N], T>) { par for n in tiles(N) { y[n] /= 0; } }"""
    assert agree(source, torch.ones(2)).isinf().all()
