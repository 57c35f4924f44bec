"""What can be read of a `Softmax`, as formulas whose gradients are those of flash attention.

The weights are computed again from each row's `top` and `log_total`, which have no gradient of their own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from tgc.dsl.autodiff import algebra
from tgc.dsl.autodiff.algebra import Mask, add, apply, binary, cast, const, mul, select, sub
from tgc.dsl.autodiff.graph import Value, Variable, Variables, make
from tgc.dsl.core.elements import FP8, Elem, possible


@dataclass(frozen=True, slots=True)
class Batch:
    """One `add`, which runs in `loops` that lie inside the accumulator's scope."""

    axis: Variable
    loops: Variables
    only: Mask
    scores: Value
    values: Value | None
    factor: Value | None


@dataclass(frozen=True, slots=True)
class Mix:
    elem: Elem
    rows: Variables
    depth: int
    """The number of loops around its binding."""
    scale: Value
    batches: tuple[Batch, ...] = ()

    def with_batch(self, batch: Batch) -> "Mix":
        return replace(self, batches=(*self.batches, replace(batch, scores=cast(batch.scores, self.elem))))

    def changed(self, function: Callable[[Value], Value]) -> "Mix":
        def batch(old: Batch) -> Batch:
            values, factor = (function(each) if each else None for each in (old.values, old.factor))
            return Batch(old.axis, old.loops, tuple(map(function, old.only)), function(old.scores), values, factor)

        return replace(self, batches=tuple(map(batch, self.batches)))

    def read(self, query: str) -> Value:
        if query == "max":
            return _custom(self.top(), self._top())
        if query == "total":
            return _custom(self._total(stop(self.top())), self._total(_custom(self.top(), self._top())))
        weights = self._combined("sum", [self._weights(batch) for batch in self.batches])
        if query == "logsumexp":
            offset = mul(stop(self.top()), self.scale)
            return _custom(self.logsumexp(), add(weights, offset)).called("logsumexp")
        products = self._products([self._weights(batch) for batch in self.batches])
        return _custom(self.mean(), sub(products, mul(stop(self.mean()), weights))).called("mean")

    # The values that the forward pass may keep

    def top(self) -> Value:
        top = self._top()
        return stop(select(binary("==", apply("abs", top), self._number(math.inf)), self._number(0), top)).called("top")

    def log_total(self) -> Value:
        """To base 2, and 0 over nothing."""
        total = self._total(self.top())
        return stop(select(binary(">", total, self._number(0)), apply("log2", total), self._number(0))).called(
            "log_total"
        )

    def logsumexp(self) -> Value:
        return stop(add(mul(self.top(), self.scale), apply("log", self._total(self.top()))))

    def mean(self) -> Value:
        return stop(self._products([self._weights(batch) for batch in self.batches])).called("mean")

    # Their parts

    def _number(self, number: float) -> Value:
        return const(number, self.elem)

    def _is_rising(self) -> Value:
        number = algebra.number_of(self.scale)
        return binary(">=", self.scale, self._number(0)) if number is None else const(number >= 0, algebra.TRUE.elem)

    def _top(self) -> Value:
        scores = [batch.scores for batch in self.batches]
        return select(self._is_rising(), self._combined("max", scores), self._combined("min", scores))

    def _total(self, top: Value) -> Value:
        terms = [apply("exp", mul(self._gap(batch, top), self.scale)) for batch in self.batches]
        return self._combined("sum", terms).called("total")

    def _gap(self, batch: Batch, top: Value) -> Value:
        """A product must be rounded before the top is taken from it, as it was when it became the top."""
        score = batch.scores
        if score.op not in ("dot", "load", "cast", "fold"):
            clamped = select(self._is_rising(), apply("min", score, top), apply("max", score, top))
            score = _custom(clamped, score)
        return sub(score, top)

    def _weights(self, batch: Batch) -> Value:
        gap, rate = stop(self._gap(batch, self.top())), mul(self.scale, self._number(math.log2(math.e)))
        weights = stop(apply("exp2", apply("fma", gap, rate, algebra.neg(self.log_total())))).called("weights")
        finite = select(binary(">", weights, self._number(0)), gap, self._number(0))
        return _custom(weights, mul(weights, add(mul(batch.scores, stop(self.scale)), mul(finite, self.scale))))

    def _products(self, weights: list[Value]) -> Value:
        totals = [self._number(0)]
        for batch, weight in zip(self.batches, weights, strict=True):
            assert batch.values is not None
            scaled = mul(weight, cast(batch.factor, self.elem)) if batch.factor else weight
            values = batch.values
            if possible(values.elem) & FP8:
                values = cast(values, algebra.FP8_HOLDER)
            tiles = [each for each in batch.only if each.axes]
            left = cast(algebra.masked(tiles, scaled), values.elem)
            product = cast(algebra.dot(left, values, [batch.axis]), self.elem)
            scalars = tuple(each for each in batch.only if not each.axes)
            total, rest = algebra.closed("sum", product, frozenset(), batch.loops, scalars)
            totals.append(algebra.masked(rest, total))
        return reduce(add, totals)

    def _combined(self, op: str, terms: list[Value]) -> Value:
        totals = [algebra.identity(op, self.elem)]
        for batch, term in zip(self.batches, terms, strict=True):
            total, rest = algebra.closed(op, term, frozenset([batch.axis]), batch.loops, batch.only)
            totals.append(algebra.masked(rest, total, op))
        return algebra.broadcast(reduce(lambda a, b: algebra.join(op, a, b), totals), self.rows)


def stop(value: Value) -> Value:
    return value if value.op in ("stop", "const") else make("stop", (value,), None, value.elem)


def _custom(value: Value, like: Value) -> Value:
    return make("custom", (value, like), None, value.elem)
