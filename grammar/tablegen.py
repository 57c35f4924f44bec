"""Has Lark turn `tg.lark` into LALR(1) tables. `make tables` writes them to `tables.json`.

The output is the same on every run, and a grammar with a conflict is refused.
"""

import json
from typing import Any

from lark import Lark
from lark.lexer import Lexer
from lark.parsers.lalr_analysis import Shift

from tgc.grammar import tablefile


def write() -> None:
    tables = generate(tablefile.GRAMMAR.read_text("utf-8"))
    tablefile.TABLES.write_text(json.dumps(tables, separators=(",", ":")) + "\n", "utf-8")


def generate(grammar: str) -> dict[str, Any]:
    """The tables, in the layout that `tablefile` describes."""
    lark = Lark(grammar, parser="lalr", lexer=_NoLexer, strict=True)
    table = lark.parse_interactive("").parser_state.parse_conf.parse_table
    spelling = {terminal.name: terminal.pattern.value for terminal in lark.terminals}
    rules = sorted(lark.rules, key=lambda rule: (str(rule.origin.name), rule.order))
    rule_numbers = {rule: number for number, rule in enumerate(rules)}

    # Lark numbers its states in the order of a set, so number them again, breadth first.
    order = [table.start_states["start"]]
    numbers = {order[0]: 0}
    states = []
    for state in order:
        row: dict[int, list[str]] = {}
        for symbol, name in sorted((spelling.get(name, str(name)), name) for name in table.states[state]):
            action, target = table.states[state][name]
            if action is Shift and target not in numbers:
                numbers[target] = len(order)
                order.append(target)
            row.setdefault(numbers[target] if action is Shift else ~rule_numbers[target], []).append(symbol)
        states.append([[action, " ".join(symbols)] for action, symbols in row.items()])
    return {
        "grammar": tablefile.digest(grammar),
        "spellings": sorted(spelling.values()),
        "accept": numbers[table.end_states["start"]],
        "rules": [_describe(rule) for rule in rules],
        "states": states,
    }


class _NoLexer(Lexer):
    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, lexer_state: Any, parser_state: Any) -> Any:
        return iter(())


def _describe(rule: Any) -> list[Any]:
    """Spells out how Lark would shape this rule's children."""
    options = rule.options
    symbols = iter(enumerate(rule.expansion))
    children: list[int | None] = []
    spliced = []
    for absent in options.empty_indices or [False] * len(rule.expansion):
        if absent:
            children.append(None)
            continue
        position, symbol = next(symbols)
        if not symbol.is_term and symbol.name.startswith("_"):
            spliced.append(position)
        if not (symbol.is_term and symbol.filter_out) or options.keep_all_tokens:
            children.append(position)
    name = str(rule.origin.name)
    if name.startswith("_"):
        builder = tablefile.SPLICE
    elif options.expand1 and not rule.alias and len(children) == 1:
        builder = tablefile.PASS
    else:
        builder = str(rule.alias or options.template_source or name)
    return [name, len(rule.expansion), builder, children, spliced]
