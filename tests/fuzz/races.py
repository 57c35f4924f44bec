"""Finds races on the CPU, which runs all accesses in order and so never shows one in its results.

On a GPU any thread of a program may hold any element of a tile. So two accesses to one address, of which one is a
store, must come from one program, with a barrier between them, and no store may name an address twice.
"""

from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

from tgc.runtime.cpu import launch
from tgc.runtime.cpu.builder import Builder
from tgc.runtime.cpu.memory import Memory


class Race(AssertionError):
    pass


@contextmanager
def watching():
    with patch.object(launch, "Builder", _Builder):
        yield


class _Builder(Builder):
    def __init__(self, grid):
        super().__init__(grid)
        self.memory, self.barriers = _Memory(self), 0

    def create_barrier(self):
        self.barriers += 1


class _Memory(Memory):
    def __init__(self, builder):
        super().__init__()
        self._builder, self._history = builder, defaultdict(list)

    def load(self, addresses, dtype):
        self._note("load", addresses, ["store"])
        return super().load(addresses, dtype)

    def store(self, addresses, values):
        if len(set(addresses.tolist())) < len(addresses):
            raise Race("a store writes one element from two lanes")
        self._note("store", addresses, ["load", "store", "atomic"])
        super().store(addresses, values)

    def update(self, addresses, dtype, change):
        self._note("atomic", addresses, ["store"])
        return super().update(addresses, dtype, change)

    def _note(self, kind, addresses, rivals):
        if not len(addresses):
            return
        program, barriers = self._builder.grid_idx, self._builder.barriers
        storage, touched = int(addresses[0]) >> 48, set(addresses.tolist())
        for rival in rivals:
            for other, before, earlier in self._history[storage, rival]:
                if (other != program or before == barriers) and not touched.isdisjoint(earlier):
                    by = "no barrier between" if other == program else "different programs"
                    raise Race(f"a {rival} and a {kind} of one element, with {by}")
        self._history[storage, kind].append((program, barriers, touched))
