"""The supported families of models, and transformers' interfaces, in which importing this registers tgc."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from torch import nn
from transformers import AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface

from tgc.patching import attention, backbone, blocks, heads, layers, masks
from tgc.patching.classes import Replacement


@dataclass(frozen=True)
class Family:
    title: str
    package: str
    prefix: str
    """Of its classes' names."""
    replacements: dict[str, type[Replacement]]
    """By the rest of a class's name."""

    @property
    def source(self) -> str:
        """The name of the module that holds its classes."""
        return f"transformers.models.{self.package}.modeling_{self.package}"

    def stock(self, role: str) -> Any:
        """The family's class, or None if it has no such part."""
        return self.member(self.prefix + role)

    def member(self, name: str) -> Any:
        """Of the family's source file, or None."""
        return getattr(import_module(self.source), name, None)

    def owns(self, model: nn.Module) -> bool:
        return any(each.__module__ == self.source for each in type(model).__mro__)


_DENSE: dict[str, type[Replacement]] = {
    "ForCausalLM": heads.Head,
    "Model": backbone.Backbone,
    "DecoderLayer": blocks.Layer,
    "Attention": attention.Attention,
    "RMSNorm": layers.Norm,
    "MLP": layers.Mlp,
}
_QWEN3 = _DENSE | {"Attention": attention.AttentionWithNorms}
_GEMMA2 = _DENSE | {
    "ForCausalLM": heads.GemmaHead,
    "DecoderLayer": layers.GemmaLayer,
    "Attention": attention.AttentionWithCap,
    "RMSNorm": layers.GemmaNorm,
    "TextScaledWordEmbedding": layers.GemmaEmbedding,
}
FAMILIES = (
    Family("Llama", "llama", "Llama", _DENSE),
    Family("Mistral", "mistral", "Mistral", _DENSE),
    Family("Qwen2", "qwen2", "Qwen2", _DENSE),
    Family("Qwen3", "qwen3", "Qwen3", _QWEN3),
    Family("Gemma 2", "gemma2", "Gemma2", _GEMMA2),
    Family("Mixtral", "mixtral", "Mixtral", _DENSE | {"ForCausalLM": heads.MixtralHead}),
    Family("Qwen3-MoE", "qwen3_moe", "Qwen3Moe", _QWEN3 | {"ForCausalLM": heads.Qwen3MoeHead}),
)
SUPPORTED = f"{', '.join(family.title for family in FAMILIES[:-1])} and {FAMILIES[-1].title}"
_PACKAGES = tuple(family.package for family in FAMILIES)


def _guarded(function: Any) -> Any:
    """Any model can name a registered function, and others pass options that these would drop."""

    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        if module.config.model_type not in _PACKAGES:
            raise NotImplementedError(f"tgc serves {SUPPORTED}, and not {type(module).__name__}")
        return function(module, *args, **kwargs)

    return call


backbone.register_attention(_guarded(attention.attend))
AttentionMaskInterface.register(masks.NAME, masks.make_mask)
ExpertsInterface.register(masks.NAME, _guarded(layers.run_experts))
