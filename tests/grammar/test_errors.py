"""One mistake gives one error, at the right place, and the rest of the file still parses."""

import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tgc.grammar import Diagnostic, Label, Source, Span, limits, parse
from tgc.grammar import syntax as s
from tgc.grammar.edits import apply_edits
from tgc.grammar.encoding import decode, encode
from tgc.grammar.lexer import lex
from tgc.grammar.render import render

MATMUL = (Path(__file__).parents[2] / "examples" / "matmul.tg").read_text()

# `§` marks where the error must point.
STATEMENTS = [
    ("let x = §;", "expected an expression"),
    ("let x = f(a §b);", "expected `,`"),
    ("let x = f(a, b§;", "`)`"),
    ("let x = f(a, b§", "`)`"),
    ("let x = a +§", "expected an expression"),
    ("let x = 1 §let y = 2;", "`;`"),
    ("let §for = 1;", "reserved"),
    ("lett §x = 1;", "expected"),
    ("let x = pid §// width;", "does not divide"),
    ("let x = pid §// width", "does not divide"),
    ("let x = (pid §// width) * 2; // a row", "does not divide"),
    ("let x = 1§ // the first of them", "`;` before the `//` comment"),
    ("§# it's a comment", "starts with `//`"),
    ('§"""Docs."""', "`///`"),
    ("let x = f(§'ieee');", "double quotes"),
    ("let x = f(§\u201cieee\u201d);", "curly quote"),
    ('let x = f("ieee§\u201d);', "curly quote"),
    ("let x§\u00a0=\u00a01;", "non-breaking space"),
    ("let x = a §\u2212 b;", "MINUS SIGN"),
    ("let x§\u200b = 1;", "ZERO WIDTH SPACE"),
    ("let caf§é = 1;", "ASCII"),
    ("let x = §~a;", "`!x`"),
    ("let x = a *§* 2;", "powf"),
    ("let x = a §@ b;", "dot"),
    ("let x = a §if c else b;", "if condition"),
    ("let x = a < b §< c;", "do not chain"),
    ("let x = zeros<f32§>([m]);", "zeros::<f32>"),
    ("let x = a[0§:4];", "no slices"),
    ("let x = §1foo;", "not a number"),
    ("let x = §99999999999999999999;", "64 bits"),
    ("let x = §" + "9" * 5000 + ";", "too long"),
    ('let x = "a§\\q";', "unknown escape"),
    ('let x = f(§"abc);', "never closed"),
    ("for i in range(n)§: f(i);", "between `{`"),
    ("if a { b(); } elif §c { d(); } else { e(); }", "else if"),
    ("if a §= 1 {\n        b();\n    }", "`==`"),
    ("if a {\n        let y = §);\n    }", "expected an expression"),
    ("for k in tiles(K)§\n        x += 1;\n    }", "`{`"),
    ("for i in 0.. {\n        b();\n    }\n    §c();", "`{`"),
    ("for i in 0..n §// 2 {\n        b();\n    }", "does not divide"),
    ("if a §{\n        b();", "never closed"),
    ("b();\n    §}", "closes nothing"),
    ("§fn g() { }", "do not nest"),
]
ITEMS = [
    ("§def f(x):\n    return x", "`fn name("),
    ("§import torch", "`use file::item;`"),
    ("§struct S { x: f32 }", "expected an item"),
    ("fn f(x§) { }", "`:`"),
    ("fn f(x: f32 §y: f32) { }", "`,`"),
    ("fn f<T §U>() { }", "`,`"),
    ("fn f(x: f32) -> §{ }", "a type"),
    ("use a::b§", "`;`"),
    ("const X: f32 = 1.0§", "`;`"),
    ("§@autotune(BLOCK=[64, 128])\nfn f() { }", "#[autotune(BLOCK = [64, 128])]"),
    (
        "§@triton.autotune(\n  configs=[triton.Config({'B': 64}, num_warps=4)],\n  key=['n'],\n)\nfn f() { }",
        "#[autotune(B = 64, num_warps = 4, key = [n])]",
    ),
    ("§@heuristics({'EVEN': lambda a: a['n'] % a['B'] == 0})\nfn f() { }", "#[heuristics(EVEN = n % B == 0)]"),
    ("§@autotune(configs=mine(), key=['n'])\nfn f() { }", "#[autotune(BLOCK"),
]


def the_error(marked, phrase):
    source = Source("t.tg", marked.replace("§", ""))
    tree, diagnostics = parse(source)
    shown = "\n".join(map(render, diagnostics))
    assert [(d.line, d.column) for d in diagnostics] == [source.position(marked.index("§"))], shown
    assert phrase in f"{diagnostics[0].message} {diagnostics[0].help}", shown
    return [item.name.text for item in tree.items if isinstance(item, s.Function)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("statement", "phrase"), STATEMENTS, ids=lambda text: text[:30])
def test_a_mistake_in_a_body(statement, phrase, newline):
    text = f"fn f() {{\n    let a = 1;\n    {statement}\n    let z = 2;\n}}\n\nfn after() {{ }}\n"
    assert the_error(text.replace("\n", newline), phrase) == ["f", "after"]


@pytest.mark.parametrize(("item", "phrase"), ITEMS, ids=lambda text: text[:30])
def test_a_mistake_in_an_item(item, phrase):
    names = the_error(f"fn before() {{ }}\n{item}\nfn after() {{ }}\n", phrase)
    assert (names[0], names[-1]) == ("before", "after")


def test_an_unclosed_comment():
    assert the_error("fn f() { }\n§/* a /* b */\nfn g() { }", "never closed") == ["f"]


