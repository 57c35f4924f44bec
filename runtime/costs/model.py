"""Roughly how long a launch takes.

The constants are fitted to timings on an H100. On another GPU the ranking is rougher, and timing makes up for it. Times
are in microseconds.
"""

import math

import torch

from tgc.runtime.costs.occupancy import Occupancy, register_limit
from tgc.runtime.costs.program import Product, Program

LAUNCH = 1.5
MEMORY_RATE = 2.8e6
"""Bytes in a microsecond, between memory and the chip."""
_DRAW = 4.5e4
"""How many of those one program can move with its own loads and stores."""
_L2_RATE = 1.9e7
_SM_RATE = 1.5e5
"""Bytes in a microsecond that one multiprocessor can take from L2."""
_LATENCY = 0.7
_LOADED = 1.45
"""How much longer a read takes while the memory is busy."""
_DESCRIPTORS = 0.2
"""What fetching the descriptors for TMA adds to a launch."""
_PROGRAM = 0.03
"""What starting a program costs its multiprocessor."""
_START_RATE = 1.7e3
"""Programs that the whole GPU starts in a microsecond."""
_HALF_FLOPS = 5.8e6
"""Operations on f16 in a microsecond, on one multiprocessor's tensor cores."""
_LANE_RATE = 2.0e4
"""Elements in a microsecond that one multiprocessor can do some ten operations on."""
_BUSY_WARPS = 8
"""How many warps it needs for that rate, in a loop that sorts or counts."""
_TURN = 128
"""The elements that a warp could do in the time that a loop's turn itself takes."""
_BETWEEN_RATE = 4.0e4
"""The same, between two products."""
_EPILOGUE_RATE = 4.5e4
_ATOMIC_RATE = 2.0e5
_SUPPLY = {"tma": 1, "aligned": 0.9, "unaligned": 0.25}
"""The share of their rate that the tensor cores reach, by how operands arrive."""
_SHALLOW = {1: 1.9, 2: 1.55}
"""How much a pipeline of so few stages slows a product."""
_UNPIPELINED_CHAIN = (1.3, 1.55)
"""The same for one stage, without partial tiles and with, where products feed each other. Two stages suffice there."""
_CROSSED = (1.08, 1.6)
"""How much a left or right operand slows an f32 product, if it is contiguous along the contracted axis."""
_TAIL, _LEAST_TAIL = 1.3, 30
"""What a tail adds to a launch, and the columns whose time even a narrower one takes."""
_STRAGGLING = 0.25
"""Of programs whose lengths differ, the share of the longest that runs with the GPU all but idle."""
_WARP_RATE = 8e3
"""Bytes in a microsecond that one warp can take through its products."""
_SAME_ADDRESS = 0.004


