"""The axes of one kernel: how they derive from each other, and whose tile size must not show."""

from collections.abc import Iterable

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol


class Axes:
    """An axis that the kernel does not bind counts as one of fixed size.

    Without `promises`, `#[any_tile_size]` waives nothing.
    """

    def __init__(self, kernel: ir.ParFor, promises: bool = True) -> None:
        self.free: set[Symbol] = set()
        """The compiler picks their size. Twins are not listed."""
        self.reported: set[Symbol] = set()
        """An error has been reported for each, and what else it causes stays quiet."""
        self._promised: set[Symbol] = set()
        self._parents: dict[Symbol, Symbol] = {}
        self._originals: dict[Symbol, Symbol] = {}
        for node in ir.walk(kernel):
            match node:
                case ir.ParFor(over):
                    for header in over:
                        self._add(header, promises and node.any_tile_size)
                case ir.For(over):
                    self._add(over, promises and node.any_tile_size)
                case ir.Twin(axis, of):
                    self._originals[axis] = self.original(of)

    def original(self, axis: Symbol) -> Symbol:
        """The axis that this one is a twin of, or itself."""
        return self._originals.get(axis, axis)

    def parent(self, axis: Symbol) -> Symbol | None:
        return self._parents.get(self.original(axis))

    def ancestry(self, axis: Symbol) -> list[Symbol]:
        """Its original, and each axis whose tile that subdivides."""
        parent = self.parent(axis)
        return [self.original(axis), *(self.ancestry(parent) if parent else ())]

    def is_checked(self, axis: Symbol) -> bool:
        """Whether it is free, and the rules on tile size are not waived for it."""
        axis = self.original(axis)
        return axis in self.free and axis not in self._promised and axis not in self.reported

    def checked(self, axes: Iterable[Symbol]) -> frozenset[Symbol]:
        """The checked axes that these are, or subdivide."""
        return frozenset(ancestor for axis in axes for ancestor in self.ancestry(axis) if self.is_checked(ancestor))

    def _add(self, header: ir.Header, promised: bool) -> None:
        if isinstance(header, ir.Range):
            return
        parent = self.original(header.parent) if isinstance(header, ir.Tiles) and header.parent else None
        if parent:
            self._parents[header.symbol] = parent
        # A free tile cuts short the tiles inside it, whatever their size, and only its own loop can promise for it.
        if parent and self.is_checked(parent):
            self.free.add(header.symbol)
        elif header.size is None:
            self.free.add(header.symbol)
            if promised:
                self._promised.add(header.symbol)
