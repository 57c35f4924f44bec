"""A file of figures. For each suite it holds the `machine`, the `rows`, and whether they are the `whole` suite."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

from tgc._writing import replace_file

OURS = "tgc"
Result = dict[str, Any]
"""A row's `name`, with its figures or its `error`."""
Figures = dict[str, dict[str, Any]]


class Mismatch(Exception):
    """Figures that do not belong side by side."""


def read(path: Path) -> Figures:
    return json.loads(path.read_text(encoding="utf-8"))


def write(path: Path, figures: Figures) -> None:
    replace_file(path, f"{json.dumps(dict(sorted(figures.items())), indent=1, ensure_ascii=False)}\n".encode())


def update(path: Path, new: Figures) -> None:
    """Several processes may update one file at once."""
    with FileLock(f"{path}.lock"):
        write(path, merged(read(path) if path.exists() else {}, new))


def merged(old: Figures, new: Figures) -> Figures:
    """A whole suite replaces the old one. Part of a suite replaces only its own rows."""
    result = old | new
    for name, suite in new.items():
        if name in old and not suite["whole"]:
            if suite["machine"] != old[name]["machine"]:
                before, now = (describe([each["machine"]]) for each in (old[name], suite))
                raise Mismatch(f"`{name}` was measured on {before}, so rows from {now} cannot join it: run all of it")
            rows = {row["name"]: row for row in (*old[name]["rows"], *suite["rows"])}
            result[name] = old[name] | {"rows": list(rows.values())}
    return result


def require_one_card(figures: Figures) -> None:
    suites: dict[str, list[str]] = {}
    for name, suite in figures.items():
        suites.setdefault(suite["machine"]["card"], []).append(name)
    if len(suites) > 1:
        cards = "; ".join(f"{card} for {', '.join(names)}" for card, names in suites.items())
        raise Mismatch(f"the figures come from different cards: {cards}")


def describe(machines: Iterable[dict[str, str]]) -> str:
    return " or ".join(sorted({f"one {machine['card']} ({machine['host']})" for machine in machines}))


def measured(figures: Figures, *suites: str) -> list[Result]:
    """The rows of these suites that did not fail."""
    return [row for suite in suites if suite in figures for row in figures[suite]["rows"] if "error" not in row]
