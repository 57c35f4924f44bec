"""Draws kernels of index and comparison expressions over positions, on tiles so large and aligned that they vectorise.

Triton reasons about which runs of a tile are consecutive, constant or divisible, and loads or compares a run at once.
These expressions aim at that reasoning. Each is drawn with its value in NumPy, so a divisor is known to have no zero
and a shift to fit. Floats are held in f64, and only moved, compared and cast.
"""

from dataclasses import dataclass, field

import numpy as np

from tests.fuzz import numbers

_INTEGERS = [f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)]
_ELEMENTS = [*_INTEGERS, *numbers.FORMATS, "bool"]
_CONSTANTS = [0, 1, 1, 2, 3, 4, 4, 5, 8, 15, 16, 16, 16, 24, 32, 48, 64, -1, -2, -4, -8, -16, -16, -32]
_FLOATS = [0.0, -0.0, 1.0, -1.0, -1.5, 0.25, 7.0, -96.0]
"""Every float type holds them exactly."""


@dataclass(frozen=True, eq=False)
class Term:
    text: str
    prim: str
    value: np.ndarray
    """It has a dimension for each axis of the kernel, of size 1 where the term lacks that axis."""
    parts: tuple["Term", ...] = ()
    is_literal: bool = False

    def __str__(self):
        return self.text


@dataclass
class Store:
    term: Term
    guard: Term | None = None


@dataclass
class Kernel:
    """Store number `i` writes the tensor `yi`. All tensors have the shape of the loop."""

    shape: tuple[int, ...]
    tile: tuple[int, ...]
    wide: bool
    transposed: bool
    tensors: dict[str, Term] = field(default_factory=dict)
    scalars: dict[str, Term] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)

    @property
    def axes(self):
        return ["m", "n"][-len(self.shape) :]

    def used(self, inputs):
        text = " ".join(f"{store.term} {store.guard}" for store in self.stores)
        return {name: term for name, term in inputs.items() if name in text}

    def facts(self):
        scalars = "".join(f", {name} = {term.value.item()}" for name, term in self.used(self.scalars).items())
        return f"shape {self.shape}, tile {self.tile}, wide {self.wide}, transposed {self.transposed}{scalars}"

    def __str__(self):
        axes = ", ".join(self.axes)
        dims = axes.upper()
        params = [f"{name}: &DenseTensor<[{dims}], {term.prim}>" for name, term in self.used(self.tensors).items()]
        params += [f"{name}: {term.prim}" for name, term in self.used(self.scalars).items()]
        body = ""
        for at, store in enumerate(self.stores):
            params.append(f"y{at}: &mut DenseTensor<[{dims}], {store.term.prim}>")
            line = f"y{at}[{axes}] = {store.term};"
            body += f"        if {store.guard} {{ {line} }}\n" if store.guard else f"        {line}\n"
        loop = f"par for {axes if len(self.axes) == 1 else f'({axes})'} in tiles({dims})"
        return f"pub fn kernel<{dims}>({', '.join(params)}) {{\n    {loop} {{\n{body}    }}\n}}\n"


def draw_kernel(random, stores=4):
    if random.random() < 0.4:
        shape, tile = (random.choice([1024, 2048, 2048, 2032, 1040]),), (random.choice([512, 1024, 1024, 2048]),)
    else:
        shape = random.choice([32, 32, 48, 64]), random.choice([64, 64, 128, 48, 80])
        tile = random.choice([(32, 64), (32, 64), (16, 64), (32, 32), (16, 128)])
    kernel = Kernel(shape, tile, wide=random.random() < 0.2, transposed=len(shape) == 2 and random.random() < 0.2)
    draws = _Draws(random, kernel)
    with np.errstate(all="ignore"):
        kernel.stores = [draws.store() for _ in range(stores)]
    return kernel


