"""What one launch of a pointer kernel will do, found without running it.

Note [Outlines]
Beside each pointer kernel stands its outline: a Python function of the same arguments that follows the same constant
branches, makes the launch checks, and repeats the kernel's index arithmetic on intervals. The kernel holds in its
`INDEX` type exactly those `usize` values that the outline computes, so `INDEX` may be 32 bits wide if all those
intervals fit. Any other `usize`, such as one that is loaded or assigned, is always 64 bits wide. On its way the outline
notes accesses and products for the cost model.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
import triton.language as tl

from tgc.runtime.calls.host import failure
from tgc.runtime.costs.model import waste_of_runs
from tgc.runtime.costs.program import Product, Program, Transfer
from tgc.runtime.devices import Device
from tgc.runtime.dtypes import as_torch
from tgc.runtime.pointers.intervals import OPERATIONS, Integers, Interval, either, interval

_UNKNOWN_TURNS = 16.0
"""The guess for a loop whose bounds the host does not know."""


class Outline:
    """What a generated outline calls. See Note [Outlines]."""

    def __init__(self, grid: tuple[int, int, int]) -> None:
        self.grid = grid
        self.negative = 0
        """The bits of those dividends that may be negative. See Note [Sums of positions]."""
        self._reach = 0
        self._turns: float | None = None
        self._met: Counter[tuple[Any, ...]] = Counter()
        self._noted: dict[tuple[tuple[Any, ...], int, bool], float] = {}

    @property
    def is_narrow(self) -> bool:
        """Whether 32 bits hold every value so far."""
        return self._reach < 2**31

    def hold(self, value: Integers) -> Interval:
        """Notes a value that the kernel holds in `INDEX`.

        Sums and products are right modulo 2^32 whatever happens on the way, so only those that something else uses are
        noted.
        """
        held = interval(value)
        self._reach = max(self._reach, held.magnitude)
        return held

    def apply(self, operation: str, a: Integers, b: Integers) -> Interval:
        return self.hold(OPERATIONS[operation](self.hold(a), self.hold(b)))

    def divide(self, dividend: Interval, bit: int) -> None:
        if dividend.low < 0 or dividend.high >= 2**63:
            self.negative |= bit

    def program_id(self, axis: int) -> Interval:
        return Interval(0, max(self.grid[axis] - 1, 0))

    def num_programs(self, axis: int) -> Interval:
        return interval(self.grid[axis])

    def arange(self, start: int, end: int) -> Interval:
        return Interval(start, end - 1)

    @contextmanager
    def loop(self, *bounds: Integers) -> Iterator[Interval | None]:
        """The counter of a loop with this start, stop and step. One whose bounds are not known is given none."""
        counter, turns = None, _UNKNOWN_TURNS
        if bounds:
            start, stop, step = map(self.hold, bounds)
            counter, turns = either(start, stop), max((stop.middle - start.middle) / (step.middle or 1), 0)
            self.hold(counter + step)
        outside = self._turns, self._met
        self._turns, self._met = turns * self._repeats, Counter()
        yield counter
        self._turns, self._met = outside

    def access(self, kind: Literal["load", "store", "atomic"], shape: tuple[int, ...], dtype: tl.dtype) -> None:
        self._note(kind, _torch(dtype), shape)

    def dot(self, rows: int, inner: int, columns: int, dtype: tl.dtype, precision: str | None) -> None:
        self._note("dot", _torch(dtype), (rows, inner, columns, precision))

    def require(self, holds: bool, where: str, *message: Any) -> None:
        if not holds:
            raise failure(where, *(as_torch(part) or part for part in message))

    def program(self, device: Device, size: int) -> Program:
        """`size` is that of all the tensors, in bytes."""
        transfers, products = [], []
        for ((kind, dtype, shape), _, in_loop), repeats in self._noted.items():
            turns = repeats if in_loop else None
            if kind == "dot":
                products.append(Product(shape[0], shape[1], shape[2], dtype, shape[3], turns))
            else:
                block, waste = math.prod(shape), waste_of_runs(max(shape, default=1) * dtype.itemsize)
                transfers.append(Transfer(kind, dtype, block, turns, block * repeats, waste, is_operand=len(shape) > 1))
        count, largest = math.prod(self.grid), max((t.block for t in transfers), default=1)
        footprint = min(size, count * sum(t.moved * t.dtype.itemsize for t in transfers))
        return Program(device, count, transfers, products, largest, footprint)

    def _note(self, *step: Any) -> None:
        """Loops run one after another, so a step that two of them take counts as one, with the turns of both."""
        self._met[step] += 1
        key = (step, self._met[step], self._turns is not None)
        self._noted[key] = self._noted.get(key, 0) + self._repeats

    @property
    def _repeats(self) -> float:
        return 1.0 if self._turns is None else self._turns


def _torch(dtype: tl.dtype) -> torch.dtype:
    found = as_torch(dtype)
    assert found is not None
    return found
