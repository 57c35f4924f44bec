"""No rewrite and no launch check takes code out from under the condition that makes it right."""

import re

import pytest
import torch

import tgc
from tests.kernels.compiling import compiled, meta, searches
from tests.kernels.support import DEVICE, program
from tgc.runtime.schedules.preference import Preference, forced

guarded = program("guarded")


def ones(*shape):
    return torch.ones(shape, device=DEVICE)


def strategies(function, *args):
    return {config.strategy for search in searches("sm_90", function, *args) for config in search.candidates()}


def test_an_atomic_stays_under_the_test_of_its_index():
    y = ones(8)
    with forced(Preference(strategy="gather")):
        guarded.leading_column_sums(ones(5, 8), y[:3])
    assert y.tolist() == [6] * 3 + [1] * 5


def test_an_atomic_whose_index_always_fits_is_still_gathered():
    x, y = meta(4096, 8, dtype=torch.float32), meta(8, dtype=torch.float32)
    assert "gather" in strategies(guarded.positive_column_sums, x, y)
    assert "gather" not in strategies(guarded.leading_column_sums, x, y)


@pytest.mark.parametrize(("parts", "size", "total"), [(0, 0, 0), (2, -1, 3), (0, 4, 6)])
def test_a_loop_that_is_not_reached_needs_no_extent_and_no_size(parts, size, total):
    y = ones(1)
    guarded.shares(ones(6), y, parts, size)
    assert y.item() == total


def test_a_launch_check_stays_under_a_condition_of_the_host():
    y = ones(1)
    guarded.fourth_if_any(2 * ones(2), y, False)
    assert y.item() == 1
    with pytest.raises(tgc.LaunchError, match="N >= 4"):
        guarded.fourth_if_any(ones(2), y, True)


@pytest.mark.parametrize(("columns", "want"), [(0, [7, 7, 7]), (1, [1, 1, 7])])
def test_a_read_may_stray_from_an_empty_pack(columns, want):
    y = ones(3)
    guarded.flattened(ones(2, columns), y)
    assert y.tolist() == want


def test_break_ends_a_loop():
    x, y = torch.tensor([7, 33], device=DEVICE), torch.zeros(2, 2, dtype=torch.int64, device=DEVICE)
    guarded.first_multiples(x, y)
    assert y.tolist() == [[105, 98], [132, 99]]
    assert compiled("sm_90", guarded.first_multiples, x.to("meta"), y.to("meta"))


def test_peeling_does_not_take_a_slice_ahead_of_its_condition():
    y = ones(20, 4)
    guarded.masked_product(ones(20, 4), torch.zeros(4, dtype=torch.int64, device=DEVICE), y, -1)
    assert (y == 20).all()


def test_no_tail_past_the_end_is_asked_where_it_starts():
    y = ones(70, 70)
    with forced(Preference(strategy="jam", tile=32)):
        guarded.product_that_asks(ones(70, 70), y)
    assert (y == 70).all()


def test_a_loop_may_swap_shared_borrows():
    y = ones(3)
    guarded.alternating(10 * ones(3), 100 * ones(3), y)
    assert (y == 121).all()


@pytest.mark.parametrize(
    ("opening", "p"),
    [
        ('assert!(p + 1 <= N, "too long"); if true', 2**63 - 1),
        ("if p * p <= N && p >= 1", 2**32),
        ("let q = p * 4; if q <= N", 2**62),
        ("let q = p * 8 / 8; if q <= N", 2**61),
        ("if p >= 0 && p * 8 < N * 8", 2**61),
    ],
)
def test_a_condition_that_wraps_proves_no_bound(opening, p):
    f = tgc.compile(f"""pub fn f<N>(y: &mut DenseTensor<[N], f32>, p: usize) {{
        {opening} {{ par for n in tiles(min(p, 7)) {{ y[n] = 1.0; }} }}
    }}""").f
    y = torch.zeros(8, device=DEVICE)
    with pytest.raises(tgc.LaunchError, match="must fit 64 bits"):
        f(y[:4], p)
    f(y[:4], 1)
    assert y.tolist() == [1] + [0] * 7


