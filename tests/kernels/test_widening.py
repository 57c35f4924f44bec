"""A partial integer sum that is cast to a wider type is exact, whatever the tile size."""

import pytest
import torch

import tgc
from tests.checker.support import check_text
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE
from tgc.dsl.ir.validate import validate_flat
from tgc.runtime.schedules.preference import Preference, forced

SOURCE = """
fn total<T: BOUND, axis n>(v: Tile<[n], T>) -> T::Acc {
    v.sum(n)
}

pub fn f<T: BOUND, M, N>(
    x: &DenseTensor<[M, N], IN>, like: &DenseTensor<[M, N], T>, c: IN, y: &mut DenseTensor<[2], OUT>
) {
    BODY
}
"""
ROWS, COLUMNS = 3, 70
DTYPES = {"i32": torch.int32, "u32": torch.uint32, "i64": torch.int64, "u64": torch.uint64, "u16": torch.uint16}
DTYPES |= {"f32": torch.float32, "f64": torch.float64}


def results(body, given, result, x, bound="Int"):
    """What `body` leaves in `y`, under each of several schedules."""
    source = SOURCE.replace("BODY", body).replace("IN", given).replace("OUT", result).replace("BOUND", bound)
    validate_flat(check_text(source).program)
    f, x, found = tgc.compile(source).f, x.to(DEVICE), set()
    for wish in Preference(tile=4), Preference(tile=128), Preference("split", 16), Preference("gather", 16):
        y = torch.zeros(2, dtype=DTYPES[result]).to(DEVICE)
        with forced(wish):
            f(x, x, 5, y)
        found.add(tuple(y.tolist()))
    return found


def large(dtype):
    """Rows of numbers near the largest, whose sums are exact in f64."""
    step = 2 ** (8 * dtype.itemsize - 8)
    rows = [[(127 - 40 * row - column % 7) * step for column in range(COLUMNS)] for row in range(ROWS)]
    return torch.tensor(rows, dtype=dtype), [sum(row) for row in rows]


def each_tile(statements):
    return f"par for n in tiles(N) {{ {statements} }}"


FORMS = {
    "plain": (each_tile("y[0].atomic_add(x[0, n].sum(n) as OUT);"), lambda s: s[0]),
    "lets": (each_tile("let a = x[0, n].sum(n); let b = a + a; y[0].atomic_add(b as OUT);"), lambda s: 2 * s[0]),
    "helper": (each_tile("y[0].atomic_add(total(x[0, n]) as OUT);"), lambda s: s[0]),
    "difference": (each_tile("y[0].atomic_add((x[2, n].sum(n) - x[0, n].sum(n)) as OUT);"), lambda s: s[2] - s[0]),
    "factor": (each_tile("y[0].atomic_add((c * x[0, n].sum(n) * 3) as OUT);"), lambda s: 15 * s[0]),
    "choice": (
        each_tile("let a = x[1, n].sum(n); y[0].atomic_add((if c > 1 { a } else { 0 }) as OUT);"),
        lambda s: s[1],
    ),
    "branch": (
        each_tile("let a = if c < 1 { x[0, n].sum(n) } else { x[1, n].sum(n) }; y[0].atomic_add(a as OUT);"),
        lambda s: s[1],
    ),
    "two axes": ("par for (m, n) in tiles(M, N) { y[0].atomic_add(x[m, n].sum(m).sum(n) as OUT); }", sum),
    "counted loop": (
        each_tile("let mut a: IN = 0; for i in 0..M { a += x[i, n].sum(n); } y[0].atomic_add(a as OUT);"),
        sum,
    ),
    "free loop": (
        each_tile("let mut a: IN = 0; for m in tiles(M) { a += x[m, n].sum(n).sum(m); } y[0].atomic_add(a as OUT);"),
        sum,
    ),
    "subdivided": (
        each_tile("let mut a: IN = 0; for i in tiles(n) { a += x[0, i].sum(i); } y[0].atomic_add(a as OUT);"),
        lambda s: s[0],
    ),
    "update": (
        "par for _ in 0..1 { let mut a: OUT = 0; for n in tiles(N) { a += x[0, n].sum(n) as OUT; } y[0] = a; }",
        lambda s: s[0],
    ),
}


@pytest.mark.parametrize(("given", "result"), [("i32", "i64"), ("u32", "i64"), ("i32", "f64"), ("u64", "f64")])
@pytest.mark.parametrize("form", FORMS)
def test_a_widened_sum_is_exact(form, given, result):
    body, want = FORMS[form]
    x, sums = large(DTYPES[given])
    assert results(body, given, result, x) == {(want(sums), 0)}


