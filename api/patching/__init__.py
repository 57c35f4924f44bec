"""`tgc.patch`: moves one model of transformers onto the library's kernels.

Each replacement takes and gives what the stock module does, so any mix of the two is right. A fusion goes around a
module only while nothing observes it, which each call checks: hooks and adapters may come after the patch.
"""

import warnings
from importlib import metadata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

    from tgc.patching.survey import Summary


def patch(model: "nn.Module", *, fuse_loss: bool = True) -> "Summary":
    """Moves one model of transformers onto tgc's kernels, in place, and says what it replaced.

    It serves Llama, Mistral, Qwen2, Qwen3, Gemma 2, Mixtral and Qwen3-MoE, also inside a wrapper such as PEFT's. The
    parameters and the state dict stay as they are. Another model raises `TypeError`, and an option that it cannot serve
    `NotImplementedError`; then nothing has changed.

    A training step with labels computes `outputs.logits` only if they are read. With `fuse_loss=False` it always does,
    which is faster for code that reads them at every step.
    """
    try:
        installed = metadata.version("transformers")
    except metadata.PackageNotFoundError:
        message = "tgc.patch needs transformers: pip install 'transformers>=5.17,<6'"
        raise ModuleNotFoundError(message, name="transformers") from None
    release = tuple(map(int, installed.split(".")[:2]))
    if not (5, 17) <= release < (6, 0):
        raise ImportError(f"tgc.patch needs transformers 5.17 or a later 5.x, and {installed} is installed")
    if release > (5, 27):
        message = (
            f"tgc.patch was tested up to transformers 5.27: under {installed}, compare a step with the stock model's"
        )
        warnings.warn(message, stacklevel=2)
    # Transformers is optional, and naming `tgc.patch` must not need it.
    from tgc.patching.apply import apply

    return apply(model, fuse_loss)
