"""Decides which functions are pointer kernels, marks them as such, and refuses a draft's syntax elsewhere."""

from dataclasses import replace

from tgc.dsl.pointers.drafts.context import Context, line_break, nodes_of, substitute, triton_name
from tgc.grammar import Diagnostic, Edit
from tgc.grammar import syntax as s
from tgc.grammar.parser.errors import missing_semicolon


def is_kernel(function: s.Function, context: Context) -> bool:
    if function.body is None:
        return False
    if any(attribute.name.text == "jit" for attribute in function.attributes):
        return True
    return (
        function.result is None
        and any(triton_name(node) == "program_id" for node in nodes_of(function))
        and function.name.text not in context.mentioned
    )


def mark_as_kernel(function: s.Function, context: Context) -> s.Function:
    """`@jit fn`, or a bare `fn`, becomes `#[jit] pub fn`."""
    written = next((attribute for attribute in function.attributes if attribute.name.text == "jit"), None)
    if written and not written.decorator:
        return function
    advice = "write `#[jit] pub fn`"
    publish = [] if function.public else [Edit(function.keyword.before(), "pub ")]
    if written:
        edit = Edit(written.span, "#[jit]")
        context.warn("draft-jit", f"`{written.span.text}` is Python's spelling", written.span, advice, edit, *publish)
        function = substitute(function, {written: replace(written, decorator=False)})
        return replace(function, public=True)
    start = function.span.before()
    message = f"`{function.name.text}` uses `triton::program_id`, but is not marked as a kernel"
    edit = Edit(start, "#[jit]" + line_break(start))
    context.warn("draft-jit", message, function.name.span, advice, edit, *publish)
    return replace(function, public=True, attributes=(s.Attribute(start, s.Name(start, "jit")), *function.attributes))


def refuse_drafts(item: s.Item, context: Context) -> s.Item:
    """Reports the draft syntax that no repair has removed, and leaves none in the tree."""
    if isinstance(item, s.Function) and item.missing_semicolons:
        context.diagnostics.extend(map(missing_semicolon, item.missing_semicolons))
        item = replace(item, missing_semicolons=())
    replacements: dict[s.Spanned, s.Spanned] = {}
    for node in nodes_of(item):
        if isinstance(node, s.DraftLetAssign):
            name = node.name.text
            advice = f"declare it with `let mut {name}`, and write `{name} {node.op}= ..`"
            message = f"`let` makes a new variable, so it cannot take `{node.op}=`"
            context.diagnostics.append(Diagnostic("error", "syntax", message, node.span, help=advice))
            replacements[node] = s.ErrorStatement(node.span, ())
        attributes: tuple[s.Attribute, ...] = getattr(node, "attributes", ())
        for decorator in (attribute for attribute in attributes if attribute.decorator):
            message, advice = f"`{decorator.span.text}` is a Python decorator", f"write `#[{decorator.name.text}]`"
            context.diagnostics.append(Diagnostic("error", "python-syntax", message, decorator.span, help=advice))
            kept = tuple(attribute for attribute in attributes if not attribute.decorator)
            replacements[node] = replace(node, attributes=kept)  # type: ignore[call-arg]
    return substitute(item, replacements)
