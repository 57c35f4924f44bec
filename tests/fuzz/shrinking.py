"""Cuts a failing program down, in place, for as long as it fails in the same way."""

import re
from dataclasses import is_dataclass

from tests.fuzz import tree

_LEAVES = (tree.Var, tree.Axis, tree.Const, tree.Tensor, tree.Dim, tree.Type, tree.Helper)


def shrink(program, still_fails):
    while any([_attempt(program, change, still_fails) for change in _changes(program, program.body)]):  # noqa: C419
        pass
    for items in (program.helpers, program.views, program.tensors, program.scalars):
        for item in items[::-1]:
            name = (item[0] if isinstance(item, tuple) else item).name
            if len(re.findall(rf"\b{name}\b", str(program))) == 1:
                _attempt(program, (items, items.index(item), []), still_fails)


def _attempt(program, change, still_fails):
    holder, key, new = change
    old = holder.copy()
    if isinstance(holder, list):
        if key >= len(holder):
            return False
        holder[key : key + 1] = new
    else:
        [holder[key]] = new
    if still_fails():
        return True
    holder.clear()
    holder.extend(old) if isinstance(holder, list) else holder.update(old)
    return False


def _changes(program, holder):
    """Each is a list or a node's fields, a key in it, and the nodes that might stand there instead."""
    for key in reversed(range(len(holder))) if isinstance(holder, list) else list(holder):
        item = holder[key]
        if isinstance(item, list):
            yield from _changes(program, item)
        elif isinstance(item, _LEAVES) or not is_dataclass(item):
            continue
        elif isinstance(item, tree.Expr):
            for part in _parts(item):
                if (part.type, part.axes) == (item.type, item.axes) and holder[key] is item:
                    yield holder, key, [part]
            yield from _changes(program, vars(holder[key])) if not isinstance(holder[key], _LEAVES) else ()
        else:
            if isinstance(holder, list):
                yield holder, key, []
            if isinstance(holder, dict) or item in holder:
                yield from _changes(program, vars(item))


def _parts(node):
    for value in vars(node).values():
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, tree.Expr):
                yield part
                yield from _parts(part)
