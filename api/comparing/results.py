"""Compares a call's results, and the tensors that it writes, with those of a reference."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from tgc._errors import UsageError
from tgc.comparing.tolerance import error_bounds
from tgc.dsl.checker.errors import counted, listing
from tgc.sampling.calls import Calls
from tgc.sampling.signature import DEFAULT
from tgc.sampling.tensors import as_tensor, clone_with_storage

Outcome = dict[str, Any]
"""Each result and written tensor, by the words for it in a message."""
Run = Callable[[Mapping[str, Any]], Outcome]


class Reference:
    """A Python function that stands for a tg one.

    It takes the parameters that have no default by position, and further ones so if it needs them. Other parameters,
    and generics, go by name, and only if it has a parameter of that name.
    """

    def __init__(self, function: Callable[..., Any], calls: Calls) -> None:
        self.function, self._calls = function, calls
        try:
            own = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            own = []
        params = calls.subject.function.params[calls.subject.takes_grid :]
        names, spellings = [param.symbol.name for param in params], calls.subject.spellings
        needed = [p for p in own if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        plain = next((at for at, param in enumerate(params) if param.default is not None), len(params))
        self._positional = names[: max(plain, len(needed))]
        taken = {p.name for p in own[len(self._positional) :]} | {p.name for p in own if p.kind is p.KEYWORD_ONLY}
        self._positional = [
            n for n in self._positional if not any(p.name == n and p.kind is p.KEYWORD_ONLY for p in own)
        ]
        self._named = [name for name in spellings if name not in self._positional and spellings[name] in taken]

    def takes(self, name: str) -> bool:
        return name in self._positional or name in self._named

    def call(self, arguments: Mapping[str, Any]) -> Any:
        spellings = self._calls.subject.spellings
        named = {spellings[name]: arguments[name] for name in self._named if name in arguments}
        try:
            return self.function(*(arguments[name] for name in self._positional if name in arguments), **named)
        except SystemExit:
            raise RuntimeError("it tried to end the process") from None

    def completed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, and the value of each default that they leave out."""
        calls, known = self._calls, dict(arguments)
        for found in calls.subject.function.inferences:
            name, tensor = found.generic.name, arguments.get(found.param.name)
            if tensor is None or name in known:
                continue
            shape = calls.tensors[found.param.name].shape or ()
            extra = tensor.ndim - len(shape)
            if found.entry is None:
                known[name] = tensor.dtype
            elif shape[found.entry].pack:
                known[name] = tuple(tensor.shape[found.entry : found.entry + extra + 1])
            else:
                follows_pack = any(entry.pack for entry in shape[: found.entry])
                size = tensor.shape[found.entry + extra if follows_pack else found.entry]
                values = calls.with_defaults(dict.fromkeys(calls.unknowns, DEFAULT) | known)
                known[name] = (size - calls.size(found.rest, values)) // max(calls.size(found.factor, values), 1)
        return calls.with_defaults(dict.fromkeys(calls.unknowns, DEFAULT) | known)

    def run(self, arguments: Mapping[str, Any]) -> Outcome:
        """For a function with no result, a reference may return what the written tensors should hold.

        Raises `UsageError` if it returns anything else but those tensors themselves.
        """
        subject, own = self._calls.subject, {name: clone_with_storage(value) for name, value in arguments.items()}
        results = _flat(self.call(self.completed(own)))
        written = [name for name in subject.written if own.get(name) is not None]
        if str(subject.function.result) == "()":
            values = [value for value in results if value is not None]
            if len(values) == len(written):
                own |= dict(zip(written, values, strict=True))
            elif not all(any(_is_view(value, own[name]) for name in written) for value in values):
                raise UsageError(_wrong_count(subject.name, len(values), written))
            results = []
        return outcome(results, {name: own[name] for name in written})


def outcome(result: Any, written: Mapping[str, Any]) -> Outcome:
    results = _flat(result)
    found = {"the result" if len(results) == 1 else f"result {at}": value for at, value in enumerate(results)}
    return found | {f"`{name}`": tensor for name, tensor in written.items() if tensor is not None}


def difference(
    got: Outcome, want: Outcome, arguments: Mapping[str, Any], again: Run, tolerance: float | None
) -> str | None:
    """The first difference, in words. `again` is what gave `want`. See Note [Tolerance].

    Raises `UsageError` if `want` holds what cannot be compared.
    """
    if got.keys() != want.keys():
        return f"it gives {', '.join(got) or 'nothing'}, but should give {', '.join(want) or 'nothing'}"
    for name in got:
        if got[name] is None or want[name] is None:
            if got[name] is not want[name]:
                return f"{name} is {'None' if got[name] is None else 'not None'}, but should not be"
            continue
        if isinstance(got[name], str | torch.dtype):
            if got[name] != want[name]:
                return f"{name} is {got[name]!r}, but should be {want[name]!r}"
            continue
        ours = torch.as_tensor(got[name])
        theirs = _wanted(want, name, ours.device)
        if ours.shape != theirs.shape:
            return f"{name} has the shape {list(ours.shape)}, but should have {list(theirs.shape)}"
        is_float = ours.is_floating_point() or theirs.is_floating_point()
        a, b = (t.detach().to(torch.float64 if is_float else torch.int64) for t in (ours, theirs))
        for allowed in error_bounds(ours.dtype, theirs, arguments, partial(_rerun, again, name, b.device), tolerance):
            if not (wrong := _beyond(a, b, allowed)).any():
                break
        else:
            at = tuple(wrong.nonzero()[0].tolist())
            values = [f"{t[at].item():.9g}" if is_float else str(t[at].item()) for t in (a, b)]
            share = f" ({int(wrong.sum())} of {a.numel()} elements differ)" if a.numel() > 1 else ""
            return f"{name}{f' at {list(at)}' if at else ''} is {values[0]}, but should be {values[1]}{share}"
    return None


def _wanted(want: Outcome, name: str, device: torch.device) -> torch.Tensor:
    return as_tensor(want[name], f"what the reference gives for {name}").to(device)


def _rerun(run: Run, name: str, device: torch.device, arguments: Mapping[str, Any]) -> torch.Tensor:
    return _wanted(run(arguments), name, device)


def _beyond(a: torch.Tensor, b: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
    return ~((a == b) | (a.isnan() & b.isnan()) | (((a - b).double().abs() <= allowed) & (allowed > 0)))


def _flat(result: Any) -> list[Any]:
    if not isinstance(result, tuple | list):
        return [] if result is None else [result]
    return [leaf for item in result for leaf in ([None] if item is None else _flat(item))]


def _is_view(value: Any, of: torch.Tensor) -> bool:
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return is_dense and value.untyped_storage().data_ptr() == of.untyped_storage().data_ptr()


def _wrong_count(name: str, count: int, written: list[str]) -> str:
    said = f"the reference returns {counted(count, 'value')}, but `{name}` has no result"
    if not written:
        return f"{said} and writes no tensor"
    return f"{said} and writes {listing(written)}: write in place and return nothing, or return one value for each"
