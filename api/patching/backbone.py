"""The model under the head, which finds a call's padding and packed sequences."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils.import_utils import is_tracing

from tgc.patching.attention import cache_in
from tgc.patching.classes import Replacement
from tgc.patching.masks import NAME, Tokens
from tgc.runtime.compat.modules import assume, attention_of, is_context_parallel

_registered: dict[str, Any] = {}


def register_attention(function: Any) -> None:
    _registered[NAME] = function
    AttentionInterface.register(NAME, function)


class Backbone(Replacement):
    does = "padding, packing and windows with no mask in memory"
    takes_keywords = True
    packs_as_flash = False
    """Whether the model ran flash attention, which finds packed sequences even beside a cache or a mask of ones."""

    def forward(self: Any, **given: Any) -> Any:
        inputs = given.get("input_ids", given.get("inputs_embeds"))
        if attention_of(self.config) == NAME and inputs is not None:
            _refuse_split_sequences()
            mask = given.get("attention_mask")
            is_flat = mask is None or (isinstance(mask, Tensor) and mask.ndim == 2)
            if is_flat and given.get("is_causal", getattr(self.config, "is_causal", True)):
                given["attention_mask"] = tokens_of(self, inputs, given)
            elif given.get("cu_seq_lens_q") is not None:
                raise NotImplementedError("tgc.patch takes `cu_seq_lens_q` only for causal attention with no 4-D mask")
        if getattr(self.config, "output_router_logits", False):  # A layer must know that its router is recorded.
            given.setdefault("output_router_logits", True)
        return super().forward(**given)


def _refuse_split_sequences() -> None:
    """Libraries that spread a sequence over GPUs wrap functions which the patched attention never calls."""
    if is_context_parallel():
        raise NotImplementedError("tgc's attention would see only this rank's tokens under `context_parallel`")
    if ALL_ATTENTION_FUNCTIONS[NAME] is not _registered[NAME]:
        raise NotImplementedError(f"other code has replaced the attention `{NAME}`, as sequence parallelism does")


def tokens_of(model: Any, inputs: Tensor, given: dict[str, Any]) -> Tokens | None:
    """None leaves the mask to transformers."""
    batch, length = inputs.shape[:2]
    mask, positions, cache = given.get("attention_mask"), given.get("position_ids"), cache_in(given)
    padding = None if mask is None else mask.to(inputs.device, torch.bool)
    bounds = None
    if (stated := given.get("cu_seq_lens_q")) is not None:
        if not _is_fresh(padding, cache):
            raise NotImplementedError("tgc.patch takes `cu_seq_lens_q` only with no padding and no cached tokens")
        keys = given.get("cu_seq_lens_k")
        if keys is not None and keys is not stated and not is_tracing(stated) and not torch.equal(stated, keys):
            raise NotImplementedError("tgc.patch needs `cu_seq_lens_q` and `cu_seq_lens_k` to be equal")
        bounds = stated.to(inputs.device).flatten()
    elif positions is not None and length > 1:
        # These are the rules by which the stock model finds packed sequences.
        positions = positions.to(inputs.device).expand(batch, -1)
        caches = given.get("use_cache", model.config.use_cache)
        has_cache = cache is not None or (caches and not (model.gradient_checkpointing and model.training))
        if model.packs_as_flash and batch == 1 and _is_fresh(padding, cache):
            bounds = _bounds(positions[:, 1:] == positions.min())
        elif mask is None and not has_cache:
            if is_tracing(positions) and not torch.compiler.is_dynamo_compiling():
                return None  # The capture of a CUDA graph cannot wait to learn how many there are.
            bounds = _bounds(positions.diff() != 1)
    if bounds is not None or padding is None:
        return Tokens(None, bounds, (batch, length))
    return Tokens(padding, None, (batch, padding.shape[1]))


def _is_fresh(padding: Tensor | None, cache: Any) -> bool:
    return bool((cache is None or cache.get_seq_length() == 0) and (padding is None or padding.all()))


def _bounds(starts: Tensor) -> Tensor | None:
    """`starts` tells of each token but a row's first whether it starts a sequence. None if no token does."""
    edges = F.pad(F.pad(starts, (1, 0), value=True).flatten(), (0, 1), value=True)
    bounds = edges.nonzero().flatten().int()
    assume(bounds.shape[0] >= 2)
    return bounds if is_tracing(bounds) or len(bounds) > len(starts) + 1 else None
