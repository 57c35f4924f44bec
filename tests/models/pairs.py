"""Tiny models of transformers, each patched and stock, with the same weights."""

import copy

import pytest
import torch

import tgc

transformers = pytest.importorskip("transformers")

VOCABULARY, LENGTH = 37, 7
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "head_dim": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.2,
    "eos_token_id": None,
    "pad_token_id": 0,
    "bos_token_id": 1,
}
_BOTH_KINDS = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 3}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 3},
    "qwen2": _BOTH_KINDS | {"use_sliding_window": True},
    "qwen3": {},
    "gemma2": _BOTH_KINDS | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "mixtral": {"num_local_experts": 3, "num_experts_per_tok": 2, "output_router_logits": True},
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


def stock_model(family, device, kind=transformers.AutoModelForCausalLM, **options):
    config = transformers.AutoConfig.for_model(family, **_SIZES | FAMILIES.get(family, {}) | options)
    # Both give 0 for a query that sees only padding, but SDPA drops Gemma's cap.
    model = kind.from_config(config, attn_implementation="eager" if family == "gemma2" else "sdpa").to(device)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
    return model


def pair(family, device, **options):
    stock = stock_model(family, device, **options)
    ours = copy.deepcopy(stock)
    tgc.patch(ours)
    return ours, stock


def batch(kind, device):
    ids = torch.randint(2, VOCABULARY, (2, LENGTH), device=device)
    ids[1, 2] = 0
    given = {"input_ids": ids, "labels": ids, "use_cache": False}
    mask = torch.ones_like(ids)
    match kind:
        case "left padding":
            mask[0, :3] = 0
            given |= {"attention_mask": mask, "labels": ids.masked_fill(mask.roll(1, 1) * mask == 0, -100)}
        case "right padding":
            mask[0, 5:] = 0
            given["attention_mask"] = mask
        case "packed":
            given["position_ids"] = torch.tensor([[*range(3), *range(4)], [*range(6), 0]], device=device)
        case "accumulated":
            given |= {"num_items_in_batch": torch.tensor(50, device=device), "shift_labels": ids.flip(1)}
        case "4-D mask":
            hidden = (torch.rand(2, 1, LENGTH, LENGTH) > 0.5) & ~torch.eye(LENGTH, dtype=torch.bool)
            given["attention_mask"] = (hidden * torch.finfo(torch.float32).min).to(device)
        case "bidirectional":
            given["is_causal"] = False
        case _:
            assert kind == "plain"
    return given


def gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}


def step(model, given):
    loss = model(**given).loss
    loss.backward()
    return {"loss": loss, **gradients(model)}


def assert_close(got, wanted, tolerance=1e-4):
    """By the relative norm of each tensor, so that a small one cannot hide behind the others."""
    if isinstance(wanted, torch.Tensor):
        got, wanted = {"result": got}, {"result": wanted}
    assert got.keys() == wanted.keys()
    for name, want in wanted.items():
        assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype), name
        assert (got[name].float() - want.float()).norm() <= tolerance * want.float().norm() + 1e-6, name


def assert_same_step(ours, stock, given):
    assert_close(step(ours, given), step(stock, given))
