"""Each workaround in `runtime/device/workarounds.py` is still needed.

A program must be right with it, and wrong without it on the Tritons that have the fault. When a new Triton
is right without it, note that version here. When no supported Triton has the fault, delete the workaround.
"""

import multiprocessing
import os
import resource
import signal
from functools import partial

import pytest
import torch
import triton

import tgc
from tests.kernels.compiling import compiled, meta
from tests.ptx import on_ptx
from tgc.runtime import device
from tgc.runtime.schedules.preference import Preference, forced

TRITON = tuple(map(int, triton.__version__.split(".")[:2]))
ROWS, COLUMNS = torch.arange(32)[:, None], torch.arange(64)


@triton.jit
def unchanged(x, SETTING: triton.language.constexpr = None):
    return x


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def subtract(a, b):
    return a - b


@triton.jit
def negate(b):
    return -b


@triton.jit
def count_apart(table, offsets, value, mask, BINS: triton.language.constexpr):
    """`atomic_count` without `ravel_together`."""
    counts = triton.language.histogram(offsets.to(triton.language.int32).ravel(), BINS, mask=mask.ravel())
    triton.language.atomic_add(table + triton.language.arange(0, BINS), counts * value, mask=counts != 0)


def compares(bound, wanted):
    """Whether the PTX compares each column `n` with `bound`, an expression of `m` and `n` whose values are `wanted`."""
    f = tgc.compile(f"""pub fn f<M, N>(y: &mut DenseTensor<[M, N], i32>) {{
        par for (m, n) in (tiles(M, size = 32), tiles(N, size = 64)) {{ y[m, n] = (n >= {bound}) as i32; }}
    }}""").f
    with on_ptx("sm_90"), forced(Preference()):
        f(y := torch.zeros(32, 64, dtype=torch.int32))
    return bool((y == (wanted <= COLUMNS)).all())


def divides_positions():
    quotients = (COLUMNS - 32).div(16, rounding_mode="trunc")
    is_right_below_zero = compares("(((n as i32 - 32) / 16 + 2) * 50) as usize", (quotients + 2) * 50)
    return is_right_below_zero and compares("(m % 16 + 32) % 32", ROWS % 16)


def reads_unaligned_rows():
    f = tgc.compile("""#[jit] #[grid(1)]
    pub fn f(x: &DenseTensor<[1024], i32>, y: &mut DenseTensor<[32, 64], i32>) {
        let (i, j) = (triton::arange(0, 32), triton::arange(0, 64));
        triton::store(y + i[:, None] * 64 + j[None, :], triton::load((x + i + i * 16)[:, None] + j[None, :]));
    }""").f
    with on_ptx("sm_90"):
        f(torch.arange(1024, dtype=torch.int32), y := torch.zeros(32, 64, dtype=torch.int32))
    return torch.equal(y.long(), 17 * ROWS + COLUMNS)


def compiles(source, *args):
    with forced(Preference(tile=32)):
        return bool(compiled("sm_90", tgc.compile(source).f, *args))


def sums_a_few_products():
    f = tgc.compile("""#[jit] #[grid(1)]
    pub fn f(x: &DenseTensor<[128], f32>, y: &mut DenseTensor<[1024], f32>) {
        let (i, k) = (triton::arange(0, 32), triton::arange(0, 4));
        let (a, b) = (triton::load(x + i[:, None] * 4 + k[None, :]), triton::load(x + k[:, None] * 32 + i[None, :]));
        triton::store(y + i[:, None] * 32 + i[None, :], triton::sum(a[:, :, None] * b[None, :, :], 1));
    }""").f
    [kernel] = compiled("sm_90", f, meta(128, dtype=torch.float32), meta(1024, dtype=torch.float32))
    return "tt.dot" not in kernel.asm["ttir"]


def rounds_a_product():
    f = tgc.compile("""pub fn f(x: &DenseTensor<[3, 256], f16>, y: &mut DenseTensor<[256], f16>) {
        par for n in tiles(256) { y[n] = fma(x[0, n] * x[1, n], 1.0, x[2, n]); }
    }""").f
    x, y = torch.linspace(-3, 3, 768).view(3, 256).half(), torch.zeros(256).half()
    with on_ptx("sm_90"):
        f(x, y)
    return torch.equal(y, x[0] * x[1] + x[2])


