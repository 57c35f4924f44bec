"""The ways to run one call of a pointer kernel: the configurations that are not pruned and pass its checks."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
import triton.language as tl
from triton import JITFunction

from tgc.runtime.calls.aliasing import byte_span
from tgc.runtime.compat import backend
from tgc.runtime.costs.model import LAUNCH, MEMORY_RATE, Model
from tgc.runtime.costs.program import Program
from tgc.runtime.devices import Device
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.recipe import Integer, Launch, Passed, Pointer, Recipe, divisor_of
from tgc.runtime.pointers.grids import Sizes, as_grid
from tgc.runtime.pointers.outline import Outline
from tgc.runtime.pointers.table import Description
from tgc.runtime.schedules.preference import forced_preference
from tgc.runtime.schedules.problem import as_constant, size_class
from tgc.runtime.tuning.determinism import alert_unordered
from tgc.runtime.tuning.search import Search
from tgc.runtime.tuning.shortlist import shortlist

_WARPS = (1, 2, 4, 8, 16, 32)
_DOES_NOT_FIT = 1e3
"""The penalty for too much shared memory. An outline's count is rough, so such a configuration only comes last."""


@dataclass(frozen=True, slots=True)
class Trial:
    """Configuration number `number`, with the value of each selector and constant in this call."""

    number: int
    known: Mapping[str, Any]
    grid: Any
    zeroed: tuple[int, ...]


