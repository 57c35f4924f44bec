"""The patch changes one instance, which can still be copied and saved, or it changes nothing."""

import copy
import inspect
import pickle
import weakref
from importlib import metadata
from types import FunctionType

import pytest
import torch
from torch import nn

import tgc
from tests.models.pairs import FAMILIES, assert_close, batch, pair, stock_model, transformers


def state(model):
    return [(type(module), dict(vars(module))) for module in model.modules()], model.config._attn_implementation


@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_one_instance_changes(family):
    tgc.patch(stock_model(family, "cpu"))  # A first import may leave its callers' frames to the collector.
    model = stock_model(family, "cpu")
    twin = type(model)(model.config)
    before, weights, text = state(twin), dict(model.named_parameters()), str(model)
    summary = tgc.patch(model)
    assert state(twin) == before and str(model) == text
    assert all(weight is weights.pop(name) for name, weight in model.named_parameters()) and not weights
    assert list(inspect.signature(model.forward).parameters) == list(inspect.signature(twin.forward).parameters)
    assert not summary.left and {"", "model.embed_tokens", "model.norm"} < summary.replaced.keys()
    assert {"model.layers.0.mlp", "model.layers.0.mlp.experts"} & summary.replaced.keys()
    classes = list(map(type, model.modules()))
    assert tgc.patch(model) == summary and list(map(type, model.modules())) == classes
    alive = weakref.ref(model.lm_head.weight)
    del model
    assert alive() is None


def test_the_summary_says_what_is_left():
    model = stock_model("qwen2", "cpu", hidden_act="relu")
    model.model.norm.forward = lambda x: x
    model.loss_function = lambda **_: 0
    lines = str(tgc.patch(model)).splitlines()
    assert "replaced model.layers.*.input_layernorm (2): rms_norm" in lines
    assert [line for line in lines if line.startswith("left")] == [
        "left the model: it has a loss function of its own",
        "left model.layers.*.mlp (2): the library has no gated ReLU",
        "left model.norm: it runs other code than transformers'",
    ]


@torch.no_grad()
def test_copies_are_patched_and_use_their_own_weights(device):
    (ours, stock), given = pair("llama", device), batch("plain", device)
    copies = copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))
    for weight in ours.parameters():
        weight.zero_()
    for each in copies:
        assert list(map(type, each.modules())) == list(map(type, ours.modules()))
        assert_close(each(**given).loss, stock(**given).loss)


def test_what_is_saved_is_the_stock_model(tmp_path):
    for name, model in zip(("ours", "stock"), pair("mixtral", "cpu"), strict=True):
        model.save_pretrained(tmp_path / name)
    ours, stock = ({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in ("ours", "stock"))
    assert ours == stock


@torch.no_grad()
def test_a_model_that_accelerate_has_offloaded(device):
    accelerate = pytest.importorskip("accelerate")
    stock, given = stock_model("llama", device), batch("packed", device)
    ours = accelerate.cpu_offload(copy.deepcopy(stock), device)
    assert not tgc.patch(ours).left
    assert_close(ours(**given).logits, stock(**given).logits)


def with_other_attention():
    model = stock_model("qwen2", "cpu")
    model.model.layers[1].self_attn.forward = lambda *args, **kwargs: None
    return model


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: stock_model("gpt2", "cpu"), TypeError, "not GPT2LMHeadModel"),
        (lambda: stock_model("llama", "cpu").double(), NotImplementedError, "f64"),
        (lambda: stock_model("gemma2", "cpu", use_bidirectional_attention=True), NotImplementedError, "bidirectional"),
        (with_other_attention, NotImplementedError, "Qwen2Attention has been replaced"),
    ],
)
def test_a_refusal_leaves_every_model_whole(make, error, cause):
    models = stock_model("llama", "cpu"), make()
    before = list(map(state, models))
    with pytest.raises(error, match=cause):
        tgc.patch(nn.ModuleList(models))
    assert list(map(state, models)) == before


def test_code_that_spreads_a_sequence_over_ranks_is_refused(monkeypatch):
    def spread(*args, **kwargs):
        raise AssertionError("the patched attention calls neither function")

    spread.__module__ = "torch.distributed.tensor.experimental"
    ours, given = pair("llama", "cpu")[0], batch("plain", "cpu")
    with monkeypatch.context() as patches, pytest.raises(NotImplementedError, match="context_parallel"):
        patches.setattr(nn.functional, "scaled_dot_product_attention", spread)
        ours(**given)
    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "tgc", spread)
    with pytest.raises(NotImplementedError, match="sequence parallelism"):
        ours(**given)


@pytest.mark.parametrize("name", ["apply_rotary_pos_emb", "create_causal_mask", "sdpa"])
def test_a_function_that_other_code_has_replaced_is_not_dropped(monkeypatch, name):
    model = stock_model("llama", "cpu")
    functions = vars(inspect.getmodule(model)) if name != "sdpa" else transformers.AttentionInterface._global_mapping
    monkeypatch.setitem(functions, name, lambda *args, **kwargs: None)
    with pytest.raises(NotImplementedError, match=f"replaced transformers' `{name}`"):
        tgc.patch(model)


@torch.no_grad()
def test_ligers_stand_in_for_a_function_may_stay(monkeypatch):
    model, given = stock_model("llama", "cpu"), batch("plain", "cpu")
    wanted = model(**given).logits
    stand_in = FunctionType((lambda *args, **kwargs: None).__code__, {"__name__": "liger_kernel.transformers.rope"})
    monkeypatch.setattr(inspect.getmodule(model), "apply_rotary_pos_emb", stand_in)
    tgc.patch(model)
    assert_close(model(**given).logits, wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_a_module_that_is_not_causal_needs_the_config_to_say_so(device, dtype):
    """Stock SDPA obeys the module only in a batch with no padding, and eager attention never does."""
    models, given = pair("llama", device), batch("plain", device)
    for model in models:
        model.to(dtype).model.layers[0].self_attn.is_causal = False
    wanted = models[1](**given).logits
    with pytest.raises(NotImplementedError, match=r"config\.is_causal = False"):
        models[0](**given)
    models[0].config.is_causal = False
    assert_close(models[0](**given).logits, wanted, 0.05)


def test_a_later_release_gets_a_warning_or_a_refusal(monkeypatch):
    model = stock_model("llama", "cpu")
    monkeypatch.setattr(metadata, "version", lambda _: "5.99.0")
    forward = type(model.model.layers[0].self_attn).forward
    monkeypatch.setattr(forward, "__signature__", inspect.signature(lambda self, memory: None), raising=False)
    with pytest.warns(match="tested up to"), pytest.raises(NotImplementedError, match="takes `memory`"):
        tgc.patch(model)


def test_other_things_are_refused():
    with pytest.raises(TypeError, match="Sequential holds none"):
        tgc.patch(nn.Sequential(nn.Linear(2, 2)))
    with pytest.raises(TypeError, match="takes a model, not str"):
        tgc.patch("llama")


def test_another_family_cannot_name_the_attention():
    tgc.patch(stock_model("llama", "cpu"))
    config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=1, vocab_size=9)
    model = transformers.AutoModel.from_config(config, attn_implementation="tgc")
    with pytest.raises(NotImplementedError, match="not GPT2Attention"):
        model(torch.tensor([[1, 2]]))
