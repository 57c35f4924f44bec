"""The files that earlier versions wrote still load and run. `keeping.py` makes those of a new format."""

import json
import warnings

import pytest
import torch

import tgc
from tests.kernels.compiling import searches
from tests.kernels.support import DEVICE, assert_close, randn
from tests.robustness.keeping import FOLDER, choices, imported
from tests.torch_integration.pretend import Pretence
from tgc.runtime.generated import FORMATS
from tgc.runtime.schedules.preference import Preference, forced
from tgc.runtime.tuning import pins


@pytest.fixture(params=FORMATS)
def kept(request):
    return imported(FOLDER / f"generated_{request.param}.py.txt")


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
    with pytest.raises(tgc.LaunchError, match="too few columns: 1"):
        kept.column_sums(randn(3, 1))


def test_pointer_kernels(kept):
    kept.scale(x := torch.ones(300, device=DEVICE), 299, 2.0)
    assert x.tolist() == [2] * 299 + [1]
    kept.number[(2,)](x := torch.zeros(32, dtype=torch.int32, device=DEVICE), BLOCK=16)
    assert x.tolist() == list(range(32))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("tuning_*.json")), ids=lambda path: path.stem)
def test_a_tuning_file_still_decides(path, monkeypatch, tmp_path):
    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path))
    pretence = Pretence(monkeypatch)
    tgc.pin(path)
    with warnings.catch_warnings(action="error"):
        chosen = list(choices(imported(FOLDER / f"generated_{path.stem.rpartition('_')[2]}.py.txt")))
    winners = [entry["timings"][0]["config"] for entry in json.loads(path.read_text())["entries"]]
    assert pretence.timed == 0 and len(winners) == 3
    assert all(winner in chosen for winner in winners)


def test_the_current_tuning_format_is_kept():
    assert list(FOLDER.glob(f"tuning_{pins.FORMAT}_of_*.json"))
