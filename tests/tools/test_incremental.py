"""A check after an edit skips settled functions, and still says just what a whole check says."""

import random

import pytest

from tgc._files import Files
from tgc._pipeline import check
from tgc.cli.lsp import documents
from tgc.cli.lsp.documents import Documents
from tgc.grammar import Source

URI = "untitled:edited"
TEXT = """\
const SCALE: f32 = 2.0;
type Vector<N> = DenseTensor<[N], f32>;
fn scaled(x: f32) -> f32 { x * SCALE }
fn first<N>(x: &Vector<N>) -> f32 { x[0] }
pub fn scale<N>(x: &mut Vector<N>, y: &Vector<N>) {
    par for n in tiles(N) { x[n] = scaled(x[n]) + first(y); }
}
pub fn alone(x: f32) -> f32 {
    x + 1.0
}
pub fn total<N>(x: &Vector<N>, y: &mut Vector<1>) {
    par for n in tiles(N) { y[0].atomic_add(x[n].sum(n)); }
}
"""
EDITS = [
    ("SCALE: f32", "SCALE: f16"),
    ("[N], f32>;", "[N], bf16>;"),
    ("scaled(x: f32)", "scaled(x: i32)"),
    ("first(y)", "first(x)"),
    ("fn alone", "fn scaled "),
    ("x + 1.0\n}", "x + 1.0 + \n"),
    ("x * SCALE", "alon(x)"),
    ("x[n].sum(n)", "1.00"),
    ("pub fn total", "# comment\npub  fn total"),
]


def described(diagnostics):
    return [(d.code, d.message, d.help, d.line, d.column, [label.span.text for label in d.labels]) for d in diagnostics]


def test_any_run_of_edits_gives_the_diagnostics_of_a_whole_check():
    chance, open_documents, codes = random.Random(0), Documents(), set()
    for _ in range(60):
        text = TEXT
        for old, new in chance.sample(EDITS, chance.choice([0, 1, 1, 2])):
            text = text.replace(old, new)
        open_documents.change(URI, text)
        found = open_documents[URI].diagnostics
        assert described(found) == described(check(Source(URI, text), Files()).diagnostics)
        open_documents[URI].prepare_for_edits()
        codes |= {diagnostic.code for diagnostic in found}
    assert {"access-race", "counts-tiles", "duplicate-name", "unclosed", "unknown-name"} <= codes


def test_settled_functions_are_skipped_even_if_the_file_was_never_right(monkeypatch):
    open_documents, checked = Documents(), []
    open_documents.change(URI, TEXT.replace("1.0", "one"))
    open_documents[URI].prepare_for_edits()
    monkeypatch.setattr(documents, "check", lambda source, files: checked.append(source.text) or check(source, files))
    open_documents.change(URI, TEXT.replace("1.0", "scaled(two)"))
    assert [diagnostic.span.text for diagnostic in open_documents[URI].diagnostics] == ["two"]
    (text,) = checked
    assert "x * SCALE" in text
    assert "par for" not in text


@pytest.mark.parametrize(
    ("old", "new", "order"),
    [
        ("1.0", "one", ("mentions", "diagnostics")),
        ("fn ", "fn  ", ("mentions", "diagnostics")),
        ("fn ", "fn  ", ("diagnostics", "mentions")),
    ],
)
def test_hints_and_diagnostics_share_a_whole_check(monkeypatch, old, new, order):
    open_documents, checked, text = Documents(), [], TEXT.replace(old, new)
    open_documents.change(URI, TEXT)
    assert open_documents[URI].diagnostics == []
    monkeypatch.setattr(documents, "check", lambda source, files: checked.append(source.text) or check(source, files))
    open_documents.change(URI, text)
    answers = {name: getattr(open_documents[URI], name) for name in order}
    assert checked == [text]
    assert answers["mentions"]
    assert described(answers["diagnostics"]) == described(check(Source(URI, text), Files()).diagnostics)


def test_a_sibling_that_changes_on_disk_unsettles(tmp_path):
    open_documents, uri = Documents(), (tmp_path / "user.tg").as_uri()
    for type, codes in (("f32", []), ("f16", ["type-mismatch"])):
        (tmp_path / "library.tg").write_text(f"pub const ONE: {type} = 1.0;")
        open_documents.change(uri, "use library::ONE;\nfn one() -> f32 { ONE }\n")
        assert [diagnostic.code for diagnostic in open_documents[uri].diagnostics] == codes
