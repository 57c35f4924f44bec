"""Looks for a call that fails, and shrinks it. The same seed always tries the same calls."""

import inspect
import math
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NoReturn

import hypothesis
import torch
from hypothesis.errors import NoSuchExample, Unsatisfiable

from tgc._errors import UsageError
from tgc.comparing.results import Outcome, difference
from tgc.dsl import ir
from tgc.dsl.checker.errors import listing
from tgc.runtime.devices import device_of
from tgc.runtime.errors import LaunchError
from tgc.runtime.schedules import roles
from tgc.runtime.schedules.loop import LoopSearch
from tgc.runtime.schedules.preference import Preference
from tgc.runtime.schedules.problem import cdiv
from tgc.runtime.schedules.schedule import Schedule
from tgc.runtime.schedules.table import Strategy
from tgc.sampling.calls import Arguments, allocating_on, extent, format_values, launches, materialise
from tgc.sampling.indices import has_indirect_access
from tgc.sampling.signature import Assignment, format_value
from tgc.sampling.tensors import Sample, as_tensor, literal
from tgc.testing._cases import Case, cases, plain_first
from tgc.testing._coverage import Coverage
from tgc.testing._gradients import GradientTrial, Training, forward_and_backward
from tgc.testing._report import Report, described, reproducer, training_lines
from tgc.testing._sizes import TARGET, Sizes
from tgc.testing._trial import Trial, preference_of
from tgc.testing._values import all_nan, has_nan, is_in_range, widened, with_distribution

_EXAMPLES = {"cpu": 60, "cuda": 24}
"""On a GPU each costs a compilation."""
_MOST_SKIPPED = 200
_SHRINKING = 30.0
"""Seconds."""
_MOST_STEPS = 48
"""The CPU executor pays for each tile."""
_LOSSLESS = ("transposed", "padded", "offset", "strided")
"""The layouts that keep each element's value."""
_HINT = "  if such inputs are not valid for it, supply others: `inputs` from Python, `--inputs` from the shell"


