"""Attributes in general, and `#[autotune]` on a `par for`."""

from collections.abc import Sequence

from tgc.dsl import ir
from tgc.dsl.checker import limits
from tgc.dsl.checker.context import Context
from tgc.dsl.checker.errors import calls, items
from tgc.dsl.core.types import USIZE
from tgc.grammar import syntax

_MOST = {"num_warps": 32, "num_stages": 16}


def by_name(attributes: Sequence[syntax.Attribute], allowed: Sequence[str], owner: str) -> dict[str, syntax.Attribute]:
    found: dict[str, syntax.Attribute] = {}
    for attribute in attributes:
        name = attribute.name
        if name.text not in allowed:
            raise items.unknown_attribute(name, allowed, owner)
        if found.setdefault(name.text, attribute) is not attribute:
            raise items.defined_twice(name, found[name.text].name.span)
    return found


def flag(attribute: syntax.Attribute | None) -> bool:
    """Whether an attribute that takes no argument is there."""
    if attribute and attribute.args:
        raise items.bad_attribute(attribute.args[0].span, f"`#[{attribute.name.text}]` takes no argument")
    return attribute is not None


def listed(node: syntax.Expr) -> list[syntax.Expr]:
    """The entries of `[a, b]`, or a lone value."""
    if not isinstance(node, syntax.Array):
        return [node]
    entries = [entry for entry in node.items if not isinstance(entry, syntax.Pack)]
    if not entries or len(entries) < len(node.items):
        raise items.bad_attribute(node.span, "expected a list of one or more values")
    return entries


def tuning(cx: Context, attribute: syntax.Attribute, free_axes: set[str]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    found: dict[str, tuple[int, ...]] = {}
    for arg in attribute.args:
        if arg.name is None:
            raise items.bad_attribute(arg.span, "`#[autotune]` takes settings such as `m = [64, 128]`")
        name = arg.name.text
        if name not in free_axes and name not in _MOST:
            raise calls.unknown_argument("#[autotune]", arg.name, [*sorted(free_axes), *_MOST], "free axis or setting")
        if name in found:
            raise items.bad_attribute(arg.span, f"`{name}` is set twice")
        found[name] = tuple(dict.fromkeys(_setting(cx, name, node) for node in listed(arg.value)))
    return tuple(found.items())


def _setting(cx: Context, name: str, node: syntax.Expr) -> int:
    value, most = cx.expect(node, USIZE), _MOST.get(name, limits.TILE_SIZE)
    number = value.value if isinstance(value, ir.Const) and isinstance(value.value, int) else 0
    any_number = name == "num_stages"
    if not 0 < number <= most or (number & number - 1 and not any_number):
        kind = "number" if any_number else "power of two"
        raise items.bad_attribute(node.span, f"`{name}` must be a constant {kind}, from 1 to {most}")
    return number
