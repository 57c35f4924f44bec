"""Closures: their types, where they are made, named and passed, and calls of them. See Note [Closures].

No rule of an expression gives a closure, so none can be returned, stored or chosen. Only the functions here do.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import control, ownership, patterns, sizes, statements
from tgc.dsl.checker.context import Context, plain
from tgc.dsl.checker.errors import Rejected, items, quoted
from tgc.dsl.checker.errors import closures as errors
from tgc.dsl.checker.errors.softmax import not_a_value
from tgc.dsl.checker.names import path, resolve
from tgc.dsl.checker.resolution import free_names, plain_name
from tgc.dsl.checker.scope import Callee, PlacementReason, Signature, Variable
from tgc.dsl.checker.structure import borrowed, borrows, erased, is_scalar, parts, rigid_part, symbols_in
from tgc.dsl.core.builtins import ATOMICS, ELEMENTWISE
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import UNIT, Axis, Borrow, Fn, Index, Plain, Softmax, Tile, Tuple, Type, with_axes
from tgc.dsl.ir import analysis
from tgc.dsl.ir.effects import UNGUARDABLE
from tgc.grammar import Label, Span, syntax

OPEN = Plain.INVALID
"""In the type that a closure should have, a part that the closure itself decides."""


def parameter_type(cx: Context, param: syntax.Param, term: syntax.TermFn) -> Fn:
    if param.mutable:
        raise errors.mutable(param.name.span)
    if cx.usage.pointers:
        raise errors.in_pointer_kernel(term.span)
    if term.trait.text != "Fn":
        raise errors.other_trait(term.trait)
    if term.result is None:
        raise errors.no_result(term.span)
    return Fn(tuple(_scalar_type(cx, param) for param in term.params), _result_type(cx, term.result))


def _scalar_type(cx: Context, term: syntax.Term) -> Type:
    type = cx.type_of(term)
    if not is_scalar(type) and not isinstance(type, Index):
        raise errors.not_scalar(type, term.span)
    return type


def _result_type(cx: Context, term: syntax.Term) -> Type:
    if not isinstance(term, syntax.TermTuple):
        return _scalar_type(cx, term)
    if not term.items:
        raise errors.no_result(term.span)
    return Tuple(tuple(_result_type(cx, item) for item in term.items))


def require_plain_skeleton(node: syntax.Function, signature: Signature) -> None:
    """Each attribute of a function concerns its calls from Python, which has no closure to give."""
    for param in signature.params:
        if isinstance(param.type, Fn) and node.extern:
            raise errors.not_for_skeleton("be `extern`", node.extern.span, param)
        if isinstance(param.type, Fn) and node.attributes:
            first = node.attributes[0]
            raise errors.not_for_skeleton(f"have `#[{first.name.text}]`", first.span, param)


def note_rigidity(cx: Context, body: Sequence[ir.Stmt]) -> None:
    if not cx.usage.rigid and (part := rigid_part(body)):
        cx.usage.rigid = PlacementReason(UNGUARDABLE.get(type(part), f"`{quoted(part.span)}`"), part.span)


# Where a closure may stand


def variable(cx: Context, node: syntax.Expr | None) -> Variable | None:
    """The variable that `node` names, if that holds a closure."""
    binding = cx.scopes.local(node.segments[0].text) if isinstance(node, syntax.Path) else None
    return binding if isinstance(binding, Variable) and isinstance(binding.type, Fn) else None


def is_closure(cx: Context, node: syntax.Expr | None) -> bool:
    return isinstance(node, syntax.Closure) or variable(cx, node) is not None


def is_given_by(cx: Context, node: syntax.Expr | None) -> bool:
    """Whether `node` is a closure, or would choose one or a function."""
    match node:
        case syntax.If(then=then, otherwise=otherwise):
            return is_given_by(cx, then) or is_given_by(cx, otherwise)
        case syntax.Block(statements=(), tail=tail):
            return is_given_by(cx, tail) or isinstance(cx.scopes.lookup(plain_name(tail) or ""), Callee)
    return is_closure(cx, node)


def as_value(cx: Context, node: syntax.Expr) -> Rejected:
    """A function that means to return a closure has had its error, for the type of its result."""
    return Rejected() if cx.result is None and cx.failures else errors.as_value(node.span)


def refuse_move(cx: Context, args: Sequence[syntax.Argument]) -> None:
    """Rust's `move |a, b| ..` parses as two arguments, so their number is not the mistake to report."""
    for arg in args:
        match arg.value:
            case syntax.Binary(op="|", left=syntax.Path(segments=(syntax.Name(text="move") as name,))):
                resolve(cx, name, "value")


