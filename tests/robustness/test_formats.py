"""What becomes of the files that earlier versions wrote. `keeping.py` makes those of a new format."""

import json
import shlex
import shutil
import warnings

import pytest
import torch
import triton

import tgc
from tests.kernels.compiling import searches
from tests.kernels.support import DEVICE, assert_close, randn
from tests.robustness.keeping import FOLDER, choices, imported, tune_into
from tests.torch_integration.pretend import Pretence
from tgc import _format2
from tgc.cli import main
from tgc.codegen import FORMAT
from tgc.runtime.schedules.preference import Preference, forced
from tgc.runtime.tuning import pins

TUNINGS = [FOLDER / f"tuning_{format}.json" for format in range(1, pins.FORMAT + 1)]


@pytest.fixture(scope="module", params=range(2, FORMAT + 1))
def kept(request):
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="another version of tgc"):
        patch.setattr(_format2, "stamp", lambda: "another")
        return imported(FOLDER / f"generated_{request.param}.py.txt")


def test_format_1_is_refused_with_the_command_that_mends_it(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "my kernels")
    with pytest.raises(ImportError, match="format 1") as error:
        imported(folder / "generated_1.py.txt")
    program, *arguments = shlex.split(str(error.value).partition("again: ")[2])
    assert program == "tgc" and main(arguments) == 0
    assert imported(folder / "generated_1.py.txt").twice(4) == 8


@pytest.mark.parametrize("tma", ["none", "all"])
@pytest.mark.parametrize("strategy", ["direct", "jam", "split", "gather"])
def test_tile_kernels(kept, strategy, tma):
    a, b, gain = randn(40, 48), randn(48, 72), randn(48)
    wish = Preference(strategy, tile=32, tma=tma, persistent=tma == "all", repack=tma == "all")
    with forced(wish):
        assert_close(kept.matmul(a, b), a.double() @ b.double())
        assert_close(kept.column_sums(a.view(4, 10, 48), gain), a.sum(0) * gain / 48**0.5)
        found = searches("sm_90", lambda *x: (kept.matmul(*x), kept.column_sums(x[0])), a.to("meta"), b.to("meta"))
        assert strategy in {search.settled().strategy for search in found}


def test_host_code_and_gradients(kept):
    a, b, weights = randn(5, 7).requires_grad_(), randn(7, 3).requires_grad_(), randn(5, 3)
    got, want = (torch.autograd.grad(product(a, b), (a, b), weights) for product in (kept.matmul, torch.mm))
    torch.testing.assert_close(got, want)
    assert_close(kept.best(a.detach(), b.detach()), a @ b)
    assert kept.twice(4) == 8
    with pytest.raises(tgc.LaunchError, match="too few columns: 1"):
        kept.column_sums(randn(3, 1))


def test_pointer_kernels(kept):
    kept.scale(x := torch.ones(300, device=DEVICE), 299, 2.0)
    assert x.tolist() == [2] * 299 + [1]
    kept.number[(2,)](x := torch.zeros(32, dtype=torch.int32, device=DEVICE), BLOCK=16)
    assert x.tolist() == list(range(32))


def entries_of(path):
    return json.loads(path.read_text())["entries"]


@pytest.mark.parametrize("path", TUNINGS, ids=lambda path: path.stem)
def test_a_tuning_file_opens_whole_and_decides_for_the_same_code(path, monkeypatch, tmp_path):
    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path / "first"))
    entries = entries_of(path)
    read = [(key.site, [each.config for each in timings]) for key, timings in pins.read_file(str(path)).items()]
    assert read == [(entry["site"], [each["config"] for each in entry["timings"]]) for entry in entries]

    # An entry is keyed by a digest of its site's generated code, which changes with the compiler.
    tune_into(now := tmp_path / "now.json", monkeypatch)
    digests = {entry["site"]: entry["digest"] for entry in entries_of(now)}
    text = path.read_text()
    for entry in entries:
        text = text.replace(entry["digest"], digests[entry["site"]])
    now.write_text(text.replace(json.loads(text)["triton"], triton.__version__))

    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path / "second"))
    pretence = Pretence(monkeypatch)
    tgc.pin(now)
    with warnings.catch_warnings(action="error"):
        chosen = list(choices(tgc.load(FOLDER / "program.tg")))
    assert pretence.timed == 0 and len(entries) == 3
    assert all(entry["timings"][0]["config"] in chosen for entry in entries)
