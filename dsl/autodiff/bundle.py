"""What `tgc derive` prints: one function under `#[backward]`, its backward function, and every item that they name."""

from tgc.dsl import ir
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.functions import derive
from tgc.dsl.autodiff.source import Writer, callees
from tgc.dsl.checker.modules import Workspace
from tgc.dsl.checker.scope import Alias, Callee, Constant
from tgc.grammar import Diagnostic, Source, Span, syntax

_Item = syntax.Function | syntax.Const | syntax.Alias


def standalone(function: ir.Function, program: ir.Program, workspace: Workspace) -> tuple[str | None, list[Diagnostic]]:
    """The text, or None and the reason. Public items of the library are imported, and all others are copied."""
    assert function.derive
    try:
        return _text(function, program, workspace), []
    except NoDerivative as error:
        return None, [error.diagnostic(function.derive.span)]


def _text(function: ir.Function, program: ir.Program, workspace: Workspace) -> str:
    items, name = _Items(workspace, function.span.source), function.symbol.name
    own = items.named(function.symbol.origin, as_written=False)
    assert isinstance(own, syntax.Function)
    pair = derive(function, program, always_forward=Writer.renames(function))
    for symbol in callees(pair):
        items.named(symbol.origin)
    if pair.forward is None:
        items.follow(_code(own))
    writer = Writer(
        function, pair, program, name, {s: items.names[s.origin] for s in callees(pair)}, items.names.values()
    )
    head = [f"/// {line}".rstrip() for line in function.doc.splitlines()]
    head += [writer.attribute().text, *(each.span.text for each in own.attributes if each.name.text == "autocast")]
    forward = [line.text for line in writer.forward()] if pair.forward else [f"pub {items.text(_code(own))}", ""]
    imports = [f"use ops::{{{', '.join(sorted(items.imports))}}};", ""] if items.imports else []
    copies = [f"{items.copy(item)}\n" for item in items.copied]
    return "\n".join([*imports, *head, *forward, *(line.text for line in writer.backward()), *copies])


def _code(function: syntax.Function) -> Span:
    """All of it but its attributes and its `pub`."""
    return function.keyword.to(function.span)


class _Items:
    def __init__(self, workspace: Workspace, root: Source) -> None:
        self._workspace = workspace
        index = workspace.find(root, "ops")
        self._library = workspace.module(index) if index else None
        self._items = {
            item.name.span: item
            for module in workspace.modules.values()
            for item in module.tree.items
            if isinstance(item, _Item)
        }
        self.names: dict[Span, str] = {}
        """By the place where each item is defined."""
        self.imports: list[str] = []
        self.copied: list[_Item] = []

    def named(self, origin: Span, as_written: bool = True) -> _Item:
        item = self._items[origin]
        if origin in self.names:
            return item
        stem, taken = item.name.text, set(self.names.values())
        name = self.names[origin] = next(
            n for at in range(len(taken) + 1) if (n := f"{stem}_{at + 1}" if at else stem) not in taken
        )
        offered = self._library.lookup(stem) if self._library else None
        if as_written and name == stem and isinstance(offered, Callee) and offered.origin == origin:
            self.imports.append(name)
        elif as_written:
            self.copied.append(item)
            self.follow(item.span)
        return item

    def _mentions(self, span: Span) -> list[tuple[Span, Span]]:
        """Where `span` names an item, and where that is defined."""
        found = []
        for place, binding in self._workspace.mentions.items():
            is_inside = place.source is span.source and span.start <= place.start and place.end <= span.end
            if is_inside and isinstance(binding, Callee | Constant | Alias) and binding.origin in self._items:
                found.append((place, binding.origin))
        return sorted(found, key=lambda each: each[0].start)

    def follow(self, span: Span) -> None:
        for _, origin in self._mentions(span):
            self.named(origin)

    def text(self, span: Span) -> str:
        parts, at = [], span.start
        for place, origin in self._mentions(span):
            parts += [span.source.text[at : place.start], self.names[origin]]
            at = place.end
        return "".join([*parts, span.source.text[at : span.end]])

    def copy(self, item: _Item) -> str:
        if not isinstance(item, syntax.Function):
            return self.text(item.span)
        lines = [f"/// {line}".rstrip() for line in (item.doc or "").splitlines()]
        lines += [self.text(each.span) for each in item.attributes if each.name.text not in ("autocast", "derive")]
        return "\n".join([*lines, ('extern "torch" ' if item.extern else "") + self.text(_code(item))])