class KernelSearch(Search[int]):
    """A configuration is its number. It holds no tensor, so a plan may keep it."""

    reaches_storage = True

    def __init__(
        self,
        kernel: Description,
        device: Device,
        tensors: Sequence[torch.Tensor | None],
        values: Sequence[Any],
        selectors: Sequence[Any],
    ) -> None:
        self.name, self.digest, self.device, self._kernel = kernel.name, kernel.digest, device, kernel
        self.updated = tuple(map(kernel.tensors.index, kernel.written))
        self._given = dict(zip(kernel.selectors, selectors, strict=True))
        self._bytes = [0 if tensor is None else byte_span(tensor) for tensor in tensors]
        self._pointers = [
            None if tensor is None else Pointer(slot, tensor.dtype, tensor.data_ptr() % 16 == 0)
            for slot, tensor in enumerate(tensors)
        ]
        self._passed = [
            None if value is None else Passed(at, carrier or ("fp64" if isinstance(value, float) else "i64"))
            for at, (carrier, value) in enumerate(zip(kernel.values.values(), values, strict=False))
        ]
        self._precision = "tf32" if backend.matmul_precision() == "tf32" and device.capability else "ieee"
        self._outlines: dict[int, Outline | Exception] = {}
        self._trials: dict[int, Trial] = {}
        for number, config in enumerate(kernel.configs):
            if setup := kernel.setup(device, *tensors, *selectors, *(config[name] for name in kernel.searched)):
                known = {**self._given, **config, **setup.heuristics}
                grid = setup.grid or grid_for(kernel, values[-1], known, tensors, values)
                zeroed = [kernel.tensors.index(name) for name, wanted in setup.zeroed.items() if wanted]
                self._trials[number] = Trial(number, known, grid, tuple(s for s in zeroed if tensors[s] is not None))
        if not self._trials:
            raise LaunchError(f"{self.name}: `#[prune]` leaves no configuration for these arguments")
        self.latest = self._first_valid
        """The trial whose recipe was asked for last: once the tuner has chosen, its choice."""
        self.is_typical = not kernel.takes_grid or all(as_grid(self.latest.grid))

    def size_class(self) -> str:
        kernel, parts = self._kernel, []
        for name, value in self._given.items():
            if name in kernel.integers and (kernel.key is None or name in kernel.key):
                parts.append(f"{name} {'= 1' if value == 1 else f'<= {size_class(value)}'}")
            elif name in kernel.integers:
                parts.append(f"{name} {'= 1' if value == 1 else 'aligned' if value % 16 == 0 else 'ragged'}")
            elif name not in kernel.values:
                parts.append(f"{name} = {value}")
        for name, pointer in zip(kernel.tensors, self._pointers, strict=True):
            if pointer:
                parts.append(f"{name}: {pointer.dtype}{'' if pointer.aligned else ' misaligned'}")
            else:
                parts.append(f"no {name}")
        return ", ".join([*parts, self._precision])

    @property
    def configurations(self) -> int:
        """How many suit this call."""
        return len(self._ranked)

    def program(self, config: int) -> Program:
        outline = self._outline(config)
        assert isinstance(outline, Outline)
        return outline.program(self.device, sum(self._bytes))

    def settled(self) -> int | None:
        if (wish := forced_preference()) and wish.configuration is not None:
            return sorted(self._ranked)[wish.configuration % self.configurations]
        first = self._first_valid
        has_choice = self.device.target and len(self._trials) > 1 and all(as_grid(first.grid))
        return None if has_choice else first.number

    def candidates(self) -> list[int]:
        if self._kernel.top_k is None:
            return self._ranked
        return shortlist([(self.estimate(n), n) for n in self._ranked], self._kernel.top_k, self._families)

    def untimed(self) -> list[int]:
        return self._ranked

    def fallbacks(self) -> list[int]:
        return self._ranked if self.device.target else []

    def estimate(self, config: int) -> float:
        trial, model = self._trials[config], Model(self.program(config))
        warps, stages = self._options(trial)
        # The option `num_stages` pipelines only a loop that holds a product.
        stages = max(stages, 1) if model.program.products else 1
        cleared = sum(self._bytes[slot] for slot in trial.zeroed)
        time = model.time(warps, stages) + (LAUNCH + cleared / MEMORY_RATE if cleared else 0)
        fits = not model.program.products or model.shared(warps, stages, False) <= self.device.shared_memory
        return time if fits else time * _DOES_NOT_FIT

    def recipe(self, config: int) -> Recipe:
        self.latest, outline = self._trials[config], self._outline(config)
        assert isinstance(outline, Outline)
        return self._recipe(self.latest, outline)

    def recipe_over(self, trial: Trial, grid: Sizes) -> Recipe:
        """The recipe of `trial` for another grid, which may need another index width."""
        return self._recipe(trial, self._outlined(replace(trial, grid=grid)))

    def encode(self, config: int) -> dict[str, Any]:
        return self._kernel.encoded[config]

    def decode(self, data: dict[str, Any]) -> int:
        """One that another call of the size class allowed, and this call does not, gives way to the model's choice."""
        number = self._kernel.encoded.index(data)
        return number if number in self._trials and isinstance(self._outline(number), Outline) else self._ranked[0]

    @cached_property
    def _first_valid(self) -> Trial:
        for number, trial in self._trials.items():
            if isinstance(self._outline(number), Outline):
                return trial
        failure = self._outline(next(iter(self._trials)))
        assert isinstance(failure, Exception)
        raise failure

    @cached_property
    def _ranked(self) -> list[int]:
        return sorted((n for n in self._trials if isinstance(self._outline(n), Outline)), key=self.estimate)

    def _families(self, number: int) -> list[object]:
        """Those with the same constants, and those of them with the same warps."""
        trial = self._trials[number]
        constants = tuple(self._constants(trial))
        return [constants, (constants, self._options(trial)[0])]

    def _outline(self, number: int) -> Outline | Exception:
        if number not in self._outlines:
            try:
                self._outlines[number] = self._outlined(self._trials[number])
            except (LaunchError, RuntimeError) as error:
                # Its traceback would keep the call's tensors alive.
                self._outlines[number] = type(error)(str(error))
        return self._outlines[number]

    def _outlined(self, trial: Trial) -> Outline:
        kernel, known = self._kernel, trial.known
        try:
            outline = Outline(as_grid(trial.grid))
            warps, _ = self._options(trial)
            if max(outline.grid) > (most := self.device.most_programs(warps)):
                raise LaunchError(f"the grid is {outline.grid}, but with {warps} warps an axis takes at most {most}")
        except LaunchError as error:
            raise LaunchError(f"{self.name}: {error}") from None
        integers = [known[name] for name in kernel.integers]
        outline.hold(max((abs(known[name]) for name, of in kernel.integers.items() if of == "usize"), default=0))
        kernel.outline(*self._pointers, *self._passed, *integers, *self._constants(trial), outline, self._precision)
        self._check_device(outline.program(self.device, 0))
        return outline

    def _check_device(self, program: Program) -> None:
        if any(t.kind == "atomic" and t.dtype.is_floating_point for t in program.transfers):
            alert_unordered(self.device, self.name, "its float atomics")

    def _options(self, trial: Trial) -> tuple[int, int]:
        # An ordinary parameter or a type may have one of these names too.
        ordinary = {*self._kernel.integers, *self._kernel.values}
        given = (None if name in ordinary else trial.known.get(name) for name in ("num_warps", "num_stages"))
        warps, stages = (None if isinstance(value, torch.dtype) else value for value in given)
        if warps is not None and warps not in _WARPS:
            raise LaunchError(f"`num_warps` is {warps}, but must be a power of two from 1 to {_WARPS[-1]}")
        if stages is not None and not 0 <= stages <= 64:
            raise LaunchError(f"`num_stages` is {stages}, but must lie in 0..=64")
        return warps or 4, (3 if self.device.capability else 2) if stages is None else stages

    def _constants(self, trial: Trial) -> list[Any]:
        return [as_constant(trial.known[name]) for name in self._kernel.constants]

    def _recipe(self, trial: Trial, outline: Outline) -> Recipe:
        kernel = self._kernel
        width, index = ("i32", tl.int32) if outline.is_narrow else ("i64", tl.int64)
        integers = [_integer(trial.known[name], width if of == "usize" else of) for name, of in kernel.integers.items()]
        constants = (*self._constants(trial), outline.negative, index, self._precision)
        args = (*self._pointers, *self._passed, *integers, *constants)
        launch = Launch(kernel.kernel, outline.grid, args, *self._options(trial), partial(_place, kernel.kernel))
        values = len(kernel.values) + kernel.takes_grid
        return Recipe(len(kernel.tensors), values, (launch,) if all(outline.grid) else (), zeroed=trial.zeroed)


def grid_for(
    kernel: Description, grid: Any, known: Mapping[str, Any], tensors: Sequence[Any], values: Sequence[Any]
) -> Any:
    """The grid that a caller gives. As in Triton, a callable one gets all the arguments and constants by name."""
    if not callable(grid):
        return grid
    arguments = {**dict(zip(kernel.tensors, tensors, strict=True)), **dict(zip(kernel.values, values, strict=False))}
    function: Callable[[dict[str, Any]], Any] = grid
    return function({**arguments, **known})


def _integer(value: int, of: str) -> Integer | int:
    """As in Triton, 1 is compiled in."""
    return 1 if value == 1 else Integer(value, of, divisor_of(value))


@cache
def _place(kernel: JITFunction, line: int) -> str:
    """The place in the source that the last comment before a line of the kernel cites."""
    rows = kernel.raw_src[: line - kernel.fn.__code__.co_firstlineno]
    cited = (re.match(r"\s*# (.*?:\d+):", row) for row in reversed(rows))
    return next((found[1] for found in cited if found), kernel.fn.__name__)
