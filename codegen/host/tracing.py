"""Which host loops a tracer may skip.

A tracer runs a function's host code to learn the shapes and strides of its results, and its scalar results. Running a
loop over a symbolic size would fix the number of its turns, and so compile again for each. Most loops only launch
kernels, and tell it nothing. One that assigns a tensor keeps its shape, but may change its strides: the operator then
makes its results contiguous.
"""

from collections import Counter
from functools import cached_property

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor

Loop = ir.For | ir.While


class Skipping:
    def __init__(self, program: ir.Program) -> None:
        self._bodies = [function.body for function in program.functions.values()]

    @cached_property
    def _reads(self) -> Counter[Symbol]:
        return _reads(self._bodies)

    @cached_property
    def _sees_strides(self) -> bool:
        return any(query.query == "stride" for query in ir.find(self._bodies, ir.TensorQuery))

    def allows(self, loop: Loop) -> bool:
        """Whether no value that the loop leaves behind can be told from the one before it."""
        inside = _reads(loop)
        lasting = (each for each in ir.find(loop, ir.Assign) if self._reads[each.symbol] > inside[each.symbol])
        are_alike = all(_is_shaped(each.value) and not self._sees_strides for each in lasting)
        return are_alike and not any(ir.find(loop, ir.Return))


def assigns_tensors_in_loops(root: object) -> bool:
    loops = (node for node in ir.walk(root) if isinstance(node, Loop))
    return any(_is_shaped(each.value) for loop in loops for each in ir.find(loop, ir.Assign))


def _is_shaped(value: ir.Expr) -> bool:
    return isinstance(value.type, Tensor) and value.type.shape is not None


def _reads(root: object) -> Counter[Symbol]:
    return Counter(variable.symbol for variable in ir.find(root, ir.Var))
