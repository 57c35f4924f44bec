"""Items, imports, signatures and attributes."""

from collections.abc import Sequence

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected, counted, listing, mark, reject
from tgc.dsl.checker.errors.names import suggestion
from tgc.dsl.checker.scope import PlacementReason
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor, Type
from tgc.grammar import Diagnostic, Label, Span, syntax
from tgc.grammar.diagnostics import Severity

_HOMES = {
    "autotune": "a `par for`, or a `#[jit]` function",
    "any_tile_size": "a loop over tiles",
    "autocast": "a `pub` host function",
    "backward": "a host function",
    "broadcast": "a parameter",
    **dict.fromkeys(("grid", "heuristics", "prune", "zeroed"), "a `#[jit]` function"),
}


def defined_twice(name: syntax.Name, first: Span) -> Rejected:
    return reject(Code.DUPLICATE_NAME, f"`{name.text}` is defined twice", name.span, "", mark(first, "first here"))


def reserved_name(name: syntax.Name) -> Rejected:
    return reject(Code.DUPLICATE_NAME, f"`{name.text}` is the name of a built-in type", name.span)


def missing_file(name: syntax.Name) -> Rejected:
    help = f"`use {name.text}::..` reads `{name.text}.tg`, beside this file"
    return reject(Code.UNRESOLVED_IMPORT, f"cannot find the module `{name.text}`", name.span, help=help)


def hidden_by_library(file: syntax.Name, name: syntax.Name, *, is_in_library: bool) -> Diagnostic:
    severity: Severity = "warning" if is_in_library else "error"
    message = f"`ops` is the library, so this is not the `{name.text}` of the `ops.tg` beside this file"
    help = "to use that file, give it another name"
    return Diagnostic(severity, Code.UNRESOLVED_IMPORT.value, message, file.span, help=help)


def private(name: syntax.Name, declared: Span) -> Rejected:
    message = f"`{name.text}` is private"
    return reject(Code.UNRESOLVED_IMPORT, message, name.span, "", mark(declared, "defined here"), help="mark it `pub`")


def import_cycle(name: syntax.Name, importer: str) -> Rejected:
    help = "move what they share into a third file"
    return reject(Code.CYCLE, f"an import cycle: `{name.text}` leads back to `{importer}`", name.span, help=help)


def cyclic_item(name: syntax.Name) -> Rejected:
    return reject(Code.CYCLE, f"`{name.text}` is defined in terms of itself", name.span)


def too_complex(what: str, span: Span) -> Rejected:
    message = f"{what} is too large to check"
    return reject(Code.TOO_COMPLEX, message, span, help="split it up; the language page lists the limits")


def malformed_type(name: str, example: str, span: Span) -> Rejected:
    return reject(Code.BAD_TYPE, f"`{name}` does not take these arguments", span, help=f"write it as `{example}`")


def misplaced_type(type: Type, span: Span, where: str) -> Rejected:
    help = "a function returns owned tensors: drop the `&`" if isinstance(type, Tensor) and "result" in where else None
    return reject(Code.BAD_TYPE, f"`{type}` cannot stand {where}", span, help=help)


def unused_pack(pack: Symbol) -> Rejected:
    help = f"put `..{pack.name}` in the shape of a tensor that is neither optional nor `#[broadcast]`"
    return reject(Code.CANNOT_INFER, f"no parameter determines the pack `{pack.name}`", pack.origin, help=help)


def not_constant(what: str, span: Span) -> Rejected:
    help = "build it from literals, `const` items and `const` generics or parameters, with operators and builtins"
    return reject(Code.NOT_CONSTANT, f"{what} must be known at compile time", span, "this is not", help=help)


def complex_default(span: Span) -> Rejected:
    help = (
        "a default is made of literals, generics and earlier scalars, with operators and builtins; or take an `Option`"
    )
    return reject(Code.NOT_CONSTANT, "this cannot stand in a default", span, help=help)


def special_name(name: syntax.Name) -> Rejected:
    message = f"a Python module cannot export `{name.text}`"
    return reject(Code.BAD_ITEM, message, name.span, help="Python keeps names of the form `__name__` for itself")


def no_body(name: syntax.Name) -> Rejected:
    message = f"`{name.text}` has no body"
    return reject(Code.BAD_ITEM, message, name.span, help='only an `extern "torch" fn` ends in `;`')


def bad_extern(span: Span, problem: str) -> Rejected:
    return reject(Code.BAD_ITEM, problem, span)


