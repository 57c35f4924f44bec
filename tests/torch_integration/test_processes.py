"""Several processes, and several threads."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import tgc
from tgc.runtime.tuning import store

FORK_WHILE_LOADING = """
import gc, os, signal, sys, threading, time
from tgc import compile

source, limit = "pub fn one() -> usize { 1 }", sys.getrecursionlimit()
threading.Thread(target=compile, args=["".join(source.replace("one", f"f{n}") for n in range(50))]).start()
while gc.isenabled():
    time.sleep(0.001)
if not (child := os.fork()):
    signal.alarm(100)
    os._exit(0 if gc.isenabled() and sys.getrecursionlimit() == limit and compile(source).one() == 1 else 1)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_two_ranks_train_and_share_one_tuning(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [*torchrun, "--nproc-per-node=2", "-m", "tests.torch_integration.rank", str(tmp_path)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TGC_CACHE_DIR": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    reports = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    assert sorted(report.pop("timed") for report in reports) == [0, 1]
    assert reports == [{"choice": "last", "w": [9] * 4, "bias": [6] * 4}] * 2


def test_a_function_of_the_library_unpickles_in_a_new_process():
    script = "import pickle, sys; f = pickle.load(sys.stdin.buffer); import tgc; assert f is tgc.ops.softmax"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(tgc.ops.softmax, 2), capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_child_forked_during_a_load_can_load():
    done = subprocess.run([sys.executable, "-c", FORK_WHILE_LOADING], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_tuning_does_not_keep_the_lock():
    key = store.Key("site", "digest", "gpu", "class")

    def tune():
        with store.locked(key):
            return True

    with store.locked(key):
        if not (child := os.fork()):
            time.sleep(60)
            os._exit(0)
    with ThreadPoolExecutor(1) as pool:
        try:
            assert pool.submit(tune).result(timeout=20)
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def test_threads_differentiate_at_once(kernels, device):
    def gradient(index):
        x, w = torch.full((index + 1, 5), 2.0, device=device), torch.ones(5, device=device, requires_grad=index % 2 > 0)
        kernels.affine(x.requires_grad_(), w, scale=1.0).sum().backward()
        return w.grad

    with ThreadPoolExecutor(4) as pool:
        gradients = list(pool.map(gradient, range(8)))
    assert_close(gradients, [torch.full((5,), 2.0 * (i + 1), device=device) if i % 2 else None for i in range(8)])
