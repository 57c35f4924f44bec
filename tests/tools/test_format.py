"""The formatter: its style, what it keeps, and `tgc fmt`."""

import codecs
import errno
import io
import os
import random
from pathlib import Path
from textwrap import dedent

import pytest

import tgc.grammar.format as formatter
from tgc._pipeline import reformat
from tgc.cli import main
from tgc.grammar import Source, Span
from tgc.grammar.lexer import lex

MATMUL = (Path(__file__).parents[2] / "examples" / "matmul.tg").read_text()

# Every construct of the grammar, in the one style.
TOUR = """\
//! A module.

use activations::silu;
pub use ops::{matmul, softmax};
const LOG2E: f32 = 1.442_695f32;
pub type Matrix<T: Float | f64, M, N = 2 * (M + 1)> = DenseTensor<[M, cdiv(N, 0x80)], T::Acc>;
extern "torch" fn mm<T, ..B>(a: &mut DenseTensor<[..B], T>) -> (f32,)
where
    B > 0;

/// Documented.
#[backward(g, wrt = [x], saved = [])]
pub fn tour<axis m, const D: usize = 4>(
    #[broadcast] x: Option<Axis<K>> = None,
    mut y: (f32, ()),
    const z: bool,
) -> Tile<[m], f32>
where
    D % 2 == 0,
    D < K,
{
    const ONE: i32 = -1;
    let (mut a, (b), (c,)): (f32, f32, (f32,));
    let y = empty::<f32>([..B, N]).to::<Out = T>();

    #[autotune(m = [64, 128])]
    par for (m, n) in (tiles(M, range = ..m.end()), 0..=N, tiles(K, range = 1..)) {
        y[m, n] += ((a + b)) * -(c as f32) - --1. ..2.;
        y[] = if !a && not b or c is not None { x[:, None] } else if a { pair.0.1 } else { unsafe { 1 } };
    }
    while a << 1 >= (b | c) {
        if let Some(x) = x {
            continue;
        } else {
            break
        }
    }
    unsafe {
        f(& &a, &mut b, (), (a, b), T::MAX, true)
    };
    {}
    assert!(a, "one {M}\\n");
    return (a);
    if a { b } else { c }
}

fn closures(f: impl Fn(f32, Index<M>) -> (f32, bool) = |z, _| (z, true), g: impl Fn() -> f32 = || 1.0) {
    let h = |mut x: f32, i: Index<M>| -> f32 { x };
    gemm(a, b, |z, m, n| {
        let y = z || m | n;
        y
    });
}

@triton.jit
fn draft() {
    let a = 1
    let a += 2
    triton::where(a)
}
"""


def fmt(text):
    formatted, errors = reformat(Source("test.tg", text))
    assert errors == []
    return formatted


def assert_formats(before, after):
    assert fmt(dedent(before)) == dedent(after)
    assert fmt(dedent(after)) == dedent(after)


@pytest.mark.parametrize("text", [TOUR, MATMUL, "", "// Only a comment.\n"], ids=["tour", "matmul", "empty", "comment"])
def test_the_style_is_left_alone(text):
    assert fmt(text) == text


def test_the_layout_that_was_written_does_not_matter():
    source = Source("", MATMUL)
    tokens = [token.span.text for token in lex(Span(source, 0, len(MATMUL))).tokens]
    code = MATMUL.partition("\n")[2]
    assert fmt(" ".join(tokens)) == fmt("\n\t".join(tokens)) == code


def test_blank_lines_and_stray_semicolons():
    assert_formats(
        "\n\nuse a::b;fn f(){\n\n;g();;\n\n\n\nfor i in 0..2{};h()\n\n}// f\n// g\nfn g(){}",
        """\
        use a::b;

        fn f() {
            g();

            for i in 0..2 {}
            h()
        } // f

        // g
        fn g() {}
        """,
    )