def not_exported(name: syntax.Name, param: ir.Param, *, owned: bool) -> Diagnostic:
    label = Label(param.span, f"Python cannot give a `{param.type}`")
    help = (
        "borrow the tensor, with `&` or `&mut`"
        if owned
        else "Python gives tensors, scalars, dtypes, strings and options of them"
    )
    message = f"`{name.text}` is not exported to Python"
    return Diagnostic("warning", Code.NOT_EXPORTED.value, message, name.span, "", (label,), help)


def helper_not_exported(name: syntax.Name, reason: PlacementReason) -> Diagnostic:
    message = f"`{name.text}` is a device helper, so it is not exported to Python"
    label = Label(reason.span, "this stands outside a `par for`")
    help = "to make it a kernel, write its outer loop as `par for`"
    return Diagnostic("warning", Code.NOT_EXPORTED.value, message, name.span, "", (label,), help)


def unknown_attribute(name: syntax.Name, allowed: Sequence[str], owner: str) -> Rejected:
    home = _HOMES.get(name.text)
    help = f"it belongs on {home}" if home else suggestion(name.text, [*allowed, "jit"])
    return reject(Code.BAD_ATTRIBUTE, f"`#[{name.text}]` does not apply to {owner}", name.span, help=help)


def bad_attribute(span: Span, problem: str) -> Rejected:
    return reject(Code.BAD_ATTRIBUTE, problem, span)


def unknown_policy(span: Span) -> Rejected:
    help = "`lower` converts to autocast's own type, `f32` to f32, and `promote` to the widest among the arguments"
    return reject(Code.BAD_ATTRIBUTE, "`#[autocast]` needs a policy: `lower`, `f32` or `promote`", span, help=help)


def nothing_to_autocast(policy: Span, targets: Sequence[str]) -> Rejected:
    help = f"it converts each tensor that is borrowed with `&` and whose element type admits {listing(targets)}"
    return reject(Code.BAD_ATTRIBUTE, f"the policy `{policy.text}` has no parameter to convert", policy, help=help)


def autocast_of_written(policy: Span, written: Symbol, elem: str) -> Rejected:
    message = f"the policy `{policy.text}` changes `{elem}`, but `{written.name}` cannot be converted"
    help = f"give `{written.name}` an element type of its own"
    return reject(Code.BAD_ATTRIBUTE, message, policy, "", mark(written.origin, "a copy would be written"), help=help)


def bad_backward(span: Span, problem: str) -> Rejected:
    return reject(Code.BAD_BACKWARD, problem, span)


def backward_parameter(param: Symbol, forward: Symbol, offered: Sequence[str], attribute: Span) -> Rejected:
    help = suggestion(param.name, offered) or f"it may take {listing(offered)}"
    message = f"`{forward.name}` has no `{param.name}` to give its backward function"
    return reject(Code.BAD_BACKWARD, message, param.origin, "", mark(attribute, "named here"), help=help)


def ambiguous_backward_parameter(param: Symbol, namesake: Symbol) -> Rejected:
    other = "the gradient of a result" if param.name.startswith("grad_") else "a result"
    message = f"`{param.name}` could be a parameter of the forward function, or {other}"
    help = "rename the forward function's parameter"
    return reject(Code.BAD_BACKWARD, message, param.origin, "", mark(namesake.origin, "the parameter"), help=help)


def nested_backward_parameter(param: Symbol) -> Rejected:
    message = f"`{param.name}` is a tuple, which cannot be saved for a backward function"
    return reject(Code.BAD_BACKWARD, message, param.origin, help="return its items as results of their own")


def gradient_count(callee: Symbol, found: int, wrt: Sequence[str], span: Span, declared: Span) -> Rejected:
    message = f"`{callee.name}` returns {counted(found, 'value')}, but must return the gradients of {listing(wrt)}"
    note = mark(declared, "its result")
    return reject(Code.BAD_BACKWARD, message, span, "", note, help="`wrt = [..]` chooses the parameters")


def gradient_type(param: ir.Param, wanted: Type, found: Type, span: Span, declared: Span) -> Rejected:
    message = f"the gradient of `{param.symbol.name}` must be a `{wanted}`, found `{found}`"
    note = mark(param.span, "the parameter")
    return reject(Code.BAD_BACKWARD, message, span, "", note, mark(declared, "the gradients"))


def needs_grad_of_other(span: Span) -> Rejected:
    return reject(Code.BAD_BACKWARD, "`needs_grad` takes a tensor parameter of the backward function", span)


def needs_grad_of_derived(span: Span, question: Span) -> Rejected:
    message = "`needs_grad` is asked of a tensor that is not an argument of the forward function"
    help = "a view, a copy or a result has no answer: ask about the argument itself, and pass the `bool` on"
    return reject(Code.BAD_BACKWARD, message, span, "", mark(question, "asked here"), help=help)
