"""The tuner: what it keeps, and what it leaves alone. Timing needs a GPU; the cache and the model do not."""

import io
import json
import logging
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tgc
from tests.kernels.compiling import meta, searches
from tests.kernels.support import EXAMPLES, assert_close, program, randn
from tgc.runtime.launch.site import forget_plans
from tgc.runtime.schedules import candidates, untimed
from tgc.runtime.schedules.problem import layout_of
from tgc.runtime.tuning import store, tuner


def search_for(m, k=4096, n=4096):
    [search] = searches("sm_90", tgc.load(EXAMPLES / "matmul.tg").matmul, meta(m, k), meta(k, n))
    return search


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(store, "_known", {})
    return store.Key("site", uuid.uuid4().hex, "gpu", "class")


def test_lengths_share_a_size_class():
    assert len({search_for(m).size_class() for m in (4097, 5000, 8191, 8192)}) == 1
    assert search_for(4096).size_class() != search_for(4097).size_class()
    assert len({search_for(m).size_class() for m in range(1, 513)}) == 6


def test_candidates_suit_other_calls_of_the_size_class():
    calls = [search_for(m) for m in (1100, 1300, 1700, 2048)]
    for tuned in calls[0], calls[-1]:
        configs = tuned.candidates()
        for call in calls:
            assert min(map(call.estimate, configs)) < 1.1 * call.estimate(call.candidates()[0])


def test_untimed_calls_share_one_search_and_ignore_earlier_calls(monkeypatch):
    searched = []
    monkeypatch.setattr(untimed, "rank", lambda *args: searched.append(args) or candidates.rank(*args))

    def choices(lengths):
        loop = search_for(1).loop
        monkeypatch.setattr(loop, "untimed", untimed.Untimed(loop.by_name, loop.sizes, loop.read_only))
        return {m: search_for(m).untimed() for m in lengths}

    lengths = range(1025, 2049, 31)
    forwards = choices(lengths)
    monkeypatch.setattr(candidates, "_CANDIDATES", 28)
    assert (choices(reversed(lengths)), len(searched)) == (forwards, 2)
    for m in lengths[0], lengths[9]:
        call = search_for(m)
        assert call.estimate(forwards[m][0]) < 1.1 * call.estimate(call.candidates()[0])


@pytest.mark.parametrize(
    "tensor",
    [meta(300, 1000), meta(300, 1001), meta(1000, 304).T, meta(300, 2000)[:, ::2], meta(1, 1024).expand(300, 1024)],
    ids=["off sectors", "unaligned", "transposed", "strided", "expanded"],
)
def test_a_rounded_call_lies_in_memory_as_the_call_does(tensor):
    def facts(x):
        return x.contiguous, x.has_aligned_rows, x.has_rows_on_sectors, [stride == 0 for stride in x.strides]

    layout = layout_of(tensor, 2, None)
    assert facts(layout.rounded(32)) == facts(layout.rounded(32).rounded(1)) == facts(layout)


def test_candidates_are_few_and_survive_json():
    search = search_for(3000)
    configs = search.candidates()
    assert 4 <= len(configs) <= 30
    assert [search.decode(json.loads(json.dumps(search.encode(c)))) for c in configs] == configs


def test_a_long_product_times_few_candidates_of_both_back_ends():
    configs = search_for(4096).candidates()
    assert len(configs) <= 16
    assert {bool(config.kernels[0].consumers) for config in configs} == {False, True}


@pytest.mark.parametrize(
    "damage",
    [{"strategy": "other"}, {"parts": 0}, {"repack": {"c": 0}}, {"kernels": []}, {"kernels": [{"blocks": {"m": 3}}]}],
)
def test_a_damaged_configuration_is_refused(damage):
    search = search_for(512)
    with pytest.raises((ValueError, KeyError, TypeError)):
        search.decode(search.encode(search.candidates()[0]) | damage)


def test_the_cache_outlives_the_process_and_damage(key, tmp_path):
    timings = [store.Timing({"x": 1}, 2.0, 3.0)]
    with store.locked(key):
        store.write(key, timings)
    [path] = tmp_path.glob("tuning/*.json")
    whole = path.read_text()
    for text, found in [(whole, timings), (whole[:-9], []), ("[]", []), (whole.replace("2.0", '"2"'), [])]:
        store._known.clear()
        path.write_text(text)
        assert store.read(key) == found


def test_an_unwritable_cache_costs_only_time(key, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with store.locked(key):
        store.write(key, [store.Timing({}, 1.0, None)])
    assert len(store.read(key)) == 1


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only_when_slow(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(tuner, "make_plan", lambda recipe, device: time.sleep(0.2))
    search = search_for(64)
    for patience, shown in (60, False), (0.1, is_terminal):
        monkeypatch.setattr(tuner, "_PATIENCE", patience)
        tuner.compile_all(search, search.fallbacks())
        assert ("tgc: tuning matmul" in screen.getvalue()) == shown


def test_one_tuning_serves_a_class_and_leaves_no_trace(gpu, key, caplog):
    update = program("products").batched_update
    forget_plans()
    with caplog.at_level(logging.INFO, "tgc"):
        for m in (1025, 1500, 2048, 1025):
            c, a, b = randn(2, m, 512), randn(2, m, 1024, dtype=torch.float16), randn(2, 1024, 512, dtype=torch.float16)
            want = c.double() + a.double() @ b.double()
            update(c, a, b)
            assert_close(c, want)
            store._known.clear()
            forget_plans()
    assert sum("tuned" in message for message in caplog.messages) == 1


def test_threads_start_cold_together(gpu, key):
    matmul, a = tgc.load(EXAMPLES / "matmul.tg").matmul, randn(1024, 1024, dtype=torch.float16)
    torch.cuda.synchronize()
    forget_plans()

    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            return matmul(a, a).cpu()

    with ThreadPoolExecutor(4) as pool:
        for c in pool.map(work, range(4)):
            assert_close(c, a.double() @ a.double())
