"""What a program needs of a multiprocessor, and so how many fit on one."""

from tgc.runtime.costs.program import Program

REGISTER_FILE = 65536
MOST_REGISTERS = 255
_RESERVED = 1024
"""The bytes of shared memory that the driver keeps for each program."""
_MOST_EXCHANGED = 2**15
"""The most bytes through which Triton moves a result to the threads that store it."""


class Occupancy:
    """The search tries many warps and stages for one program, so what they have in common is summed here."""

    def __init__(self, program: Program) -> None:
        self.program, products, capability = program, program.products, program.device.capability
        self.is_chained = any(product.feeds_another for product in products)
        self.held = sum(p.results * max(p.dtype.itemsize // 4, 1) for p in products)
        """The words of the products' results."""
        loads = [t for t in program.transfers if t.kind == "load"]
        stores = [t for t in program.transfers if t.kind == "store"]
        self.looped = looped = [t for t in loads if t.turns is not None]
        self._addresses = sum(t.size // 16 if t.is_aligned else t.block for t in looped if not t.tma_steps)
        self._scattered = sum(t.block for t in loads if t.is_scattered)

        # The rest are bytes of shared memory.
        self._stage = sum(t.size for t in looped)
        kept = [t.size for t in looped if products or t.tma_steps]
        # With no pipeline, the operands of successive products take turns in one buffer.
        self._only_stage = max(kept, default=0) if self.is_chained else sum(kept)
        self._outside = sum(t.size for t in loads if t.turns is None and (t.tma_steps or t.is_operand))
        self._stored = sum(t.size // t.tma_steps for t in stores if t.tma_steps)

        # Hopper's and Blackwell's tensor cores read shared memory while the next stages load. So an operand keeps its
        # buffer for a turn longer, or gets a new one if it is a right one that was computed.
        direct = [p for p in products if p.uses_tensor_cores and p.is_for_warpgroups and 90 <= capability < 120]
        widths = {p.dtype.itemsize for p in direct}
        self._in_use = sum(t.size for t in looped if t.dtype.itemsize in widths)
        self._computed = sum(p.inner * p.columns * p.dtype.itemsize for p in direct if p.computes_right)
        # A persistent program stores while its pipeline is full. Blackwell then holds both halves of a tile at once.
        self._stored_between = sum(t.size for t in stores if t.tma_steps) if capability >= 100 else self._stored
        if program.flattens and any(t.tma_steps for t in looped):
            self._stored_between += sum(min(t.size // 2, _MOST_EXCHANGED) for t in stores if not t.tma_steps)
        # A sum that TMA stores as it is, with no cast or reshape, takes its buffer before the pipeline's are freed.
        is_bare = len(loads) == len(looped) and all(t.is_matrix and t.dtype.itemsize >= 4 for t in stores)
        self._stores_early = bool(products) and is_bare and not self.is_chained and capability < 100

    def registers(self, warps: int) -> int:
        """For each thread."""
        keys = 6 * self.program.sorted // (32 * warps)
        if self.program.products:
            return 40 + keys + (self.held + self.program.unpacked + 2 * self._addresses) // (32 * warps)
        scattered = (14 if self.program.sweeps else 5) * self._scattered
        return 24 + keys + (6 * self.program.largest + scattered) // (128 * warps)

    def depth(self, stages: int) -> int:
        """How many of the stages hold tiles."""
        return (stages + 1) // 2 if self.program.indirect else stages

    def shared(self, warps: int, stages: int, persistent: bool) -> int:
        """The bytes of shared memory that Triton will ask for."""
        depth = self.depth(stages)
        total = self._outside + (self._stage * (depth - 1) or self._only_stage)
        if warps >= 4:
            total += self._computed + (self._in_use if depth > 1 else 0)
        if persistent:
            return total + self._stored_between
        return total + self._stored if self._stores_early else max(total, self._stored)

    def resident(self, warps: int, stages: int, persistent: bool) -> int:
        """How many programs share a multiprocessor, or 0 if one does not fit."""
        room, threads, depth = self.program.device.shared_memory, 32 * warps, self.depth(stages)
        # The model's constants were fitted with this simpler count, which has a buffer for each stage.
        charged = self._outside + (self._stage * depth if depth > 1 else self._only_stage)
        charged = charged + self._stored if persistent else max(charged, self._stored)
        if charged > room or self.shared(warps, stages, persistent) > room:
            return 0
        by_registers = REGISTER_FILE // (threads * min(self.registers(warps), register_limit(warps)))
        return min(32, 2048 // threads, by_registers, (room + _RESERVED) // (charged + _RESERVED))


def register_limit(warps: int) -> int:
    return min(MOST_REGISTERS, REGISTER_FILE // (32 * warps))
