"""Dimensions in a body: which values are dimensions, and what must be proven of them or checked at launch.

Note [Wrapping conditions]
A dimension is exact, but the value of the same expression wraps at 64 bits. So `if p * 4 <= N` teaches its fact with a
side condition: that `p * 4` did not overflow. The launch checks that only where a proof needs the fact, so other
conditions, such as one on a hash, wrap freely. A helper may compare values of the device, which no launch can check.
Then the function that it is inlined into checks its indices instead, as it does computed ones.
"""

from collections.abc import Mapping
from math import prod

from tgc.dsl import ir
from tgc.dsl.checker.context import Context, SideCondition
from tgc.dsl.checker.errors import items, shapes
from tgc.dsl.checker.scope import Obligation
from tgc.dsl.core.dims import Atom, Dim, Opaque, combine, dim
from tgc.dsl.core.prover import Claim, Verdict
from tgc.dsl.core.types import USIZE, Extent, Fn, Index
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import as_dim
from tgc.grammar import Span, syntax

_OVERFLOW = 2**63
_LONGEST_DIMENSION = 2**48
"""No address space holds a tensor with a longer one."""


def size_value(size: Dim, span: Span) -> ir.Expr:
    if size.constant is not None:
        return build.usize(size.constant, span)
    return build.usize(size, span)


def as_size(cx: Context, value: ir.Expr) -> Dim | None:
    """The dimension that `value` equals, if there is one."""
    return as_dim(value, cx.sizes.get)


def element_count(shape: tuple[Extent, ...], span: Span) -> Dim:
    total = dim(1)
    for extent in shape:
        product = combine("*", total, extent.size)
        if product is None:
            raise items.too_complex("the size of this tensor", span)
        total = product
    return total


def dimension(cx: Context, node: syntax.Expr) -> Dim:
    """The value of `node`, as the length of something."""
    size = host_size(cx, cx.infer(node, USIZE))
    require_length(cx, size, node.span)
    return size


def host_size(cx: Context, value: ir.Expr) -> Dim:
    """`value` as a dimension, which may be negative."""
    size = as_size(cx, value)
    if size is None:
        raise shapes.not_a_dimension(value, in_kernel=cx.kernel is not None)
    depend_on(cx, size, value.span)
    require_divisors(cx, size, value.span)
    return size


def depend_on(cx: Context, size: Dim, span: Span) -> None:
    """Records that the host must know each symbol of `size`."""
    for symbol in sorted(size.symbols() - cx.generics):
        if symbol in cx.parameters:
            cx.usage.dimensions.add(symbol)
        elif not cx.kernel:
            cx.on_host(f"computing the dimension `{symbol.name}`", span)


def require_length(cx: Context, size: Dim, span: Span) -> None:
    require_divisors(cx, size, span)
    require(cx, Obligation(Claim(size, ">=", dim(0)), f"the dimension `{size}` must not be negative", span))


def require_divisors(cx: Context, size: Dim, span: Span) -> None:
    for divisor in size.divisors():
        require(cx, Obligation(Claim(divisor, "!=", dim(0)), f"the divisor in `{size}` must not be zero", span))


def require_fit(cx: Context, size: Dim, span: Span) -> None:
    """A callee takes each of its dimensions for a `usize` that has not wrapped."""
    if not size.symbol and _magnitude(cx, size) >= _OVERFLOW:
        for claim in Claim(size, "<", dim(_OVERFLOW)), Claim(size, ">=", dim(-_OVERFLOW)):
            require(cx, Obligation(claim, f"`{size}` must fit 64 bits", span))


def require(cx: Context, need: Obligation, shown: Mapping[str, Dim] | None = None, origin: Span | None = None) -> None:
    """Proves a claim, or leaves it for the launch, whose message shows the values `shown`. Then it is a fact."""
    claim, span = need.claim, need.span
    verdict = cx.facts.decide(claim)
    if verdict is Verdict.YES:
        _check_side_conditions(cx, claim)
        return
    if verdict is Verdict.NO:
        raise shapes.never_holds(need.reason, claim, span, origin)
    left, right = size_value(claim.left, span), size_value(claim.right, span)
    values = shown or {symbol.name: dim(symbol) for symbol in sorted(claim.symbols())}
    check(cx, build.binary(left, claim.relation, right, span), need.reason, _spans(values, span))
    cx.obligations.append(need)
    cx.facts = cx.facts.assume(claim)


def _spans(values: Mapping[str, Dim], span: Span) -> dict[str, ir.Expr]:
    return {name: size_value(size, span) for name, size in values.items()}


def check(cx: Context, condition: ir.Expr, reason: str, shown: Mapping[str, ir.Expr]) -> None:
    """Emits a launch check, on the host."""
    message: list[str | ir.Expr] = [reason]
    for name, value in shown.items():
        message += [f"{' and' if len(message) > 1 else ', but'} {name} is ", value]
    (cx.pending if cx.launch is None else cx.launch).append(ir.Assert(condition, tuple(message), span=condition.span))


