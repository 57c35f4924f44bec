"""A step's kernels all compile at once, since a twin of the model first runs that step on meta tensors.

The twin is built from the config, with few layers, so it runs none of the user's code and shares no state with the
model. It is made only when a kernel must be tuned. Where it differs from the model, that costs only time.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tgc.patching.attention import cache_in
from tgc.patching.backbone import tokens_of
from tgc.patching.classes import Replacement
from tgc.patching.masks import Tokens
from tgc.runtime.compat.modules import is_observed
from tgc.runtime.devices import Device
from tgc.runtime.tuning import ahead, tuner

_LAYERS = 2
"""Some families alternate between two kinds, and the first layer's input may need no gradient."""
_PASSED = ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "use_cache", "is_causal", "logits_to_keep")
_OF_LOSS = ("labels", "shift_labels", "num_items_in_batch", "ignore_index")


@contextmanager
def rehearsed(model: Any, given: dict[str, Any]) -> Iterator[None]:
    """Around a call of a model that has a head."""
    lowered = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
    token = tuner.before_tuning.set(partial(_rehearse, model, given, torch.is_grad_enabled(), lowered))
    try:
        yield
    finally:
        tuner.before_tuning.reset(token)


def _rehearse(model: Any, given: dict[str, Any], trains: bool, lowered: torch.dtype | None, device: Device) -> None:
    weight = next(model.parameters(), None)
    # Meta tensors have no autocast, and a hook on all modules would see the twin's.
    if weight is not None and lowered in (None, weight.dtype) and not is_observed(nn.Module()):
        ahead.rehearse(partial(_step, model, given, trains, weight.dtype), device)


def _step(model: Any, given: dict[str, Any], trains: bool, dtype: torch.dtype) -> None:
    if (cache := cache_in(given)) is not None and cache.get_seq_length():
        return
    passed = {name: ahead.on_meta(given[name]) for name in (*_PASSED, *_OF_LOSS) if name in given}
    mask, inputs = given.get("attention_mask"), given["input_ids" if "input_ids" in given else "inputs_embeds"]
    is_flat = mask is None or (isinstance(mask, Tensor) and mask.ndim == 2)
    if is_flat and (tokens := tokens_of(model.model, inputs, given)):
        padding, bounds, shape, _ = tokens
        padding = None if padding is None or padding.all() else padding
        passed["attention_mask"] = Tokens(ahead.on_meta(padding), ahead.on_meta(bounds), shape)
    twin = _twin(model, dtype)
    with torch.set_grad_enabled(trains):
        result = twin(**passed, return_dict=True)[0]
        if result.requires_grad and model.training:
            result.backward(torch.empty_like(result))


def _twin(model: Any, dtype: torch.dtype) -> Any:
    from tgc.patching.apply import apply

    config = copy.deepcopy(model.config)
    config.num_hidden_layers, config.output_router_logits = min(config.num_hidden_layers, _LAYERS), False
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:_LAYERS]
    kinds = (kind for kind in type(model).__mro__ if not issubclass(kind, Replacement))
    stock: Any = next(kind for kind in kinds if kind.__module__.startswith("transformers."))
    with torch.device("meta"):
        twin = stock(config).train(model.training)
    apply(twin, model.fuses_loss)
    for name, module in twin.named_modules():
        real = model.get_submodule(name)
        if type(real) is not type(module) or is_observed(real):  # Nothing is fused with an adapter or past a hook.
            module.register_forward_pre_hook(lambda *_: None)
        for weight in module.parameters(recurse=False):
            own = next(real.parameters(), None)
            is_plain = type(own) is nn.Parameter and own.is_floating_point()
            weight.data = weight.data.to(own.dtype if own is not None and is_plain else dtype)
            weight.requires_grad_(any(each.requires_grad for each in real.parameters()))
    return twin
