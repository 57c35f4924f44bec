"""Applies the edits that diagnostics carry."""

from bisect import bisect_left, insort
from collections.abc import Iterable

from tgc.grammar.diagnostics import Diagnostic, Edit
from tgc.grammar.source import Source


def apply_edits(source: Source, diagnostics: Iterable[Diagnostic]) -> str:
    """The edited text. A diagnostic's edits apply together, or not at all if one lies in another file or overlaps an
    earlier diagnostic's. Insertions at one place keep their order."""
    taken: list[Edit] = []
    for diagnostic in diagnostics:
        if all(edit.span.source is source and not _clashes(edit, taken) for edit in diagnostic.edits):
            for edit in diagnostic.edits:
                insort(taken, edit, key=_place)
    pieces = []
    done = 0
    for edit in taken:
        pieces += [source.text[done : edit.span.start], edit.text]
        done = edit.span.end
    return "".join(pieces) + source.text[done:]


def _place(edit: Edit) -> tuple[int, int]:
    return edit.span.start, edit.span.end


def _clashes(edit: Edit, taken: list[Edit]) -> bool:
    at = bisect_left(taken, _place(edit), key=_place)
    neighbours = taken[max(at - 1, 0) : at + 1]
    return any(
        other == edit or (other.span.start < edit.span.end and edit.span.start < other.span.end) for other in neighbours
    )
