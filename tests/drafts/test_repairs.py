"""Each repair warns, changes the tree as its edits change the text, and leaves strict programs alone."""

import pytest

from tgc.dsl.pointers.drafts import repair
from tgc.grammar import Source, Span, parse
from tgc.grammar import syntax as s
from tgc.grammar.edits import apply_edits

X = "x: &DenseTensor<DynamicShape, f32>"
Y = "y: &DenseTensor<DynamicShape, f32>"
MUT_X, MUT_Y = X.replace("&", "&mut "), Y.replace("&", "&mut ")
LOOP_AND_FLAGS = "for i in triton::static_range(n) { f(triton::where(a & b, 1, 2)); }"


def kernel(body, params=""):
    return f"#[jit]\npub fn k({params}) {{\n{body}\n}}\n"


def repaired(text):
    source = Source("t.tg", text)
    tree, errors = parse(source)
    assert [error.message for error in errors] == []
    return (source, *repair(tree))


def shape(value):
    """A tree without its spans."""
    if isinstance(value, s.Spanned):
        fields = {name: field for name, field in vars(value).items() if not isinstance(field, Span)}
        return type(value).__name__, {name: shape(field) for name, field in fields.items() if name != "comments"}
    return list(map(shape, value)) if isinstance(value, tuple) else value


DRAFTS = {
    "semicolon": (kernel("let a = 1\n// why\nf(a)\nlet b = a;"), kernel("let a = 1;\n// why\nf(a);\nlet b = a;")),
    "decorator": ("@jit\nfn k() { }", "#[jit]\npub fn k() { }"),
    "qualified decorator": ("@triton.jit\npub fn k() { }", "#[jit]\npub fn k() { }"),
    "no mark": (
        "/// Docs.\nfn k() { let p = triton::program_id(0); }",
        "/// Docs.\n#[jit]\npub fn k() { let p = triton::program_id(0); }",
    ),
    "let with an operator": (kernel("let a = 1;\nlet a <<= 2;"), kernel("let mut a = 1;\na <<= 2;")),
    "only the assigned binding": (
        kernel("let a = 1;\nlet (a, b) = (2, 3);\nif b > 0 { a = 4; }"),
        kernel("let a = 1;\nlet (mut a, b) = (2, 3);\nif b > 0 { a = 4; }"),
    ),
    "assigned parameter": (kernel("n -= 1;", "n: usize"), kernel("n -= 1;", "mut n: usize")),
    "moved tensor": (kernel("let x += 1;", X), kernel("x += 1;", f"mut {X}")),
    "loop settings and flags": (
        kernel(LOOP_AND_FLAGS, "n: usize, a: usize, b: usize"),
        kernel(LOOP_AND_FLAGS, "const n: usize, const a: bool, const b: bool"),
    ),
    "arms": (
        kernel(
            "  if c {\n    let a = 1;\n    let b = 2\n  } else {\n"
            "    let b = 3;\n    let t = 0;\n    let a = t;\n  }\n  a = b;"
        ),
        kernel(
            "  let (mut a, b) = if c {\n    let a = 1;\n    let b = 2;\n    (a, b)\n  } else {\n"
            "    let b = 3;\n    let t = 0;\n    let a = t;\n    (a, b)\n  };\n  a = b;"
        ),
    ),
    "arms on one line": (
        kernel("if c { let a = 1 } else { let a = 2 }\nf(a);"),
        kernel("let a = if c { let a = 1; a } else { let a = 2; a };\nf(a);"),
    ),
    "nested arms": (
        kernel(
            "if c { if d { let a = 1; } else { let a = 2; }} else if e { let a = 3; f(a) } else { let a = 4; }\nf(a);"
        ),
        kernel(
            "let a = if c { let a = if d { let a = 1; a } else { let a = 2; a };a } else if e { let a = 3; f(a); a }"
            " else { let a = 4; a };\nf(a);"
        ),
    ),
    "the same name twice": (
        kernel("if c { let a = 1; } else { let a = 2; }\nf(a);\nif d { let a = 3; } else { let a = 4; }\nf(a);"),
        kernel(
            "let a = if c { let a = 1; a } else { let a = 2; a };\nf(a);\n"
            "let a = if d { let a = 3; a } else { let a = 4; a };\nf(a);"
        ),
    ),
    "store": (
        kernel("let p = y + triton::load(x);\ntriton::store(p[:, None] + x.stride(0), 1.0);", f"{X}, {Y}"),
        kernel("let p = y + triton::load(x);\ntriton::store(p[:, None] + x.stride(0), 1.0);", f"{X}, {MUT_Y}"),
    ),
    "atomic at the end": (
        kernel("if c { triton::store(x, 1.0) } else { triton::atomic_add(x, 1.0) }", X),
        kernel("if c { triton::store(x, 1.0) } else { triton::atomic_add(x, 1.0); }", MUT_X),
    ),
    "constants": tuple(
        kernel(
            "let half = B / 2;\nlet r = triton::arange(0, half) + n;\nlet z = triton::zeros((C, 1), dtype = D);\n"
            "if not F and n > 0 { }\nif O is not None { z.to(O); }\ntriton::dot(z, z, input_precision = P);",
            params,
        )
        for params in (
            "n: usize, B: usize, C: usize, D: usize, F: usize, O: usize, P: usize",
            "n: usize, const B: usize, const C: usize, const D: dtype, const F: bool, const O: Option<dtype>, "
            "const P: Option<&str>",
        )
    ),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("draft", "strict"), DRAFTS.values(), ids=DRAFTS)
