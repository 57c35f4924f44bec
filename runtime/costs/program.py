"""What one program of a launch does: all that the cost model knows of a kernel.

A tile kernel's comes from its table, and a pointer kernel's from its outline. An outline knows less, and leaves the
defaults, which describe a well-written kernel.
"""

from dataclasses import dataclass
from typing import Literal

import torch

from tgc.runtime.devices import Device


@dataclass(slots=True)
class Transfer:
    """An access to memory. `turns` is how often a loop repeats it, or None outside loops."""

    kind: Literal["load", "store", "atomic"]
    dtype: torch.dtype
    block: int
    """The elements of its block, padding included."""
    turns: float | None
    moved: float
    """The elements that it moves in all turns."""
    waste: float
    """By how much short runs of adjacent elements, and narrow instructions, slow it."""
    is_operand: bool
    """Whether it has the shape of a product's operand."""
    is_aligned: bool = True
    is_matrix: bool = True
    """Whether its tensor has two dimensions."""
    tma_steps: int = 0
    """In how many steps TMA moves the block, or 0 if pointers do."""
    collisions: float = 0
    """How often the whole launch meets each address."""
    restarts: int = 1
    """How often outer loops start its own anew, with an empty pipeline."""
    is_unrolled: bool = False
    """Whether its own is so short that all its reads start at once."""
    is_scattered: bool = False
    """Whether each element has an instruction and an address of its own."""

    @property
    def size(self) -> int:
        return self.block * self.dtype.itemsize


@dataclass(slots=True)
class Product:
    """A `dot`. `turns` is how often a loop repeats it, or None outside loops."""

    rows: int
    inner: int
    columns: int
    dtype: torch.dtype
    precision: str | None
    turns: float | None
    batch: int | None = None
    """How many matrices each operand holds, if it has an axis for that."""
    beside: int = 0
    """The columns of the other products that share its left operand."""
    is_tail: bool = False
    feeds_another: bool = False
    has_partial_tiles: bool = False
    can_shorten: bool = True
    """Whether the tuner chooses `inner`."""
    loads: Literal["tma", "aligned", "unaligned"] = "aligned"
    """How the worst of its operands arrives."""
    along_inner: tuple[int, ...] = ()
    """The operands that are contiguous along the contracted axis: 0 for a left one, and 1 for a right one."""
    across_inner: bool = False
    """Whether any is not."""
    computes_right: bool = False
    """Whether the right operand is converted or computed, and not multiplied as it was read."""

    @property
    def repeats(self) -> float:
        return 1 if self.turns is None else self.turns

    @property
    def results(self) -> int:
        return (self.batch or 1) * self.rows * self.columns

    @property
    def is_for_warpgroups(self) -> bool:
        """Whether it has the shape that Hopper's and Blackwell's large instructions take."""
        return self.rows >= 64 and self.batch is None

    @property
    def uses_tensor_cores(self) -> bool:
        """At their full rate, which f64 never has."""
        return self.dtype.itemsize < 4 or (self.dtype is torch.float32 and self.precision in ("tf32", "tf32x3"))


@dataclass(slots=True)
class Program:
    device: Device
    count: int
    """How many the launch has, if each takes one tile."""
    transfers: list[Transfer]
    products: list[Product]
    largest: int
    """The elements of its largest value."""
    footprint: float
    """The bytes that the whole launch moves between memory and the chip."""
    flattens: bool = False
    """Whether, if persistent, it starts to read for its next tile while it finishes this one."""
    is_uneven: bool = False
    """Whether data decide the length of its loop. It is described at its longest."""
    indirect: bool = False
    """Whether a loop reads indices, and then what lies there. Triton gives half of the stages to each of the two."""
    sweeps: bool = False
    """Whether it holds the offsets and masks of its scattered reads throughout its loop."""
    sorted: int = 0
    """The elements of the largest value that it sorts or counts."""
    comparisons: int = 0
    """How many its sorts and counts make."""
    unpacked: int = 0
    """The elements of the largest operand that it makes, in each turn, from fewer that it read."""
