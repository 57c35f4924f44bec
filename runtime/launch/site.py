"""A launch site: a bounded table from the exact facts of a call to its plan. Only a miss asks the tuner."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tgc.runtime.compat import backend
from tgc.runtime.devices import Device, device_of
from tgc.runtime.launch import dry
from tgc.runtime.launch.plans import Plan, plan_params, through_host
from tgc.runtime.specialise import define, remember
from tgc.runtime.tuning import pins
from tgc.runtime.tuning.search import Search
from tgc.runtime.tuning.tuner import choose_plan

_sites: "weakref.WeakSet[Site]" = weakref.WeakSet()


class Site(ABC):
    """`launch(device, *tensors, *values, *selectors)` runs on the current GPU.

    A tensor or a value may be None. Selectors are the sizes and constants that a plan is made for.
    """

    def __init__(
        self, digest: str, tensors: int, values: int, selectors: int, multiplies: bool, typed: Collection[int] = ()
    ) -> None:
        """The selectors determine the shape and dtype of the tensors in `typed`, which makes their keys cheaper."""
        self._plans: dict[object, Plan] = {}
        ts, vs, ss = (
            [f"{kind}{at}" for at in range(n)] for kind, n in (("t", tensors), ("v", values), ("s", selectors))
        )
        key = ["device", "is_deterministic() and (warns_only(),)", *ss]
        if multiplies:
            key.append("matmul_precision()")
        key += [f"{v} is None" for v in vs]
        for at, t in enumerate(ts):
            layout = f"({t}.shape, {t}.stride(), {t}.dtype)"
            if at in typed:
                layout = f"{t}.is_contiguous() or {layout}"
            key += [f"p{at} & 15", f"None if {t} is None else {layout}"]
        groups = ", ".join(f"[{', '.join(group)}]" for group in (ts, vs, ss))
        body = [
            "if device.traced: return",
            *(f"p{at} = 0 if t{at} is None else t{at}.data_ptr()" for at in range(tensors)),
            f"key = ({', '.join(key)})",
            f"plan = lookup(key) or miss(key, device, {groups})",
            f"plan({', '.join(plan_params(tensors, values))})",
        ]
        names = {"lookup": self._plans.get, "miss": self._miss, "warns_only": backend.warns_only}
        flags = {"is_deterministic": backend.is_deterministic, "matmul_precision": backend.matmul_precision}
        self.launch = define("launch", ["device", *ts, *vs, *ss], body, names | flags)
        _sites.add(self)
        pins.loaded.add(digest)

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
                run.meet(self.search(run.device, tensors, values, selectors))
            return _nothing
        if device.gpu is not None and backend.is_interpreting():
            search = self.search(device_of(torch.device("cpu")), tensors, values, selectors)
            return through_host(self.finish(search, choose_plan(search, tensors, values)[0]), len(tensors))
        # The two zeros are equal as keys. A plan for either is kept where only a miss looks, so no other call pays.
        if zeros := [str(each) for each in selectors if isinstance(each, float) and each == 0]:
            key = (key, *zeros)
            if found := self._plans.get(key):
                return found
        search = self.search(device, tensors, values, selectors)
        plan, final = choose_plan(search, tensors, values)
        plan = self.finish(search, plan)
        if final:
            remember(self._plans, key, plan)
        return plan


class Deferred:
    """Stands for the site that `load(number)` gives, until that is first launched."""

    def __init__(self, name: str, load: Callable[[int], Site], number: int) -> None:
        self._load, self._number = load, number
        self.launch: Callable[..., None] = self._first_launch
        pins.deferred.add(name)

    def _first_launch(self, device: Device, *args: Any) -> None:
        if not device.traced:
            self.launch = self._load(self._number).launch
            self.launch(device, *args)


def _nothing(*args: object) -> None:
    """Meta tensors have no elements to compute."""


def forget_plans() -> None:
    """Makes each site choose again, after a change to how plans are chosen."""
    for site in list(_sites):
        site._plans.clear()
