"""A row of the table of `triton::` functions, and one use of it, from which the row's rule reads its arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tgc.dsl import ir
from tgc.dsl.checker import operators
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.core.elements import Elem, Prim
from tgc.dsl.core.types import BOOL, USIZE, Block, Option, Plain, Pointers, Tile, Type
from tgc.dsl.ir import build
from tgc.dsl.pointers import effects, errors, shapes
from tgc.dsl.pointers.context import KernelContext
from tgc.dsl.pointers.shapes import Shape
from tgc.grammar import syntax


@dataclass(frozen=True, slots=True)
class Row:
    """`params` are spelt as in Triton, with `?` after an optional one and `*` before a list that may be written out.

    `among` has the element types of its main operand. `synonym` is the name of what it calls, if that is not its own.
    """

    name: str
    params: str
    rule: Callable[["Use"], ir.Expr]
    among: frozenset[Prim] = frozenset(Prim)
    role: ir.Role = "value"
    synonym: str = ""

    @property
    def function(self) -> str:
        return self.synonym or self.name


class Use:
    def __init__(self, cx: KernelContext, row: Row, call: Invocation, hint: Type | None) -> None:
        self.cx, self.row, self.span, self.hint = cx, row, call.span, hint
        self.what = f"`{row.name}`"
        params, args = row.params.split(), list(call.args)
        listed = next((at for at, param in enumerate(params) if param.startswith("*")), None)
        loose = [] if listed is None else [arg for arg in args[listed:] if arg.name is None]
        if len(loose) > 1:
            span = loose[0].span.to(loose[-1].span)
            packed = syntax.Argument(span, None, syntax.Tuple(span, tuple(arg.value for arg in loose)))
            args = [packed if arg is loose[0] else arg for arg in args if arg is loose[0] or arg not in loose]
        if call.generics is not None:
            raise errors.bad_argument(f"{self.what} takes no turbofish", call.span, "name a type with `dtype = f32`")
        names = [param.strip("*?") for param in params]
        required = [name for name, param in zip(names, params, strict=True) if not param.endswith("?")]
        found = Invocation(call.name, args, call.span).match(names, required)
        self.nodes = {n: node for n, node in found.items() if n in required or not isinstance(node, syntax.NoneLiteral)}

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    # Values

    def value(self, name: str, hint: Elem | None = None) -> ir.Expr:
        """A scalar, a block, or pointers."""
        value = shapes.as_pointers(self.cx.infer(self.nodes[name], Tile(hint) if hint else None))
        if not isinstance(value.type, Tile | Block | Pointers):
            raise errors.expected("a scalar or a block", value)
        return value

    def block(self, name: str) -> ir.Expr:
        value = self.value(name)
        if not shapes.shape_of(value.type):
            raise errors.expected("a block", value)
        return value

    def numbers(self, name: str) -> ir.Expr:
        """A block of one of the row's element types."""
        value = self.block(name)
        operators.require_among(self.cx, value, self.row.among, self.what)
        return value

    def alike(self, *names: str) -> list[ir.Expr]:
        """Values of one of the row's element types."""
        values = operators.operands(self.cx, [self.nodes[name] for name in names], self.hint)
        operators.common_element(self.cx, values, self.row.among, self.what)
        return values

    def truths(self, name: str) -> ir.Expr:
        value = self.value(name)
        if self.cx.element(value) is not Prim.BOOL:
            raise errors.expected(f"`bool` values for `{name}`", value)
        return value

    def items(self, name: str) -> list[syntax.Expr]:
        """The entries of `(a, b)` or `[a, b]`, or a lone value."""
        node = self.nodes[name]
        if not isinstance(node, syntax.Tuple | syntax.Array):
            return [node]
        entries = [item for item in node.items if not isinstance(item, syntax.Pack)]
        if len(entries) < len(node.items):
            raise errors.bad_argument("a pack cannot stand here", node.span)
        return entries

    # Constants

    def constant(self, name: str, type: Type) -> ir.Expr:
        return self.cx.static(self.cx.expect(self.nodes[name], type), f"`{name}`")

    def number(self, node: syntax.Expr, what: str, allowed: range) -> int:
        value = self.cx.closed(self.cx.expect(node, USIZE))
        if not isinstance(value, ir.Const) or not isinstance(value.value, int) or value.value not in allowed:
            raise errors.bad_argument(f"{what} must be a literal from {allowed[0]} to {allowed[-1]}", node.span)
        return value.value

    def axis(self, name: str, rank: int, default: int = 0) -> int:
        return (self.number(self.nodes[name], f"`{name}`", range(-rank, rank)) if name in self else default) % rank

    def flag(self, name: str) -> bool:
        value = (
            self.cx.closed(self.cx.expect(self.nodes[name], BOOL)) if name in self else build.boolean(False, self.span)
        )
        if not isinstance(value, ir.Const):
            raise errors.bad_argument(f"`{name}` must be `true` or `false`", self.nodes[name].span)
        return bool(value.value)

    def only(self, name: str, spelling: str, reason: str) -> None:
        """An option of Triton's that the language's rules for numbers settle."""
        if name in self and self.nodes[name].span.text != spelling:
            raise errors.bad_argument(f"`{name}` can only be `{spelling}`", self.nodes[name].span, reason)

    def text(self, name: str, options: Sequence[str]) -> ir.Expr:
        """One of `options`, or an `Option` of one."""
        value = self.cx.infer(self.nodes[name], Option(Plain.STR))
        if value.type not in (Plain.STR, Option(Plain.STR)):
            raise errors.expected("a string", value)
        self.cx.require_choice(self.cx.static(value, f"`{name}`"), f"`{name}`", options)
        return value

    def dtype(self, name: str) -> Elem:
        value = self.cx.infer(self.nodes[name])
        if not isinstance(value, ir.TypeValue):
            help = "test it first, with `if D is not None`" if value.type == Option(Plain.DTYPE) else None
            raise errors.expected("an element type", value, help)
        return value.of

    def shape(self, name: str) -> Shape:
        """A new shape, or the `.shape` of a block."""
        node = self.nodes[name]
        if isinstance(node, syntax.Member) and node.name.text == "shape":
            value = self.cx.infer(node.base)
            if not isinstance(value.type, Tile | Block | Pointers):
                raise errors.expected("a block", value)
            effects.require_none(self.cx, value, "shape")
            return shapes.shape_of(value.type)
        shape = tuple(self.cx.block_size(self.cx.infer(item, USIZE)) for item in self.items(name))
        shapes.require_valid(self.cx, shape, node.span)
        return shape

    # The result

    def arg(self, value: ir.Expr | Sequence[ir.Expr], keyword: str | None = None) -> ir.Arg:
        return ir.Arg(value if isinstance(value, ir.Expr) else tuple(value), keyword, span=self.span)

    def option(self, value: ir.Expr | bool | int, keyword: str | None = None) -> ir.Arg:
        """An argument that Triton needs as a constant."""
        if not isinstance(value, ir.Expr):
            value = ir.Const(value, type=BOOL if isinstance(value, bool) else USIZE, span=self.span)
        return ir.Arg(value, keyword, typed=False, span=self.span)

    def place(self, text: str) -> ir.Arg:
        """`text` after the file's name and the line, for an error on the CPU."""
        file = self.span.source.name.replace("\\", "/").rsplit("/", 1)[-1]
        return self.option(ir.Const(f"{file}:{self.span.line}{text}", type=Plain.STR, span=self.span))

    def switch(self, name: str) -> list[ir.Arg]:
        """A constant `bool` that is passed on if it is given."""
        return [self.option(self.constant(name, BOOL), name)] if name in self else []

    def call(self, type: Type, *args: ir.Expr | ir.Arg, function: str | None = None) -> ir.Expr:
        listed = tuple(arg if isinstance(arg, ir.Arg) else self.arg(arg) for arg in args)
        return ir.Intrinsic(function or self.row.function, listed, self.row.role, type=type, span=self.span)
