"""What each of tgc's nodes in an autograd graph is made with."""

from collections.abc import Callable
from typing import Any

import torch

from tgc.runtime.compat.pytorch import is_view


def node(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """`apply` of a new `torch.autograd.Function`, less the Python around it, which serves only functorch."""
    # Compiled autograd takes a function, and no bound method.
    members = {"forward": staticmethod(forward), "backward": staticmethod(lambda ctx, *grads: backward(ctx, *grads))}
    made: Any = type(name, (torch.autograd.Function,), members)
    return super(torch.autograd.Function, made).apply  # type: ignore[no-any-return]


def own(tensor: Any) -> Any:
    """Autograd forbids writing to a view that a custom function returns, although nothing else holds its base."""
    return tensor.detach() if isinstance(tensor, torch.Tensor) and is_view(tensor) else tensor


def trains(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad
