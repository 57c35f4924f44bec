"""Which keys each query sees, told by a few numbers where transformers would build a mask for every pair.

Transformers hands its mask interface a closure, from which nothing can be read. So `Backbone` passes `Tokens` in place
of the 2-D mask, which reaches `make_mask` untouched, beside the cache's sizes and the window. Any other caller, such as
`generate` with a static cache, gets the mask that SDPA would.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.masking_utils import sdpa_mask
from transformers.utils.import_utils import is_tracing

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
        if count > 1 and not is_tracing(keys) and not keys.is_meta and keys.all():
            keys = None
    return Visible(length, offset, window, keys, bounds)


def same_sequence(bounds: Tensor, batch: int, length: int) -> Tensor:
    """The mask that `bounds` stand for, as `[B, 1, S, S]`."""
    places = torch.arange(batch * length, device=bounds.device, dtype=bounds.dtype)
    sequence = torch.searchsorted(bounds, places, right=True).view(batch, 1, length)
    return sequence[..., None] == sequence[..., None, :]
