"""The independent dimensions of a call: those along which its tensors can be cut, or joined to others.

The compiler proves them. See Note [Independence] in `dsl/independence/`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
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


class Spot(NamedTuple):
    """Where a tensor has a dimension or a pack: its sizes, and how many declared dimensions lie before and after."""

    before: int
    sizes: tuple[int, ...]
    after: int


@dataclass(frozen=True, slots=True)
class Cut:
    """A `Split` in one call. `sizes` are those of its first dimension, or of the pack."""

    sizes: tuple[int, ...]
    is_pack: bool
    even: bool
    args: dict[int, Spot]
    """By position, the tensors that declare it. One that is `#[broadcast]` may lack it."""
    results: list[int]
    """The first dimension that it has in each leaf of the results that is a tensor. The others' mean nothing."""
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

        def sizes(label: str) -> tuple[int, ...]:
            return tuple(values[label]) if label.startswith("..") else (values[label],)

        def spot(shape: Labels) -> Spot:
            [at] = (at for at, label in enumerate(shape) if label in split.dimensions)
            ranks = [len(values[label]) if label.startswith("..") else 1 for label in shape]
            return Spot(sum(ranks[:at]), sizes(shape[at]), sum(ranks[at + 1 :]))

        name = split.dimensions[0]
        return Cut(
            sizes(name),
            name.startswith(".."),
            split.even,
            {at: spot(shape) for at, shape in args.items() if not {*shape}.isdisjoint(split.dimensions)},
            [0 if shape == () else spot(shape or split.dynamic).before for shape in results],
            [self.generics.index(label) for label in split.dimensions],
        )