def test_long_lines(monkeypatch):
    monkeypatch.setattr(formatter, "WIDTH", 50)
    assert_formats(
        """\
        fn f(first: f32, second: f32) -> (Tile<[m], f32>, f32) {
            let a_long_name = (centred * centred).sum(n) / count;
            y[m, n] = first_operand * second_operand + third_operand[m, n] - fourth;
            function(first_argument, second_argument, named = third);
            let v = if condition_holds { the_first_value } else { the_second_value };
            if the_first_condition && the_second_condition_too { go(); }
        }""",
        """\
        fn f(
            first: f32,
            second: f32,
        ) -> (Tile<[m], f32>, f32) {
            let a_long_name =
                (centred * centred).sum(n) / count;
            y[m, n] = first_operand * second_operand
                + third_operand[m, n]
                - fourth;
            function(
                first_argument,
                second_argument,
                named = third,
            );
            let v = if condition_holds {
                the_first_value
            } else {
                the_second_value
            };
            if the_first_condition
                && the_second_condition_too
            {
                go();
            }
        }
        """,
    )


def test_long_chains_of_methods(monkeypatch):
    monkeypatch.setattr(formatter, "WIDTH", 40)
    assert_formats(
        """\
        fn f() {
            let short = x.t().contiguous();
            let y = pair.0.permute([1, 0]).to::<f32>()[m, n].1.sum(n) + 1.0;
            let z = (first.abs().max(second)).sum(n).sqrt();
            total[0].atomic_add(the_only_method_here);
        }""",
        """\
        fn f() {
            let short = x.t().contiguous();
            let y = pair.0
                .permute([1, 0])
                .to::<f32>()[m, n].1
                .sum(n)
                + 1.0;
            let z = (first.abs().max(second))
                .sum(n)
                .sqrt();
            total[0].atomic_add(
                the_only_method_here,
            );
        }
        """,
    )


def test_a_line_may_have_120_columns():
    fitting, longer = (f"fn f() {{\n    g({'a' * length}, b);\n}}\n" for length in (109, 110))
    assert max(map(len, fitting.split("\n"))) == 120
    assert fmt(fitting) == fitting
    assert fmt(longer) == f"fn f() {{\n    g(\n        {'a' * 110},\n        b,\n    );\n}}\n"


def test_comments_stay_where_they_are():
    assert_formats(
        """\
        fn f(a: f32, // first
        // about b
        b: f32 // second
        ) { // opens
        g( /* name */ a /* after */ , b);   //   kept as it is\t
        let c = a // one
        + b; /* block */
        if a { b }
        // otherwise
        else { c };

        // last
        }""",
        """\
        fn f(
            a: f32, // first
            // about b
            b: f32, // second
        ) { // opens
            g(/* name */ a /* after */, b); //   kept as it is
            let c = a // one
                + b; /* block */
            if a {
                b
            }
            // otherwise
            else {
                c
            };

            // last
        }
        """,
    )


@pytest.mark.parametrize("tail", ["a - b + c", "g(a, b)", "a.t().t()", "unsafe { a }"])
def test_a_comment_that_comes_to_end_its_line_takes_no_room(tail):
    comment = f"/* {'w' * 120} */"
    assert_formats(
        f"fn f() {{ let z = if a {{ 0 }} else {{ {tail} {comment}}}; }}",
        f"""\
        fn f() {{
            let z = if a {{
                0
            }} else {{
                {tail} {comment}
            }};
        }}
        """,
    )


@pytest.mark.parametrize("width", [30, 120])
def test_comments_may_stand_anywhere(width, monkeypatch):
    monkeypatch.setattr(formatter, "WIDTH", width)
    strict = TOUR.partition("@triton")[0].replace("pair.0.1", "pair")
    places = [token.span.start for token in lex(Span(Source("", strict), 0, len(strict))).tokens if token.kind != "["]
    fillers = [" // ¶\n", "\n// ¶\n", " /* ¶ */ ", " /* ¶ */\n", "\n\n/* ¶ */", " /* ¶\n */", "\n\n"]
    fillers.append(f" /* ¶{'w' * width} */ ")
    chance = random.Random(width)
    for _ in range(20):
        text = strict
        for place in sorted(chance.choices(places, k=25), reverse=True):
            text = text[:place] + chance.choice(fillers) + text[place:]
        formatted = fmt(text)
        assert formatted.count("¶") == text.count("¶")
        assert fmt(formatted) == formatted


