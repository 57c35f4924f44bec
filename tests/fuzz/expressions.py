"""Draws well-typed expressions. Parameters come into being as the expressions need them."""

import re
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tests.fuzz import closures, data, numbers, sorting, tree
from tests.fuzz.tree import BOOL, F32, F64, FLOATS, FP8S, I32, I64, INTS, NO_AXES, TYPES, USIZE, Const, Extent, Load, Op
from tests.fuzz.views import draw_view

_UNARY = [*(name for name in numbers.APPROXIMATE if name != "powf"), "sqrt", "floor", "ceil", "round"]
_REALS = [0.0, 1.0, 2.0, 0.5, -1.0, -0.0, 0.1, 3.0, -2.75, 1e-7, 257.0, 1 / 3, 300.3]
_INTEGERS = [
    0,
    1,
    2,
    3,
    5,
    7,
    -1,
    -3,
    16,
    100,
    127,
    255,
    40000,
    2**29 + 1,
    10**9,
    2**31 - 1,
    -(2**31),
    2**32,
    2**63 - 1,
]
_WIDE = [I64, TYPES["u64"], F32, F64]
_WIDTHS = [["i8", "u8"], ["i16", "u16", "f16", "bf16"], ["i32", "u32", "f32"], ["i64", "u64", "f64"]]


@dataclass
class Scope:
    axes: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    assignable: list = field(default_factory=list)
    owners: list = field(default_factory=list)
    """The parallel variables, and the axes of free loops: each write must name them."""
    places: list = field(default_factory=list)
    """The elements of written tensors that may be accessed again."""
    sinks: list = field(default_factory=list)
    """The variables that free loops accumulate into, each with its operation and the axes to reduce."""
    guard: frozenset = NO_AXES
    """The axes of the enclosing conditions."""
    twins: dict = field(default_factory=dict)
    slots: int = 0
    loops: int = 0
    jumps: bool = False
    in_helper: bool = False

    def inner(self, **changes):
        copies = {name: value.copy() for name, value in vars(self).items() if isinstance(value, list | dict)}
        return replace(self, **copies | changes)


def number(value, of=USIZE):
    text = repr(value) + of.name
    return Const(value, of, f"({text})" if text.startswith("-") else text)


def size(dim):
    return Const(dim.size, USIZE, dim.name)


def arithmetic(left, op, right):
    return Op(op, [left, number(right, left.type) if isinstance(right, int) else right], left.type)


def tile_of(axis):
    """The number of the axis's tile, and the extent that it indexes."""
    return tree.Method("tile", None, axis, USIZE), Extent(axis.dim, per=axis.size)


def in_order(axes):
    return sorted(axes, key=lambda axis: axis.slot)


