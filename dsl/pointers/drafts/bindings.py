"""The repairs for variables that are updated as in Python."""

from dataclasses import replace

from tgc.dsl.checker.resolution import resolve
from tgc.dsl.pointers.drafts.context import Context, nodes_of, substitute
from tgc.grammar import Edit, Label, Span
from tgc.grammar import syntax as s


def drop_let(function: s.Function, context: Context) -> s.Function:
    """`let x += e` becomes `x += e`."""
    replacements = {}
    for node in nodes_of(function):
        if isinstance(node, s.DraftLetAssign):
            keyword = Span(node.span.source, node.span.start, node.span.start + len("let"))
            gap = keyword.after().to(node.name.span.before())
            edit = Edit(keyword.to(gap) if gap.text.isspace() else keyword, "")
            message = f"`{node.op}=` updates `{node.name.text}`, so it takes no `let`"
            context.warn("draft-let-assign", message, keyword, "remove `let`", edit)
            replacements[node] = s.Assign(node.span, s.Path(node.name.span, (node.name,)), node.op, node.value)
    return substitute(function, replacements)


def add_mut(function: s.Function, context: Context) -> s.Function:
    """A `let` or a parameter that is assigned to becomes `mut`."""
    scopes = resolve(function)
    replacements = {}
    for binding, targets in scopes.assignments.items():
        is_variable = isinstance(binding, s.NamePattern) and binding in scopes.initialised
        is_parameter = isinstance(binding, s.Param) and not binding.const
        if isinstance(binding, s.NamePattern | s.Param) and (is_variable or is_parameter) and not binding.mutable:
            name = binding.name
            message, advice = f"`{name.text}` is assigned to, but is not `mut`", f"write `mut {name.text}`"
            labels = (Label(targets[0].span, "assigned here"),)
            context.warn("draft-mut", message, name.span, advice, Edit(name.span.before(), "mut "), labels=labels)
            replacements[binding] = replace(binding, mutable=True)
    return substitute(function, replacements)
