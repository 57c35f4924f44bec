"""Which tensors get unusual values, and what can be learnt from those.

Tied and large values may lie outside a function's domain, which its signature does not give. So they count only where
the expected results show no sign of that: see `is_in_range`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from tgc.comparing.results import Outcome
from tgc.sampling.calls import Arguments
from tgc.sampling.tensors import Distribution, Sample, as_tensor

_SAFE_MAGNITUDE = 2**14
"""A quarter of f16's range, which a kernel may pass through whatever its result's type."""


def with_distribution(
    arguments: Arguments, distribution: Distribution, which: int, has_indirect_access: bool
) -> Arguments:
    """Only one tensor is large, by `which`, so that products stay in range. Integers that may be indices never are."""
    samples = {
        name: value for name, value in arguments.items() if isinstance(value, Sample) and value.allows(distribution)
    }
    names = [name for name, sample in samples.items() if sample.dtype.is_floating_point or not has_indirect_access]
    if distribution == "large" and names:
        names = [names[which % len(names)]]
    return arguments | {name: replace(samples[name], distribution=distribution) for name in names}


def is_in_range(arguments: Arguments, want: Outcome) -> bool:
    """Whether each float is finite and far from overflowing. None may come of large integers, which it would round."""
    floats = [tensor for tensor in _tensors(want).values() if tensor.is_floating_point()]
    large = [value for value in arguments.values() if isinstance(value, Sample) and value.distribution == "large"]
    if floats and not all(sample.dtype.is_floating_point for sample in large):
        return False
    return all((tensor.double().abs() <= _SAFE_MAGNITUDE).all() for tensor in floats)


def all_nan(want: Outcome) -> dict[str, bool]:
    """For each result with elements: whether it is NaN throughout, so that a wrong formula would match it."""
    return {name: bool(tensor.double().isnan().all()) for name, tensor in _tensors(want).items() if tensor.numel()}


def has_nan(want: Outcome) -> bool:
    return any(tensor.double().isnan().any() for tensor in _tensors(want).values())


def widened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With the same values, on which a reference neither overflows nor rounds as it does in their own types."""
    return {n: v.double() if torch.is_tensor(v) and v.is_floating_point() else v for n, v in arguments.items()}


def _tensors(want: Outcome) -> dict[str, torch.Tensor]:
    numeric = (name for name, value in want.items() if not (value is None or isinstance(value, str | torch.dtype)))
    return {name: as_tensor(want[name], f"what the reference gives for {name}") for name in numeric}
