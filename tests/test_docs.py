"""The code in the README and the tutorial runs, and the docs' links lead somewhere."""

import re
from pathlib import Path

import pytest

from tgc.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_runs():
    Path("tutorial.tg").write_text("\n".join(blocks("docs/tutorial.md", "rust")))
    names = {}
    exec("\n".join(blocks("docs/tutorial.md", "python")), names)
    assert names["kernels"].__all__ == ["add", "softmax", "linear_relu", "causal_attention"]


def test_the_readme_shows_the_example_and_its_real_error(capsys):
    [kernel] = blocks("README.md", "rust")
    assert kernel == (ROOT / "examples" / "matmul.tg").read_text()
    Path("matmul.tg").write_text(kernel.replace("b[k, n]", "b[n, k]"))
    assert main(["check", "matmul.tg"]) == 1
    assert blocks("README.md", "text")[0] in capsys.readouterr().err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
