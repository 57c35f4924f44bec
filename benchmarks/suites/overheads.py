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

_NEW_PROCESS = """
import logging, pathlib, sys, time, torch, tgc
from tgc.ops import _library
_library.KEPT = pathlib.Path(sys.argv[1], "library")
logging.getLogger("tgc").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("tgc").setLevel(logging.INFO)
"""
_FIRST_CALL = """
x = torch.randn({}, device="cuda").bfloat16()
torch.cuda.synchronize()
start = time.perf_counter()
{}
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""
_MATMUL = f"tgc.load({str(EXAMPLES / 'matmul.tg')!r}).matmul"
_FIRST_CALLS = {
    "`matmul` at 4096^3": _FIRST_CALL.format((4096, 4096), f"{_MATMUL}(x, x)"),
    "`matmul` at 48x4096x4096": _FIRST_CALL.format((4096, 4096), f"{_MATMUL}(x[:48], x.T)"),
    "causal `attention` at 2x32x4096x128": _FIRST_CALL.format(
        (2, 32, 4096, 128), "tgc.ops.attention(x, x, x, causal=True)"
    ),
    "`linear_gelu` at 4096^3": _FIRST_CALL.format((4096, 4096), "tgc.ops.linear_gelu(x, x, x[0])"),
    "`softmax` at 16384x4096": _FIRST_CALL.format((16384, 4096), "tgc.ops.softmax(x)"),
    "`rms_norm` at 16384x4096": _FIRST_CALL.format((16384, 4096), "tgc.ops.rms_norm(x, x[0])"),
    "`silu_mul` at 16384x4096": _FIRST_CALL.format((16384, 4096), "tgc.ops.silu_mul(x, x)"),
}
_FIRST_STEP = f"""
sys.path.append({str(EXAMPLES)!r})
import llama_step
print(llama_step.train("tgc", llama_step.WARM_UP + 1, tiny=False).first_step)
"""


def rows() -> Iterator[Figure]:
    yield Figure("Host time of `matmul` at 128x128, µs", partial(_host_matmul, 128), "1.0x torch's")
    yield Figure("Host time of `matmul` at 1024x1024, µs", partial(_host_matmul, 1024))
    yield Figure("Host time of `softmax` at 128x128, µs", _host_softmax, "1.3x torch's")
    for name, script in _FIRST_CALLS.items():
        yield Figure(f"First {name}, cold caches, s", partial(_first_call, script, cold=True), "10")
    yield Figure("The median of those first calls, s", partial(_of_first_calls, statistics.median), "3")
    yield Figure("The longest of those first calls, s", partial(_of_first_calls, max), "10")
    yield Figure("First step of the Llama example, cold caches, s", partial(_first_call, _FIRST_STEP, cold=True), "12")
    for name in "`matmul` at 4096^3", "causal `attention` at 2x32x4096x128":
        yield Figure(f"First {name}, warm caches, s", partial(_first_call, _FIRST_CALLS[name], cold=False))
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


def _of_first_calls(summary: Callable[[list[float]], float]) -> Result:
    return {OURS: summary([_cold_start(script)[1] for script in _FIRST_CALLS.values()])}


@cache
def _cold_start(script: str) -> tuple[tempfile.TemporaryDirectory[str], float]:
    caches = tempfile.TemporaryDirectory()
    return caches, _run(script, caches.name, tunes=True)


def _run(script: str, caches: str, tunes: bool) -> float:
    env = os.environ | {"TRITON_CACHE_DIR": f"{caches}/triton", "TGC_CACHE_DIR": f"{caches}/tgc"}
    output = subprocess.run(
        [sys.executable, "-c", _NEW_PROCESS + script, caches], env=env, stdout=subprocess.PIPE, text=True, check=True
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
