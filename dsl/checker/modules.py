"""Files and their items. An imported file is parsed, and each of its items resolved, only when a name leads there."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from tgc.dsl.checker import constants, generics, limits
from tgc.dsl.checker.body import BodyChecker
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import Rejected, items, names
from tgc.dsl.checker.scope import POISON, Alias, Binding, Callee, Constant
from tgc.dsl.checker.terms import CONSTRUCTORS
from tgc.dsl.core.elements import PRIMS
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.pointers.drafts import repair
from tgc.grammar import Diagnostic, Source, Span, has_errors, parse, syntax

Find = Callable[[Source, str], Source | None]
OWN_OPS = "./ops"
"""What `Find` is asked for the `ops.tg` beside a file, which the library hides."""


class Workspace:
    """The files that one check has reached, and all that it has to say of them."""

    def __init__(self, find: Find) -> None:
        self.find = find
        self.modules: dict[Source, Module] = {}
        self.homes: dict[Callee, Module] = {}
        self.diagnostics: list[Diagnostic] = []
        self.mentions: dict[Span, Binding] = {}
        self.resolving: list[tuple[Module, str]] = []

    def module(self, source: Source) -> "Module":
        if source not in self.modules:
            self.modules[source] = Module(self, *(_read_import if self.modules else _read)(source))
        return self.modules[source]

    def report(self, rejection: Rejected) -> None:
        self.diagnostics += filter(None, [rejection.diagnostic])

    def absorb(self, cx: Context) -> None:
        self.diagnostics += cx.diagnostics
        self.mentions |= cx.mentions
        cx.diagnostics, cx.mentions = [], {}


def _read(source: Source) -> tuple[syntax.Module, tuple[Diagnostic, ...], bool]:
    tree, mistakes = parse(source)
    tree, repairs = repair(tree)
    return tree, (*mistakes, *repairs), has_errors(mistakes)


_read_import = lru_cache(maxsize=32)(_read)
"""An editor checks a file after each edit, and what it imports is then as it was."""


class Module:
    def __init__(self, workspace: Workspace, tree: syntax.Module, found: Iterable[Diagnostic], damaged: bool) -> None:
        self.workspace, self.tree = workspace, tree
        self.damaged = damaged
        """Whether the parser may have lost items."""
        self.imports: dict[Module, syntax.Name] = {}
        self._items: dict[str, tuple[syntax.Name, syntax.Item]] = {}
        self._bindings: dict[str, Binding] = {}
        self._missing: set[str] = set()
        workspace.diagnostics += found
        for item in self.tree.items:
            for name in item.names if isinstance(item, syntax.Use | syntax.ErrorItem) else (item.name,):
                self._add(name, item)

    def _add(self, name: syntax.Name, item: syntax.Item) -> None:
        first, earlier = self._items.setdefault(name.text, (name, item))
        if first is not name:
            self._bindings[name.text] = POISON
            if not isinstance(item, syntax.ErrorItem) and not isinstance(earlier, syntax.ErrorItem):
                self.workspace.report(items.defined_twice(name, first.span))

    def provide(self, bindings: Mapping[str, Binding]) -> None:
        """Binds names that the file itself does not."""
        self._bindings |= bindings

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def names(self) -> list[str]:
        return list(self._items)

    def functions(self) -> list[Callee]:
        """Resolves every item, and gives the functions that the file defines, or passes on with `pub use`."""
        bindings = [(self.lookup(name), item) for name, (_, item) in self._items.items()]
        return [
            binding
            for binding, item in bindings
            if isinstance(binding, Callee) and (not isinstance(item, syntax.Use) or item.public)
        ]

    def lookup(self, name: str) -> Binding | None:
        if name in self._items and name not in self._bindings:
            self._bindings.setdefault(name, self._resolved(*self._items[name]))
        return self._bindings.get(name)

    def _resolved(self, name: syntax.Name, item: syntax.Item) -> Binding:
        workspace, key = self.workspace, (self, name.text)
        if key in workspace.resolving or len(workspace.resolving) > limits.ITEM_DEPTH:
            cyclic = key in workspace.resolving
            workspace.report(items.cyclic_item(name) if cyclic else items.too_complex("this chain of items", name.span))
            return POISON
        workspace.resolving.append(key)
        try:
            binding = workspace.mentions[name.span] = self._binding(name, item)
        except Rejected as rejection:
            workspace.report(rejection)
            return POISON
        finally:
            workspace.resolving.pop()
        return binding

    def _binding(self, name: syntax.Name, item: syntax.Item) -> Binding:
        if isinstance(item, syntax.ErrorItem):
            return POISON
        if isinstance(item, syntax.Function):
            callee = Callee(item, Symbol(name.text, name.span))
            self.workspace.homes[callee] = self
            return callee
        if item.attributes:
            raise items.unknown_attribute(item.attributes[0].name, [], "this item")
        if isinstance(item, syntax.Use):
            return self._imported(item.module, name)
        if name.text in PRIMS or name.text in CONSTRUCTORS:
            raise items.reserved_name(name)
        cx = BodyChecker(self)
        try:
            return Constant(constants.item(cx, item), name.span) if isinstance(item, syntax.Const) else _alias(cx, item)
        finally:
            self.workspace.absorb(cx)

    def _imported(self, file: syntax.Name, name: syntax.Name) -> Binding:
        source = None if file.text in self._missing else self.workspace.find(self.tree.source, file.text)
        if source is None:
            reported = file.text in self._missing
            self._missing.add(file.text)
            raise Rejected if reported else items.missing_file(file)
        other = self.workspace.module(source)
        if file.text == "ops" and self._own_ops_defines(name, source):
            hidden = items.hidden_by_library(file, name, is_in_library=name.text in other._items)
            if hidden.severity == "error":
                raise Rejected(hidden)
            self.workspace.diagnostics.append(hidden)
        if other not in self.imports:
            self.imports[other] = file
            if other._reaches(self):
                raise items.import_cycle(file, self.tree.source.name)
        if name.text not in other._items:
            public = [text for text, (_, item) in other._items.items() if getattr(item, "public", False)]
            raise Rejected if other.damaged else names.unknown_name(name, "item", public)
        declared, item = other._items[name.text]
        if not isinstance(item, syntax.ErrorItem) and not item.public:
            raise items.private(name, declared.span)
        return other.lookup(name.text) or POISON

    def _own_ops_defines(self, name: syntax.Name, library: Source) -> bool:
        own = self.workspace.find(self.tree.source, OWN_OPS)
        if own is None or own in (library, self.tree.source):
            return False
        named = (item for item in _read_import(own)[0].items if not isinstance(item, syntax.Use | syntax.ErrorItem))
        return any(item.name.text == name.text for item in named)

    def _reaches(self, target: "Module") -> bool:
        seen, pending = {self}, [self]
        while pending:
            found = pending.pop().imports.keys() - seen
            seen |= found
            pending += found
        return target in seen


def _alias(cx: Context, node: syntax.Alias) -> Binding:
    declared = generics.with_defaults(cx, node.generics, generics.declare(cx, node.generics))
    type = cx.type_of(node.value)
    return POISON if cx.failures else Alias(declared, type, node.name.span)
