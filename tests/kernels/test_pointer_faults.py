"""Pointer kernels that Triton would get wrong, or never finish. With no GPU their PTX is evaluated."""

import re

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE
from tests.ptx import on_ptx
from tgc.runtime.schedules.preference import Preference, forced

X = torch.arange(8192, dtype=torch.int32)
ROWS, COLUMNS = torch.arange(32), torch.arange(64)


def kernel(body):
    return tgc.compile(f"""#[jit] #[grid(1)]
    pub fn f(x: &DenseTensor<[8192], i32>, y: &mut DenseTensor<[2048], i32>, p: usize, q: usize) {{
        let (i, j) = (triton::arange(0, 32), triton::arange(0, 64));
        let all = i[:, None] * 64 + j[None, :];
        {body}
    }}""").f


def result(body, p=0, q=0):
    y = torch.zeros(2048, dtype=torch.int32, device=DEVICE)
    with on_ptx("sm_90"):  # It leaves a call on a GPU alone.
        kernel(body)(X.to(DEVICE), y, p, q)
    return y.cpu().long()


def widths_of_loads(body, p=0, q=0):
    [compiled_kernel] = compiled("sm_90", kernel(body), X.to("meta"), meta(2048, dtype=torch.int32), p, q)
    return set(re.findall(r"ld\.global\.([.\w]*)", compiled_kernel.asm["ptx"]))


SUMS = {
    "i + i": 2 * ROWS,
    "i + 16 * (triton::load(x + i) as usize % 2)": ROWS + 16 * (ROWS % 2),
    "i - 16 * (i % 2) + 16": ROWS - 16 * (ROWS % 2) + 16,
    "((i as i32) + (i * 16) as i32 % 32) as usize": ROWS + ROWS * 16 % 32,
    "(i % 16 + 32) % 32": ROWS % 16,
}


@pytest.mark.parametrize("total", SUMS)
def test_a_sum_of_two_vectors_is_compared_for_each_element(total):
    body = f"let s = {total}; triton::store(y + all, triton::where(j[None, :] >= s[:, None], 7i32, 9i32));"
    assert torch.equal(result(body), torch.where(SUMS[total][:, None] <= COLUMNS, 7, 9).flatten())


def test_a_remainder_of_a_remainder_is_compared_for_each_element_in_tile_code():
    f = tgc.compile("""pub fn f<M, N>(y: &mut DenseTensor<[M, N], i32>) {
        par for (m, n) in (tiles(M, size = 32), tiles(N, size = 64)) { y[m, n] = (n >= (m % 16 + 32) % 32) as i32; }
    }""").f
    with on_ptx("sm_90"), forced(Preference()):
        f(y := torch.zeros(32, 64, dtype=torch.int32, device=DEVICE))
    assert torch.equal(y.cpu().bool(), ROWS[:, None] % 16 <= COLUMNS)


@pytest.mark.parametrize("rows", ["x + (i + i * 16)", "x + i + i * 16", "x + i * 16 + i"])
def test_a_sum_of_two_vectors_is_not_taken_for_aligned(rows):
    body = f"let rows = {rows}; triton::store(y + all, triton::load(rows[:, None] + j[None, :]));"
    assert torch.equal(result(body), (17 * ROWS[:, None] + COLUMNS).flatten())


@pytest.mark.parametrize("rows", ["x + (i / 4 * p + i % 4 * q)", "x + i / 4 * p + i % 4 * q"])
def test_a_sum_of_aligned_vectors_keeps_its_vector_loads(rows):
    body = f"let rows = {rows}; triton::store(y + all, triton::load(rows[:, None] + j[None, :]));"
    assert widths_of_loads(body, 512, 64) == {"v4.b32"}


@pytest.mark.parametrize("op", "/%")
@pytest.mark.parametrize(
    "moved",
    [
        "p + n",
        "n + triton::load(x + 1) as usize * p",
        "(n as i32 + p as i32) as usize",
        "{ let mut m = n; for turn in 0..q / 16 { m += p; } m }",
    ],
)
def test_a_count_below_zero_is_divided_for_each_element(moved, op):
    body = f"""let n = triton::arange(0, 2048); let v = ({moved}) {op} q;
        triton::store(y + n, triton::load(x + 64 + v) - 64 + (v * 3) as i32);"""
    n = torch.arange(-1024, 1024)
    assert torch.equal(result(body, -1024, 16), 4 * (n.div(16, rounding_mode="trunc") if op == "/" else n.fmod(16)))


def test_a_remainder_keeps_its_vector_loads_unless_the_launch_finds_it_negative():
    body = "let n = triton::arange(0, 2048); triton::store(y + n, triton::load(x + 64 + (n + p - 32) % q));"
    assert widths_of_loads(body, 32, 64) == {"v4.b32"}
    assert widths_of_loads(body, 16, 64) == {"b32"}


@pytest.mark.parametrize(
    "column",
    [
        "tile % (8 * q) / min(p - tile / (8 * q) * 8, 8)",
        "triton::swizzle2d(tile / q, tile % q, p, q, 8).1",
    ],
)
def test_a_grouped_order_of_tiles_is_known_not_to_be_negative(column):
    body = f"""for tile in range(triton::program_id(0), p * q, 132) {{
        let n = triton::arange(0, 2048);
        triton::store(y + n, triton::load(x + ({column} * 2048 + n) % (q * 16)));
    }}"""
    assert widths_of_loads(body, 16, 16) == {"v4.b32"}


def test_swizzle2d_goes_down_each_group_of_rows():
    body = """for i in 0..p { for j in 0..q {
        let (row, column) = triton::swizzle2d(i, j, p, q, 2);
        triton::store(y + row * q + column, (i * q + j) as i32);
    } }"""
    assert result(body, 3, 4)[:12].tolist() == [0, 2, 4, 6, 1, 3, 5, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("carried", "turn", "read"),
    [
        ("o", "v = v.T;", "triton::load(x + v)"),
        ("x + o", "let w = triton::trans(v); v = w;", "triton::load(v)"),
        ("o < 70", "if turn < p { v = v.T; }", "triton::where(v, 1, triton::load(x + o) / 8192)"),
    ],
)
def test_a_loop_may_transpose_the_block_that_it_carries(carried, turn, read):
    body = f"""let o = i[:, None] * 32 + i[None, :];
        let (mut v, mut total) = ({carried}, triton::zeros((32, 32), dtype = i32));
        for turn in 0..p {{ {turn} total += {read}; }}
        triton::store(y + o, total);"""
    o = torch.arange(1024).view(32, 32)
    v = (o < 70).long() if "<" in carried else o
    assert torch.equal(result(body, 3)[:1024], (2 * v.T + v).flatten())
    kernel(body)(X, y := torch.zeros(2048, dtype=torch.int32), 3, 0)
    assert torch.equal(y[:1024].long(), (2 * v.T + v).flatten())
