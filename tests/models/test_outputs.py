"""What a patched model returns beside the loss, and what it generates."""

import copy
import pickle

import pytest
import torch

import tgc
from tests.models.pairs import assert_close, batch, gradients, pair, transformers


def test_logits_beside_a_fused_loss_have_values_and_a_gradient(device):
    given, results = batch("plain", device), []
    for model in pair("gemma2", device, num_hidden_layers=1, layer_types=["full_attention"]):
        loss, logits, states = model(**given, output_hidden_states=True, return_dict=False)
        (loss + logits[:, 1:].square().mean()).backward()
        results.append({"logits": logits, "states": torch.stack(states), **gradients(model)})
    assert_close(*results)


def test_unread_logits_are_never_computed(device):
    given = batch("plain", device)
    ours, stock = pair("llama", device)
    logits, wanted = ours(**given).logits, stock(**given).logits
    # As accelerate and DDP treat every output.
    copied = logits.double().clone()
    assert not logits.read.cache_info().currsize and not copied.read.cache_info().currsize
    logits.detach().mul_(2)
    assert_close(copied, wanted.double())
    for way in (torch.tensor(logits.tolist()), pickle.loads(pickle.dumps(logits)), copy.deepcopy(logits.detach())):
        assert_close(way.cpu(), 2 * wanted.cpu())
    assert_close(torch.from_numpy(logits.numpy(force=True)), 2 * wanted.cpu())


def test_logits_have_memory_for_code_that_asks_for_it(device):
    given = batch("plain", device)
    ours, stock = pair("llama", device)
    wanted = stock(**given).logits
    assert_close(torch.from_dlpack(ours(**given).logits.detach()), wanted)
    assert_close(wanted.new_empty(0).set_(ours(**given).logits.untyped_storage()).view_as(wanted).detach(), wanted)


def test_logits_that_a_metric_read_first_still_have_a_gradient(device):
    given, results = batch("plain", device), []
    for model in pair("llama", device):
        logits = model(**given).logits
        with torch.inference_mode():
            logits.detach().argmax(-1)
        logits[:, 1:].square().mean().backward()
        results.append(gradients(model))
    assert_close(*results)


def test_logits_refuse_what_they_would_get_wrong(device):
    logits = pair("llama", device)[0](**batch("plain", device)).logits
    with pytest.raises(NotImplementedError, match="fuse_loss=False"):
        logits.retain_grad()
    with pytest.raises(NotImplementedError, match="shape in place"):
        logits.detach().unsqueeze_(0)
    assert not logits.detach_().requires_grad


@pytest.mark.parametrize("update", [lambda weight: weight.detach()[1].add_(1), lambda weight: weight.data.add_(0.1)])
def test_logits_are_never_computed_from_newer_weights(device, update):
    ours, given = pair("llama", device)[0], batch("plain", device)
    outputs = ours(**given)
    update(ours.lm_head.weight)
    with pytest.raises(RuntimeError, match="fuse_loss=False"):
        outputs.logits.argmax(-1)
    tgc.patch(ours, fuse_loss=False)
    assert type(ours(**given).logits) is torch.Tensor


@torch.no_grad()
def test_evaluation_with_some_logits_and_the_router(device):
    given = batch("plain", device)
    given |= {"logits_to_keep": 3, "labels": given["labels"][:, -3:]}
    got, wanted = (model.eval()(**given) for model in pair("mixtral", device))
    assert list(got) == list(wanted) and type(got.logits) is torch.Tensor
    for outputs in got, wanted:
        outputs["router_logits"] = outputs.router_logits[0]
    assert_close(got, wanted)


@torch.no_grad()
def test_attention_weights_need_the_stock_attention(device):
    models, given = pair("llama", device), batch("packed", device) | {"output_attentions": True}
    with pytest.raises(NotImplementedError, match="set_attn_implementation"):
        models[0](**given)
    for model in models:
        model.set_attn_implementation("eager")
    assert_close(*(model(**given).attentions[0] for model in models))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"num_beams": 2}),
        ("mistral", {"prefill_chunk_size": 3}),
        ("gemma2", {"cache_implementation": "static", "disable_compile": True}),
        ("qwen3_moe", {}),
    ],
)
def test_generate(device, family, options):
    given = batch("left padding", device)
    options |= {"max_new_tokens": 3, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    got, wanted = (
        model.eval().generate(given["input_ids"], attention_mask=given["attention_mask"], **options)
        for model in pair(family, device)
    )
    assert torch.equal(got.sequences, wanted.sequences)
    assert_close(torch.stack(got.logits), torch.stack(wanted.logits))


@torch.no_grad()
@pytest.mark.parametrize("static", [False, True])
def test_a_cache_of_ones_own(device, static):
    """A cache that was made with no config keeps the keys that have left the window."""
    ids, results = batch("plain", device)["input_ids"], []
    for model in pair("llama" if static else "mistral", device, kind=transformers.AutoModel):
        cache = transformers.StaticCache(model.config, 12) if static else transformers.DynamicCache()
        parts = [model(part, past_key_values=cache).last_hidden_state for part in ids.split([4, 2, 1], 1)]
        results.append(torch.cat(parts, 1))
    assert_close(*results)
