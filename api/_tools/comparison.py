"""Compares a call's results, and the tensors that it writes, with those of a reference.

Note [Tolerance]
A float element may differ by the tolerance times the sum of its own size and the root mean square of its tensor. That
alone would fail right kernels where terms cancel or a value is rounded to a coarse type. So before a difference is
reported, the reference runs on inputs that are moved by a rounding error, and each element may also differ by a few
times as much as it moved. An integer may so differ by 1. A tolerance that the user gives has no such allowance.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tgc._tools.calls import Calls
from tgc._tools.signature import DEFAULT
from tgc._tools.tensors import twin

_TOLERANCES = {
    torch.float64: 1e-11,
    torch.float32: 5e-5,
    torch.float16: 3e-3,
    torch.bfloat16: 2e-2,
    torch.float8_e4m3fn: 4e-2,
    torch.float8_e5m2: 8e-2,
}
_NUDGES, _MARGIN = 8, 4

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
        return self.function(*(arguments[name] for name in self._positional if name in arguments), **named)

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
                size = tensor.shape[found.entry + extra * any(entry.pack for entry in shape[: found.entry])]
                values = calls.with_defaults(dict.fromkeys(calls.unknowns, DEFAULT) | known)
                known[name] = (size - calls.size(found.rest, values)) // max(calls.size(found.factor, values), 1)
        return calls.with_defaults(dict.fromkeys(calls.unknowns, DEFAULT) | known)

    def run(self, arguments: Mapping[str, Any]) -> Outcome:
        """For a function with no result, a reference may return what the written tensors should hold."""
        subject, own = self._calls.subject, {name: twin(value) for name, value in arguments.items()}
        results = _flat(self.call(self.completed(own)))
        written = [name for name in subject.written if own.get(name) is not None]
        if str(subject.function.result) == "()":
            own |= dict(zip(written, results, strict=True)) if len(results) == len(written) else {}
            results = []
        return outcome(results, {name: own[name] for name in written})


def outcome(result: Any, written: Mapping[str, Any]) -> Outcome:
    results = _flat(result)
    found = {"the result" if len(results) == 1 else f"result {at}": value for at, value in enumerate(results)}
    return found | {f"`{name}`": tensor for name, tensor in written.items() if tensor is not None}


def difference(
    got: Outcome, want: Outcome, arguments: Mapping[str, Any], again: Run, tolerance: float | None
) -> str | None:
    """The first difference, in words. `again` is what gave `want`. See Note [Tolerance]."""
    if got.keys() != want.keys():
        return f"it gives {', '.join(got) or 'nothing'}, but should give {', '.join(want) or 'nothing'}"
    dtypes = [value.dtype for value in arguments.values() if isinstance(value, torch.Tensor)]
    # The tensor cores add products of fp8 with about the precision of f16.
    coarsest = [torch.float16 if dtype.itemsize == 1 else dtype for dtype in dtypes if dtype.is_floating_point]
    nudged: list[Outcome] = []
    for name in got:
        if got[name] is None or want[name] is None:
            if got[name] is not want[name]:
                return f"{name} is {'None' if got[name] is None else 'not None'}, but should not be"
            continue
        ours = torch.as_tensor(got[name])
        theirs = torch.as_tensor(want[name], device=ours.device)
        if ours.shape != theirs.shape:
            return f"{name} has the shape {list(ours.shape)}, but should have {list(theirs.shape)}"
        is_float = ours.is_floating_point() or theirs.is_floating_point()
        a, b = (t.detach().to(torch.float64 if is_float else torch.int64) for t in (ours, theirs))
        relative = tolerance or 0.0
        if tolerance is None and ours.is_floating_point():
            relative = max(_TOLERANCES.get(dtype, 0.0) for dtype in (ours.dtype, theirs.dtype, *coarsest))
        size = b.double().abs().nan_to_num(0, 0, 0)
        allowed = relative * (size + size.square().mean().sqrt())
        if relative and ours.is_floating_point():
            allowed += torch.finfo(ours.dtype).smallest_normal * torch.finfo(ours.dtype).eps
        wrong = _beyond(a, b, allowed)
        if tolerance is None and coarsest and wrong.any():
            nudged = nudged or _nudged(arguments, again)
            others = [torch.as_tensor(other[name], device=b.device).double() for other in nudged]
            moves = [(other - b).abs().nan_to_num(0, 0, 0) for other in others if other.shape == b.shape]
            slack = _MARGIN * torch.stack(moves).amax(0) if moves else torch.zeros_like(allowed)
            wrong = _beyond(a, b, allowed + (slack if ours.is_floating_point() else slack.clamp(max=1)))
        if count := int(wrong.sum()):
            at = tuple(wrong.nonzero()[0].tolist())
            values = [f"{t[at].item():.9g}" if is_float else str(t[at].item()) for t in (a, b)]
            share = f" ({count} of {a.numel()} elements differ)" * (a.numel() > 1)
            return f"{name}{f' at {list(at)}' if at else ''} is {values[0]}, but should be {values[1]}{share}"
    return None


def _beyond(a: torch.Tensor, b: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
    return ~((a == b) | (a.isnan() & b.isnan()) | (((a - b).double().abs() <= allowed) & (allowed > 0)))


def _nudged(arguments: Mapping[str, Any], run: Run) -> list[Outcome]:
    generator = torch.Generator().manual_seed(0)

    def nudge(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or not value.is_floating_point() or value.dtype.itemsize == 1:
            return value
        signs = torch.randint(-1, 2, value.shape, generator=generator, dtype=torch.int8).to(value.device)
        return (value.double() * (1 + signs.double() * torch.finfo(value.dtype).eps)).to(value.dtype)

    return [run({name: nudge(value) for name, value in arguments.items()}) for _ in range(_NUDGES)]


def _flat(result: Any) -> list[Any]:
    if not isinstance(result, tuple | list):
        return [] if result is None else [result]
    return [leaf for item in result for leaf in ([None] if item is None else _flat(item))]
