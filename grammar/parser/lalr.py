"""Feeds tokens to Lark's LALR parser, which builds nodes as it reduces. Nothing recurses, and the depth is bounded."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

from lark import UnexpectedToken
from lark.grammar import Rule
from lark.parsers.lalr_analysis import Shift
from lark.parsers.lalr_parser_state import ParseConf, ParserState

from tgc.grammar.lexer.tokens import END, SPELLINGS, MalformedError, Token
from tgc.grammar.limits import MAX_DEPTH
from tgc.grammar.loading import LARK
from tgc.grammar.parser.build import BUILDERS
from tgc.grammar.source import Span
from tgc.grammar.syntax import Item, Spanned

# No construct holds more than 12 entries of the stack for each level of the tree.
_MAX_STACK = 12 * MAX_DEPTH


class _Entry(NamedTuple):
    """A symbol on Lark's stack. Lark reads the `type` of a terminal. A rule that matched nothing has no `span`."""

    type: str
    value: Any = None
    span: Span | None = None
    depth: int = 0


class Parser:
    def __init__(self) -> None:
        self._state: Any = ParserState(_BUILDING, _STOCK.lexer)

    def feed(self, token: Token) -> bool:
        """Takes the token if it can stand here. Raises `MalformedError` for a node that cannot be built."""
        kind, span, _, node = token
        if kind == "}" and not self.accepts(kind):
            return False
        try:
            self._state.feed_token(_Entry(SPELLINGS.get(kind, kind), node or token, span, 0), kind == END)
        except UnexpectedToken:
            return False
        if len(self._state.state_stack) > _MAX_STACK:
            raise _too_deep(span)
        return True

    def accepts(self, *kinds: str) -> bool:
        """Whether tokens of these kinds could come next."""
        trial = self._state.copy(deepcopy_values=False)
        trial.parse_conf = _TRYING
        try:
            for kind in kinds:
                trial.feed_token(_Entry(SPELLINGS.get(kind, kind)), kind == END)
        except UnexpectedToken:
            return False
        return True

    def unwind_to(self, kind: str) -> int | None:
        """Drops the half-built construct in whose place a token of `kind` can stand, and gives its start.

        Gives None if there is no such place, or nothing has been read there.
        """
        states, entries = self._state.state_stack, self._state.value_stack
        for at in reversed(range(len(states))):
            action, _ = _BUILDING.states[states[at]].get(kind, (None, None))
            if action is Shift:
                start = next((span.start for _, _, span, _ in entries[at:] if span), None)
                del states[at + 1 :], entries[at:]
                return start
        return None

    def items(self) -> tuple[Item, ...]:
        """The result, once the end has been fed."""
        items: tuple[Item, ...] = self._state.value_stack[-1][1]
        return items


def _reduction(rule: Rule) -> Callable[[list[Any]], Any]:
    """Lark picks and orders the rule's children. This adds the span, and makes a node of them."""
    name = rule.alias or rule.options.template_source or rule.origin.name
    shape = _STOCK.parse_conf.callbacks[rule]
    build = BUILDERS.get(name)
    if build is None and rule.options.expand1 and len(rule.expansion) == 1:
        return itemgetter(0)

    def reduce(entries: list[_Entry]) -> tuple[str, Any, Span | None, int]:
        values, first, last, depth = [], None, None, 0
        for _, value, span, levels in entries:
            values.append(value)
            first, last = first or span, span or last
            if levels > depth:
                depth = levels
        span = Span(first.source, first.start, last.end) if first and last and first is not last else first
        value = shape(values)
        if build:
            value = build(span, *value.children)
            if span and isinstance(value, Spanned):
                depth += 1
                if depth > MAX_DEPTH:
                    raise _too_deep(span)
        return name, value, span, depth

    return reduce


def _refuse(entries: list[Any]) -> NoReturn:
    raise UnexpectedToken(entries[-1], set())  # type: ignore[no-untyped-call]


def _too_deep(span: Span) -> MalformedError:
    message = f"this is nested too deeply: the limit is {MAX_DEPTH} levels"
    advice = "each operator of a chain counts as a level; name some parts with `let`"
    return MalformedError("too-deep", message, Span(span.source, span.start, span.start + 1), advice)


class _RuleByIdentity(Rule):
    """Lark hashes and compares a rule at each reduction, in Python. Doing so by identity saves a tenth of a parse."""

    __slots__ = ()
    __eq__, __hash__ = object.__eq__, object.__hash__


_STOCK: Any = LARK.parse_interactive("").parser_state
_reductions: Any = [(rule, _reduction(rule)) for rule in LARK.rules]
for _rule in LARK.rules:
    _rule.__class__ = _RuleByIdentity
_BUILDING = ParseConf(_STOCK.parse_conf.parse_table, dict(_reductions), "start")
# A trial builds nothing. It refuses the `}` after a binding with no `;`, so that the caller inserts and reports one.
_trials: Any = {rule: _refuse if rule.origin.name == "draft_last_binding" else len for rule in LARK.rules}
_TRYING = ParseConf(_BUILDING.parse_table, _trials, "start")
