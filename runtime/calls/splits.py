"""The independent dimensions of a call: those along which its tensors can be cut, or joined to others.

The compiler proves them. See Note [Independence] in `dsl/independence/`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Labels = Sequence[str]
"""A shape as the signature spells it."""


@dataclass(frozen=True, slots=True)
class Split:
    """A dimension, and its multiples that are cut with it. `dynamic` is the shape of each result that declares none."""

    dimensions: Labels
    even: bool = False
    """Whether all pieces must have one size, which is not 0."""
    dynamic: Labels = ()
    loose: bool = False
    """Whether the `saved` results cannot be cut, though each piece has its own."""
    held: bool = False
    """Whether a program takes all of it in one tile, which a batch would make too large."""


class Spot(NamedTuple):
    """Where a tensor has a dimension or a pack: its sizes, and how many declared dimensions lie before and after."""

    before: int
    sizes: tuple[int, ...]
    after: int
    is_pack: bool
    """A tensor may also have all of a pack as one dimension."""


@dataclass(frozen=True, slots=True)
class Cut:
    """A `Split` in one call. `sizes` are those of its first dimension, or of the pack."""

    split: Split
    sizes: tuple[int, ...]
    args: dict[int, Spot]
    """By position, the tensors that declare it. One that is `#[broadcast]` may lack it."""
    results: dict[int, Spot]
    """Likewise, among the leaves of the results."""
    generics: Sequence[int]
    """The positions of its sizes among the generics."""


@dataclass(frozen=True, slots=True)
class Splits:
    """`results` has, for each result, the shape of each of its leaves: None if that is dynamic, and `()` for no tensor.

    The two functions take the generics and the parameters. `forward` gives the splits of the function, and `backward`
    those of its backward function as an operator of its own.
    """

    generics: Labels = ()
    results: Sequence[Sequence[Labels | None]] = ()
    forward: Callable[..., Iterable[Split]] | None = None
    backward: Callable[..., Iterable[Split]] | None = None

    def cut(
        self, split: Split, generics: Sequence[Any], args: Mapping[int, Labels], results: Sequence[Labels | None]
    ) -> Cut:
        """For an operator whose arguments and results have these shapes."""
        values = dict(zip(self.generics, generics, strict=True))

        values |= {name[2:]: math.prod(sizes) for name, sizes in values.items() if name.startswith("..")}
        names = {*split.dimensions, split.dimensions[0].removeprefix("..")}

        def sizes(label: str) -> tuple[int, ...]:
            return tuple(values[label]) if label.startswith("..") else (values[label],)

        def spots(shapes: Iterable[tuple[int, Labels]]) -> Iterator[tuple[int, Spot]]:
            for position, shape in shapes:
                ranks = [len(values[label]) if label.startswith("..") else 1 for label in shape]
                for at, label in enumerate(shape):
                    if label in names:
                        yield (
                            position,
                            Spot(sum(ranks[:at]), sizes(label), sum(ranks[at + 1 :]), label.startswith("..")),
                        )

        shapes = enumerate(split.dynamic if shape is None else shape for shape in results)
        positions = [self.generics.index(label) for label in split.dimensions]
        return Cut(split, sizes(split.dimensions[0]), dict(spots(args.items())), dict(spots(shapes)), positions)
