"""Runs the passes in order. A function reaches the later ones only if it and its callees have no type error.

Differentiation is loaded only for a program that asks for it, so that other checks start quickly.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from tgc.dsl import ir
from tgc.dsl.checker.errors.habits import with_division_hints
from tgc.dsl.checker.errors.items import too_complex
from tgc.dsl.checker.gradients import default_derive
from tgc.dsl.checker.modules import Find, Workspace
from tgc.dsl.checker.program import check_program
from tgc.dsl.checker.scope import Alias, Callee, Constant, Dimension, Element, Poison, Variable
from tgc.dsl.checker.shadowing import check_shadows
from tgc.dsl.core.dims import OversizedError
from tgc.dsl.core.types import USIZE, Tile, Type
from tgc.dsl.flatten import drop_helpers, flatten
from tgc.dsl.flatten.runs import lower_runs
from tgc.dsl.pointers.configurations import check_configurations
from tgc.dsl.safety import check_safety
from tgc.dsl.safety.proofs import record_proofs
from tgc.dsl.safety.widening import widen_sums
from tgc.grammar import Diagnostic, Source, Span, has_errors, syntax

CHECKS = [check_configurations, check_safety]
"""Each finds mistakes in the flat program."""
REWRITES = [drop_helpers, record_proofs, lower_runs, widen_sums]
"""Each takes a flat program that has no mistake, and gives another."""


class Mention(NamedTuple):
    """What a name stands for. A binding is its own `definition`. `type` is None for a function."""

    definition: Span
    type: Type | None


class Checked:
    """`program` is flat, and None if any of `diagnostics` is an error. They are in source order, root file first."""

    def __init__(
        self,
        program: ir.Program | None,
        diagnostics: list[Diagnostic],
        workspace: Workspace,
        flat: ir.Program | None = None,
    ) -> None:
        self.program = program
        self.diagnostics = diagnostics
        self._workspace, self._flat = workspace, flat

    @cached_property
    def mentions(self) -> dict[Span, Mention]:
        """For an editor: each name that was resolved or bound, by its span, in every file that was reached."""
        known = (
            (span, binding) for span, binding in self._workspace.mentions.items() if not isinstance(binding, Poison)
        )
        return {span: Mention(binding.origin, _type(binding)) for span, binding in known}

    def derivable(self) -> dict[str, ir.Function]:
        """The root file's functions that have `#[derive(Backward)]` or could, each as if it had."""
        root = next(iter(self._workspace.modules.values()))
        own = {
            callee.symbol
            for callee in root.functions()
            if not any(isinstance(p.type, syntax.TermFn) for p in callee.node.params)
        }
        functions = [each for each in self._flat.functions.values() if each.symbol in own] if self._flat else []
        marked = (replace(each, derive=each.derive or default_derive(each)) for each in functions)
        return {each.symbol.name: each for each in marked if each.derive}

    def derived_text(self, name: str) -> tuple[str | None, list[Diagnostic]]:
        """A file that holds one of `derivable` and its backward function, or None and the reason."""
        from tgc.dsl.autodiff import with_gradients
        from tgc.dsl.autodiff.bundle import standalone

        assert self._flat
        function = replace(self.derivable()[name], backward=None)
        _, refusals = with_gradients(self._flat, [function], self._workspace)
        return (None, refusals) if refusals else standalone(function, self._flat, self._workspace)


def check(source: Source, find: Find, derives: bool = True) -> Checked:
    """`find(importer, name)` gives the file for `use name::item`, and the same object each time for the same file.

    Unless it `derives`, no function gets its derived gradient, so the program serves only `derived_text`.
    """
    workspace = Workspace(find)
    try:
        return _check(source, workspace, derives)
    except OversizedError as error:
        refusal = too_complex(f"a dimension that is made from `{error.symbol.name}`", error.symbol.origin).diagnostic
        assert refusal is not None
        return Checked(None, [*workspace.diagnostics, refusal], workspace)


def _check(source: Source, workspace: Workspace, derives: bool) -> Checked:
    typed = check_program(workspace, source)
    program, refusals = flatten(typed)
    trees = [module.tree for module in workspace.modules.values()]
    found = with_division_hints(workspace.diagnostics, [comment for tree in trees for comment in tree.comments])
    found += [warning for tree in trees for warning in check_shadows(tree)]
    found += refusals
    found += [diagnostic for each in CHECKS for diagnostic in each(program)]
    if derives and not has_errors(found) and (derived := _to_derive(program, source)):
        from tgc.dsl.autodiff import with_gradients

        program, refusals = with_gradients(program, derived, workspace)
        found += refusals
    ordered = sorted(dict.fromkeys(found), key=lambda d: (d.span.source is not source, d.file, d.span.start))
    if has_errors(ordered):
        return Checked(None, ordered, workspace)
    flat = program
    for rewrite in REWRITES:
        program = rewrite(program)
    return Checked(program, ordered, workspace, flat)


def _to_derive(program: ir.Program, root: Source) -> list[ir.Function]:
    """An imported function needs no gradient of its own: each caller that has one derives it through the call."""
    marked = (each for each in program.functions.values() if each.derive and not each.caller)
    return [each for each in marked if each.exported or each.span.source is root]


def _type(binding: Variable | Constant | Dimension | Element | Alias | Callee) -> Type | None:
    match binding:
        case Variable() | Alias():
            return binding.type
        case Constant(value):
            return value.type
        case Dimension():
            return USIZE
        case Element(elem):
            return Tile(elem)
        case Callee():
            return None
