"""Times functions against each other, and measures what the device can do at best. Times are in microseconds."""

import statistics
import time
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

import torch

from tgc.runtime.compat.pytorch import int_mm, scaled_mm

_FLUSH_BYTES = 256 * 2**20
_SECONDS = 0.5
_MOST_ROUNDS = 60
_COPY_BYTES = {"cuda": 2**29, "cpu": 2**26}
_PRODUCT_SIDES = {"cuda": (4096, 8192), "cpu": (512,)}

Contenders = Mapping[str, Callable[[], Any]]


def kernel_times(contenders: Contenders, eager: Collection[str] = ()) -> dict[str, float]:
    """Medians on the GPU. Each is replayed from a CUDA graph, so that the host costs nothing, with a cold L2 cache.

    Those named in `eager` are called as they are.
    """
    runs = {name: function if name in eager else _captured(function).replay for name, function in contenders.items()}
    flush = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
    samples: dict[str, list[float]] = {name: [] for name in runs}
    deadline = time.perf_counter() + _SECONDS
    event: Callable[..., Any] = torch.cuda.Event
    for turn in range(_MOST_ROUNDS):
        if turn >= 4 and time.perf_counter() > deadline:
            break
        events = []
        # Each follows each equally often, since a hot kernel slows the next one.
        for name in [*runs, *reversed(runs)]:
            start, end = event(enable_timing=True), event(enable_timing=True)
            flush.zero_()
            start.record()
            runs[name]()
            end.record()
            events.append((name, start, end))
        torch.cuda.synchronize()
        for name, start, end in events if turn else ():
            samples[name].append(1000 * start.elapsed_time(end))
    return {name: statistics.median(times) for name, times in samples.items()}


def times_on(device: str, contenders: Contenders) -> dict[str, float]:
    """For functions that have run once already."""
    if device == "cpu":
        return {name: _wall_time(function) for name, function in contenders.items()}
    return kernel_times(contenders, [name for name, function in contenders.items() if _waits_for_gpu(function)])


@cache
def peak_bytes(device: str) -> float:
    """Bytes in a second, read and written together, of a large copy."""
    source = torch.ones(_COPY_BYTES[device] // 4, device=device)
    copy = partial(torch.zeros_like(source).copy_, source)
    return 2e6 * source.nbytes / times_on(device, {"copy": copy})["copy"]


@cache
def peak_flops(device: str, dtype: torch.dtype, tf32: bool) -> float | None:
    """Operations in a second, of torch's large products; or None if it has none of this type here."""
    before = torch.backends.cuda.matmul.fp32_precision
    if dtype is torch.float32:
        torch.backends.cuda.matmul.fp32_precision = "tf32" if tf32 else "ieee"
    try:
        products = {side: _product(side, device, dtype) for side in _PRODUCT_SIDES[device]}
        return max(2e6 * side**3 / times_on(device, {"": product})[""] for side, product in products.items())
    except (RuntimeError, ValueError):
        return None
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def _product(side: int, device: str, dtype: torch.dtype) -> Callable[[], Any]:
    # Random data, since a GPU multiplies zeros at a higher clock.
    a, b = (torch.randn(side, side, device=device) for _ in range(2))
    product: Callable[[], Any]
    if dtype is torch.int8:
        product = partial(int_mm, (20 * a).to(dtype), (20 * b).to(dtype).T)
    elif dtype.itemsize == 1:
        one, fp8 = torch.ones((), device=device), torch.float8_e4m3fn
        operands = (a.to(fp8), b.to(fp8).T, one, one)
        product = partial(scaled_mm, *operands, out_dtype=torch.bfloat16, use_fast_accum=device != "cpu")
    else:
        product = partial(torch.mm, a.to(dtype), b.to(dtype).T)
    product()
    return product


def _captured(function: Callable[[], Any]) -> torch.cuda.CUDAGraph:
    for _ in range(2):
        function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph


def _waits_for_gpu(function: Callable[[], Any]) -> bool:
    """Such a function cannot be captured, and an attempt would leave the stream unusable."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
        try:
            function()
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return False


def _wall_time(function: Callable[[], Any]) -> float:
    samples: list[float] = []
    while not samples or (len(samples) < _MOST_ROUNDS and sum(samples) < _SECONDS / 5):
        start = time.perf_counter()
        function()
        samples.append(time.perf_counter() - start)
    return 1e6 * statistics.median(samples)
