"""A closure leaves the flat code that its author would have written in its place."""

import pytest

from tests.checker.support import check_text, codes
from tgc.dsl import ir
from tgc.dsl.flatten import limits
from tgc.dsl.ir.show import show

KERNEL = "par for (m, n) in tiles(M, N) {{ y[m, n] = {}; }}"
PARAMS = "<T: Float, M, N>(x: &DenseTensor<[M, N], T>, y: &mut DenseTensor<[M, N], T>"


def kernel(text):
    program = check_text(text).program
    [entry] = (function for function in program.functions.values() if function.exported)
    calls = [program.functions[call.callee] for call in ir.find(entry.body, ir.Call)]
    [loop] = ir.find([function.body for function in (entry, *calls)], ir.ParFor)
    return show(loop)


@pytest.mark.parametrize(
    ("use", "closure", "in_place"),
    [
        ("keep(m, n)", "|m, n| n <= m", "n <= m"),
        ("keep(m, n)", "|_, n| n < window", "n < window"),
        ("n > 0 && keep(m, n)", "|m, n| m - n < window", "n > 0 && m - n < window"),
        ("n > 0 && keep(m, n)", "|_, _| true", "n > 0"),
        ("!keep(m, n) || n > 0", "|_, _| true", "n > 0"),
        ("{ let kept = keep(m, n); kept }", "|_, _| true", "true"),
    ],
)
def test_as_if_written_in_place(use, closure, in_place):
    choice = "if {} {{ x[m, n] }} else {{ -x[m, n] }}"
    skeleton = f"fn f{PARAMS}, keep: impl Fn(Index<M>, Index<N>) -> bool) {{ {KERNEL.format(choice.format(use))} }}"
    caller = f"pub fn g{PARAMS}, window: usize) {{ {{}} }}"
    by_closure = kernel(skeleton + caller.replace("{}", f"f(x, y, {closure});"))
    assert by_closure == kernel(caller.replace("{}", KERNEL.format(choice.format(in_place))))


def test_a_scan_reads_no_tensor():
    body = "let n = whole(N); y[m, n] = scan(x[m, n], n, |a, b| a + b + x[0, 0]);"
    text = f"pub fn g{PARAMS}) {{ par for m in 0..M {{ {body} }} }}"
    assert codes(check_text(text)) == ["bad-closure"]


@pytest.mark.parametrize("body", ["f{0}(f); f{0}(f);", "f{0}(|x| f(f(x)));"])
def test_copies_are_limited(body, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPERATIONS", 500)
    first = "fn f0(f: impl Fn(f32) -> f32) { par for _ in 0..1 { f(1.0); } }"
    rest = (f"fn f{at + 1}(f: impl Fn(f32) -> f32) {{ {body.format(at)} }}" for at in range(12))
    assert codes(check_text("\n".join([first, *rest]))) == ["inline-limit"]
