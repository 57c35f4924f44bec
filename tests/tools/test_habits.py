"""A habit from Python or Triton, or a slip of the finger, gets one error that gives the tg spelling."""

import pytest

from tgc._files import Files
from tgc._pipeline import check
from tgc.grammar import Source

TILES = "pub fn f<N>(x: &mut DenseTensor<[N], f32>, scale: f32) {{ par for n in tiles(N) {{\n{}\n}} }}".format
POINTERS = "#[jit] pub fn f(x: &mut DenseTensor<DynamicShape, f32>) {{ let i = triton::arange(0, 8);\n{}\n}}".format


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("def f(x):\n    return x\n", "`fn name("),
        ("fn f(BLOCK: tl.constexpr) {}", "`const BLOCK: usize`"),
        (TILES("# A comment."), "`//`"),
        (TILES("let half = N // 2;"), "`/` divides"),
        (TILES("let v = tl.load(x + n);"), "`x[m, n]`"),
        (TILES("v = x[n];"), "`let v = ..`"),
        (TILES("for i in range(N) {}"), "`0..n`"),
        (TILES("x[n] = relu(x[n]);"), "`max(x, 0.0)`"),
        (TILES("x[n] = where(n > 0, 1.0, 0.0);"), "`if condition"),
        (TILES("for i in tiles(N, 64) {}"), "`tiles(N, size = 64)`"),
        (TILES("for i in 0..n {}"), "`n.end()`"),
        (TILES("let d = whole(N); let p = n > 0 && x[n - 1] > x[d].max(d);"), "compute after"),
        (TILES("let f = lambda v: v;"), "`|x, y| x + y`"),
        (TILES("let f = move |v| v;"), "drop `move`"),
        ("fn g(f: impl Fn(f32, f32) -> f32) {}\n" + TILES("g(move |a, b| a);"), "drop `move`"),
        ("fn g<F: Fn(f32) -> f32>(f: F) {}", "`f: impl Fn(f32) -> f32`"),
        ("fn g(f: fn(f32) -> f32) {}", "`f: impl Fn(f32) -> f32`"),
        ("fn g(f: &impl Fn(f32) -> f32) {}", "`f: impl Fn(f32) -> f32`"),
        ("fn slow(v: f32) -> f32 { for _ in 0..2 {} v }\n" + TILES("x[n] = slow(x[n]);"), "no loop"),
        ("use std::f32::consts::PI;", "no `std`"),
        ("#[jit] pub fn k() {}\npub fn f() { k[(1,)](); }", "`#[grid("),
        (POINTERS("let v = triton::program_id(0).to(i64) * i;"), "as usize`"),
        (POINTERS('let v = triton::load(x).to(f16, fp_downcast_rounding = "rtz");'), "nearest even"),
        (TILES("x[n] = scael;"), "`scale`?"),
        (POINTERS("let v = tl.load(x + i);"), "write `triton::load`"),
        (POINTERS("let v = tl::load(x + i);"), "write `triton::load`"),
        (POINTERS("let v = i.to(tl.float32);"), "write `triton::float32`"),
        (POINTERS("let v = triton::laod(x + i);"), "`load`?"),
    ],
)
def test_the_advice(text, advice):
    (error,) = check(Source("habit.tg", text), Files()).diagnostics
    assert advice in error.help


@pytest.mark.parametrize(
    ("statement", "warns"),
    [
        ("let c = (a // b\n);", True),
        ("let c = ((a // b\n));", True),
        ("let c = ((a) // b\n);", True),
        ("let c = 2 * (a + 1 // b\n) + 1;", True),
        ("let c = (a as i64 // 2\n);", True),
        ("let c = max(a, (min(a, b) // b\n));", True),
        ("let c = (a, b // 2\n);", True),
        ("let c: &DenseTensor<[N // 2\n], f32> = x;", True),
        ("let c: &DenseTensor<[(N // 2\n)], f32> = x;", True),
        ("let c = (a // the first\n);", False),
        ("let c = ( // b\na);", False),
        ("let c = (a\n// b\n);", False),
        ("let c = ((a, b, // b\n));", False),
        ("let c = (max(a, b, // b\n));", False),
        ("let c = (true // b\n);", False),
    ],
)
def test_a_comment_that_was_meant_to_divide_in_brackets(statement, warns):
    text = f"fn f<N>(x: &DenseTensor<[N], f32>, a: i32, b: i32) {{\n{statement}\n}}"
    found = check(Source("habit.tg", text), Files()).diagnostics
    assert [(each.code, each.span.text) for each in found] == [("python-syntax", "//")] * warns
