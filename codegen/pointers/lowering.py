"""Lowering of the flat body of a pointer kernel.

Triton lines blocks up by itself, so all that a value need say of its shape is whether it is a block. Then it has the
one axis `lanes`, and the rules for tile conditions serve the functions over scalars that are applied to blocks.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import takewhile

from tgc.codegen.names import Names
from tgc.codegen.pointers.constants import OUTLINE
from tgc.codegen.pointers.faults import Faults
from tgc.codegen.pointers.indices import Indices
from tgc.codegen.text import Code, call, citation, conditional, infix, literal, place, prefix, tuple_of
from tgc.codegen.triton import numbers, spellings
from tgc.codegen.triton.combine import combine_function
from tgc.codegen.triton.elementwise import INDEX
from tgc.codegen.triton.values import Value
from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.elements import REAL, Prim, possible
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import BOOL, Block, Descriptor, Pointers, Tile, Type
from tgc.dsl.ir import analysis
from tgc.dsl.pointers.static import is_static, may_be

_ACCESSES = ("load", "store", "atomic")
_REDUCTIONS = ("sum", "max", "min")
_LONGEST_CONDITION = 256
"""In nodes. A chain of variables could double a condition at each link."""


class Lowering(Indices):
    def __init__(self, names: Names, module: Names, function: ir.Function) -> None:
        super().__init__(names, {})
        self.helpers: list[str] = []
        self.given: set[Symbol] = set()
        """The parameters whose exact values the outline has."""
        self._module, self._function = module, function
        self._faults = Faults(function.body)
        self._lanes = Symbol("lanes", function.span)
        self._conditions: dict[tuple[Symbol, bool], ir.Expr] = {}
        self._crowded = False
        """Whether the statement at hand has several accesses, each of which then needs a line of its own."""

    def statement(self, node: ir.Stmt) -> None:
        inner = [] if isinstance(node, ir.If | ir.For | ir.While) else ir.find(node, ir.Intrinsic)
        self._crowded = sum(call.role in _ACCESSES for call in inner) > 1
        match node:
            case ir.Assert():
                self._assert(node)
            case ir.Derive():
                self.derive(
                    node, named=node in takewhile(lambda first: isinstance(first, ir.Derive), self._function.body)
                )
            case ir.Let(symbol, value, mutable=True):
                lowered = self.expression(value)
                self._declare(symbol, Tile(lowered.elem))
                self.assign(symbol, lowered)
            case ir.Let(symbol, value) if value.type == BOOL:
                super().statement(node)
                for outcome in (True, False):
                    constant = may_be(value, outcome, self.is_static, self._conditions)
                    if constant is not None and len(list(ir.walk(constant))) <= _LONGEST_CONDITION:
                        self._conditions[symbol, outcome] = constant
            case ir.Declare(symbol, of) if not isinstance(of, Tile):
                self._declare(symbol, Tile(self._value(Code(""), of).elem))
            case ir.Evaluate(ir.Intrinsic(role="store" | "atomic" | "effect") as effect):
                self.lines.add(self.expression(effect).code)
            case ir.While(condition):
                entered = self._may_be(condition, True)
                with self._only_if(entered), self.outline.block(f"with {OUTLINE}.loop()"), self.perhaps():
                    super().statement(node)
            case _:
                super().statement(node)
        self.flush()

    def expression(self, node: ir.Expr) -> Value:
        match node:
            case ir.Intrinsic() if not self.is_static(node):
                return self._intrinsic(node)
            case ir.Combination():
                return self._combination(node)
            case ir.Field(of, position):
                return self._value(self.expression(of).code.then(f"[{position}]"), node.type)
            case ir.Const(type=Block(shape, elem) | Pointers(shape, elem)):
                return self._placeholder(node, self.shape(shape, node), self.type(elem))
            case ir.Select(condition, then, otherwise) if self.is_static(condition):
                chosen = Symbol("chosen", node.span)
                arms = ((ir.Assign(chosen, arm, span=node.span),) for arm in (then, otherwise))
                self._declare(chosen, Tile(node.elem))
                self._branch(ir.If(condition, *arms, span=node.span))
                return self.variables[chosen]
        return super().expression(node)

    def binary(self, left: Value, op: str, right: Value, node: ir.Node) -> Value:
        sums_blocks = op in ("+", "-") and left.axes and right.axes and left.elem in self._counting
        if sums_blocks and isinstance(node, ir.Binary) and self._faults.in_sum(node):
            left, right = _hiding_contiguity(left), _hiding_contiguity(right)
        return super().binary(left, op, right, node)

    def _assert(self, node: ir.Assert) -> None:
        """A launch check if the host has what it reads, and knows that a check of parameters is reached.

        Only the CPU checks any other, which stands in a helper.
        """
        shown = [part for part in node.message if isinstance(part, ir.Expr)]
        given = self.given if self.is_reached else set()
        if all(
            is_static(part, lambda s: self.variables[s].constant or s in given) for part in (node.condition, *shown)
        ):
            parts = (literal(part) if isinstance(part, str) else self.static(part) for part in node.message)
            self.require(self.static(node.condition), node, *parts)
        else:
            text = "".join(part if isinstance(part, str) else ".." for part in node.message)
            self.lines.add(
                call("tg.check", self.expression(node.condition).code, literal(f"{place(node.span)}: {text}"))
            )

    def _value(self, code: Code, of: Type) -> Value:
        if isinstance(of, Block | Pointers):
            return Value(code, of.elem, (self._lanes,) if of.shape else ())
        return Value(code, of.elem if isinstance(of, Tile | Descriptor) else Prim.BOOL)

    def _placeholder(self, node: ir.Const, shape: Code, dtype: Code) -> Value:
        if isinstance(node.type, Pointers):
            code = call("tl.full", shape, 0, numbers.I64).method("to", call("tl.pointer_type", dtype))
        else:
            code = call("tl.broadcast_to", call("tg.const", 0, dtype), shape)
        return self._value(code, node.type)

    # Variables and branches

    def assign(self, symbol: Symbol, value: Value) -> None:
        if symbol in self._faults.circling and value.axes and self._doubts:
            value = value.spelt(call("tg.stop_layout_search", value.code))
        super().assign(symbol, value)
        if value.axes or any(guard.axes for guard in self.guards[self._depths[symbol] :]):
            self.variables[symbol] = replace(self.variables[symbol], axes=(self._lanes,))

    def _selects(self, statements: ir.Body) -> bool:
        branch = next((statement for statement in statements if isinstance(statement, ir.If)), None)
        return branch is not None and self._is_per_element(branch)

    def _is_per_element(self, node: ir.If) -> bool:
        """Whether the branch is that of a function over scalars, and meets a block."""
        parts = [part for part in ir.walk(node) if not _is_scalar_where(part)]
        if any(isinstance(part, ir.Intrinsic | ir.For | ir.While | ir.Scan | ir.Assert) for part in parts):
            return not self.branches
        lifted = (isinstance(part, ir.Assign) and isinstance(part.value.type, Tile) for part in parts)
        named = analysis.used(node) | {part.symbol for part in parts if isinstance(part, ir.Assign)}
        meets_block = any(self.variables[symbol].axes for symbol in named & self.variables.keys())
        tests_block = any(
            self.variables[symbol].axes for symbol in analysis.used(node.condition) & self.variables.keys()
        )
        return not self.branches or tests_block or (meets_block and any(lifted))

    def _branch(self, node: ir.If) -> None:
        if not self.is_static(node.condition):
            outer, self.branches = self.branches, not self._is_per_element(node)
            self._branch_at_run_time(node)
            self.branches = outer
            return
        test = self.computed(node.condition)
        self.flush()
        arms = [(f"if {test}", node.then)]
        if node.otherwise:
            arms.append(("else", node.otherwise))
        for header, arm in arms:
            with self.lines.block(header), self.outline.block(header):
                self.body(arm)

    def _branch_at_run_time(self, node: ir.If) -> None:
        """See Note [Partly constant conditions]."""
        condition = self.expression(node.condition)
        holds, fails = (self._may_be(node.condition, outcome) for outcome in (True, False))
        self.flush()
        if not condition.constant and (not self.branches or condition.axes):
            condition = self._copied(condition, "condition")
            negated = condition.spelt(prefix("~", condition.code))
            for guard, feasible, arm in ((condition, holds, node.then), (negated, fails, node.otherwise)):
                with self._only_if(feasible if arm else None), self.guarded(guard):
                    self.body(arm)
            return
        plain = condition.constant or self._is_settled(node.condition)
        test = condition.code if plain else self._hiding_dead_code(condition)
        # The whole test becomes a constant, since Triton drops a variable that only one arm of a real branch assigns.
        for feasible, settled in ((holds, False), (fails, True)):
            test = conditional(feasible, test, literal(settled)) if feasible else test
        arms = [(f"if {test}", holds, node.then)]
        if node.otherwise:
            arms.append(("else", fails, node.otherwise))
        for header, feasible, arm in arms:
            image = self.outline.block(f"if {feasible}") if feasible else nullcontext()
            with self.lines.block(header), image, self.perhaps():
                self.body(arm)

    def _may_be(self, condition: ir.Expr, outcome: bool) -> Code | None:
        constant = may_be(condition, outcome, self.is_static, self._conditions)
        return None if constant is None else self.computed(constant)

    @contextmanager
    def _only_if(self, constant: Code | None) -> Iterator[None]:
        if constant is None:
            yield
            return
        self.flush()
        with self.lines.block(f"if {constant}"), self.outline.block(f"if {constant}"):
            yield

    # Intrinsics

    def _intrinsic(self, node: ir.Intrinsic) -> Value:
        if node.role == "index":
            return self._index(node)
        if node.role == "layout":
            return self._layout(node)
        if node.function == "load" and any(arg.keyword == "other" for arg in node.args):
            return self._masked_load(node)
        args = list(map(self._argument, node.args))
        self._note(node)
        if node.function in _REDUCTIONS:
            args[0] = self._reduction_operand(args[0], node.type)
        if node.function == "make_tensor_descriptor":
            return self._descriptor(node, args)
        if node.function == "gather":
            return self._gather(node, args)
        return self._result(_called(node, args), node)

    def _result(self, code: Code, node: ir.Intrinsic) -> Value:
        value = self._value(code, node.type)
        return self.named(value, "loaded") if self._crowded and node.role == "load" else value

    def _masked_load(self, node: ir.Intrinsic) -> Value:
        pointer, mask, other = map(self.expression, node.operands[:3])
        options = list(map(self._argument, node.args[3:]))
        self._note(node)

        def read(mask: Value, other: Value) -> Code:
            return _called(node, [*(self.exact(value).code for value in (pointer, mask, other)), *options])

        of = node.operands[2].type
        single = isinstance(of, Block) and all(size.constant == 1 for size in of.shape)
        if numbers.is_sound_other(replace(other, axes=()) if single else other):
            return self._result(read(mask, other), node)
        mask = self.named(self.exact(mask), "inside")
        zeroed = read(mask, self.literal(0, other.elem))
        return self._result(call("tl.where", mask.code, zeroed, self.exact(other).code), node)

    def _reduction_operand(self, operand: Code, result: Type) -> Code:
        """The operand of a reduction, kept from a faulty pass of Triton's. See `tg.hide_read_from_reduction`."""
        least = 0 if self.depth else 2
        exposed = isinstance(result, Block) and len(result.shape) >= least and possible(result.elem) & REAL
        return call("tg.hide_read_from_reduction", operand) if exposed else operand

    def _argument(self, arg: ir.Arg) -> Code:
        def lowered(node: ir.Expr) -> Code:
            return self.exact(self.expression(node)).code if arg.typed else self.static(node)

        if not isinstance(arg.value, tuple):
            return lowered(arg.value)
        if arg.keyword == "offsets":
            return tuple_of(call("tg.coordinate", self.tensor(self.expression(item)).code) for item in arg.value)
        return tuple_of(map(lowered, arg.value))

    def _note(self, node: ir.Intrinsic) -> None:
        """Tells the cost model of an access or a product, and cites its line for the error of a stray access."""
        if node.role in _ACCESSES:
            [place_type] = [a.type for a in node.operands[:1] if isinstance(a.type, Pointers | Descriptor)]
            shape, dtype = self.shape(place_type.shape, node), self.type(place_type.elem)
            self.outline.add(call(f"{OUTLINE}.access", literal(node.role), shape, dtype))
            self.lines.comment(citation(node.span))
        elif node.role == "dot":
            left, right = (operand.type for operand in node.operands[:2])
            assert isinstance(left, Block) and isinstance(right, Block)
            sizes = self.shape((*left.shape[-2:], right.shape[-1]), node).text[1:-1]
            precision = next(self._argument(arg) for arg in node.args if arg.keyword == "input_precision")
            self.outline.add(call(f"{OUTLINE}.dot", sizes, self.type(left.elem), precision))

    def _descriptor(self, node: ir.Intrinsic, args: list[Code]) -> Value:
        base, shape, strides = (
            self.named(Value(code, Prim.BOOL), wish).code
            for code, wish in zip(args, ("base", "shape", "strides"), strict=False)
        )
        assert isinstance(node.type, Descriptor)
        rank, what = len(node.type.shape), "a descriptor's base and outer strides must be multiples of 16 bytes"
        self.lines.add(
            call("tg.check", call("tg.fits_descriptor", base, shape, strides), literal(f"{place(node.span)}: {what}"))
        )
        sizes = tuple_of(shape.then(f"[{at}]").method("to", "tl.int32") for at in range(rank))
        steps = tuple_of([*(strides.then(f"[{at}]") for at in range(rank - 1)), 1])
        return self._value(_called(node, [base, sizes, steps, *args[3:]]), node.type)

    def _gather(self, node: ir.Intrinsic, args: list[Code]) -> Value:
        source, index = (
            self.named(Value(code, Prim.BOOL), wish).code for code, wish in zip(args, ("source", "index"), strict=False)
        )
        size = source.then(f".shape[{args[2]}]")
        self.lines.add(call("tg.check_index", index, size, None, literal(place(node.span))))
        return self._value(_called(node, [source, call("tg.lane", index, size), args[2]]), node.type)

    def _layout(self, node: ir.Intrinsic) -> Value:
        first = self.tensor(self.expression(node.operands[0]))
        if node.function == "itself":
            code = first.code
        elif node.function == "lifted":
            code = call("tg.spread", first.code, self._argument(node.args[1]))
        elif node.function.startswith("["):
            code = first.code.then(node.function)
        else:
            code = _called(node, [first.code, *map(self._argument, node.args[1:])])
        return replace(self._value(code, node.type), narrow=first.narrow, in_runs=first.in_runs)

    def _index(self, node: ir.Intrinsic) -> Value:
        if node.function in ("program_id", "num_programs", "arange"):
            args = [self.static(operand) for operand in node.operands]
            value = self._value(call(f"tl.{node.function}", *args).method("to", INDEX), node.type)
            return replace(value, narrow=self.interval(call(f"{OUTLINE}.{node.function}", *args)))
        values = list(map(self.expression, node.operands))
        if node.function == "where":
            return self.where(*values)
        pointer, offset = values
        if not possible(offset.elem) <= {Prim.USIZE, Prim.I32, Prim.I64}:
            offset = self.cast(offset, Prim.I64)
        if offset.axes and self._faults.in_offsets:
            offset = _hiding_contiguity(offset)
        code = offset.code if offset.number is not None and offset.narrow else self.tensor(offset).code
        return self._value(infix(pointer.code, "+", code), node.type)

    def _combination(self, node: ir.Combination) -> Value:
        operands = [self.exact(self.expression(operand)) for operand in node.operands]
        name = self._module.fresh(f"{self._function.symbol.name}_combine")
        text, carried = combine_function(name, replace(node, reverse=False), [operand.elem for operand in operands])
        self.helpers.append(text)
        first = self.named(operands[0], "operand").code
        extras = (call("tl.broadcast_to", call("tg.const", 0, self.type(of)), first.then(".shape")) for of in carried)
        assert isinstance(node.type, types.Tuple)
        inputs = [
            self._reduction_operand(first, node.type.items[0]),
            *(operand.code for operand in operands[1:]),
            *extras,
        ]
        options = {"reverse": node.reverse or None, "keep_dims": node.keep_dims or None}
        function = spellings.intrinsic(node.function)
        return Value(call(function, tuple_of(inputs), node.position, name, **options), Prim.BOOL)


def _hiding_contiguity(value: Value) -> Value:
    return replace(value, code=call("tg.hide_contiguity_from_sum", value.code), in_runs=True)


def _is_scalar_where(node: ir.Node) -> bool:
    return isinstance(node, ir.Intrinsic) and node.function == "where" and isinstance(node.type, Tile)


def _called(node: ir.Intrinsic, codes: list[Code]) -> Code:
    args = [f"{arg.keyword}={code}" if arg.keyword else code for arg, code in zip(node.args, codes, strict=True)]
    function = spellings.intrinsic(node.function)
    return codes[0].method(function[1:], *args[1:]) if function.startswith(".") else call(function, *args)
