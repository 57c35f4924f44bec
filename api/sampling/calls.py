"""From an assignment of a signature's unknowns to the arguments of a call, and to the launches that it would make."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from tgc._errors import UsageError
from tgc.dsl.checker.errors import listing
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.dry import dry_run
from tgc.runtime.pointers.search import KernelSearch
from tgc.runtime.schedules.loop import LoopSearch
from tgc.runtime.schedules.workload import Workload
from tgc.runtime.tuning.search import Search
from tgc.sampling.indices import index_uses
from tgc.sampling.limits import within_limits
from tgc.sampling.signature import DEFAULT, Assignment, Signature, format_value
from tgc.sampling.subject import Subject
from tgc.sampling.tensors import Sample

Arguments = dict[str, Any]
"""By name. A tensor is a `Sample` until it is made."""

_WIDEST_DOT = 128
_PROGRAMS_FOR_A_STEP = 4


class Calls(Signature):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.uses = index_uses(subject.function, subject.program)

    def validated(self, dims: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        """Raises `UsageError` for a name that the signature lacks, or a value of the wrong kind."""
        for name, values in dims.items():
            if name not in self.unknowns:
                known = [n for n, unknown in self.unknowns.items() if unknown.is_settable]
                raise UsageError(
                    f"`{self.subject.name}` has no `{name}`" + (f"; it has {listing(known)}" if known else "")
                )
            if not values:
                raise UsageError(f"`{name}` is given no values")
        return {name: [self.unknowns[name].validate(value) for value in values] for name, values in dims.items()}

    def undetermined(self) -> list[str]:
        """The parameters of which the signature says too little to make a value."""
        return [
            name
            for name, unknown in self.unknowns.items()
            if (name in self.tensors and self.tensors[name].shape is None)
            or (unknown.kind in ("other", "text") and unknown.default is None and not unknown.optional)
        ]

    def arguments(self, requested: Mapping[str, Any], values: Assignment, seed: int = 0) -> Arguments:
        """What takes its default is left out. Raises `LaunchError` if the values give a tensor no shape."""
        return {
            name: self._sample(name, values, seed + at) if name in self.tensors and values[name] else values[name]
            for at, name in enumerate(self.subject.spellings)
            if requested[name] is not DEFAULT
        }

    def describe(self, values: Assignment) -> dict[str, Any]:
        """The values that tell one call from another."""
        settable = (name for name, unknown in self.unknowns.items() if unknown.is_settable)
        return {name: values[name] for name in settable if name in values}

    def within_budget(self, requested: Assignment, fixed: Sequence[str], most: int, target: str) -> Assignment:
        """The request, with those sizes halved that make the call take over `most` serial steps."""

        def cost(trial: Assignment) -> float:
            try:
                values = self.solve(trial, fixed)
                return (
                    math.inf if values is None else _serial_steps(self.subject, self.arguments(trial, values), target)
                )
            except (LaunchError, UsageError):
                return math.inf

        current = cost(requested)
        while current > most:
            names = [name for name in requested if name not in fixed and self.unknowns[name].is_size]
            names.sort(key=lambda name: -extent(requested[name]))
            trials = [
                requested | {name: half} for name in names if (half := halved(requested[name])) != requested[name]
            ]
            costs = list(map(cost, trials))
            if min(costs, default=current) >= current:
                break
            current = min(costs)
            requested = trials[costs.index(current)]
        return requested

    def _sample(self, name: str, values: Assignment, seed: int) -> Sample:
        shape, dtype = self.shape(name, values), self.dtype(self.tensors[name].elem, values)
        if min(shape, default=0) < 0:
            raise LaunchError(f"`{name}` would have the shape {list(shape)}")
        uses = [] if dtype.is_floating_point else [use for use in self.uses if use.tensor.name == name]
        below = min((self.size(use.extent, values) + use.offsets for use in uses), default=None)
        if below == 0 and 0 not in shape:
            raise LaunchError(f"`{name}` holds indices of an empty dimension")
        return Sample(shape, dtype, seed, below=below, ascending=any(use.offsets for use in uses))


def materialise(arguments: Arguments, device: str) -> dict[str, Any]:
    return {name: value.make(device) if hasattr(value, "make") else value for name, value in arguments.items()}


def allocating_on(device: str, arguments: Arguments) -> AbstractContextManager[Any]:
    """A function that takes no tensor allocates on torch's default device."""
    return nullcontext() if any(hasattr(value, "make") for value in arguments.values()) else torch.device(device)


def launches(call: Callable[[dict[str, Any]], Any], arguments: Arguments, target: str) -> list[Search[Any]]:
    """The launches of a call, as they would be on such a GPU. Of the arms of a `fastest!`, only the first is run."""
    with within_limits(), dry_run(target) as searches, allocating_on("meta", arguments):
        call(materialise(arguments, "meta"))
    return searches


def format_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={format_value(value)}" for name, value in values.items())


def with_values(title: str, values: Mapping[str, Any]) -> str:
    return f"{title}, with {format_values(values)}" if values else title


def extent(size: Any) -> int:
    """Of a size or a pack, and at least 1."""
    return max(math.prod(size) if isinstance(size, tuple) else size if type(size) is int else 1, 1)


def halved(size: Any) -> Any:
    """Never 0, unless it was. Of a pack, the largest size is halved."""
    if isinstance(size, tuple) and size:
        at = size.index(max(size))
        return (*size[:at], halved(size[at]), *size[at + 1 :])
    return (size + 1) // 2 if type(size) is int else size


def _serial_steps(subject: Subject, arguments: Arguments, target: str) -> float:
    """The steps that no tile size can merge: a call's counters, a pointer kernel's grid, and whole axes too wide."""
    total = 0.0
    for search in launches(subject.call, arguments, target):
        if isinstance(search, LoopSearch):
            direct = Workload(search.loop.strategies[0].kernels[0], search.problem)
            multiplied = {
                name for dot, _ in direct.dots for name in direct.unmerged((dot.rows, dot.columns, dot.inner))
            }
            wide = [direct.extents[name] / _WIDEST_DOT for name in multiplied if direct.axes[name].role == "whole"]
            steps = math.prod(direct.extents[name] for name, axis in direct.axes.items() if axis.size == 1)
            total = max(total, steps * math.prod(max(excess, 1) ** 8 for excess in wide))
        elif isinstance(search, KernelSearch):
            total = max(total, math.prod(search.latest.grid) / _PROGRAMS_FOR_A_STEP)
    return total
