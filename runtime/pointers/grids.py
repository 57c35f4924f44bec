"""Grids, and `kernel[grid](...)` for a kernel that has no `#[grid]` of its own."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tgc.runtime.devices import MOST_PROGRAMS
from tgc.runtime.errors import LaunchError

Sizes = tuple[int, int, int]
Grid = Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]
_LIMITS = (MOST_PROGRAMS, 65535, 65535)


def as_grid(sizes: Any) -> Sizes:
    """Raises unless every GPU can launch that many programs."""
    try:
        x, y, z = [*map(operator.index, sizes), *[1] * (3 - len(sizes) if sizes else 0)]
    except (TypeError, ValueError):
        raise LaunchError(f"a grid is a tuple of one to three integers, but this one is {sizes!r}") from None
    for axis, (size, limit) in enumerate(zip((x, y, z), _LIMITS, strict=True)):
        if not 0 <= size <= limit:
            raise LaunchError(f"axis {axis} of the grid is {size}, but must lie in 0..={limit}")
    if x * y * z > MOST_PROGRAMS:
        raise LaunchError(f"the grid {(x, y, z)} has {x * y * z} programs, but a launch takes at most {MOST_PROGRAMS}")
    return x, y, z


class Launchable:
    """A function whose first argument, the grid, is given in square brackets."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        return functools.partial(self._function, grid)

    def __call__(self, *args: object, **named: object) -> NoReturn:
        name = self._function.__name__
        raise LaunchError(f"`{name}` has no `#[grid]`, so it is launched as `{name}[grid](...)`")
