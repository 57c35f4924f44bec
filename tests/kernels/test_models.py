"""The examples that put tgc kernels into real models, at a tiny size."""

import pytest
import torch

pytest.importorskip("transformers")

from examples import gpt2, llama_step


def test_gpt2_decodes_the_same_tokens(capsys):
    gpt2.main(["--tiny", "--tokens", "3"])
    assert "tgc matches the stock model" in capsys.readouterr().out


def test_gpt2_refuses_padding(device):
    stock = gpt2.GPT2LMHeadModel(gpt2.GPT2Config(n_embd=16, n_layer=1, n_head=1)).to(device).eval()
    ids = torch.tensor([[0, 1, 1]], device=device)
    with pytest.raises(ValueError, match="no mask"), torch.no_grad():
        gpt2.with_tgc(stock)(ids, attention_mask=ids)


def test_llama_losses_track_the_stock_model():
    results = {name: llama_step.train(name, steps=4, tiny=True) for name in ("eager", "tgc-sdpa", "tgc-linear")}
    eager = results["eager"].losses
    assert eager[-1] < eager[0] - 0.2
    for figures in results.values():
        assert figures.losses == pytest.approx(eager, abs=0.02)
    assert "| tgc-sdpa |" in llama_step.tables(results)