def shrink_kernel(kernel, still_fails):
    """Drops stores, and then keeps an ever smaller part of the last one, for as long as `still_fails()`."""
    before = kernel.stores
    if len(before) > 1:
        smaller = [before[:at] + before[at + 1 :] for at in range(len(before))]
    else:
        [store] = before
        inner = [term for term in _inner(store.term) if _storable(term).text != store.term.text]
        smaller = [[Store(_storable(term))] for term in ([store.term, store.guard] if store.guard else inner)]
    for kernel.stores in smaller:
        if still_fails():
            return shrink_kernel(kernel, still_fails)
    kernel.stores = before


def _inner(term):
    return [each for part in term.parts if part.parts for each in (part, *_inner(part))]


def _storable(term):
    return _cast(term, "i64") if term.prim == "usize" else term


def _cast(term, prim):
    if term.prim == prim:
        return term
    return Term(f"({term} as {prim})", prim, numbers.convert(term.value, prim), (term,))


def _binary(op, left, right):
    operands = [numbers.exactly(term.value) for term in (left, right)]
    value = numbers.apply({"&&": "&", "||": "|"}.get(op, op), operands, left.prim, gpu=True).lo
    text = f"{op}({left}, {right})" if op.isalpha() else f"({left} {op} {right})"
    return Term(text, "bool" if value.dtype == bool else left.prim, value, (left, right))


