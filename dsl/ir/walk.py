"""Generic traversal of the IR, so that a pass names only the nodes that it cares about."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar

from tgc.dsl.ir.expressions import Node, Subscript

T = TypeVar("T")
_PARENTS = (Node, Subscript)


def walk(root: object) -> Iterator[Node]:
    """Each node in `root`, a node or a tuple of nodes, parents first and in source order."""
    stack = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, _PARENTS):
            if isinstance(item, Node):
                yield item
            for name in _FIELDS[type(item)][::-1]:
                stack.append(getattr(item, name))
        elif isinstance(item, (tuple, list)):
            stack += item[::-1]


def find(root: object, kind: type[T]) -> Iterator[T]:
    return (node for node in walk(root) if isinstance(node, kind))


def map_children(item: T, change: Callable[[Any], Any]) -> T:
    """`item` with `change` applied to each node directly inside it."""

    def visit(child: Any) -> Any:
        return change(child) if isinstance(child, Node) else map_children(child, change)

    if isinstance(item, tuple):
        return tuple(map(visit, item))  # type: ignore[return-value]
    if isinstance(item, _PARENTS):
        return replace(item, **{name: visit(getattr(item, name)) for name in _FIELDS[type(item)]})
    return item


def rewrite(root: T, rule: Callable[[Node], Node]) -> T:
    """`root` with `rule` applied to each node, children first."""
    rebuilt = map_children(root, lambda child: rewrite(child, rule))
    return rule(rebuilt) if isinstance(rebuilt, Node) else rebuilt  # type: ignore[return-value]


class _ChildFields(dict[type, tuple[str, ...]]):
    def __missing__(self, kind: type) -> tuple[str, ...]:
        self[kind] = tuple(field.name for field in fields(kind) if field.name not in ("span", "type"))
        return self[kind]


_FIELDS = _ChildFields()
