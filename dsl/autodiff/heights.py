"""How many rows a program walks, where it adds up their shares of a sum.

Short strips fill the GPU, and tall ones store fewer shares. A tile's size is a constant, so the backward function is
generic in it, and another chooses by the number of rows.
"""

from dataclasses import dataclass

from tgc.dsl.core.dims import Dim, dim
from tgc.dsl.core.symbols import Symbol

SHORT, TALL, MANY_ROWS = 16, 32, 8192


@dataclass(slots=True)
class Heights:
    generic: Symbol
    known: frozenset[Symbol]
    """The sizes of the signature."""
    rows: Dim | None = None
    """The number that chooses `generic`."""

    def of(self, rows: Dim) -> Dim:
        if self.rows is None and rows.constant is None and rows.symbols() <= self.known:
            self.rows = rows
        return dim(self.generic if rows == self.rows else SHORT)
