"""Carries out what the survey found, in steps that cannot fail."""

import copy

import torch
from torch import nn

from tgc.ops import _library
from tgc.patching import heads, masks
from tgc.patching.classes import install
from tgc.patching.survey import Summary, survey
from tgc.runtime.compat.modules import attention_of, choose_attention, choose_experts

_COMMON = ("embedding", "attention_block", "rms_norm", "rope_qk", "attention", "linear_cross_entropy")
"""What nearly every step calls. After an install they take seconds to compile, one by one."""


def apply(model: nn.Module, fuse_loss: bool) -> Summary:
    plan = survey(model, fuse_loss)
    for module, replacement in plan.classes:
        install(module, replacement)
    for head in plan.losses:
        head.loss_function = heads.causal_loss
        head.fuses_loss = fuse_loss
    for backbone, has_experts in plan.backbones:
        if torch.cuda.is_available():
            _library.compile_apart([*_COMMON, *(["moe", "moe_block"] if has_experts else ["mlp_block"])])
        shared = backbone.config
        if "flash" in (attention_of(shared) or ""):
            backbone.packs_as_flash = True
        # Another model may have been made from the same config.
        config = copy.deepcopy(shared)
        choose_attention(config, masks.NAME)
        if has_experts:
            choose_experts(config, masks.NAME)
        for module in model.modules():
            if vars(module).get("config") is shared:
                module.config = config
    return plan.summary
