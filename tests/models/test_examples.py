"""The examples with real models, at a tiny size."""

import pytest

pytest.importorskip("transformers")

from examples import gpt2, llama_step


def test_gpt2_decodes_the_same_tokens(capsys):
    gpt2.main(["--tiny", "--tokens", "2"])
    assert "tgc matches the stock model" in capsys.readouterr().out


def test_llama_losses_track_the_stock_model():
    results = {name: llama_step.train(name, steps=4, tiny=True, work="packed") for name in ("eager", "tgc")}
    eager = results["eager"].losses
    assert max(eager) - min(eager) > 0.05
    assert results["tgc"].losses == pytest.approx(eager, abs=0.02)
    assert "| tgc |" in llama_step.tables(results)