class Search:
    def __init__(
        self,
        trial: Trial,
        inputs: Mapping[str, Any],
        dims: Mapping[str, Sequence[Any]],
        device: str | None,
        gradients: bool,
    ) -> None:
        self._trial, self._calls, self._subject = trial, trial.calls, trial.calls.subject
        self._device = _usable(device)
        params = [param.symbol.name for param in self._subject.function.params]
        for name in inputs:
            if name not in params:
                raise UsageError(f"`{self._subject.name}` has no parameter `{name}`; `dims` sets a generic")
        scalars = {n: [v] for n, v in inputs.items() if n not in self._calls.tensors and not callable(v)}
        scalars |= {name: [None] for name, value in inputs.items() if value is None}
        self._dims = self._calls.validated({**dims, **scalars})
        self._inputs = {name: inputs[name] for name in params if name in inputs and name not in scalars}
        if self._subject.takes_grid:
            raise UsageError(
                f"`{self._subject.name}` has no `#[grid]`, so its signature does not say how to launch it: "
                "give it one, or test a host function that launches it"
            )
        if missing := [name for name in self._calls.undetermined() if name not in inputs and name not in dims]:
            raise UsageError(
                f"the signature of `{self._subject.name}` does not determine {listing(missing)}: supply inputs"
            )
        searched = any(function.launch and function.launch.searched for function in self._subject.reached)
        self._report, self._trains = Report(), gradients and bool(self._subject.wrt)
        if not (trial.reference or searched or any(ir.find(self._subject.reached, ir.ParFor))):
            lonely = f"`{self._subject.name}` has only one way to run, so it needs a reference to be compared with"
            if not self._trains:
                raise UsageError(lonely)
            self._report.notes.append(f"its results are not tested: {lonely}")
        if self._subject.wrt and not gradients:
            self._report.notes.append("its gradients are not tested, as asked")
        self._coverage = Coverage(self._subject, self._report)
        self._sizes = Sizes(self._calls, list(self._dims))
        self._is_indirect = has_indirect_access(self._subject.reached)
        self._latest: tuple[str, Outcome | None] | None = None
        self._all_nan: dict[str, bool] = {}
        self._failures: dict[str, str | None] = {}
        self._deadline = math.inf

    def run(self, examples: int | None, seed: int) -> tuple[Report, str | None]:
        """What was covered, and the message for a failure."""
        count = examples or _EXAMPLES[torch.device(self._device).type]
        rows, empties = self._rows(), count // 6
        rounds = [(dims, False, cdiv(count - empties - at, len(rows))) for at, dims in enumerate(rows)]
        rounds.append(({**self._dims}, True, empties))
        for at, (dims, empty, share) in enumerate(rounds):
            if share < 1:
                continue
            strategy = cases(self._calls, dims, self._trial.reference, empty, self._trains)
            settings = hypothesis.settings(
                hypothesis.settings.get_profile("default"),
                max_examples=share,
                phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
                suppress_health_check=list(hypothesis.HealthCheck),
                verbosity=hypothesis.Verbosity.quiet,
                database=None,
                deadline=None,
                derandomize=False,
            )
            with suppress(NoSuchExample, Unsatisfiable):
                generator = random.Random(f"{seed} {at}")
                case = hypothesis.find(
                    strategy, lambda c: bool(self._failure_of(c)), settings=settings, random=generator
                )
                return self._report, self._failure_of(case)
        report = self._report
        report.blank = [name for name, is_nan in self._all_nan.items() if is_nan]
        if report.calls == 0 or (report.calls == report.empty and report.skipped):
            reasons = "; ".join(f"{why}: {first}" for why, (_, first) in report.skipped.items())
            raise UsageError(f"no call of `{self._subject.name}` with any elements could be compared, as {reasons}")
        self._coverage.conclude()
        return report, None

    def _rows(self) -> list[dict[str, Sequence[Any]]]:
        """Each element type of the generic that allows most gets its own share of the calls."""
        types = {
            name: self._dims.get(name) or plain_first(unknown.types)
            for name, unknown in self._calls.unknowns.items()
            if unknown.kind == "type" and unknown.inferred
        }
        widest = max(types, key=lambda name: len(types[name]), default=None)
        return [{**self._dims, widest: [dtype]} for dtype in types[widest]] if widest else [{**self._dims}]

    def _failure_of(self, case: Case) -> str | None:
        key = repr(case)
        skipped = sum(count for count, _ in self._report.skipped.values())
        gives_up = not self._report.calls and skipped >= _MOST_SKIPPED
        if key not in self._failures and time.monotonic() < self._deadline and not gives_up:
            self._failures[key] = self._attempt(case)
            if self._failures[key]:
                self._deadline = min(self._deadline, time.monotonic() + _SHRINKING)
        return self._failures.get(key)

    def _attempt(self, case: Case) -> str | None:
        values, arguments = self._arguments(case)
        try:
            searches = launches(self._subject.call, arguments, TARGET)
        except LaunchError as error:
            self._skip("the function refused them", error)
        if training := self._coverage.training(case, arguments):
            with suppress(LaunchError):
                searches = launches(partial(forward_and_backward, self._subject), arguments, TARGET)
        schedule = self._schedule(case.schedule, values, searches)
        arguments = self._with_values(arguments, case)
        key = repr((arguments, schedule, training, training and case.large))
        if key not in self._failures:
            with allocating_on(self._device, arguments):
                found = self._difference(arguments, schedule)
                training = None if found else training
                if training:
                    found = self._gradient_difference(arguments, schedule, training, case.large)
            self._failures[key] = found and self._failure(found, values, arguments, schedule, training)
            tensors = [value for value in arguments.values() if isinstance(value, Sample)]
            self._report.calls += 1
            self._report.empty += _has_empty(arguments)
            self._report.dtypes |= {format_value(tensor.dtype) for tensor in tensors}
            if any(isinstance(search, LoopSearch) for search in searches):
                self._report.strategies.add((schedule or {}).get("strategy", "direct"))
        return self._failures[key]

    def _gradient_difference(
        self, arguments: Arguments, schedule: Mapping[str, Any] | None, training: Training, pick: int
    ) -> str | None:
        trial = GradientTrial(self._trial, materialise(arguments, self._device), preference_of(schedule), training)
        want = self._cached_expected(arguments)
        found = want and trial.difference(want, self._coverage.spared(trial.names, pick))
        self._coverage.add(trial)
        return found or None

    def _with_values(self, usual: Arguments, case: Case) -> Arguments:
        """The drawn values if they can be compared. Else the usual ones, or positive ones if those give only NaN.

        Any NaN hides the gradients, so there half of the calls get positive values.
        """
        drawn = with_distribution(usual, case.distribution, case.large, self._is_indirect)
        if drawn != usual and self._is_comparable(drawn):
            return drawn
        want = self._cached_expected(usual)
        is_wasted = want is not None and any(all_nan(want).values()) and not _has_empty(usual)
        is_wasted |= self._trains and want is not None and has_nan(want) and case.seed % 2 == 0
        return with_distribution(usual, "positive", 0, self._is_indirect) if is_wasted else usual

    def _is_comparable(self, arguments: Arguments) -> bool:
        """Whether the expected results are in range, and a reference agrees with itself in f64."""
        if (want := self._cached_expected(arguments)) is None or not is_in_range(arguments, want):
            return False
        if not self._trial.reference:
            return True
        given = materialise(arguments, self._device)
        wide = self._expected(widened(given))
        return wide is None or not difference(want, wide, given, lambda own: self._trial.expected(widened(own)), None)

    def _cached_expected(self, arguments: Arguments) -> Outcome | None:
        """What the call should give, or None if that raises. The latest is kept, for the comparison that follows."""
        if self._latest is None or self._latest[0] != repr(arguments):
            with allocating_on(self._device, arguments):
                self._latest = repr(arguments), self._expected(materialise(arguments, self._device))
        return self._latest[1]

    def _expected(self, given: Mapping[str, Any]) -> Outcome | None:
        try:
            return self._trial.expected(given)
        except Exception:  # With the usual values it is raised again, and reported.
            return None

    def _difference(self, arguments: Arguments, schedule: Mapping[str, Any] | None) -> str | None:
        trial, given, want = self._trial, materialise(arguments, self._device), self._cached_expected(arguments)
        try:
            want = trial.expected(given) if want is None and trial.reference else want
        except UsageError:
            raise
        except Exception as error:  # The reference is the user's, and may raise anything for inputs outside its domain.
            self._skip("the reference raised", error)
        try:
            want = trial.expected(given) if want is None else want
            found = trial.difference(given, want, preference_of(schedule))
        except LaunchError as error:
            self._skip("the function refused them", error)
        except (IndexError, ArithmeticError) as error:
            has_integers = any(isinstance(t, torch.Tensor) and not t.is_floating_point() for t in given.values())
            raised = f"it raises {type(error).__name__}: {error}"
            return f"{raised}\n{_HINT}" if has_integers else raised
        if not found and not _has_empty(arguments) and (own := all_nan(want)):
            if all(own.values()):
                self._skip("the results are all NaN", "they are never written, or the inputs lie outside the domain")
            self._all_nan |= {name: is_nan and self._all_nan.get(name, True) for name, is_nan in own.items()}
        return found

    def _arguments(self, case: Case) -> tuple[Assignment, Arguments]:
        calls, requested, fixed = self._calls, dict(case.requested), list(self._dims)
        if case.emptied and isinstance(size := requested[case.emptied], int | tuple):
            requested[case.emptied] = (*size[1:], 0) if isinstance(size, tuple) else 0
        requested = self._sizes.bounded(requested, case.stretch)
        values = calls.solve(requested, fixed)
        if values is None:
            self._skip("no sizes were found for them", "the `where` facts do not hold")
        try:
            arguments = calls.arguments(requested, values, case.seed)
        except LaunchError:
            hypothesis.reject()
        for name, supplier in self._inputs.items():
            if values.get(name, "some") is not None:
                arguments[name] = self._user_input(name, supplier, values, arguments, case.seed)
        for name, layout in case.layouts.items():
            if isinstance(sample := arguments.get(name), Sample) and calls.tensors[name].shape is not None:
                is_random = sample.elements is None and not sample.ascending
                arguments[name] = replace(sample, layout=layout) if is_random or layout in _LOSSLESS else sample
        return values, arguments

    def _user_input(self, name: str, supplier: Any, values: Assignment, arguments: Arguments, seed: int) -> Any:
        wanted = arguments.get(name)
        if callable(supplier):
            known = {**values, **arguments}
            known |= {"shape": wanted.shape, "dtype": wanted.dtype} if isinstance(wanted, Sample) else {}
            try:
                params = inspect.signature(supplier).parameters.values()
            except ValueError:
                raise UsageError(f"the input `{name}` does not name its parameters: wrap it in a lambda") from None
            needed = [
                p.name for p in params if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            ]
            if unknown := [each for each in needed if each not in known]:
                raise UsageError(
                    f"the input `{name}` asks for {listing(unknown)}, but there are only {listing([*known])}"
                )
            try:
                with torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(seed)
                    supplier = supplier(**materialise({each: known[each] for each in needed}, "cpu"))
            except (Exception, SystemExit) as error:  # As for the reference.
                self._skip(f"the input `{name}` raised", error)
        if name not in self._calls.tensors or supplier is None:
            return supplier
        dtype = self._calls.dtype(self._calls.tensors[name].elem, values)
        tensor = as_tensor(supplier, f"the input `{name}`").to(dtype)
        return Sample(tuple(tensor.shape), tensor.dtype, elements=literal(tensor.flatten().tolist()))

    def _schedule(self, drawn: dict[str, Any] | None, values: Assignment, searches: list[Any]) -> dict[str, Any] | None:
        """What matters of the draw to these launches, with tiles that are large enough to finish soon."""
        loops = [search for search in searches if isinstance(search, LoopSearch)]
        tunable = any(not isinstance(search, LoopSearch) and search.configurations > 1 for search in searches)
        if drawn is None:
            return None
        usable = [each for search in loops for each in _usable_strategies(search, self._device)]
        names = list(dict.fromkeys(strategy.name for strategy in usable))
        extents = [extent(values.get(n)) for n, u in self._calls.unknowns.items() if u.is_size]
        least = 1
        while math.prod(cdiv(each, least) for each in extents) > _MOST_STEPS:
            least *= 2
        tile = drawn["tile"]
        tile = tuple(max(size, least) for size in tile) if isinstance(tile, tuple) else max(tile, least)
        schedule = drawn | {"tile": tile, "strategy": names[drawn["strategy"] % len(names)]} if loops else {}
        has_roles = any(each.name == schedule["strategy"] and each.kernels[0].roles for each in usable)
        schedule["configuration"] = drawn["configuration"] if tunable or has_roles else None
        plain = asdict(Preference())
        return {name: value for name, value in schedule.items() if value != plain[name]}

    def _failure(
        self,
        found: str,
        values: Assignment,
        arguments: Arguments,
        schedule: dict[str, Any] | None,
        training: Training | None,
    ) -> str:
        """`training` is given if the gradients are what failed."""
        trial, facts = self._trial, self._calls.describe(values)
        samples = {name: value for name, value in arguments.items() if isinstance(value, Sample)}
        for name, sample in samples.items():
            if words := [word for word in (sample.distribution, sample.layout) if word not in ("usual", "contiguous")]:
                facts[name] = " and ".join(words)
        against = trial.reference.function if trial.reference else None
        options: dict[str, Any] = {
            "schedule": schedule if against else schedule or {"tile": 1},
            "tolerance": trial.tolerance,
        }
        lines = [f"{self._subject.name}: {found}", f"  with {format_values(facts) or 'its only inputs'}"]
        differs = not training and not found.startswith("it raises")
        if schedule:
            baseline = "the largest tiles" if "tile" in schedule else "the first configuration"
            compared = f", compared with {baseline}" if differs and not against else ""
            lines.append(f"  under {format_values(schedule)}{compared}")
        if training:
            options["gradients"] = described(training) or None
            lines += training_lines(training, found)
        if schedule and differs and (against is None or self._passes_plainly(arguments)):
            lines += [f"  check the promise of `#[any_tile_size]` at {place}" for place in self._subject.promises]
        if (differs or training) and any(sample.distribution in ("tied", "large") for sample in samples.values()):
            lines.append(_HINT)
        script = reproducer(self._subject, arguments, self._device, against, options)
        return "\n".join([*lines, "", "To repeat it:", "", script])

    def _passes_plainly(self, arguments: Arguments) -> bool:
        return self._difference(arguments, {}) is None

    def _skip(self, why: str, error: object) -> NoReturn:
        first = f"{type(error).__name__}: {error}" if isinstance(error, Exception) else str(error)
        count, first = self._report.skipped.get(why, (0, first.strip().split("\n")[0]))
        self._report.skipped[why] = (count + 1, first)
        hypothesis.reject()


def _has_empty(arguments: Arguments) -> bool:
    return any(isinstance(value, Sample) and 0 in value.shape for value in arguments.values())


def _usable_strategies(search: LoopSearch, device: str) -> list[Strategy]:
    """Roles that do not suit the device or the call would run as `direct`, and be reported as tested."""
    problem = replace(search.problem, device=device_of(torch.empty(0, device=device).device))
    return [
        strategy
        for strategy in search.loop.strategies
        if not strategy.kernels[0].roles or any(roles.variants(Schedule(problem, strategy).workloads[0]))
    ]


def _usable(device: str | None) -> str:
    if device is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    if (kind := str(device).partition(":")[0]) not in _EXAMPLES:
        raise UsageError(f"the device is `{device}`, but must be `cpu` or `cuda`")
    if kind == "cuda" and not torch.cuda.is_available():
        raise UsageError("the device is `cuda`, but torch finds no GPU")
    return str(device)
