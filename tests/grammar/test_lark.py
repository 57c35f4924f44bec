"""`tg.lark` is the whole grammar: stock Lark reads what the compiler does. Its tables are cached safely."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from lark import GrammarError, Lark, UnexpectedInput
from lark.lexer import Lexer

from tgc.grammar import Source, loading, parse, syntax
from tgc.grammar.lexer.tokens import KEYWORDS
from tgc.grammar.parser.build import BUILDERS

ROOT = Path(__file__).parents[2]
GRAMMAR = loading.PATH.read_text()
SMALL = 'start: "a" WORD\nWORD: /[b-z]+/'


@pytest.fixture(scope="module")
def stock():
    return Lark.open(ROOT / "grammar" / "tg.lark", parser="lalr")


def assert_read_alike(stock, text):
    module, errors = parse(Source("t.tg", text))
    assert errors == []
    rules = [tree.data for tree in stock.parse(text).iter_subtrees_topdown()]
    nodes = [type(node) for node in syntax.walk(module)]
    for rule in ("binary", "call", "index", "member", "assign", "unary"):
        kind = getattr(syntax, rule.title())
        assert rules.count(rule) + (rules.count("borrow") if rule == "unary" else 0) == nodes.count(kind), rule


class NoLexer(Lexer):
    """With a lexer of its own, Lark's strict mode needs a further package."""

    def __init__(self, configuration):
        pass

    def lex(self, lexer_state, parser_state):
        return iter(())


def test_the_grammar_has_no_conflict():
    rules = Lark(GRAMMAR, parser="lalr", lexer=NoLexer, strict=True).rules
    assert {rule.options.priority for rule in rules} == {None}
    with pytest.raises(GrammarError, match="Shift/Reduce"):
        Lark(f'{GRAMMAR}\n%extend expr: expr "?" expr', parser="lalr", lexer=NoLexer, strict=True)


def test_each_rule_has_a_builder_and_each_builder_a_rule():
    named = (rule for rule in loading.LARK.rules if rule.alias or not rule.options.expand1)
    names = {rule.alias or rule.options.template_source or rule.origin.name for rule in named}
    assert {name for name in names if not name.startswith("_")} == {*BUILDERS, "draft_last_binding"}


def test_the_reserved_words_are_those_that_the_rules_use():
    listed = re.search(r"^KEYWORD: /\(\?:(.*?)\)", GRAMMAR, re.DOTALL | re.MULTILINE)[1]
    assert sorted(re.findall(r"\w+", listed)) == KEYWORDS


def test_stock_lark_reads_each_file_and_its_draft_with_no_semicolons(stock):
    read = 0
    for folder in ("examples", "ops", "tests", "benchmarks"):
        for path in (ROOT / folder).rglob("*.tg"):
            text = path.read_text()
            for form in {text, re.sub(r"(?m)^( +[^/\n]*);$", r"\1", text)}:
                if not parse(Source("t.tg", form))[1]:
                    assert_read_alike(stock, form)
                    read += 1
    assert read > 80


@pytest.mark.parametrize(
    "body",
    [
        "let x: A<B<C<T>>> = f::<A<B<T::Acc>>>(a) >> 2;",
        "let x: A<B<T>>= a; let y: A<N>= b; let z: A<B<true>>= c; let w: A<B<(N)>>= d; let v: A<B<f(2)>>= e;",
        "x >>= a as T >> 2; y = a as T::Acc >= b; z = a as usize < b; w = a as Promote<A<B>, C> >> 1;",
        "x.to::<A<T>>(); f::<T> >> 1;",
        "for i in 0..N { } for i in 0..=1 { } f(1. ..2., ..B, 1..)",
        "1.max(x) + 1.0.max(x) + 1. + 1e-5 + 2.5E+3f64 + 0x1f32 + 0b1_u8 + 1bf16 + t.0.1 + t.0.max(1)",
        "let iffy = format + letter + aside + island + inner + Nones + trues + order + Promote + axis;",
        "for inx in in_ { returned = parity as as_; } if a { } elsewhere();",
        "triton::where(a.type, triton:: if, x.in)",
        "/// doc\n/* a /* b */ c */ a /*/ */ / b /**/ // */ /*",
        "/*" * 64 + "*/" * 64,
        'f("名 é 🙂 // /* \\" \\u{e9}", "two\nlines", "joined \\\n lines") // ü',
        "let a = b\n    + c\n    as f32;\nif a\n{ }\nelse\n{ }\nwhile a\nand b\n{ }\nreturn\n    a + 1;",
        "let a = 1\nlet a += f(2)\n\n// why\nb[0] = a\n/* so */ g(a)\nfor i in x { break }\nif a { let b = 1}",
        "let a = x as u16\n(a, a)",
        "let a = if b { 1 } else { 2 }\n{ f(a) }\n#[unroll] for i in x { }\n!a",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_stock_lark_reads_the_corners(stock, body, newline):
    assert_read_alike(stock, f"fn f() {{\n{body}\n}}\nconst X: f32 = 1.0;".replace("\n", newline))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\ufeff//! File.\nfn f() { }",
        "@triton.jit\nfn f() -> T\n{ }\n@jit\npub fn g();",
        "fn f<T = A<B>>(x: A<B<C>>= None) where N >= 2,\n    M < N\n{ }\ntype A<T>= B<C<T>>;\nuse a::type;",
    ],
)
def test_stock_lark_reads_items(stock, text):
    assert_read_alike(stock, text)


@pytest.mark.parametrize(
    "body", ["let for = 1;", "x asf32", "for i inx { }", "let a = 1 let b = 2;", "1foo", "/* /* */", "let é = 1;"]
)
def test_stock_lark_refuses_what_the_compiler_does(stock, body):
    text = f"fn f() {{ {body} }}"
    assert parse(Source("t.tg", text))[1]
    with pytest.raises(UnexpectedInput):
        stock.parse(text)


def loads_from_cache(grammar, cache):
    parser = loading.load(grammar, cache)
    assert parser.parse("abc").children == ["bc"]
    return parser.source_path == "<deserialized>"


def test_the_cache_is_json_and_follows_the_grammar(tmp_path):
    cache = tmp_path / "new" / "tables"
    assert [loads_from_cache(grammar, cache) for grammar in (SMALL, SMALL, f"{SMALL}\n")] == [False, True, False]
    assert json.loads(cache.read_text().partition("\n")[2])


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data.replace(b"b-z", b"c-z"), lambda _: b""])
def test_a_damaged_cache_is_built_again(tmp_path, damage):
    loading.load(SMALL, cache := tmp_path / "tables")
    cache.write_bytes(damage(cache.read_bytes()))
    assert [loads_from_cache(SMALL, cache) for _ in range(2)] == [False, True]


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    assert not loads_from_cache(SMALL, tmp_path / "file" / "tables")
    assert not loads_from_cache(SMALL, tmp_path / "folder")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder"]


def test_several_writers_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(loads_from_cache, [SMALL] * 8, [tmp_path / "tables"] * 8))
    assert loads_from_cache(SMALL, tmp_path / "tables")
