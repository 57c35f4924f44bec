"""Which tensors get unusual values, and what can be learnt from those.

Tied and large values may lie outside a function's domain, which its signature does not give. So they count only where
the expected results show no sign of that: see `is_calm`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from tgc._tools.calls import Arguments
from tgc._tools.comparison import Outcome
from tgc._tools.tensors import Sample, Spread, as_tensor

_CALM = 2**14
"""A quarter of f16's range, which a kernel may pass through whatever its result's type."""


def spread_out(arguments: Arguments, spread: Spread, which: int, is_steered: bool) -> Arguments:
    """Only one tensor is large, by `which`, so that products stay in range. Integers that steer a kernel never are."""
    samples = {name: value for name, value in arguments.items() if isinstance(value, Sample) and value.admits(spread)}
    names = [name for name, sample in samples.items() if sample.dtype.is_floating_point or not is_steered]
    if spread == "large" and names:
        names = [names[which % len(names)]]
    return arguments | {name: replace(samples[name], spread=spread) for name in names}


def is_calm(arguments: Arguments, want: Outcome) -> bool:
    """Whether each float is finite and far from overflowing. None may come of large integers, which it would round."""
    floats = [tensor for tensor in _tensors(want).values() if tensor.is_floating_point()]
    large = [value for value in arguments.values() if isinstance(value, Sample) and value.spread == "large"]
    if floats and not all(sample.dtype.is_floating_point for sample in large):
        return False
    return all((tensor.double().abs() <= _CALM).all() for tensor in floats)


def blanks(want: Outcome) -> dict[str, bool]:
    """For each result with elements: whether it is NaN throughout, so that a wrong formula would match it."""
    return {name: bool(tensor.double().isnan().all()) for name, tensor in _tensors(want).items() if tensor.numel()}


def widened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With the same values, on which a reference neither overflows nor rounds as it does in their own types."""
    return {n: v.double() if torch.is_tensor(v) and v.is_floating_point() else v for n, v in arguments.items()}


def _tensors(want: Outcome) -> dict[str, torch.Tensor]:
    numeric = (name for name, value in want.items() if not (value is None or isinstance(value, str | torch.dtype)))
    return {name: as_tensor(want[name], f"what the reference gives for {name}") for name in numeric}
