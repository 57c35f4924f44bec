"""The types of values. `str` gives each in the author's own spelling."""

from dataclasses import dataclass, field, replace
from enum import Enum

from tgc.dsl.core import elements
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem, Prim
from tgc.dsl.core.symbols import Symbol
from tgc.grammar.source import Span


@dataclass(frozen=True, slots=True)
class Tile:
    """A value for each position of its axes. A scalar is a tile with none."""

    elem: Elem
    axes: frozenset[Symbol] = frozenset()

    def __str__(self) -> str:
        names = ", ".join(axis.name for axis in sorted(self.axes))
        return f"Tile<[{names}], {self.elem}>" if self.axes else str(self.elem)


@dataclass(frozen=True, slots=True)
class Extent:
    """One entry of a tensor's shape. A pack (`..B`) is indexed as one dimension, whose `size` is the symbol `B`."""

    size: Dim
    pack: bool = False
    origin: Span | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"..{self.size}" if self.pack else str(self.size)


class Borrow(Enum):
    SHARED = "&"
    MUTABLE = "&mut "
    OWNED = ""


@dataclass(frozen=True, slots=True)
class Tensor:
    """A `DenseTensor`. Its shape is None for `DynamicShape`."""

    shape: tuple[Extent, ...] | None
    elem: Elem
    borrow: Borrow

    def __str__(self) -> str:
        shape = "DynamicShape" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.borrow.value}DenseTensor<{shape}, {self.elem}>"


@dataclass(frozen=True, slots=True)
class Axis:
    extent: Dim

    def __str__(self) -> str:
        return f"Axis<{self.extent}>"


@dataclass(frozen=True, slots=True)
class Index:
    """A `usize` known to lie in `0..extent`. It lives in the checker alone: in the IR it is a plain `usize`."""

    extent: Dim

    def __str__(self) -> str:
        return f"Index<{self.extent}>"


@dataclass(frozen=True, slots=True)
class Softmax:
    """An accumulator, with a distribution for each position of `rows`. `values` is None if it takes scores alone."""

    elem: Elem
    rows: frozenset[Symbol]
    values: frozenset[Symbol] | None

    @property
    def axes(self) -> frozenset[Symbol]:
        return self.rows | (self.values or frozenset())

    def __str__(self) -> str:
        lists = (", ".join(axis.name for axis in sorted(axes)) for axes in (self.rows, self.values) if axes is not None)
        return f"Softmax<[{'], ['.join(lists)}], {self.elem}>"


@dataclass(frozen=True, slots=True)
class Option:
    """Whether it is `None` is known when a kernel is compiled. At run time `Some(x)` is `x`."""

    of: "Type"

    def __str__(self) -> str:
        return f"Option<{self.of}>"


@dataclass(frozen=True, slots=True)
class Tuple:
    items: tuple["Type", ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


@dataclass(frozen=True, slots=True)
class Block:
    """A value of a pointer kernel, with at least one dimension. Its sizes depend on constants alone."""

    shape: tuple[Dim, ...]
    elem: Elem

    def __str__(self) -> str:
        return f"Block<[{', '.join(map(str, self.shape))}], {self.elem}>"


@dataclass(frozen=True, slots=True)
class Pointers:
    """A block of pointers or, with no dimension, a single one. `tensor` is what they point into, if known."""

    shape: tuple[Dim, ...]
    elem: Elem
    writes: bool
    tensor: Symbol | None = field(default=None, compare=False)

    def __str__(self) -> str:
        one = f"{'PtrMut' if self.writes else 'Ptr'}<{self.elem}>"
        return f"Block<[{', '.join(map(str, self.shape))}], {one}>" if self.shape else one


@dataclass(frozen=True, slots=True)
class Descriptor:
    """What `triton::make_tensor_descriptor` gives. `shape` is that of the blocks that it moves."""

    shape: tuple[Dim, ...]
    elem: Elem
    writes: bool
    tensor: Symbol | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"a descriptor of {Block(self.shape, self.elem)}"


@dataclass(frozen=True, slots=True)
class Fn:
    """A closure over scalars and `Index`es. It may read tensors, unless `on_device` is known to be false."""

    params: tuple["Type", ...]
    result: "Type"
    on_device: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        return f"impl Fn({', '.join(map(str, self.params))}) -> {self.result}"


class Plain(Enum):
    """The types with no parameter."""

    DTYPE = "dtype"
    STR = "&str"
    RUN = "run"
    """Of the second variable of `runs`, which is no value."""
    NEVER = "!"
    """Of a block that always jumps away."""
    INVALID = "{error}"
    """Of what holds a mistake that has been reported. It never reaches a `Program`."""

    def __str__(self) -> str:
        return self.value


Type = Tile | Tensor | Axis | Index | Softmax | Option | Tuple | Fn | Block | Pointers | Descriptor | Plain

UNIT = Tuple(())
BOOL = Tile(Prim.BOOL)
USIZE = Tile(Prim.USIZE)


def unwrapped(type: Type) -> Type:
    """The type inside an `Option`, or any other as it is."""
    return type.of if isinstance(type, Option) else type


def with_axes(type: Type, axes: frozenset[Symbol]) -> Type:
    """`type`, each of whose tiles also has these axes."""
    if isinstance(type, Tuple):
        return Tuple(tuple(with_axes(item, axes) for item in type.items))
    return Tile(type.elem, type.axes | axes) if isinstance(type, Tile) else type


class Substitution:
    """What generics stand for at one use of a function or an alias. A symbol that it lacks stands for itself."""

    def __init__(self) -> None:
        self.elems: dict[Symbol, Elem] = {}
        self.sizes: dict[Symbol, Dim] = {}
        self.packs: dict[Symbol, tuple[Extent, ...]] = {}
        self.axes: dict[Symbol, Symbol] = {}

    def type(self, type: Type) -> Type:
        match type:
            case Tile(elem, axes):
                return Tile(self.elem(elem), self._axes(axes))
            case Softmax(elem, rows, values):
                return Softmax(self.elem(elem), self._axes(rows), values and self._axes(values))
            case Tensor(shape, elem, borrow):
                return Tensor(shape and self.shape(shape), self.elem(elem), borrow)
            case Block(sizes, elem) | Pointers(sizes, elem) | Descriptor(sizes, elem):
                return replace(type, shape=tuple(size.substitute(self.sizes) for size in sizes), elem=self.elem(elem))
            case Axis(extent) | Index(extent):
                return replace(type, extent=extent.substitute(self.sizes))
            case Option(of):
                return Option(self.type(of))
            case Tuple(items):
                return Tuple(tuple(map(self.type, items)))
            case Fn(params, result):
                return replace(type, params=tuple(map(self.type, params)), result=self.type(result))
        return type

    def _axes(self, axes: frozenset[Symbol]) -> frozenset[Symbol]:
        return frozenset(self.axes.get(axis, axis) for axis in axes)

    def elem(self, elem: Elem) -> Elem:
        return elements.substitute(elem, self.elems)

    def shape(self, shape: tuple[Extent, ...]) -> tuple[Extent, ...]:
        extents: list[Extent] = []
        for extent in shape:
            if extent.pack and extent.size.symbol in self.packs:
                extents += self.packs[extent.size.symbol]
            else:
                extents.append(replace(extent, size=extent.size.substitute(self.sizes)))
        return tuple(extents)
