"""What one launch of a pointer kernel will do, found without running it.

Note [Outlines]
Beside each pointer kernel stands its outline: a Python function of the same arguments that follows the same constant
branches, makes the launch checks, and repeats the kernel's index arithmetic on intervals. The kernel holds in its
`INDEX` type exactly those `usize` values that the outline computes, so `INDEX` may be 32 bits wide if all those
intervals fit. Any other `usize`, such as one that is loaded or assigned, is always 64 bits wide. On its way the outline
notes accesses and products for the cost model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
import triton.language as tl

from tgc.runtime.calls.host import failure
from tgc.runtime.dtypes import as_torch
from tgc.runtime.pointers.intervals import OPERATIONS, Integers, Interval, either, interval

_UNKNOWN_TURNS = 16.0
"""The guess for a loop whose bounds the host does not know."""


@dataclass(frozen=True, slots=True)
class Transfer:
    kind: Literal["load", "store", "atomic"]
    shape: tuple[int, ...]
    dtype: torch.dtype
    repeats: float
    in_loop: bool


@dataclass(frozen=True, slots=True)
class Product:
    rows: int
    inner: int
    columns: int
    dtype: torch.dtype
    precision: str | None
    repeats: float


class Outline:
    """What a generated outline calls. See Note [Outlines]."""

    def __init__(self, grid: tuple[int, int, int]) -> None:
        self.grid = grid
        self.transfers: list[Transfer] = []
        self.products: list[Product] = []
        self._reach = 0
        self._turns: list[float] = []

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
        self._turns.append(turns * self._repeats)
        yield counter
        self._turns.pop()

    def access(self, kind: Literal["load", "store", "atomic"], shape: tuple[int, ...], dtype: tl.dtype) -> None:
        self.transfers.append(Transfer(kind, shape, _torch(dtype), self._repeats, bool(self._turns)))

    def dot(self, rows: int, inner: int, columns: int, dtype: tl.dtype, precision: str | None) -> None:
        self.products.append(Product(rows, inner, columns, _torch(dtype), precision, self._repeats))

    def require(self, holds: bool, where: str, *message: Any) -> None:
        if not holds:
            raise failure(where, *(as_torch(part) or part for part in message))

    @property
    def _repeats(self) -> float:
        return self._turns[-1] if self._turns else 1.0


def _torch(dtype: tl.dtype) -> torch.dtype:
    found = as_torch(dtype)
    assert found is not None
    return found