class _Draws:
    """A literal takes its type from its neighbour, so only `operand` and `literal` give one."""

    def __init__(self, random, kernel):
        self.random, self.kernel, self.pick = random, kernel, random.choice
        self.rank = len(kernel.shape)
        grids = np.indices(kernel.shape, np.int64, sparse=True)
        self.positions = [Term(axis, "usize", grid) for axis, grid in zip(kernel.axes, grids, strict=True)]
        self.moving = self.positions
        """The positions that a leaf may be."""

    def chance(self, probability):
        return self.random.random() < probability

    def uniform(self, value, prim):
        return np.full((1,) * self.rank, value, numbers.dtype_of(prim))

    def store(self):
        depth = self.pick([1, 1, 2, 2, 3])
        match self.pick(["integer", "condition", "read", "read", "read"]):
            case "integer":
                term = self.integer(self.pick(["usize"] * 8 + _INTEGERS), depth + 1)
                term = _cast(term, self.pick(["i32", "i32", "i64", "i8"])) if term.prim == "usize" else term
            case "condition":
                term = _cast(self.condition(depth), self.pick(["bool", "i8", "i32"]))
            case _:
                term = self.used(self.read(self.pick(_ELEMENTS + ["i32", "i8", "i16"] * 2), depth))
        return Store(term, self.condition(depth - 1) if self.chance(0.2) else None)

    def used(self, term):
        """Triton computes once for a run that it takes to be constant, which only a later operation shows."""
        if self.chance(0.4):
            return term
        if term.prim in _INTEGERS:
            return _binary(self.pick(["+", "^", "max", "<"]), term, self.literal(term.prim))
        return _cast(term, "i32" if term.prim == "bool" else "f64" if term.prim == "f32" else "f32")

    def literal(self, prim, extreme=0.05):
        value = self.number(prim, extreme)
        return Term(str(value).lower(), prim, self.uniform(value, prim), is_literal=True)

    def number(self, prim, extreme):
        if prim == "bool":
            return self.chance(0.5)
        if prim in numbers.FORMATS:
            return self.pick(_FLOATS)
        low, high = numbers.limits(numbers.dtype_of("i32" if prim == "usize" else prim))
        if self.chance(extreme):
            return self.pick([low, high, high // 2 + 1, low + 1])
        return self.pick([each for each in _CONSTANTS if each >= low])

    def scalar(self, prim, extreme=0.05):
        name = f"s{len(self.kernel.scalars)}_"
        self.kernel.scalars[name] = term = Term(name, prim, self.uniform(self.number(prim, extreme), prim))
        return term

    def tensor(self, prim):
        name, shape, dtype = f"x_{prim}", self.kernel.shape, numbers.dtype_of(prim)
        if name not in self.kernel.tensors:
            random = np.random.default_rng(self.random.getrandbits(32))
            data = random.integers(-100, 101, shape)
            if prim in numbers.FORMATS:
                data = numbers.rounded(data / 4, prim)
            elif prim == "bool":
                data = data > 0
            elif self.chance(0.3):
                data = np.where(
                    data > 70, random.choice(np.array(numbers.limits(dtype), dtype), shape), data.astype(dtype)
                )
            self.kernel.tensors[name] = Term(name, prim, data.astype(dtype))
        return self.kernel.tensors[name]

    def loaded(self, prim):
        zero = Term("0", "usize", self.uniform(0, "usize"))
        indices = [each if each in self.moving and self.chance(0.8) else zero for each in self.positions]
        return self.element(self.tensor(prim), indices)

    def element(self, tensor, indices):
        value = tensor.value[tuple(index.value for index in indices)]
        return Term(f"{tensor}[{', '.join(map(str, indices))}]", tensor.prim, value, tuple(indices))

    def read(self, prim, depth):
        tensor, along = self.tensor(prim), self.pick([self.rank - 1] * 3 + [0])
        indices = [
            self.index(position, depth) if at == along or self.chance(0.15) else position
            for at, position in enumerate(self.positions)
        ]
        within = [
            (index.value >= 0) & (index.value < size) for index, size in zip(indices, self.kernel.shape, strict=True)
        ]
        inside = np.logical_and.reduce(np.broadcast_arrays(*within))
        # Only `get` takes a bare axis that may not fit its dimension.
        fits = all(index.parts or index is own for index, own in zip(indices, self.positions, strict=True))
        if fits and inside.all() and self.chance(0.5):
            return self.element(tensor, indices)
        match self.pick(["literal", "literal", "scalar", "loaded", "computed"]):
            case "scalar" if not prim.startswith("f8"):
                fill = self.scalar(prim, extreme=0.4)
            case "loaded":
                fill = self.loaded(prim)
            case "computed":
                fill = self.condition(0) if prim == "bool" else _cast(_cast(self.integer("usize", 1), "i8"), prim)
            case _:
                fill = self.literal(prim, extreme=0.4)
        if np.broadcast_shapes(fill.value.shape, inside.shape) != inside.shape:
            fill = self.literal(prim, extreme=0.4)
        found = tensor.value[tuple(np.where(inside, index.value, 0) for index in indices)]
        text = f"{tensor}.get([{', '.join(map(str, indices))}], {fill})"
        return Term(text, prim, np.where(inside, found, fill.value), (*indices, fill))

    def index(self, position, depth):
        """Mostly `position` plus something that is constant along it, which leaves its runs consecutive."""
        if self.chance(0.6):
            return self.stepped("usize") if self.chance(0.5) else self.integer("usize", depth)
        return _binary(self.pick("++-"), position, self.across(position, depth))

    def across(self, position, depth):
        before, self.moving = self.moving, [each for each in self.positions if each is not position]
        term = self.operand("usize", depth) if self.moving else self.operand("usize", min(depth, 1))
        self.moving = before
        return term

    def condition(self, depth):
        relation = self.pick(["<", "<", "<=", ">", ">=", ">=", "==", "!="])
        if depth and self.chance(0.2):
            return _binary(self.pick(["&&", "||", "^"]), self.condition(depth - 1), self.condition(depth - 1))
        if len(self.moving) == 2 and self.chance(0.4):
            position = self.pick([*self.moving, self.moving[-1]])
            sides = [position, self.across(position, depth)]
        else:
            prim = self.pick(["usize"] * 12 + _INTEGERS)
            sides = [self.integer(prim, depth), self.operand(prim, depth)]
        self.random.shuffle(sides)
        return _binary(relation, *sides)

    def operand(self, prim, depth):
        if self.chance(0.5 if depth == 0 else 0.25):
            return self.literal(prim)
        return self.scalar(prim) if self.chance(0.15) else self.integer(prim, depth)

    def leaf(self, prim):
        kind = self.pick(["position"] * 12 * bool(self.moving) + ["scalar", "size", "loaded"])
        if kind == "position":
            return _cast(self.pick([*self.moving, self.moving[-1]]), prim)
        if kind == "size":
            at = self.random.randrange(self.rank)
            return _cast(
                Term(self.kernel.axes[at].upper(), "usize", self.uniform(self.kernel.shape[at], "usize")), prim
            )
        return self.scalar(prim) if kind == "scalar" else _cast(self.loaded(self.pick(_INTEGERS)), prim)

    def stepped(self, prim):
        """A position that is moved and cut by powers of two, so that its runs stay whole and some are negative."""
        term = self.leaf(prim)
        for ops, steps in (("+--", [4, 8, 16, 16, 32, 64]), ("//%%", [2, 4, 4, 8, 16]), ("+-", [4, 8, 16])):
            if self.chance(0.7):
                term = _binary(self.pick(ops), term, self.exactly(self.pick(steps), prim))
        return term

    def integer(self, prim, depth):
        if depth <= 0:
            return self.leaf(prim)
        if self.chance(0.15):
            return self.stepped(prim)
        op = self.pick(
            [*"+++---**//%%&|^", "cdiv", "<<", "<<", ">>", "min", "max", "if", "as", "bitcast", "sign", "get"]
        )
        bits, signed = 8 * numbers.dtype_of(prim).itemsize, numbers.dtype_of(prim).kind == "i"
        match op:
            case "as":
                return _cast(
                    self.condition(depth - 1)
                    if self.chance(0.2)
                    else self.integer(self.pick([*_INTEGERS, "usize"]), depth),
                    prim,
                )
            case "bitcast":
                size = self.pick([8, 16, 32, 32, 64]) if prim == "usize" else bits
                source, target = self.random.sample([f"i{size}", f"u{size}"], 2)
                term = self.integer(source, depth - 1)
                term = Term(f"{term}.bitcast::<{target}>()", target, term.value.view(numbers.dtype_of(target)), (term,))
                return _cast(_binary("-", self.literal(target), term) if self.chance(0.5) else term, prim)
            case "get":
                return _cast(self.read(self.pick(_INTEGERS), depth - 1), prim)
        left = self.integer(prim, depth - 1)
        match op:
            case "sign":
                form, function = self.pick(
                    [("(!{})", np.invert)] + [("abs({})", np.abs), ("(-{})", np.negative)] * signed
                )
                return Term(form.format(left), prim, function(left.value), (left,))
            case "if":
                condition, other = self.condition(depth - 1), self.operand(prim, depth - 1)
                first, second = self.random.sample([left, other], 2)
                value = np.where(condition.value, first.value, second.value)
                return Term(
                    f"(if {condition} {{ {first} }} else {{ {second} }})", prim, value, (condition, left, other)
                )
            case "<<" | ">>":
                return _binary(op, left, self.shift(prim, bits, depth - 1))
        sides = [left, self.operand(prim, self.random.randrange(depth))]
        if self.chance(0.25):
            sides.reverse()
        if op in ("/", "%", "cdiv"):
            sides[1] = self.nonzero(sides[1])
        return _binary(op, *sides)

    def exactly(self, value, prim):
        return Term(str(value), prim, self.uniform(value, prim), is_literal=True)

    def nonzero(self, term):
        if term.value.all():
            return term
        step = self.exactly(self.pick([1, 4, 16, 16]), term.prim)
        if term.is_literal:
            return step
        options = [_binary(op, term, step) for op in ("+", "max", "|")]
        return self.pick([each for each in options if each.value.all()])

    def shift(self, prim, bits, depth):
        term = self.scalar(prim) if self.chance(0.4) else self.operand(prim, depth)
        if ((term.value >= 0) & (term.value < min(bits, 9))).all():
            return term
        if term.is_literal:
            return self.exactly(self.pick([1, 2, 4, bits - 1]), prim)
        return _binary("&", term, self.exactly(self.pick([1, 3, 7]), prim))
