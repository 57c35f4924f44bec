"""From the checker's IR to the form that Note [Flat form] describes.

Assumes a program with no error. The result is flat and means the same, but lacks each function that has a diagnostic,
and its callers.
"""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.flatten.limits import nests_too_deeply, oversized, too_deeply_nested
from tgc.dsl.flatten.lowering import INLINED, lower_function
from tgc.dsl.flatten.validate import validate
from tgc.dsl.ir.walk import find
from tgc.dsl.symbols import Symbol
from tgc.grammar.diagnostics import Diagnostic

__all__ = ["flatten", "flatten_uncalled", "validate"]


def flatten(program: ir.Program) -> tuple[ir.Program, list[Diagnostic]]:
    functions = program.functions.values()
    gradients = {function.backward.callee for function in functions if function.backward}
    kept = [f for f in functions if f.placement not in INLINED or f.exported or f.symbol in gradients]
    flat, diagnostics = _lower_all(program, kept)
    return replace(program, functions={function.symbol: function for function in flat}), diagnostics


def flatten_uncalled(program: ir.Program) -> tuple[list[ir.Function], list[Diagnostic]]:
    """The device helpers that `flatten` inlines nowhere, each on its own, so that they can still be checked."""
    functions = program.functions.values()
    called = {call.callee for function in functions for call in find(function.body, ir.Call)}
    return _lower_all(program, [f for f in functions if f.placement is ir.Placement.DEVICE and f.symbol not in called])


def _lower_all(program: ir.Program, functions: list[ir.Function]) -> tuple[list[ir.Function], list[Diagnostic]]:
    if refusals := oversized(program):
        return [], refusals
    flat: list[ir.Function] = []
    diagnostics: list[Diagnostic] = []
    refused: set[Symbol] = set()
    for function in functions:
        earlier = len(diagnostics)
        try:
            lowered = lower_function(program, function, diagnostics)
            too_deep = nests_too_deeply(lowered.body)
        except RecursionError:
            too_deep = True
        if too_deep:
            diagnostics.append(too_deeply_nested(function))
        if len(diagnostics) > earlier or (refused and any(c.callee in refused for c in find(lowered.body, ir.Call))):
            refused.add(function.symbol)
        else:
            flat.append(lowered)
    # A helper that is inlined twice shows its mistake twice.
    return flat, list({(found.code, found.span): found for found in reversed(diagnostics)}.values())[::-1]
