"""Runs the LALR(1) tables over tokens, building nodes as it goes. It never recurses, and bounds the tree's depth."""

from typing import Any

from tgc.grammar.build import BUILDERS
from tgc.grammar.limits import MAX_DEPTH
from tgc.grammar.source import Source, Span
from tgc.grammar.syntax import Item, Spanned
from tgc.grammar.tablefile import PASS, SPLICE
from tgc.grammar.tables import ACCEPT, ACTIONS, END, RULES, Rule, accepts
from tgc.grammar.tokens import MalformedError, Token

# No construct holds more entries of the stack than this for each level of the tree.
_ENTRIES_PER_LEVEL = 12


class Machine:
    def __init__(self, source: Source) -> None:
        self.states = [0]
        self._source = source
        self._entries: list[tuple[Any, int, int]] = []  # Each has a value, its start and its depth.
        self._end = 0

    def feed(self, token: Token) -> bool:
        """Takes the token if it can stand here. Raises `MalformedError` for a node that cannot be built."""
        states, kind = self.states, token.kind
        while (action := ACTIONS[states[-1]].get(kind)) is not None:
            if action >= 0:
                if len(states) > MAX_DEPTH * _ENTRIES_PER_LEVEL:
                    raise _too_deep(token.span)
                states.append(action)
                self._entries.append((token.node or token, token.span.start, 0))
                self._end = token.span.end
                return True
            rule = RULES[~action]
            if rule.length == 1 and rule.builder == PASS:
                states[-1] = ACTIONS[states[-2]][rule.symbol]
            else:
                self._reduce(rule, token.span.start)
            if kind == END and states[-1] == ACCEPT:
                return True
        return False

    def accepts(self, *kinds: str) -> bool:
        return accepts(self.states, kinds)

    def unwind_to(self, kind: str) -> int | None:
        """Drops the half-built construct in whose place a token of `kind` can stand, and gives its start.

        Gives None, and drops nothing, if there is no such place or nothing has been built there.
        """
        size = next((size for size in range(len(self.states), 0, -1) if self._shifts(size, kind)), None)
        if size is None or size == len(self.states):
            return None
        start = self._entries[size - 1][1]
        del self.states[size:], self._entries[size - 1 :]
        return start

    def items(self) -> tuple[Item, ...]:
        """The result, once the end has been fed."""
        items: tuple[Item, ...] = self._entries[-1][0]
        return items

    def _shifts(self, size: int, kind: str) -> bool:
        return ACTIONS[self.states[size - 1]].get(kind, -1) >= 0

    def _reduce(self, rule: Rule, next_start: int) -> None:
        kept = len(self._entries) - rule.length
        taken = self._entries[kept:]
        start = taken[0][1] if taken else next_start
        depth = max([entry[2] for entry in taken], default=0)
        children: list[Any] = []
        for position in rule.children:
            if position is None:
                children.append(None)
            elif position not in rule.spliced:
                children.append(taken[position][0])
            elif children:
                children += taken[position][0]
            else:
                children = taken[position][0]  # A growing list is never copied, which keeps long ones linear.

        if rule.builder == SPLICE:
            value: Any = children
        elif rule.builder == PASS:
            value = children[0]
        else:
            span = Span(self._source, start, max(start, self._end))
            value = BUILDERS[rule.builder](span, *children)
            depth += isinstance(value, Spanned)
            if depth > MAX_DEPTH:
                raise _too_deep(span)
        del self._entries[kept:], self.states[kept + 1 :]
        self._entries.append((value, start, depth))
        self.states.append(ACTIONS[self.states[-1]][rule.symbol])


def _too_deep(span: Span) -> MalformedError:
    message = f"this is nested too deeply: the limit is {MAX_DEPTH} levels"
    advice = "each operator of a chain counts as a level; name some parts with `let`"
    return MalformedError("too-deep", message, Span(span.source, span.start, span.start + 1), advice)
