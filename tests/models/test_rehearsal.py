"""The twin of a model meets the kernels that the model will, and leaves no trace."""

import pytest
import torch

from tests.models.pairs import batch, pair, step
from tgc.runtime.compat import workers
from tgc.runtime.devices import absent_gpu
from tgc.runtime.launch.site import forget_plans
from tgc.runtime.tuning import ahead, tuner


@pytest.mark.parametrize(
    ("family", "kind", "is_adapted"),
    [("llama", "packed", False), ("gemma2", "left padding", True), ("mixtral", "accumulated", False)],
)
def test_a_rehearsal_meets_the_size_classes_of_the_step(monkeypatch, family, kind, is_adapted):
    model, given, foreseen = pair(family, "cpu")[0].train(), batch(kind, "cpu"), []
    monkeypatch.setattr(workers, "are_ready", lambda: True)
    monkeypatch.setattr(ahead, "_queue", foreseen.append)

    def first_tuning(*_):
        tuner.before_tuning.get()(absent_gpu("sm_90"))

    model.model.embed_tokens.register_forward_hook(first_tuning)
    if is_adapted:
        model.model.embed_tokens.requires_grad_(False)
        model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *_: None)
    forget_plans()
    state, token = torch.get_rng_state(), tuner.watching.set(met := [])
    try:
        step(model, given)
    finally:
        tuner.watching.reset(token)
    assert {(s.name, s.size_class()) for s in foreseen} == {(s.name, s.size_class()) for s, _ in met}
    assert torch.equal(state, torch.get_rng_state()) and tuner.before_tuning.get() is None
