"""Which gradients the calls of a test have borne out. One that none has is an error, never a pass."""

from collections import Counter, defaultdict

from tgc._errors import UsageError
from tgc.sampling.subject import Subject
from tgc.testing._gradients import DIFFERENCES, GradientTrial
from tgc.testing._report import Report

_LEAST_SHARE = 0.1
"""Of the calls that try a gradient. Fewer may be just the trivial ones, such as a softmax of one element."""


class Coverage:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._agreed: Counter[str] = Counter()
        self._doubts: dict[str, list[str]] = defaultdict(list)
        self._obstacle: str | None = None

    def has_tried(self, name: str) -> bool:
        return name in self._agreed or name in self._doubts

    def add(self, trial: GradientTrial) -> None:
        for name, (method, verdict) in trial.verdicts.items():
            if verdict.doubt:
                self._doubts[name].append(verdict.doubt)
            elif not verdict.wrong:
                self._agreed[name] += 1
                self._report.methods.add(method)
            if method == DIFFERENCES:
                self._obstacle = self._obstacle or trial.obstacle

    def conclude(self, subject: Subject) -> None:
        """Completes the report, or raises `UsageError`."""
        report, agreed = self._report, self._agreed
        report.gradients = {n: (agreed[n], agreed[n] + len(self._doubts.get(n, ()))) for n in subject.wrt if agreed[n]}
        if self._obstacle:
            report.notes.append(f"autograd could not always go through the reference: {self._obstacle}")
        untested = [
            f"the gradient of `{name}` could not be tested, as {Counter(doubts).most_common(1)[0][0]}"
            for name, doubts in self._doubts.items()
            if agreed[name] < _LEAST_SHARE * (agreed[name] + len(doubts))
        ]
        if untested:
            advice = "Give a reference that autograd can go through, or other inputs; or leave the gradients out"
            raise UsageError(
                f"the results of `{subject.name}` agree in {report.calls} calls, but {'; '.join(untested)}. "
                f"{advice}: `gradients=False` from Python, `--no-gradients` from the shell"
            )
