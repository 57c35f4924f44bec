"""A lowered value, and how it is lined up with others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tgc.codegen.plan.nodes import Order
from tgc.codegen.text import Code
from tgc.dsl.core.elements import Elem
from tgc.dsl.core.symbols import Symbol


@dataclass(frozen=True, slots=True)
class Value:
    """`code` gives a block with one full dimension for each of `axes`, in that order."""

    code: Code
    elem: Elem
    axes: Order = ()
    constant: bool = False
    """Whether it is a Python value while Triton compiles, and so has no type of its own."""
    number: bool | int | float | None = None
    """The value of a literal."""
    narrow: int = False
    """Whether it is held in `INDEX`: see Note [Index width]. In a pointer kernel, the number of its interval."""
    natural: bool = False
    """Whether it is known not to be negative."""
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

    def without(self, axis: Symbol) -> Order:
        return tuple(other for other in self.axes if other is not axis)

    def spelt(self, code: Code) -> "Value":
        return replace(self, code=code)
