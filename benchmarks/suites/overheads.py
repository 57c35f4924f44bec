"""What tgc costs besides its kernels: host time for a call, a new process's first call, memory, and `tgc check`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

import tgc
from benchmarks.contest import Figure, randn
from benchmarks.figures import OURS, Result
from benchmarks.products import EXAMPLES, operands
from tgc import ops

_FIRST_CALL = """
import logging, sys, time, torch, tgc
x = torch.randn({shape}, device="cuda").bfloat16()
torch.cuda.synchronize()
logging.getLogger("tgc").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("tgc").setLevel(logging.INFO)
start = time.perf_counter()
{call}
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""
_MATMUL = _FIRST_CALL.format(shape=(4096, 4096), call=f"tgc.load({str(EXAMPLES / 'matmul.tg')!r}).matmul(x, x)")
_ATTENTION = _FIRST_CALL.format(shape=(2, 32, 4096, 128), call="tgc.ops.attention(x, x, x, causal=True)")


def rows() -> Iterator[Figure]:
    yield Figure("Host time of `matmul` at 128x128, µs", partial(_host_matmul, 128), "1.0x torch's")
    yield Figure("Host time of `matmul` at 1024x1024, µs", partial(_host_matmul, 1024))
    yield Figure("Host time of `softmax` at 128x128, µs", _host_softmax, "1.3x torch's")
    yield Figure("First `matmul` at 4096^3, cold caches, s", partial(_first_call, _MATMUL, cold=True), "10")
    yield Figure("First `matmul` at 4096^3, warm caches, s", partial(_first_call, _MATMUL, cold=False))
    attention = partial(_first_call, _ATTENTION, cold=True)
    yield Figure("First causal `attention` at 2x32x4096x128, cold caches, s", attention, "10")
    for shape in ((4096, 4096, 4096), (64, 64, 65536), (4095, 4097, 4099)):
        yield Figure("Extra memory of `matmul` at {}x{}x{}, MiB".format(*shape), partial(_extra_memory, *shape))
    yield Figure("`tgc check examples/matmul.tg`, the whole process, s", _check_time, "0.6")


def _host_matmul(size: int) -> Result:
    x = randn(size, size)
    return _host_times(partial(tgc.load(EXAMPLES / "matmul.tg").matmul, x, x), partial(torch.matmul, x, x))


def _host_softmax() -> Result:
    x = randn(128, 128)
    return _host_times(partial(ops.softmax, x), partial(torch.softmax, x, -1))


def _host_times(ours: Callable[[], Any], theirs: Callable[[], Any]) -> Result:
    """Each burst is short enough that the GPU's queue never fills, so the host never waits."""
    samples: dict[str, list[float]] = {OURS: [], "torch": []}
    for _ in range(31):
        for call, own in zip((ours, theirs), samples.values(), strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(200):
                call()
            own.append((time.perf_counter() - start) / 200 * 1e6)
    return {name: statistics.median(own[1:]) for name, own in samples.items()}


def _extra_memory(m: int, n: int, k: int) -> Result:
    """The peak of a warm call, beyond its operands and its result."""
    matmul = tgc.load(EXAMPLES / "matmul.tg").matmul
    a, b = operands(m, n, k, transposed=False)
    matmul(a, b)
    torch.cuda.reset_peak_memory_stats()
    result = matmul(a, b)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del result
    return {OURS: extra / 2**20}


def _first_call(script: str, cold: bool) -> Result:
    caches, seconds = _cold_start(script)
    return {OURS: seconds if cold else _run(script, caches.name, tunes=False)}


@cache
def _cold_start(script: str) -> tuple[tempfile.TemporaryDirectory[str], float]:
    caches = tempfile.TemporaryDirectory()
    return caches, _run(script, caches.name, tunes=True)


def _run(script: str, caches: str, tunes: bool) -> float:
    env = os.environ | {"TRITON_CACHE_DIR": f"{caches}/triton", "TGC_CACHE_DIR": f"{caches}/tgc"}
    output = subprocess.run(
        [sys.executable, "-c", script], env=env, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    if (": tuned " in output) != tunes:
        raise AssertionError("a process must tune if its caches are cold, and only then")
    return float(output.split()[-1])


def _check_time() -> Result:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tgc", "check", str(EXAMPLES / "matmul.tg")], check=True)
        times.append(time.perf_counter() - start)
    return {OURS: statistics.median(times)}
