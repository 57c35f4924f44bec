"""The training step of examples/llama_step.py. It needs the `models` extra."""

from collections.abc import Iterator
from functools import partial

from benchmarks import contenders
from benchmarks.contest import Figure
from benchmarks.figures import OURS


def rows() -> Iterator[Figure]:
    for name in contenders.NAMES:
        target = "1.05x compile's speed, in no more memory than liger" if name == OURS else ""
        measure, compile = (partial(job, "llama", name) for job in (contenders.training, contenders.compile_training))
        yield Figure(name, measure, target, compile)
