"""Whether a layer's sparse block is only transformers' router and tgc's experts, so that one call can stand for it."""

from functools import cache
from typing import Any

from torch import Tensor, nn

from tgc.patching.classes import written_as
from tgc.patching.layers import activation_of
from tgc.patching.masks import NAME
from tgc.runtime.compat.modules import children_of, experts_of, has_own_gate, is_observed, parameters_of

_ROLES = ("SparseMoeBlock", "TopKRouter", "Experts")
_STOCK = {
    tuple(f"transformers.models.{package}.modeling_{package}.{prefix}{role}.forward" for role in _ROLES): package
    for package, prefix in (("mixtral", "Mixtral"), ("qwen3_moe", "Qwen3Moe"))
}


def plain_mixture(block: Any, given: dict[str, Any]) -> tuple[list[Tensor], int, bool, str] | None:
    """The three weights, how many experts a token takes, whether their shares sum to 1, and the activation."""
    parts = children_of(block)
    router, experts = parts.get("gate"), parts.get("experts")
    if router is None or experts is None:
        return None
    if (family := _family_of(type(block).forward, type(router).forward, type(experts).forward)) is None:
        return None
    if is_observed(block) or is_observed(router, but_for_recorders=True) or is_observed(experts):
        return None
    if given.get("output_router_logits") or (family == "mixtral" and block.training and block.jitter_noise):
        return None
    if experts_of(experts.config) != NAME or has_own_gate(experts) or (activation := activation_of(experts)) is None:
        return None
    own = parameters_of(experts)
    weights: list[Any] = [parameters_of(router).get("weight"), own.get("gate_up_proj"), own.get("down_proj")]
    if set(map(type, weights)) != {nn.Parameter}:
        return None
    return weights, router.top_k, family == "mixtral" or bool(router.norm_topk_prob), activation


@cache
def _family_of(*forwards: Any) -> str | None:
    """Each call asks, since a library that replays or balances routing may replace a class's method at any time."""
    return _STOCK.get(tuple(map(written_as, forwards)))
