"""The state of checking a pointer kernel or one of its helpers: its constants, and the rules that wait for them.

Note [Deferred types]
A `const` of type `dtype` is whatever Python supplies, and an `if` on constants may give a value either of two element
types. Such types are deferred: a rule that they might break is not an error, but a `Requirement` that stands where the
rule applies. Each choice between two types is named once, at the top of the body, so that equal choices are equal
types.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from tgc.dsl import ir
from tgc.dsl.checker import literals, sizes
from tgc.dsl.checker.body import BodyChecker
from tgc.dsl.checker.context import InferenceState
from tgc.dsl.checker.errors import Code, values
from tgc.dsl.checker.scope import Namespace, PlacementReason, Variable
from tgc.dsl.checker.structure import symbols_in
from tgc.dsl.core.dims import Dim, Opaque, dim
from tgc.dsl.core.elements import Elem, Prim, TypeVar, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, USIZE, Option, Plain, Tile, Type, unwrapped
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import evaluate
from tgc.dsl.pointers import errors
from tgc.dsl.pointers.configurations import SIZE_RULES, message_of
from tgc.dsl.pointers.static import is_static
from tgc.grammar import Label, Span, syntax

_MOST_VARIABLES = 256


def bits(elem: Elem, span: Span) -> ir.Expr:
    return build.constant_call("bits", [build.type_value(elem, span)], USIZE, span)


def same_type(a: Elem, b: Elem, span: Span) -> ir.Expr:
    return build.binary(build.type_value(a, span), "==", build.type_value(b, span))


def is_among(elem: Elem, among: frozenset[Prim], span: Span) -> ir.Expr:
    """The test, by the shorter of the two lists that decide it."""
    inside, outside = possible(elem) & among, possible(elem) - among
    if not inside or not outside:
        return build.boolean(not outside, span)
    listed = min(inside, outside, key=len)
    operands = [build.type_value(each, span) for each in (elem, *(prim for prim in Prim if prim in listed))]
    found = build.constant_call("among", operands, BOOL, span)
    return found if listed is inside else build.negated(found)


def one_of(options: Sequence[object]) -> str:
    *most, last = map(str, options)
    return f"{', '.join(most)} or {last}" if most else last


class KernelContext(BodyChecker):
    def __init__(self, items: Namespace, inference: InferenceState | None, node: syntax.Function) -> None:
        super().__init__(items, inference)
        self.usage.pointers, self.usage.device = True, PlacementReason("working on blocks", node.name.span)
        self.in_attribute = False
        """Attributes run on the host, where all that they read is known."""
        self.branches: list[bool] = []
        """For each enclosing `if`, whether the kernel's constants alone decide it."""
        self.may_have_returned = False
        """Whether a `return` so far depends on more than the kernel's constants."""
        self.depths: dict[Variable, int] = {}
        self.counters: set[Symbol] = set()
        """Those of `static_range`: constants, but no block size or type may depend on them."""
        self.previewed: dict[syntax.Expr, ir.Expr] = {}
        """Values that were checked early, to choose the rule that then asks for them."""
        self._asking = False
        self._bounded = {generic.name.span for generic in node.generics if isinstance(generic, syntax.PlainGeneric)}
        self._lets: dict[Symbol, ir.Expr] = {}
        self._derived: dict[ir.Expr, ir.Derive] = {}
        self._required: set[ir.Expr] = set()

    def on_host(self, what: str, span: Span) -> None:
        if not self._asking:
            raise errors.host_work(what, span)

    @contextmanager
    def asking_the_host(self) -> Iterator[None]:
        """For a question about a tensor, which the host answers before the launch."""
        self._asking = True
        try:
            yield
        finally:
            self._asking = False

    def preview(self, nodes: Sequence[syntax.Expr]) -> list[Type]:
        """The types of those of `nodes` that have one of their own."""
        firm = {node: self.infer(node) for node in nodes if not literals.flexibility(self, node)}
        self.previewed |= firm
        return [value.type for value in firm.values()]

    def require_element(self, value: ir.Expr, elem: Elem, because: Label | None) -> None:
        found = self.element(value)
        if found != elem and not self.reconciles(found, elem, "this use of a value", value.span):
            raise values.mismatch(replace(value, type=Tile(found)), Tile(elem), because)

    def on_device(self, what: str, span: Span) -> None:
        raise errors.tile_work(what, span)

    def declare(self, name: syntax.Name, type: Type, *, mutable: bool = False) -> Variable:
        variable = super().declare(name, type, mutable=mutable)
        self.depths[variable] = len(self.branches)
        return variable

    def emit(self, statement: ir.Stmt) -> None:
        if isinstance(statement, ir.Let) and not statement.mutable and self.is_static(statement.value):
            self.constants.add(statement.symbol)
            self._lets[statement.symbol] = statement.value
        super().emit(statement)

    @contextmanager
    def block(self) -> Iterator[list[ir.Stmt]]:
        required = set(self._required)
        try:
            with super().block() as body:
                yield body
        finally:
            self._required = required

    # Constants

    @property
    def derivations(self) -> ir.Body:
        return tuple(self._derived.values())

    def is_static(self, value: ir.Expr) -> bool:
        return self.in_attribute or is_static(value, self._is_fixed)

    def _is_fixed(self, symbol: Symbol) -> bool:
        variable = self.variables.get(symbol) if symbol in self.parameters else None
        return symbol in self.constants or bool(variable and unwrapped(variable.type) in (Plain.STR, Plain.DTYPE))

    def static(self, value: ir.Expr, what: str) -> ir.Expr:
        if not self.is_static(value):
            raise errors.not_constant(what, value.span)
        return value

    def closed(self, value: ir.Expr) -> ir.Expr | None:
        """`value` in terms of the function's own constants, if it depends on nothing else."""
        if not self.is_static(value):
            return None
        for _ in range(len(self._lets) + 1):
            variables = list(ir.find(value, ir.Var))
            if len(variables) > _MOST_VARIABLES or any(var.symbol in self.counters for var in variables):
                return None
            if not any(var.symbol in self._lets for var in variables):
                break
            value = ir.rewrite(value, lambda n: self._lets.get(n.symbol, n) if isinstance(n, ir.Var) else n)
        return value

    def derive(self, name: str, value: ir.Expr, among: frozenset[Prim] = frozenset()) -> Symbol:
        """The name of a closed constant. Equal constants have the same name."""
        if value not in self._derived:
            self._derived[value] = ir.Derive(Symbol(name, value.span), value, among, span=value.span)
            self.constants.add(self._derived[value].symbol)
            self.generics.add(self._derived[value].symbol)
        return self._derived[value].symbol

    def block_size(self, value: ir.Expr) -> Dim:
        closed = self.closed(self.coerce(value, USIZE))
        if closed is None:
            raise errors.not_constant("a block size", value.span)
        size = sizes.as_size(self, closed)
        if size is not None:
            return self.rejoined(size, value.span)
        # The name is given at the top of the body, where an option that is narrowed here may still be `None`.
        for var in dict.fromkeys(ir.find(closed, ir.Var)):
            declared = self.variables[var.symbol].type if var.symbol in self.variables else None
            if isinstance(declared, Option) and var.type != declared and not ir.contains(value, ir.IsSome):
                present = ir.IsSome(replace(var, type=declared), type=BOOL, span=var.span)
                closed = build.constant_call(
                    "choose", [present, closed, sizes.size_value(dim(1), var.span)], USIZE, var.span
                )
        return dim(self.derive(value.span.text, closed))

    def rejoined(self, size: Dim, span: Span) -> Dim:
        """Two halves of `D` have the size `D`, and not `2 * (D / 2)`."""
        match size.terms:
            case [((Opaque("/", whole, parts),), count)] if parts.constant == count:
                old, new = (sizes.size_value(each, span) for each in (size, whole))
                message = f"`{whole}` must be a multiple of {count}: it is "
                self.require(Code.TILE_SIZE, build.binary(old, "==", new), message, new)
                return whole
        return size

    # See Note [Deferred types].

    def chosen(self, condition: ir.Expr, then: Elem, otherwise: Elem) -> Elem:
        """`condition` is closed."""
        if then == otherwise:
            return then
        span, among = condition.span, possible(then) | possible(otherwise)
        value = build.constant_call(
            "choose", [condition, build.type_value(then, span), build.type_value(otherwise, span)], Plain.DTYPE, span
        )
        return TypeVar(self.derive(f"{then} or {otherwise}", value, among), among)

    def is_deferred(self, *elems: Elem) -> bool:
        return any(symbol.origin not in self._bounded for elem in elems for symbol in symbols_in(Tile(elem)))

    def admits(self, elem: Elem, among: frozenset[Prim], what: str, span: Span) -> bool:
        if not self.is_deferred(elem) or not possible(elem) & among:
            return False
        allowed = one_of([prim for prim in Prim if prim in among & possible(elem)])
        self.require(Code.UNSUPPORTED_TYPE, is_among(elem, among, span), f"{what} takes {allowed}, not ", elem)
        return True

    def reconciles(self, a: Elem, b: Elem, what: str, span: Span) -> bool:
        if not self.is_deferred(a, b) or not possible(a) & possible(b):
            return False
        message = f"{what} needs one element type, but there are "
        self.require(Code.UNSUPPORTED_TYPE, same_type(a, b, span), message, a, " and ", b)
        return True

    def require(self, code: Code, condition: ir.Expr, *parts: str | Elem | ir.Expr) -> None:
        """A rule on constants, at the place of `condition`. One that can never hold is an error at once."""
        message = tuple(build.type_value(part, condition.span) if isinstance(part, Elem) else part for part in parts)
        rule, holds = ir.Requirement(condition, message, code.value, span=condition.span), evaluate(condition)
        if holds is False and (code in SIZE_RULES or not self.branches):
            raise errors.error(code, message_of(rule, {}), rule.span)
        if holds is not True and condition not in self._required:
            self._required.add(condition)
            self.emit(rule)

    def require_choice(self, value: ir.Expr, what: str, options: Sequence[str]) -> None:
        """`value` is a string out of `options`, or `None`."""
        span = value.span
        tests = [build.binary(value, "==", ir.Const(option, type=Plain.STR, span=span)) for option in options]
        if isinstance(value.type, Option):
            tests.append(build.negated(ir.IsSome(value, type=BOOL, span=span)))
        listed = one_of([f'"{option}"' for option in options])
        condition = reduce(lambda a, b: build.binary(a, "|", b), tests)
        if evaluate(condition) is False:
            raise errors.bad_argument(f"{what} must be {listed}", span)
        self.require(Code.BAD_ARGUMENTS, condition, f'{what} must be {listed}, but is "', value, '"')
