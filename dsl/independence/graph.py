"""What depends on what, and under which conditions. It takes no notice of order, so loops need no second visit."""

from collections.abc import Iterable

from tgc.dsl.core import types
from tgc.dsl.core.types import Tensor, Type, unwrapped

Guard = frozenset[int]
"""Conditions that all hold, by their numbers."""
ALWAYS: Guard = frozenset()


class Cell:
    """A variable, a tensor with all its views, or a tuple of `items`."""

    def __init__(self, items: Iterable["Cell"] = ()) -> None:
        self.items = list(items)
        self.sources: list[tuple[Cell, Guard]] = [(item, ALWAYS) for item in self.items]
        self.faults: set[Guard] = set()

    @staticmethod
    def of(type: Type) -> "Cell":
        return Cell(map(Cell.of, inner.items if isinstance(inner := unwrapped(type), types.Tuple) else ()))

    def leaves(self) -> list["Cell"]:
        return [leaf for item in self.items for leaf in item.leaves()] or [self]

    def take(self, source: "Cell", guard: Guard) -> None:
        self.sources.append((source, guard))

    def assign(self, value: "Cell", type: Type, guard: Guard) -> None:
        """Afterwards, a write through either name of a tensor shows through the other."""
        if isinstance(inner := unwrapped(type), types.Tuple):
            for own, item, part in zip(self.items, value.items, inner.items, strict=True):
                own.assign(item, part, guard)
        else:
            self.take(value, guard)
            if isinstance(inner, Tensor):
                value.take(self, guard)


def faults_of(cells: Iterable[Cell]) -> set[Guard]:
    """When faults reach these cells."""
    return {guard | own for cell, guard in sources_of(cells).items() for own in cell.faults}


def sources_of(cells: Iterable[Cell]) -> dict[Cell, Guard]:
    """All that these cells depend on, and when. Of several ways to a cell, it keeps the conditions that all have."""
    reached: dict[Cell, Guard] = {}
    waiting = [(cell, ALWAYS) for cell in cells]
    while waiting:
        cell, guard = waiting.pop()
        if cell not in reached or not reached[cell] <= guard:
            reached[cell] = guard = guard & reached.get(cell, guard)
            waiting += [(source, guard | own) for source, own in cell.sources]
    return reached
