"""A generated file under a tgc other than the one that wrote it."""

import importlib
import inspect
import os
import pickle
import shutil
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path

import pytest
import torch

import tgc
from tgc import _format2
from tgc.cli import main

ROOT = Path(__file__).parents[2]
DOUBLE = """
pub fn double<N>(x: &DenseTensor<[N], f32>) -> DenseTensor<[N], f32> {
    let mut y = empty_like(x);
    par for n in tiles(N) {
        y[n] = x[n] * 2.0;
    }
    y
}
"""


@pytest.fixture
def stale(tmp_path, monkeypatch):
    """Compiles `root.tg`, deletes all sources, and imports the file under another stamp."""
    monkeypatch.syspath_prepend(tmp_path)

    def stale(text, edit=lambda code: code):
        (tmp_path / "root.tg").write_text(text)
        output = tmp_path / "stored.py"
        assert main(["compile", str(tmp_path / "root.tg"), "-o", str(output)]) == 0
        assert str(tmp_path) not in output.read_text()
        output.write_text(edit(output.read_text()))
        for source in list(tmp_path.rglob("*.tg")):
            source.unlink()
        monkeypatch.setattr(_format2, "stamp", lambda: "another")
        with warnings.catch_warnings(record=True, action="always") as caught:
            module = importlib.import_module("stored")
        assert [f"tgc compile root.tg -o {output}" in str(each.message) for each in caught] == [True]
        return module

    yield stale
    sys.modules.pop("stored", None)


def test_nothing_of_the_stale_code_is_used(stale):
    module = stale(DOUBLE, lambda code: code.replace("rt.", "rt.gone_").replace("import device", "import gone"))
    assert module.double(torch.ones(2)).tolist() == [2, 2]
    assert module.__all__ == ["double"] and module.__file__.endswith("stored.py")
    assert pickle.loads(pickle.dumps(module.double)) is module.double
    assert "Mock" not in repr(list(map(type, vars(module).values())))


def test_a_kernel_with_roles_is_compiled_again(stale):
    text = (ROOT / "examples" / "matmul.tg").read_text()
    module = stale(text, lambda code: code.replace("import warps", "import gone").replace("rt.Roles", "rt.Gone"))
    assert pickle.loads(pickle.dumps(module.matmul))(torch.ones(1, 3), torch.ones(3, 2)).tolist() == [[3, 3]]


def test_imports_are_carried_even_two_of_one_name(stale, tmp_path):
    (tmp_path / "away").mkdir()
    (tmp_path / "part.tg").write_text("pub const N: usize = 1;")
    (tmp_path / "away" / "part.tg").write_text("pub const N: usize = 20;")
    (tmp_path / "away" / "far.tg").write_text("use part::N;\npub const M: usize = N;")
    (tmp_path / "linked.tg").symlink_to(tmp_path / "away" / "far.tg")
    assert stale("use part::N;\nuse linked::M;\npub fn f() -> usize { M + N }").f() == 21


def test_text_stays_text_and_any_name_works(stale):
    text = "\"\"\" ''' \\ \\N{x} {{ y }} {% z %} \u2028 \x85 \t é tl.x\\"
    names = ["_format2", "_STALE", "_SOURCES", "format2", "tgc", "tl", "rt", "lambda", "__x"]
    module = stale("".join(f"/// {text}\npub fn {name}() -> usize {{ {at} }}\n" for at, name in enumerate(names)))
    assert [getattr(module, name)() for name in names] == list(range(len(names)))
    assert inspect.unwrap(module.tl).__doc__ == text


def test_a_source_that_no_longer_compiles_names_its_file(stale):
    with pytest.raises(tgc.CompileError, match=r"(?s)root\.tg:3.*stored\.py"):
        stale(DOUBLE, lambda code: code.replace("= empty_like(x);", "= gone(x);"))


def test_another_checkout_with_the_same_version_gives_its_fixes(tmp_path):
    (tmp_path / "root.tg").write_text(f"pub use ops::softmax;\n{DOUBLE}")
    assert main(["compile", str(tmp_path / "root.tg")]) == 0
    (tmp_path / "root.tg").unlink()
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    for package, folder in folders.items():
        shutil.copytree(ROOT / folder, tmp_path.joinpath(*package.split(".")))
    (tmp_path / "tgc" / "ops" / "softmax.tg").write_text("pub fn softmax() -> usize { 7 }")
    for path in tmp_path.glob("tgc/**/*.py"):
        path.write_text(path.read_text().replace("TensorParam", "RenamedParam"))
    script = """
import pickle, torch
from root import double, softmax
import root
assert softmax() == 7 and double(torch.ones(2)).tolist() == [2, 2]
assert b"root" in pickle.dumps(double)
"""
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}, "text": True}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, **options)
    assert (done.returncode, done.stderr.count("another version of tgc")) == (0, 1), done.stderr
