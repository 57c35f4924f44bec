"""Forms that follow from the rules of the language, but that few programs use."""

import pytest
import torch

import tgc
from tests.kernels.support import DEVICE

VISITS = """
pub fn on_host(a: {T}, b: {T}, n: usize) -> i64 {{
    let mut code = 0;
    for i in {over} {{ code = code * 31 + i as i64 + 1; }}
    code
}}

pub fn in_kernel(a: {T}, b: {T}, n: usize) -> DenseTensor<[1], i64> {{
    let mut y = empty::<i64>([1]);
    par for at in 0..1 {{
        let mut code = 0;
        for i in {over} {{ code = code * 31 + i as i64 + 1; }}
        y[at] = code;
    }}
    y
}}

pub fn in_parallel(a: {T}, b: {T}, n: usize) -> DenseTensor<[], i64> {{
    let mut y = zeros::<i64>([]);
    par for i in {over} {{ y[].atomic_add(i as i64 + 1); }}
    y
}}

#[jit]
#[grid(1)]
pub fn with_pointers(y: &mut DenseTensor<DynamicShape, i64>, a: {T}, b: {T}, n: usize) {{
    let mut code: i64 = 0;
    for i in {over} {{ code = code * 31 + i as i64 + 1; }}
    triton::store(y, code);
}}
"""
ORDERS = {
    "(a..b).rev().step_by(n)": lambda a, b, n: range(a, b)[::-n],
    "(a + 0..=b + 0).rev().step_by(n)": lambda a, b, n: range(a, b + 1)[::-n],
    "(a..b).step_by(n).rev()": lambda a, b, n: range(a, b, n)[::-1],
    "(a..=b).rev().step_by(n).rev()": lambda a, b, n: range(a, b + 1)[::-n][::-1],
}
BOUNDS = {
    "usize": [(0, 10, 3), (2, 11, 4), (5, 5, 2), (9, 2, 3), (3, 4, 7)],
    "i8": [(-128, 127, 100), (127, -128, 3), (-5, 3, 200)],
    "i64": [(-(2**62) - 5, 2**62 + 1, 2**62 - 1), (7, -7, 5)],
}


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


@pytest.mark.parametrize("type", BOUNDS)
@pytest.mark.parametrize("over", ORDERS)
def test_rev_and_step_by_combine_as_in_rust(over, type):
    module = tgc.compile(VISITS.format(T=type, over=over))
    for bounds in BOUNDS[type]:
        visited, code = ORDERS[over](*bounds), 0
        for i in visited:
            code = wrapped(code * 31 + i + 1)
        with DEVICE:
            module.with_pointers(y := torch.zeros(1, dtype=torch.int64), *bounds)
            assert (module.on_host(*bounds), module.in_kernel(*bounds).item(), y.item()) == (code, code, code)
            assert module.in_parallel(*bounds).item() == wrapped(sum(visited) + len(visited))


def test_a_tuple_may_hold_axes_beside_values():
    f = tgc.compile("""
        pub fn f<M, N>(x: &DenseTensor<[M, N], f32>) -> DenseTensor<[M], f32> {
            let mut y = empty::<f32>([M]);
            par for m in tiles(M) {
                let (one, (N, n), mut count) = (1.0, (2.0, whole(N)), 0);
                count += 1 as i32;
                y[m] = (x[m, n] + one).sum(n) * N + count as f32;
            }
            y
        }
    """).f
    assert f(torch.ones(2, 3, device=DEVICE)).tolist() == [13, 13]


VIEWS = """
pub fn f<N>(x: &DenseTensor<[N, N], f32>) -> DenseTensor<[N, N], f32> {{
    let owned = full([N, N], 2.0);
    let mut y = owned.t().contiguous();
    {}
    y
}}
"""


@pytest.mark.parametrize("middle", ["", "if N > 1 { y = owned.t(); }", "for i in 0..N { let z = y.t(); }"])
def test_a_mut_view_of_an_owned_tensor_may_be_returned(middle):
    assert tgc.compile(VIEWS.format(middle)).f(torch.ones(2, 2, device=DEVICE)).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(
    "middle",
    [
        "if N > 1 { y = x.t(); }",
        "y = owned.narrow(0, 0, 1).expand([N, N]);",
        "let mut z = owned.t(); for i in 0..2 { y = z; z = x.t(); }",
        "for i in 0..2 { if i > 0 { return y.t(); } y = x.t(); } let y = owned;",
        "for i in 0..2 { let z = y.t(); if i > 0 { return z; } y = x.t(); } let y = owned;",
    ],
)
def test_but_not_if_it_may_be_a_view_of_something_else(middle):
    with pytest.raises(tgc.CompileError) as error:
        tgc.compile(VIEWS.format(middle))
    assert [each.code for each in error.value.diagnostics] == ["read-only"]


@pytest.mark.parametrize("value", ["dot(a[m, k], b[k, n])", "dot(a[m, k].rename(k, j), b[j, n])"])
def test_a_dot_under_a_tile_condition_breaks_the_rule_on_arms(value):
    with pytest.raises(tgc.CompileError, match="before the `if`") as error:
        tgc.compile(f"""
            pub fn f<N>(a: &DenseTensor<[N, N], f32>, b: &DenseTensor<[N, N], f32>, c: &mut DenseTensor<[N, N], f32>) {{
                par for (m, n) in tiles(N, N) {{
                    let k = whole(N);
                    let j = k.twin();
                    c[m, n] = if n <= m {{ {value} }} else {{ 0.0 }};
                }}
            }}
        """)
    assert [each.code for each in error.value.diagnostics] == ["guarded-arm"]
