"""Runs a program's tree directly, tile by tile, with poison in all padding. It shares nothing with the compiler.

Every array has `MOST_AXES` dimensions, of length 1 for each axis that the value lacks. Free axes get a tile size
that no kernel has.
"""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tests.fuzz import numbers, sorting, tree
from tests.fuzz import statements as stmt
from tests.fuzz.numbers import Span, exactly, select

_ONE = (1,) * tree.MOST_AXES
_TRUE = exactly(np.full(_ONE, True))
_REDUCING = {"max": "max", "min": "min", "any": "max", "all": "min", "|": "max", "&": "min"}


class Undecided(Exception):
    """A branch, a loop or a write depends on a value that the language leaves open."""


class _Jump(Exception):
    pass


@dataclass
class Outcome:
    tensors: dict
    must_raise: bool = False
    """Whether an index is out of range, which raises. `tensors` has what a GPU gives then."""
    may_raise: bool = False


def evaluate(program, gpu):
    with np.errstate(all="ignore"):
        return _Evaluator(program, gpu).run()


def _scalar(value, prim):
    held = np.full(_ONE, value, numbers.dtype_of(prim))
    return exactly(numbers.rounded(held, prim) if prim in numbers.FORMATS else held)


def _poison(dtype):
    return np.full(_ONE, np.nan if dtype.kind == "f" else 0x5B, dtype)


def _viewed(view, source):
    shape = [extent.size for extent in view.shape]
    match view.op:
        case "t":
            return source.T
        case "permute":
            return source.transpose(view.args)
        case "narrow":
            at, start = view.args
            return source[(slice(None),) * at + (slice(start.size, start.size + shape[at]),)]
        case "reshape":
            return source.reshape(shape)
        case "expand":
            return np.broadcast_to(source, shape)
    return source.astype(numbers.dtype_of(view.type.prim))


def _extreme(value, op, slot, real):
    """The largest or the smallest of the lanes that are `real`."""
    pick = numbers.greatest if op == "max" else numbers.least
    identity = value.lo.dtype.type(numbers.limits(value.lo.dtype)[op == "min"])

    def fold(x):
        x = np.where(real, x, identity)
        return reduce(pick, np.split(x, x.shape[slot], slot))

    return value.map(fold).forgetting((value.unknown & real).any(slot, keepdims=True))


def _term_added(assign):
    """What `v += e` or `v = v + e` adds, if a split of a loop around it might round otherwise."""
    var, value = assign.target, assign.value
    if var.type.prim not in ("f32", "f64"):
        return None
    if not assign.op and isinstance(value, tree.Op) and value.op == "+" and var in value.args:
        return value.args[value.args[0] is var]
    return value if assign.op == "+" else None


def _variable_added_to(node):
    if isinstance(node, stmt.Accumulate) and node.op == "+":
        return node.var
    return node.target if isinstance(node, stmt.Assign) and _term_added(node) else None


def _is_partial(node):
    match node:
        case tree.Op(_, args):
            return any(map(_is_partial, args))
        case tree.Method("sum", operand, axis):
            return axis.free or _is_partial(operand)
    return isinstance(node, tree.Dot) and any(axis.free for axis in node.over)


def _nested(body):
    for statement in body:
        yield statement
        for part in ("body", "then", "otherwise"):
            yield from _nested(getattr(statement, part, ()))