def test_repair(draft, strict, newline):
    draft, strict = draft.replace("\n", newline), strict.replace("\n", newline)
    source, tree, warnings = repaired(draft)
    assert all(warning.severity == "warning" and warning.edits for warning in warnings)
    assert apply_edits(source, warnings) == strict
    assert apply_edits(source, sorted(warnings, key=lambda warning: warning.span.start)) == strict
    _, strict_tree, none = repaired(strict)
    assert none == []
    assert shape(tree) == shape(strict_tree)


UNTOUCHED = {
    "an outer binding": kernel("let a = 0;\nif c { let a = 1; } else { let a = 2; }\nf(a);"),
    "a constant of the file": "const A: i32 = 0;\n" + kernel("if c { let A = 1; } else { let A = 2; }\nf(A);"),
    "a builtin": kernel("if c { let max = 1; } else { let max = 2; }\nmax(1, 2);"),
    "one arm": kernel("if c { let a = 1; }\nf(a);"),
    "another &mut": kernel("triton::store(x, 1.0);", f"{X}, {MUT_Y}"),
    "a comparison": kernel("if n == 1 { }", "n: usize"),
    "two roles": kernel("if n { triton::arange(0, n); }", "n: usize"),
    "a helper": "fn pid() { triton::program_id(0); }\n" + kernel("pid()"),
    "a helper with a result": "pub fn pid() -> usize { triton::program_id(0) }",
    "tile code": "fn f(n: usize) { let a = 1; a = 2; if n { } g() }",
}


@pytest.mark.parametrize("text", UNTOUCHED.values(), ids=UNTOUCHED)
def test_no_repair(text):
    _, tree, diagnostics = repaired(text)
    assert diagnostics == []
    assert shape(tree) == shape(parse(Source("t.tg", text))[0])


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("fn f() {\n let a = 1\n let b = 2;\n}", "missing-semicolon"),
        ("fn f() { let a = 1 }", "missing-semicolon"),
        ("fn f() { let a += 1; }", "syntax"),
        ("@inline\nfn f() { }", "python-syntax"),
    ],
)
def test_a_draft_is_an_error_outside_a_kernel(text, code):
    _, tree, diagnostics = repaired(text)
    assert [(d.severity, d.code) for d in diagnostics] == [("error", code)]
    assert not any(isinstance(node, s.DraftLetAssign | s.Attribute) for node in s.walk(tree))


@pytest.mark.parametrize(
    ("comment", "warns"), [("width", True), ("(2 * width);", True), ("the row", False), ("row", False)]
)
def test_a_divisor_lost_at_the_end_of_a_block(comment, warns):
    _, _, diagnostics = repaired(kernel(f"let mut p = 8;\nif p > 0 {{\np = p // {comment}\n}}", "width: usize"))
    assert [(d.code, d.edits) for d in diagnostics] == [("python-syntax", ())] * warns


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("fn half(n: usize) -> usize {\nn // 2\n}", True),
        ("fn rows<M, N>() -> usize {\nM // cdiv(N, 4)\n}", True),
        ("#[jit]\n#[grid(\nn // 4,\n)]\npub fn k(n: usize) { }", True),
        (kernel("let g = (n // 2\n+ 1);", "n: usize"), True),
        (kernel("f(n // x.shape[0]\n);", f"n: usize, {X}"), True),
        (kernel("f(n, // 2\nn);", "n: usize"), False),
        (kernel("let g = n; // 2\n// 2", "n: usize"), False),
        (kernel("f(\nn, // 0\nn // 1\n);", "n: usize"), False),
        ("fn f<M, N>() -> usize {\ng() // (M, N)\n}", False),
        ("fn f<M, N>() -> usize {\ng() // M x N\n}", False),
        ("fn f(\nn: usize // n\n) { }", False),
    ],
)
def test_a_divisor_lost_elsewhere(text, warns):
    assert [d.code for d in repaired(text)[2]] == ["python-syntax"] * warns
