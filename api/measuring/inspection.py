"""What the compiler makes of one call, for a GPU that need not be there. Nothing is run or timed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tgc import _pipeline
from tgc.codegen.schedule import notes
from tgc.codegen.schedule.notes import Note
from tgc.measuring.back_ends import back_end, unsuited_to_tma
from tgc.measuring.compiling import CompileFailure, try_compile
from tgc.runtime.compat.compiler import CompiledKernel
from tgc.runtime.launch.recipe import Launch
from tgc.runtime.schedules.candidates import rank
from tgc.runtime.schedules.config import Config
from tgc.runtime.schedules.loop import LoopSearch
from tgc.runtime.schedules.workload import Workload, is_too_small
from tgc.runtime.tuning.search import Search
from tgc.sampling.calls import Arguments, launches
from tgc.sampling.subject import Subject

_MOST_POINTER_CONFIGURATIONS = 3


@dataclass(frozen=True, slots=True)
class Plan:
    """A strategy, with the configuration that the cost model likes best; or with None, if it has none for this call."""

    strategy: str
    config: Any = None
    estimate: float | None = None


@dataclass(frozen=True, slots=True)
class Site:
    """One that the call does not launch has no `search`. The plans come best first."""

    name: str
    notes: list[Note]
    search: Search[Any] | None = None
    plans: list[Plan] = field(default_factory=list)

    def back_end(self) -> str:
        """That of the model's choice, and why."""
        if not isinstance(self.search, LoopSearch):
            return "Triton, since it is a pointer kernel"
        return back_end(self.search, [plan.config for plan in self.plans if plan.config is not None], self.notes)

    def launches(self, plan: Plan) -> tuple[Launch, ...]:
        assert self.search is not None
        return self.search.recipe(plan.config).launches

    def compiled(self, launch: Launch) -> CompiledKernel | CompileFailure:
        assert self.search is not None
        return try_compile(launch, self.search.device)


def sites(subject: Subject, arguments: Arguments, target: str) -> list[Site]:
    """Raises `LaunchError` as the call would."""
    searches = {search.name: search for search in launches(subject.call, arguments, target)}
    with notes.listening() as noted:
        _pipeline.generate(subject.program)
    known = {name: list(dict.fromkeys(each)) for name, each in noted}
    found = []
    for name, search in searches.items():
        own = known.get(name, [])
        if isinstance(search, LoopSearch):
            unseen = [f"`{space.name}`" for strategy in search.loop.strategies for space in strategy.workspaces]
            own = [*(note for note in own if not any(word in note.text for word in unseen)), *_about_tma(search)]
        found.append(Site(name, list(dict.fromkeys(own)), search, _plans(search)))
    reached = tuple(f"{function.symbol.name} (" for function in subject.reached)
    return found + [
        Site(name, each) for name, each in known.items() if name not in searches and name.startswith(reached)
    ]


def _plans(search: Search[Any]) -> list[Plan]:
    first = search.first_choice()
    if not isinstance(search, LoopSearch):
        best = search.candidates()[:_MOST_POINTER_CONFIGURATIONS] if search.settled() is None else [first]
        return [Plan("pointers", config, search.estimate(config)) for config in best]
    configs: dict[str, Config] = {first.strategy: first}
    if search.settled() is None:
        for _, config in rank(search.problem, search.loop.strategies, search.read_only):
            configs.setdefault(config.strategy, config)
    # Where roles have no configuration, `back_end` says why.
    useless = [Plan(s.name) for s in search.loop.strategies if s.name not in configs and not s.kernels[0].roles]
    return [*(Plan(name, config, search.estimate(config)) for name, config in configs.items()), *useless]


def _about_tma(search: LoopSearch) -> Iterator[Note]:
    """The accesses whose form allows TMA, judged by this call's tensors. Such a note has no line."""
    direct = Workload(search.loop.strategies[0].kernels[0], search.problem)
    for access, layout in direct.accesses:
        if access.tma and not search.device.has_tma:
            yield Note("tma", False, 0, f"{search.device.name} has none")
        elif access.tma and is_too_small(layout, search.device):
            yield Note("tma", False, 0, f"`{access.tensor}` is too small for it on {search.device.name}")
        elif access.tma and layout.suits(access.tma, access.kind == "write"):
            yield Note("tma", True, 0, f"it can {access.kind} `{access.tensor}`")
        elif access.tma:
            yield Note("tma", False, 0, f"`{access.tensor}` {unsuited_to_tma(layout, access.tma)}")
