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
from tgc.patching.logits import capped, lazy_logits
from tgc.patching.projections import is_plain
from tgc.runtime.compat.pytorch import is_transforming


def causal_loss(logits: Tensor, labels: Tensor, vocab_size: int, **options: Any) -> Any:
    """A model's `loss_function`."""
    return _loss(ops.cross_entropy, [logits.reshape(-1, vocab_size)], labels, None, **options)


class Head(Replacement):
    """The signatures are the stock ones, which `generate` and `Trainer` read."""

    does = "linear_cross_entropy, cross_entropy"
    fuses_loss = True

    @can_return_tuple
    def forward(
        self: Any,
        input_ids: Tensor | None = None,
        attention_mask: Any = None,
        position_ids: Tensor | None = None,
        past_key_values: Any = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> Any:
        outputs = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=past_key_values,
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            **kwargs,
        )
        return CausalLMOutputWithPast(**self.finish(outputs, labels, logits_to_keep, kwargs))

    def finish(self: Any, outputs: Any, labels: Tensor | None, keep: Any, options: dict[str, Any]) -> dict[str, Any]:
        hidden, head, softcap = outputs.last_hidden_state, self.lm_head, self.softcap()
        hidden = hidden[:, slice(-keep, None) if isinstance(keep, int) else keep]
        loss = None
        if labels is not None and self.can_fuse():
            loss = _loss(ops.linear_cross_entropy, [hidden.flatten(0, 1), head.weight], labels, softcap, **options)
            logits = lazy_logits(hidden, head.weight, softcap)
        else:
            logits = capped(head(hidden), softcap)
            if labels is not None:
                loss = self.loss_function(logits=logits, labels=labels, vocab_size=self.config.vocab_size, **options)
        kept = {name: getattr(outputs, name) for name in ("past_key_values", "hidden_states", "attentions")}
        return {"loss": loss, "logits": logits, **kept}

    def can_fuse(self: Any) -> bool:
        """Evaluation reads the logits, and a compiled graph must compute all that it returns."""
        if not self.fuses_loss or not torch.is_grad_enabled() or torch.compiler.is_compiling() or is_transforming():
            return False
        return self.loss_function is causal_loss and is_plain(self.lm_head) and self.lm_head.bias is None

    def softcap(self) -> float | None:
        return None


class GemmaHead(Head):
    def softcap(self: Any) -> Any:
        return self.config.final_logit_softcapping


class MoeHead(Head):
    @can_return_tuple
    def forward(
        self: Any,
        input_ids: Tensor | None = None,
        attention_mask: Any = None,
        position_ids: Tensor | None = None,
        past_key_values: Any = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        output_router_logits: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> Any:
        routed = self.config.output_router_logits if output_router_logits is None else output_router_logits
        outputs = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=past_key_values,
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            output_router_logits=routed,
            **kwargs,
        )
        results = self.finish(outputs, labels, logits_to_keep, kwargs)
        if routed:
            balance = self.balance(outputs.router_logits, self.num_experts, self.num_experts_per_tok, attention_mask)
            results["aux_loss"] = balance
            if (loss := results["loss"]) is not None:
                results["loss"] = loss + self.router_aux_loss_coef * balance.to(loss.device)
        return MoeCausalLMOutputWithPast(**results, router_logits=outputs.router_logits)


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
