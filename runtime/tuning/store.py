"""The cache of tuning results: one JSON file for each site, GPU and size class.

A file appears whole or not at all. One that cannot be read is tuned again, and an unwritable folder costs only time.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import triton
from filelock import FileLock

from tgc import __version__
from tgc._writing import replace_file
from tgc.runtime.tuning import folders

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Key:
    site: str = field(compare=False)
    digest: str
    gpu: str
    size_class: str
    triton: str = field(default=triton.__version__, compare=False)
    """The version that compiled what was timed."""


@dataclass(frozen=True, slots=True)
class Timing:
    config: dict[str, Any]
    microseconds: float
    estimate: float | None
    """What the model gave for the call that was timed."""


_known: dict[Key, list[Timing]] = {}


def read(key: Key) -> list[Timing]:
    if key not in _known:
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            record = json.loads(_path(key).read_bytes())
            if record["format"] == FORMAT:
                _known[key] = timings_of(record)
    return _known.get(key, [])


def write(key: Key, timings: list[Timing]) -> None:
    if not timings:
        return
    _known[key] = timings
    path, record = _path(key), {"format": FORMAT, **asdict(key), "timings": list(map(asdict, timings))}
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, json.dumps(record, indent=1).encode())


def timings_of(record: dict[str, Any]) -> list[Timing]:
    """Raises ValueError, KeyError or TypeError if the record is damaged."""
    timings = [Timing(**timing) for timing in record["timings"]]
    numbers = [number for t in timings for number in (t.microseconds, t.estimate or 1)]
    if not all(0 < number < math.inf for number in numbers) or not all(isinstance(t.config, dict) for t in timings):
        raise ValueError("a timing is damaged")
    return timings


@contextmanager
def locked(key: Key) -> Iterator[None]:
    """Keeps other threads and processes from tuning the same class at once, wherever the cache can hold a lock."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(_path(key).with_suffix(".lock")))
        yield


def _path(key: Key) -> Path:
    identity = json.dumps([__version__, key.triton, key.digest, key.gpu, key.size_class])
    name = hashlib.sha256(identity.encode()).hexdigest()[:32]
    return Path(os.environ.get("TGC_CACHE_DIR") or folders.CACHE, "tuning", f"{name}.json")