class Model(Occupancy):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        transfers, products, count = program.transfers, program.products, max(program.count, 1)
        self._each = math.ceil(count / program.device.sms)
        self._turns = max((t.turns or 0 for t in transfers), default=0)
        self._restarts = max((t.restarts for t in transfers), default=1)
        self._waits = max((t.restarts if t.is_unrolled else t.turns or 0 for t in transfers), default=0)
        self._has_tma = any(t.tma_steps for t in transfers)
        self._traffic = traffic = sum(t.moved * t.dtype.itemsize * t.waste for t in transfers)
        self._waste = traffic / max(sum(t.moved * t.dtype.itemsize for t in transfers), 1)
        self._moving = traffic / min(_SM_RATE, _L2_RATE / min(count, program.device.sms))
        atomics = [t for t in transfers if t.kind == "atomic"]
        self._memory = _blend(
            program.footprint / (MEMORY_RATE if products else min(MEMORY_RATE, count * _DRAW)),
            sum(t.moved for t in atomics) * count / _ATOMIC_RATE,
            max((t.collisions for t in atomics), default=0) * _SAME_ADDRESS,
        )
        self._between = sum(p.results * p.repeats for p in products if p.feeds_another) / _BETWEEN_RATE
        self._ends = 4 * _LATENCY + sum(p.results for p in products) / _EPILOGUE_RATE
        self._fixed = LAUNCH + (_DESCRIPTORS if self._has_tma else 0)
        if any(product.is_tail for product in products):
            self._fixed += _TAIL

    def time(self, warps: int, stages: int, persistent: bool = False) -> float:
        program, each = self.program, self._each
        together = 1 if persistent else min(each, self.resident(warps, stages, False)) or 1
        rounds, stages = math.ceil(each / together), self.depth(stages)
        spill = max(1.0, self.registers(warps) / register_limit(warps)) ** 2
        waiting = rounds * _LATENCY * (self._restarts + self._waits * _LOADED / max(stages - 1, 0.85))
        if not program.products:
            elements = program.largest + program.comparisons + (_TURN * warps if self._turns > 1 else 0)
            lanes = elements * max(self._turns, 1) / _LANE_RATE
            if program.comparisons and self._turns > 1:
                lanes *= max(1, _BUSY_WARPS / (warps * together))
            work = _blend(self._moving, lanes) * spill + _PROGRAM * warps / 8
            # Middling programs keep the memory busier than a large one, which waits at barriers, or many tiny ones.
            words = (program.largest + program.sorted) / (32 * warps)
            shape = 1 + 0.01 * (abs(math.log2(warps / 5)) + abs(math.log2(words / 24)))
            shape += 0.02 * min(self._waste - 1, 1)
            starting = program.count / _START_RATE
            return LAUNCH + _LATENCY + _blend(each * work, _blend(waiting, starting), self._memory) * shape

        time_of = {True: self._on_tensor_cores, False: self._on_lanes}
        products = sum(time_of[p.uses_tensor_cores](p, warps, stages, together) for p in program.products)
        # Unpacking is a chain of short steps, which needs a few warps for each scheduler to fill it.
        if program.unpacked:
            rate = _LANE_RATE * max(_unpacking_gain(product, warps) for product in program.products)
            products += program.unpacked * max(self._turns, 1) / rate * (1 + 2 / (warps * together))
        # The tensor cores wait for the work between two products, unless other warps have some for them.
        work = _blend(products + self._between / (together * math.sqrt(max(warps / 4, 1))), self._moving) * spill
        # A program's first read and its last write hide behind other programs, or behind its own next tile.
        exposed = 1 + (rounds - 1) * (0.15 if persistent and program.flattens else 1) / math.pow(together, 1.5)
        straggling = _STRAGGLING * self._traffic / (_WARP_RATE * warps) if program.is_uneven else 0
        return self._fixed + _blend(each * work, waiting, self._memory) + self._ends * exposed + straggling

    def _on_tensor_cores(self, product: Product, warps: int, stages: int, together: int) -> float:
        rows, size = max(product.rows, 16), product.dtype.itemsize
        # Products that share their rows run back to back, as one wide product would.
        columns = product.columns + product.beside // 2
        rate = _HALF_FLOPS * 2 / size / (3 if product.precision == "tf32x3" and size == 4 else 1)
        if product.is_for_warpgroups and warps >= 4 and self.program.device.capability >= 90:
            # A group of four warps takes 64 rows, and reads both operands from shared memory: wide tiles amortise that.
            rate /= max(1, 0.74 + 46 / (columns / max(warps // 4 / (rows // 64), 1)))
        elif product.batch:
            # Each warp takes whole matrices, and spare warps repeat the work of others.
            rate *= 0.6 / (1 + 16 / math.sqrt(rows * columns)) * min(product.batch / warps, 1)
        else:
            rate *= 0.6 / (1 + 16 * math.sqrt(warps / (rows * columns)))
        rate *= _SUPPLY[product.loads] * (0.3 if size != 2 and product.across_inner else 1)
        if self.is_chained:
            shallow = _UNPIPELINED_CHAIN[product.has_partial_tiles] if stages == 1 else 1
        else:
            shallow = 1 if product.turns is None else _SHALLOW.get(stages, 1) ** (1 / together**2)
        return _flops(product) / rate * (1 + 2.5 / (product.inner * size)) * shallow

    def _on_lanes(self, product: Product, warps: int, stages: int, together: int) -> float:
        each = (product.batch or 1) * max(product.rows, 16) * product.columns / (32 * warps)
        slowed = (1.2 if stages == 1 else 1) * (1 + product.inner / 256)
        if not product.can_shorten:
            # It is unrolled. Over a long axis a large tile spills, and takes minutes to compile.
            slowed *= max(1, each * product.inner / 256) ** 2
        if product.dtype is torch.float32:
            slowed *= math.prod(_CROSSED[side] for side in product.along_inner) * (1.04 if self._has_tma else 1)
        return _flops(product) / (_HALF_FLOPS / 15) * (1 + 8 / each) * max(1, 8 / (warps * together)) * slowed


def waste_of_runs(run: int) -> float:
    """By how much an access is slowed if only so many bytes are adjacent."""
    return max(32 / max(run, 1), 1) * (1 + 50 / max(run, 1))


def _unpacking_gain(product: Product, warps: int) -> float:
    """With these tiles the unpacked operand stays in registers. Each warp reads all of the other one."""
    return {8: 1.4, 16: 1.7}.get(product.columns // warps, 1) if product.rows <= 32 and product.inner == 128 else 1


def _flops(product: Product) -> float:
    columns = _blend(product.columns, _LEAST_TAIL) if product.is_tail else product.columns
    return 2 * (product.batch or 1) * max(product.rows, 16) * columns * product.inner * product.repeats


def _blend(a: float, b: float, c: float = 0) -> float:
    """The time of activities that overlap, though not perfectly."""
    return math.pow(a**4 + b**4 + c**4, 0.25)
