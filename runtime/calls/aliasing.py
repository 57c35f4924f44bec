"""Whether tensors may share memory. The answers are conservative: False is certain, and True is not."""

import torch


def overlaps_itself(tensor: torch.Tensor) -> bool:
    if tensor.numel() == 0:
        return False
    reach = 1
    for stride, size in sorted(
        (stride, size) for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1
    ):
        if stride < reach:
            return True
        reach += (size - 1) * stride
    return False


def byte_span(tensor: torch.Tensor) -> int:
    """From the first byte of the first element to past the last."""
    return 0 if tensor.numel() == 0 else _span(tensor, None)


def may_overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Tensors are apart if their ranges of addresses are, perhaps modulo some stride, as slices of columns are."""
    gap = second.data_ptr() - first.data_ptr()
    if not first.numel() or not second.numel() or gap >= byte_span(first) or -gap >= byte_span(second):
        return False
    periods = {stride * tensor.itemsize for tensor in (first, second) for stride in tensor.stride() if stride}
    return not any(_span(first, period) <= gap % period <= period - _span(second, period) for period in periods)


def _span(tensor: torch.Tensor, period: int | None) -> int:
    steps = ((stride * tensor.itemsize, size) for stride, size in zip(tensor.stride(), tensor.shape, strict=True))
    return tensor.itemsize + sum((size - 1) * step for step, size in steps if period is None or step % period)
