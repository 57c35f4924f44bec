"""`tgc.tune` and `tgc.pin`: tuning ahead of time."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tgc.runtime.launch.site import forget_plans
from tgc.runtime.tuning import pins
from tgc.runtime.tuning.choice import forget_winners


@contextmanager
def tune(path: str | os.PathLike[str]) -> Iterator[None]:
    """Adds the tuning of each call inside the `with` block, in any thread, to the tuning file at `path`.

    It is written when the block ends with no error. A file of another kind raises `ValueError`, and stays as it is.
    """
    name = os.path.abspath(os.fsdecode(path))
    if os.path.exists(name) and os.path.getsize(name):
        pins.read_file(name)
    elif not os.path.isdir(folder := os.path.dirname(name)):
        raise FileNotFoundError(f"cannot write `{name}`: there is no folder `{folder}`")
    with pins.recording() as results:
        _choose_again()
        yield
    if not results:
        warnings.warn("tgc: nothing was tuned: no call on a GPU had a choice that was worth timing", stacklevel=3)
    pins.add_to_file(name, results)


def pin(path: str | os.PathLike[str] | None) -> None:
    """Makes later calls take their tuning from the file at `path`, where it has any for them. None unpins.

    It overrides `TGC_TUNING_FILE`. Raises `OSError` or `ValueError` if the file cannot be read.
    """
    pins.choose(None if path is None else os.fsdecode(path))
    _choose_again()


def _choose_again() -> None:
    forget_plans()
    forget_winners()
