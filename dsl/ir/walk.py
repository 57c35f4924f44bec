"""Generic traversal of the IR, so that a pass names only the nodes that it cares about.

All of it follows from the annotations of a node's fields, so a new kind of node needs nothing here.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from operator import is_
from typing import Any, Literal, TypeVar, get_origin

from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Type
from tgc.dsl.ir.expressions import Binder, Expr, Node, Subscript
from tgc.dsl.ir.statements import Body, Stmt
from tgc.grammar.source import Span

T = TypeVar("T")
N = TypeVar("N", bound=Node)


class Fields(dict[type, tuple[str, ...]]):
    """For each class of the tree, the names of the fields whose annotation passes a test."""

    def __init__(self, test: Callable[[object], bool]) -> None:
        self._test = test

    def __missing__(self, kind: type) -> tuple[str, ...]:
        own = fields(kind) if issubclass(kind, Node | Subscript) else ()
        self[kind] = tuple(field.name for field in own if self._test(field.type))
        return self[kind]


_LEAVES = (Span, Type, Symbol, Symbol | None, tuple[Symbol, ...], Binder, Dim, Dim | None, bool, int, str)
_CHILDREN = Fields(lambda type: type not in _LEAVES and get_origin(type) is not Literal)
_BODIES = Fields(lambda type: type == Body)


def walk(root: object) -> Iterator[Node]:
    """Each node in `root`, a node or a sequence of nodes, parents first and in source order."""
    found: list[Node] = []
    _gather(root, found)
    return iter(found)


def _gather(item: Any, found: list[Node]) -> None:
    """Passes walk the same nodes many times, and share most of them, so each remembers what lies inside it."""
    if isinstance(item, Node):
        found.append(item)
        if (descendants := getattr(item, "descendants", None)) is not None:
            found += descendants
            return
        first = len(found)
        for name in _CHILDREN[type(item)]:
            _gather(getattr(item, name), found)
        object.__setattr__(item, "descendants", tuple(found[first:]))
    elif type(item) in (tuple, list):
        for part in item:
            _gather(part, found)
    elif type(item) is Subscript:
        _gather(item.value, found)


def find(root: object, kind: type[T]) -> Iterator[T]:
    return (node for node in walk(root) if isinstance(node, kind))


def contains(root: object, *kinds: type[Node]) -> bool:
    return any(isinstance(node, kinds) for node in walk(root))


def children(item: object) -> list[Node]:
    """The nodes directly inside `item`."""
    parts = item if isinstance(item, tuple) else [getattr(item, name) for name in _CHILDREN[type(item)]]
    found: list[Node] = []
    for part in parts:
        found += [part] if isinstance(part, Node) else children(part)
    return found


def operands(node: Node) -> list[Expr]:
    """The outermost expressions inside `node`, in order."""
    found: list[Expr] = []
    for part in children(node):
        found += [part] if isinstance(part, Expr) else operands(part)
    return found


def bodies(node: Node) -> dict[str, Body]:
    """The runs of statements directly inside `node`, by the name of their field."""
    return {name: getattr(node, name) for name in _BODIES[type(node)]}


def map_children(item: T, change: Callable[[Any], Any]) -> T:
    """`item` with `change` applied to each node directly inside it. It is the same object if they all are."""
    if isinstance(item, tuple):
        items = tuple([change(part) if isinstance(part, Node) else map_children(part, change) for part in item])
        return item if all(map(is_, items, item)) else items  # type: ignore[return-value]
    changes = {}
    for name in _CHILDREN[type(item)]:
        old = getattr(item, name)
        new = change(old) if isinstance(old, Node) else map_children(old, change)
        if new is not old:
            changes[name] = new
    return replace(item, **changes) if changes else item  # type: ignore[type-var]


def map_operands(node: N, change: Callable[[Expr], Expr]) -> N:
    return map_children(node, lambda part: change(part) if isinstance(part, Expr) else map_operands(part, change))


def with_operands(node: N, new: Iterable[Expr]) -> N:
    remaining = iter(new)
    return map_operands(node, lambda _: next(remaining))


def map_bodies(node: N, change: Callable[[Body], Iterable[Stmt]]) -> N:
    changes: dict[str, Any] = {name: tuple(change(body)) for name, body in bodies(node).items()}
    return replace(node, **changes) if changes else node


def rewrite(root: T, rule: Callable[[Node], Node]) -> T:
    """`root` with `rule` applied to each node, children first."""
    rebuilt = map_children(root, lambda child: rewrite(child, rule))
    return rule(rebuilt) if isinstance(rebuilt, Node) else rebuilt  # type: ignore[return-value]


def splice(root: N, rule: Callable[[Stmt], Iterable[Stmt]]) -> N:
    """`root` with each statement replaced by those that `rule` gives for it, inner ones first.

    It enters no expression, so it costs far less than `rewrite`.
    """
    return map_bodies(root, lambda body: [new for statement in body for new in rule(splice(statement, rule))])