class _Evaluator:
    def __init__(self, program, gpu):
        self.program, self.gpu = program, gpu
        self.outcome = Outcome({t: Span(t.data.copy(), t.data.copy()) for t in program.tensors})
        for view in program.views:
            lo, hi = (_viewed(view, bound) for bound in self.outcome.tensors[view.source])
            self.outcome.tensors[view] = Span(lo, hi) if view.written else exactly(lo)
        self.values = {var: _scalar(value, var.type.prim) for var, value, _ in program.scalars if value is not None}
        self.tiles = {}
        """For each axis: where its tile starts and ends, and which lanes are real."""
        self.sums = {}
        """For each variable or tensor that is added to in an open order: its terms, and their bits of precision."""
        self.guard = _TRUE

    def run(self):
        for atomic in _nested(self.program.body):
            if isinstance(atomic, stmt.Atomic) and atomic.op == "+" and not atomic.old:
                self.sums[atomic.target.tensor] = numbers.terms(self.outcome.tensors[atomic.target.tensor]), None
        self._parallel(self.program.over)
        for tensor in self.sums.keys() & self.outcome.tensors.keys():
            self.outcome.tensors[tensor] = numbers.total(self.sums[tensor][0], tensor.type.prim, self.sums[tensor][1])
        return self.outcome

    def _parallel(self, overs):
        if not overs:
            return self._body(self.program.body)
        for _ in self._turns(overs[0]):
            self._parallel(overs[1:])

    def _turns(self, over):
        match over:
            case stmt.Range(var, start, stop, reverse, step):
                stride = -1 if reverse else self._number(step) if step else 1
                for at in range(self._number(start), self._number(stop))[::stride]:
                    self.values[var] = _scalar(at, var.type.prim)
                    yield
            case stmt.Segments(run, axis, offsets):
                for at in range(run.dim.size):
                    self.values[run] = _scalar(at, "usize")
                    yield from self._tiles(axis, *map(int, offsets.data[at : at + 2]))
            case stmt.Runs(run, name, _, offsets):
                for at in range(run.dim.size):
                    self.values[run] = _scalar(at, "usize")
                    self.tiles[name] = tuple(map(int, offsets.data[at : at + 2]))
                    yield
            case stmt.Tiles(axis, reverse=reverse, parent=parent) if parent:
                yield from self._tiles(axis, *self.tiles[parent][:2], reverse)
            case stmt.Tiles(axis, lo, hi, reverse):
                size = axis.dim.size
                lo, hi = self._number(lo) if lo else 0, self._number(hi) if hi else size
                yield from self._tiles(axis, max(lo, 0), min(hi, size), reverse)

    def _tiles(self, axis, lo, hi, reverse=False):
        size = axis.size or 2 * self.program.scale - 1
        for start in range(lo, hi, size)[:: -1 if reverse else 1]:
            self._enter(axis, start, min(start + size, hi), size)
            yield

    def _enter(self, axis, start, end, lanes):
        positions = np.arange(start, start + lanes).reshape(*_ONE[: axis.slot], lanes, *_ONE[axis.slot + 1 :])
        self.tiles[axis] = start, end, positions < end
        self.values[axis] = exactly(np.where(positions < end, positions, -(2**40)))

    def _real(self, axes):
        return reduce(np.logical_and, (self.tiles[axis][2] for axis in axes), _TRUE.lo)

    def _number(self, node):
        value = self._value(node)
        if not value.exact.all():
            raise Undecided
        return value.lo.item()

    @contextmanager
    def _guarded(self, condition, axes, holds):
        outer, real = self.guard, self._real(axes)
        lo, hi = condition if holds else (~condition.hi, ~condition.lo)
        self.guard = Span(outer.lo & lo & real, outer.hi & hi & real)
        yield
        self.guard = outer

    # Statements

    def _body(self, statements):
        for statement in statements:
            self._statement(statement)

    def _loop(self, turns, body):
        for _ in turns:
            try:
                self._body(body)
            except _Jump as jump:
                if jump.args == ("break",):
                    break

    def _while(self, loop):
        for turn in range(3):
            self.values[loop.counter] = _scalar(turn, loop.counter.type.prim)
            if not self._number(loop.condition):
                return
            self.values[loop.counter] = _scalar(turn + 1, loop.counter.type.prim)
            yield

    def _statement(self, node):
        match node:
            case stmt.Let(var, value):
                self.values[var] = self._value(value)
                self.sums.pop(var, None)
            case stmt.NewAxis(axis, None):
                self._enter(axis, 0, axis.dim.size, axis.dim.size + 1)
            case stmt.NewAxis(axis, twin):
                self._enter(axis, *self.tiles[twin][:2], self.tiles[twin][2].size)
            case stmt.Scan():
                self._scan(node)
            case stmt.Assign(tree.Var() as var) if (term := _term_added(node)) and self.guard.exact.all():
                terms = np.where(self.guard.lo[..., None], self._terms(term), 0)
                sums, bits = self.sums.get(var) or (numbers.terms(self.values[var]), None)
                self.sums[var] = sums + terms, bits or self._bits(term)
            case stmt.Assign(target, value, op):
                new = self._value(tree.Op(op, [target, value], target.type) if op else value)
                if isinstance(target, tree.Var):
                    self.values[target] = select(self.guard, new, self._value(target))
                else:
                    self._store(target, new)
            case stmt.AssignEach(targets, values):
                for target, new in zip(targets, list(map(self._value, values)), strict=True):
                    self._store(target, new)
            case stmt.Accumulate(var, "+", value):
                sums, bits = self.sums.get(var) or (numbers.terms(self.values[var]), None)
                self.sums[var] = sums + self._terms(value), bits or self._bits(value)
            case stmt.Accumulate(var, op, value):
                self.values[var] = self._value(tree.Op(_REDUCING[op], [var, value], var.type))
            case stmt.Atomic(target, _, value, tree.Var() as old):
                self.values[old] = self._value(target)
                self._statement(stmt.Assign(target, value, "+"))
            case stmt.Atomic():
                self._atomic(node)
            case stmt.If(condition, then, otherwise) if not condition.axes:
                self._body(then if self._number(condition) else otherwise)
            case stmt.If(condition, then, otherwise):
                chosen = self._value(condition)
                for arm, holds in ((then, True), (otherwise, False)):
                    with self._guarded(chosen, condition.axes, holds):
                        self._body(arm)
            case stmt.Unsafe(body):
                self._body(body)
            case stmt.Jump(word):
                raise _Jump(word)
            case stmt.For(over, body):
                # Even a sum of no terms may add 0.0 to -0.0.
                for var in filter(self.values.__contains__, map(_variable_added_to, _nested(body))):
                    self.sums.setdefault(var, (numbers.terms(self.values[var]), None))
                self._loop(self._turns(over), body)
            case stmt.While():
                self._loop(self._while(node), node.body)

    def _scan(self, node):
        slot, real = node.axis.slot, self._real(node.results[0].axes)
        operands = [self._value(x).map(lambda x: np.broadcast_to(x, real.shape)) for x in node.operands]
        steps = []
        for lane in range(real.shape[slot]):
            later = [operand.map(lambda x, lane=lane: x.take([lane], slot)) for operand in operands]
            steps.append(self._call(node.combine, [*steps[-1], *later]) if steps else later)
        for var, lanes in zip(node.results, zip(*steps, strict=True), strict=True):
            self.values[var] = Span(*(np.concatenate(ends, slot) for ends in zip(*lanes, strict=True)))

    # Memory

    def _locate(self, access):
        """The flat position of each lane's element, and whether the lane reaches it, for sure and perhaps."""
        at, inside, sure = np.zeros(_ONE, np.int64), _TRUE.lo, _TRUE.lo
        for index, extent in zip(access.indices, access.tensor.shape, strict=True):
            value = self._value(index)
            at = at * extent.size + value.lo.astype(np.int64)
            inside, sure = inside & (value.lo >= 0) & (value.lo < extent.size), sure & value.exact
        real = self._real(access.axes)
        if not access.fill:
            self.outcome.must_raise |= (~inside & sure & self.guard.lo & real).any()
            self.outcome.may_raise |= not (inside & sure | ~(self.guard.hi & real)).all() or not real.any()
        return at, Span(inside & sure & real, (inside | ~sure) & real)

    def _load(self, node):
        at, reached = self._locate(node)
        stored = self.outcome.tensors[node.tensor]
        missing = np.nan if node.type.prim in numbers.FORMATS else 0
        other = self._value(node.fill) if node.fill else _scalar(missing, node.type.prim)
        if stored.lo.size:
            found = Span(*(end.take(at, mode="clip") for end in stored))
            found = found if node.tensor.written else exactly(found.lo)
            other = select(exactly(reached.lo) if (reached.lo == reached.hi).all() else reached, found, other)
        return select(exactly(self._real(node.axes)), other, exactly(_poison(stored.lo.dtype)))

    def _written_lanes(self, target):
        at, reached = self._locate(target)
        if not (reached.exact & self.guard.exact | ~(reached.hi & self.guard.hi)).all():
            raise Undecided
        return np.broadcast_arrays(at, reached.lo & self.guard.lo)

    def _store(self, target, value):
        at, live = self._written_lanes(target)
        for stored, new in zip(self.outcome.tensors[target.tensor], value, strict=True):
            stored.put(at[live], np.broadcast_to(new, live.shape)[live])

    def _atomic(self, node):
        tensor, (at, live) = node.target.tensor, self._written_lanes(node.target)
        stored = self.outcome.tensors[tensor]
        if node.op == "+":
            sums, bits = self.sums[tensor]
            new = self._terms(node.value)
            width = new.shape[-1]
            np.add.at(sums.reshape(-1, width), at[live], np.broadcast_to(new, (*live.shape, width))[live])
            self.sums[tensor] = sums, bits or self._bits(node.value)
            return
        new = self._value(node.value).map(lambda x: np.broadcast_to(x, live.shape)[live])
        at = at[live]
        while at.size:
            places, lanes = np.unique(at, return_index=True)
            pair = [stored.map(lambda x, at=places: x.take(at)), new.map(lambda x, at=lanes: x[at])]
            for end, result in zip(stored, numbers.apply(node.op, pair, tensor.type.prim, self.gpu), strict=True):
                end.put(places, result)
            at, new = np.delete(at, lanes), new.map(lambda x, at=lanes: np.delete(x, at))

    # Expressions

    def _value(self, node):
        match node:
            case tree.Var() if node in self.sums:
                sums, bits = self.sums.pop(node)
                self.values[node] = numbers.total(sums, node.type.prim, bits)
                return self.values[node]
            case tree.Var() | tree.Axis():
                return self.values[node]
            case tree.Const(value, of):
                return _scalar(value, of.prim)
            case tree.Load():
                return self._load(node)
            case tree.IfSome(_, present, then, otherwise):
                return self._value(then if present else otherwise)
            case tree.Outlined(value=value):
                return self._value(value)
            case tree.Call(helper, args):
                return self._call(helper, [self._value(arg) for arg in args])[0]
            case tree.Dot() | tree.Method("sum"):
                return numbers.total(self._terms(node), node.type.prim, self._bits(node))
            case sorting.Sorted(_, keys, values, axis):
                return sorting.evaluate(node, self._value(keys), self._value(values), self.tiles[axis][2])
            case tree.Method():
                return self._method(node)
            case tree.Op("if", [condition, then, otherwise]):
                return self._select(condition, then, otherwise)
            case tree.Op("&&", [left, right]):
                return self._select(left, right, tree.Const(False, tree.BOOL, "false"))
            case tree.Op("||", [left, right]):
                return self._select(left, tree.Const(True, tree.BOOL, "true"), right)
            case tree.Op("full", [value, *_]):
                return self._value(value)
            case tree.Op("as", [value], of):
                return numbers.cast(self._value(value), of.prim)
            case tree.Op("bitcast", [value], of):
                return numbers.bitcast(self._value(value), value.type.prim, of.prim)
        return numbers.apply(node.op, [self._value(arg) for arg in node.args], node.args[0].type.prim, self.gpu)

    def _select(self, condition, then, otherwise):
        chosen = self._value(condition)
        with self._guarded(chosen, condition.axes, True):
            first = self._value(then)
        with self._guarded(chosen, condition.axes, False):
            return select(chosen, first, self._value(otherwise))

    def _call(self, helper, args):
        self.values |= zip(helper.params, args, strict=True)
        results = [self._value(result) for result in helper.results]
        for condition, early in reversed(helper.exits):
            results = [select(self._value(condition), self._value(early), *results)]
        return results

    def _terms(self, node):
        match node:
            case tree.Outlined(value=value):
                return self._terms(value)
            case tree.Widened(_, [value], of):
                return self._widened(value, of.prim)
            case tree.Method("sum", operand, axis):
                over, nested = [axis], operand.type == node.type
                terms = self._terms(operand) if nested else numbers.terms(self._as(operand, node.type))
            case tree.Dot(left, right, over):
                factors = [self._as(factor, node.type) for factor in (left, right)]
                real = node.type.prim in numbers.FORMATS
                product = numbers.apply("*", factors, "f64" if real else "i32", self.gpu)
                terms = numbers.terms(product.forgetting(np.isinf(product.lo) & (node.type.prim == "f64")))
                if node.type.prim == "f64":  # A third times 3 rounds to 1, but not inside a fused addition.
                    terms[..., numbers.ROUGH] += sum(numbers.terms(factor)[..., numbers.ROUGH] for factor in factors)
            case _:
                return numbers.terms(self._value(node))
        return np.where(self._real(over)[..., None], terms, 0).sum(tuple(axis.slot for axis in over), keepdims=True)

    def _widened(self, node, prim, factor=1):
        """The terms of `factor` times an integer sum, each as a `prim`. Nothing that is partial wraps on the way."""
        match node:
            case tree.Op("+" | "-" as op, [left, right]) if _is_partial(node):
                return self._widened(left, prim, factor) + self._widened(right, prim, factor if op == "+" else -factor)
            case tree.Op("*", [tree.Const(number), value] | [value, tree.Const(number)]) if _is_partial(node):
                return self._widened(value, prim, factor * number)
            case tree.Method("sum", operand, axis) if _is_partial(node):
                over, terms = [axis], self._widened(operand, prim, factor)
            case tree.Dot(left, right, over) if _is_partial(node):
                factors = [tree.Op("as", [side], node.type) for side in (left, right)]
                terms = self._widened(tree.Op("*", factors, node.type), prim, factor)
            case _ if prim in numbers.FORMATS:
                factors = [numbers.cast(self._value(node), "f64"), _scalar(factor, "f64")]
                return numbers.terms(numbers.apply("*", factors, "f64", gpu=False))
            case _:
                return numbers.terms(self._value(node)) * np.array([factor % 2**64, 1], np.uint64)
        return np.where(self._real(over)[..., None], terms, 0).sum(tuple(axis.slot for axis in over), keepdims=True)

    def _as(self, node, of):
        return self._value(node) if node.type.prim == of.prim else numbers.cast(self._value(node), of.prim)

    def _bits(self, node):
        """Tensor cores cut their sums short: those of fp8 by far."""
        if isinstance(node, tree.Outlined):
            return self._bits(node.value)
        if isinstance(node, tree.Method) and node.op == "sum":
            return self._bits(node.operand)
        if self.gpu and isinstance(node, tree.Dot) and node.type.prim == "f32":
            return 13 if node.left.type.kind == "fp8" else 23
        return None

    def _method(self, node):
        (start, end, real), slot = self.tiles[node.axis], node.axis.slot
        if node.operand is None:
            return _scalar({"start": start, "end": end, "tile": start // (node.axis.size or 1)}[node.op], "usize")
        value = self._as(node.operand, node.type) if node.op == "cumsum" else self._value(node.operand)
        match node.op:
            case "cumsum":
                order = slice(None, None, -1 if node.extra else 1)
                along = (*[slice(None)] * slot, order)
                terms = np.where(real[..., None], numbers.terms(value), 0)
                return numbers.total(terms[along].cumsum(slot)[along], node.type.prim)
            case "at":
                lane = self._number(node.extra) - start
                return value.map(lambda x: x.take([lane], slot, mode="clip"))
            case "rename":
                return value.map(lambda x: x.swapaxes(slot, node.extra.slot))
            case "argmax" | "argmin":
                best = _extreme(exactly(value.lo), node.op[3:], slot, real).lo
                found = real & ((value.lo == best) | (value.lo != value.lo))
                first = np.where(found.any(slot, keepdims=True), start + found.argmax(slot, keepdims=True), -1)
                return exactly(first).forgetting((real & ~value.exact).any(slot, keepdims=True))
        return _extreme(value, _REDUCING[node.op], slot, real)