def let(cx: Context, node: syntax.Let) -> None:
    """`let f = |x: f32| ..;`, or another name for a closure."""
    pattern = node.pattern
    try:
        if node.type or node.value is None or not isinstance(pattern, syntax.NamePattern):
            raise errors.misplaced_type(node.type.span) if node.type else errors.as_value(node.span)
        if pattern.mutable:
            raise errors.mutable(pattern.span)
        if isinstance(node.value, syntax.Path):
            value = path(cx, node.value, None)
        else:
            assert isinstance(node.value, syntax.Closure)
            value = _closure(cx, node.value, Fn((OPEN,) * len(node.value.params), OPEN), pattern.name.text)
    except Rejected:
        patterns.poison(cx, pattern)
        raise
    symbol = cx.declare(pattern.name, value.type).symbol
    ownership.hold(cx, symbol, value, value.type)
    cx.emit(ir.Let(symbol, value, span=pattern.span))


def argument(cx: Context, node: syntax.Expr, wanted: Fn, name: str, because: Label | None = None) -> ir.Expr:
    """The closure that `node` is, or that calls the function it names. The caller still has to `require` its type."""
    if isinstance(node, syntax.Unary) and node.op == "&":
        node = node.operand
    if isinstance(node, syntax.Closure):
        return _closure(cx, node, wanted, name, because)
    if isinstance(node, syntax.Path) and len(node.segments) == 1:
        text = node.segments[0].text
        if variable(cx, node):
            return path(cx, node, None)
        item = cx.scopes.items.lookup(text)
        if not cx.scopes.local(text) and (isinstance(item, Callee) or (item is None and text in ELEMENTWISE)):
            return _calling(cx, node, wanted, because)
    raise errors.not_a_closure(wanted, cx.infer(node).span, because)


def default(cx: Context, node: syntax.Expr, wanted: Fn, name: str, because: Label) -> ir.Expr:
    """Like any default, it uses no tensor."""
    value = require(cx, argument(cx, node, wanted, name, because), wanted, because)
    for held in value.args if isinstance(value, ir.Closure) else ():
        if borrows(held.type) and not isinstance(held.type, Fn):
            raise items.complex_default(held.span)
    return value


def require(cx: Context, value: ir.Expr, wanted: Fn, because: Label | None) -> ir.Expr:
    found = value.type
    assert isinstance(found, Fn)
    if len(found.params) != len(wanted.params):
        raise errors.arity(len(found.params), wanted, value.span, because)
    if not _passes(cx, Tuple((*wanted.params, found.result)), Tuple((*found.params, wanted.result))):
        raise errors.unsuited(found, wanted, value.span, because)
    return value


def _passes(cx: Context, given: Type, taken: Type) -> bool:
    match given, taken:
        case Index(a), Index(b):
            return sizes.at_most(cx, a, b)
        case Tuple(these), Tuple(those):
            return len(these) == len(those) and all(_passes(cx, a, b) for a, b in zip(these, those, strict=True))
    return erased(given) == taken


def _calling(cx: Context, function: syntax.Path, wanted: Fn, because: Label | None) -> ir.Expr:
    """`f` stands for `|x, y| f(x, y)`."""
    (name,), span = function.segments, function.span
    item = cx.scopes.items.lookup(name.text)
    declared = item.signature.params if isinstance(item, Callee) and item.signature else ()
    # Of these, only the function's name has a place in the source.
    names = [syntax.Name(span.before(), f"x{at}") for at in range(len(wanted.params))]
    types = [
        param.type if type is OPEN and param and is_scalar(param.type) and not symbols_in(param.type) else type
        for type, param in zip(wanted.params, [*declared, *[None] * len(names)], strict=False)
    ]
    params = tuple(syntax.ClosureParam(span, syntax.NamePattern(span, each), None) for each in names)
    args = tuple(syntax.Argument(span, None, syntax.Path(span, (each,))) for each in names)
    node = syntax.Closure(span, params, None, syntax.Call(span, function, args))
    try:
        return _closure(cx, node, replace(wanted, params=tuple(types)), name.text)
    except Rejected as rejection:
        if rejection.diagnostic is None or rejection.diagnostic.code in ("cycle", "cannot-infer"):
            raise
        raise errors.unsuited_function(name, wanted, rejection.diagnostic.message, because) from None


