"""What a test says: what it covered, or a script that repeats its failure."""

import keyword
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from tgc.dsl.checker.errors import listing
from tgc.sampling.calls import Arguments
from tgc.sampling.subject import Subject
from tgc.sampling.tensors import Sample, literal
from tgc.testing._gradients import DIFFERENCES, Training


@dataclass
class Report:
    """What a passing `check` covered."""

    __module__ = "tgc.testing"

    calls: int = 0
    """How many different calls were compared."""
    empty: int = 0
    """How many of those had an empty tensor."""
    dtypes: set[str] = field(default_factory=set)
    strategies: set[str] = field(default_factory=set)
    skipped: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each reason why calls were not compared: how many, and the first one's error."""
    blank: list[str] = field(default_factory=list)
    """The results that were NaN throughout in each call, while others were compared."""
    gradients: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each parameter: in how many calls its gradient agreed, and how many tried it. The rest showed nothing."""
    methods: set[str] = field(default_factory=set)
    """What the gradients were compared with."""
    notes: list[str] = field(default_factory=list)
    """What else limits the test."""

    def __str__(self) -> str:
        covered = [", ".join(sorted(names)) for names in (self.dtypes, self.strategies) if names]
        head = "; ".join([f"{self.calls} calls, {self.empty} with an empty tensor", *covered])
        skips = [f"  skipped {n} as {why}: {first}" for why, (n, first) in self.skipped.items()]
        blank = [f"  {name} is always NaN, so it is not tested" for name in self.blank]
        counts = ", ".join(f"`{name}` in {agreed} of {tried}" for name, (agreed, tried) in self.gradients.items())
        gradients = [f"  gradients agree with {' or '.join(sorted(self.methods))}: {counts}"] if counts else []
        return "\n".join([head, *gradients, *skips, *blank, *(f"  {note}" for note in self.notes)])


def described(training: Training) -> dict[str, Any]:
    """As `compare` takes it."""
    return {name: value for name, value in asdict(training).items() if value != getattr(Training(), name)}


def training_lines(training: Training, found: str) -> list[str]:
    """What a wrong gradient's message says of the backward pass."""
    facts = [f"{listing(training.frozen)} needing no gradient"] if training.frozen else []
    facts += [f"a result's gradient that is {training.layout}"] if training.layout != "contiguous" else []
    facts += ["one result unused"] if training.unused is not None else []
    lines = [f"  and with {fact}" for fact in facts]
    if DIFFERENCES in found:
        lines.append("  if it is meant to differ from the derivative, give a reference whose autograd says how")
    return lines


def reproducer(
    subject: Subject,
    arguments: Arguments,
    device: str,
    against: Callable[..., Any] | None,
    options: Mapping[str, Any],
) -> str:
    """A script that runs from the same folder. `options` are those of `compare`."""
    source = subject.source
    imports, named = ["import torch", "import tgc.testing"], []
    if source.name == "<cell>":
        # Unlike `tgc.compile`, this reaches the files that the cell uses.
        imports.append("from tgc._loader import compile_cell")
        module = f"compile_cell({source.text!r})"
    else:
        module = f"tgc.compile({source.text!r})" if source.name == "<source>" else f"tgc.load({source.name!r})"
    if against is not None:
        imports += _importing(against)
        named.append("against=reference")
    named += [f"{name}={value!r}" for name, value in options.items() if value is not None]
    texts = {name: v.text(device) if isinstance(v, Sample) else literal(v) for name, v in arguments.items()}
    is_plain = subject.name.isascii() and not keyword.iskeyword(subject.name)
    return "\n".join(
        [
            *imports,
            "",
            f"function = {module}.{subject.name}" if is_plain else f"function = getattr({module}, {subject.name!r})",
            "arguments = {",
            *(f"    {name!r}: {text}," for name, text in texts.items()),
            "}",
            f"tgc.testing.compare({', '.join(['function', 'arguments', *named])})",
        ]
    )


def _importing(function: Callable[..., Any]) -> list[str]:
    """Lines that bind `reference`."""
    name, home = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    for module in ("torch", "torch.nn.functional", home):
        found = sys.modules.get(module)
        names = [n for n, value in vars(found).items() if value is function and n.isidentifier()] if found else []
        if not names or module == "__main__":
            continue
        name = name if name in names else names[0]
        path = getattr(found, "__file__", None)
        if path and not _is_importable(module, path):
            return ["import runpy", f"reference = runpy.run_path({path!r})[{name!r}]"]
        return [f"from {module} import {name} as reference"]
    return ["reference = ...  # Yours: it has no name that could be imported."]


def _is_importable(module: str, path: str) -> bool:
    """Whether a new process finds it from any folder."""
    return module.partition(".")[0] in {"torch", "tgc", *sys.stdlib_module_names} or "site-packages" in path
