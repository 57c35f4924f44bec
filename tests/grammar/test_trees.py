"""Valid programs give the trees that Rust's rules would."""

import dataclasses

import pytest

from tgc.grammar import Source, parse
from tgc.grammar import syntax as s


def module(text):
    tree, diagnostics = parse(Source("t.tg", text))
    assert [diagnostic.message for diagnostic in diagnostics] == []
    return tree


def body(text):
    return module(f"fn f() {{ {text} }}").items[0].body


def grouped(node):
    match node:
        case s.Binary():
            return f"({grouped(node.left)} {node.op} {grouped(node.right)})"
        case s.Unary():
            return f"({node.op} {grouped(node.operand)})"
        case s.Cast():
            return f"({grouped(node.operand)} as {node.target.span.text})"
        case s.Range():
            return f"({grouped(node.start)} .. {grouped(node.end)})"
    return node.span.text


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("a + b * c - d", "((a + (b * c)) - d)"),
        ("-a as f32 * b", "(((- a) as f32) * b)"),
        ("a as usize < b", "((a as usize) < b)"),
        ("a << 1 + 2 & b ^ c | d", "((((a << (1 + 2)) & b) ^ c) | d)"),
        ("a >> b >= c & d", "((a >> b) >= (c & d))"),
        ("a || b && c == d", "(a || (b && (c == d)))"),
        ("not a == b and c or d", "(((not (a == b)) && c) || d)"),
        ("!a == b", "((! a) == b)"),
        ("0..N + 1", "(0 .. (N + 1))"),
        ("&mut x.t()", "(&mut x.t())"),
        ("1.max(x) + 1.0.max(x) + 1.", "((1.max(x) + 1.0.max(x)) + 1.)"),
    ],
)
def test_precedence(text, want):
    assert grouped(body(f"let x = {text};").statements[0].value) == want


@pytest.mark.parametrize(
    ("text", "value", "suffix"),
    [
        ("1_000", 1000, None),
        ("007", 7, None),
        ("0xffu8", 255, "u8"),
        ("0x1f32", 0x1F32, None),
        ("0b101", 5, None),
        ("1_i64", 1, "i64"),
        ("1e-5", 1e-5, None),
        ("2.5E+3f64", 2500.0, "f64"),
        ("1bf16", 1.0, "bf16"),
    ],
)
def test_numbers(text, value, suffix):
    literal = body(text).tail
    assert (literal.value, type(literal.value), literal.suffix) == (value, type(value), suffix)


def test_strings():
    assert body(r'"a\n\"\\ {M} \u{e9} 名"').tail.value == 'a\n"\\ {M} é 名'
    assert body('f("a\r\nb", "c\\\n   d")').tail.args[0].value.value == "a\nb"
    assert body('f("c\\\n   d")').tail.args[0].value.value == "cd"


def test_a_signature():
    [f] = module(
        'pub extern "torch" fn f<T: Float | f64 = f32, const D: usize = 4, ..B, axis m, N>'
        "(#[broadcast] x: &mut DenseTensor<[..B, 2 * N], T>, const P: Option<Option<&str>>= None, mut e: f32 = 1.0)"
        " -> (Tile<[m], T::Acc>,) where N % 2 == 0, N < cdiv(D, 2);"
    ).items
    kinds = [s.PlainGeneric, s.ConstGeneric, s.PackGeneric, s.AxisGeneric, s.PlainGeneric]
    assert [type(generic) for generic in f.generics] == kinds
    assert [bound.text for bound in f.generics[0].bounds] == ["Float", "f64"]
    assert [(p.const, p.mutable, p.default is not None) for p in f.params] == [(0, 0, 0), (1, 0, 1), (0, 1, 1)]
    assert f.params[1].type.span.text == "Option<Option<&str>>"
    assert isinstance(f.params[0].type.target.args[0].value.extents[0], s.Pack)
    assert [fact.op for fact in f.facts] == ["==", "<"]
    assert (f.public, f.extern.value, f.body, len(f.result.items)) == (True, "torch", None, 1)


def test_other_items():
    use, const, alias = module("pub use a::{b, c};\nconst X: f32 = 1.0;\ntype M<T> = Tile<[], T>;").items
    assert (use.public, use.module.text, [name.text for name in use.names]) == (True, "a", ["b", "c"])
    assert (const.name.text, alias.name.text, len(alias.generics)) == ("X", "M", 1)


def test_the_tail_of_a_block():
    assert isinstance(body("if a { 1 } else { 2 }").tail, s.If)
    assert body("if a { 1 } else { 2 };").tail is None
    assert body("x += 1").tail is None
    assert isinstance(body("if a { } -1").tail, s.Unary)


def test_keywords_are_names_after_a_path_separator_and_tuples_nest():
    assert body("triton::where(a, b, c)").tail.callee.segments[1].text == "where"
    member = body("t.0.1").tail
    assert (member.base.name.text, member.name.text) == ("0", "1")


def test_packs_and_open_ranges():
    assert isinstance(body("empty::<T>([..B, N])").tail.args[0].value.items[0], s.Pack)
    low, high = (argument.value for argument in body("f(a = ..B, b = lo..)").tail.args)
    assert (low.start, high.end) == (None, None)


def test_comments_nest_and_docs_attach():
    tree = module(
        "//! File.\n/* a /* b */ c */\n/// One.\n///\n///   Two.\n#[jit]\nfn f() { /// no\n}\n//// no\nfn g() {}"
    )
    assert [tree.doc, *(item.doc for item in tree.items)] == ["File.", "One.\n\n  Two.", None]
    assert tree.comments[1].text == "/* a /* b */ c */"


@pytest.mark.parametrize("text", ["", "\n", "// only a comment", "\ufefffn f() {}"])
def test_bare_files(text):
    assert len(module(text).items) == text.count("fn")


def test_nodes_behave_as_frozen_dataclasses():
    node = body("1u8").tail
    assert vars(dataclasses.replace(node, value=2)) == {"span": node.span, "value": 2, "suffix": "u8"}
    with pytest.raises(dataclasses.FrozenInstanceError):
        node.value = 2
    with pytest.raises(TypeError):
        s.IntLiteral(node.span)
    with pytest.raises(TypeError):
        s.IntLiteral(node.span, 1, size=2)
