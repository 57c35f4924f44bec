"""What tgc costs besides its kernels: host time for a call, a new process's first call, memory, and `tgc check`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import tgc
from benchmarks.contest import randn
from benchmarks.products import EXAMPLES, operands
from tgc import ops

_FIRST_CALL = """
import logging, sys, time, torch, tgc
a = torch.randn(4096, 4096, device="cuda").bfloat16()
torch.cuda.synchronize()
logging.getLogger("tgc").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("tgc").setLevel(logging.INFO)
start = time.perf_counter()
tgc.load(sys.argv[1]).matmul(a, a)
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def report() -> list[dict[str, Any]]:
    matmul = tgc.load(EXAMPLES / "matmul.tg").matmul
    small, large = randn(128, 128), randn(1024, 1024)
    figures = {
        "host µs, matmul 128x128 (tgc, torch)": _host_times(
            partial(matmul, small, small), partial(torch.matmul, small, small)
        ),
        "host µs, matmul 1024x1024 (tgc, torch)": _host_times(
            partial(matmul, large, large), partial(torch.matmul, large, large)
        ),
        "host µs, softmax 128x128 (tgc, torch)": _host_times(
            partial(ops.softmax, small), partial(torch.softmax, small, -1)
        ),
        "extra MiB, 4096^3, 64x64x65536, 4095x4097x4099": [
            _extra_memory(matmul, *shape) for shape in ((4096, 4096, 4096), (64, 64, 65536), (4095, 4097, 4099))
        ],
        "first call in a new process, s (cold caches, warm caches)": _first_calls(),
        "tgc check examples/matmul.tg, s": [_check_time()],
    }
    print("| Figure | Value |\n|---|---|")
    for name, values in figures.items():
        print(f"| {name} | {', '.join(f'{value:.2f}' for value in values)} |")
    return [{"name": name, "values": values} for name, values in figures.items()]


def _host_times(*calls: Callable[[], Any]) -> list[float]:
    """Each burst is short enough that the GPU's queue never fills, so the host never waits."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(31):
        for call, own in zip(calls, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(200):
                call()
            own.append((time.perf_counter() - start) / 200 * 1e6)
    return [statistics.median(own[1:]) for own in samples]


def _extra_memory(matmul: Callable[..., torch.Tensor], m: int, n: int, k: int) -> float:
    """The peak of a warm call, beyond its operands and its result."""
    a, b = operands(m, n, k, transposed=False)
    matmul(a, b)
    torch.cuda.reset_peak_memory_stats()
    result = matmul(a, b)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del result
    return extra / 2**20


def _first_calls() -> list[float]:
    with tempfile.TemporaryDirectory() as caches:
        env = os.environ | {"TRITON_CACHE_DIR": f"{caches}/triton", "TGC_CACHE_DIR": f"{caches}/tgc"}
        command = [sys.executable, "-c", _FIRST_CALL, str(EXAMPLES / "matmul.tg")]
        cold, warm = (
            subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout for _ in range(2)
        )
    if "tuned" not in cold or "tuned" in warm:
        raise AssertionError("the first process must tune, and the second must not")
    return [float(output.split()[-1]) for output in (cold, warm)]


def _check_time() -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tgc", "check", str(EXAMPLES / "matmul.tg")], check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