def test_a_condition_that_proves_nothing_may_wrap():
    f = tgc.compile("pub fn f(p: usize) -> usize { if p * 4 < 0 { 1 } else { 2 } }").f
    assert f(2**61) == 1


@pytest.mark.parametrize(
    "body",
    [
        "if p >= 0 && N >= 1 { par for n in 0..1 { y[min(p * 4, N - 1)] = 1.0; } }",
        "if p >= 0 && N >= 3 { par for n in 0..1 { for i in 3 * p + 3 * p..N { y[i] = 1.0; break; } } }",
    ],
)
def test_an_index_that_wraps_is_checked(body):
    f = tgc.compile(f"pub fn f<N>(y: &mut DenseTensor<[N], f32>, p: usize) {{ {body} }}").f
    y = torch.zeros(8, device=DEVICE)
    with pytest.raises(IndexError, match="dimension 0 of `y`"):
        f(y, 2**61)
        tgc.check_indices()
    assert not y.any()


def test_a_condition_that_wraps_makes_no_index_before_the_first_launch():
    f = tgc.compile("""pub fn f<N>(y: &mut DenseTensor<[N], f32>, p: usize) {
        if p >= 0 && p * 8 < N { let i: Index<N> = p; par for n in 0..1 { y[i] = 2.0; } }
    }""").f
    with pytest.raises(tgc.LaunchError, match="must fit 64 bits"):
        f(ones(5), 2**61)


HELPERS = """fn get<N>(x: &DenseTensor<[N], f32>, i: Index<N>) -> f32 { x[i] }
fn near<N>(x: &DenseTensor<[N], f32>, p: usize) -> f32 { if p >= 0 && p * 4 < N { get(x, p) } else { 0.0 } }
fn found<N>(x: &DenseTensor<[N], f32>, p: usize) -> f32 {
    if p >= 0 && p * 4 < N { let i: Index<N> = p; return x[i]; }
    0.0
}
fn eight<N>(x: &DenseTensor<[N], f32>, p: usize) -> f32 {
    if p >= 2 && p * 4 <= N { let d = whole(8); x[d].max(d) } else { 1.0 }
}"""


@pytest.mark.parametrize("value", ["near(x, P)", "found(x, P)", "eight(x, P)"])
@pytest.mark.parametrize(
    ("p", "error", "message"),
    [("at[] as usize", IndexError, "dimension 0 of `x`"), ("p", tgc.LaunchError, "must fit 64 bits")],
)
def test_a_helper_does_not_trust_a_condition_that_wraps(value, p, error, message):
    f = tgc.compile(f"""{HELPERS}
    pub fn f<N>(x: &DenseTensor<[N], f32>, at: &DenseTensor<[], i64>, p: usize) -> DenseTensor<[], f32> {{
        let mut y = empty::<f32>([]);
        par for once in 0..1 {{ y[] = {value.replace("P", p)}; }}
        y
    }}""").f
    x, small, huge = ones(5), *torch.tensor([1, 2**62], device=DEVICE)
    with pytest.raises(error, match=message):
        # A GPU reports a stray index at the next call.
        f(x, huge, 2**62).item()
        f(x, small, 1)
    assert f(x, small, 1).item() == 1


@pytest.mark.parametrize(
    ("opening", "index"),
    [
        ("if p >= 0", "p * 3 % 3"),
        ("let q = p * 3 / 3; if p >= 0", "q - p"),
        ("for i in 0..N", "i * 6364136223846793005 % N"),
        ("for i in 0..N", "i * 3000000019 * i * 3000000019 % N"),
    ],
)
def test_a_read_whose_index_wraps_before_a_division_may_stray(opening, index):
    module = tgc.compile(f"""pub fn f<N>(x: &DenseTensor<[N], f32>, y: &mut DenseTensor<[], f32>, p: usize)
        where N >= 1 {{ {opening} {{ par for once in 0..1 {{ y[] += x.get([{index}], 0.0); }} }} }}""")
    wide, y = torch.full((30,), torch.nan, device=DEVICE), torch.zeros((), device=DEVICE)
    module.f(wide[10:20].fill_(1), y, 2**62 + 1)
    assert y.isfinite()