@pytest.mark.parametrize(("dtype", "result"), [("u16", "i64"), ("i32", "i64"), ("u32", "i64"), ("i64", "f64")])
def test_generic_terms(dtype, result):
    x, sums = large(DTYPES[dtype])
    assert results(each_tile("y[0].atomic_add(total(like[0, n]) as OUT);"), dtype, result, x) == {(sums[0], 0)}


def test_terms_that_may_be_floats():
    body = each_tile("y[0].atomic_add(like[0, n].sum(n) as f64);")
    x, sums = large(torch.int32)
    assert results(body, "i32", "f64", x, "Float | Int") == {(sums[0], 0)}
    assert results(body, "f32", "f64", torch.full_like(x, 0.25, dtype=torch.float32), "Float | Int") == {(17.5, 0)}


def test_casts_on_the_way_do_not_wrap():
    x, sums = large(torch.int32)
    body = each_tile("y[0].atomic_add(-x[0, n].sum(n) as u32 as i64 as f64);")
    assert results(body, "i32", "f64", x) == {(-sums[0], 0)}


def wrapped(number):
    return (number + 2**31) % 2**32 - 2**31


def test_a_variable_is_both_widened_and_merged_in_its_own_type():
    body = """par for _ in 0..1 {
        let (mut narrow, mut wide) = (0i32, 0i64);
        for n in tiles(N) {
            let mut a = 0i32;
            for i in 0..M { a = (a + x[i, n].sum(n)) * c; }
            narrow += a;
            wide += a as i64;
        }
        y[0] = wide;
        y[1] = narrow as i64;
    }"""
    x, (a, b, c) = large(torch.int32)
    want = 125 * a + 25 * b + 5 * c
    assert results(body, "i32", "i64", x) == {(want, wrapped(want))}


def test_a_complete_sum_wraps_as_all_arithmetic_does():
    x, sums = large(torch.int32)
    body = "par for m in tiles(M) { let n = whole(N); y[0].atomic_add(x[m, n].sum(n).sum(m) as i64); }"
    assert results(body, "i32", "i64", x) == {(sum(map(wrapped, sums)), 0)}


@pytest.mark.parametrize(
    ("statements", "want"),
    [
        ("last = (x[0, n].cumsum(n) as i64 + wide).at(n, n.end() - 1); wide += x[0, n].sum(n) as i64;", int),
        (
            "let s = x[0, n].cumsum(n) + narrow; let e = n.end() - 1; narrow = s.at(n, e); last = (s as i64).at(n, e);",
            wrapped,
        ),
        ("let mut s = x[0, n].sum(n); s = (s as i64 * 2 / 2) as i32; narrow += s; last = narrow as i64;", wrapped),
    ],
)
def test_a_promised_loop(statements, want):
    body = f"""par for _ in 0..1 {{
        let (mut narrow, mut wide, mut last) = (0i32, 0i64, 0i64);
        #[any_tile_size]
        for n in tiles(N) {{ {statements} }}
        y[0] = last;
    }}"""
    x, sums = large(torch.int32)
    assert results(body, "i32", "i64", x) == {(want(sums[0]), 0)}


PRODUCT = """
pub fn f<M, K, N>(a: &DenseTensor<[M, K], i8>, b: &DenseTensor<[K, N], i8>, y: &mut DenseTensor<[M, N], f32>) {
    par for (m, n, k) in tiles(M, N, K) {
        let p = dot(a[m, k], b[k, n]);
        y[m, n].atomic_add(VALUE as f32);
    }
}"""


def test_a_scaled_product():
    a, y = torch.full((16, 128), -128, dtype=torch.int8, device=DEVICE), torch.zeros(16, 16, device=DEVICE)
    tgc.compile(PRODUCT.replace("VALUE", "(p * 65536)")).f(a, a.T, y)
    assert (y == 2.0**37).all()


def test_what_cannot_wrap_is_not_widened():
    f = tgc.compile(PRODUCT.replace("VALUE", "(p - a[m, k].sum(k))")).f
    a = meta(256, 256, dtype=torch.int8)
    [kernel] = compiled("sm_90", f, a, a.T, meta(256, 256, dtype=torch.float32))
    assert "mma" in kernel.asm["ptx"]
    assert "cvt.rn.f32.s32" in kernel.asm["ptx"] and "cvt.rn.f32.s64" not in kernel.asm["ptx"]


def test_a_cast_that_may_narrow_is_refused_with_help():
    source = """pub fn f<T: Int, N>(x: &DenseTensor<[N], T>, y: &mut DenseTensor<[], i32>) {
        par for n in tiles(N) { y[].atomic_add(x[n].sum(n) as i32); }
    }"""
    with pytest.raises(tgc.CompileError, match=r"help: widen the terms, as in `\(x\[n\] as i64\).sum\(n\)`"):
        tgc.compile(source)
