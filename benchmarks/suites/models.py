"""`tgc.patch` on the other work of examples/llama_step.py, and in `generate`. It needs the `models` extra."""

from collections.abc import Iterator
from functools import partial

from benchmarks import contenders
from benchmarks.contest import Figure
from benchmarks.figures import OURS

_TRAINING = {
    "packed": ("Llama step, packed", "1.05x the best"),
    "long": ("Llama step, 16,384 tokens", "1.05x the best"),
    "moe": ("Qwen3-MoE step", "1.1x the best"),
}


def rows() -> Iterator[Figure]:
    for work, (title, target) in _TRAINING.items():
        for name in contenders.NAMES:
            measure, compile = (partial(job, work, name) for job in (contenders.training, contenders.compile_training))
            yield Figure(f"{title}: {name}", measure, target if name == OURS else "", compile)
    for batch in 1, 32:
        for name in "eager", OURS:
            jobs = contenders.generating, contenders.compile_generating
            measure, compile = (partial(job, batch, name) for job in jobs)
            target = "1.0x eager" if name == OURS else ""
            yield Figure(f"A token of `generate`, batch {batch}: {name}", measure, target, compile)
