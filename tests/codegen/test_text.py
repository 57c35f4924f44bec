"""The generated file: the same each time, and users' text stays text in it."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tgc
from tgc.codegen.text import WIDTH

OPS = Path(__file__).parents[2] / "ops"
TEMPLATE = """
pub fn {name}<T: Float, N>(x: &DenseTensor<[N], T>, {name}: f32) -> DenseTensor<[N], T> {{
    let mut y = empty_like(x);
    let by = {name};
    par for n in tiles(N) {{
        let {name} = x[n] as f32 * by;
        y[n] = {name} as T;
    }}
    y
}}
"""
NAMES = """
    tl torch triton tg rt scalars lambda class range float num_warps device check
    BLOCK_N INDEX x_stride0 n_ok tile _x __x
"""


@pytest.mark.parametrize("name", NAMES.split())
def test_any_name_works(name):
    function = getattr(tgc.compile(TEMPLATE.format(name=name)), name)
    assert function(torch.ones(3), 2.0).tolist() == [2.0] * 3


def test_text_stays_text(tmp_path):
    text = "\"\"\" ''' \\ \\N{x} {{ y }} {% z %} é 漢"
    path = tmp_path / "a \"b\" '''\\ {{c}} coding: rot13.tg"
    path.write_text(f"""
        /// {text}
        ///
        /// ends with a quote"
        pub fn f<N>(x: &mut DenseTensor<[N], f32>, at: usize) {{
            assert!(N > 1, "\\"); import os # {{{{}}}} {{N}}");
            par for i in 0..1 {{ // {text}
                unsafe {{ x[at] = 1.0; }}
            }}
        }}
    """)
    f = tgc.load(path).f
    assert inspect.getdoc(f) == f'{text}\n\nends with a quote"'
    with pytest.raises(tgc.LaunchError) as error:
        f(torch.ones(1), 0)
    assert str(error.value).endswith('"); import os # {} 1')
    with pytest.raises(IndexError, match=r"\{\{c\}\} coding: rot13\.tg:8"):
        f(torch.ones(2), 2)


def test_output_is_the_same_in_each_process(tmp_path):
    outputs = []
    for seed in "12":
        command = [sys.executable, "-m", "tgc", "compile", OPS / "fp8.tg", "-o", tmp_path / f"fp8_{seed}.py"]
        subprocess.run(command, check=True, env={"PYTHONHASHSEED": seed})
        outputs.append((tmp_path / f"fp8_{seed}.py").read_text())
    assert outputs[0] == outputs[1]
    assert max(map(len, outputs[0].split("\n"))) <= WIDTH + 20
