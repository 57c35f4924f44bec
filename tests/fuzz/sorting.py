"""Sorts and gathers in random programs, and their values."""

import numpy as np

from tests.fuzz import tree
from tests.fuzz.numbers import exactly


@tree.node
class Sorted(tree.Expr):
    """`form` is the method, with a field for `topk`. `gather` takes `values` in the order that sorts `keys`."""

    form: str
    keys: tree.Expr
    values: tree.Expr
    axis: tree.Axis
    descending: bool
    type: tree.Type

    @property
    def axes(self):
        return self.keys.axes | self.values.axes

    def __str__(self):
        arguments = f"{self.axis}, descending = {str(self.descending).lower()}"
        if self.form == "gather":
            return f"{self.values}.gather({self.axis}, {self.keys}.argsort({arguments}))"
        if self.form.startswith("topk"):
            return f"{self.keys}.topk({self.axis}, {self.axis}){self.form.removeprefix('topk')}"
        return f"{self.keys}.{self.form}({arguments})"


def draw(maker, scope, of, axis, others, depth):
    form = maker.pick(["sort", "gather", "topk.0", *(["argsort", "topk.1"] if of == tree.USIZE else [])])
    keys = maker.having(scope, of if form in ("sort", "topk.0") else maker.type(), {axis}, depth, others)
    values = maker.having(scope, of, {axis}, depth, others) if form == "gather" else keys
    return Sorted(form, keys, values, axis, form.startswith("topk") or maker.chance(0.5), of)


def evaluate(node, keys, values, real):
    slot = node.axis.slot
    lanes, real = np.broadcast_arrays(keys.lo, real)
    ranks = np.unique(lanes, return_inverse=True)[1].reshape(lanes.shape)
    order = np.lexsort((-ranks if node.descending else ranks, ~real), axis=slot)
    if node.form in ("argsort", "topk.1"):
        result = exactly(order)
    else:
        result = values.map(lambda x: np.take_along_axis(*np.broadcast_arrays(x, order), slot))
    return result.forgetting((real & ~keys.exact).any(slot, keepdims=True))
