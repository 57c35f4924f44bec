"""A decoder layer as two calls, where nothing needs to see inside it.

A layer of a small model takes the GPU less time than Python takes to walk its modules and autograd's nodes.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tgc import ops
from tgc.patching import layers
from tgc.patching.attention import Attention, cache_in
from tgc.patching.masks import Visible
from tgc.patching.projections import autocast_dtype, bare_weights, plain_parameters
from tgc.patching.routing import plain_mixture
from tgc.runtime.calls.dispatch import is_watched
from tgc.runtime.compat.modules import children_of, is_observed, parameters_of

_ATTENTION_DTYPES = (torch.bfloat16, torch.float16)
"""Wider projections are faster in torch."""


class Layer(layers.Layer):
    does = "attention_block, mlp_block or moe_block, or add_rms_norm"

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if args or is_watched((hidden_states,)) or autocast_dtype(hidden_states):
            return super().forward(hidden_states, *args, **kwargs)
        parts = children_of(self)
        first, attention, second, mlp = (
            parts[name] for name in ("input_layernorm", "self_attn", "post_attention_layernorm", "mlp")
        )
        x = _attention_block(hidden_states, first, attention, kwargs)
        dtype = hidden_states.dtype
        block = _mlp_block(dtype, second, mlp) or _moe_block(dtype, second, mlp, kwargs)
        if x is None:
            attended, _ = attention(hidden_states=first(hidden_states), **kwargs)
            if block is None or attended.dtype is not dtype:
                return self.feed_forward(parts, attended, hidden_states)
            x = hidden_states + attended
        return x + mlp(second(x)) if block is None else block(x)


def _attention_block(x: Tensor, norm: Any, attention: Any, given: dict[str, Any]) -> Any:
    """None where the modules must run."""
    mask, tables = given.get("attention_mask"), given.get("position_embeddings")
    if cache_in(given) is not None or given.get("output_attentions") or x.dtype not in _ATTENTION_DTYPES:
        return None
    if not isinstance(mask, Visible) or (mask.offset, mask.length) != (0, x.shape[1]):
        return None
    if not _runs(attention, Attention) or attention.has_cap or not attention.is_causal:
        return None
    if attention.training and attention.attention_dropout:
        return None
    parts = children_of(attention)
    plain = plain_parameters(parts["q_proj"], parts["k_proj"], parts["v_proj"], parts["o_proj"])
    gains = _gains(norm, parts["q_norm"], parts["k_norm"]) if attention.has_norms else _gains(norm)
    if plain is None or gains is None or tables is None:
        return None
    weights, (*biases, last_bias) = plain
    if last_bias is not None or not _have(x.dtype, *weights, *biases, *gains, *tables):
        return None
    options = norm.variance_epsilon, attention.scaling, mask.window, mask.keys, *biases, *gains[1:]
    offsets = None if mask.bounds is None else mask.bounds.to(x.device)
    return ops.attention_block(x, gains[0], *weights, *tables, *options, offsets=offsets, D=attention.head_dim)


def _mlp_block(dtype: torch.dtype, norm: Any, mlp: Any) -> Callable[[Tensor], Any] | None:
    """The layer's second half, or None where the modules must run."""
    if not _runs(mlp, layers.Mlp) or (activation := layers.activation_of(mlp)) is None:
        return None
    parts = children_of(mlp)
    gains, weights = _gains(norm), bare_weights(parts["gate_proj"], parts["up_proj"], parts["down_proj"])
    if gains is None or weights is None or not _have(dtype, *gains, *weights):
        return None
    return lambda x: ops.mlp_block(x, *gains, *weights, norm.variance_epsilon, activation)


def _moe_block(dtype: torch.dtype, norm: Any, mlp: Any, given: dict[str, Any]) -> Callable[[Tensor], Any] | None:
    if (mixture := plain_mixture(mlp, given)) is None or (gains := _gains(norm)) is None:
        return None
    weights, count, normalise, activation = mixture
    if not _have(dtype, *gains, *weights):
        return None
    return lambda x: ops.moe_block(x, *gains, *weights, count, normalise, norm.variance_epsilon, activation)


def _gains(*norms: Any) -> list[Tensor] | None:
    """The weights, if all are plain norms with one epsilon."""
    gains = []
    for norm in norms:
        if not _runs(norm, layers.Norm) or norm.constants() != (norms[0].variance_epsilon, None):
            return None
        if type(gain := parameters_of(norm).get("weight")) is not nn.Parameter:
            return None
        gains.append(gain)
    return gains  # type: ignore[return-value]


def _runs(module: Any, replacement: Any) -> bool:
    """Of these modules transformers records only attention's weights, and a call that wants them runs no block."""
    return type(module).forward is replacement.forward and not is_observed(module, but_for_recorders=True)


def _have(dtype: torch.dtype, *tensors: Tensor | None) -> bool:
    return {tensor.dtype for tensor in tensors if tensor is not None} == {dtype}
