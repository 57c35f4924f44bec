"""A line on the terminal that says what a slow first call is doing.

It shows after a second, and goes when the work is done.
"""

import sys
import threading
from typing import Self

_PATIENCE = 1.0


class Progress:
    def __init__(self, subject: str) -> None:
        self._subject, self._state = subject, "compiling"
        self._visible = self._over = False
        self._lock = threading.Lock()
        self._timer = threading.Timer(_PATIENCE, self._appear)

    def __enter__(self) -> Self:
        if sys.stderr is not None and sys.stderr.isatty():
            self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()
        with self._lock:
            self._over = True
            self._draw("")

    def show(self, state: str) -> None:
        with self._lock:
            self._state = state
            if not self._over:
                self._draw(f"tgc: tuning {self._subject}: {state}")

    def _appear(self) -> None:
        with self._lock:
            self._visible = not self._over
        self.show(self._state)

    def _draw(self, line: str) -> None:
        if self._visible:
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
