"""How a generated file describes a pointer kernel. All names are those of the source."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from triton import JITFunction

Config = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Setup:
    """What the attributes say of one configuration in one call. `grid` is None where the caller gives it."""

    grid: tuple[int, ...] | None = None
    heuristics: Mapping[str, Any] = field(default_factory=dict)
    zeroed: Mapping[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    """`kernel` takes the tensors, values, integers and constants, then `INDEX` and `PRECISION`.

    `outline` takes the same, with an `Outline` in the place of `INDEX`. `setup` takes the device, the tensors, the
    selectors and the constants of one configuration, and returns None if that is pruned.
    """

    name: str
    digest: str
    kernel: JITFunction
    outline: Callable[..., None]
    setup: Callable[..., Setup | None]
    tensors: Sequence[str] = ()
    written: Sequence[str] = ()
    values: Mapping[str, str | None] = field(default_factory=dict)
    """The scalars that are only passed on, with their Triton types. None is 64 bits of either kind."""
    integers: Mapping[str, str] = field(default_factory=dict)
    """The integers that the kernel is specialised for, with their types."""
    constants: Sequence[str] = ()
    selectors: Sequence[str] = ()
    """What a plan is made for: the integers, the constants that the caller gives, and what the attributes read."""
    searched: Sequence[str] = ()
    search: Sequence[Mapping[str, Sequence[Any]]] = ({},)
    key: Sequence[str] | None = None
    top_k: int | None = None
    takes_grid: bool = False

    @cached_property
    def configs(self) -> list[Config]:
        products = (
            tuple(zip(lists, chosen, strict=True))
            for lists in self.search
            for chosen in itertools.product(*lists.values())
        )
        return [dict(config) for config in dict.fromkeys(products)]

    @cached_property
    def encoded(self) -> list[dict[str, Any]]:
        """The configurations as JSON."""
        return [{n: str(v) if isinstance(v, torch.dtype) else v for n, v in config.items()} for config in self.configs]