def test_the_deepest_tree():
    text = f"fn f() {{ {'g(' * 60}1{')' * 60} }}"
    assert fmt(text).count("g(") == 60


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.tg").write_text("fn f(){}")
    return tmp_path


def test_check_prints_the_changes_and_writes_nothing(folder, capsys):
    assert main(["fmt", "--check", "a.tg"]) == 1
    assert "+fn f() {}\n" in capsys.readouterr().out
    assert Path("a.tg").read_text() == "fn f(){}"
    assert main(["fmt", "a.tg"]) == 0
    assert main(["fmt", "--check", "a.tg"]) == 0
    assert capsys.readouterr() == ("", "formatted a.tg\n")


def test_a_folder_with_a_file_that_does_not_parse(folder, capsys):
    for name, text in {"sub/b.tg": "fn  g(){}", "0.tg": "fn  f( {", ".hidden/c.tg": "fn  h(){}"}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    assert main(["fmt", "."]) == 1
    assert "0.tg:1:" in capsys.readouterr().err
    texts = [Path(name).read_text() for name in ("sub/b.tg", "0.tg", ".hidden/c.tg")]
    assert texts == ["fn g() {}\n", "fn  f( {", "fn  h(){}"]


def test_an_unreadable_folder_is_an_error(folder, capsys, monkeypatch):
    def refusing(path, scandir=os.scandir):
        if os.path.basename(path) == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    Path("locked").mkdir()
    monkeypatch.setattr(os, "scandir", refusing)
    assert main(["fmt", "."]) == main(["fmt", "--check", "."]) == main(["fmt", "locked"]) == 2
    assert capsys.readouterr().err.count("locked`: Permission denied") == 3
    assert Path("a.tg").read_text() == "fn f() {}\n"


@pytest.mark.parametrize("text", ["fn f(){}", "fn    f(  )  {    }\n\n\n"], ids=["grows", "shrinks"])
def test_hard_links_stay_one_file(folder, text):
    Path("a.tg").write_text(text)
    os.link("a.tg", "b.tg")
    assert main(["fmt", "a.tg"]) == 0
    assert Path("b.tg").read_text() == "fn f() {}\n" and Path("b.tg").samefile("a.tg")
    assert sorted(os.listdir()) == ["a.tg", "b.tg"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept(folder):
    os.chown("a.tg", 1234, 5678)
    assert main(["fmt", "a.tg"]) == 0
    assert (os.stat("a.tg").st_uid, os.stat("a.tg").st_gid, Path("a.tg").read_text()) == (1234, 5678, "fn f() {}\n")


def test_a_missing_file_does_not_stop_the_others(folder, capsys):
    assert main(["fmt", "missing.tg", "a.tg"]) == 2
    assert "cannot read `missing.tg`" in capsys.readouterr().err
    assert Path("a.tg").read_text() == "fn f() {}\n"


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_the_encoding_and_line_ends_are_kept(folder, mark, encoding):
    Path("a.tg").write_bytes(mark + "// 数\r\nfn f(){1}".encode(encoding))
    assert main(["fmt", "a.tg"]) == 0
    assert Path("a.tg").read_bytes() == mark + "// 数\r\nfn f() {\r\n    1\r\n}\r\n".encode(encoding)


def test_standard_input(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"fn f(){}")))
    assert main(["fmt", "-"]) == 0
    assert capsys.readouterr().out == "fn f() {}\n"


@pytest.mark.parametrize("wrong", ["fn f() { a - b }\n", "fn f() { a + b } // new\n", "fn f() {\n"])
def test_a_result_that_means_something_else_is_not_written(folder, monkeypatch, capsys, wrong):
    Path("a.tg").write_text("fn f() { a + b }")
    monkeypatch.setattr(formatter, "lay_out", lambda *arguments: wrong)
    assert main(["fmt", "a.tg"]) == 101
    assert "would change the meaning" in capsys.readouterr().err
    assert Path("a.tg").read_text() == "fn f() { a + b }"
