"""A `let` that hides an outer name warns if nothing reads it, in any kind of function."""

import pytest

from tgc.dsl.checker.shadowing import check_shadows
from tgc.grammar import Source, parse

BODIES = {
    "for i in 0..n { let a = a + i; } f(a);": 1,
    "if c { let a = a + 1; } else { let a = a + 2; } f(a);": 2,
    "if c { let (n, b) = (n + 1, 2); }": 1,
    "while c { let a = a + 1; let a = a * 2; }": 1,
    "if c { let mut a = a; a += 1; }": 1,
    "if c { let a = a + 1; f(a); }": 0,
    "if c { let b = 1; let b = 2; }": 0,
    "let n = n + 1; let a = 2;": 0,
    'if c { let a = 1; assert!(c, "{a}"); }': 0,
    "if c { let a = x.dtype; f(a::MAX); }": 0,
    "if c { let a = 1; f(a +); }": 0,
    "let _ = 1; if c { let _ = 2; }": 0,
}


@pytest.mark.parametrize(("body", "count"), BODIES.items())
def test_warnings(body, count):
    tree, _ = parse(Source("t.tg", f"fn g(n: usize) {{ let a = 0; {body} }}"))
    assert [(d.severity, d.code) for d in check_shadows(tree)] == [("warning", "unread-shadow")] * count
