"""Names that are unknown, or of the wrong kind."""

from collections.abc import Sequence
from difflib import get_close_matches

from tgc.dsl import ir
from tgc.dsl.checker.errors import Code, Rejected, mark, quoted, reject
from tgc.dsl.checker.errors.habits import MODULES, SPELLINGS
from tgc.dsl.checker.scope import Alias, Binding, Callee, Constant, Dimension, Element, Poison, Variable
from tgc.dsl.core.builtins import ELEMENTWISE
from tgc.dsl.core.types import Option, Tensor, Tile, Type
from tgc.grammar import Span, syntax

_CANDIDATES = 200


def suggestion(name: str, known: Sequence[str]) -> str | None:
    similar = [other for other in known if other.lower() == name.lower() or sorted(other) == sorted(name)]
    similar = similar or get_close_matches(name, [*known[:_CANDIDATES], *known[-_CANDIDATES:]], 1, 0.7)
    return f"did you mean `{similar[0]}`?" if similar and similar[0] != name else None


def unknown_name(name: syntax.Name, kind: str, known: Sequence[str]) -> Rejected:
    help = SPELLINGS.get(name.text) or suggestion(name.text, known)
    if kind == "variable":
        help = suggestion(name.text, known) or f"a new variable starts with `let`: write `let {name.text} = ..`"
    if kind in ("dimension", "type") and len(name.text) <= 2 and name.text.isupper():
        help = f"declare it among the generics: `fn f<{name.text}{': Float' if kind == 'type' else ''}>(..)`"
    return reject(Code.UNKNOWN_NAME, f"cannot find the {kind} `{name.text}`", name.span, "not found here", help=help)


def unknown_member(name: syntax.Name, owner: Type, known: Sequence[str]) -> Rejected:
    text = name.text
    help = SPELLINGS.get(text) or suggestion(text, known)
    if text in known:
        help = f"it is a method: write `.{text}(..)`"
    elif isinstance(owner, Option):
        help = "take the value out with `if let Some(x) = x { .. }`"
    elif isinstance(owner, Tile) and text in ELEMENTWISE:
        help = f"write `{text}({', '.join(ELEMENTWISE[text].params)})`"
    elif isinstance(owner, Tensor) and text in (*ELEMENTWISE, "sum"):
        help = "it applies to tiles: index the tensor inside a `par for`"
    return reject(Code.UNKNOWN_NAME, f"`{owner}` has no member `{text}`", name.span, help=help)


def unknown_suffix(suffix: str, span: Span) -> Rejected:
    return reject(Code.UNKNOWN_NAME, f"`{suffix}` is not a type that this literal can have", span)


def is_foreign_module(path: syntax.Path) -> bool:
    return path.segments[0].text in MODULES


def is_foreign(path: syntax.Path) -> bool:
    return len(path.segments) > 1 and is_foreign_module(path)


def foreign_path(path: syntax.Path, span: Span) -> Rejected:
    name = path.segments[-1].text
    help = SPELLINGS.get(name)
    if name in (*ELEMENTWISE, "dot", "zeros", "full", "empty", "empty_like", "zeros_like"):
        help = f"write `{name}(..)`, with no prefix"
    if path.segments[0].text in ("tl", "triton"):
        help = f"{help}; or" if help else "to use Triton's own operations,"
        help += f" mark the function `#[jit]` and write `triton::{name}`"
    return reject(Code.TRITON_SPELLING, f"`{quoted(span, name)}` does not exist in tile code", span, help=help)


def foreign_in_kernel(name: syntax.Name, span: Span, offered: Sequence[str]) -> Rejected:
    help = f"write `triton::{name.text}`" if name.text in offered else "Triton's names follow `triton::`"
    return reject(Code.TRITON_SPELLING, f"`{quoted(span, name.text)}` is Python's spelling", span, help=help)


def wrong_kind(span: Span, wanted: str, binding: Binding | None = None) -> Rejected:
    if binding is None or isinstance(binding, Poison):
        return reject(Code.WRONG_KIND, f"expected {wanted}", span)
    help = None
    if isinstance(binding, Dimension) and "type" in wanted:
        help = f"a generic with no bound is a dimension: write `{span.text}: Float` for an element type"
    elif isinstance(binding, Variable) and wanted == "a dimension":
        help = "a dimension is a generic, a `usize` parameter or an immutable `let` of the host"
    message = f"expected {wanted}, but `{span.text}` is {_kind(binding)}"
    return reject(Code.WRONG_KIND, message, span, "", mark(binding.origin, "defined here"), help=help)


def _kind(binding: Variable | Constant | Dimension | Element | Alias | Callee) -> str:
    if isinstance(binding, Variable):
        return f"a variable of type `{binding.type}`"
    return {Constant: "a constant", Dimension: "a dimension", Callee: "a function"}.get(type(binding), "a type")


def wrong_place(what: str, span: Span, place: str) -> Rejected:
    return reject(Code.WRONG_PLACE, f"`{what}` cannot stand here", span, help=f"it belongs in {place}")


def launch_with_grid(kernel: syntax.Name, span: Span) -> Rejected:
    help = f"give the kernel an attribute such as `#[grid(cdiv(n, BLOCK))]`, and call it as `{kernel.text}(..)`"
    return reject(Code.TRITON_SPELLING, "only Python launches a kernel as `kernel[grid](..)`", span, help=help)


def not_callable(value: ir.Expr) -> Rejected:
    return reject(Code.WRONG_KIND, f"a value of type `{value.type}` cannot be called", value.span)
