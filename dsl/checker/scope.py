"""What a name can stand for, and the nested tables of names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.elements import Elem
from tgc.dsl.core.prover import Claim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Type
from tgc.grammar import Span, syntax


@dataclass(eq=False, slots=True)
class Variable:
    """A parameter, `let`, loop variable or axis, with the number of loops and tile conditions around its binding.

    `undecided` is its pattern while it is an integer whose type waits for a use. See Note [Undecided integers].
    `blank` is the same for an `empty` or `zeros` with no element type. See Note [Blank values].
    """

    symbol: Symbol
    type: Type
    mutable: bool = False
    loops: int = 0
    guards: int = 0
    undecided: syntax.NamePattern | None = None
    blank: syntax.NamePattern | None = None

    @property
    def origin(self) -> Span:
        return self.symbol.origin


@dataclass(frozen=True, slots=True)
class Constant:
    """A `const` item. Its value stands wherever it is named."""

    value: ir.Expr
    origin: Span


@dataclass(frozen=True, slots=True)
class Dimension:
    """A dimension or pack generic, a `const` generic of type `usize`, or a `let` that is computed from such alone."""

    size: Dim
    origin: Span
    pack: bool = False


@dataclass(frozen=True, slots=True)
class Element:
    elem: Elem
    origin: Span


@dataclass(frozen=True, slots=True)
class Alias:
    generics: tuple[ir.Generic, ...]
    type: Type
    origin: Span


@dataclass(frozen=True, slots=True)
class Obligation:
    """A claim that is checked at launch. `reason` says why it must hold."""

    claim: Claim
    reason: str
    span: Span


@dataclass(frozen=True, slots=True)
class Signature:
    """A function as its callers see it: unlike in the IR, `Index` types are kept."""

    generics: tuple[ir.Generic, ...]
    params: tuple[ir.Param, ...]
    result: Type
    obligations: tuple[Obligation, ...]


@dataclass(frozen=True, slots=True)
class PlacementReason:
    """Something that only the host, or only the device, can do. `what` fits before "runs on the host"."""

    what: str
    span: Span


@dataclass(slots=True)
class Usage:
    """What a body does, and what it therefore asks of its callers.

    `dimensions` are the parameters that it uses as dimensions, `constants` the symbols that it needs at compile time,
    and `subdivided` the axes that must be parallel. `closures` are the functions that its closures have become.
    """

    host: PlacementReason | None = None
    device: PlacementReason | None = None
    pointers: bool = False
    """Whether it works on blocks."""
    loops: bool = False
    rigid: PlacementReason | None = None
    """What keeps it from applying element by element."""
    dimensions: set[Symbol] = field(default_factory=set)
    constants: set[Symbol] = field(default_factory=set)
    subdivided: set[Symbol] = field(default_factory=set)
    free_axes: set[str] = field(default_factory=set)
    callees: "dict[Callee, None]" = field(default_factory=dict)
    closures: list[ir.Function] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Callee:
    """A function item. `signature` is None if it holds a mistake, and `function` if any part does."""

    node: syntax.Function
    symbol: Symbol
    checked: bool = False
    signature: Signature | None = None
    usage: Usage = field(default_factory=Usage)
    function: ir.Function | None = None

    @property
    def origin(self) -> Span:
        return self.symbol.origin


class Poison(Enum):
    """Stands for a name whose definition holds a reported mistake. Its uses raise no further error."""

    POISON = "poison"


POISON = Poison.POISON
Binding = Variable | Constant | Dimension | Element | Alias | Callee | Poison


class Namespace(Protocol):
    """The items of a file."""

    def lookup(self, name: str) -> Binding | None: ...

    def names(self) -> list[str]: ...


class Scopes:
    """The names of one function, inside those of its file."""

    def __init__(self, items: Namespace) -> None:
        self.items = items
        self._tables: list[dict[str, Binding]] = [{}]

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._tables.append({})
        try:
            yield
        finally:
            self._tables.pop()

    def bind(self, name: str, binding: Binding) -> None:
        if name != "_":
            self._tables[-1][name] = binding

    def silence(self, name: str) -> None:
        """Keeps an unknown name quiet for the rest of the function."""
        self._tables[0].setdefault(name, POISON)

    def local(self, name: str) -> Binding | None:
        return next((table[name] for table in reversed(self._tables) if name in table), None)

    def lookup(self, name: str) -> Binding | None:
        return self.local(name) or self.items.lookup(name)

    def names(self) -> list[str]:
        """The visible names, innermost first."""
        names = [name for table in reversed(self._tables) for name in reversed(table) if table[name] is not POISON]
        return names + self.items.names()