def equal(cx: Context, left: Dim, right: Dim) -> bool:
    return left == right or _proves(cx, Claim(left, "==", right))


def at_most(cx: Context, left: Dim, right: Dim) -> bool:
    return left == right or _proves(cx, Claim(left, "<=", right))


def _proves(cx: Context, claim: Claim) -> bool:
    if proven := cx.facts.proves(claim):
        _check_side_conditions(cx, claim)
    return proven


def _check_side_conditions(cx: Context, proven: Claim) -> None:
    if not cx.side_conditions or cx.side_conditions[0].before.proves(proven):
        return
    waiting, cx.side_conditions = cx.side_conditions, ()
    for condition in waiting:
        value, exact = condition.value, size_value(condition.size, condition.value.span)
        same = build.binary(value, "==", exact, value.span)
        fits = ir.Fits(
            same, (f"`{condition.size}` must fit 64 bits, but it is ", exact), condition.size, span=value.span
        )
        (cx.pending if cx.launch is None else cx.launch).append(fits)


def is_exact(cx: Context, value: ir.Expr) -> bool:
    """Whether no arithmetic that wraps lies between the value and the dimension that it equals."""
    return isinstance(value, ir.Const | ir.Size) or (isinstance(value, ir.Var) and value.symbol not in cx.inexact)


def may_wrap(cx: Context, value: ir.Expr) -> bool:
    """Whether overflow may set `value` apart from the dimension that it spells, or it spells none."""
    size = as_size(cx, value)
    if size is None:
        return True
    return not is_exact(cx, value) and (wraps_inside(cx, value) or _magnitude(cx, size) >= _OVERFLOW)


def wraps_inside(cx: Context, value: ir.Expr) -> bool:
    """Whether it may differ from its dimension even modulo 2^64, where sums and products are always right."""
    match value:
        case ir.Var(symbol):
            return symbol in cx.wrapped_inside
        case ir.Unary(_, operand):
            return wraps_inside(cx, operand)
        case ir.Binary("+" | "-" | "*", left, right):
            return wraps_inside(cx, left) or wraps_inside(cx, right)
        case ir.Binary(_, left, right) | ir.Apply(_, (left, right)):
            return may_wrap(cx, left) or may_wrap(cx, right)
    return False


def _magnitude(cx: Context, size: Dim) -> int:
    """A bound on its absolute value."""

    def of(atom: Atom) -> int:
        if isinstance(atom, Opaque):
            left, right = _magnitude(cx, atom.left), _magnitude(cx, atom.right)
            return {"%": min(left, right), "/": left, "cdiv": left}.get(atom.operation, max(left, right))
        if atom in cx.generics and atom not in cx.constants:
            return _LONGEST_DIMENSION
        variable = cx.variables.get(atom)
        return _magnitude(cx, variable.type.extent) if variable and isinstance(variable.type, Index) else _OVERFLOW

    return sum(abs(coefficient) * prod(map(of, monomial)) for monomial, coefficient in size.terms)


def lies_below(cx: Context, value: ir.Expr, limit: Dim) -> bool:
    """Whether `value` is provably in `0..limit`."""
    match value:
        case ir.Expr(type=Index(extent)) | ir.Invoke(ir.Expr(type=Fn(_, Index(extent)))):
            return at_most(cx, extent, limit)
        case ir.Var(symbol) if symbol in cx.variables and isinstance(known := cx.variables[symbol].type, Index):
            if at_most(cx, known.extent, limit):
                return True
        case ir.IfValue(_, then, otherwise):
            return lies_below(cx, then, limit) and lies_below(cx, otherwise, limit)
    if isinstance(value, ir.Var) and value.symbol in cx.limits:
        return at_most(cx, cx.limits[value.symbol], limit)
    size = as_size(cx, value)
    if size is None or wraps_inside(cx, value):
        return False
    return at_most(cx, dim(0), size) and at_most(cx, size + 1, limit)


def assume(cx: Context, condition: ir.Expr, holds: bool = True) -> None:
    """Learns what a host condition says of dimensions, for the rest of the block."""
    match condition:
        case ir.Unary("!", operand):
            assume(cx, operand, not holds)
        case ir.Binary("&" | "|" as op, left, right) if (op == "&") == holds:
            assume(cx, left, holds)
            assume(cx, right, holds)
        case ir.Binary("==" | "!=" | "<" | "<=" | ">" | ">=" as op, left, right) if not cx.kernel:
            a, b = as_size(cx, left), as_size(cx, right)
            if a and b:
                for value, size in (left, a), (right, b):
                    if may_wrap(cx, value):
                        cx.side_conditions += (SideCondition(value, size, cx.facts),)
                cx.facts = cx.facts.assume(Claim(a, op, b) if holds else Claim(a, op, b).negated())
