"""The modules of a decoder layer but attention, and the embedding."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from tgc import ops
from tgc.patching.classes import Replacement
from tgc.patching.projections import autocast_dtype, bare_weights, project
from tgc.runtime.calls.dispatch import PLAIN
from tgc.runtime.compat.modules import children_of, has_own_gate, is_observed

ACTIVATIONS: dict[type, str] = {
    nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
}


class Norm(Replacement):
    does = "rms_norm"

    def forward(self: Any, hidden_states: Tensor) -> Any:
        weight = self.weight
        if type(weight) not in PLAIN:
            return super().forward(hidden_states)
        if autocast_dtype(hidden_states):  # The library's norm would give f32, as torch's does.
            with torch.autocast(hidden_states.device.type, enabled=False):
                return ops.rms_norm(hidden_states, weight, *self.constants())
        return self.widened(ops.rms_norm(hidden_states, weight, *self.constants()), weight)

    def constants(self: Any) -> tuple[float, float | None]:
        """Epsilon, and what is added to the weight."""
        return self.variance_epsilon, None

    def widened(self, y: Tensor, weight: Tensor) -> Tensor:
        """The stock module's last step is a product with the weight, which promotes."""
        return y if y.dtype == weight.dtype else y.to(torch.promote_types(y.dtype, weight.dtype))


class GemmaNorm(Norm):
    def constants(self: Any) -> tuple[float, float | None]:
        return self.eps, 1.0

    def widened(self, y: Tensor, weight: Tensor) -> Tensor:
        return y


class Mlp(Replacement):
    does = "gated_mlp, or silu_mul or gelu_mul between other linear layers"

    def forward(self: Any, x: Tensor) -> Any:
        parts = children_of(self)
        gate, up, down = parts["gate_proj"], parts["up_proj"], parts["down_proj"]
        if (activation := activation_of(self)) is None:
            return super().forward(x)
        if weights := bare_weights(gate, up, down):
            return ops.gated_mlp(x, *weights, activation)
        return down((ops.silu_mul if activation == "silu" else ops.gelu_mul)(*project(x, gate, up)))


class Layer(Replacement):
    does = "add_rms_norm"

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if args:  # Their order differs between the families.
            return super().forward(hidden_states, *args, **kwargs)
        parts = children_of(self)
        attended, _ = parts["self_attn"](hidden_states=parts["input_layernorm"](hidden_states), **kwargs)
        return self.feed_forward(parts, attended, hidden_states)

    def feed_forward(self, parts: dict[str, Any], attended: Tensor, residual: Tensor) -> Any:
        normed, residual = _add_and_norm(parts["post_attention_layernorm"], attended, residual)
        return residual + parts["mlp"](normed)


class GemmaLayer(Layer):
    def feed_forward(self, parts: dict[str, Any], attended: Tensor, residual: Tensor) -> Any:
        attended = parts["post_attention_layernorm"](attended)
        normed, residual = _add_and_norm(parts["pre_feedforward_layernorm"], attended, residual)
        return residual + parts["post_feedforward_layernorm"](parts["mlp"](normed))


class Embedding(Replacement):
    does = "embedding"

    def forward(self: Any, input: Tensor) -> Any:
        weight = self.weight
        if type(weight) not in PLAIN or self.max_norm is not None or self.scale_grad_by_freq or self.sparse:
            return super().forward(input)
        return self.scaled(ops.embedding(input, weight, self.padding_idx))

    def scaled(self, rows: Tensor) -> Tensor:
        return rows


class GemmaEmbedding(Embedding):
    def scaled(self: Any, rows: Tensor) -> Any:
        return rows * self.embed_scale.to(rows.dtype)


def run_experts(experts: Any, x: Tensor, chosen: Tensor, weights: Tensor) -> Any:
    """The experts interface."""
    gate_up, down, activation = experts.gate_up_proj, experts.down_proj, activation_of(experts)
    if activation is None or has_own_gate(experts) or type(gate_up) not in PLAIN or type(down) not in PLAIN:
        return ALL_EXPERTS_FUNCTIONS["grouped_mm"](experts, x, chosen, weights)
    return ops.moe(x, chosen, weights, gate_up, down, activation).to(x.dtype)


def activation_of(module: Any) -> str | None:
    function: Any = children_of(module).get("act_fn")
    name = ACTIVATIONS.get(type(function))
    return None if name is None or is_observed(function) else name


def _add_and_norm(norm: Any, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """The norm of the sum, and the sum."""
    is_ours = type(norm).forward is Norm.forward and not is_observed(norm) and type(weight := norm.weight) in PLAIN
    if is_ours and x.shape == residual.shape and residual.dtype in (x.dtype, torch.float32):
        normed, total = ops.add_rms_norm(x, residual, weight, *norm.constants())
        return norm.widened(normed, weight), total
    total = residual + x
    return norm(total), total
