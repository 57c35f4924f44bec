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


def scratch_for(tensors: Sequence[Any], updated: Sequence[int], whole_storage: bool = False) -> Scratch | None:
    """None if the copies would take too much of the free memory. Each keeps its strides and its alignment."""
    present = [slot for slot in updated if tensors[slot] is not None and (whole_storage or tensors[slot].numel())]
    regions = {slot: _region(tensors[slot].detach(), whole_storage) for slot in present}
    if present:
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if sum(region.nbytes for region in regions.values()) > free * _SHARE_OF_FREE_MEMORY:
            return None
    scratch = Scratch(list(tensors), [])
    for slot, region in regions.items():
        tensor, offset = tensors[slot], region.data_ptr() % 16 // region.itemsize
        copy = region.new_empty(offset + len(region))[offset:]
        scratch.copies.append((copy, region))
        start = offset + tensor.storage_offset() - region.storage_offset()
        scratch.tensors[slot] = copy.as_strided(tensor.shape, tensor.stride(), start)
    return scratch


def _region(tensor: torch.Tensor, whole_storage: bool) -> torch.Tensor:
    """The memory that a kernel may write through `tensor`, with one dimension."""
    if whole_storage:
        return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
    return tensor.as_strided((byte_span(tensor) // tensor.itemsize,), (1,))
