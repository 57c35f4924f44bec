"""The checker of pointer kernels and their helpers. What it does not treat itself means the same as in tile code."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from tgc.dsl import ir
from tgc.dsl.checker import calls, loops, macros, operators, ownership, sizes, tensors, terms
from tgc.dsl.checker.arguments import Invocation
from tgc.dsl.checker.errors import Code, Rejected, items, names, values
from tgc.dsl.checker.scope import Callee
from tgc.dsl.checker.structure import is_scalar
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Block, Descriptor, Pointers, Tensor, Tile, Tuple, Type
from tgc.dsl.ir import build
from tgc.dsl.pointers import arithmetic, conditions, effects, errors, flow, layouts, memory, shapes
from tgc.dsl.pointers.context import KernelContext, is_among
from tgc.dsl.pointers.shapes import Shape, shape_of
from tgc.dsl.pointers.static import is_static
from tgc.dsl.pointers.table import DESCRIPTOR_METHODS, METHODS, ROWS, TYPE_TESTS, TYPES
from tgc.dsl.pointers.uses import Use
from tgc.grammar import Label, syntax

_TILE_FUNCTIONS = ("zeros", "full", "dot", "zeros_like", "where", "scan")
_REPLACED = {"make_block_ptr": "make_tensor_descriptor", "advance": "make_tensor_descriptor"}
_MODULES = {
    "triton": ("language", "math", "random", "extra", "libdevice"),
    "language": ("math", "random", "extra"),
    "extra": ("cuda", "libdevice"),
    "cuda": ("libdevice",),
}
"""The modules inside each of Triton's. All hold the same functions here."""


