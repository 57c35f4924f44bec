"""Tuning files: results that can be committed, and pinned in place of tuning. One file may hold those of several GPUs.

A pinned result is used only for the code and the GPU that it was timed on. Others are ignored, with a warning. One
that was timed under another release of Triton is still a better guide than the model, so it is used, with a warning,
until it is tuned again.
"""

import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path

import triton

from tgc import __version__
from tgc._writing import replace_file
from tgc.runtime.tuning import store
from tgc.runtime.tuning.store import Key, Timing

FORMAT = 1
Results = dict[Key, list[Timing]]

loaded: set[str] = set()
"""The digest of each site that this process has loaded."""
deferred: set[str] = set()
"""The name of each site that it loads only once that is launched."""
_recordings: list[Results] = []
_chosen: list["Pinned | None"] = []
"""What `pin` last gave, if it has been called."""


class Pinned:
    def __init__(self, path: str) -> None:
        self._path, self._results = path, read_file(path)
        self._releases = {key: _release(key) for key in self._results}
        self._warned: set[str] = set()

    def find(self, key: Key) -> list[Timing]:
        if key in self._results:
            if (old := self._releases[key]) != _release(key):
                if _recordings:
                    return []
                self._say(f"`{self._path}` was timed with Triton {old}, and this is {_release(key)}: tune it again")
            return self._results[key]
        gpus = sorted({own.gpu for own in self._results})
        if gpus and key.gpu not in gpus:
            self.warn(f"it was made on {' and '.join(gpus)}, and this GPU is {key.gpu}")
        same = [own for own in self._results if own.gpu == key.gpu and _function(own) == _function(key)]
        if all(own.digest != key.digest for own in same) and any(_is_stale(own, key) for own in same):
            self.warn(f"the code of {key.site} has changed since it was made")
        return []

    def warn(self, reason: str) -> None:
        self._say(f"ignoring the tuning in `{self._path}`: {reason}")

    def _say(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"tgc: {message}", stacklevel=2)


def pinned() -> Pinned | None:
    return _chosen[0] if _chosen else _from_environment(os.environ.get("TGC_TUNING_FILE", ""))


def choose(path: str | None) -> None:
    _chosen[:] = [None if path is None else Pinned(path)]


def is_tuning_forbidden() -> bool:
    """`TGC_TUNE=0` forbids all tuning but that which a recording asks for."""
    return os.environ.get("TGC_TUNE", "").lower() in ("0", "false", "off", "no") and not _recordings


@contextmanager
def recording() -> Iterator[Results]:
    """Gathers the results that calls in any thread use."""
    results: Results = {}
    _recordings.append(results)
    try:
        yield results
    finally:
        _recordings[:] = [other for other in _recordings if other is not results]


def record(key: Key, timings: list[Timing]) -> None:
    for results in _recordings:
        results[key] = timings


def read_file(path: str) -> Results:
    """Raises `OSError`, or `ValueError` for what is no tuning file that this version reads."""
    try:
        data = json.loads(Path(path).read_bytes())
        if (version := data["tgc_tuning_format"]) == FORMAT:
            made_with = data.get("triton", triton.__version__)
            return {_key(entry, made_with): store.timings_of(entry) for entry in data["entries"]}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ValueError(f"`{path}` is not a tuning file, or is damaged") from None
    raise ValueError(f"`{path}` has format {version}, and this tgc reads format {FORMAT}")


def add_to_file(path: str, results: Results) -> None:
    """Keeps what the file holds, except what `results` replace, or make stale on their own GPU."""
    with store.locked(Key("", os.path.realpath(path), "", "")):
        before = read_file(path) if os.path.exists(path) and os.path.getsize(path) else {}
        merged = results | {
            old: timings
            for old, timings in before.items()
            if old not in results and not any(old.gpu == new.gpu and _is_stale(old, new) for new in results)
        }
        order = sorted(merged, key=lambda key: (key.gpu, key.site, key.size_class))
        head = {"tgc_tuning_format": FORMAT, "tgc": __version__, "triton": triton.__version__}
        entries = ",\n".join(_entry_text(key, merged[key]) for key in order)
        try:
            replace_file(Path(path).resolve(), f'{json.dumps(head)[:-1]}, "entries": [\n{entries}\n]}}\n'.encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None


def _entry_text(key: Key, timings: list[Timing]) -> str:
    """One line for each timing, so that the file reads well in a diff."""
    rows = (
        {"microseconds": _short(t.microseconds), "estimate": t.estimate and _short(t.estimate), "config": t.config}
        for t in timings
    )
    lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
    return f' {json.dumps(asdict(key))[:-1]}, "timings": [\n{lines}\n ]}}'


def _short(number: float) -> float:
    return float(f"{number:.5g}")


def _key(entry: dict[str, str], version: object) -> Key:
    """`version` is the file's Triton, which stands for that of an entry with none of its own."""
    fields = {name: entry[name] for name in ("site", "digest", "gpu", "size_class")}
    if not all(isinstance(field, str) for field in fields.values()):
        raise TypeError
    return Key(**fields, triton=str(entry.get("triton", version)))


def _release(key: Key) -> str:
    return ".".join(key.triton.split(".")[:2])


def _function(key: Key) -> str:
    """The site's name without its line, which moves with any edit."""
    return re.sub(r":\d+\)$", "", key.site)


def _is_stale(old: Key, new: Key) -> bool:
    """Whether `old` is for earlier code of the function of `new`, and not for another of its loops."""
    is_gone = old.digest not in loaded and old.site not in deferred
    replaced = old.site == new.site or (_function(old) == _function(new) and is_gone)
    return replaced and old.digest != new.digest


@cache
def _from_environment(path: str) -> Pinned | None:
    try:
        return Pinned(path) if path else None
    except (OSError, ValueError) as error:
        warnings.warn(f"tgc: ignoring TGC_TUNING_FILE: {error}", stacklevel=2)
        return None
