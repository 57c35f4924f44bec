"""Each diagnostic code has a page, whose wrong example gives that code and whose mended example gives nothing."""

import ast
import re
from pathlib import Path

import pytest

from tgc._files import Files
from tgc._pipeline import check, reformat, translate
from tgc.cli import explain, main
from tgc.dsl.checker.errors import Code
from tgc.grammar import Source
from tgc.grammar.encoding import decode

ROOT = Path(__file__).parents[2]
PAGE = re.compile(r"# [^\n]+\n\n.+\n\nWrong:\n\n```tg\n(.+)```\n\nMended:\n\n```tg\n(.+)```\n", re.DOTALL)
# These mistakes cannot be shown on a page, which says how they come about.
AS_SAVED = {
    "not-text": lambda text: decode(text.encode("latin-1")),
    "too-large": lambda text: text * 100_000,
}
# These back up the borrow rules, which stop every known program first.
REPORTED_AS = {"aliased-access": "borrow-conflict", "aliased-arguments": "borrow-conflict"}
# The position of the code among the arguments of what makes a diagnostic.
MAKERS = {"Diagnostic": 1, "MalformedError": 0, "report_once": 0, "warn": 0}


def codes_in_the_compiler():
    found = {code.value for code in Code}
    for path in (path for folder in ("grammar", "dsl", "codegen") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            at = MAKERS.get(ast.unparse(node.func).rpartition(".")[2]) if isinstance(node, ast.Call) else None
            if at is not None and len(node.args) > at and isinstance(node.args[at], ast.Constant):
                found.add(node.args[at].value)
    return found


def test_the_pages_are_the_compilers_codes():
    assert set(explain.codes()) == codes_in_the_compiler()


@pytest.mark.parametrize("code", explain.codes())
def test_the_examples(code):
    wrong, mended = PAGE.fullmatch(explain.page(code)).groups()
    found = check(Source("wrong.tg", AS_SAVED.get(code, str)(wrong)), Files()).diagnostics
    assert [diagnostic.code for diagnostic in found] == [REPORTED_AS.get(code, code)]
    generated, found = translate(Source("mended.tg", mended), Files())
    assert found == []
    compile(generated, "mended.py", "exec")
    assert reformat(Source("mended.tg", mended))[0] == mended


def test_a_report_leads_to_its_page(tmp_path, capsys):
    (tmp_path / "wrong.tg").write_text("fn f() -> f32 { missing }")
    assert main(["check", str(tmp_path / "wrong.tg")]) == 1
    command = re.search(r"`tgc (explain .+)`\n\Z", capsys.readouterr().err)[1]
    assert main(command.split()) == 0
    text = capsys.readouterr().out
    assert text.startswith("unknown-name: a name is not defined\n")
    assert "Mended:\n\n    fn " in text


def test_finding_a_code(capsys):
    assert main(["explain"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == explain.codes()
    assert main(["explain", "error[axis-mismatch]:"]) == 0
    assert main(["explain", "axis-mismach"]) == 2
    assert "did you mean `axis-mismatch`?" in capsys.readouterr().err