# Making one


def _closure(cx: Context, node: syntax.Closure, wanted: Fn, name: str, because: Label | None = None) -> ir.Closure:
    if cx.usage.pointers:
        raise errors.in_pointer_kernel(node.span)
    if len(node.params) != len(wanted.params):
        raise errors.arity(len(node.params), wanted, node.span, because)
    _require_plain(cx, node)
    patterns.require_distinct(syntax.TuplePattern(node.span, tuple(param.pattern for param in node.params)))
    types = [_parameter_type(cx, param, type, because) for param, type in zip(node.params, wanted.params, strict=True)]
    result = _result_type(cx, node.result) if node.result else wanted.result
    failures = cx.failures
    with _apart(cx), cx.block() as body:
        cx.result_span = node.result.span if node.result else because.span if because else None
        params = [_parameter(cx, param.pattern, type) for param, type in zip(node.params, types, strict=True)]
        result = _body(cx, node.body, result)
        note_rigidity(cx, body)
        usage = cx.usage
    if cx.failures > failures:
        raise Rejected
    if usage.host:
        raise errors.host_work(usage.host)
    if usage.rigid:
        raise errors.cannot_hold(usage.rigid.what, usage.rigid.span)
    return _lifted(cx, Symbol(name, node.span), params, tuple(body), Fn(tuple(types), result, bool(usage.device)))


def _require_plain(cx: Context, node: syntax.Closure) -> None:
    """Finds what no closure may do before any other rule can, since those would give advice that does not help."""
    outer = {use: cx.scopes.local(use.segments[0].text) for use in free_names(node)}
    for part in syntax.walk(node.body):
        match part:
            case syntax.For(iterable=head) | syntax.While(condition=head):
                raise errors.cannot_hold("a loop", part.span.before().to(head.span))
            case syntax.Assign(target=target):
                if any(isinstance(each, syntax.Index) or each in outer for each in syntax.walk(target)):
                    raise errors.writes(target.span)
            case syntax.Unary(op="&mut"):
                raise errors.writes(part.span)
            case syntax.Call(callee=syntax.Member(name=method)) if method.text in ATOMICS:
                raise errors.writes(part.span)
            case syntax.Call(callee=syntax.Path() as callee):
                outer.pop(callee, None)
    for use, binding in outer.items():
        if isinstance(binding, Variable):
            if isinstance(binding.type, Softmax):
                raise not_a_value(binding.symbol, use.span)
            if any(isinstance(p, Axis) or (isinstance(p, Tile) and p.axes) for p in parts(binding.type)):
                raise errors.captures_tile(binding, use.span)
            if binding.mutable and not borrows(binding.type):
                raise errors.captures_mutable(binding, use.span)


@contextmanager
def _apart(cx: Context) -> Iterator[None]:
    """A closure is checked as a helper is, whatever loops and conditions stand around it."""
    outer = cx.usage, cx.loops, cx.guards, cx.launch, cx.result, cx.result_span
    cx.usage = replace(cx.usage, host=None, device=None, loops=False, rigid=None)
    cx.loops, cx.guards, cx.launch = [], [], None
    try:
        yield
    finally:
        cx.usage, cx.loops, cx.guards, cx.launch, cx.result, cx.result_span = outer


def _parameter_type(cx: Context, param: syntax.ClosureParam, given: Type, because: Label | None) -> Type:
    if param.type is None:
        if given is OPEN:
            raise errors.untyped_parameter(param.pattern.name)
        return given
    type = _scalar_type(cx, param.type)
    if given is not OPEN and not _passes(cx, given, type):
        raise errors.unsuited(type, given, param.type.span, because)
    return type


def _parameter(cx: Context, pattern: syntax.NamePattern, type: Type) -> ir.Param:
    name = pattern.name
    symbol = cx.declare(name, type).symbol
    if pattern.mutable:
        copy = replace(pattern, name=syntax.Name(name.span, name.text))
        patterns.bind(cx, copy, ir.Var(symbol, type=type, span=name.span))
    return ir.Param(symbol, erased(type), span=name.span)