class KernelChecker(KernelContext):
    def precise(self, node: syntax.Expr, hint: Type | None = None) -> ir.Expr:
        if node in self.previewed:
            return self.previewed.pop(node)
        hint = Tile(hint.elem) if isinstance(hint, Block) else hint
        match node.callee if isinstance(node, syntax.Call) else node:
            case syntax.Member(base=base, name=name) if self.is_foreign(base):
                raise names.foreign_in_kernel(name, base.span.to(name.span), [*ROWS, *TYPES])
            case syntax.Path(segments=(syntax.Name(text="tl"), name)) as path:
                raise names.foreign_in_kernel(name, path.span, [*ROWS, *TYPES])
        match node:
            case syntax.Path(segments=(syntax.Name(text="triton"), name)):
                if name.text not in TYPES:
                    raise names.unknown_name(name, "Triton type", list(TYPES))
                return build.type_value(TYPES[name.text], node.span)
            case syntax.IntLiteral(suffix=None) | syntax.FloatLiteral(suffix=None):
                return self._literal(node, hint)
            case syntax.Unary(op="-", operand=syntax.IntLiteral(suffix=None) | syntax.FloatLiteral(suffix=None)):
                return self._literal(node, hint)
            case syntax.Binary(op="&&" | "||"):
                return conditions.logical(self, node)
            case syntax.Binary() if any(
                isinstance(of, Pointers | Tensor) for of in self.preview((node.left, node.right))
            ):
                left, right = (shapes.as_pointers(self.infer(side)) for side in (node.left, node.right))
                if node.op == "+" and not isinstance(left.type, Pointers):
                    left, right = right, left
                return memory.offset(self, left, node.op, right, node.span)
            case syntax.Call():
                return self._call(node, hint) or self._lifted(node, super().precise(node, hint))
            case syntax.MacroCall(name=syntax.Name(text="assert")):
                return self._assertion(node)
        return super().precise(node, hint)

    def statement(self, node: syntax.Statement) -> bool:
        start = len(self.pending)
        leaves = False
        match node:
            case syntax.Assign():
                flow.assign(self, node)
            case syntax.For() if call := flow.range_call(self, node.iterable):
                flow.range_loop(self, node, call)
            case syntax.While(condition=condition):
                test = loops.while_loop(self, node, lambda: conditions.narrow(self, condition, True))
                if shape_of(test.type):
                    raise errors.block_condition(test)
            case _:
                leaves = super().statement(node)
        if not leaves and not self.may_have_returned:
            self.may_have_returned = any(effects.may_skip_the_rest(self, each) for each in self.pending[start:])
        return leaves

    def coerce(self, value: ir.Expr, wanted: Type, because: Label | None = None) -> ir.Expr:
        if isinstance(wanted, Pointers):
            value = shapes.as_pointers(value)
            found = value.type
            if not isinstance(found, Pointers) or found.elem != wanted.elem or wanted.writes > found.writes:
                raise values.mismatch(value, wanted, because)
            return shapes.filled(value, wanted.shape, because)
        if isinstance(wanted, Tile | Block) and isinstance(value.type, Tile | Block):
            self.require_element(value, wanted.elem, because)
            value = shapes.filled(value, shape_of(wanted), because)
            return value if value.type == wanted else shapes.layout("itself", value, wanted)
        return super().coerce(value, wanted, because)

    def type_of(self, term: syntax.Term) -> Type:
        if not isinstance(term, syntax.TermName) or len(term.segments) > 1 or self.scopes.lookup(term.segments[0].text):
            return super().type_of(term)
        match term.segments[0].text, [arg.value if arg.name is None else None for arg in term.args or ()]:
            case "Ptr" | "PtrMut" as name, [elem] if elem:
                return Pointers((), terms.stored_element(self, elem), name == "PtrMut")
            case "Block", [syntax.TermShape(extents=extents), of] if of and extents:
                inner = self.type_of(of)
                if not is_scalar(inner) and not (isinstance(inner, Pointers) and not inner.shape):
                    raise names.wrong_kind(of.span, "an element type or a pointer")
                return shapes.reshaped(inner, [self._declared_size(extent) for extent in extents])
            case "Block" | "Ptr" | "PtrMut" as name, _:
                raise items.malformed_type(name, "Block<[M, N], T>" if name == "Block" else f"{name}<T>", term.span)
            case "Tile" | "Axis" as name, _:
                raise errors.tile_work(f"`{name}`", term.span, "a block's type is `Block<[BLOCK_M, BLOCK_N], T>`")
        return super().type_of(term)

    def element(self, value: ir.Expr) -> Elem:
        if isinstance(value.type, Pointers | Tensor):
            raise errors.expected("numbers", value, "read what it points to with `triton::load`")
        return value.type.elem if isinstance(value.type, Block) else super().element(value)

    def elementwise(self, elem: Elem, operands: Iterable[ir.Expr]) -> Type:
        return shapes.block(shapes.common(self, operands), elem)

    def conditional(self, node: syntax.If, hint: Type | None) -> ir.Expr:
        return flow.conditional(self, node, hint)

    def assignable(self, tensor: ir.Expr) -> ir.Expr:
        return shapes.as_pointers(tensor)

    def _declared_size(self, term: syntax.Term | syntax.Pack) -> Dim:
        if isinstance(term, syntax.Pack):
            raise errors.not_constant("a block size", term.span)
        size = self.block_size(sizes.size_value(terms.size_of(self, term), term.span))
        if size.constant is not None or self.result is not None:
            shapes.require_valid(self, (size,), term.span)
        return size

    def _literal(self, node: syntax.Expr, hint: Type | None) -> ir.Expr:
        """Beside a deferred type, a literal asks the launch for a type that can hold it."""
        if not isinstance(hint, Tile) or not self.is_deferred(hint.elem):
            return super().precise(node, hint)
        found: dict[Prim, ir.Expr] = {}
        for prim in possible(hint.elem):
            with suppress(Rejected):
                found[prim] = super().precise(node, Tile(prim))
        fitting = frozenset(prim for prim, value in found.items() if value.elem is prim)
        if not fitting:
            return super().precise(node, None)
        self.admits(hint.elem, fitting, f"the literal `{node.span.text}`", node.span)
        return replace(found[next(iter(fitting))], type=hint)

    def _assertion(self, node: syntax.MacroCall) -> ir.Expr:
        """`assert!` is a launch check, so it reads only what the host has."""
        value = macros.assertion(self, node)
        always_reached = not self.loops and all(self.branches) and not self.may_have_returned
        for part in (part for check in ir.find(value, ir.Assert) for part in (check.condition, *check.message)):
            if isinstance(part, str) or self.is_static(part) or (always_reached and is_static(part, self._is_given)):
                continue
            message = "the launch checks `assert!`, so it reads constants, or integer parameters outside branches"
            help = "`triton::device_assert` is checked on the CPU"
            if self.may_have_returned:
                help = f"a `return` may skip this, so move it up, with the condition of the `return`; or {help}"
            raise errors.error(Code.NOT_CONSTANT, message, part.span, help)
        return value

    def _is_given(self, symbol: Symbol) -> bool:
        variable = self.variables.get(symbol)
        is_integer = variable is not None and variable.type in (USIZE, Tile(Prim.I32), Tile(Prim.I64))
        return symbol in self.constants or symbol in self.generics or (symbol in self.parameters and is_integer)

    # Subscripts and members

    def _index(self, node: syntax.Index) -> ir.Expr:
        if not isinstance(node.base, syntax.Member) or node.base.name.text != "shape":
            return shapes.subscripted(shapes.as_pointers(self.infer(node.base)), node)
        value = self.infer(node.base.base)
        if isinstance(value.type, Tensor):
            with self.asking_the_host():
                return self._asked(tensors.shape_entry(self, value, node))
        effects.require_none(self, value, "shape")
        shape, index = shape_of(value.type), node.indices[0] if len(node.indices) == 1 else None
        position = (
            None if index is None or isinstance(index, syntax.FullSlice) else self.closed(self.expect(index, USIZE))
        )
        if not isinstance(position, ir.Const) or position.value not in range(-len(shape), len(shape)):
            raise errors.shapes_differ("this is not the literal number of a dimension", [value], node.span)
        return sizes.size_value(shape[int(position.value or 0)], node.span)

    def _asked(self, value: ir.Expr) -> ir.Expr:
        if isinstance(value, ir.TensorQuery) and not (
            isinstance(value.tensor, ir.Var) and isinstance(value.position, ir.Const | None)
        ):
            raise errors.bad_argument("a kernel asks about a tensor by its name and a literal dimension", value.span)
        return value

    def _member(self, node: syntax.Member, within: tuple[int, ...]) -> ir.Expr:
        name = node.name.text
        if name not in ("dtype", "type", "element_ty", "T", "primitive_bitwidth") or self.is_foreign(node.base):
            return super()._member(node, within)
        value = self.infer(node.base)
        if name == "T":
            return layouts.transposed(value, node.span)
        if name in ("dtype", "type") and isinstance(value.type, Tile | Block | Pointers | Tensor | Descriptor):
            effects.require_none(self, value, name)
            return build.type_value(value.type.elem, node.span)
        if name == "element_ty" and isinstance(value, ir.TypeValue):
            return replace(value, span=node.span)
        if name == "primitive_bitwidth" and isinstance(value, ir.TypeValue):
            return build.constant_call("bits", [value], USIZE, node.span)
        raise names.unknown_member(node.name, value.type, ())

    # Calls

    def _call(self, node: syntax.Call, hint: Type | None) -> ir.Expr | None:
        """None for a call that means the same as in tile code."""
        match node.callee:
            case syntax.Path(segments=(syntax.Name(text="triton"), *modules, name)) as path:
                _require_modules(modules)
                if name.text in _REPLACED:
                    message = "block pointers are not supported"
                    raise errors.bad_argument(message, path.span, f"use `triton::{_REPLACED[name.text]}`")
                if name.text in ("range", "static_range"):
                    raise names.wrong_place(name.text, node.span, "the header of a `for`")
                if name.text not in ROWS:
                    raise names.unknown_name(name, "Triton function", list(ROWS))
                row = ROWS[name.text]
                return row.rule(Use(self, row, Invocation(name, node.args, node.span, path.generics), hint))
            case syntax.Path(segments=(name,)) if not self.scopes.items.lookup(name.text):
                call = Invocation(name, node.args, node.span, node.callee.generics)
                if name.text in _TILE_FUNCTIONS:
                    own = name.text.replace("scan", "associative_scan")
                    raise errors.tile_work(f"`{name.text}`", name.span, f"write `triton::{own}`")
                if name.text == "num_sms":
                    call.take()
                    return ir.DeviceQuery("num_sms", type=USIZE, span=node.span)
                if name.text == "next_power_of_2":
                    return ROWS[name.text].rule(Use(self, ROWS[name.text], call, hint))
            case syntax.Member() as member if not self.is_foreign(member.base):
                return self._method(member, node, hint)
        return None

    def _method(self, member: syntax.Member, node: syntax.Call, hint: Type | None) -> ir.Expr | None:
        name, call = member.name.text, Invocation(member.name, node.args, node.span, member.generics)
        receiver = self.infer(member.base)
        type = receiver.type
        if isinstance(type, Tensor) and name in ("stride", "numel"):
            with self.asking_the_host():
                return self._asked(
                    (tensors.numel if name == "numel" else tensors.HOST_METHODS[name])(self, receiver, call)
                )
        if isinstance(receiver, ir.TypeValue) and name in TYPE_TESTS:
            call.take()
            return is_among(receiver.of, TYPE_TESTS[name], node.span)
        if isinstance(type, Tile | Block) and name in ("to", "bitcast") and member.generics:
            call.take(generic=True)
            convert = operators.converted if name == "to" else arithmetic.bitcast
            return convert(self, receiver, terms.element_of(self, member.generics[0].value), node.span)
        self.previewed[member.base] = receiver
        if not isinstance(type, Tile | Block | Pointers | Tensor | Descriptor):
            return None
        methods = DESCRIPTOR_METHODS if isinstance(type, Descriptor) else METHODS
        if name not in methods:
            raise names.unknown_member(member.name, type, list(methods))
        call.args = (syntax.Argument(member.base.span, None, member.base), *node.args)
        return methods[name].rule(Use(self, methods[name], call, hint))

    def _lifted(self, node: syntax.Call, value: ir.Expr) -> ir.Expr:
        """A function over scalars that is given blocks gives blocks."""
        call = value.value if isinstance(value, ir.Block) else value
        callee = (
            self.scopes.items.lookup(node.callee.segments[0].text) if isinstance(node.callee, syntax.Path) else None
        )
        if not isinstance(call, ir.Call) or not isinstance(callee, Callee) or not calls.applies_elementwise(callee):
            return value
        shape = shapes.common(self, call.args)
        return self._spread(value, shape) if shape else value

    def _spread(self, value: ir.Expr, shape: Shape) -> ir.Expr:
        if not isinstance(value.type, Tuple):
            return shapes.layout(
                "lifted", value, shapes.reshaped(value.type, shape), shapes.shape_arg(shape, value.span)
            )
        with self.block() as body:
            items = tuple(self._spread(item, shape) for item in build.fields(ownership.temporary(self, value)))
        result = build.tuple_of(items, value.span)
        return build.block(body, result, value.span)


def _require_modules(path: list[syntax.Name]) -> None:
    outer = "triton"
    for module in path:
        if module.text not in _MODULES.get(outer, ()):
            raise names.unknown_name(module, "Triton module", _MODULES.get(outer, ()))
        outer = module.text