def test_each_mistake_is_reported_and_its_names_are_kept():
    tree, diagnostics = parse(Source("t.tg", "fn f() {\n let (a, b) = +;\n let ok = 1;\n g(;\n}\nfn h(x) { }"))
    assert [d.line for d in diagnostics] == [2, 4, 6]
    broken, intact, _ = tree.items[0].body.statements
    assert ([name.text for name in broken.names], type(intact)) == (["a", "b"], s.Let)
    assert [name.text for name in tree.items[1].names] == ["h"]


@pytest.mark.parametrize("lines", ['>\n    "let z = 1;', "<\n    1let z = 1;", "fn\n    : z = 1;"])
def test_recovery_moves_on_from_two_broken_lines_in_a_row(lines):
    tree, diagnostics = parse(Source("t.tg", f"fn f() {{\n    {lines}\n}}\nfn g() {{ }}"))
    assert [d.line for d in diagnostics] == [2, 3]
    assert [item.name.text for item in tree.items] == ["f", "g"]


def test_deleting_any_token_gives_at_most_one_error():
    whole = Span(Source("t.tg", MATMUL), 0, len(MATMUL))
    for token in lex(whole).tokens:
        _, diagnostics = parse(Source("t.tg", MATMUL[: token.span.start] + " " + MATMUL[token.span.end :]))
        assert len(diagnostics) <= 1, "\n".join(map(render, diagnostics))


def test_a_half_written_file_gives_at_most_one_error():
    for end in range(len(MATMUL)):
        tree, diagnostics = parse(Source("t.tg", MATMUL[:end]))
        assert len(diagnostics) <= 1, MATMUL[:end]
        if "{" in MATMUL[:end]:
            assert tree.items[0].name.text == "matmul"


PIECES = [
    *"(){}[]<>;,.:=+-*/&|!#@'\"\\\n\r \0x1",
    "fn ",
    "let ",
    "if ",
    "else ",
    "for ",
    "pub ",
    "const ",
    "use ",
    "//",
]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, len(MATMUL)), st.integers(0, 30), st.sampled_from(PIECES)), max_size=6))
def test_any_text_gives_a_tree(changes):
    text = MATMUL
    for at, length, piece in changes:
        text = text[:at] + piece + text[at + length :]
    tree, diagnostics = parse(Source("t.tg", text))
    assert all(0 <= node.span.start <= node.span.end <= len(text) for node in s.walk(tree))
    assert all(render(diagnostic).startswith("error[") for diagnostic in diagnostics)


def test_lookalikes_come_with_edits():
    source = Source("t.tg", "fn f() {\n\u00a0\u00a0g(\u201ca\u201d, 'b') # done\n}")
    assert apply_edits(source, parse(source)[1]) == 'fn f() {\n  g("a", "b") // done\n}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encodings_round_trip(encoding):
    text = "// 名前 🙂\r\nfn f() { }"
    data = (text if "8" in encoding else f"\ufeff{text}").encode(encoding)
    assert decode(data) == text
    assert encode(text, like=data) == data


@pytest.mark.parametrize(
    ("data", "place", "phrase"),
    [
        (b"\n// caf\xe9\n", (2, 7), "0xE9"),
        (b"\xef\xbb\xbf// caf\xe9\n", (1, 7), "0xE9"),
        ("fn".encode("utf-16-le"), (1, 2), "NUL"),
        ("fn".encode("utf-16-be"), (1, 1), "NUL"),
        (b"f\0n g() {\n }\n", (1, 2), "NUL"),
        (b"\x89PNG\r\n", (1, 1), "0x89"),
        ("fn f".encode("utf-16")[:-1], (1, 4), "0x66"),
    ],
)
def test_what_is_not_text(data, place, phrase):
    [error] = parse(Source("t.tg", decode(data)))[1]
    assert (error.code, (error.line, error.column)) == ("not-text", place)
    assert phrase in error.message


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("too-deep", "fn f() { " + "(" * 20_000 + "1" + ")" * 20_000 + " }"),
        ("too-deep", "fn f() { " + "1 + " * 20_000 + "1 }"),
        ("too-deep", "fn f() { " + "-" * 20_000 + "1 }"),
        ("too-deep", "fn f() { x" + ".t()" * 10_000 + " }"),
        ("too-deep", "fn f() { " + "if a { } else " * 5_000 + "{ } }"),
        ("too-deep", "fn f(x: " + "A<" * 10_000 + "B" + ">" * 10_000 + ") { }"),
        ("too-large", " " * (limits.MAX_CHARACTERS + 1)),
        ("unclosed", "/*" * 100_000),
    ],
    ids=lambda text: text[:16],
)
def test_limits_refuse_quickly(code, text):
    start = time.process_time()
    [error] = parse(Source("t.tg", text))[1]
    assert error.code == code
    assert len(render(error)) < 1000
    assert time.process_time() - start < 3


def test_errors_are_capped():
    _, diagnostics = parse(Source("t.tg", "fn f() {\n" + "let = 1;\n" * 1000 + "}"))
    assert len(diagnostics) == limits.MAX_ERRORS + 1


def test_rendering():
    source = Source("t.tg", "fn f() {\n\tlet 名 = a\x1b;\n\n  b[n, k]\n}")
    at = source.text.index
    labels = (Label(Span(source, at("a"), at("a") + 1), "from here"),)
    error = Diagnostic("error", "code", "message", Span(source, at("n,"), at("]")), "here", labels, "swap them")
    assert render(error).split("\n") == [
        "error[code]: message",
        " --> t.tg:4:5",
        "  |",
        "2 |     let 名 = a\ufffd;",
        "  |              - from here",
        "...",
        "4 |   b[n, k]",
        "  |     ^^^^ here",
        "  |",
        "  = help: swap them",
    ]
    assert "\x1b[1;31merror[code]" in render(error, colour=True)
