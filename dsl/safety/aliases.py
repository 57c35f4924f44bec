"""What the host knows about its tensors at one point: which may share memory, and which nothing has written.

Aliases are kept pair by pair, not as sets of allocations, so that two buffers stay distinct when a loop swaps them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tgc.grammar.source import Span

AccessPath = tuple[object, ...]
"""What holds a tensor: a variable, then the positions that lead to the tensor inside a tuple."""


@dataclass
class Aliases:
    aliases: dict[AccessPath, frozenset[AccessPath]] = field(default_factory=dict)
    unwritten: dict[AccessPath, Span | AccessPath] = field(default_factory=dict)
    """For what no statement has written on any path, its `empty`, or the argument that it came from."""

    def copy(self) -> "Aliases":
        return Aliases(dict(self.aliases), dict(self.unwritten))

    def shared_with(self, holder: AccessPath) -> frozenset[AccessPath]:
        """All that may share memory with it, itself included."""
        return self.aliases.get(holder, frozenset()) | {holder}

    def assign(
        self, target: AccessPath, sources: Iterable[AccessPath], unwritten: Span | AccessPath | None = None
    ) -> None:
        """`target` now holds one of `sources`, a view of one, or a new tensor."""
        shared = frozenset().union(*map(self.shared_with, sources)) - {target}
        for holder in self.aliases.get(target, frozenset()) - shared:
            self.aliases[holder] -= {target}
        for holder in shared:
            self.aliases[holder] = self.aliases.get(holder, frozenset()) | {target}
        self.aliases[target] = shared
        self.unwritten.pop(target, None)
        if unwritten:
            self.unwritten[target] = unwritten

    def write(self, holder: AccessPath) -> None:
        for alias in self.shared_with(holder):
            self.unwritten.pop(alias, None)


def joined(paths: Iterable[Aliases | None]) -> Aliases | None:
    """What is known where paths meet. None stands for a path that does not get there."""
    result = None
    for path in filter(None, paths):
        result = result or path.copy()
        for holder, aliases in path.aliases.items():
            result.aliases[holder] = result.aliases.get(holder, frozenset()) | aliases
        result.unwritten = {holder: origin for holder, origin in result.unwritten.items() if holder in path.unwritten}
    return result
