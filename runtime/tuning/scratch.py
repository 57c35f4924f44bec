"""Stand-ins for the tensors that a kernel updates, so that trials leave no trace in the user's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tgc.runtime.calls.aliasing import byte_span

_SHARE_OF_FREE_MEMORY = 0.25


@dataclass(frozen=True, slots=True)
class Scratch:
    tensors: list[Any]
    """The call's tensors, with the stand-ins in their places."""
    copies: list[tuple[torch.Tensor, torch.Tensor]]

    def restore(self) -> None:
        for copy, original in self.copies:
            copy.copy_(original)


def scratch_for(tensors: Sequence[Any], updated: Sequence[int]) -> Scratch | None:
    """None if the copies would take too much of the free memory. Each keeps its strides and its alignment."""
    present = [slot for slot in updated if tensors[slot] is not None and tensors[slot].numel()]
    if present:
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if sum(byte_span(tensors[slot]) for slot in present) > free * _SHARE_OF_FREE_MEMORY:
            return None
    scratch = Scratch(list(tensors), [])
    for slot in present:
        tensor = tensors[slot].detach()
        count, offset = byte_span(tensor) // tensor.itemsize, tensor.data_ptr() % 16 // tensor.itemsize
        copy = tensor.new_empty(offset + count)[offset:]
        scratch.copies.append((copy, tensor.as_strided((count,), (1,))))
        scratch.tensors[slot] = copy.as_strided(tensor.shape, tensor.stride())
    return scratch
