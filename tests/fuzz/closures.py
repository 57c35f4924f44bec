"""Moves a random expression into a closure. The evaluator sees only the expression."""

import re
from dataclasses import dataclass

from tests.fuzz import tree
from tests.fuzz.tree import listed

_ELEMENTWISE = (tree.Var, tree.Axis, tree.Const, tree.Op, tree.Load, tree.IfSome, tree.Call)


@dataclass(eq=False)
class Closed(tree.Outlined):
    """`way` says where the closure is made: in a `let`, for a `helper`, or on the `host`, for the kernel's function."""

    way: str

    @property
    def declared(self):
        return f"impl Fn({listed(map(_type, self.params))}) -> {self.type}"

    @property
    def closure(self):
        return f"|{listed(self.params)}| {self.value}"

    @property
    def definition(self):
        generics = [f"T: {self.generic[1]}"] if self.generic else []
        generics += dict.fromkeys(param.dim.name for param in self.params if param.dim)
        head = self.name + (f"<{listed(generics)}>" if generics else "")
        return (
            f"fn {head}({listed([*self._typed, f'f: {self.declared}'])}) -> {self.type} {{ f({listed(self.params)}) }}"
        )

    @property
    def _typed(self):
        return [f"{param}: {_type(param)}" for param in self.params]

    def __str__(self):
        if self.way == "helper":
            return f"{self.name}{'::<T = T>' if self.generic else ''}({listed([*self.params, self.closure])})"
        call = f"{self.name}({listed(self.params)})"
        if self.way == "host":
            return call
        return f"({{ let {self.name} = |{listed(self._typed)}| -> {self.type} {{ {self.value} }}; {call} }})"


def _type(param):
    return f"Index<{param.dim.name}>" if param.dim else str(param.type)


def _fits(node):
    """Whether a closure may hold it."""
    if isinstance(node, Closed):
        return node.way != "host"
    if not isinstance(node, _ELEMENTWISE) or getattr(node, "op", None) == "full":
        return False
    if isinstance(node, tree.Load) and node.tensor.written:
        return False
    parts = (part for field in vars(node).values() for part in (field if isinstance(field, list) else [field]))
    return all(_fits(part) for part in parts if isinstance(part, tree.Expr))


def draw(drawer, scope, of, axes, depth):
    value, program = drawer.expression(scope, of, axes, depth + 1), drawer.program
    if not _fits(value):
        return value
    way, words = drawer.pick(["let", "helper", "host", "host"]), set(re.findall(r"\w+", str(value)))
    params = [each for each in (*scope.axes, *scope.variables) if each.name in words]
    if way != "host":
        # Counters are the variables that are surely not `mut`.
        params = [each for each in params if each.axes or not each.dim or drawer.chance(0.5)]
    closed = Closed(drawer.name("f"), program.generic, value, drawer.shuffled(params), way)
    if way != "let":
        (program.closures if way == "host" else program.helpers).append(closed)
    return closed
