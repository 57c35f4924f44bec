"""Decides what a patch replaces, and refuses what it cannot serve. Nothing here changes the model."""

import inspect
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tgc.patching import heads, layers
from tgc.patching.classes import Replacement, is_stock, runs_code_of
from tgc.patching.families import FAMILIES, SUPPORTED, Family
from tgc.runtime.compat.modules import attention_of, has_own_gate

_OTHER_CODE = "it runs other code than transformers'"
_KNOWN_ATTENTION = ("eager", "sdpa", "flex_attention", "tgc")
_ATTENTION_PARAMETERS = {"hidden_states", "position_embeddings", "attention_mask", "past_key_values", "cache"}
_BYPASSED = ("apply_rotary_pos_emb", "rotate_half", "create_causal_mask", "create_sliding_window_causal_mask")
"""Functions of a family's source file whose stock meaning the patch builds in."""


@dataclass(frozen=True)
class Summary:
    """What `tgc.patch` did. Both are by a module's name in `named_modules()`."""

    replaced: dict[str, str] = field(default_factory=dict)
    """The functions of `tgc.ops` that the module now uses."""
    left: dict[str, str] = field(default_factory=dict)
    """Why a module that tgc would replace is as it was."""

    def __repr__(self) -> str:
        lines = []
        for verb, entries in ("replaced", self.replaced), ("left", self.left):
            counts = Counter((_pattern(name), text) for name, text in entries.items())
            for (name, text), count in counts.items():
                lines.append(f"{verb} {name}{f' ({count})' if count > 1 else ''}: {text}")
        return "\n".join(lines)


@dataclass
class Plan:
    summary: Summary = field(default_factory=Summary)
    classes: list[tuple[nn.Module, type[Replacement]]] = field(default_factory=list)
    backbones: list[tuple[Any, bool]] = field(default_factory=list)
    """Each with whether its experts move too."""
    losses: list[Any] = field(default_factory=list)


def survey(root: nn.Module, fuse_loss: bool) -> Plan:
    if not isinstance(root, nn.Module):
        raise TypeError(f"tgc.patch takes a model, not {type(root).__name__}")
    plan, names = Plan(), {module: name for name, module in root.named_modules()}
    for model in names:
        if not isinstance(model, PreTrainedModel):
            continue
        family = next((family for family in FAMILIES if family.owns(model)), None)
        if family is None:
            raise TypeError(f"tgc.patch supports {SUPPORTED}, and not {type(model).__name__}")
        if isinstance(model, family.stock("Model")):
            _check(model, family)
            _backbone(plan, names, model, family)
        elif isinstance(model, family.stock("ForCausalLM")):
            _head(plan, names[model], model, family, fuse_loss)
    if not plan.backbones:
        raise TypeError(f"tgc.patch supports {SUPPORTED} from transformers, and {type(root).__name__} holds none")
    return plan


def _check(model: Any, family: Family) -> None:
    config, used = model.config, attention_of(model.config) or "eager"
    problems = {
        "its weights are f64": any(weight.dtype == torch.float64 for weight in model.parameters()),
        "its config sets `output_attentions`": config.output_attentions,
        "its config sets `use_bidirectional_attention`": getattr(config, "use_bidirectional_attention", False),
        f"it uses the attention `{used}`": "paged" in used or not (used in _KNOWN_ATTENTION or "flash" in used),
    }
    functions = {name: family.member(name) for name in _BYPASSED}
    if used == "eager":
        functions[used] = family.member("eager_attention_forward")
    elif used != "tgc" and "/" not in used:  # A kernel from the hub brings its own code.
        functions[used] = ALL_ATTENTION_FUNCTIONS.get(used)
    for name, function in functions.items():
        problems[f"other code has replaced transformers' `{name}`"] = function is not None and not is_stock(function)
    for problem, is_found in problems.items():
        if is_found:
            raise NotImplementedError(f"tgc.patch cannot serve this {type(model).__name__}: {problem}")
    # Any other argument, such as the cache under another name, would be dropped.
    taken = set(inspect.signature(family.stock("Attention").forward).parameters)
    if unknown := taken - _ATTENTION_PARAMETERS - {"self", "kwargs"}:
        raise NotImplementedError(f"tgc.patch cannot serve this transformers: its attention takes `{min(unknown)}`")
    # These pass the mask and the rotary tables on, so what they do with them must be known.
    parts = [("Model", model), ("RotaryEmbedding", model.rotary_emb)]
    parts += [(role, layer) for layer in model.layers for role in ("DecoderLayer", "Attention")]
    for role, holder in parts:
        if not any(runs_code_of(module, family.stock(role)) for module in holder.modules()):
            raise NotImplementedError(
                f"tgc.patch cannot serve this {type(model).__name__}: "
                f"its {family.prefix}{role} has been replaced, or runs other code than transformers'"
            )


def _backbone(plan: Plan, names: dict[nn.Module, str], model: Any, family: Family) -> None:
    known = {stock: replacement for role, replacement in family.replacements.items() if (stock := family.stock(role))}
    known[nn.Embedding] = layers.Embedding
    for module in model.modules():
        stock = next((each for each in known if isinstance(module, each)), None)
        if stock is None:
            continue
        if not runs_code_of(module, stock):
            plan.summary.left[names[module]] = _OTHER_CODE
        elif known[stock] is layers.Mlp and (reason := _unknown_activation(module)):
            plan.summary.left[names[module]] = reason
        else:
            plan.classes.append((module, known[stock]))
            plan.summary.replaced[names[module]] = known[stock].does

    # One setting serves all experts, and quantised ones have their own meanings for it.
    stock = family.stock("Experts")
    experts = [module for module in model.modules() if stock and names[module].endswith(".experts")]
    inner = [next((each for each in module.modules() if runs_code_of(each, stock)), None) for module in experts]
    reasons = (_OTHER_CODE if each is None or has_own_gate(each) else _unknown_activation(each) for each in inner)
    reason = next(filter(None, reasons), None)
    for module in experts:
        (plan.summary.left if reason else plan.summary.replaced)[names[module]] = reason or "moe"
    plan.backbones.append((model, bool(experts) and not reason))


def _head(plan: Plan, name: str, model: Any, family: Family, fuse_loss: bool) -> None:
    if model.loss_function not in (ForCausalLMLoss, heads.causal_loss):
        plan.summary.left[name] = "it has a loss function of its own"
        return
    plan.losses.append(model)
    plan.summary.replaced[name] = "cross_entropy"
    if runs_code_of(model, family.stock("ForCausalLM")):
        plan.classes.append((model, family.replacements["ForCausalLM"]))
        if fuse_loss:
            plan.summary.replaced[name] = heads.Head.does


def _unknown_activation(module: Any) -> str | None:
    kind = type(module.act_fn)
    return None if kind in layers.ACTIVATIONS else f"the library has no gated {kind.__name__}"


def _pattern(name: str) -> str:
    return ".".join("*" if part.isdigit() else part for part in name.split(".")) or "the model"
