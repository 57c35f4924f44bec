"""Several processes, and several threads."""

import json
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.testing import assert_close

import tgc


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


def test_threads_differentiate_at_once(kernels, device):
    def gradient(index):
        x, w = torch.full((index + 1, 5), 2.0, device=device), torch.ones(5, device=device, requires_grad=index % 2 > 0)
        kernels.affine(x.requires_grad_(), w, scale=1.0).sum().backward()
        return w.grad

    with ThreadPoolExecutor(4) as pool:
        gradients = list(pool.map(gradient, range(8)))
    assert_close(gradients, [torch.full((5,), 2.0 * (i + 1), device=device) if i % 2 else None for i in range(8)])
