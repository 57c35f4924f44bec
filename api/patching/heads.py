"""The language-model head and its loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.modeling_outputs import CausalLMOutputWithPast, MoeCausalLMOutputWithPast
from transformers.models.mixtral import modeling_mixtral
from transformers.models.qwen3_moe import modeling_qwen3_moe
from transformers.utils.generic import can_return_tuple

from tgc import ops
from tgc.patching.classes import Replacement
from tgc.patching.logits import lazy_logits
from tgc.patching.projections import bare_weights
from tgc.patching.rehearsal import rehearsed
from tgc.runtime.compat.pytorch import is_transforming


def causal_loss(logits: Tensor, labels: Tensor, vocab_size: int, *args: Any, **options: Any) -> Any:
    """A model's `loss_function`."""
    return _loss(ops.cross_entropy, [logits.reshape(-1, vocab_size)], labels, None, *args, **options)


class Head(Replacement):
    does = "linear_cross_entropy, cross_entropy"
    takes_keywords = True
    fuses_loss = True

    def forward(self: Any, **given: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.respond(given)
        with rehearsed(self, given):
            return self.respond(given)

    def respond(self: Any, given: dict[str, Any]) -> Any:
        keep = given.get("logits_to_keep", 0)
        if "labels" in given and (isinstance(keep, int) or keep.ndim == 1) and self.can_fuse():
            return self.with_fused_loss(**given)
        return super().forward(**given)

    def can_fuse(self: Any) -> bool:
        """Evaluation reads the logits, and a compiled graph must compute all that it returns."""
        if not self.fuses_loss or not torch.is_grad_enabled() or torch.compiler.is_compiling() or is_transforming():
            return False
        return self.loss_function is causal_loss and bare_weights(self.lm_head) is not None

    @can_return_tuple
    def with_fused_loss(self: Any, labels: Tensor, logits_to_keep: int | Tensor = 0, **given: Any) -> Any:
        results = dict(self.model(**given, return_dict=True))
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        hidden, weight, softcap = results.pop("last_hidden_state")[:, kept], self.lm_head.weight, self.softcap()
        results["loss"] = _loss(ops.linear_cross_entropy, [hidden.flatten(0, 1), weight], labels, softcap, **given)
        results["logits"] = lazy_logits(hidden, weight, softcap)
        return self.output(results, given.get("attention_mask"))

    def softcap(self) -> float | None:
        return None

    def output(self, results: dict[str, Any], mask: Tensor | None) -> Any:
        return CausalLMOutputWithPast(**results)


class GemmaHead(Head):
    def softcap(self: Any) -> Any:
        return self.config.final_logit_softcapping


class MoeHead(Head):
    def output(self: Any, results: dict[str, Any], mask: Tensor | None) -> Any:
        if "router_logits" in results:
            balance = self.balance(results["router_logits"], self.num_experts, self.num_experts_per_tok, mask)
            loss = results["loss"]
            results |= {"aux_loss": balance, "loss": loss + self.router_aux_loss_coef * balance.to(loss.device)}
        return MoeCausalLMOutputWithPast(**results)


class MixtralHead(MoeHead):
    def balance(self, *args: Any) -> Any:
        return modeling_mixtral.load_balancing_loss_func(*args)


class Qwen3MoeHead(MoeHead):
    def balance(self, *args: Any) -> Any:
        return modeling_qwen3_moe.load_balancing_loss_func(*args)


def _loss(
    function: Any,
    operands: list[Tensor],
    labels: Tensor,
    softcap: float | None,
    /,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Any:
    if shift_labels is None:
        shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
    target = shift_labels.flatten().to(operands[0].device)
    reduction = "mean" if num_items_in_batch is None else "sum"
    loss = function(*operands, target, ignore_index=ignore_index, reduction=reduction, softcap=softcap)
    if num_items_in_batch is None:
        return loss
    return loss / (num_items_in_batch.to(loss.device) if isinstance(num_items_in_batch, Tensor) else num_items_in_batch)
