"""Compiles the kernels of a call for a GPU that need not be there."""

import torch

from tgc.runtime.compat.backend import compile_launch
from tgc.runtime.launch.dry import dry_run


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def searches(target, function, *args, **named):
    with dry_run(target) as found:
        function(*args, **named)
    return found


def compiled(target, function, *args, **named):
    """The kernels of the forced configuration, or else of the model's first choice."""
    return [
        compile_launch(launch, search.device)
        for search in searches(target, function, *args, **named)
        for launch in search.recipe(search.settled() or search.candidates()[0]).launches
    ]
