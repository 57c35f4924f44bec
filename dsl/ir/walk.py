"""Generic traversal of the IR, so that a pass names only the nodes that it cares about."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from tgc.dsl.ir.expressions import Node, Subscript

T = TypeVar("T")
_FIELDS: dict[type, tuple[str, ...]] = {}


def walk(root: object) -> Iterator[Node]:
    """Each node in `root`, a node or a tuple of nodes, parents first and in source order."""
    stack = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, Node):
            yield item
        if isinstance(item, Node | Subscript):
            stack += (getattr(item, name) for name in reversed(_child_fields(item)))
        elif isinstance(item, tuple | list):
            stack += reversed(item)


def find(root: object, kind: type[T]) -> Iterator[T]:
    return (node for node in walk(root) if isinstance(node, kind))


def map_children(item: T, change: Callable[[Any], Any]) -> T:
    """`item` with `change` applied to each node directly inside it."""

    def visit(child: Any) -> Any:
        return change(child) if isinstance(child, Node) else map_children(child, change)

    if isinstance(item, tuple):
        return tuple(map(visit, item))  # type: ignore[return-value]
    if isinstance(item, Node | Subscript):
        return replace(item, **{name: visit(getattr(item, name)) for name in _child_fields(item)})
    return item


def rewrite(root: T, rule: Callable[[Node], Node]) -> T:
    """`root` with `rule` applied to each node, children first."""
    rebuilt = map_children(root, lambda child: rewrite(child, rule))
    return rule(rebuilt) if isinstance(rebuilt, Node) else rebuilt  # type: ignore[return-value]


def _child_fields(item: Any) -> tuple[str, ...]:
    kind = type(item)
    if kind not in _FIELDS:
        _FIELDS[kind] = tuple(field.name for field in fields(kind) if field.name not in ("span", "type"))
    return _FIELDS[kind]
