"""Address spaces that check each access. Global memory is the tensors' own storage, which is changed in place."""

import numpy as np
import torch

from tests.ptx.errors import Fault
from tests.ptx.formats import Bits

_REGION_BITS = 40
"""Regions lie so far apart that an address which strays from one does not reach another."""


class Memory:
    def __init__(self):
        self._regions = {}
        self._storages = {}

    @classmethod
    def shared(cls, size):
        """It starts at address 0, and holds junk."""
        memory = cls()
        memory._regions[0] = (0, np.full(size, 0xA5, np.uint8))
        return memory

    def admit(self, tensor):
        """Makes a tensor's storage accessible. Returns the tensor's address, which is aligned as its real one is."""
        storage = tensor.untyped_storage()
        key = (storage.data_ptr(), storage.nbytes())
        if key not in self._storages:
            region = len(self._regions) + 1
            self._storages[key] = start = (region << _REGION_BITS) + 2 ** (_REGION_BITS - 1) + storage.data_ptr() % 16
            self._regions[region] = (start, torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy())
        return self._storages[key] + tensor.storage_offset() * tensor.element_size()

    def read(self, addresses, size, count=1):
        """A row for each address, of `count` numbers of `size` bytes."""
        found = np.empty((len(addresses), size * count), np.uint8)
        for rows, data, offsets in self._located(addresses, size * count):
            found[rows] = data[offsets]
        return found.view(f"u{size}").astype(Bits)

    def write(self, addresses, size, values):
        """The inverse of `read`."""
        raw = np.ascontiguousarray(values, f"u{size}").view(np.uint8)
        for rows, data, offsets in self._located(addresses, raw.shape[1]):
            data[offsets] = raw[rows]

    def _located(self, addresses, length):
        """For each region that is touched: which addresses lie in it, its bytes, and the offsets among them."""
        if (addresses % length).any():
            raise Fault(f"misaligned access of {length} bytes")
        regions = addresses >> _REGION_BITS
        for region in set(regions.tolist()):
            if region not in self._regions:
                raise Fault("access out of bounds, far from any tensor")
            (start, data), rows = self._regions[region], regions == region
            offsets = addresses[rows] - start
            if (stray := offsets[(offsets < 0) | (offsets > len(data) - length)]).size:
                raise Fault(f"access out of bounds, of {length} bytes at offset {stray[0]} of {len(data)}")
            yield rows, data, offsets[:, None] + np.arange(length)
