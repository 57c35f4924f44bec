"""A layer runs as two blocks where it may, and by its modules where anything needs them."""

import copy
import functools

import pytest
import torch

from tests.models.pairs import assert_close, assert_same_step, batch, gradients, pair, step
from tgc import ops
from tgc.patching import blocks


@pytest.fixture
def calls(monkeypatch):
    """The blocks that ran. Attention's takes f32 too, in which a small mistake shows."""
    monkeypatch.setattr(blocks, "_ATTENTION_DTYPES", (torch.float32, *blocks._ATTENTION_DTYPES))
    names = []

    def recorded(name, function):
        def call(x, *args, **named):
            if not x.is_meta:  # On a GPU, a twin of the model rehearses the first step.
                names.append(name)
            return function(x, *args, **named)

        return call

    for name in "attention_block", "mlp_block", "moe_block":
        monkeypatch.setattr(ops, name, recorded(name, getattr(ops, name)))
    return names


@pytest.mark.parametrize(("family", "kind"), [("qwen2", "left padding"), ("qwen3", "plain"), ("qwen2", "packed")])
def test_biases_windows_padding_packing_and_norms_of_heads(device, calls, family, kind):
    ours, stock = pair(family, device, num_attention_heads=4, num_key_value_heads=2)
    assert_same_step(ours, stock, batch(kind, device))
    assert calls == ["attention_block", "mlp_block"] * ours.config.num_hidden_layers


def test_stated_bounds_keep_their_type(device, calls):
    ours, stock = pair("llama", device)
    given, bounds = batch("packed", device), torch.tensor([0, 3, 7, 13, 14])
    assert_close(step(ours, given | {"cu_seq_lens_q": bounds}), step(stock, given))
    assert calls == ["attention_block", "mlp_block"]
    with pytest.raises(ValueError, match="`offsets` has dtype"):
        ours(**given, cu_seq_lens_q=bounds / 2)


def test_only_what_trains_gets_a_gradient(device, calls):
    ours, stock = pair("llama", device)
    for model in ours, stock:
        for name, weight in model.named_parameters():
            weight.requires_grad_("k_proj" in name or "post_attention" in name)
    assert_same_step(ours, stock, batch("plain", device))
    assert calls == ["attention_block", "mlp_block"]


def test_asking_for_hidden_states_changes_no_earlier_checkpoint(device, calls):
    given, results = batch("plain", device), []
    for model in pair("llama", device):
        model.gradient_checkpointing_enable()
        (model(**given).loss + model(**given, output_hidden_states=True).hidden_states[1].mean()).backward()
        results.append(gradients(model))
    assert_close(*results)
    assert calls == ["attention_block", "mlp_block"] * 4


def test_f16(device, calls):
    ours, stock = (model.half() for model in pair("mistral", device))
    given = batch("plain", device)
    assert_close(step(ours, given), step(stock, given), 1e-2)
    assert calls == ["attention_block", "mlp_block"]


@pytest.mark.parametrize(
    ("part", "left"), [("self_attn.o_proj", "mlp_block"), ("post_attention_layernorm", "attention_block")]
)
@torch.no_grad()
def test_a_hook_runs(device, calls, part, left):
    ours, stock = pair("llama", device)
    for model in ours, stock:
        model.model.layers[0].get_submodule(part).register_forward_hook(lambda module, args, result: 2 * result)
    ids = batch("plain", device)["input_ids"]
    assert_close(ours(ids, use_cache=False).logits, stock(ids, use_cache=False).logits)
    assert calls == [left]


@pytest.mark.parametrize(
    ("family", "options"),
    [("mixtral", {"output_router_logits": False}), ("qwen3_moe", {"norm_topk_prob": False, "num_experts": 5})],
)
def test_a_router_and_its_experts(device, calls, family, options):
    ours, stock = pair(family, device, **options)
    assert_same_step(ours, stock, batch("plain", device))
    with torch.no_grad():
        token = torch.full((1, 1), 5, device=device)
        assert_close(ours(token).logits, stock(token).logits)
    assert calls == ["attention_block", "moe_block", "moe_block"]


@torch.no_grad()
def test_only_the_setting_that_the_router_reads_counts(device, calls):
    mixtral, qwen = pair("mixtral", device, output_router_logits=False), pair("qwen3_moe", device)
    for model in mixtral:
        model.model.layers[0].mlp.gate.norm_topk_prob = False
    for model in qwen:
        router = model.model.layers[0].mlp.gate
        del router.norm_topk_prob
        router.__class__ = type("Router", (type(router),), {"norm_topk_prob": False})
    given = batch("plain", device)
    for ours, stock in mixtral, qwen:
        assert_close(ours(**given).logits, stock(**given).logits)
    assert calls == ["attention_block", "moe_block"] * 2


@torch.no_grad()
def test_a_new_config_asks_for_the_routers_logits(device, calls):
    ours, stock = pair("qwen3_moe", device)
    for model in ours, stock:
        model.config = model.model.config = copy.deepcopy(model.config)
        model.config.output_router_logits = True
    given = batch("plain", device)
    assert_close(ours(**given).aux_loss, stock(**given).aux_loss)
    assert_close(ours(**given, output_router_logits=False).loss, stock(**given, output_router_logits=False).loss)
    assert calls == ["attention_block", "attention_block", "moe_block"]


def test_only_the_router_trains(device, calls):
    ours, stock = pair("qwen3_moe", device, norm_topk_prob=True)
    for model in ours, stock:
        for name, weight in model.named_parameters():
            weight.requires_grad_("mlp.gate." in name)
    assert_same_step(ours, stock, batch("plain", device))
    assert calls == ["attention_block", "moe_block"]


@pytest.mark.parametrize("need", ["logits", "hook", "other code", "jitter", "other experts", "other gate"])
@torch.no_grad()
def test_the_router_runs_where_anything_needs_it(device, calls, monkeypatch, need):
    models = pair("mixtral", device, output_router_logits=False, router_jitter_noise=0.5 * (need == "jitter"))
    given, results = batch("plain", device) | {"output_router_logits": need == "logits"}, []
    if need == "other code":
        router = type(models[0].model.layers[0].mlp.gate)
        forward = router.forward
        monkeypatch.setattr(router, "forward", functools.wraps(forward)(lambda self, x: forward(self, -x)))
    for model in models:
        if need == "hook":
            model.model.layers[0].mlp.gate.register_forward_pre_hook(lambda module, args: -args[0])
        if need == "other gate":
            model.model.layers[0].mlp.experts._apply_gate = lambda both: both.chunk(2, -1)[0].clamp(max=0.1)
        if need == "other experts":
            model.set_experts_implementation("eager")
        torch.manual_seed(0)
        results.append(model.train()(**given).loss)
    assert_close(*results)
    assert calls == ["attention_block"]
