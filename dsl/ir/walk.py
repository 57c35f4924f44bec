"""Generic traversal of the IR, so that a pass names only the nodes that it cares about."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from operator import is_
from typing import Any, TypeVar

from tgc.dsl.dims import Dim
from tgc.dsl.ir.expressions import Node, Subscript
from tgc.dsl.symbols import Symbol
from tgc.dsl.types import Type
from tgc.grammar.source import Span

T = TypeVar("T")
_LEAVES = (Span, Type, Symbol, Dim, bool, int, str)


def walk(root: object) -> Iterator[Node]:
    """Each node in `root`, a node or a tuple of nodes, parents first and in source order."""
    stack: list[Any] = [root]
    while stack:
        item = stack.pop()
        kind = type(item)
        if kind is tuple or kind is list:
            stack += item[::-1]
        elif (names := _FIELDS[kind]) is not None:
            if kind is not Subscript:
                yield item
            for name in reversed(names):
                stack.append(getattr(item, name))


def find(root: object, kind: type[T]) -> Iterator[T]:
    return (node for node in walk(root) if isinstance(node, kind))


def children(item: object) -> list[Node]:
    """The nodes directly inside `item`."""
    parts = item if isinstance(item, tuple) else [getattr(item, name) for name in _FIELDS[type(item)] or ()]
    found: list[Node] = []
    for part in parts:
        found += [part] if isinstance(part, Node) else children(part)
    return found


def map_children(item: T, change: Callable[[Any], Any]) -> T:
    """`item` with `change` applied to each node directly inside it. It is the same object if they all are."""
    if isinstance(item, tuple):
        items = tuple([change(part) if isinstance(part, Node) else map_children(part, change) for part in item])
        return item if all(map(is_, items, item)) else items  # type: ignore[return-value]
    changes = {}
    for name in _FIELDS[type(item)] or ():
        old = getattr(item, name)
        new = change(old) if isinstance(old, Node) else map_children(old, change)
        if new is not old:
            changes[name] = new
    return replace(item, **changes) if changes else item  # type: ignore[type-var]


def rewrite(root: T, rule: Callable[[Node], Node]) -> T:
    """`root` with `rule` applied to each node, children first."""
    rebuilt = map_children(root, lambda child: rewrite(child, rule))
    return rule(rebuilt) if isinstance(rebuilt, Node) else rebuilt  # type: ignore[return-value]


class _ChildFields(dict[type, tuple[str, ...] | None]):
    """The fields that may hold nodes, or None for a class that is no part of the tree."""

    def __missing__(self, kind: type) -> tuple[str, ...] | None:
        inside = issubclass(kind, (Node, Subscript))
        self[kind] = tuple(field.name for field in fields(kind) if field.type not in _LEAVES) if inside else None
        return self[kind]


_FIELDS = _ChildFields()
