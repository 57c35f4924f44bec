"""One call under one schedule, compared with what it should give. The caller's arguments are never changed."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, fields
from typing import Any

import torch

from tgc.comparing.results import Outcome, Reference, difference, outcome
from tgc.runtime.schedules.preference import Preference, forced
from tgc.runtime.strays import check_indices
from tgc.sampling.calls import Calls
from tgc.sampling.tensors import clone_with_storage

PLAIN = Preference(configuration=0)
"""The largest tiles, or a pointer kernel's first configuration."""


@dataclass(frozen=True, slots=True)
class Trial:
    calls: Calls
    reference: Reference | None
    tolerance: float | None

    def expected(self, arguments: Mapping[str, Any]) -> Outcome:
        if self.reference:
            return self.reference.run(arguments)
        return self._run(arguments, PLAIN)[0]

    def difference(self, arguments: Mapping[str, Any], want: Outcome, schedule: Preference | None) -> str | None:
        """With no schedule, the call runs as any other would."""
        got, used = self._run(arguments, schedule)
        found = difference(got, want, arguments, self.expected, self.tolerance)
        overrun = (name for name in self.calls.subject.written if _wrote_outside(arguments.get(name), used.get(name)))
        return found or next((f"memory beside `{name}`, which is no part of it, is written" for name in overrun), None)

    def _run(self, arguments: Mapping[str, Any], schedule: Preference | None) -> tuple[Outcome, dict[str, Any]]:
        subject, own = self.calls.subject, {name: clone_with_storage(value) for name, value in arguments.items()}
        with forced(schedule) if schedule else nullcontext():
            result = subject.call(own)
        check_indices()
        return outcome(result, {name: own.get(name) for name in subject.written}), own


def preference_of(schedule: Mapping[str, Any] | None) -> Preference | None:
    known = [field.name for field in fields(Preference)]
    for name in schedule or ():
        if name not in known:
            raise ValueError(f"a schedule has no `{name}`; it has {', '.join(known)}")
    return None if schedule is None else Preference(**schedule)


def _wrote_outside(before: torch.Tensor | None, after: torch.Tensor | None) -> bool:
    if before is None or after is None:
        return False
    restored = clone_with_storage(after).copy_(before.detach())
    old, new = (
        torch.empty(0, dtype=torch.uint8, device=t.device).set_(t.untyped_storage()) for t in (before, restored)
    )
    return not torch.equal(old, new)
