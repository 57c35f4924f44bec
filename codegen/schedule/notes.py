"""What each rewrite did, or why it did not apply, for `tgc inspect`. Nothing is kept unless someone listens."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tgc.codegen.text import file_name
from tgc.dsl import ir


class Note(NamedTuple):
    rewrite: str
    applied: bool
    line: int
    text: str
    file: str = ""
    """That of `line`, if the site is named after a place in another."""


Sites = list[tuple[str, list[Note]]]
_sites: ContextVar[Sites | None] = ContextVar("sites", default=None)


@contextmanager
def listening() -> Iterator[Sites]:
    """The notes of each launch site that is generated inside, by its name."""
    sites: Sites = []
    token = _sites.set(sites)
    try:
        yield sites
    finally:
        _sites.reset(token)


def begin(site: str) -> None:
    if (sites := _sites.get()) is not None:
        sites.append((site, []))


def applied(rewrite: str, at: ir.Node, effect: str) -> None:
    _add(rewrite, True, at, effect)


def refused(rewrite: str, at: ir.Node, reason: str) -> None:
    _add(rewrite, False, at, reason)


def forbids(rewrite: str, at: ir.Node, obstacles: Mapping[str, object]) -> bool:
    """Whether any of the obstacles is there. The first that is becomes the reason."""
    reason = next((reason for reason, there in obstacles.items() if there), None)
    if reason:
        refused(rewrite, at, reason)
    return reason is not None


def _add(rewrite: str, did: bool, at: ir.Node, text: str) -> None:
    if sites := _sites.get():
        (site, found), file = sites[-1], file_name(at.span.source.name)
        found.append(
            Note(rewrite, did, at.span.line, text, "" if re.search(rf"[( ]{re.escape(file)}:", site) else file)
        )
