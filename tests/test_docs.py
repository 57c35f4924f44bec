"""The code in the README and the tutorial runs, and the docs' links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tgc
from tgc.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_runs():
    Path("tutorial.tg").write_text("\n".join(blocks("docs/tutorial.md", "rust")))
    names = {}
    exec("\n".join(blocks("docs/tutorial.md", "python")), names)
    assert names["kernels"].__all__ == ["add", "softmax", "linear_relu", "causal_attention", "bumps"]


def test_the_readme_shows_the_example_and_its_real_error(capsys):
    [kernel] = blocks("README.md", "rust")
    assert kernel == (ROOT / "examples" / "matmul.tg").read_text()
    Path("matmul.tg").write_text(kernel.replace("b[k, n]", "b[n, k]"))
    assert main(["check", "matmul.tg"]) == 1
    assert blocks("README.md", "text")[0] in capsys.readouterr().err


def test_each_mistake_that_the_reference_shows_has_its_error():
    shown = re.compile(r"\S.*; // not `(.+)`: error\[([\w-]+)\]")
    examples = [(text, found) for text in blocks("docs/language.md", "rust") if (found := shown.search(text))]
    assert len(examples) == 3
    for text, found in examples:
        with pytest.raises(tgc.CompileError) as error:
            tgc.compile(text.replace(found[0], found[1]))
        assert [each.code for each in error.value.diagnostics] == [found[2]]


def test_a_package_ships_its_source_in_a_wheel():
    Path("fastnorm").mkdir()
    Path("pyproject.toml").write_text(*blocks("docs/packaging.md", "toml"))
    Path("fastnorm/__init__.py").write_text(*blocks("docs/packaging.md", "python"))
    Path("fastnorm/helpers.tg").write_text("pub const UNIT: f32 = 4.0;")
    Path("fastnorm/kernels.tg").write_text("use helpers::UNIT;\npub fn normalize(x: f32) -> f32 { x / UNIT }")
    pip, offline = [sys.executable, "-m", "pip", "-q"], ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "."], check=True)
    subprocess.run([*pip, "install", *offline, "--target", "site", *Path().glob("*.whl")], check=True)
    script = "import pickle; assert pickle.loads(b'cfastnorm.kernels\\nnormalize\\n.')(2.0) == 0.5\n"
    script += "import fastnorm; assert b'fastnorm.kernels' in pickle.dumps(fastnorm.normalize)"
    subprocess.run([sys.executable, "-c", script], cwd="site", check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
