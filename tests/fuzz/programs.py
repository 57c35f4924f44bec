"""Draws whole programs that the checker must accept, with the arguments of a call.

All choices come from one `random.Random`: hypothesis's own, which shrinks, or a seeded one for long runs.
"""

import numpy as np

from tests.fuzz import statements as stmt
from tests.fuzz import tree
from tests.fuzz.expressions import Expressions, Scope, arithmetic, in_order, number, size, tile_of
from tests.fuzz.tree import BOOL, F32, F64, I32, I64, NO_AXES, TYPES, USIZE, Axis, Const, Extent, Load, Op, Var
from tests.fuzz.views import draw_view

_BOUNDS = {
    "Float": ("float", ["f32", "f16", "bf16"]),
    "Float | f64": ("float", ["f32", "f16", "bf16", "f64"]),
    "Int": ("int", ["i8", "i16", "i32", "i64", "u8", "u32", "u64"]),
    "Float | Int": ("number", ["f16", "bf16", "f32", "i8", "i32", "u8", "u64"]),
}
_ATOMIC = [F32, F32, I32, I32, F64, I64, TYPES["u32"], TYPES["u64"]]


def draw_program(random):
    return _Programs(random).draw()


def _as_value(node):
    """A `let` of a bare axis or `Index` would give it a second name."""
    is_index = getattr(node, "dim", None) or getattr(node, "op", None) == "tile"
    return arithmetic(node, "+", 0) if is_index else node