def test_a_launch_check_after_a_jump_stays_under_its_condition():
    f = tgc.compile("""fn fourth<N>(x: &DenseTensor<[N], f32>) -> f32 where N >= 4 { x[3] }
    pub fn f<N>(x: &DenseTensor<[N], f32>, y: &mut DenseTensor<[], f32>, least: usize) {
        par for once in 0..1 {
            if N < least { continue; }
            y[] = fourth(x);
        }
    }""").f
    y = torch.zeros((), device=DEVICE)
    f(ones(2), y, 3)
    assert y.item() == 0
    with pytest.raises(tgc.LaunchError, match="N >= 4"):
        f(ones(3), y, 3)


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("let z = y[n]; y[n] = if z != 0 { 500 / z } else { 777 };", [777, 500, 250]),
        ("y[n] = if n != 0 { cdiv(N, n) as i32 } else { 777 };", [777, 3, 2]),
        ("let mut z = y[n]; z = 0; y[n] = if z != 0 { 50 % z } else { 777 };", [777] * 3),
    ],
)
def test_a_division_does_not_remove_the_test_of_its_divisor(body, want):
    f = tgc.compile(f"pub fn f<N>(y: &mut DenseTensor<[N], i32>) {{ par for n in tiles(N) {{ {body} }} }}").f
    y = torch.arange(3, dtype=torch.int32, device=DEVICE)
    f(y)
    assert y.tolist() == want
    [kernel] = compiled("sm_90", f, y.to("meta"))
    assert re.search(r"\b777;|\b777,", kernel.asm["ptx"])


@pytest.mark.parametrize("test", ["sigmoid(a) > 0.9", "{ let b = a * 2.0; b > 0.9 }"])
def test_no_launch_check_rests_on_how_a_float_rounds(test):
    f = tgc.compile(f"""fn fill<N, K>(y: &mut DenseTensor<[N], f32>, k: Axis<K>) where K <= N {{ y[k] = 2.0; }}
    pub fn f<N, K>(y: &mut DenseTensor<[N], f32>, x: &DenseTensor<[K], f32>, a: f32) {{
        par for k in tiles(K) {{ if {test} {{ fill(y, k); }} }}
    }}""").f
    with pytest.raises(tgc.LaunchError, match="K <= N"):
        f(ones(2), ones(6), 0.1)


def test_a_dimension_that_is_passed_on_must_not_wrap():
    f = tgc.compile("""fn mark(y: &mut DenseTensor<[3], f32>, p: usize) where p >= 0 { y[p % 3] = 2.0; }
    pub fn f(y: &mut DenseTensor<[3], f32>, q: usize) { par for once in 0..1 { mark(y, q * 4); } }""").f
    y = ones(3)
    f(y, 1)
    assert y.tolist() == [1, 2, 1]
    with pytest.raises(tgc.LaunchError, match="must fit 64 bits"):
        f(y, 2**61)


@pytest.mark.parametrize(("option", "want"), [("None", 1), ("Some((4.0, 5.0))", 5)])
def test_a_field_of_an_option_in_a_tuple_is_read_only_if_it_is_there(option, want):
    f = tgc.compile(f"""fn g<N>(y: &mut DenseTensor<[N], f32>, t: (Option<(f32, f32)>, f32)) {{
        par for n in tiles(N) {{ if let Some(p) = t.0 {{ y[n] = p.1; }} }}
    }}
    pub fn f<N>(y: &mut DenseTensor<[N], f32>) {{ g(y, ({option}, 3.0)); }}""").f
    y = ones(1)
    f(y)
    assert y.item() == want
