"""What the repairs share: facts about the file, the list of warnings, and ways to read and rebuild a tree."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from tgc.dsl.checker.resolution import plain_name
from tgc.grammar import Diagnostic, Edit, Label, Span
from tgc.grammar import syntax as s

_Node = TypeVar("_Node", bound=s.Spanned)


@dataclass(frozen=True)
class Context:
    module: s.Module
    diagnostics: list[Diagnostic]

    @cached_property
    def items(self) -> dict[str, s.Item]:
        """The item behind each name of the file."""
        return {
            name.text: item
            for item in self.module.items
            for name in (item.names if isinstance(item, s.Use | s.ErrorItem) else (item.name,))
        }

    @cached_property
    def mentioned(self) -> set[str | None]:
        """The bare names that the file's expressions hold."""
        return {plain_name(node) for node in s.walk(self.module)}

    def warn(
        self, code: str, message: str, span: Span, advice: str, *edits: Edit, labels: tuple[Label, ...] = ()
    ) -> None:
        advice = f"{advice}; `tgc fix` does that"
        self.diagnostics.append(Diagnostic("warning", code, message, span, "", labels, advice, edits))


@lru_cache(maxsize=1)
def nodes_of(item: s.Item) -> tuple[s.Spanned, ...]:
    """Most repairs change nothing, so the next one can use the same walk."""
    return tuple(s.walk(item))


def substitute(node: _Node, replacements: Mapping[Any, s.Spanned]) -> _Node:
    """`node` with some nodes replaced, also inside the replacements. What does not change keeps its identity."""
    if not replacements:
        return node

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            items = tuple(map(visit, value))
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if not isinstance(value, s.Spanned) or isinstance(value, s.Name):
            return value
        current: Any = replacements.get(value, value)
        changes = {name: new for name, old in vars(current).items() if (new := visit(old)) is not old}
        return replace(current, **changes) if changes else current

    rebuilt: _Node = visit(node)
    return rebuilt


def triton_name(node: s.Spanned) -> str | None:
    """The `name` of a call to `triton::name`."""
    match node:
        case s.Call(callee=s.Path(segments=(s.Name(text="triton"), *_, name))):
            return name.text
    return None


def method_name(node: s.Spanned) -> str | None:
    return node.callee.name.text if isinstance(node, s.Call) and isinstance(node.callee, s.Member) else None


def argument(call: s.Call, position: int | None, *names: str) -> s.Expr | None:
    """The argument at a position, or under one of some names."""
    for index, given in enumerate(call.args):
        if given.name.text in names if given.name else index == position:
            return given.value
    return None


def arms(choice: s.If) -> list[s.Block]:
    """The blocks of an `if` and of all its `else`s."""
    match choice.otherwise:
        case None:
            return [choice.then]
        case s.If():
            return [choice.then, *arms(choice.otherwise)]
        case s.Block():
            return [choice.then, choice.otherwise]


def line_break(place: Span) -> str:
    """What parts new text from that at `place`: the file's line ending and indentation if `place` starts its line."""
    indentation = place.source.line_text(place.line)[: place.column - 1]
    if indentation.strip():
        return " "
    return ("\r\n" if "\r\n" in place.source.text else "\n") + indentation
