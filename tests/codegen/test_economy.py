"""The kernels of the library and the examples read no tile twice, and compute nothing that they do not use."""

import ast
from collections import Counter
from pathlib import Path

import pytest
import torch

import tgc
from tgc.cli import main

ROOT = Path(__file__).parents[2]
SOURCES = [ROOT / "ops" / "ops.tg", *sorted((ROOT / "examples").glob("*.tg"))]


def unused(kernel):
    names = [node for node in ast.walk(kernel) if isinstance(node, ast.Name)]
    assigned = {
        target.id
        for node in ast.walk(kernel)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    return assigned - {name.id for name in names if isinstance(name.ctx, ast.Load)}


def reads(body):
    """Those of one run of statements. A read with a form for TMA counts by its form for pointers."""
    for statement in body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test).endswith(" is None"):
            yield from reads(statement.body)
        elif isinstance(statement, ast.Assign) and (text := ast.unparse(statement.value)).startswith("tl.load("):
            yield text


def repeated(kernel):
    bodies = [getattr(node, part) for node in ast.walk(kernel) for part in ("body", "orelse") if hasattr(node, part)]
    counts = [Counter(reads(body)) for body in bodies if isinstance(body, list)]
    return {read for count in counts for read in count if count[read] > 1}


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_no_work_is_wasted(source, tmp_path):
    assert main(["compile", str(source), "-o", str(tmp_path / "out.py")]) == 0
    functions = [
        node for node in ast.parse((tmp_path / "out.py").read_text()).body if isinstance(node, ast.FunctionDef)
    ]
    kernels = [node for node in functions if "triton.jit" in map(ast.unparse, node.decorator_list)]
    assert {kernel.name: waste for kernel in kernels if (waste := unused(kernel) | repeated(kernel))} == {}


def test_reads_whose_fills_are_the_two_zeros_are_not_shared():
    module = tgc.compile("""
    pub fn f<N>(x: &DenseTensor<[N], f32>, y: &mut DenseTensor<[N], f32>) {
        par for n in tiles(N) {
            y[n] = 1.0 / x.get([n + 1], 0.0) - 1.0 / x.get([n + 1], -0.0);
        }
    }
    """)
    y = torch.ones(2)
    module.f(torch.ones(2), y)
    assert y.tolist() == [0.0, torch.inf]
