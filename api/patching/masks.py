"""Which keys each query sees, told by a few numbers where transformers would build a mask for every pair.

Transformers hands its mask interface a closure, from which nothing can be read. So `Backbone` passes `Tokens` in place
of the 2-D mask, which reaches `make_mask` untouched, beside the cache's sizes and the window. Any other caller, such as
`generate` with a static cache, gets the mask that SDPA would.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.masking_utils import find_packed_sequence_indices, sdpa_mask
from transformers.utils.import_utils import is_tracing

from tgc.patching.classes import Replacement
from tgc.runtime.compat.modules import attention_of

NAME = "tgc"
"""Of the attention and the experts, in transformers' interfaces."""
_ROW_BYTES = 128


class Tokens(NamedTuple):
    """At most one of `padding` and `bounds` is given."""

    padding: Tensor | None
    bounds: Tensor | None
    """Where each packed sequence starts in the flattened batch, and where the last one ends."""
    shape: tuple[int, int]
    ndim: None = None
    """Transformers converts a mask for which this is 2."""


class Visible(NamedTuple):
    """Query `i` stands at key `i + offset`, and sees no later one."""

    length: int
    offset: int
    window: int | None
    keys: Tensor | None
    """A further mask, such as `[B, 1, 1, L]` for padding."""
    bounds: Tensor | None


class Backbone(Replacement):
    does = "padding, packing and windows with no mask in memory"
    packs_as_flash = False
    """Whether the model ran flash attention, which finds packed sequences even beside a cache or a mask of ones."""

    def forward(
        self: Any,
        input_ids: Tensor | None = None,
        attention_mask: Any = None,
        position_ids: Tensor | None = None,
        past_key_values: Any = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        given = inputs_embeds if input_ids is None else input_ids
        if attention_of(self.config) == NAME and given is not None:
            is_flat = attention_mask is None or (isinstance(attention_mask, Tensor) and attention_mask.ndim == 2)
            is_causal = kwargs.get("is_causal", getattr(self.config, "is_causal", True))
            if is_flat and is_causal:
                attention_mask = _tokens(self, given, attention_mask, position_ids, past_key_values, use_cache, kwargs)
            elif kwargs.get("cu_seq_lens_q") is not None:
                raise NotImplementedError("tgc.patch takes `cu_seq_lens_q` only for causal attention with no 4-D mask")
        return super().forward(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=past_key_values,
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            **kwargs,
        )


def make_mask(attention_mask: Any = None, **given: Any) -> Any:
    """The mask interface."""
    if not isinstance(attention_mask, Tokens):
        return sdpa_mask(attention_mask=attention_mask, **given)
    padding, bounds = attention_mask.padding, attention_mask.bounds
    count, length, first = given["q_length"], given["kv_length"], given["kv_offset"]
    offset, window = given["q_offset"] - first, given.get("local_size")
    if isinstance(offset, Tensor):  # A static cache counts on the device.
        if bounds is None:
            return sdpa_mask(attention_mask=padding, **given | {"allow_is_causal_skip": False})
        offset = 0
    if window is not None and window >= offset + count:
        window = None
    keys = None
    if padding is not None:
        # Rows that are aligned at every length keep all decoding steps in one size class. A short mask hides the rest.
        width = (length + _ROW_BYTES - 1) // _ROW_BYTES * _ROW_BYTES
        keys = F.pad(padding, (-first, first + width - padding.shape[1]))[:, None, None, :length]
        # A decoding step gains less from an unmasked kernel than it loses by waiting for the answer.
        if count > 1 and not is_tracing(keys) and keys.all():
            keys = None
    elif bounds is not None and len(bounds) > given["batch_size"] * count:
        # So many bounds, which only a traced graph has, would slow the kernel more than a mask does.
        keys, bounds = F.pad(same_sequence(bounds, given["batch_size"], count), (0, length - count)), None
    return Visible(length, offset, window, keys, bounds)


def same_sequence(bounds: Tensor, batch: int, length: int) -> Tensor:
    """The mask that `bounds` stand for, as `[B, 1, S, S]`."""
    places = torch.arange(batch * length, device=bounds.device, dtype=bounds.dtype)
    sequence = torch.searchsorted(bounds, places, right=True).view(batch, 1, length)
    return sequence[..., None] == sequence[..., None, :]


def _tokens(
    model: Any,
    given: Tensor,
    mask: Tensor | None,
    positions: Tensor | None,
    cache: Any,
    use_cache: bool | None,
    options: dict[str, Any],
) -> Tokens:
    batch, length = given.shape[:2]
    padding = None if mask is None else mask.to(given.device, torch.bool)
    bounds = None
    if (stated := options.get("cu_seq_lens_q")) is not None:
        if not _is_fresh(padding, cache):
            raise NotImplementedError("tgc.patch takes `cu_seq_lens_q` only with no padding and no cached tokens")
        keys = options.get("cu_seq_lens_k")
        if keys is not None and keys is not stated and not is_tracing(stated) and not torch.equal(stated, keys):
            raise NotImplementedError("tgc.patch needs `cu_seq_lens_q` and `cu_seq_lens_k` to be equal")
        bounds = stated.to(given.device).flatten()
    elif positions is not None and length > 1:
        # These are the conditions under which the stock model looks for packed sequences.
        caches = model.config.use_cache if use_cache is None else use_cache
        has_cache = cache is not None or (caches and not (model.gradient_checkpointing and model.training))
        if (mask is None and not has_cache) or (model.packs_as_flash and batch == 1 and _is_fresh(padding, cache)):
            bounds = _bounds(positions.to(given.device).expand(batch, -1))
    if bounds is not None or padding is None:
        return Tokens(None, bounds, (batch, length))
    return Tokens(padding, None, (batch, padding.shape[1]))


def _is_fresh(padding: Tensor | None, cache: Any) -> bool:
    return bool((cache is None or cache.get_seq_length() == 0) and (padding is None or padding.all()))


def _bounds(positions: Tensor) -> Tensor | None:
    """None if each row is one sequence."""
    sequence = find_packed_sequence_indices(positions)
    if sequence is None:
        return None
    starts = F.pad(sequence.diff() != 0, (1, 0), value=True).flatten()
    total = starts.numel()
    # A traced graph cannot ask how many sequences there are, so it gets one for each token, most of them empty.
    count = total if is_tracing(starts) else int(starts.sum())
    return torch.searchsorted(starts.cumsum(0), torch.arange(1, count + 2, device=starts.device), out_int32=True)
