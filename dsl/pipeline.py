"""Runs the checks in order. A function reaches the later ones only if it and its callees have no type error."""

from functools import cached_property
from typing import NamedTuple

from tgc.dsl import ir
from tgc.dsl.checker.errors.habits import with_division_hints
from tgc.dsl.checker.errors.items import too_complex
from tgc.dsl.checker.modules import Find, Workspace
from tgc.dsl.checker.program import check_program
from tgc.dsl.checker.scope import Alias, Binding, Callee, Constant, Dimension, Element, Poison, Variable
from tgc.dsl.dims import OversizedError
from tgc.dsl.flatten import flatten, flatten_uncalled
from tgc.dsl.pointers.configurations import check_configurations
from tgc.dsl.safety import check_safety
from tgc.dsl.shadowing import check_shadows
from tgc.dsl.types import USIZE, Tile, Type
from tgc.dsl.widening import widen_sums
from tgc.grammar import Diagnostic, Source, Span, has_errors


class Mention(NamedTuple):
    """What a name stands for. A binding is its own `definition`. `type` is None for a function."""

    definition: Span
    type: Type | None


class Checked:
    """`program` is flat, and None if any of `diagnostics` is an error. They are in source order, root file first."""

    def __init__(
        self, program: ir.Program | None, diagnostics: list[Diagnostic], bindings: dict[Span, Binding]
    ) -> None:
        self.program = program
        self.diagnostics = diagnostics
        self._bindings = bindings

    @cached_property
    def mentions(self) -> dict[Span, Mention]:
        """For an editor: each name that was resolved or bound, by its span, in every file that was reached."""
        known = ((span, binding) for span, binding in self._bindings.items() if not isinstance(binding, Poison))
        return {span: Mention(binding.origin, _type(binding)) for span, binding in known}


def check(source: Source, find: Find) -> Checked:
    """`find(importer, name)` gives the file for `use name::item`, and the same object each time for the same file."""
    workspace = Workspace(find)
    try:
        return _check(source, workspace)
    except OversizedError as error:
        refusal = too_complex(f"a dimension that is made from `{error.symbol.name}`", error.symbol.origin).diagnostic
        assert refusal is not None
        return Checked(None, [*workspace.diagnostics, refusal], workspace.mentions)


def _check(source: Source, workspace: Workspace) -> Checked:
    typed = check_program(workspace, source)
    comments = [comment for module in workspace.modules.values() for comment in module.tree.comments]
    diagnostics = with_division_hints(workspace.diagnostics, comments)
    diagnostics += [warning for module in workspace.modules.values() for warning in check_shadows(module.tree)]
    program, refusals = flatten(typed)
    helpers, more = flatten_uncalled(typed)
    diagnostics += [*refusals, *more, *check_configurations(program), *check_safety(program, helpers)]
    ordered = sorted(dict.fromkeys(diagnostics), key=lambda d: (d.span.source is not source, d.file, d.span.start))
    return Checked(None if has_errors(ordered) else widen_sums(program), ordered, workspace.mentions)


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
