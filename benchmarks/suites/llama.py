"""The training step of examples/llama_step.py. It needs the `models` extra, so only the rows themselves import it."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch

from benchmarks.contest import Figure
from benchmarks.figures import Result

STEPS = 20


def rows() -> Iterator[Figure]:
    yield Figure("eager", partial(_measure, "eager"))
    yield Figure("tgc", partial(_measure, "tgc"), "1.15x eager's speed, in less memory", partial(_compile, "tgc"))
    yield Figure("compile", partial(_measure, "compile"), compile=partial(_compile, "compile"))
    yield Figure("liger", partial(_measure, "liger"))


def _compile(name: str) -> None:
    from examples import llama_step

    llama_step.train_apart(name, llama_step.WARM_UP + 1)


@cache
def _trained(name: str) -> Any:
    from examples import llama_step

    return llama_step.train_apart(name, STEPS)


def _measure(name: str) -> Result:
    own = _trained(name)
    result = {"milliseconds": 1e3 * own.step, "peak_gib": own.peak_bytes / 2**30}
    if name != "eager":
        result["loss_gap"] = (torch.tensor(own.losses) - torch.tensor(_trained("eager").losses)).abs().max().item()
    return result
