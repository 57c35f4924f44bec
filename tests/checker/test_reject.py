"""Each file in reject/ marks its mistakes with `//~ error: code`, and has their rendering beside it.

`TGC_BLESS=1 pytest` rewrites the renderings.
"""

import os
import re
from pathlib import Path

import pytest

from tests.checker.support import check_text
from tgc.dsl.checker.errors import Code
from tgc.grammar.render import render

HERE = Path(__file__).parent
PROGRAMS = sorted((HERE / "reject").glob("*.tg"))
MARK = re.compile(r" //~ (error|warning): ([\w-]+)")
each_program = pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)


def diagnostics(path):
    return check_text(MARK.sub("", path.read_text()), path.name, library=(HERE / "library.tg").read_text()).diagnostics


def marks(path):
    lines = enumerate(path.read_text().split("\n"), start=1)
    return [(number, *mark) for number, line in lines for mark in MARK.findall(line)]


@each_program
def test_each_mistake_gives_its_one_error(path):
    assert [(d.line, d.severity, d.code) for d in diagnostics(path)] == marks(path)


@each_program
def test_rendering(path):
    text, snapshot = "\n".join(render(d).rstrip("\n") + "\n" for d in diagnostics(path)), path.with_suffix(".txt")
    if os.environ.get("TGC_BLESS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()


def test_each_code_has_a_case():
    assert {code for path in PROGRAMS for _, _, code in marks(path)} >= set(Code)
