"""The parts of a random differentiable program. Each has its tg text, and its meaning as torch operations in f64.

So torch's autograd is the evaluator, and shares nothing with the compiler. A tile is a tensor with a dimension for
each axis, counted from the right by the axis's `slot`. All iterations of a `par for` run at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from textwrap import indent

import torch


@dataclass(frozen=True)
class Size:
    text: str
    of: Callable = field(compare=False)
    """Its value, from those of the dimensions."""
    is_positive: bool = field(default=False, compare=False)

    def __str__(self):
        return self.text

    @staticmethod
    def fixed(value):
        return Size(str(value), lambda _: value, True)

    def times(self, other):
        return Size(f"({self}) * ({other})", lambda at: self.of(at) * other.of(at))

    def plus(self, more):
        return Size(f"{self} + {more}", lambda at: self.of(at) + more, True)

    def per(self, group):
        return Size(f"cdiv({self}, {group})", lambda at: -(-self.of(at) // group))


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple
    below: Size | None = None
    """For a tensor of indices, their bound."""
    is_offsets: bool = False
    """Whether its indices rise from 0 to that bound, and so cut all of it into runs."""


@dataclass(eq=False)
class Axis:
    """`kind` is free, fixed, whole, or counter. A counter is no axis of a tile."""

    name: str
    size: Size
    slot: int
    kind: str

    def __str__(self):
        return self.name

    @property
    def dim(self):
        return -1 - self.slot

    def place(self, run, positions=None):
        """Makes these its current positions, or else all."""
        positions = range(self.size.of(run.sizes)) if positions is None else positions
        run[self.name] = torch.tensor(list(positions), dtype=torch.long).reshape(len(positions), *[1] * self.slot)

    @property
    def term(self):
        return Term(self.name, frozenset() if self.kind == "counter" else frozenset([self]), lambda run: run[self.name])


@dataclass(eq=False)
class Term:
    text: str
    axes: frozenset
    value: Callable
    is_exact: bool = False
    """Whether it only moves inputs about, so that the kernel finds the same ties as the evaluator."""

    def __str__(self):
        return self.text

    def along(self, run, *axes):
        return spread(run, self.value(run), *axes)


@dataclass(eq=False)
class Statement:
    text: str
    run: Callable = lambda run: None

    def __str__(self):
        return self.text


class Run(dict):
    """The value of each name, during one evaluation."""

    def __init__(self, sizes, dtype):
        super().__init__()
        self.sizes, self.dtype = sizes, dtype
        self.guard = None
        """Where the arm that is being evaluated is taken."""
        self.closest = torch.inf
        """How near it came to a kink or a step that a kernel, rounding differently, may take on the other side."""

    def guarded(self, value):
        """An arm that is not taken passes no gradient to what it reads, even if its slope is NaN."""
        return value if self.guard is None else torch.where(self.guard, value, value.detach())

    def arm(self, condition, term):
        outer, self.guard = self.guard, condition if self.guard is None else self.guard & condition
        value, self.guard = term.value(self), outer
        return value

    def rounded(self, value, dtype=None):
        return value + (value.to(dtype or self.dtype).double() - value).detach().nan_to_num(0, 0, 0)

    def passes_kink(self, distance, is_exact=False):
        distance = distance.detach().abs().nan_to_num(torch.inf)
        if not is_exact and distance.numel():
            self.closest = min(self.closest, distance.min().item())

    def passes_order(self, values, dim, is_exact):
        self.passes_kink(values.detach().sort(dim).values.diff(dim=dim), is_exact)


def made(form, compute, *parts, is_exact=False):
    """The term that is `compute` of the values of `parts`, and is written as `form` with them in its braces."""
    axes = frozenset().union(*(part.axes for part in parts))
    is_exact = is_exact and all(part.is_exact for part in parts)
    return Term(form.format(*parts), axes, lambda run: compute(*(part.value(run) for part in parts)), is_exact)


def constant(value):
    return Term(repr(value), frozenset(), lambda _: torch.tensor(value, dtype=torch.float64), True)


def variable(name, axes=frozenset(), is_exact=False):
    return Term(name, frozenset(axes), lambda run: run.guarded(run[name]), is_exact)


def assigning(text, name, term):
    return Statement(text, lambda run: run.__setitem__(name, term.value(run)))


def spread(run, value, *axes):
    return torch.broadcast_tensors(value, *(run[axis.name] for axis in axes))[0]


def reduced(run, op, value, *axes):
    """By `sum`, `max` or `min`. Elements that tie share the gradient."""
    value, dims = spread(run, value, *axes), [axis.dim for axis in axes]
    total = value.sum(dims, keepdim=True)
    if op == "sum" or not value.numel():
        return total + {"sum": 0, "max": -torch.inf, "min": torch.inf}[op]
    return (value.amax if op == "max" else value.amin)(dims, keepdim=True)


def total(terms):
    return reduce(lambda a, b: made("({} + {})", torch.add, a, b), terms)


def perform(statements, run):
    for statement in statements:
        statement.run(run)


def block(lines):
    return "\n".join(["{", *(indent(str(line), "    ") for line in lines), "}"])


def listed(items):
    return ", ".join(map(str, items))


def tupled(items):
    return items[0] if len(items) == 1 else f"({listed(items)})"


def ordered(axes):
    return sorted(axes, key=lambda axis: axis.slot)
