"""Warns of a `let` that was meant to change an outer variable, as `=` would in Python. Reads only the syntax tree."""

from collections.abc import Iterator

from tgc.dsl.checker.resolution import resolve
from tgc.grammar import Diagnostic, Label
from tgc.grammar import syntax as s


def check_shadows(module: s.Module) -> list[Diagnostic]:
    """A warning for each `let` in an inner block that hides an outer name, and whose value nothing reads."""
    functions = (item for item in module.items if isinstance(item, s.Function))
    return [warning for function in functions for warning in _unread(function)]


def _unread(function: s.Function) -> Iterator[Diagnostic]:
    scopes = resolve(function)
    if not scopes.hidden:
        return
    targets = {target for each in scopes.assignments.values() for target in each}
    read = {binding for use, binding in scopes.binding.items() if use not in targets}
    for pattern, outer in scopes.hidden.items():
        name = pattern.name.text
        if pattern in read or name.startswith("_") or _may_read_unseen(function, name):
            continue
        message = f"this `let` makes a new `{name}`, which nothing reads"
        labels = (Label(outer.span, f"this `{name}` keeps its value"),)
        advice = f"to change the outer `{name}`, declare it `mut` and write `{name} = ..` with no `let`"
        yield Diagnostic("warning", "unread-shadow", message, pattern.name.span, labels=labels, help=advice)


def _may_read_unseen(function: s.Function, name: str) -> bool:
    """Whether the function has a use that is no bare name, or a part that did not parse."""
    for node in s.walk(function):
        match node:
            case s.ErrorStatement():
                return True
            case s.StringLiteral(value=text) if f"{{{name}}}" in text:
                return True
            case s.Path(segments=(head, _, *_)) | s.TermName(segments=(head, _, *_)) if head.text == name:
                return True
    return False
