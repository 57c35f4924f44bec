"""Whole models, with one process for each contender. Only those processes import transformers.

A contender's rows share its process, since importing takes longer than measuring.
"""

import gc
import time
from collections.abc import Callable
from functools import cache
from multiprocessing.util import Finalize
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.figures import Result
from benchmarks.running import Worker

NAMES = ("eager", "tgc", "compile", "liger")
NEW_TOKENS = 48
_STEPS = {"llama": 12, "packed": 9, "long": 6, "moe": 9}
_DECODING = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Stock is several times slower with cuDNN's attention, which is its default."""


def training(work: str, name: str, tiny: bool = False) -> Result:
    own = _trained(work, name, tiny)
    result = {"milliseconds": 1e3 * own["step"], "host_milliseconds": 1e3 * own["host"]}
    result["peak_gib"] = (own["peak_bytes"] or 0) / 2**30
    if name != "eager":
        pairs = zip(own["losses"], _trained(work, "eager", tiny)["losses"], strict=True)
        result["loss_gap"] = torch.tensor([ours - theirs for ours, theirs in pairs]).abs().max().item()
    return result


def generating(batch: int, name: str, tiny: bool = False) -> Result:
    return _process(name).call(_tidily, _generate, batch, name, tiny)


def compile_training(work: str, name: str) -> None:
    """One layer has the kernels of all. Liger changes transformers' classes, so it gets a process of its own."""
    if name == "liger":
        with Worker() as worker:
            worker.call(_train, work, name, 4, False, 1)
    elif name != "eager":
        _tidily(_train, work, name, 4, False, 1)


def compile_generating(batch: int, name: str) -> None:
    if name != "eager":
        _tidily(_generate, batch, name, False, 1)


@cache
def _trained(work: str, name: str, tiny: bool) -> Any:
    return _process(name).call(_tidily, _train, work, name, _STEPS[work], tiny)


@cache
def _process(name: str) -> Worker:
    worker = Worker()
    # A process of multiprocessing waits for its children before it runs what `atexit` has.
    Finalize(worker, worker.__exit__, exitpriority=100)
    return worker


def _tidily(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    finally:
        torch.compiler.reset()  # Or the next shape would compile as a dynamic one.
        gc.collect()
        torch.cuda.empty_cache()


def _train(work: str, name: str, steps: int, tiny: bool, layers: int | None = None) -> dict[str, Any]:
    from examples import llama_step

    return vars(llama_step.train(name, steps, tiny, work=work, layers=layers))


def _generate(batch: int, name: str, tiny: bool, layers: int | None = None) -> Result:
    """Each timed call meets lengths that no earlier one did. Most rows of a batch are padded."""
    from examples import llama_step

    model, count = llama_step.build(name, "llama", tiny, layers).eval(), 2 if tiny else NEW_TOKENS
    times = []
    for length in (6, 9, 12) if tiny else (260, 260 + 64, 260 + 128):
        with torch.device(model.device):
            ids = llama_step.tokens(model.config.vocab_size, (batch, length))
            mask = (torch.arange(length) >= torch.arange(batch)[:, None] % 5).long()
        start = time.perf_counter()
        with sdpa_kernel(_DECODING):
            output = model.generate(ids, attention_mask=mask, max_new_tokens=count, eos_token_id=None, do_sample=False)
        output.cpu()  # It waits for the GPU.
        times.append(time.perf_counter() - start)
    return {"milliseconds": 1e3 * min(times[1:]) / count, "first_call_s": times[0]}
