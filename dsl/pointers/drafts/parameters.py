"""The repairs that give a parameter the type that its uses demand."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tgc.dsl.checker.resolution import Scopes, plain_name, resolve
from tgc.dsl.pointers.drafts.context import Context, argument, arms, method_name, nodes_of, substitute, triton_name
from tgc.grammar import Edit, Label, Span
from tgc.grammar import syntax as s

# Where a `triton::` function takes a block's size, and a dtype. A method's receiver counts as its first argument.
_SIZE_POSITIONS = {
    "arange": (0, 1),
    "broadcast_to": range(1, 9),
    "full": (0,),
    "histogram": (1,),
    "make_block_ptr": (4,),
    "make_tensor_descriptor": (3,),
    "max_constancy": (1,),
    "max_contiguous": (1,),
    "multiple_of": (1,),
    "reshape": range(1, 9),
    "topk": (1,),
    "view": range(1, 9),
    "zeros": (0,),
}
_SIZE_KEYWORDS = {
    "arange": "end",
    "histogram": "num_bins",
    "make_block_ptr": "block_shape",
    "make_tensor_descriptor": "block_shape",
    "topk": "k",
}
_SIZE_FUNCTIONS = ("cdiv", "max", "min", "next_power_of_2")
_DTYPE_POSITIONS = {"cast": 1, "full": 2, "to": 1, "zeros": 1}

# These give the pointers, or a handle on the memory, of their first argument.
_KEEPS_POINTERS = frozenset(_SIZE_POSITIONS) | {"advance", "expand_dims", "permute", "ravel", "trans"}


def borrow_mutably(function: s.Function, context: Context) -> s.Function:
    """In a kernel with no `&mut` parameter, each `&` that is written through becomes `&mut`."""
    borrows = {param: borrow for param in function.params if (borrow := _borrow(param))}
    if any(borrow.mutable for borrow in borrows.values()):
        return function
    scopes = resolve(function)
    replacements = {}
    seen: set[s.Spanned] = set()
    for write, pointer in _writes(function, context):
        for param in _origins(pointer, _pointer_parts, scopes, seen):
            if borrow := borrows.get(param):
                message = f"`{param.name.text}` is written, but is borrowed with `&`"
                edit = Edit(Span(borrow.span.source, borrow.span.start, borrow.span.start + 1).after(), "mut ")
                labels = (Label(write.callee.span, "written here"),)
                context.warn("draft-borrow", message, borrow.span, "write `&mut`", edit, labels=labels)
                replacements[borrow] = replace(borrow, mutable=True)
    return substitute(function, replacements)


def make_constant(function: s.Function, context: Context) -> s.Function:
    """A `usize` parameter used as a block size, loop setting, condition, dtype or precision becomes a constant."""
    scopes = resolve(function)
    roles: dict[s.Param, dict[str, s.Expr]] = {}
    seen: dict[str, set[s.Spanned]] = {}
    for role, use in _uses(function):
        parts = {"block size": _size_parts, "loop setting": _size_parts, "condition": _condition_parts}.get(
            role, _choices
        )
        if use:
            for param in _origins(use, parts, scopes, seen.setdefault(role, set())):
                roles.setdefault(param, {})[role] = use
    replacements = {}
    for param in function.params:
        uses = roles.get(param, {})
        optional = uses.pop("option", None) is not None
        if "block size" in uses:
            uses.pop("loop setting", None)
        if param.const or param.mutable or plain_name(param.type) != "usize" or len(uses) != 1:
            continue
        [(role, use)] = uses.items()
        spelt, term = _constant_type(role, optional, param.type.span)
        name, labels = param.name.text, (Label(use.span, f"a {role}"),)
        edits = [Edit(param.name.span.before(), "const ")]
        if spelt != "usize":
            edits.append(Edit(param.type.span, spelt))
        message = f"`{name}` is used as a {role}, so it must be a constant"
        context.warn("draft-const", message, param.name.span, f"write `const {name}: {spelt}`", *edits, labels=labels)
        replacements[param] = replace(param, const=True, type=term)
    return substitute(function, replacements)


def _constant_type(role: str, optional: bool, span: Span) -> tuple[str, s.Term]:
    def named(text: str, inner: s.Term | None = None) -> s.Term:
        return s.TermName(span, (s.Name(span, text),), (s.GenericArg(span, None, inner),) if inner else None)

    if role == "precision":
        return "Option<&str>", named("Option", s.TermReference(span, False, named("str")))
    if role == "dtype" and optional:
        return "Option<dtype>", named("Option", named("dtype"))
    text = {"condition": "bool", "dtype": "dtype"}.get(role, "usize")
    return text, named(text)


def _borrow(param: s.Param) -> s.TermReference | None:
    return next((node for node in s.walk(param.type) if isinstance(node, s.TermReference)), None)


def _operands(call: s.Call) -> tuple[str, s.Call]:
    """The name of a `triton::` function or of a method, and the call with a method's receiver as first argument."""
    if isinstance(call.callee, s.Member):
        receiver = s.Argument(call.callee.span, None, call.callee.base)
        return method_name(call) or "", replace(call, args=(receiver, *call.args))
    return triton_name(call) or "", call


