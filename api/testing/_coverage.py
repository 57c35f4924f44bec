"""Which gradients each call of a test tries, and which have been borne out. One that has not is an error."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tgc._errors import UsageError
from tgc.sampling.calls import Arguments, materialise
from tgc.sampling.subject import Subject
from tgc.testing._cases import Case
from tgc.testing._gradients import DIFFERENCES, GradientTrial, Training, differentiable
from tgc.testing._report import Report

_MOST_PROBED = 2
_LEAST_SHARE = 0.1
"""Of the calls that try a gradient. Fewer may be just the trivial ones, such as a softmax of one element."""


class Coverage:
    def __init__(self, subject: Subject, report: Report) -> None:
        self._subject, self._report = subject, report
        self._agreed: Counter[str] = Counter()
        self._doubts: dict[str, list[str]] = defaultdict(list)
        self._obstacle: str | None = None

    def training(self, case: Case, arguments: Arguments) -> Training | None:
        """How a drawn call is differentiated, if it is. Nothing is left out before its gradient has agreed once.

        Ties show nothing of a gradient that other values do not.
        """
        names = differentiable(self._subject, materialise(arguments, "meta"))
        if case.training is None or not names or (case.distribution == "tied" and all(map(self._agreed.get, names))):
            return None
        frozen = [name for name in names if case.training["frozen"][name] and self._agreed[name]]
        drawn = case.training["layout"], case.training["unused"], case.seed
        return Training(() if frozen == names else tuple(frozen), *drawn)

    def spared(self, names: Sequence[str], pick: int) -> list[str]:
        """Those that get no finite differences in this call, since each takes four more calls at least."""
        return [
            name for at, name in enumerate(names) if (at - pick) % len(names) >= _MOST_PROBED and self._agreed[name]
        ]

    def add(self, trial: GradientTrial) -> None:
        for name, (method, verdict) in trial.verdicts.items():
            if verdict.doubt:
                self._doubts[name].append(verdict.doubt)
            elif not verdict.wrong:
                self._agreed[name] += 1
                self._report.methods.add(method)
            if method == DIFFERENCES:
                self._obstacle = self._obstacle or trial.obstacle

    def conclude(self) -> None:
        """Completes the report, or raises `UsageError`."""
        subject, report, agreed = self._subject, self._report, self._agreed
        report.gradients = {n: (agreed[n], agreed[n] + len(self._doubts.get(n, ()))) for n in subject.wrt if agreed[n]}
        if self._obstacle:
            report.notes.append(f"autograd could not always go through the reference: {self._obstacle}")
        untested = [
            f"the gradient of `{name}` could not be tested, as {Counter(doubts).most_common(1)[0][0]}"
            for name, doubts in self._doubts.items()
            if agreed[name] < _LEAST_SHARE * (agreed[name] + len(doubts))
        ]
        if untested:
            advice = (
                "Give a reference that autograd can go through, other inputs or more examples; or leave gradients out"
            )
            raise UsageError(
                f"the results of `{subject.name}` agree in {report.calls} calls, but {'; '.join(untested)}. "
                f"{advice}: `gradients=False` from Python, `--no-gradients` from the shell"
            )