class _Programs(Expressions):
    def __init__(self, random):
        super().__init__(random, stmt.Program(random.choice([4, 8, 16, 16])))
        self.budget = self.pick([1, 1, 1, 2, 2, 2, 3, 3, 4, 7])
        """How many more statements may be drawn freely."""
        self.top = Scope()
        self.tall = False
        """Whether the next dimension gets 64 rows or more, from which on Hopper multiplies by other instructions."""
        self.closed = []
        """The places that a finished loop wrote, with its variable. A later loop may come back to them."""

    def draw(self):
        program, scope = self.program, self.top
        if self.chance(0.3):
            bound = self.pick(list(_BOUNDS))
            program.generic = (tree.Type("T", self.pick(_BOUNDS[bound][1]), _BOUNDS[bound][0]), bound)
        # The rewrites apply to few programs that are drawn freely, so some begin with what a rewrite looks for.
        first = self.pick([None] * 4 + [self._free_loop] * 2 + [self._atomic, self._ordered_loop, self._product] * 2)
        if first == self._product:
            program.scale, self.tall = 16, self.chance(0.4)
        count = self.pick([2, 2, 1]) if first == self._product else self.pick([1, 1, 1, 1, 2, 2, 2, 3])
        program.over = [self._parallel(scope) for _ in range(count)]
        program.body = self._whole(scope) if self.chance(0.3) else []
        self.budget -= first is not None
        program.body += first(scope) if first else []
        program.body += self._block(scope, self.budget)
        program.body += [] if any(tensor.written for tensor in program.tensors) else self._store(scope)
        if program.generic:
            self.tensor(program.generic[0], [], written=False)
        return program

    def _dim(self, small=False):
        scale = self.program.scale
        known = [dim for dim in self.program.dims if dim.size <= (3 if small else 2 * scale + 1)]
        if known and self.chance(0.3):
            return self.pick(known)
        if small:
            lengths = [2, 3, 1]
        elif self.tall:
            lengths, self.tall = [64, 65, 70], False
        else:
            lengths = [scale, scale + 1, 2 * scale, scale - 1, 1] if self.chance(0.4) else range(2, 2 * scale + 2)
        dim = tree.Dim(self.name("N"), 0 if self.chance(0.02) else self.pick(lengths), const=self.chance(0.15))
        if not self.program.dims and self.chance(0.2):
            outer = self.pick([n for n in range(1, 5) if dim.size % n == 0])
            dim.pack = self.pick([(outer, dim.size // outer), (dim.size,), (outer, 1, dim.size // outer)])
            dim.const = False
        self.program.dims.append(dim)
        return dim

    def _axis(self, scope, stem, dim=None, **kind):
        scope.axes.append(axis := Axis(self.name(stem), dim or self._dim(), scope.slots, **kind))
        scope.slots += 1
        return axis

    def _counter(self, scope):
        dim = self._dim(small=True)
        scope.variables.append(var := Var(self.name("i"), USIZE, dim=dim))
        return stmt.Range(var, Const(0, USIZE, "0"), size(dim))

    def _parallel(self, scope):
        tiled = len(scope.axes) < 2
        ragged = int(not scope.axes)
        kind = self.weighted({"free": 7 * tiled, "fixed": 2 * tiled, "counter": 2, "segments": ragged, "runs": ragged})
        if kind == "counter":
            over = self._counter(scope)
        elif kind == "segments":
            axis = self._axis(scope, "m", size=self.program.scale if self.chance(0.3) else None)
            run, offsets = self._cut(scope, axis.dim)
            over = stmt.Segments(run, axis, offsets)
        elif kind == "runs":
            run, offsets = self._cut(scope, dim := self._dim())
            over = stmt.Runs(run, self.name("run"), dim, offsets)
        else:
            fixed = kind == "fixed"
            over = stmt.Tiles(self._axis(scope, "m", size=self.program.scale if fixed else None, numbered=fixed))
            if self.chance(0.12):
                self._bound(over, Scope(variables=scope.variables), depth=0)
        scope.owners.append(over.run if kind == "runs" else over.var)
        return over

    def _cut(self, scope, dim):
        """The number of a run of `dim`, and the offsets of the runs."""
        runs = self._dim(small=True)
        offsets = self.tensor(self.pick([I32, I64]), [Extent(runs, more=1)], written=False)
        offsets.data[:] = np.sort([self.random.randint(0, dim.size) for _ in offsets.data])
        scope.variables.append(run := Var(self.name("e"), USIZE, dim=runs))
        return run, offsets

    @property
    def _runs(self):
        return [over for over in self.program.over if isinstance(over, stmt.Runs)]

    def _bound(self, over, scope, depth):
        def end(typical):
            if self.chance(0.4):
                return self.expression(scope, USIZE, NO_AXES, depth)
            return typical if self.chance(0.7) else None

        over.var.numbered = False
        over.lo = end(number(self.pick([1, 3, self.program.scale, -2])))
        over.hi = end(arithmetic(size(over.var.dim), "-", self.pick([1, 2, -3])))

    # Statements. Each method returns a list of them.

    def _block(self, scope, length):
        statements, known = [], len(scope.variables) * (scope is not self.top)
        for _ in range(length):
            self.budget -= 1
            plain, nests = not scope.guard, self.budget >= 0
            loops = plain and nests and scope.loops < 2 and scope.slots < tree.MOST_AXES
            fixed = plain and any(not axis.free for axis in scope.axes)
            ways = {
                self._let: 5,
                self._store: 4,
                self._assign: 8 * bool(scope.assignable),
                self._atomic: 2,
                self._accumulate: 4 * (plain and bool(scope.sinks)),
                self._if: 3 * nests,
                self._jump: 2 * (plain and scope.jumps),
                self._free_loop: 4 * loops,
                self._ordered_loop: 4 * loops,
                self._subdivided: int(loops and not scope.loops),
                self._rows_of_a_run: 6 * bool(loops and not scope.loops and self._runs),
                self._whole: int(loops and len(scope.axes) < 3),
                self._twin: int(fixed and scope.slots < tree.MOST_AXES),
                self._scan: int(fixed),
            }
            statements += self.weighted(ways)(scope)
            if self.budget <= 0:
                break
        # What nothing writes out is not tested.
        for var in scope.variables[known:]:
            if sum(str(statement).count(f"{var}") for statement in statements) == 1 or var in scope.assignable:
                statements += self._store(scope, var)
        return statements

    def _declare(self, scope, value, mutable):
        scope.variables.append(var := Var(self.name("v"), value.type, value.axes | scope.guard))
        scope.assignable += [var] * mutable
        return [stmt.Let(var, _as_value(value), mutable)]

    def _let(self, scope, mutable=False):
        axes = frozenset(self.some(scope.axes))
        value = self.having(
            scope,
            self.type(),
            scope.guard,
            self.pick([1, 2, 2, 3]),
            also=axes if len(axes | scope.guard) < 4 else NO_AXES,
        )
        return self._declare(scope, value, mutable or self.chance(0.4))

    def _update(self, scope, target):
        ops = {"bool": "&|^", "fp8": "", "int": "+-*^"}.get(target.type.kind, "++-*")
        op = self.pick(ops) if ops and self.chance(0.4) else ""
        return [stmt.Assign(target, self.expression(scope, target.type, target.axes, 2), op)]

    def _assign(self, scope):
        options = [var for var in scope.assignable if scope.guard <= var.axes]
        return self._update(scope, self.pick(options)) if options else []

    def _place(self, scope, of, axes):
        """An element of a new tensor, which each owner and each of `axes` has a position in."""
        counters = [var for var in scope.variables if var.dim and var not in scope.owners and self.chance(0.6)]
        indices, shape = [], []
        for var in self.shuffled(dict.fromkeys([*scope.owners, *in_order(axes), *counters])):
            index, extent = var, Extent(var.dim)
            if isinstance(var, Axis) and var.numbered and var not in axes and self.chance(0.6):
                index, extent = tile_of(var)
            elif self.chance(0.1):
                odd, upper = arithmetic(arithmetic(number(2), "*", var), "+", 1), arithmetic(var, "+", size(var.dim))
                index, extent = self.pick([odd, upper]), Extent(var.dim, 2)
            indices.append(index)
            shape.append(extent)
        if len(indices) > 1 and self.chance(0.15):
            self._join_digits(indices, shape)
        self.add_tile(scope, indices, shape)
        if shape and self.chance(0.1):
            self.program.views.append(view := draw_view(self, of, shape, written=True))
            return Load(view, indices)
        return Load(self.tensor(of, shape, written=True), indices)

    def _join_digits(self, indices, shape):
        """Makes one index of the last two."""
        if (low := shape[-1]) == Extent(low.dim) and (length := shape[-2].size * low.size) < 600:
            self.program.dims.append(dim := tree.Dim(self.name("N"), length))
            indices[-2:] = [arithmetic(arithmetic(indices[-2], "*", size(low.dim)), "+", indices[-1])]
            shape[-2:] = [Extent(dim)]

    def _store(self, scope, value=None):
        again = [place for place in scope.places if scope.guard <= place.axes]
        if value is None and again and self.chance(0.2):
            targets = [self.pick(again), self.pick(again)]
            return [stmt.AssignEach(targets, [self.expression(scope, each.type, each.axes, 2) for each in targets])]
        if value is None and again and self.chance(0.5):
            return self._update(scope, self.pick(again))
        of = value.type if value else self.type()
        if of == USIZE or of.name == "T::Acc":
            value = Op(
                "as", [value or self.expression(scope, of, frozenset(scope.axes[:3]), 3)], I64 if of == USIZE else F64
            )
            of = value.type
        owned = {var for var in scope.owners if isinstance(var, Axis)}
        axes = scope.guard | (value.axes if value else frozenset(self.some(scope.axes, max(3 - len(owned), 0))))
        if len(axes | owned) > 4:
            return []
        place = self._place(scope, of, axes)
        if self.chance(0.15) and self._permute(place):
            # The checker cannot tell who owns such an element, so no other statement comes back to it.
            return [stmt.Unsafe([stmt.Assign(place, value)] if value else self._update(scope, place))]
        if value is None and self.chance(0.3):
            scope.places.append(place)
            return self._update(scope, place)
        statement = stmt.Assign(place, value or self.expression(scope, of, frozenset(in_order(place.axes)[-3:]), 3))
        scope.places.append(place)
        return [statement]

    def _permute(self, place):
        """Sends one bare index of `place` through a permutation, which may depend on another. False if it has none."""
        bare = [index for index in place.indices if isinstance(index, Var | Axis)]
        if not bare:
            return False
        moved, *others = self.shuffled(bare)
        along = [*others[: self.chance(0.3)], moved]
        of = self.pick([I32, I64, TYPES["u8"], TYPES["i16"]])
        table = self.tensor(of, [Extent(index.dim) for index in along], written=False)
        table.data[:] = np.random.default_rng(self.random.getrandbits(32)).random(table.data.shape).argsort(-1)
        place.indices[place.indices.index(moved)] = Load(table, along)
        return True

    def _atomic(self, scope):
        of, op = self.pick(_ATOMIC), self.pick(["+", "+", "max", "min"])
        if of.kind == "int" and not scope.guard and self.chance(0.15):
            target = self._place(scope, of, NO_AXES)
            old = Var(self.name("v"), of, target.axes)
            statement = stmt.Atomic(
                target, "+", self.expression(scope, of, frozenset(in_order(target.axes)[:3]), 1), old
            )
            scope.variables.append(old)
            return [statement]
        free = [axis for axis in scope.axes if axis.free]
        along = self.shuffled(
            dict.fromkeys([*in_order(scope.guard), *(free if scope.guard else []), *self.some(scope.axes, 2)])
        )
        along += [var for var in scope.variables if var.dim and self.chance(0.4)]
        axes = NO_AXES.union(*(var.axes for var in along))
        indices, shape = list(along), [Extent(var.dim) for var in along]
        if along and self.chance(0.25):
            indices[0], shape[0] = self.index(scope, along[0], along[0].axes, strays=False)
        lacking = self.shuffled(axis for axis in free if axis not in axes)
        if len(lacking) > 3 or len(axes) > 3:
            return []
        value = self.reduction(scope, op, of, axes, lacking, 1) if lacking else self.expression(scope, of, axes, 2)
        return [stmt.Atomic(Load(self.tensor(of, shape, written=True), indices), op, value)]

    def _if(self, scope):
        axes = frozenset(self.some(scope.axes, 2)) if self.chance(0.6) else NO_AXES
        condition = self.expression(scope, BOOL, axes, 2)
        before = self._let(scope, mutable=True) if self.chance(0.4) else []
        lengths = (self.random.randint(1, 2), self.random.randint(0, 1))
        return [
            *before,
            stmt.If(condition, *(self._block(scope.inner(guard=scope.guard | condition.axes), n) for n in lengths)),
        ]

    def _jump(self, scope):
        return [stmt.If(self.expression(scope, BOOL, NO_AXES, 1), [stmt.Jump(self.pick(["break", "continue"]))], [])]

    def _whole(self, scope):
        return [stmt.NewAxis(self._axis(scope, "d", whole=True))]

    def _twin(self, scope):
        options = [axis for axis in scope.axes if axis.size and axis not in (*scope.twins, *scope.owners)]
        if not options:
            return []
        first = self.pick(options)
        scope.twins[twin := self._axis(scope, "j", first.dim, size=first.size)] = first
        return [stmt.NewAxis(twin, first)]

    def _scan(self, scope):
        axis, of = self.pick([axis for axis in scope.axes if not axis.free]), self.pick(tree.INTS)
        affine = self.chance(0.5)
        of = of if affine else self.pick([*tree.FLOATS, *tree.INTS])
        a1, b1, a2, b2 = params = [Var(self.name("a"), of) for _ in range(4)]
        if affine:
            results = [arithmetic(a1, "*", a2), arithmetic(arithmetic(b1, "*", a2), "+", b2)]
        else:
            results = [Op("max", [a1, a2], of), Op("if", [Op(">", [b2, Const(1, of, "1")], BOOL), b2, b1], of)]
            results[1] = Op("if", [Op(">", [b1, Const(1, of, "1")], BOOL), results[1], b2], of)
        self.program.helpers.append(combine := tree.Helper(self.name("f"), "", params, [], results))
        axes = frozenset({axis, *self.some(scope.axes, 1)})
        operands = [self.having(scope, of, axes, 1) for _ in results]
        outputs = [Var(self.name("v"), of, axes) for _ in results]
        scope.variables += outputs
        return [stmt.Scan(outputs, operands, axis, combine)]

    # Loops

    def _loop_body(self, scope, inside, var):
        """Places that an earlier loop over the same dimension wrote are open to this one."""
        for owners, old, place in self.closed:
            if owners == scope.owners and old.dim is var.dim and place.axes - old.axes <= set(scope.axes):
                counters = [index for index in place.indices if isinstance(index, Var) and index is not old]
                if all(counter in scope.variables for counter in counters):
                    inside.places.append(
                        Load(place.tensor, [var if index is old else index for index in place.indices])
                    )
        known = len(inside.places)
        body = self._block(inside, self.random.randint(1, 3))
        for place in inside.places[known:]:
            if not scope.loops and var in place.indices and all(isinstance(x, Var | Axis) for x in place.indices):
                self.closed.append((scope.owners, var, place))
        return body

    def _tiles(self, scope, inside, **kind):
        if self._runs and self.chance(0.6):
            runs = self.pick(self._runs)
            return stmt.Tiles(self._axis(inside, "k", runs.dim, **kind), reverse=self.chance(0.3), parent=runs.var)
        dim = self.pick(self.closed)[1].dim if self.closed and self.chance(0.6) else None
        over = stmt.Tiles(self._axis(inside, "k", dim, **kind), reverse=self.chance(0.12))
        over.var.numbered = not over.var.free
        if self.chance(0.25):
            self._bound(over, scope, depth=1)
        return over

    def _product(self, scope):
        """A free loop that sums into a tile of two or three axes, mostly by `dot`."""
        before = self._whole(scope) if len(scope.axes) < self.pick([2, 3]) else []
        return [*before, *self._free_loop(scope, product=True)]

    def _free_loop(self, scope, product=False):
        if len([axis for axis in scope.axes if axis.free]) > 2:
            return []
        inside = scope.inner(loops=scope.loops + 1, jumps=False, assignable=[], places=[])
        over = self._tiles(scope, inside)
        inside.owners.append(over.var)
        inside.sinks = [(var, op, [*reduced, over.var]) for var, op, reduced in scope.sinks]
        lets = []
        for _ in range(self.pick([1, 1, 1, 2, int(product)])):
            op = self.pick(["+"] * 6 + ["max", "min", "max", "|", "&"])
            of = {"+": self.pick([F32, F32, self.accumulator(self.type())]), "|": BOOL, "&": BOOL}.get(op)
            of = of or self.type("int", "float", "number")
            axes = frozenset(scope.axes[:2] if self.chance(0.7) else self.some(scope.axes, 2))
            if product:
                op, of, axes = "+", self.pick([F32] * 6 + [I32, F64]), frozenset(scope.axes[:3])
            var = Var(self.name("v"), of, axes)
            lets.append(stmt.Let(var, _as_value(self.having(scope, of, axes, 0)), mutable=True))
            inside.sinks.append((var, op, [over.var]))
        body = self._loop_body(scope, inside, over.var) if not lets or self.chance(0.25) else []
        for sink in inside.sinks[len(scope.sinks) :]:
            body += self._accumulate(inside, sink)
        scope.variables += [let.var for let in lets]
        stores = [store for let in lets for store in self._store(scope, let.var)]
        return [*lets, stmt.For(over, body, promised=self.chance(0.1)), *stores]

    def _accumulate(self, scope, sink=None):
        var, op, reduced = sink or self.pick(scope.sinks)
        return [stmt.Accumulate(var, op, self.reduction(scope, op, var.type, var.axes, self.shuffled(reduced), 2))]

    def _ordered_loop(self, scope):
        before = self._let(scope, mutable=True) if self.chance(0.7) else []
        inside = scope.inner(loops=scope.loops + 1, jumps=True)
        match self.pick(["tiles", "tiles", "counter", "range", "while"]):
            case "tiles":
                over = self._tiles(scope, inside, size=self.program.scale * self.pick([1, 1, 2]))
            case "counter":
                over = self._counter(inside)
                over.reverse = self.chance(0.2)
            case "range":
                of = self.pick(tree.INTS)
                start, stop = (arithmetic(self.leaf(scope, of, NO_AXES), "%", limit) for limit in (2, 4))
                if self.chance(0.4):
                    before += self._declare(scope, start, mutable=True)
                    inside, start = scope.inner(loops=scope.loops + 1, jumps=True), before[-1].var
                inside.variables.append(var := Var(self.name("i"), of))
                over = stmt.Range(
                    var, start, stop, self.chance(0.2), number(self.pick([2, 3, 257])) if self.chance(0.3) else None
                )
            case _:
                inside.variables.append(counter := Var(self.name("i"), self.pick([I32, USIZE])))
                condition = self.expression(inside, BOOL, NO_AXES, 1)
                return [*before, stmt.While(counter, condition, self._block(inside, 2))]
        body = (
            self._loop_body(scope, inside, over.var)
            if isinstance(over.var, Axis) or over.var.dim
            else self._block(inside, 2)
        )
        updates = [update for let in before for update in self._update(inside, let.var)]
        return [*before, stmt.For(over, body + updates)]

    def _rows_of_a_run(self, scope):
        """The loop's axis owns its rows, in place of the run's number."""
        runs, inside = self.pick(self._runs), scope.inner(loops=2, assignable=[], places=[], sinks=[], jumps=False)
        axis = self._axis(inside, "k", runs.dim, size=self.pick([None, self.program.scale]))
        inside.owners[scope.owners.index(runs.run)] = axis
        return [stmt.For(stmt.Tiles(axis, reverse=self.chance(0.3), parent=runs.var), self._block(inside, 2))]

    def _subdivided(self, scope):
        parents = [axis for axis in scope.owners if isinstance(axis, Axis) and axis.free]
        if not parents:
            return []
        parent = self.pick(parents)
        inside = scope.inner(loops=2, assignable=[], places=[])
        inside.variables = [var for var in scope.variables if parent not in var.axes]
        inside.axes.remove(parent)
        inside.owners[scope.owners.index(parent)] = axis = self._axis(inside, "s", parent.dim)
        body = self._block(inside, 2)
        return [stmt.For(stmt.Tiles(axis, parent=parent), body)]
