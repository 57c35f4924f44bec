"""What the parts of a random differentiable program share while it is drawn: its names, parameters and items."""

import re
from dataclasses import dataclass, replace

from tests.fuzz.gradients.terms import Axis, Size, Statement, Tensor, Term, assigning, listed, ordered, variable

_DIMENSIONS = ("M", "N", "K")


@dataclass(frozen=True)
class Scope:
    axes: tuple = ()
    """Those that a value may vary along, counters included."""
    values: tuple = ()
    tensors: tuple = ()
    """What host code has made so far."""
    is_plain: bool = False
    """Whether only element-wise work may stand here."""

    @property
    def tile_axes(self):
        return [axis for axis in self.axes if axis.kind != "counter"]

    def over(self, axes):
        values = tuple(value for value in self.values if value.axes <= set(axes))
        counters = [axis for axis in self.axes if axis.kind == "counter"]
        return replace(self, axes=tuple(dict.fromkeys([*counters, *axes])), values=values)

    def within(self, *axes):
        return self.over([*self.axes, *axes])

    def knowing(self, *values):
        return replace(self, values=(*self.values, *values))


class Builder:
    def __init__(self, random):
        self.random = random
        self.prim = random.choice(["f64"] * 12 + ["f32"] * 4 + ["bf16", "bf16", "f16"])
        self.is_generic = random.random() < 0.4
        self.stored = "T" if self.is_generic else self.prim
        self.acc = "T::Acc" if self.is_generic else "f64" if self.prim == "f64" else "f32"
        self.dims = [Size(name, lambda at, name=name: at[name]) for name in _DIMENSIONS]
        self.params, self.items, self.features = [], [], set()
        self.optional, self.broadcast = set(), set()
        self.types = {"gain": self.acc, "flag": "bool", "count": "usize"}
        """By name, the type of the parameter that would take it."""
        self.wholes = []
        """The `whole` axes of the kernel that is being drawn."""
        self.slots = self._names = 0
        self._counted, self._filled = set(), set()

    def name(self, stem):
        self._names += 1
        return f"{stem}{self._names}"

    def chance(self, share):
        return self.random.random() < share

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def some(self, items, least=0, most=None):
        most = len(items) if most is None else min(most, len(items))
        return self.random.sample(list(items), self.random.randint(min(least, most), most))

    def axis(self, kind, size=None):
        size, self.slots = size or self.random.choice(self.dims), self.slots + 1
        axis = Axis(self.name("i" if kind == "counter" else "n"), size, self.slots - 1, kind)
        self.types[axis.name] = f"{'Index' if kind == 'counter' else 'Axis'}<{size}>"
        if kind == "counter":
            self.keep_short(size)
        return axis

    def whole(self, size=None):
        self.wholes.append(axis := self.axis("whole", size))
        return axis

    def keep_short(self, size):
        self._counted.update(re.findall("[A-Z]", size.text))

    def keep_filled(self, size):
        self._filled.update(() if size.is_positive else re.findall("[A-Z]", size.text))

    def tensor(self, shape, stem="y", below=None):
        tensor = Tensor(self.name(stem), tuple(shape), below)
        self.types[tensor.name] = f"&DenseTensor<[{listed(shape)}], {'i32' if below else self.stored}>"
        return tensor

    def param(self, shape, below=None):
        for size in shape:
            if "*" in size.text:  # An empty product would not tell its factors.
                self.keep_filled(size)
        self.params.append(tensor := self.tensor(shape, "ids" if below else "x", below))
        return tensor

    def tile(self, axes):
        return f"Tile<[{listed(ordered(axes))}], {self.acc}>" if axes else self.acc

    def let(self, term, mutable=False):
        """A statement that names the term, and the variable."""
        name = self.name("v")
        self.types[name] = self.tile(term.axes)
        statement = assigning(f"let {'mut ' if mutable else ''}{name} = {term};", name, term)
        return statement, variable(name, term.axes, term.is_exact and not mutable)

    def narrowed(self, term):
        """As the type that tensors have."""
        if self.stored == self.acc:
            return term
        return Term(f"({term} as {self.stored})", term.axes, lambda run: run.rounded(term.value(run)), term.is_exact)

    def widened(self, text):
        return text if self.stored == self.acc else f"({text} as {self.acc})"

    def generics(self, text):
        """The declarations of those that the text names."""
        dims = [name for name in _DIMENSIONS if re.search(rf"\b{name}\b", text)]
        return ["T: Float | f64", *dims] if self.is_generic else dims

    def outlined(self, body, result, also=()):
        """The call of a new function with this body, which takes all that the body uses under the same names."""
        words = dict.fromkeys([*also, *re.findall(r"\w+", body)])
        own = set(re.findall(r"(?:let mut |let |for )(\w+)", body))
        own |= {word for names in re.findall(r"(?:let|for) \(([\w, ]*)\)", body) for word in names.split(", ")}
        own |= {word for names in re.findall(r"\|([^|\n]*)\|", body) for word in re.findall(r"(\w+):", names)}
        names, name = [word for word in words if word in self.types and word not in own], self.name("part")
        params = listed(f"{each}: {self.types[each]}" for each in names)
        generics = self.generics(params + result + body)
        given = listed(f"{each} = {each}" for each in (generic.partition(":")[0] for generic in generics))
        declared = f"<{listed(generics)}>" if generics else ""
        self.items.append(Statement(f"fn {name}{declared}({params}) -> {result} {body}"))
        return f"{name}{f'::<{given}>' if given else ''}({listed(names)})"

    def sizes(self):
        """Small ones, with now and then one that is empty, or long enough for several tiles of a product."""
        sizes = {name: self.random.choice([1, 2, 3, 3, 4, 5, 5, 6]) for name in _DIMENSIONS}
        unusual = self.random.choice(_DIMENSIONS)
        if unusual not in self._counted and self.chance(0.35):
            sizes[unusual] = self.random.choice([16, 17, 19, 33])
        elif unusual not in self._filled and self.chance(0.06):
            sizes[unusual] = 0
        return sizes
