"""The wording of the checker's errors: a function of facts for each, grouped by subject. `Code` lists their codes."""

from collections.abc import Iterable
from enum import StrEnum, auto

from tgc.grammar import Diagnostic, Label, Span


class Code(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name.lower().replace("_", "-")

    UNKNOWN_NAME = auto()
    WRONG_KIND = auto()
    TRITON_SPELLING = auto()
    DUPLICATE_NAME = auto()
    UNRESOLVED_IMPORT = auto()
    CYCLE = auto()
    BAD_TYPE = auto()
    BAD_ITEM = auto()
    BAD_ATTRIBUTE = auto()
    BAD_BACKWARD = auto()
    NOT_CONSTANT = auto()
    NOT_EXPORTED = auto()
    TOO_COMPLEX = auto()
    TYPE_MISMATCH = auto()
    UNSUPPORTED_TYPE = auto()
    OUT_OF_RANGE = auto()
    OUTSIDE_BOUND = auto()
    CANNOT_INFER = auto()
    BAD_ARGUMENTS = auto()
    NOT_A_DIMENSION = auto()
    SHAPE_MISMATCH = auto()
    NEVER_HOLDS = auto()
    AXIS_MISMATCH = auto()
    EXTRA_AXIS = auto()
    BAD_AXIS = auto()
    BAD_INDEX = auto()
    BAD_DOT = auto()
    BAD_SOFTMAX = auto()
    TILE_SIZE = auto()
    BAD_LOOP = auto()
    BAD_BINDING = auto()
    BAD_CLOSURE = auto()
    GUARDED_ARM = auto()
    WRONG_PLACE = auto()
    IMMUTABLE = auto()
    OUTER_VARIABLE = auto()
    READ_ONLY = auto()
    MOVED = auto()
    BORROW_CONFLICT = auto()


class Rejected(Exception):
    """A mistake. With no diagnostic, it follows from one that has been reported. See Note [Rejection]."""

    def __init__(self, diagnostic: Diagnostic | None = None) -> None:
        self.diagnostic = diagnostic


def reject(
    code: Code, message: str, span: Span, label: str = "", *labels: Label | None, help: str | None = None
) -> Rejected:
    others = tuple(other for other in labels if other and other.span != span)
    return Rejected(Diagnostic("error", code.value, message, span, label, others, help))


def mark(span: Span | None, text: str) -> Label | None:
    return Label(span, text) if span else None


def listing(items: Iterable[object], last: str = "and") -> str:
    *others, final = [f"`{item}`" for item in items] or ["none"]
    return f"{', '.join(others)} {last} {final}" if others else final


def counted(number: int, noun: str) -> str:
    plural = {"axis": "axes", "index": "indices"}.get(noun, f"{noun}s")
    return f"{number} {noun if number == 1 else plural}"


def quoted(span: Span, otherwise: str = "..") -> str:
    """The source at `span`, if it is short enough to stand in a message."""
    return span.text if 0 < span.end - span.start <= 40 and "\n" not in span.text else otherwise
