"""Highlighting, the glossary, the IPython magic and `--help` keep up with the language and the commands."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from tests.tools.test_format import TOUR
from tgc.cli import _COMMANDS, main
from tgc.cli.lsp import glossary
from tgc.dsl.checker import terms
from tgc.dsl.core import builtins
from tgc.dsl.core.elements import Prim
from tgc.grammar.lexer.tokens import KEYWORDS

EXTENSION = Path(__file__).parents[2] / "editors" / "vscode"


def test_pygments_finds_the_lexer():
    assert get_lexer_for_filename("matmul.tg").name == "tg"
    text = '/// Doc\npar for i in 0..N { /* a /* b */ c */ triton::where(exp(1e-5 as bf16), "{M}") }'
    text += " f: impl Fn"
    kinds = {text: kind for kind, text in get_lexer_by_name("tg").get_tokens(text)}
    expected = {
        "/// Doc": String.Doc,
        "par": Keyword,
        "impl": Keyword,
        "0": Number.Integer,
        "..": Operator,
        " c ": Comment.Multiline,
        "where": Name.Function,
        "exp": Name.Builtin,
        "1e-5": Number.Float,
        "bf16": Keyword.Type,
        "{M}": String.Interpol,
    }
    assert {text: kinds.get(text) for text in expected} == expected


def test_the_lexer_loses_nothing():
    text = TOUR + '$ " /* \\\n'
    tokens = list(get_lexer_by_name("tg").get_tokens(text))
    assert "".join(piece for _, piece in tokens) == text
    assert not any("Error" in str(kind) for kind, _ in tokens)


def test_the_textmate_grammar_knows_each_keyword_and_element_type():
    contributed = json.loads((EXTENSION / "package.json").read_text())["contributes"]
    assert json.loads((EXTENSION / contributed["languages"][0]["configuration"]).read_text())["comments"]
    rules = json.loads((EXTENSION / contributed["grammars"][0]["path"]).read_text())["patterns"]

    def scope(word):
        return next(rule["name"] for rule in rules if "match" in rule and re.fullmatch(rule["match"], word))

    assert all(re.match("keyword|storage|constant.language", scope(word)) for word in KEYWORDS)
    assert {scope(prim.value) for prim in Prim} == {"support.type.primitive.tg"}


def test_the_glossary_has_each_builtin():
    assert set(builtins.FUNCTIONS) <= set(glossary.FUNCTIONS)
    assert {name for names in builtins.METHODS.values() for name in names} <= set(glossary.METHODS)
    assert set(terms.CONSTRUCTORS) <= set(glossary.TYPES)


@pytest.mark.parametrize("command", _COMMANDS)
def test_help_describes_every_argument(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert _COMMANDS[command].__doc__.strip() in text
    assert not re.search(r"^  [A-Z]+\n(?!   )", text, re.MULTILINE)


def test_the_server_says_what_it_lacks(monkeypatch, capsys):
    monkeypatch.setattr("tgc.cli.lsp.find_spec", lambda name: None)
    assert main(["lsp"]) == 2
    assert "pip install" in capsys.readouterr().err


def test_the_cell_magic(tmp_path):
    (tmp_path / "library.tg").write_text("pub fn double(x: f32) -> f32 { x + x }")
    kernel = """use library::double;
pub fn twice<N>(x: &mut DenseTensor<[N], f32>) { par for n in tiles(N) { x[n] = double(x[n]); } }"""
    cells = [
        "%load_ext tgc",
        f"%%tg\n{kernel}",
        f"%%tg kernels\n{kernel}",
        "import torch; x = torch.ones(2); twice(x); kernels.twice(x); print(x.tolist())",
        "%%tg\nfn f() -> f32 {\n    missing\n}",
        "%%tg not a name\nfn f() {}",
    ]
    script = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(ipython_dir=".", colors="nocolor")
print([shell.run_cell(cell).success for cell in {cells!r}])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "[4.0, 4.0]" in done.stdout
    assert "<cell>:3:5" in done.stdout
    assert "Traceback" not in done.stdout
    assert "is not a name" in done.stderr
    assert done.stdout.endswith("[True, True, True, True, False, False]\n")