def _writes(function: s.Function, context: Context) -> Iterator[tuple[s.Call, s.Expr]]:
    for node in nodes_of(function):
        if not isinstance(node, s.Call):
            continue
        name, call = _operands(node)
        pointers = []
        if name in ("store", "store_tensor_descriptor", "scatter") or name.startswith("atomic_"):
            pointers = [argument(call, 0, "pointer", "desc")]
        elif isinstance(helper := context.items.get(plain_name(call.callee) or ""), s.Function):
            written = ((at, param) for at, param in enumerate(helper.params) if (ref := _borrow(param)) and ref.mutable)
            pointers = [argument(call, at, param.name.text) for at, param in written]
        yield from ((node, pointer) for pointer in pointers if pointer)


def _uses(function: s.Function) -> Iterator[tuple[str, s.Expr | None]]:
    """Each place that demands a constant, with the role that it plays there."""
    for node in nodes_of(function):
        match node:
            case s.If(condition=s.LetCondition(value=value)) | s.IsNone(operand=value):
                yield "option", value
            case s.If(condition=condition) if not isinstance(condition, s.LetCondition):
                yield "condition", condition
            case s.Call():
                name, call = _operands(node)
                if not name:
                    continue
                for position in _SIZE_POSITIONS.get(name, ()):
                    yield "block size", argument(call, position)
                yield "block size", argument(call, None, _SIZE_KEYWORDS.get(name, "shape"))
                yield "dtype", argument(call, _DTYPE_POSITIONS.get(name), "dtype", "out_dtype")
                yield "precision", argument(call, 3 if name == "dot" else None, "input_precision")
                yield "condition", argument(call, 0 if name == "where" else None, "allow_tf32", "descending", "reverse")
                yield "loop setting", argument(call, None, "num_stages")
                yield "loop setting", argument(call, None, "loop_unroll_factor")
                if name == "static_range":
                    yield from (("loop setting", given.value) for given in call.args)


def _origins(
    start: s.Expr, parts: Callable[[s.Spanned], Iterable[s.Spanned | None]], scopes: Scopes, seen: set[s.Spanned]
) -> Iterator[s.Param]:
    """The parameters, not yet `seen`, that a value comes from, through variables and through its `parts`."""
    pending: list[s.Spanned] = [start]
    while pending:
        node = pending.pop()
        binding = scopes.binding.get(node)
        if binding is None:
            pending += filter(None, parts(node))
        elif binding not in seen:
            seen.add(binding)
            pending += scopes.values.get(binding, ())
            if isinstance(binding, s.Param):
                yield binding


def _choices(node: s.Spanned) -> Iterable[s.Spanned | None]:
    return (
        [arm.tail for arm in arms(node)] if isinstance(node, s.If) else [node.tail] if isinstance(node, s.Block) else []
    )


def _size_parts(node: s.Spanned) -> Iterable[s.Spanned | None]:
    if isinstance(node, s.Call) and (triton_name(node) or plain_name(node.callee)) in _SIZE_FUNCTIONS:
        return [given.value for given in node.args]
    return s.children(node) if isinstance(node, s.Binary | s.Tuple | s.Array) else _choices(node)


def _condition_parts(node: s.Spanned) -> Iterable[s.Spanned | None]:
    match node:
        case s.Unary(op="!" | "not") | s.Binary(op="&&" | "||"):
            return s.children(node)
        case s.Binary(op="&" | "|") if not any(isinstance(side, s.IntLiteral) for side in (node.left, node.right)):
            return s.children(node)
    return _choices(node)


def _pointer_parts(node: s.Spanned) -> Iterable[s.Spanned | None]:
    match node:
        case s.Binary(op="+" | "-") | s.Unary(op="&" | "&mut"):
            return s.children(node)
        case s.Index() if all(isinstance(index, s.FullSlice | s.NoneLiteral) for index in node.indices):
            return [node.base]
        case s.Call():
            name, call = _operands(node)
            if name == "where":
                return [argument(call, 1, "x"), argument(call, 2, "y")]
            return [argument(call, 0, "base", "input")] if name in _KEEPS_POINTERS else []
    return _choices(node)
