"""Stand-ins for the tensors that a kernel writes, so that trials leave no trace in the user's."""

from collections.abc import Sequence
from typing import Any

import torch

from tgc.runtime.calls.aliasing import byte_span
from tgc.runtime.launch.plans import Plan, addresses
from tgc.runtime.tuning.search import Search

_SHARE_OF_FREE_MEMORY = 0.4
"""For the stand-ins. As much again holds the results that candidates are compared with."""


class Scratch:
    """Each stand-in keeps its tensor's strides and alignment. Raises `OutOfMemoryError` if they would take too much."""

    def __init__(self, search: Search[Any], tensors: Sequence[Any], values: Sequence[Any]) -> None:
        whole = search.reaches_storage
        present = [slot for slot in search.written if tensors[slot] is not None and (whole or tensors[slot].numel())]
        self._originals = {slot: _region(tensors[slot].detach(), whole) for slot in present}
        self._updated = [slot for slot in present if slot in search.updated]
        if any(region.is_cuda for region in self._originals.values()):
            free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
            if sum(region.nbytes for region in self._originals.values()) > free * _SHARE_OF_FREE_MEMORY:
                raise torch.OutOfMemoryError("no room for copies of the tensors that a kernel writes")
        self._copies = {}
        self.tensors = list(tensors)
        """The call's tensors, with the stand-ins in their places."""
        for slot, region in self._originals.items():
            tensor, offset = tensors[slot], region.data_ptr() % 16 // region.itemsize
            self._copies[slot] = copy = region.new_empty(offset + len(region))[offset:]
            start = offset + tensor.storage_offset() - region.storage_offset()
            self.tensors[slot] = copy.as_strided(tensor.shape, tensor.stride(), start)
        self.args = (*self.tensors, *addresses(self.tensors), *values)
        """What a plan takes."""

    def restore(self) -> None:
        """Undoes the writes that would change what the next trial does."""
        for slot in self._updated:
            self._copies[slot].copy_(self._originals[slot])

    def results_of(self, plan: Plan) -> list[torch.Tensor]:
        """The memory that `plan` may write, as vectors, after it has run on what the call gave."""
        for slot, copy in self._copies.items():
            copy.copy_(self._originals[slot])
        plan(*self.args)
        return list(self._copies.values())


def _region(tensor: torch.Tensor, whole_storage: bool) -> torch.Tensor:
    """The memory that a kernel may write through `tensor`, with one dimension."""
    if whole_storage:
        return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
    return tensor.as_strided((byte_span(tensor) // tensor.itemsize,), (1,))
