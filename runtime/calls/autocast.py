"""`#[autocast]`: the conversions that `torch.autocast` makes to a function's arguments, before autograd sees the call.

They are torch's own operations, so each gradient returns in its argument's type, and a tracer records them.
"""

from collections.abc import Sequence
from typing import Any

import torch

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


class Autocast:
    """`rules` has, for a type of device, the policy and the positions of the arguments that it converts.

    They hold from torch's version `since`.
    """

    def __init__(self, since: tuple[int, int] = (0, 0), **rules: tuple[str, Sequence[int]]) -> None:
        major, minor = torch.__version__.split(".")[:2]
        self._rules = rules if (int(major), int(minor)) >= since else {}

    def convert(self, *args: Any) -> list[Any]:
        """Dynamo traces this, so it keeps to plain Python."""
        converted = list(args)
        for device, (policy, positions) in self._rules.items():
            if torch.is_autocast_enabled(device):
                chosen = [at for at in positions if _is_eligible(args[at], device)]
                dtype = _target(policy, device, [args[at].dtype for at in chosen])
                for at in chosen:
                    converted[at] = _cast(args[at], dtype, policy)
        return converted


def _is_eligible(arg: object, device: str) -> bool:
    return isinstance(arg, torch.Tensor) and arg.dtype in _FLOATS and arg.device.type == device


def _target(policy: str, device: str, given: list[torch.dtype]) -> torch.dtype:
    if policy == "lower":
        return torch.get_autocast_dtype(device)
    return given[0] if policy == "promote" and len(set(given)) == 1 else torch.float32


def _cast(tensor: torch.Tensor, dtype: torch.dtype, policy: str) -> torch.Tensor:
    if tensor.dtype == dtype:
        return tensor
    if policy == "lower" and not torch.compiler.is_compiling() and tensor.requires_grad and tensor.is_leaf:
        # Autocast casts a weight once in each block, but its cache has no interface. On CUDA this views the entry.
        cached = torch.einsum("...", tensor)
        # An entry that was made under `no_grad` may have no gradient.
        if cached.dtype == dtype and (cached.requires_grad or not torch.is_grad_enabled()):
            return cached
    return tensor.to(dtype)
