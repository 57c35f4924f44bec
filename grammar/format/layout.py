"""Documents, and their layout within a width, after Wadler's "A prettier printer". Knows nothing of tg.

White space is written only when the next text is, so no line ends in a space, and a comment can join the line that a
break has already ended.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

STEP = 4


class Break(Enum):
    """`SOFT` is nothing and `LINE` a space, unless their group breaks. `COMMA` shows only if it does."""

    SOFT = auto()
    LINE = auto()
    HARD = auto()
    BLANK = auto()
    COMMA = auto()


@dataclass(frozen=True, slots=True)
class LineEndComment:
    """A comment that no code follows on its line."""

    text: str
    own_line: bool


@dataclass(frozen=True, slots=True)
class Trailing:
    """Comments that end their line if their group breaks. Then, like a `LineEndComment`, they take up no room."""

    body: "Doc"


@dataclass(frozen=True, slots=True)
class Indent:
    body: "Doc"


class Group:
    """Stands on one line if it can. Otherwise each of its own breaks is taken."""

    def __init__(self, *body: "Doc", broken: bool = False) -> None:
        self.body: Doc = list(body)
        self.broken = broken or _must_break(self.body)


class Hanging(Group):
    """A value after `=`: it moves to the next line if that is what keeps it whole."""


Doc: TypeAlias = "str | Break | LineEndComment | Trailing | Indent | Group | list[Doc]"


# A document that waits, its indentation, and whether it is to be flat.
_Task: TypeAlias = "tuple[Doc, int, bool]"


def lay_out(doc: Doc, width: int, newline: str) -> str:
    page = _Page(newline)
    tasks: list[_Task] = [(doc, 0, False)]
    while tasks:
        doc, indent, flat = tasks.pop()
        match doc:
            case str():
                page.write(doc)
            case Break():
                page.separate(doc, indent, flat)
            case list():
                tasks += [(part, indent, flat) for part in reversed(doc)]
            case Indent(body):
                tasks.append((body, indent + STEP, flat))
            case Trailing(body):
                tasks.append((body, indent, flat))
            case Group():
                flat = flat or _fits(doc, tasks, width - page.column)
                if isinstance(doc, Hanging) and not flat and _fits(doc, tasks, width - indent - STEP):
                    page.end_line(indent + STEP)
                    flat = True
                tasks.append((doc.body, indent, flat))
            case LineEndComment():
                page.comment(doc, indent + STEP)
    return page.text()


def _must_break(doc: Doc) -> bool:
    match doc:
        case str():
            return False
        case Break():
            return doc is Break.HARD or doc is Break.BLANK
        case list():
            return any(map(_must_break, doc))
        case Indent(body) | Trailing(body):
            return _must_break(body)
        case Group():
            return doc.broken
        case LineEndComment():
            return True


def _fits(group: Group, following: list[_Task], room: int) -> bool:
    """Whether the group fits on one line, with what follows it up to the next place where a line can end."""
    if group.broken:
        return False
    pending = [(group.body, True)]
    rest = reversed(following)
    while room >= 0:
        if not pending:
            task = next(rest, None)
            if task is None:
                return True
            pending.append((task[0], task[2]))
        doc, flat = pending.pop()
        match doc:
            case str():
                first, newline, _ = doc.partition("\n")
                room -= len(first)
                if newline:
                    return room >= 0
            case Break() if flat:
                room -= 1 if doc is Break.LINE else 0
            case Break() if doc is Break.COMMA:
                room -= 1
            case list():
                pending += [(part, flat) for part in reversed(doc)]
            case Hanging() | Trailing() if not flat:
                return True
            case Indent() | Group() | Trailing():
                pending.append((doc.body, flat))
            case _:
                return True
    return False


class _Page:
    def __init__(self, newline: str) -> None:
        self._newline = newline
        self._pieces: list[str] = []
        self._written = 0
        self._space = False
        self._blank = False
        self._next_indent: int | None = 0  # Set once the current line has ended.

    @property
    def column(self) -> int:
        if self._next_indent is not None:
            return self._next_indent
        return self._written + 1 if self._space else self._written

    def write(self, text: str) -> None:
        if text in ("", " "):
            self._space |= text == " "
            return
        if self._next_indent is not None:
            if self._pieces:
                self._pieces.append(self._newline * (2 if self._blank else 1))
            self._pieces.append(" " * self._next_indent)
            self._written = self._next_indent
        elif self._space and text != ",":
            self._pieces.append(" ")
            self._written += 1
        self._pieces.append(text)
        self._written = len(text.rpartition("\n")[2]) + (0 if "\n" in text else self._written)
        self._next_indent, self._space, self._blank = None, False, False

    def separate(self, gap: Break, indent: int, flat: bool) -> None:
        if gap is Break.COMMA:
            self.write("" if flat else ",")
        elif flat:
            self._space |= gap is Break.LINE
        else:
            self.end_line(indent, blank=gap is Break.BLANK)

    def end_line(self, indent: int, *, blank: bool = False) -> None:
        self._next_indent = indent
        self._blank |= blank

    def comment(self, comment: LineEndComment, continuation: int) -> None:
        """Where no break was planned, the code goes on at `continuation`."""
        indent = continuation if self._next_indent is None else self._next_indent
        if comment.own_line or not self._pieces or self._pieces[-1].startswith("//"):
            self.end_line(indent)
            self.write(comment.text)
        else:
            self._pieces += [" ", comment.text]
        self.end_line(indent)

    def text(self) -> str:
        return "".join(self._pieces) + self._newline if self._pieces else ""