def _body(cx: Context, node: syntax.Expr, result: Type) -> Type:
    """Emits the body, and gives the type of its result."""
    is_open = OPEN in parts(result)
    cx.result = None if is_open else result
    if is_open and (jump := next(_returns(node), None)):
        raise errors.untyped_return(jump.span)
    block = node if isinstance(node, syntax.Block) else syntax.Block(node.span, (), node)
    leaves = control.statements(cx, block.statements)
    end = len(cx.pending)
    if block.tail is None:
        if not leaves:
            raise errors.no_result(block.span)
    elif is_open:
        value = cx.precise(block.tail, None if result is OPEN else result)
        result = value.type
        if result == UNIT:
            raise errors.no_result(value.span)
        if not all(is_scalar(part) or isinstance(part, Index | Tuple) for part in parts(result)):
            raise Rejected if result is Plain.NEVER else errors.not_scalar(result, value.span)
        cx.emit(ir.Return(plain(value), span=value.span))
    else:
        statements.give_result(cx, block.tail, block.tail.span)
    if leaves:
        del cx.pending[end:]
    return result


def _returns(node: syntax.Spanned) -> Iterator[syntax.Return]:
    if isinstance(node, syntax.Return):
        yield node
    elif not isinstance(node, syntax.Closure):
        for child in syntax.children(node):
            yield from _returns(child)


def _lifted(cx: Context, symbol: Symbol, params: Sequence[ir.Param], body: ir.Body, type: Fn) -> ir.Closure:
    """Adds the closure's function to the program."""
    span, own = symbol.origin, analysis.bound(body) | {param.symbol for param in params}
    captured: dict[Symbol, ir.Expr] = {}
    for use in ir.find(body, ir.Var):
        if use.symbol not in own:
            held = borrowed(erased(cx.variables[use.symbol].type), Borrow.SHARED)
            captured.setdefault(use.symbol, replace(use, type=held))
    captured = dict(sorted(captured.items()))
    first = [ir.Param(name, use.type, const=name in cx.constants, span=use.span) for name, use in captured.items()]
    signature = [ir.Var(param.symbol, type=param.type, span=span) for param in (*first, *params)]
    generics = [g for name, g in ir.generics_for([signature, body], span).items() if name not in own | captured.keys()]
    cx.usage.closures.append(
        ir.Function(
            symbol, ir.Placement.EITHER, tuple(generics), (*first, *params), erased(type.result), (), (), body,
            exported=False, doc="", span=span,
        )
    )  # fmt: skip
    return ir.Closure(symbol, tuple(map(ir.own_argument, generics)), tuple(captured.values()), type=type, span=span)


# Calling one


def call(cx: Context, node: syntax.Call) -> ir.Expr | None:
    """The call, if it is one of a closure. A closure's name hides that of a function."""
    callee = node.callee
    if not isinstance(callee, syntax.Path) or len(callee.segments) > 1:
        return None
    held = variable(cx, callee)
    if held is None:
        return None
    assert isinstance(held.type, Fn)
    if len(node.args) != len(held.type.params) or callee.generics or any(arg.name for arg in node.args):
        raise errors.argument_count(held, held.type, node.span)
    because = Label(held.origin, f"this is an `{held.type}`")
    pairs = zip(node.args, held.type.params, strict=True)
    args = [each_element(cx, cx.precise(arg.value, erased(type)), type, because) for arg, type in pairs]
    # It reads its tensors after the arguments have been evaluated.
    return invoked(cx, path(cx, callee, None), args, node.span)


def invoked(cx: Context, function: ir.Expr, args: Sequence[ir.Expr], span: Span) -> ir.Expr:
    type = function.type
    assert isinstance(type, Fn)
    axes = frozenset().union(*(arg.axes for arg in args))
    if type.on_device:
        cx.on_device("calling a closure that may read a tensor", span)
        axes |= cx.guard_axes
    result = type.result if isinstance(type.result, Index) and not axes else with_axes(erased(type.result), axes)
    return ir.Invoke(function, tuple(args), type=result, span=span)


def each_element(cx: Context, value: ir.Expr, wanted: Type, because: Label | None) -> ir.Expr:
    """`value` as the argument for a scalar or an `Index`, of a function that applies element by element."""
    if isinstance(wanted, Tile):
        return cx.coerce(value, cx.elementwise(wanted.elem, [plain(value)]), because)
    if isinstance(wanted, Index) and isinstance(value.type, Axis):
        if not sizes.at_most(cx, value.type.extent, wanted.extent):
            raise errors.axis_mismatch(value, value.type.extent, wanted, because)
        return plain(value)
    return cx.coerce(value, wanted, because)
