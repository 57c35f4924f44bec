"""Checks only the functions that an edit can affect.

A function that had nothing wrong is settled, for as long as its text and that of all items that it leads to stay the
same. Unless an unsettled item leads to it, an empty function of the same name and length takes its place. So the
compiler needs no notion of an edit, offsets hold, and whatever is reported comes from a fresh check.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from tgc.grammar import Diagnostic, Source, Span
from tgc.grammar.lexer import lex
from tgc.grammar.lexer.tokens import Token
from tgc.grammar.limits import MAX_CHARACTERS
from tgc.grammar.parser.recovery import split_items

Check = Callable[[str], tuple[Source, list[Diagnostic]]]
"""Checks a text in the document's place, and gives the source that it made of it."""

Settled = set[tuple[object, ...]]


class _Item(NamedTuple):
    """`text` runs up to the next item. `function` is a name only if the item is one whole function."""

    span: Span
    text: str
    function: str | None
    defines: set[str]
    names: set[str]


class Outline:
    """The items of one version of a text, and which lead to which."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._items = _items(source)
        homes: dict[str, list[int]] = {}
        for at, item in enumerate(self._items):
            for name in item.defines:
                homes.setdefault(name, []).append(at)
        self._leads = [{home for name in item.names for home in homes.get(name, ())} for item in self._items]
        # A helper is checked in one way if something calls it, and in another if not.
        named = {target for at, targets in enumerate(self._leads) for target in targets - {at}}
        self._keys = [
            (at in named, item.text, *(self._items[each].text for each in sorted(self._reach([at]))))
            for at, item in enumerate(self._items)
        ]

    def diagnostics(self, settled: Settled, check: Check) -> list[Diagnostic]:
        """Those of the whole text. `settled` is brought up to date."""
        if self._keys:
            settled &= set(self._keys)
        unsettled = (at for at, item in enumerate(self._items) if not item.function or self._keys[at] not in settled)
        checked, found = check(self._text_of(self._reach(unsettled)))
        if not found:
            settled.update(self._keys)
        return [_moved(diagnostic, checked, self._source) for diagnostic in found]

    def settle(self, settled: Settled, found: list[Diagnostic], check: Check) -> None:
        """Checks alone the functions that `found` does not touch, since one mistake can hide another elsewhere."""
        spans = [span for each in found for span in (each.span, *(label.span for label in each.labels))]
        starts = [span.start for span in spans if span.source is self._source]
        touched = {
            at
            for at, item in enumerate(self._items)
            if any(item.span.start <= start <= item.span.end for start in starts)
        }
        hopeful = [
            at
            for at, item in enumerate(self._items)
            if item.function and self._keys[at] not in settled and touched.isdisjoint(self._reach([at]))
        ]
        if hopeful and not check("".join(self._items[at].text + "\n" for at in sorted(self._reach(hopeful))))[1]:
            settled.update(self._keys[at] for at in hopeful)

    def _reach(self, starts: Iterable[int]) -> set[int]:
        seen = set(starts)
        pending = list(seen)
        while pending:
            found = self._leads[pending.pop()] - seen
            seen |= found
            pending += found
        return seen

    def _text_of(self, kept: set[int]) -> str:
        text, pieces, done = self._source.text, [], 0
        for at, item in enumerate(self._items):
            if at not in kept:
                # The name stays, to be suggested for a misspelling.
                pieces += [text[done : item.span.start], f"fn {item.function}(){{}}".ljust(len(item.span.text))]
                done = item.span.end
        return "".join(pieces) + text[done:]


def _items(source: Source) -> list[_Item]:
    """None at all where the lexer finds a mistake, since it reports some once for the whole file."""
    if len(source.text) > MAX_CHARACTERS or (lexed := lex(Span(source, 0, len(source.text)))).diagnostics:
        return []
    groups = split_items(lexed.tokens)
    ends = [*(tokens[0].span.start for tokens in groups[1:]), len(source.text)]
    return [_item(tokens, end) for tokens, end in zip(groups, ends, strict=False)]


def _item(tokens: list[Token], end: int) -> _Item:
    span = tokens[0].span.to(tokens[-1].span)
    names = {token.span.text for token in tokens if token.kind == "NAME"}
    for token in tokens:
        if token.kind == "STRING":
            names |= set(token.span.text.replace("{", "}").split("}"))
    outermost, depth = [], 0
    for token in tokens:
        depth -= token.kind == "}"
        if depth <= 0:
            outermost.append(token)
        depth += token.kind == "{"
    kinds = [token.kind for token in outermost]
    declared = [(word.kind, name.span.text) for word, name in pairwise(outermost) if name.kind == "NAME"]
    functions = [name for word, name in declared if word == "fn"]
    whole = len(functions) == 1 and kinds[-1] == "}" and kinds.count("}") == 1 and ";" not in kinds
    words = ("fn",) if whole else ("fn", "const", "type")
    defines = names if "use" in kinds else {name for word, name in declared if word in words}
    return _Item(span, span.source.text[span.start : end], functions[0] if whole else None, defines, names)


def _moved(diagnostic: Diagnostic, old: Source, new: Source) -> Diagnostic:
    def move(span: Span) -> Span:
        return replace(span, source=new) if span.source is old else span

    return replace(
        diagnostic,
        span=move(diagnostic.span),
        labels=tuple(replace(label, span=move(label.span)) for label in diagnostic.labels),
        edits=tuple(replace(edit, span=move(edit.span)) for edit in diagnostic.edits),
    )
