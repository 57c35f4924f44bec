"""Functions and whole programs.

Note [Flat form]
The checker's output holds every node. `tgc.dsl.flatten` reduces it to the form that the safety checks and code
generation read:

- No closure is made or called, and no function that takes one is called. See Note [Closures].
- Only host functions, externs, pointer kernels and exported functions remain. Every other call is inlined, with fresh
  symbols, and all types are those of the instance.
- No `IfValue`, and no `Block` but the arms of `Fastest` and the `combine` of `Scan`, whose insides are flat as well.
- `Call`, `Fastest`, `Scan`, `Atomic` and `Allocate` stand only as the whole value of a `Let` or an `Evaluate`. What
  remains of an expression has no effect, and order of evaluation is kept.
- Tuples are taken apart. `Tuple` stands only in a `Return` or as the value of such a block, and `Field` only on the
  `Var` that holds the result of a `Call`, `Fastest` or `Scan`.
- The condition of a `Select` may lack axes only if its arms can neither raise nor touch memory.
- A host body ends in a `Return` on each path. Device code holds no `Return`, `Break`, `Continue` or `Assert`: jumps
  have become flags, and launch checks stand before the `ParFor`. `While.condition` is evaluated anew for each turn.
- Inside a `ParFor`, each tensor is a `Var` bound outside it, perhaps an `Option` under the `If` that tests it. No
  variable there holds a tensor or an axis. Distinct symbols that it accesses share no memory if either is written.
"""

from dataclasses import dataclass
from enum import Enum

from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Fn, Type
from tgc.dsl.ir.blocks import Launch
from tgc.dsl.ir.expressions import Expr, Node
from tgc.dsl.ir.statements import Assert, Body
from tgc.grammar.source import Span


class GenericKind(Enum):
    ELEMENT = "element"
    DIMENSION = "dimension"
    PACK = "pack"
    CONST = "const"
    AXIS = "axis"


@dataclass(frozen=True, slots=True)
class Generic(Node):
    """For an ELEMENT, `type` is `Tile(TypeVar)`, which holds the bound. `const D: dtype` is an ELEMENT too.

    `default` may use any generic that the arguments determine, and earlier ones.
    """

    symbol: Symbol
    kind: GenericKind
    type: Type
    default: Expr | None = None


@dataclass(frozen=True, slots=True)
class Param(Node):
    """`default` may use the generics and earlier parameters. It is flat, with no statement."""

    symbol: Symbol
    type: Type
    default: Expr | None = None
    const: bool = False
    broadcast: bool = False


@dataclass(frozen=True, slots=True)
class Inference:
    """How a launch finds a generic: entry number `entry` of the shape of `param` is `factor * generic + rest`.

    `factor` and `rest` use only scalar parameters and generics found earlier. `entry` is None for the element type.
    """

    generic: Symbol
    param: Symbol
    entry: int | None
    factor: Dim
    rest: Dim


@dataclass(frozen=True, slots=True)
class Backward(Node):
    """`#[backward]`.

    Each of `arguments` names what that parameter of `callee` takes: a parameter, `out0` or `grad_out0`.

    `generics` are those of `callee`, as in a `Call`, in terms of the forward function's. `out` is spelt `out0` here.
    """

    callee: Symbol
    generics: tuple[Expr, ...]
    arguments: tuple[Symbol | str, ...]
    wrt: tuple[Symbol, ...]
    saved: tuple[int, ...]
    shares: tuple[tuple[Symbol, Symbol], ...] = ()
    """Further parameters, each with the one of `wrt` whose gradient is its own too."""


@dataclass(frozen=True, slots=True)
class DeriveBackward(Node):
    """`#[derive(Backward)]`."""

    wrt: tuple[Symbol, ...]


@dataclass(frozen=True, slots=True)
class Autocast:
    """`#[autocast]`. Each rule is a type of device, its policy, and the positions of what it converts."""

    rules: tuple[tuple[str, str, tuple[int, ...]], ...]
    since: tuple[int, int] | None


@dataclass(frozen=True, slots=True)
class Caller:
    """The call for which a function that takes closures was copied, and the name of the function that holds it."""

    name: str
    span: Span


class Placement(Enum):
    HOST = "host"
    DEVICE = "device"
    EITHER = "either"
    EXTERN = "extern"
    POINTERS = "pointers"


INLINED = frozenset({Placement.DEVICE, Placement.EITHER})


@dataclass(frozen=True, slots=True)
class Function(Node):
    """`exported` ones are the `pub` functions of the root file that Python can call.

    `inferences` come in the order in which they can be made. A generic may have several, if all but the last are from
    `Option` parameters; one with none is given by the caller or takes its default. `facts` are the `where` clause, and
    the conditions under which the signature's dimensions exist. `body` gives the result by `Return`.
    """

    symbol: Symbol
    placement: Placement
    generics: tuple[Generic, ...]
    params: tuple[Param, ...]
    result: Type
    inferences: tuple[Inference, ...]
    facts: tuple[Assert, ...]
    body: Body
    exported: bool
    doc: str
    backward: Backward | None = None
    derive: DeriveBackward | None = None
    training: Symbol | None = None
    """With `derive`, the function that serves a call which needs a gradient. It has the `backward` that was derived."""
    autocast: Autocast | None = None
    launch: Launch | None = None
    """The attributes of a pointer kernel."""
    caller: Caller | None = None

    @property
    def takes_closure(self) -> bool:
        return any(isinstance(param.type, Fn) for param in self.params)


@dataclass(frozen=True, slots=True)
class Program:
    """The functions of a root file and those that they reach in other files, callees first."""

    file_name: str
    functions: dict[Symbol, Function]