class Expressions:
    def __init__(self, random, program):
        self.random, self.program, self.names = random, program, 0
        self.deepest = self.pick([1, 1, 1, 2, 2, 3])

    def chance(self, probability):
        """Hypothesis shrinks this to False."""
        return self.random.randrange(100) >= 100 * (1 - probability)

    def pick(self, options):
        return options[self.random.randrange(len(options))]

    def weighted(self, options):
        return self.pick([option for option, weight in options.items() for _ in range(weight)])

    def some(self, items, most=3):
        chosen = [item for item in items if self.chance(0.7)]
        return self.shuffled(chosen)[:most]

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.random.randrange(len(items))) for _ in range(len(items))]

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def type(self, *kinds):
        generic = [self.program.generic[0]] * 8 if self.program.generic else []
        options = [F32, F32, F32, I32, USIZE, USIZE, *FLOATS, *FLOATS, *INTS, BOOL, BOOL, *FP8S, *generic]
        return self.pick([of for of in options if not kinds or of.kind in kinds])

    def accumulator(self, of):
        """`T::Acc`."""
        narrow = of.prim in ("bool", "i8", "i16", "u8", "u16")
        prim = "i32" if narrow else "f32" if of.prim in numbers.FORMATS and of.prim != "f64" else of.prim
        if of.generic and self.program.generic[1] != "Float":
            return tree.Type("T::Acc", prim, of.kind)
        return TYPES[prim]

    def summand(self, total):
        """A type whose sums have the type `total`, if there is one."""
        options = [*TYPES.values(), *self.program.generic[:1] * 4] if self.program.generic else TYPES.values()
        options = [of for of in options if self.accumulator(of) == total and of.kind != "fp8"]
        return self.pick(options) if options else None

    def tensor(self, of, shape, **flags):
        if not flags and shape and self.chance(0.2):
            self.program.views.append(view := draw_view(self, of, shape))
            return view
        if not flags:
            for tensor in self.program.tensors:
                plain = not (tensor.written or tensor.optional)
                if plain and (tensor.type, tensor.shape) == (of, tuple(shape)) and self.chance(0.6):
                    return tensor
        contents = data.sample(self.random.getrandbits(32), of.prim, [extent.size for extent in shape])
        if not flags and contents.ndim > 1 and shape[-1].size and self.chance(0.08):
            contents = np.broadcast_to(contents[..., :1], contents.shape)
        tensor = tree.Tensor(self.name("y" if flags.get("written") else "x"), of, tuple(shape), data=contents, **flags)
        self.program.tensors.append(tensor)
        return tensor

    def parameter(self, of, optional=False, absent=False):
        value = None if absent else data.sample(self.random.getrandbits(32), of.prim, ()).item()
        self.program.scalars.append((var := tree.Var(self.name("p"), of), value, optional))
        return var

    # Leaves

    def literal(self, of, bare=False):
        """With `bare` it has no suffix, and must stand beside a value that has a type."""
        if of.kind == "bool":
            return self.pick([Const(False, of, "false"), Const(True, of, "true")])
        if not bare and of.kind != "fp8" and of.name not in ("usize", "T::Acc") and self.chance(0.08):
            top = numbers.FORMATS[of.prim][2] if of.prim in numbers.FORMATS else None
            low, high = (-top, top) if top else numbers.limits(numbers.dtype_of(of.prim))
            return self.pick([Const(low, of, f"{of}::MIN"), Const(high, of, f"{of}::MAX")])
        if of.generic and not bare:
            return Op("as", [self.literal(F32 if of.kind == "float" else I32)], of)
        if of.generic:
            value = self.pick(_REALS if of.kind == "float" else [1, 2, 0, 3, 100])
        elif of.kind == "int":
            low, high = numbers.limits(numbers.dtype_of(of.prim))
            value = self.pick([n for n in [*_INTEGERS[:8], *_INTEGERS, low, high] if low <= n <= high])
        elif of == F32 and self.chance(0.05):
            return Const(-float("inf"), of, "f32::NEG_INFINITY")
        else:
            value = self.pick(_REALS)
        return Const(value, of, repr(value)) if bare else number(value, of)

    def leaf(self, scope, of, axes):
        known = [x for x in (*scope.variables, *scope.places, *scope.axes) if x.type == of and x.axes <= axes]
        if known and self.chance(0.9 if scope.in_helper else 0.6):
            found = self.pick(known)
            return self._neighbour(scope, found) if isinstance(found, Load) else found
        if scope.variables and self.chance(0.8 if scope.in_helper else 0.2):
            other = self.pick(scope.variables)
            if other.axes <= axes:
                return Op("as", [other], of)
        if scope.in_helper or self.chance(0.08):
            return self.literal(of)
        if of == USIZE and self.chance(0.7):
            return self._position(scope)
        if of.kind != "fp8" and self.chance(0.1):
            return self.parameter(of)
        return self.load(scope, of, self.some(in_order(axes)))

    def _position(self, scope):
        fixed = [axis for axis in scope.axes if axis.size]
        if fixed and self.chance(0.4):
            axis = self.pick(fixed)
            return tree.Method(self.pick(["start", "end", *["tile"] * 2 * axis.numbered]), None, axis, USIZE)
        return self.parameter(USIZE) if self.chance(0.3) else size(self.pick(self.program.dims))

    def _neighbour(self, scope, place):
        """`place`, or an element beside it that the same program owns."""
        movable = [at for at, x in enumerate(place.indices) if isinstance(x, tree.Axis | tree.Var)]
        movable = [at for at in movable if scope.twins.get(place.indices[at], place.indices[at]) not in scope.owners]
        if not movable or self.chance(0.4):
            return place
        indices, at = list(place.indices), self.pick(movable)
        indices[at] = arithmetic(indices[at], self.pick("+-"), 1)
        return Load(place.tensor, indices, self.literal(place.type))

    def load(self, scope, of, axes, **flags):
        """A read with exactly these axes."""
        if of == USIZE:
            return Op("as", [self.load(scope, self.pick([I32, I64]), axes, **flags)], of)
        counters = [var for var in scope.variables if var.dim and self.chance(0.6)]
        along = self.shuffled([*axes, *counters[: 4 - len(axes)]])
        indices, shape = list(along), [Extent(index.dim) for index in along]
        fill = None
        if along and self.chance(0.3):
            at = self.random.randrange(len(along))
            fill = self.literal(of) if self.chance(0.4) else None
            indices[at], shape[at] = self.index(scope, along[at], frozenset(axes), strays=bool(fill))
        self.add_tile(scope, indices, shape)
        return Load(self.tensor(of, shape, **flags), indices, fill)

    def add_tile(self, scope, indices, shape):
        """May give an access one more index: the number of a tile."""
        numbered = [axis for axis in scope.axes if axis.numbered]
        if numbered and len(indices) < 4 and self.chance(0.25):
            at, (index, extent) = self.random.randint(0, len(indices)), tile_of(self.pick(numbered))
            indices.insert(at, index)
            shape.insert(at, extent)

    def index(self, scope, position, axes, strays):
        """An index computed from `position`, and its dimension. Unless it `strays`, it is nearly always in range."""
        dim, step = position.dim, self.pick([2, 4, 16, 3])
        match self.pick(["divided", "upper", "shifted", "mirrored", "odd", "any", "any"]):
            case "divided":
                return arithmetic(position, "/", step), Extent(dim, per=step)
            case "upper":
                return arithmetic(position, "+", size(dim)), Extent(dim, 2)
            case "shifted":
                more = 0 if strays or self.chance(0.05) else step
                return arithmetic(position, self.pick("+-") if strays else "+", step), Extent(dim, more=more)
            case "mirrored":
                return arithmetic(arithmetic(size(dim), "-", 1), "-", position), Extent(dim)
            case "odd":
                return arithmetic(arithmetic(number(2), "*", position), "+", 1), Extent(dim, 2)
        of = self.type("int")
        index = self.having(scope, of, position.axes, 1, also=axes)
        if strays:
            return index, Extent(dim)
        return Op("clamp", [Op("as", [index], USIZE), number(0), size(dim)], USIZE), Extent(dim, more=1)

    # Trees

    def having(self, scope, of, axes, depth, also=NO_AXES):
        """An expression with all of `axes`, and perhaps some of `also`."""
        axes = frozenset(axes)
        if self.chance(0.25):
            return self.load(scope, of, in_order(axes))
        value = self.expression(scope, of, axes | also, depth)
        if axes <= value.axes:
            return value
        if not value.axes and not scope.guard and self.chance(0.3):
            return Op("full", [value, *in_order(axes)], of)
        other = self.load(scope, of, in_order(axes))
        if of.kind == "fp8":
            return other
        return Op("^" if of.kind == "bool" else self.pick("+*-"), self.shuffled([value, other]), of)

    def expression(self, scope, of, axes, depth):
        """An expression with some of `axes`."""
        depth = min(depth, self.deepest)
        if depth <= 0 or self.chance(0.12):
            return self.leaf(scope, of, axes)
        if of == USIZE and axes and self.chance(0.3):
            # Past 32 bits, by a product whose bound the launch must check.
            product = arithmetic(self.pick(in_order(axes)), "*", self.pick([2**29 + 1, 10**9]))
            return arithmetic(product, self.pick("+-*"), self.leaf(scope, of, axes))
        host = not scope.in_helper
        across = host and not scope.guard and any(not axis.free for axis in scope.axes)
        ways = {
            self._operation: 12 * (of.kind != "fp8"),
            self._cast: 4,
            self._select: 3,
            self._call: int(host and of.name != "T::Acc"),
            self._option: int(host and of.kind != "fp8"),
            self._outlined: int(host),
            partial(closures.draw, self): 2 * host,
            self._across: 6 * across,
        }
        return self.weighted(ways)(scope, of, axes, depth - 1) or self.leaf(scope, of, axes)

    def _pair(self, scope, of, axes, depth):
        first = self.expression(scope, of, axes, depth)
        second = self.literal(of, bare=True) if self.chance(0.25) else self.expression(scope, of, axes, depth)
        return self.shuffled([first, second])

    def _operation(self, scope, of, axes, depth):
        def operands(count=1):
            return [self.expression(scope, of, axes, depth) for _ in range(count)]

        if of.kind == "bool":
            return self._test(scope, axes, depth)
        ops = (
            ["+", "-", "*"] * 3
            + ["min", "max", "clamp", "abs"]
            + ["neg"] * (of.generic or of.prim[0] != "u" or of == USIZE)
        )
        ops += {"float": ["/", "%", "fma", "powf", "unary", "unary", "unary", "rand"], "number": ["/", "%"]}.get(
            of.kind, ["/", "%", "cdiv", "&", "|", "^", "<<", ">>", "!"]
        )
        match op := self.pick(ops):
            case "abs" | "!" | "neg" | "unary":
                return Op({"neg": "-", "unary": self.pick(_UNARY)}.get(op, op), operands(), of)
            case "clamp" | "fma":
                return Op(op, operands(3), of)
            case "rand":
                args = [self.expression(scope, self.pick([USIZE, I64]), some, 0) for some in (NO_AXES, axes)]
                if self.chance(0.5):
                    op, args = "fast_rand", [*args, self.expression(scope, self.pick([USIZE, I64]), axes, 0)]
                return Op("as", [Op(op, args, F32)], of)
            case "<<" | ">>":
                by = self.type("int")
                return Op(op, [*operands(), Op("&", [self.leaf(scope, by, axes), Const(7, by, "7")], by)], of)
            case "/" | "%" | "cdiv" if of.kind != "float":
                return self._division(scope, op, *operands(2))
        return Op(op, self._pair(scope, of, axes, depth), of)

    def _division(self, scope, op, left, right):
        of = left.type
        if self.chance(0.4):
            value = self.pick([2, 3, 7, 16, 1] + [-1, -4] * (of.name[0] == "i" or of == USIZE))
            return Op(op, [left, Const(value, of, repr(value))], of)
        # An arm may hold no reduction, and its reads gain the condition's axes, which `full` would refuse.
        simple = not re.search(r"\.[a-z]|full|dot|f\d+[(:]", f"{left} {right}")
        if simple and not isinstance(right, Const) and self.chance(0.8):
            if of.kind == "int" and self.chance(0.5):  # Zero should be common.
                right = Op("&", [right, Const(3, of, "3")], of)
            return Op("if", [Op("!=", [right, Const(0, of, "0")], BOOL), Op(op, [left, right], of), left], of)
        return Op(op, [left, Op("|" if of.kind == "int" else "max", [right, Const(1, of, "1")], of)], of)

    def _test(self, scope, axes, depth):
        comparison = self.pick(["<", "<=", ">", ">=", "==", "!="])
        match self.pick(["compare"] * 3 + ["positions"] * 2 * bool(axes) + ["logic", "not", "nan"]):
            case "compare":
                return Op(comparison, self._pair(scope, self.type("int", "float", "number"), axes, depth), BOOL)
            case "positions":
                return self.position_test(scope, axes)
            case "logic":
                left = self.expression(scope, BOOL, axes, depth)
                right = self.expression(scope.inner(guard=scope.guard | left.axes), BOOL, axes, depth)
                return Op(self.pick(["&&", "||", "&", "|", "^", "==", "!="]), [left, right], BOOL)
            case "not":
                return Op("!", [self.expression(scope, BOOL, axes, depth)], BOOL)
        return Op("is_nan", [self.expression(scope, self.type("float"), axes, depth)], BOOL)

    def position_test(self, scope, axes):
        """A test such as `n <= m + 2`, on which a loop may be peeled."""
        first, *others = self.shuffled(in_order(axes))
        sides = [first, others[0] if others else self._position(scope)]
        for _ in range(self.random.randrange(3)):
            at = self.random.randrange(2)
            term = self._position(scope) if self.chance(0.4) else number(self.pick([1, 2, 16, 17]))
            sides[at] = Op(self.pick("+-"), self.shuffled([sides[at], term]), USIZE)
        return Op(self.pick(["<", "<=", ">", ">="]), sides, BOOL)

    def _cast(self, scope, of, axes, depth):
        alike = [name for names in _WIDTHS if of.name in names for name in names if name != of.name]
        if alike and self.chance(0.15):
            return Op("bitcast", [self.expression(scope, TYPES[self.pick(alike)], axes, depth)], of)
        return Op("as", [self.expression(scope, self.type(), axes, depth)], of)

    def _select(self, scope, of, axes, depth):
        condition = self.expression(scope, BOOL, axes, max(depth, 1))
        arms = self._pair(scope.inner(guard=scope.guard | condition.axes), of, axes, depth)
        return Op("if", [condition, *arms], of)

    def _option(self, scope, of, axes, depth):
        otherwise, absent = self.expression(scope, of, axes, depth), self.chance(0.5)
        if of == USIZE or not otherwise.axes or any(axis.dim.pack is not None for axis in otherwise.axes):
            inside = self.parameter(of, optional=True, absent=absent)
            name = inside.name
        else:
            along = self.shuffled(in_order(otherwise.axes))
            inside = Load(self.tensor(of, [Extent(axis.dim) for axis in along], optional=True, absent=absent), along)
            name = inside.tensor.name
        return tree.IfSome(name, not absent, Op("^" if of == BOOL else "+", [inside, otherwise], of), otherwise)

    def _call(self, scope, of, axes, depth):
        generic = self.program.generic
        types = [*(generic[:1] if generic else []), of, self.type()]
        inside = Scope(variables=[tree.Var(self.name("a"), param) for param in types], in_helper=True)
        exits = [
            (self.expression(inside, BOOL, NO_AXES, 1), self.expression(inside, of, NO_AXES, 1))
            for _ in range(self.random.randrange(3))
        ]
        generics = f"<T: {generic[1]}>" if generic else ""
        result = self.expression(inside, of, NO_AXES, 2)
        self.program.helpers.append(helper := tree.Helper(self.name("f"), generics, inside.variables, exits, [result]))
        return tree.Call(helper, [self.expression(scope, param, axes, depth - 1) for param in types], of)

    def _outlined(self, scope, of, axes, depth):
        value = self.expression(scope, of, axes, depth + 1)
        words = set(re.findall(r"\w+", str(value)))
        variables = [
            var for var in (*scope.variables, *(var for var, _, _ in self.program.scalars)) if var.name in words
        ]
        used = [axis for axis in scope.axes if axis.name in words or any(axis in var.axes for var in variables)]
        tensors = [tensor for tensor in (*self.program.tensors, *self.program.views) if tensor.name in words]
        # Where a view has a pack, and whether it still is one, depends on its sources.
        packed = [t.packed or (t in self.program.views and any(e.dim.pack for e in t.shape)) for t in tensors]
        bound = {axis.dim for axis in used} | {e.dim for t in tensors for e in t.shape if e == Extent(e.dim)}
        needed = {dim for dim in self.program.dims if dim.name in words} | {e.dim for t in tensors for e in t.shape}
        needed |= {var.dim for var in variables if var.dim}
        # An `Axis` parameter has no `tile()`.
        stays = words & {"Some", "tile"} or any(packed) or any(tensor.written for tensor in tensors)
        stays = stays or any(closure.name in words for closure in self.program.closures)
        if stays or not used or not needed <= bound:
            return value
        helper = tree.Outlined(self.name("f"), self.program.generic, value, [*tensors, *used, *variables])
        self.program.helpers.append(helper)
        return helper

    def _across(self, scope, of, axes, depth):
        axis = self.pick([axis for axis in scope.axes if not axis.free])
        others = frozenset(self.some(in_order(axes - {axis}), 2))
        if axis.whole and axis in axes and self.chance(0.4):
            return sorting.draw(self, scope, of, axis, others, depth)
        ops = {"bool": ["any", "all"], "fp8": []}.get(of.kind, ["max", "min", "sum", "sum", "sum", "cumsum"])
        twins = [twin for twin, first in scope.twins.items() if first is axis and twin in axes]
        ops = [*ops, *["argmax", "argmin"] * 2 * (of == USIZE), *["at"] * bool(axis.size), *["rename"] * 4 * len(twins)]
        match op := ops and self.pick(ops):
            case []:
                return None
            case "sum":
                return self.reduction(scope, "+", of, others, [axis], depth)
            case "cumsum":
                if axis not in axes or not (source := self.summand(of)):
                    return None
                reverse = Const(True, BOOL, "true") if self.chance(0.4) else None
                return tree.Method(op, self.having(scope, source, {axis}, depth, others), axis, of, reverse)
            case "at":
                start, end = (tree.Method(query, None, axis, USIZE) for query in ("start", "end"))
                position = self.pick([start, arithmetic(end, "-", 1)])
                return tree.Method(op, self.having(scope, of, {axis}, depth, others), axis, of, position)
            case "rename":
                return tree.Method(op, self.having(scope, of, {axis}, depth, others - set(twins)), axis, of, twins[0])
        source = self.type("int", "float", "number") if op.startswith("arg") else of
        return tree.Method(op, self.having(scope, source, {axis}, depth, others), axis, of)

    def reduction(self, scope, op, of, axes, reduced, depth):
        """A value that is reduced by `op` over each axis of `reduced`, and has some of `axes`."""
        if op == "+" and of in _WIDE and any(axis.free for axis in reduced) and self.chance(0.3):
            return self._widened(scope, of, axes, reduced, depth)
        return self._reduction(scope, op, of, axes, reduced, depth)

    def _widened(self, scope, of, axes, reduced, depth):
        """The cast of a partial sum of integers, which may be scaled, or joined with another."""
        narrow = self.pick([I32, I32, TYPES["u32"], *([I64, TYPES["u64"]] if of.kind == "float" else [])])
        if self.program.generic and self.program.generic[1] == "Int" and self.chance(0.5):
            narrow = self.accumulator(self.program.generic[0])
        value = self._reduction(scope, "+", narrow, axes, reduced, depth)
        if self.chance(0.3):
            value = Op(self.pick("+-"), [value, self._reduction(scope, "+", narrow, axes, reduced, 0)], narrow)
        if self.chance(0.3):
            value = Op("*", self.shuffled([value, self.literal(narrow, bare=True)]), narrow)
        return tree.Widened("as", [value], of)

    def _reduction(self, scope, op, of, axes, reduced, depth):
        source = self.summand(of) if op == "+" else of
        if source is None:
            return None
        first, *rest = reduced
        sides = self.shuffled([*rest, *in_order(axes)][:2])
        if op == "+" and len(rest) <= 2 == len(sides) and of in (F32, F64, I32) and self.chance(0.8):
            if self.chance(0.5):
                over, rest, sides = self._any_rank(first, rest, axes)
            else:
                over, sides = [first], [{side} for side in sides]
            value = self._dot(scope, of, over, sides, depth)
        else:
            method = {"+": "sum", "|": "any", "&": "all"}.get(op, op)
            kept = frozenset(in_order(axes)[: 3 - len(reduced)])
            operand = self.having(scope, source, {*reduced, *(kept if self.chance(0.7) else ())}, depth, kept)
            value = tree.Method(method, operand, first, of)
        for axis in rest:
            value = tree.Method("sum" if op == "+" else value.op, value, axis, of)
        return value

    def _any_rank(self, first, rest, axes):
        """The axes that a product contracts, those that are summed after it, and the others of each operand."""
        over = [first, *(axis for axis in rest[:1] if self.chance(0.5))]
        rest, sides = [axis for axis in rest if axis not in over], (set(), set())
        for axis in [*rest, *in_order(axes)][: 4 - len(over)]:
            for side in self.pick([sides[:1]] * 3 + [sides[1:]] * 2 + [sides]):
                side.add(axis)
        return over, rest, sides

    def _dot(self, scope, of, over, sides, depth):
        generic = [self.program.generic[0]] * 3 if self.program.generic and self.program.generic[1] == "Float" else []
        source = {F64: F64, I32: TYPES["i8"]}.get(of) or self.pick([*FLOATS[:3], *FLOATS[1:3], FP8S[0], *generic])
        operands = []
        for side in sides:
            own, both = self.pick(FP8S) if source.kind == "fp8" else source, frozenset({*side, *over})
            if self.chance(0.25):
                operand = self.having(scope.inner(guard=both), own, both, 0)
                operand = Op("if", [self.position_test(scope, both), operand, self.literal(own)], own)
            elif self.chance(0.4):
                operand = self.having(scope, own, both, depth)
            else:
                operand = self.load(scope, own, in_order(both))
            operands.append(operand)
        return tree.Dot(*operands, over, of)
