"""A kill, a full disk or a spoilt cache loses nothing, and what a cache holds never runs."""

import errno
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import tgc
from tests.torch_integration.pretend import MATMUL, Pretence
from tgc.cli import main

TUNED = ("last", True)
DYING = """
import os, signal, sys
from tgc.cli import main
os.{step} = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


@pytest.fixture
def pretence(monkeypatch, tmp_path):
    monkeypatch.setenv("TGC_CACHE_DIR", str(tmp_path / "cache"))
    return Pretence(monkeypatch)


@contextmanager
def full_disk(room=40):
    """The kernel itself cuts each write short."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def die(*args):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_kill_while_compiling(tmp_path, step):
    source, output = tmp_path / "a.tg", tmp_path / "a.py"
    source.write_text(MATMUL)
    assert main(["compile", str(source)]) == 0
    before = output.read_bytes()
    source.write_text(MATMUL.replace("matmul", "product"))
    assert subprocess.run([sys.executable, "-c", DYING.format(step=step), "compile", source]).returncode == -9
    assert output.read_bytes() == before
    assert main(["compile", str(source)]) == 0
    assert "def product" in output.read_text()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("moment", ["timing", "writing the cache", "writing the file"])
def test_a_kill_while_tuning(pretence, tmp_path, moment):
    with tgc.tune(path := tmp_path / "tuning.json"):
        pretence.matmul()
    before = path.read_bytes()
    if not (child := os.fork()):
        try:
            pretence.measure = die if moment == "timing" else pretence.measure
            os.replace = die if moment == "writing the cache" else os.replace
            with tgc.tune(path):
                pretence.matmul(gpu="Another")
                os.replace = die
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -9
    assert path.read_bytes() == before
    pretence.restart()
    with tgc.tune(path):
        assert pretence.matmul() == pretence.matmul(gpu="Another") == TUNED
    assert pretence.timed == (1 if moment == "writing the file" else 2)
    assert len(json.loads(path.read_text())["entries"]) == 2


def test_a_full_disk_while_tuning(pretence, tmp_path):
    with tgc.tune(path := tmp_path / "tuning.json"):
        pretence.matmul()
    before = path.read_bytes()
    with pytest.raises(OSError, match=r"tuning\.json") as error, full_disk(), tgc.tune(path):
        assert pretence.matmul(gpu="Another") == TUNED
    assert (error.value.errno, path.read_bytes()) == (errno.EFBIG, before)
    assert not list(tmp_path.rglob("*.tmp"))
    assert len(list(tmp_path.glob("cache/tuning/*.json"))) == 1


def test_a_cache_that_is_cut_short(pretence, tmp_path):
    pretence.matmul()
    [entry] = tmp_path.glob("cache/tuning/*.json")
    whole = entry.read_bytes()
    for length in (0, 1, len(whole) // 2, len(whole) - 1):
        entry.write_bytes(whole[:length])
        pretence.restart()
        assert (pretence.matmul(), entry.read_bytes()) == (TUNED, whole)


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def with_each_leaf_replaced(value, new):
    if not isinstance(value, dict | list):
        yield new
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        for changed in with_each_leaf_replaced(value[key], new):
            (copy := value.copy())[key] = changed
            yield copy


def test_what_a_cache_holds_is_only_data(pretence, tmp_path):
    pretence.matmul()
    [entry] = tmp_path.glob("cache/tuning/*.json")
    record, witness = json.loads(entry.read_text()), tmp_path / "ran"
    code = f"open({str(witness)!r}, 'w')"
    records = [record | {"timings": [timing]} for timing in with_each_leaf_replaced(record["timings"][0], code)]
    for count, data in enumerate([pickle.dumps(Touching(witness)), *(json.dumps(r).encode() for r in records)], 2):
        entry.write_bytes(data)
        pretence.restart()
        assert (pretence.matmul(), pretence.timed) == (TUNED, count), data
    assert not witness.exists()


def test_loading_keeps_no_code_on_disk(pretence, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / "a.tg").write_text(MATMUL)
    assert tgc.load(path).__all__ == ["matmul"]
    assert list(tmp_path.iterdir()) == [path]
