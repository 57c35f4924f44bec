"""A wheel holds every file of the package, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def files_in(folder):
    return {
        path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.parent.name != "__pycache__"
    }


def test_the_wheel(tmp_path):
    checkout, site, away = (tmp_path / name for name in ("checkout", "site", "away"))
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    for folder in folders.values():
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    pip = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "-w", tmp_path, checkout], check=True)
    subprocess.run([*pip, "install", *offline, "--no-compile", "--target", site, *tmp_path.glob("*.whl")], check=True)
    for package, folder in folders.items():
        assert files_in(ROOT / folder) - files_in(site.joinpath(*package.split("."))) == set()

    away.mkdir()
    shutil.copy(ROOT / "examples" / "matmul.tg", away)
    options = {"cwd": away, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    subprocess.run([site / "bin" / "tgc", "compile", "matmul.tg"], **options)
    script = f"""
import sys, torch, tgc
from matmul import matmul
assert tgc.__file__.startswith({str(site)!r})
assert matmul(torch.ones(2, 3), torch.ones(3, 1)).tolist() == [[3.0], [3.0]]
assert not {{"lark", "tgc.grammar", "tgc.dsl", "tgc.codegen"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], **options)
