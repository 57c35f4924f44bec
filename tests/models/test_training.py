"""A patched model's losses and gradients are the stock model's."""

import copy
import types

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import tgc
from tests.models.pairs import (
    LENGTH,
    assert_close,
    assert_same_step,
    batch,
    gradients,
    pair,
    step,
    stock_model,
    transformers,
)


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        ("llama", "4-D mask"),
        ("llama", "bidirectional"),
        ("mistral", "packed"),
        ("qwen2", "right padding"),
        ("qwen3", "accumulated"),
        ("gemma2", "left padding"),
        ("gemma2", "packed"),
        ("mixtral", "left padding"),
        ("qwen3_moe", "plain"),
    ],
)
def test_a_step(device, family, kind):
    assert_same_step(*pair(family, device), batch(kind, device))


@pytest.mark.parametrize(
    "options",
    [
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
        {"hidden_act": "relu", "rope_parameters": {"rope_type": "yarn", "factor": 4.0}},
        {"max_position_embeddings": 4, "rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
    ],
    ids=["biases and tied", "relu and yarn", "dynamic rope"],
)
def test_options_of_the_config(device, options):
    assert_same_step(*pair("llama", device, **options), batch("plain", device))


def test_stated_bounds_pack_sequences_even_beside_a_cache(device):
    ours, stock = pair("llama", device)
    given = batch("packed", device)
    bounds = torch.tensor([0, 3, 7, 13, 14], dtype=torch.int32, device=device)
    stated = given | {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds.clone(), "use_cache": True}
    with torch.no_grad():
        assert_close(ours(**stated).logits, stock(**given).logits)
    with pytest.raises(NotImplementedError, match="no padding"):
        ours(**stated, attention_mask=given["position_ids"] > 0)
    with pytest.raises(NotImplementedError, match="to be equal"):
        ours(**stated | {"cu_seq_lens_k": bounds - 1})


@torch.no_grad()
def test_positions_pack_sequences_where_they_did_before(device):
    """Beside a cache, SDPA takes them for one sequence, and flash attention does not."""
    ours, stock = pair("llama", device)
    flash = copy.deepcopy(stock)
    flash.config._attn_implementation = "flash_attention_2"
    tgc.patch(flash)
    given = {name: batch("packed", device)[name][:1] for name in ("input_ids", "position_ids")}
    assert_close(ours(**given).logits, stock(**given).logits)
    assert_close(flash(**given).logits, stock(**given, use_cache=False).logits)


@torch.no_grad()
def test_for_flash_attention_a_gap_in_the_positions_starts_no_sequence(device):
    stock = stock_model("llama", device)
    flash = copy.deepcopy(stock)
    flash.config._attn_implementation = "flash_attention_2"
    tgc.patch(flash)
    given = {"input_ids": batch("plain", device)["input_ids"][:1]}
    given["position_ids"] = torch.tensor([[0, 1, 2, 9, 10, 11, 12]], device=device)
    assert_close(flash(**given, use_cache=False).logits, stock(**given).logits)


@pytest.mark.parametrize(("family", "reentrant"), [("qwen3", False), ("mixtral", True)])
def test_autocast_with_checkpointing(device, family, reentrant):
    given, results = batch("packed", device), []
    for model in pair(family, device, num_local_experts=2, output_router_logits=False):
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        with torch.autocast(device.type, torch.bfloat16):
            loss = model(**given).loss
        loss.backward()
        results.append(gradients(model))
    assert_close(*results, tolerance=0.1)


def test_checkpointing_repeats_the_dropout(device):
    ours, stock = pair("llama", device, attention_dropout=0.5)
    again, given, results = copy.deepcopy(ours), batch("packed", device), []
    again.gradient_checkpointing_enable()
    for model in ours, again:
        torch.manual_seed(1)
        results.append(step(model, given))
    assert_close(*results)
    with torch.no_grad():
        exact = stock.eval()(**given).loss
        assert exact != results[0]["loss"] != ours(**given).loss
        assert_close(ours.eval()(**given).loss, exact)


def test_frozen_weights_and_a_resized_vocabulary(device):
    models = pair("llama", device, tie_word_embeddings=True)
    for model in models:
        torch.manual_seed(1)
        model.resize_token_embeddings(41, mean_resizing=False)
        layer = model.model.layers[0]
        for module in layer.self_attn.k_proj, layer.mlp.up_proj, layer.post_attention_layernorm:
            module.requires_grad_(False)
    given = batch("plain", device)
    given["input_ids"][0, 3] = 40
    assert_same_step(*models, given)


@pytest.mark.parametrize(
    ("patches_first", "options"),
    [
        (True, {"target_modules": ["q_proj", "down_proj"], "modules_to_save": ["post_attention_layernorm"]}),
        (False, {"target_modules": ["v_proj", "gate_proj", "lm_head", "embed_tokens"]}),
    ],
)
def test_lora(device, patches_first, options):
    peft = pytest.importorskip("peft")

    def adapted(model):
        torch.manual_seed(1)
        return peft.get_peft_model(model, peft.LoraConfig("CAUSAL_LM", r=2, init_lora_weights=False, **options))

    stock = stock_model("llama", device)
    ours = copy.deepcopy(stock)
    if patches_first:
        tgc.patch(ours)
    ours = adapted(ours)
    if not patches_first:
        tgc.patch(ours)
    assert_same_step(ours, adapted(stock), batch("plain", device))


def test_no_fusion_goes_around_a_hook_or_other_code(device):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    models = pair("qwen2", device)
    for model in models:
        first, second = model.model.layers
        for module in first.post_attention_layernorm, first.mlp.act_fn, first.self_attn.k_proj, model.lm_head:
            module.register_forward_hook(lambda module, args, result: 1.5 * result)
        second.mlp.down_proj.__class__ = Doubled
        second.self_attn.v_proj.register_full_backward_hook(lambda module, grads, _: (3 * grads[0],))
        norm = second.post_attention_layernorm
        norm.forward = types.MethodType(lambda self, x: self.weight * x, norm)
    assert_same_step(*models, batch("plain", device))


def test_a_model_with_another_head(device):
    given = batch("right padding", device) | {"labels": torch.tensor([0, 1], device=device)}
    assert_same_step(*pair("mistral", device, kind=transformers.AutoModelForSequenceClassification), given)


def test_torch_compile_packs_with_no_break_and_no_mask(device):
    (ours, stock), graphs = pair("mistral", device), []
    ours.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    given = batch("packed", device)
    for positions in given["position_ids"], given["position_ids"] % 2:
        assert_same_step(ours, stock, given | {"position_ids": positions})
    [code] = graphs
    assert "tgc.varlen_attention" in code


def test_arguments_by_position(device):
    given = batch("right padding", device)
    args = given["input_ids"], given["attention_mask"], None, None, None, given["labels"], False
    got, wanted = (model(*args) for model in pair("mixtral", device))
    assert list(got) == list(wanted)
    assert_close(got.loss, wanted.loss)


@pytest.mark.parametrize("kind", ["left padding", "packed"])
def test_a_step_copies_nothing_and_builds_no_mask(device, kind):
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            seen.append((str(operator), getattr(result, "shape", ())))
            return result

    ours, given = pair("llama", device)[0], batch(kind, device)
    with Watch():
        step(ours, given)
    for name, shape in seen:
        assert tuple(shape[-2:]) != (LENGTH, LENGTH), name
        assert not name.startswith(("aten.rsqrt", "aten._log_softmax", "aten.silu", "aten._scaled_dot"))
        assert not (name.startswith(("aten.clone", "aten.copy")) and len(shape) > 2), name
