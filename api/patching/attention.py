"""The attention interface, and the attention module around it."""

from typing import Any

import torch
from torch import Tensor

from tgc import ops
from tgc.patching.classes import Replacement
from tgc.patching.masks import NAME, Visible, same_sequence
from tgc.patching.projections import project
from tgc.runtime.compat.modules import attention_of, children_of


class Attention(Replacement):
    does = "rope_qk, attention, varlen_attention"
    has_norms = False
    has_cap = False

    def forward(
        self: Any,
        hidden_states: Tensor,
        position_embeddings: Any = None,
        attention_mask: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if args or not (isinstance(attention_mask, Visible) or attention_of(self.config) == NAME):
            return super().forward(hidden_states, position_embeddings, attention_mask, *args, **kwargs)
        (batch, length, _), parts = hidden_states.shape, children_of(self)
        q, k, v = [
            each.view(batch, length, -1, self.head_dim)
            for each in project(hidden_states, parts["q_proj"], parts["k_proj"], parts["v_proj"])
        ]
        if self.has_norms:
            q, k = parts["q_norm"](q), parts["k_norm"](k)
        q, k = ops.rope_qk(q.transpose(1, 2), k.transpose(1, 2), *position_embeddings)
        v = v.transpose(1, 2)
        if (cache := cache_in(kwargs)) is not None:
            k, v = cache.update(k, v, self.layer_idx)
        dropout = self.attention_dropout if self.training else 0.0
        softcap = self.attn_logit_softcapping if self.has_cap else None
        o, _ = attend(self, q, k, v, attention_mask, self.scaling, dropout, softcap, **kwargs)
        return project(o.reshape(batch, length, -1), parts["o_proj"])[0], None


class AttentionWithNorms(Attention):
    has_norms = True


class AttentionWithCap(Attention):
    has_cap = True


def cache_in(given: dict[str, Any]) -> Any:
    """Transformers has renamed the argument."""
    return given.get("past_key_values", given.get("cache"))


def attend(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Visible | Tensor | None,
    scaling: float,
    dropout: float = 0.0,
    softcap: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Gives `[B, S, H, D]`. A tensor or `None` means what it does to transformers' SDPA."""
    if kwargs.get("output_attentions"):
        raise NotImplementedError(
            "tgc's attention never holds its weights: for `output_attentions`, first call "
            '`model.set_attn_implementation("eager")`'
        )
    count = q.shape[2]
    options: dict[str, Any] = {"scale": scaling, "softcap": softcap}
    if dropout:
        options |= {"dropout": dropout, "seed_offset": torch.randint(2**62, (), device=q.device)}
    if isinstance(mask, Visible):
        if mask.length != k.shape[2]:
            raise ValueError(f"the mask is for {mask.length} keys, but the layer has {k.shape[2]}")
        if not module.is_causal and not kwargs.get("is_causal"):
            raise NotImplementedError(
                "this attention module has `is_causal = False`, which transformers obeys only in some calls: set "
                "`model.config.is_causal = False`"
            )
        if mask.bounds is not None:
            return _packed(q, k[:, :, :count], v[:, :, :count], mask.bounds, mask.window, options), None
        options |= {"causal": True, "offset": mask.offset, "window": mask.window, "mask": mask.keys}
    elif mask is None:
        is_causal = kwargs.get("is_causal")
        options["causal"] = count > 1 and (module.is_causal if is_causal is None else is_causal)
    elif isinstance(mask, Tensor) and mask.ndim == 4 and (mask.dtype == torch.bool or mask.is_floating_point()):
        options["mask" if mask.dtype == torch.bool else "bias"] = mask
    else:
        found = f"{mask.dtype} of shape {list(mask.shape)}" if isinstance(mask, Tensor) else type(mask).__name__
        raise NotImplementedError(f"tgc's attention takes a 4-D mask of bools or floats, not {found}")
    return ops.attention(q, k, v, **options).transpose(1, 2), None


def _packed(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, window: int | None, options: dict[str, Any]) -> Any:
    batch, _, count, _ = q.shape
    if "dropout" in options:
        mask = same_sequence(bounds, batch, count)
        return ops.attention(q, k, v, causal=True, window=window, mask=mask, **options).transpose(1, 2)
    q, k, v = [each.transpose(1, 2).flatten(0, 1) for each in (q, k, v)]
    return ops.varlen_attention(q, k, v, bounds, causal=True, window=window, **options).unflatten(0, (batch, count))
