"""Functions written for one number and kind of arguments.

On the launch path, a loop over the arguments would double the cost.
"""

import linecache
from collections.abc import Callable
from functools import cache
from itertools import count
from types import CodeType
from typing import Any

TABLE_SIZE = 1024
"""The most exact calls that one function or launch site remembers."""

_serials = count()


def define(name: str, params: list[str], body: list[str], names: dict[str, Any]) -> Callable[..., Any]:
    """The function `name`, with `names` as its globals. The text holds nothing that a user wrote."""
    exec(_compiled("\n    ".join([f"def {name}({', '.join(params)}):", *body]) + "\n"), names)
    function: Callable[..., Any] = names[name]
    return function


def remember(table: dict[Any, Any], key: object, value: object) -> None:
    """Adds to a bounded table. Clearing it when it is full is safe among threads, which evicting one entry is not."""
    if len(table) >= TABLE_SIZE:
        table.clear()
    table[key] = value


@cache
def _compiled(source: str) -> CodeType:
    file = f"<tgc launch path {next(_serials)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    return compile(source, file, "exec")
