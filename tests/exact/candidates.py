"""Runs one call under every candidate that the tuner would time, and demands an exact result of each."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import torch

from tgc.runtime.launch import site
from tgc.runtime.launch.plans import make_plan

_REPEATS = 5
"""A fault of timing need not show in each run."""


def small(*shape, dtype=torch.bfloat16, most=3):
    """Whole numbers, so that every sum of their products is exact in f32, in any order."""
    least = 0 if dtype is torch.uint8 else -most
    return torch.randint(least, most + 1, shape, device="cuda" if torch.cuda.is_available() else "cpu").to(dtype)


def with_gradients(function, inputs, grad):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    return result.detach(), *torch.autograd.grad(result, inputs, grad.to(result.dtype))


def try_all(call, want, most=None):
    """Counts, and a line for each wrong result. `call` gives a tensor or several, and `want` their exact values.

    Where a call has several launch sites, they go through their candidates side by side, up to `most` each.
    """
    fitting, chosen, failures, turn = {}, [], [], 0

    def choose_plan(search, tensors, values):
        if search.settled() is not None:
            return real_choose_plan(search, tensors, values)
        key = (search.digest, search.size_class())
        if key not in fitting:
            fitting[key] = _that_fit(search, search.candidates()[:most]) or _that_fit(search, search.fallbacks())[:1]
        config = fitting[key][turn % len(fitting[key])]
        chosen.append(f"{search.name} {search.encode(config)}")
        return make_plan(search.recipe(config), search.device), True

    real_choose_plan = site.choose_plan
    with patch.object(site, "choose_plan", choose_plan):
        while turn < max(map(len, fitting.values()), default=1):
            site.forget_plans()
            chosen.clear()
            if wrong := max(_share_wrong(call(), want) for _ in range(_REPEATS if torch.cuda.is_available() else 1)):
                failures.append(f"{wrong:.3%} of the elements are wrong under {'; '.join(chosen)}")
            turn += 1
    site.forget_plans()
    return Counter({"candidates": sum(map(len, fitting.values())), "wrong candidates": len(failures)}), failures


def _that_fit(search, configs):
    def fits(recipe):
        try:
            return make_plan(recipe, search.device)
        except Exception as error:
            if type(error).__name__ not in ("OutOfResources", "UnsoundBinary"):
                raise
        return None

    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(fits, [search.recipe(config) for config in configs]))
    return [config for config, plan in zip(configs, plans, strict=True) if plan]


def _share_wrong(got, want):
    """Each result is spoilt afterwards, since the next call may get its memory."""
    pairs = list(zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True))
    assert all(ours.shape == exact.shape for ours, exact in pairs)
    share = max(float((ours != exact.to(ours.dtype)).sum()) / ours.numel() for ours, exact in pairs)
    for ours, _ in pairs:
        ours.detach().fill_(113)
    return share