def reads_along_rows():
    """Whether neighbouring lanes read from one row, and each element alone, though every one starts on 16 bytes."""
    f = tgc.compile("""pub fn f<M>(x: &DenseTensor<[M, 1024], f32>, y: &mut DenseTensor<[M, 64], f32>) {
        par for (m, n) in (tiles(M, size = 32), tiles(64, size = 64)) { y[m, n] = x[m, 16 * n]; }
    }""").f
    x, y = torch.arange(32 * 1024.0).view(32, 1024), torch.zeros(32, 64)
    with on_ptx("sm_90") as launched, forced(Preference()):
        f(x, y)
    return torch.equal(y, x[:, ::16]) and "order = [0, 1]" not in launched[0].asm["ttgir"]


def counts_a_partial_tile():
    f = tgc.compile("""pub fn f<M>(labels: &DenseTensor<[M], i32>, counts: &mut DenseTensor<[8], i32>, N: usize) {
        par for (m, n) in tiles(M, N) { counts[labels[m] as usize + 0 * n].atomic_add(1); }
    }""").f
    labels, counts = torch.arange(131, dtype=torch.int32) // 17, torch.zeros(8, dtype=torch.int32)
    with on_ptx("sm_90"), forced(Preference(tile=128)):
        f(labels, counts, 3)
    return torch.equal(counts.long(), 3 * labels.bincount())


TRANSPOSING_LOOP = """#[jit] #[grid(1)]
pub fn f(x: &mut DenseTensor<[1024], i32>, turns: usize) {
    let i = triton::arange(0, 32);
    let all = i[:, None] * 32 + i[None, :];
    let (mut v, mut total) = (all, triton::zeros((32, 32), dtype = i32));
    for turn in 0..turns { v = v.T; total += triton::load(x + v); }
    triton::store(x + all, total);
}"""
WIDENED_OPERAND = """
pub fn f<N>(a: &DenseTensor<[N, N], u8>, b: &DenseTensor<[N, N], f64>) -> DenseTensor<[N, N], f64> {
    let mut c = empty::<f64>([N, N]);
    par for (m, n) in tiles(N, N) {
        let mut acc = zeros::<f64>([m, n]);
        for k in tiles(N) { acc += dot(a[m, k] as f64, b[k, n]); }
        c[m, n] = acc;
    }
    c
}"""
DEAD_ARM = """#[jit] #[grid(1)]
pub fn f(x: &mut DenseTensor<[128], f32>, k: &DenseTensor<[], i32>) {
    let n = triton::arange(0, 128);
    if triton::load(k) != triton::load(k) {
        triton::store(x + n, 1.0);
        while triton::load(k) == triton::load(k) { triton::store(x + n, 2.0); }
    }
}"""

# For each workaround: the bare pattern, a check that needs the workaround, and the first Triton without the fault.
CASES = {
    "hide_read_from_reduction": (unchanged, sums_a_few_products, None),
    "stop_layout_search": (unchanged, partial(compiles, TRANSPOSING_LOOP, meta(1024, dtype=torch.int32), 3), None),
    "hide_reads_from_dot": (
        unchanged,
        partial(compiles, WIDENED_OPERAND, meta(64, 64, dtype=torch.uint8), meta(64, 64, dtype=torch.float64)),
        (3, 9),
    ),
    "hide_dead_code": (
        unchanged,
        partial(compiles, DEAD_ARM, meta(128, dtype=torch.float32), meta(dtype=torch.int32)),
        (3, 7),
    ),
    "along_last_axis": (unchanged, reads_along_rows, (3, 7)),
    "atomic_count": (count_apart, counts_a_partial_tile, None),
    "prevent_narrowing": (unchanged, rounds_a_product, None),
    "hide_contiguity": (unchanged, divides_positions, None),
    "hide_contiguity_from_sum": (unchanged, reads_unaligned_rows, (3, 7)),
    "add_positions": (add, partial(compares, "m + m", 2 * ROWS), (3, 7)),
    "subtract_positions": (subtract, partial(compares, "m - m % 2 * 16", ROWS - ROWS % 2 * 16), (3, 7)),
    "negated_positions": (negate, partial(compares, "32 - m", 32 - ROWS), (3, 7)),
}


def passes(check, **replaced):
    """Whether `check()` holds in a new process, which Triton may crash or keep busy for ever."""

    def child():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.setitimer(signal.ITIMER_VIRTUAL, 4)
        torch.set_num_threads(1)  # The parent's pool of threads does not survive a fork.
        vars(device).update(replaced)
        os._exit(0 if check() else 1)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode == 0


@pytest.mark.parametrize("name", CASES)
def test_the_fault_remains(name):
    bare, check, fixed_in = CASES[name]
    assert passes(check)
    assert passes(check, **{name: bare}) == (fixed_in is not None and fixed_in <= TRITON)
