"""The memory that a launch may touch: the storages of its tensor arguments, and nothing else.

Kernels see made-up addresses, with each storage far from every other. An access that runs off one tensor therefore
never lands in its neighbour, and it is caught before any byte is read or written.
"""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from tgc.runtime.cpu.values import Array

_SPACING = 48
"""Storage number n lies in the middle of the addresses whose bits above these spell n."""


class StrayAccess(Exception):
    """A lane that is not masked off points outside its tensor's storage, or TMA cannot make an access."""


class Memory:
    def __init__(self) -> None:
        self._starts: dict[tuple[int, int], int] = {}
        self._regions: list[tuple[int, Array]] = []

    def admit(self, tensor: torch.Tensor) -> int:
        """Makes the storage of `tensor` reachable, and returns the address of the tensor's first element."""
        if tensor.device.type != "cpu":
            raise ValueError(f"a kernel that runs on the CPU cannot take a tensor on {tensor.device}")
        storage = tensor.untyped_storage()
        key = pointer, size = storage.data_ptr(), storage.nbytes()
        if key not in self._starts:
            # The low bits are the real ones, so that alignment is too.
            start = self._starts[key] = (len(self._regions) << _SPACING) + (1 << _SPACING - 1) + pointer % 256
            layout = {"version": 3, "data": (pointer, False), "shape": (size,), "typestr": "|u1"}
            data = np.asarray(SimpleNamespace(__array_interface__=layout)) if size else np.empty(0, np.uint8)
            self._regions.append((start, data))
        return self._starts[key] + int(tensor.storage_offset()) * tensor.element_size()

    def load(self, addresses: Array, dtype: np.dtype[Any]) -> Array:
        """The elements at `addresses`, which here and below has one dimension and holds only live lanes."""
        result = np.empty(len(addresses), dtype)
        for lanes, elements, index in self._resolve(addresses, dtype, "load"):
            result[lanes] = elements[index]
        return result

    def store(self, addresses: Array, values: Array) -> None:
        for lanes, elements, index in self._resolve(addresses, values.dtype, "store"):
            elements[index] = values[lanes]

    def update(self, addresses: Array, dtype: np.dtype[Any], change: Callable[[Array, Array], Array]) -> Array:
        """Replaces each element by `change(old, lanes)`, lane after lane, and returns what each lane found."""
        found = np.empty(len(addresses), dtype)
        for lanes, elements, index in self._resolve(addresses, dtype, "atomic"):
            numbers = np.arange(len(addresses))[lanes]
            for turn in _turns(index):
                found[numbers[turn]] = old = elements[index[turn]]
                elements[index[turn]] = change(old, numbers[turn])
        return found

    def _resolve(self, addresses: Array, dtype: np.dtype[Any], verb: str) -> list[tuple[Any, Array, Array]]:
        """For each storage that `addresses` reach: the lanes that do, its elements, and their indices among those."""
        if not len(addresses):
            return []
        addresses = addresses.view(np.int64)
        low, high = int(addresses.min()), int(addresses.max())
        if low >> _SPACING == high >> _SPACING:
            return [(slice(None), *self._elements(addresses, low, high, dtype, verb))]
        regions = addresses >> _SPACING
        parts = ((lanes, addresses[lanes]) for lanes in (regions == region for region in np.unique(regions)))
        return [(lanes, *self._elements(part, int(part.min()), int(part.max()), dtype, verb)) for lanes, part in parts]

    def _elements(self, addresses: Array, low: int, high: int, dtype: np.dtype[Any], verb: str) -> tuple[Array, Array]:
        if not 0 <= low >> _SPACING < len(self._regions):
            raise StrayAccess(f"{verb} far outside the storage of every tensor")
        start, data = self._regions[low >> _SPACING]
        size = dtype.itemsize
        count = len(data) // size
        for element in ((low - start) // size, (high - start) // size):
            if not 0 <= element < count:
                raise StrayAccess(f"{verb} at element {element} is outside the tensor's storage, 0..{count}")
        return data[: count * size].view(dtype), (addresses - start) >> size.bit_length() - 1


def _turns(index: Array) -> Iterator[Array]:
    """Splits the positions of `index` into groups with no index twice: its first use in the first, and so on."""
    order = np.argsort(index, kind="stable")
    ordered = index[order]
    ranks = np.arange(len(index)) - np.searchsorted(ordered, ordered)
    by_rank = order[np.argsort(ranks, kind="stable")]
    yield from np.split(by_rank, np.cumsum(np.bincount(ranks))[:-1])
