"""From the checker's IR to the form that Note [Flat form] describes.

Assumes a program with no error. The result is flat and means the same, but lacks each function that has a diagnostic,
and its callers.
"""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.flatten.closures import erase_closures
from tgc.dsl.flatten.limits import nests_too_deeply, oversized, too_deeply_nested
from tgc.dsl.flatten.normalise import normalise
from tgc.grammar.diagnostics import Diagnostic


def flatten(program: ir.Program) -> tuple[ir.Program, list[Diagnostic]]:
    """A device helper that is inlined nowhere stays, so that it can still be checked."""
    program, refusals = erase_closures(program)
    if refusals := refusals or oversized(program):
        return replace(program, functions={}), refusals
    flat: dict[Symbol, ir.Function] = {}
    diagnostics: list[Diagnostic] = []
    refused: set[Symbol] = set()
    for function in _roots(program):
        earlier = len(diagnostics)
        try:
            normal = normalise(program, function, diagnostics)
            too_deep = nests_too_deeply(normal.body)
        except RecursionError:
            too_deep = True
        if too_deep:
            diagnostics.append(too_deeply_nested(function))
        if len(diagnostics) > earlier or (refused and any(c.callee in refused for c in ir.find(normal.body, ir.Call))):
            refused.add(function.symbol)
        else:
            flat[function.symbol] = normal
    # A helper that is inlined twice shows its mistake twice.
    firsts = {(found.code, found.span): found for found in reversed(diagnostics)}
    return replace(program, functions=flat), list(firsts.values())[::-1]


def drop_helpers(program: ir.Program) -> ir.Program:
    kept = {symbol: each for symbol, each in program.functions.items() if each.placement is not ir.Placement.DEVICE}
    return replace(program, functions=kept)


def _roots(program: ir.Program) -> list[ir.Function]:
    functions = list(program.functions.values())
    gradients = {function.backward.callee for function in functions if function.backward}
    called = {call.callee for call in ir.find([function.body for function in functions], ir.Call)}
    kept = [f for f in functions if f.placement not in ir.INLINED or f.exported or f.symbol in gradients]
    return kept + [f for f in functions if f.placement is ir.Placement.DEVICE and f.symbol not in called]
