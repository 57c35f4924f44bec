"""Repairs pointer kernels that are half-way from Triton's Python, so that the checker sees only the strict language.

Each repair warns, with edits that make the same change in the text. All edits refer to the original text, and can be
applied together. No repair touches a valid program. Outside a pointer kernel, a draft's syntax is an error.
"""

from dataclasses import replace

from tgc.dsl.pointers.drafts import bindings, branches, divisors, endings, headers, parameters
from tgc.dsl.pointers.drafts.context import Context
from tgc.grammar import Diagnostic, syntax

# Names are resolved afresh for each repair, since the earlier ones change what they mean.
_REPAIRS = (
    endings.add_semicolons,
    headers.mark_as_kernel,
    bindings.drop_let,
    branches.lift_out_of_if,
    bindings.add_mut,
    parameters.borrow_mutably,
    parameters.make_constant,
    endings.end_calls,
)


def repair(module: syntax.Module) -> tuple[syntax.Module, list[Diagnostic]]:
    diagnostics: list[Diagnostic] = []
    context = Context(module, diagnostics)
    items: list[syntax.Item] = []
    for item in module.items:
        divisors.flag_lost_divisors(item, context)
        if isinstance(item, syntax.Function) and headers.is_kernel(item, context):
            for step in _REPAIRS:
                item = step(item, context)
        items.append(headers.refuse_drafts(item, context))
    return replace(module, items=tuple(items)), diagnostics
