"""Makes the kept files of the current formats: `python -m tests.robustness.keeping`.

Run it when a format gets a new number. The files of a released format never change.
"""

import os
import tempfile
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

import pytest

import tgc
from tests.kernels.compiling import meta, searches
from tests.torch_integration.pretend import Pretence
from tgc.cli import main
from tgc.codegen.module import FORMAT
from tgc.runtime.devices import absent_gpu
from tgc.runtime.tuning import pins, tuner
from tgc.runtime.tuning.choice import Choice

FOLDER = Path(__file__).with_name("formats")
GPU = replace(absent_gpu("sm_90"), name="A GPU", gpu=0)


def imported(path):
    """The name ends in `.txt`, so that no formatter touches the file."""
    loader = SourceFileLoader(f"kept_{path.name.partition('.')[0]}", str(path))
    module = module_from_spec(spec_from_loader(loader.name, loader))
    loader.exec_module(module)
    return module


def choices(module):
    """What the tuner chooses for a tile kernel, a pointer kernel and a `fastest!`, as a tuning file spells it."""
    square, chosen = meta(4096, 4096), []
    token = tuner.watching.set(chosen)
    for function, *args in (module.matmul, square, square), (module.scale, meta(2**26), 2**26, 2.0):
        [search] = searches("sm_90", function, *args)
        search.device = GPU
        chosen.clear()
        tuner.choose_plan(search, [arg for arg in (*args, square) if hasattr(arg, "shape")], [])
        yield search.encode(chosen[-1][1])
    tuner.watching.reset(token)
    [contest] = (value for value in vars(module).values() if isinstance(value, Choice))
    yield {"arm": contest.run(GPU, [lambda: 0, lambda: 1], [square, square])}


def tune_into(path, patch):
    """Adds the tuning of `program.tg` on a pretended GPU to a tuning file."""
    Pretence(patch)
    with tgc.tune(path):
        return list(choices(tgc.load(FOLDER / "program.tg")))


if __name__ == "__main__":
    generated, tuning = FOLDER / f"generated_{FORMAT}.py.txt", FOLDER / f"tuning_{pins.FORMAT}.json"
    if not generated.exists():
        assert main(["compile", str(FOLDER / "program.tg"), "-o", str(generated)]) == 0
    if not tuning.exists():
        with tempfile.TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
            os.environ["TGC_CACHE_DIR"] = cache
            print(*tune_into(tuning, patch), sep="\n")
