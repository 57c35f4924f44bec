"""`#[derive(Backward)]`: reverse-mode differentiation of flat code that has passed the safety checks.

Its only output is tg source: the function again, under `#[backward]`, and its backward function. That source is checked
as an author's is, and joins the program as the function's `training` form, which serves the calls that need a gradient.
"""

from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.autodiff import calls, source
from tgc.dsl.autodiff.errors import NoDerivative
from tgc.dsl.autodiff.functions import derive
from tgc.dsl.autodiff.printing import Line
from tgc.dsl.checker.modules import Workspace
from tgc.dsl.checker.program import check_apart
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.flatten.normalise import normalise
from tgc.dsl.safety import check_safety
from tgc.grammar import Diagnostic, Source


def with_gradients(
    program: ir.Program, marked: list[ir.Function], workspace: Workspace
) -> tuple[ir.Program, list[Diagnostic]]:
    functions, errors = dict(program.functions), dict[object, Diagnostic]()
    for function in marked:
        assert function.derive
        try:
            *backward, forward = _derived(function, program, workspace)
        except NoDerivative as error:
            found = error.diagnostic(function.derive.span)
            errors.setdefault(found.span, found)
            continue
        functions |= {each.symbol: each for each in (*backward, forward)}
        functions[function.symbol] = replace(function, training=forward.symbol)
    return replace(program, functions=functions), list(errors.values())


def _derived(function: ir.Function, program: ir.Program, workspace: Workspace) -> list[ir.Function]:
    """Those of the backward pass, each after its callees, and last the forward one."""
    pair, name = derive(function, program, may_share=True), f"{function.symbol.name}_training"
    called = dict.fromkeys([function.symbol, *source.callees(pair)])
    names = {symbol: f"{symbol.name}_{at}" for at, symbol in enumerate(called)}
    writer = source.Writer(function, pair, program, name, names, ())
    lines = [writer.attribute(), *writer.forward(), *writer.backward()]
    text = Source(f"{function.span.source.name} (derived)", "\n".join(line.text for line in lines))
    known = {names[callee.symbol]: callee for callee in workspace.homes if callee.symbol in names}
    typed, mistakes = check_apart(text, known, workspace)
    forward = next((each for each in typed.values() if each.backward), None)
    flat: dict[Symbol, ir.Function] = {}
    if forward and forward.backward and not any(each.severity == "error" for each in mistakes):
        whole = replace(program, functions=program.functions | typed)
        entry = typed[forward.backward.callee]
        inner = (call.callee for call in ir.find(entry, ir.Call) if call.callee in typed)
        own = dict.fromkeys([*inner, entry.symbol, forward.symbol] if pair.heights else [entry.symbol, forward.symbol])
        flat = {symbol: normalise(whole, typed[symbol], mistakes) for symbol in own}
        reached = {each.symbol: each for each in calls.reached(list(called), program)}
        mistakes += check_safety(replace(program, functions=reached | flat))
    for mistake in mistakes:
        if mistake.severity == "error":
            origin = lines[mistake.line - 1].origin if mistake.span.source is text else mistake.span
            raise NoDerivative(f"this code, since what it would be breaks a rule: {mistake.message}", origin)
    *backward, forward = (_traced(each, text, lines) for each in flat.values())
    assert forward.backward
    params = {old.symbol: new.symbol for old, new in zip(function.params, forward.params, strict=True)}
    shares = tuple((params[own], params[first]) for own, first in pair.shares.items())
    return [*backward, replace(forward, exported=False, backward=replace(forward.backward, shares=shares))]


def _traced(function: ir.Function, text: Source, lines: list[Line]) -> ir.Function:
    """With each node at the place in the author's source that it came from."""

    def rule(node: ir.Node) -> ir.Node:
        return replace(node, span=lines[node.span.line - 1].origin) if node.span.source is text else node

    return ir.rewrite(function, rule)
