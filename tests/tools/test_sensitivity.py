"""What `tgc.testing` can see: faults that need certain values or sizes, and right kernels that only look wrong."""

import pytest
import torch
import torch.nn.functional as F

import tgc
from tgc.testing import check, compare


def each(value, x="f32", y="f32", more=""):
    """A function that gives `value` for each position `n` of `x`."""
    return tgc.compile(f"""
        pub fn f<N>(x: &DenseTensor<[N], {x}>, {more}) -> DenseTensor<[N], {y}> {{
            let mut y = empty::<{y}>([N]);
            par for n in tiles(N) {{ y[n] = {value}; }}
            y
        }}""").f


def rows(body, shape="[M]", y="f32"):
    return tgc.compile(f"""
        pub fn f<M, N>(x: &DenseTensor<[M, N], f32>) -> DenseTensor<{shape}, {y}> {{
            let mut y = empty::<{y}>({shape});
            {body}
            y
        }}""").f


def failure(function, against):
    with pytest.raises(AssertionError) as caught:
        check(function, against, device="cpu")
    return str(caught.value)


COARSE = "g: &DenseTensor<[N], bf16>"


@pytest.mark.parametrize(
    ("value", "against"),
    [
        ("x[n] + 0.001 * g[n] as f32", lambda x, g: x - 0.001 * g.float()),
        ("x[n] * 1.001", lambda x, g: x),
        ("x[n] * g[n] as f32 * 1.05", lambda x, g: x * g),
    ],
)
def test_a_coarse_argument_excuses_only_its_own_rounding(value, against):
    assert "should be" in failure(each(value, more=COARSE), against)


@pytest.mark.parametrize("name", ["exp", "sigmoid"])
@pytest.mark.parametrize("g", [0.003, 1.3, 6.0])
def test_a_reference_may_compute_in_a_coarse_argument_s_type(name, g):
    arguments = {"x": torch.linspace(1, 2, 40), "g": torch.full((40,), g, dtype=torch.bfloat16)}
    compare(each(f"x[n] * {name}(g[n] as f32)", more=COARSE), arguments, lambda x, g: x * getattr(g, name)())


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("x", [-4.0, -5.0, -5.5, -6.5])
def test_a_whole_result_may_cancel_against_a_constant(x, count):
    gelu = each("0.5 * x[n] * (1.0 + erf(x[n] * 0.70710678))")
    arguments = {"x": torch.linspace(x, x - 0.1, count)}
    compare(gelu, arguments, lambda x: (0.5 * x.double() * torch.erfc(-x.double() * 0.5**0.5)).float())
    with pytest.raises(AssertionError):
        compare(gelu, arguments, lambda x: F.gelu(x) + 1e-3)


def test_a_counted_loop_is_taken_far():
    grid = rows("par for (i, n) in (0..M, tiles(N)) { y[i, n] = x[i % 16, n]; }", "[M, N]")
    assert "M=17, N=1\n" in failure(grid, torch.clone)
    inner = rows("""par for m in tiles(M) {
        let mut total = zeros::<f32>([m]);
        for j in 0..N { if j < 64 { total += x[m, j]; } }
        y[m] = total;
    }""")
    assert "M=1, N=65\n" in failure(inner, lambda x: x.sum(1))


def test_sizes_pass_one_and_two_fixed_tiles():
    scan = rows("par for (m, n) in (tiles(M), tiles(N, size = 512)) { y[m, n] = x[m, n].cumsum(n); }", "[M, N]")
    assert "N=513" in failure(scan, lambda x: x.cumsum(1))
    copy = rows("par for (m, n) in (tiles(M), tiles(N, size = 512)) { y[m, n] = x[m, n % 1024]; }", "[M, N]")
    assert "N=1025" in failure(copy, torch.clone)


def test_sizes_pass_a_pointer_kernel_s_block():
    first = tgc.compile("""
        #[jit]
        #[grid(cdiv(N, 1024))]
        pub fn first<N>(y: &mut DenseTensor<[N], f32>) {
            let i = triton::arange(0, 1024);
            triton::store(y + i * y.stride(0), 0.0, mask = i < N);
        }""").first
    assert "N=1025" in failure(first, torch.zeros_like)


def test_large_values_are_drawn_and_the_script_repeats_them():
    softmax = rows(
        "par for m in tiles(M) { let n = whole(N); let e = exp(x[m, n]); y[m, n] = e / e.sum(n); }", "[M, N]"
    )
    assert "x=large" in failure(softmax, lambda x: x.softmax(1))
    assert "x=large" in failure(each("x[n] as i32 as i64", "i64", "i64"), torch.clone)
    message = failure(each("max(x[n], 0.0)"), F.relu6)
    with pytest.raises(AssertionError, match="but should be 6"):
        exec(message.partition("To repeat it:")[2], {})


def test_zeros_and_ties_are_drawn():
    assert "x=tied" in failure(each("x[n] >= 0.0", y="bool"), lambda x: x > 0)
    assert "x=tied" in failure(each("x[n] >= z[n]", y="bool", more="z: &DenseTensor<[N], f32>"), torch.gt)
    last = "let n = whole(N); let v = x[m, n]; y[m] = (if v == v.max(n) { n as i64 } else { -1 }).max(n);"
    assert "x=tied" in failure(rows(f"par for m in tiles(M) {{ {last} }}", y="i64"), lambda x: x.argmax(1))


def test_values_that_the_reference_cannot_take_are_no_failure():
    assert not check(each("x[n] / max(abs(x[n]), 1e-30)"), lambda x: x / x.abs(), device="cpu").skipped
    logistic = each("sigmoid(x[n] as f32) as f16", "f16", "f16")
    assert not check(logistic, lambda x: x.exp() / (1 + x.exp()), device="cpu").skipped
    hidden = each("min(x[n] as f32, 20.0) as f16", "f16", "f16")
    assert not check(hidden, lambda x: x.exp().log().clamp(-200, 20), device="cpu").skipped


def test_integers_that_steer_a_kernel_stay_small():
    def against(x):
        assert not x.numel() or x.abs().max() <= 8
        return x.clamp(min=0)

    counting = tgc.compile("""
        fn count(to: i64) -> i64 { let mut total: i64 = 0; for j in 0..to { total += 1; } total }
        pub fn f<N>(x: &DenseTensor<[N], i64>) -> DenseTensor<[N], i64> {
            let mut y = empty_like(x);
            par for n in 0..N { let own = x[n]; y[n] = count(own); }
            y
        }""").f
    assert not check(counting, against, device="cpu", examples=30).skipped


def test_a_result_that_is_all_nan_is_not_counted():
    with pytest.raises(ValueError, match="the results are all NaN"):
        check(each("log(x[n]) * sqrt(-x[n]) * 7.0"), lambda x: x.log() * (-x).sqrt(), device="cpu", examples=6)
    roots = rows("par for m in tiles(M) { let n = whole(N); y[m] = sqrt(x[m, n]).sum(n); }")
    with pytest.raises(AssertionError, match="x=positive"):
        check(roots, lambda x: 2 * x.sqrt().sum(1), dims={"N": 64}, device="cpu", examples=6)


def test_a_result_that_is_always_nan_beside_others_is_named():
    function = each("{ z[n] = 1.0; sqrt(-1.0 - abs(x[n])) }", more="z: &mut DenseTensor<[N], f32>")
    report = check(function, device="cpu", examples=6)
    assert report.calls and report.blank == ["the result"] and "the result is always NaN" in str(report)
