"""Finds the binding behind each bare name of a function, by Rust's rules of scope."""

from collections import ChainMap
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from tgc.grammar import syntax as s

Binding = s.Spanned


@dataclass
class Scopes:
    """`binding` lacks the names that nothing in the function binds. `values` has what each `let` variable or
    parameter is given, at first or later, and `assignments` the targets of the later ones. `hidden` has, for a
    `let` of an inner block, the binding outside that block which has the same name."""

    binding: dict[s.Spanned, Binding] = field(default_factory=dict)
    values: dict[Binding, list[s.Expr]] = field(default_factory=dict)
    assignments: dict[Binding, list[s.Expr]] = field(default_factory=dict)
    initialised: set[Binding] = field(default_factory=set)
    hidden: dict[s.NamePattern, Binding] = field(default_factory=dict)


@lru_cache(maxsize=1)
def resolve(function: s.Function) -> Scopes:
    scopes = Scopes()
    declared: list[s.Generic | s.Param] = [*function.generics, *function.params]
    for part in filter(None, [*(param.default for param in function.params), function.body]):
        _visit(part, ChainMap({node.name.text: node for node in declared}), scopes)
    return scopes


def function_names(function: s.Function, parts: Iterable[s.Spanned], items: Container[str]) -> list[str]:
    """Those of `items` that these parts of `function` name. Any variable hides a value, and a closure a callee."""
    nodes = [node for part in parts for node in s.walk(part)]
    callees = {node.callee for node in nodes if isinstance(node, s.Call)}
    paths = [node for node in nodes if isinstance(node, s.Path) and node.segments[0].text in items]
    scopes = resolve(function) if paths else Scopes()

    def is_closure(node: s.Spanned | None) -> bool:
        while isinstance(node, s.Path) or (isinstance(node, s.NamePattern) and node in scopes.initialised):
            node = scopes.binding.get(node) or next(iter(scopes.values.get(node, ())), None)
        return isinstance(node, s.Closure) or (isinstance(node, s.Param) and isinstance(node.type, s.TermFn))

    hidden = {path for path in paths if (is_closure(path) if path in callees else path in scopes.binding)}
    return [path.segments[0].text for path in paths if path not in hidden]


def free_names(closure: s.Closure) -> list[s.Path]:
    """The bare names in `closure` that it does not bind."""
    scopes = Scopes()
    _visit(closure, ChainMap(), scopes)
    return [n for n in s.walk(closure) if isinstance(n, s.Path) and plain_name(n) and n not in scopes.binding]


def plain_name(node: s.Spanned | None) -> str | None:
    """The text of a path or type that is one bare name."""
    match node:
        case s.Path(segments=(name,), generics=None) | s.TermName(segments=(name,), args=None):
            return name.text
    return None


def names_in(pattern: s.Pattern) -> list[s.NamePattern]:
    return [node for node in s.walk(pattern) if isinstance(node, s.NamePattern)]


def _bindings(pattern: s.Pattern) -> dict[str, Binding]:
    return {name.name.text: name for name in names_in(pattern)}


def _visit(node: s.Spanned, visible: ChainMap[str, Binding], scopes: Scopes) -> None:
    match node:
        case s.Name() | s.IntLiteral():
            pass
        case s.Path() | s.TermName() if (name := plain_name(node)) is not None:
            if name in visible:
                scopes.binding[node] = visible[name]
        case s.Let(pattern=pattern, value=value):
            for part in filter(None, (node.type, value)):
                _visit(part, visible, scopes)
            # The last two scopes are the function's own block, and its parameters.
            if len(visible.maps) > 2:
                outer = visible.parents
                scopes.hidden |= {new: outer[new.name.text] for new in names_in(pattern) if new.name.text in outer}
            visible.update(_bindings(pattern))
            if value:
                scopes.initialised.update(names_in(pattern))
                _record(pattern, value, scopes)
        case s.Assign(target=target, value=value):
            _visit(target, visible, scopes)
            _visit(value, visible, scopes)
            _record(target, value, scopes)
        case s.Const():
            _visit(node.value, visible, scopes)
            visible[node.name.text] = node
        case s.ErrorStatement():
            visible.update({name.text: node for name in node.names})
        case s.Closure():
            _visit(node.body, visible.new_child({p.pattern.name.text: p.pattern for p in node.params}), scopes)
        case s.For():
            _visit(node.iterable, visible, scopes)
            _visit(node.body, visible.new_child(_bindings(node.pattern)), scopes)
        case s.If(condition=s.LetCondition(pattern=pattern, value=value)):
            _visit(value, visible, scopes)
            _record(pattern, value, scopes)
            _visit(node.then, visible.new_child(_bindings(pattern)), scopes)
            if node.otherwise:
                _visit(node.otherwise, visible, scopes)
        case _:
            inner = visible.new_child() if isinstance(node, s.Block) else visible
            for child in s.children(node):
                _visit(child, inner, scopes)


def _record(target: s.Pattern | s.Expr | None, value: s.Expr | None, scopes: Scopes) -> None:
    """Notes that `target` is given `value`, item by item where both are tuples."""
    if value is None:
        return
    if isinstance(target, s.NamePattern):
        scopes.values.setdefault(target, []).append(value)
    elif isinstance(target, s.Path) and target in scopes.binding:
        scopes.values.setdefault(scopes.binding[target], []).append(value)
        scopes.assignments.setdefault(scopes.binding[target], []).append(target)
    elif isinstance(target, s.TuplePattern | s.Tuple):
        if isinstance(value, s.If):
            _record(target, value.then, scopes)
            _record(target, value.otherwise, scopes)
        elif isinstance(value, s.Block):
            _record(target, value.tail, scopes)
        else:
            pairwise = isinstance(value, s.Tuple) and len(value.items) == len(target.items)
            for index, item in enumerate(target.items):
                _record(item, value.items[index] if pairwise and isinstance(value, s.Tuple) else value, scopes)
