"""The LALR(1) tables of the current grammar, ready to run."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tgc.grammar import tablefile

END = "$END"


class Rule(NamedTuple):
    symbol: str
    length: int
    builder: str
    children: list[int | None]
    spliced: list[int]


def accepts(states: Sequence[int], kinds: Iterable[str]) -> bool:
    """Whether a parser with this stack could go on with tokens of these kinds."""
    stack = list(states)
    for kind in kinds:
        while (action := ACTIONS[stack[-1]].get(kind)) is not None and action < 0:
            rule = RULES[~action]
            del stack[len(stack) - rule.length :]
            stack.append(ACTIONS[stack[-1]][rule.symbol])
            if kind == END and stack[-1] == ACCEPT:
                return True
        if action is None:
            return False
        stack.append(action)
    return True


def _load() -> Any:
    grammar = tablefile.GRAMMAR.read_text("utf-8")
    stored = json.loads(tablefile.TABLES.read_bytes())
    if stored["grammar"] == tablefile.digest(grammar):
        return stored
    from tgc.grammar.tablegen import generate  # Only an edited grammar pays for loading Lark.

    return generate(grammar)


_tables = _load()
SPELLINGS: frozenset[str] = frozenset(_tables["spellings"])
ACCEPT: int = _tables["accept"]
RULES = [Rule(*rule) for rule in _tables["rules"]]
ACTIONS: list[dict[str, int]] = [
    {symbol: action for action, symbols in row for symbol in symbols.split()} for row in _tables["states"]
]
