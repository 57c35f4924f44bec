"""A lowered value, and how it is lined up with others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from tgc.codegen.text import Code
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem
from tgc.dsl.core.symbols import Symbol

Order = tuple[Symbol, ...]


class Sign(IntEnum):
    """What is known of an integer's sign. A sum or a product has the greater of its operands'."""

    NATURAL = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Value:
    """`code` gives a block with one full dimension for each of `axes`, in that order.

    Note [Index width]
    A `usize` behaves as 64 bits. One with a `magnitude` is held in the kernel's `INDEX` type instead, which is 32 bits
    wide when the launch finds that all such bounds allow it. The bound is a polynomial in the absolute values of the
    kernel's sizes. It does not cover padding, whose values nothing can observe. Any other `usize` is held in 64 bits.
    """

    code: Code
    elem: Elem
    axes: Order = ()
    constant: bool = False
    """Whether it is a Python value while Triton compiles, and so has no type of its own."""
    number: bool | int | float | None = None
    """The value of a literal."""
    magnitude: Dim | None = None
    zero: frozenset[Symbol] = frozenset()
    """The axes whose padding is known to hold 0."""
    sign: Sign = Sign.UNKNOWN
    in_runs: bool = False
    """Whether it may count up in runs that are shorter than its tile. See Note [Sums of positions]."""

    def aligned(self, order: Sequence[Symbol]) -> Code:
        """Its code, transposed to `order`, with a dimension of 1 for each axis that it lacks."""
        if not self.axes:
            return self.code
        code, own = self.code, tuple(axis for axis in order if axis in self.axes)
        if own != self.axes:
            code = code.then(".T") if len(own) == 2 else code.method("permute", *map(self.axes.index, own))
        if len(own) < len(order):
            code = code.then(f"[{', '.join(':' if axis in own else 'None' for axis in order)}]")
        return code

    def spelt(self, code: Code) -> "Value":
        return replace(self, code=code)
