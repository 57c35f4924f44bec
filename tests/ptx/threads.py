"""The state of one program: the registers of its threads, and the memory that they reach."""

import re

import numpy as np

from tests.ptx.errors import Unsupported
from tests.ptx.formats import Bits, encode
from tests.ptx.memory import Memory

WARP = 32
_JUNK = 0x5A5A5A5A5A5A5A5B
"""What a register holds before it is set."""


class Threads:
    def __init__(self, kernel, arguments, memory, *, warps, shared_bytes, position, grid):
        self.count = warps * WARP
        self.warp, self.lane = np.divmod(np.arange(self.count), WARP)
        self.everyone = np.ones(self.count, bool)
        self.active = self.everyone
        """Which threads the current instruction affects."""
        self.arguments = dict(zip(kernel.parameters, arguments, strict=True))
        self.global_memory, self.shared_memory = memory, Memory.shared(shared_bytes)
        self._variables = kernel.variables
        fixed = {"global_smem": 0, "%tid.y": 0, "%tid.z": 0, "%ntid.x": self.count, "%ntid.y": 1, "%ntid.z": 1}
        for axis, at, size in zip("xyz", position, grid, strict=True):
            fixed |= {f"%ctaid.{axis}": at, f"%nctaid.{axis}": size}
        self._registers = {name: self.uniform(value) for name, value in fixed.items()}
        self._registers |= {"%tid.x": np.arange(self.count, dtype=Bits), "%laneid": self.lane.astype(Bits)}

    def uniform(self, value):
        return np.full(self.count, value % 2**64, Bits)

    def get(self, operand):
        """The bits of a register or a literal."""
        if operand.startswith("!"):
            return ~self.get(operand[1:]) & Bits(1)
        if operand not in self._registers:
            self._registers[operand] = self._initial(operand)
        return self._registers[operand]

    def set(self, register, bits):
        if register != "_":
            whole = self.active is self.everyone
            self._registers[register] = bits if whole else np.where(self.active, bits, self.get(register))

    def spread(self, bits):
        """From an entry for each active thread to one for each thread."""
        result = np.zeros(self.count, Bits)
        result[self.active] = bits
        return result

    def locate(self, operand, spaces):
        """The memory that is named among `spaces`, and each thread's address in it."""
        base, *offsets = operand.split("+")
        addresses = self.get(base).view(np.int64) + sum(int(offset, 0) for offset in offsets)
        if "shared" in spaces:
            return self.shared_memory, addresses & 0xFFFFFFFF
        if "global" in spaces:
            return self.global_memory, addresses
        raise Unsupported("memory that is neither global nor shared")

    def _initial(self, operand):
        if operand[:2].lower() in ("0f", "0d"):
            return self.uniform(int(operand[2:], 16))
        if re.fullmatch(r"-?\d+\.\d*", operand):
            return encode(np.full(self.count, float(operand)), "f32")
        if re.match(r"-?\d", operand):
            return self.uniform(int(operand.removesuffix("U"), 0))
        is_special = re.fullmatch(r"%[a-z_.]{4,}\d*", operand)
        if is_special or operand.split("+")[0] in self._variables:
            raise Unsupported(f"the value of {operand}")
        return self.uniform(_JUNK)
