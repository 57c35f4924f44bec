"""A launch site: a bounded table from the exact facts of a call to its plan. Only a miss asks the tuner."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from tgc.runtime.devices import Device
from tgc.runtime.launch import backend, dry
from tgc.runtime.launch.plans import Plan, plan_params
from tgc.runtime.specialise import define, remember
from tgc.runtime.tuning.search import Search
from tgc.runtime.tuning.tuner import choose_plan

_sites: "weakref.WeakSet[Site]" = weakref.WeakSet()


class Site(ABC):
    """`launch(device, *tensors, *values, *selectors)` runs on the current GPU.

    A tensor or a value may be None. Selectors are the sizes and constants that a plan is made for.
    """

    def __init__(self, tensors: int, values: int, selectors: int, multiplies: bool) -> None:
        self._plans: dict[object, Plan] = {}
        ts, vs, ss = (
            [f"{kind}{at}" for at in range(n)] for kind, n in (("t", tensors), ("v", values), ("s", selectors))
        )
        key = ["device", "is_deterministic()", *["matmul_precision()"] * multiplies, *ss, *(f"{v} is None" for v in vs)]
        key += [f"t{at} is None or (t{at}.shape, t{at}.stride(), t{at}.dtype, p{at} & 15)" for at in range(tensors)]
        groups = ", ".join(f"[{', '.join(group)}]" for group in (ts, vs, ss))
        body = [
            "if device.traced: return",
            *(f"p{at} = 0 if t{at} is None else t{at}.data_ptr()" for at in range(tensors)),
            f"key = ({', '.join(key)})",
            f"plan = lookup(key) or miss(key, device, {groups})",
            f"plan({', '.join(plan_params(tensors, values))})",
        ]
        names = {"lookup": self._plans.get, "miss": self._miss}
        flags = {"is_deterministic": backend.is_deterministic, "matmul_precision": backend.matmul_precision}
        self.launch = define("launch", ["device", *ts, *vs, *ss], body, names | flags)
        _sites.add(self)

    @abstractmethod
    def search(
        self, device: Device, tensors: Sequence[torch.Tensor | None], values: Sequence[Any], selectors: Sequence[Any]
    ) -> Search[Any]:
        """The ways to run one call."""

    def finish(self, search: Search[Any], plan: Plan) -> Plan:
        """What the table keeps for the plan that the tuner chose."""
        return plan

    def _miss(self, key: object, device: Device, tensors: list[Any], values: list[Any], selectors: list[Any]) -> Plan:
        if device.torch.type == "meta":
            if run := dry.current.get():
                run.searches.append(self.search(run.device, tensors, values, selectors))
            return _nothing
        search = self.search(device, tensors, values, selectors)
        plan, final = choose_plan(search, tensors, values)
        plan = self.finish(search, plan)
        if final:
            remember(self._plans, key, plan)
        return plan


def _nothing(*args: object) -> None:
    """Meta tensors have no elements to compute."""


def forget_plans() -> None:
    """Makes each site choose again, after a change to how plans are chosen."""
    for site in list(_sites):
        site._plans.clear()
