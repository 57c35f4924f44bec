"""Checks the rules on a kernel's constants against each of its tuning configurations. Assumes flat code.

A rule that waits on what Python supplies is left for the launch.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code
from tgc.dsl.checker.structure import needs
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir.evaluate import UNKNOWN, evaluate
from tgc.grammar import Diagnostic, Label

SIZE_RULES = (Code.TILE_SIZE, Code.BAD_DOT)
"""These hold wherever a block may be made, even under a condition that is not yet known."""

Known = dict[Symbol, Any]


def check_configurations(program: ir.Program) -> list[Diagnostic]:
    found = (
        _first_violation(function.body, function.launch) for function in program.functions.values() if function.launch
    )
    return [diagnostic for diagnostic in found if diagnostic]


def _first_violation(body: ir.Body, launch: ir.Launch) -> Diagnostic | None:
    """One wrong size breaks many rules, so a kernel gets one error."""
    remaining = False
    for chosen in _configurations(launch):
        known = {symbol: evaluate(value) for symbol, value in chosen.items()}
        for setting in launch.heuristics:
            known[setting.symbol] = evaluate(setting.values[0], known)
        if any(evaluate(condition, known) is True for condition in launch.prune):
            continue
        remaining = True
        for rule in _broken(body, known, certain=True):
            read = needs(rule.condition)
            labels = tuple(Label(value.span, f"`{s.name}` is set here") for s, value in chosen.items() if s in read)
            code = rule.code if isinstance(rule, ir.Requirement) else Code.NEVER_HOLDS.value
            return Diagnostic("error", code, message_of(rule, known), rule.span, labels=labels)
    if remaining:
        return None
    return Diagnostic("error", Code.BAD_ATTRIBUTE.value, "`#[prune]` drops every configuration", launch.prune[-1].span)


def _configurations(launch: ir.Launch) -> Iterator[dict[Symbol, ir.Expr]]:
    for settings in launch.search or [()]:
        for values in product(*(setting.values for setting in settings)):
            yield {setting.symbol: value for setting, value in zip(settings, values, strict=True)}


def _broken(body: ir.Body, known: Known, certain: bool) -> Iterator[ir.Assert]:
    for statement in body:
        match statement:
            case ir.Let(symbol, value, mutable=False) | ir.Derive(symbol, value):
                known[symbol] = evaluate(value, known)
            case ir.Assert(condition) if evaluate(condition, known) is False:
                if certain or (isinstance(statement, ir.Requirement) and statement.code in SIZE_RULES):
                    yield statement
            case ir.If(condition, then, otherwise):
                test = evaluate(condition, known)
                for arm in (then, otherwise) if test is UNKNOWN else (then if test else otherwise,):
                    yield from _broken(arm, known, certain and test is not UNKNOWN)
            case ir.While(condition) if evaluate(condition, known) is False:
                pass
            case ir.For(_, inner) | ir.While(_, inner) | ir.Unsafe(inner):
                yield from _broken(inner, known, certain)


def message_of(rule: ir.Assert, known: Known) -> str:
    parts = (part if isinstance(part, str) else evaluate(part, known) for part in rule.message)
    return "".join("not yet known" if part is UNKNOWN else str(part) for part in parts)
