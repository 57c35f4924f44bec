"""Python source as text: expressions that know their precedence, indented lines, and users' text kept inert."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tgc.codegen.wrapping import wrap
from tgc.grammar.source import Span

WIDTH = 120
INDENT = "    "

_CONDITIONAL, _NOT, _COMPARISON, _PREFIX, _ATOM = 0, 3, 4, 11, 12
_PRECEDENCE = {
    "or": 1,
    "and": 2,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">=", "is", "is not", "in"), _COMPARISON),
    "|": 5,
    "^": 6,
    "&": 7,
    **dict.fromkeys(("<<", ">>"), 8),
    **dict.fromkeys(("+", "-"), 9),
    **dict.fromkeys(("*", "/", "//", "%"), 10),
}


@dataclass(frozen=True, slots=True)
class Code:
    """An expression."""

    text: str
    precedence: int = _ATOM

    def __str__(self) -> str:
        return self.text

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def then(self, suffix: str) -> "Code":
        """With an attribute or a subscript."""
        return Code(self.at_least(_ATOM) + suffix)

    def method(self, name: str, *args: object) -> "Code":
        return call(self.then(f".{name}").text, *args)


def call(function: str, *args: object, **named: object) -> Code:
    """A call. Named arguments that are None are left out."""
    items = [*map(str, args), *(f"{name}={value}" for name, value in named.items() if value is not None)]
    return Code(f"{function}({', '.join(items)})")


def infix(left: Code, op: str, right: Code) -> Code:
    level = _PRECEDENCE[op]
    return Code(f"{left.at_least(level + (level == _COMPARISON))} {op} {right.at_least(level + 1)}", level)


def chain(op: str, items: Iterable[Code]) -> Code:
    result, *rest = items
    for item in rest:
        result = infix(result, op, item)
    return result


def prefix(op: str, operand: Code) -> Code:
    return Code(f"not {operand.at_least(_NOT)}", _NOT) if op == "not" else Code(op + operand.at_least(_ATOM), _PREFIX)


def conditional(condition: Code, then: Code, otherwise: Code) -> Code:
    return Code(f"{then.at_least(1)} if {condition.at_least(1)} else {otherwise}", _CONDITIONAL)


def tuple_of(items: Iterable[object]) -> Code:
    texts = list(map(str, items))
    return Code(f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})")


def list_of(items: Iterable[object]) -> Code:
    return Code(f"[{', '.join(map(str, items))}]")


def literal(value: bool | int | float | str | None, namespace: str = "rt") -> Code:
    """A Python literal. Infinity and NaN are constants of `namespace`, since a user's function may be named `float`."""
    if isinstance(value, str):
        if value.isprintable():
            return Code(json.dumps(value, ensure_ascii=False))
        escaped = (json.dumps(c, ensure_ascii=False)[1:-1] if c.isprintable() else ascii(c)[1:-1] for c in value)
        return Code(f'"{"".join(escaped)}"')
    text = repr(value).replace("inf", f"{namespace}.INF").replace("nan", f"{namespace}.NAN")
    return Code(text, _PREFIX if text.startswith("-") else _ATOM)


def docstring(text: str, indent: str = "") -> str:
    lines = [literal(line).text[1:-1] for line in text.split("\n")]
    if len(lines) == 1:
        return f'"""{lines[0]}"""'
    return '"""' + "\n".join([lines[0], *(indent + line if line else "" for line in lines[1:])]) + f'\n{indent}"""'


def file_name(path: str) -> str:
    """Without its folder, so that the output is the same wherever it is made."""
    return path.rsplit("/", 1)[-1]


def place(span: Span) -> str:
    return f"{file_name(span.source.name)}:{span.line}"


def citation(span: Span) -> str:
    """The place and the first line of a piece of source after its attributes, safe in a comment."""
    lines = [line.strip() for line in re.split(r"\r\n?|\n", span.text)]
    at = next((at for at, line in enumerate(lines) if not line.startswith(("#[", "//"))), 0)
    first = f"{file_name(span.source.name)}:{span.line + at}: {lines[at].removesuffix('{').strip()}"
    return "".join(c if c.isprintable() else " " for c in first)


def essence(code: str) -> str:
    """Without comments and messages, which cite lines. One word, such as `"tf32"`, is an option and stays."""
    return re.sub(r'("\w+")|"(?:\\.|[^"\\])*"|#.*', r"\1", code)


class Lines:
    """A growing body of statements."""

    def __init__(self) -> None:
        self.rows: list[str] = []
        self._depth = 0
        self._waiting: list[object] = []

    def __str__(self) -> str:
        return "\n".join(self.rows)

    def add(self, statement: object) -> None:
        indent = INDENT * self._depth
        self.rows += [indent + row for row in wrap(str(statement), WIDTH - len(indent))]

    def later(self, statement: object) -> None:
        """Adds it at the next `catch_up`, or before a block begins or ends."""
        self._waiting.append(statement)

    def catch_up(self) -> None:
        while self._waiting:
            self.add(self._waiting.pop(0))

    def comment(self, text: str) -> None:
        row = f"{INDENT * self._depth}# {text}"
        row = row if len(row) <= WIDTH else row[: WIDTH - 3] + "..."
        if self.rows[-1:] != [row]:
            self.rows.append(row)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.catch_up()
        self.add(f"{header}:")
        self._depth += 1
        start = len(self.rows)
        yield
        self.catch_up()
        if all(row.lstrip().startswith("#") for row in self.rows[start:]):
            self.add("pass")
        self._depth -= 1
