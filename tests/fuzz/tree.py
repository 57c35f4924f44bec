"""The types and expressions of random programs. `str` of a node is its tg source."""

from dataclasses import dataclass
from textwrap import indent

MOST_AXES = 7
NO_AXES = frozenset()
node = dataclass(eq=False)


@dataclass(frozen=True)
class Type:
    """`name` is what the source says, and `prim` what that stands for in this call.

    `kind` is what the checker knows of it: float, int, number (either), fp8 or bool.
    """

    name: str
    prim: str
    kind: str

    def __str__(self):
        return self.name

    @property
    def generic(self):
        return self.name != self.prim


FLOATS = [Type(name, name, "float") for name in ("f32", "f16", "bf16", "f64")]
INTS = [Type(name, name, "int") for name in ("i32", "usize", "i64", "i8", "i16", "u8", "u16", "u32", "u64")]
FP8S = [Type(name, name, "fp8") for name in ("f8e4m3", "f8e5m2")]
BOOL = Type("bool", "bool", "bool")
TYPES = {of.name: of for of in (*FLOATS, *INTS, *FP8S, BOOL)}
F32, F64, I32, I64, USIZE = (TYPES[name] for name in ("f32", "f64", "i32", "i64", "usize"))


@node
class Dim:
    name: str
    size: int
    const: bool = False
    pack: tuple | None = None
    """The sizes of the leading dimensions that it stands for."""


@dataclass(frozen=True)
class Extent:
    """`cdiv(times * dim, per) + more`."""

    dim: Dim
    times: int = 1
    per: int = 1
    more: int = 0

    def __str__(self):
        text = self.dim.name if self.times == 1 else f"{self.times} * {self.dim.name}"
        return (text if self.per == 1 else f"cdiv({text}, {self.per})") + (f" + {self.more}" if self.more else "")

    @property
    def size(self):
        return -(-self.times * self.dim.size // self.per) + self.more


@node
class Tensor:
    name: str
    type: Type
    shape: tuple
    written: bool = False
    optional: bool = False
    absent: bool = False
    data: object = None

    @property
    def packed(self):
        return bool(self.shape) and self.shape[0] == Extent(self.shape[0].dim) and self.shape[0].dim.pack is not None

    def __str__(self):
        shape = ".." * self.packed + ", ".join(map(str, self.shape))
        return f"&{'mut ' * self.written}DenseTensor<[{shape}], {self.type}>"


@dataclass(eq=False, kw_only=True)
class View(Tensor):
    """What host code makes of `source` by the method `op`. It has no data of its own.

    `args` is the order of a `permute`, or the position and the start of a `narrow`.
    """

    source: Tensor
    op: str
    args: tuple

    @property
    def definition(self):
        match self.op, self.args:
            case "permute", order:
                call = f"permute([{listed(order)}])"
            case "narrow", (at, start):
                call = f"narrow({at}, {start}, {self.shape[at]})"
            case "reshape" | "expand", _:
                call = f"{self.op}([{listed(self.shape)}])"
            case "to", _:
                call = f"to::<{self.type}>()"
            case op, _:
                call = f"{op}()"
        return f"let {self.name} = {'&mut ' if self.written else ''}{self.source.name}.{call};"


class Expr:
    """Each has a `type`, and `axes`."""


@node
class Var(Expr):
    """A variable, a parameter, or the counter of a loop. One with a `dim` is an `Index`."""

    name: str
    type: Type
    axes: frozenset = NO_AXES
    dim: Dim | None = None

    def __str__(self):
        return self.name


@node
class Axis(Expr):
    """`slot` is the dimension of the evaluator's arrays that it uses. A free axis has no `size` and is not `whole`."""

    name: str
    dim: Dim
    slot: int
    size: int | None = None
    whole: bool = False
    numbered: bool = False
    """Whether it has a `tile()`: its size is fixed, and its loop has no `range`."""
    type = USIZE

    def __str__(self):
        return self.name

    @property
    def axes(self):
        return frozenset({self})

    @property
    def free(self):
        return not (self.size or self.whole)


@node
class Const(Expr):
    value: object
    type: Type
    text: str
    axes = NO_AXES

    def __str__(self):
        return self.text


@node
class Op(Expr):
    """An operator, a function or a conversion that works element by element."""

    op: str
    args: list
    type: Type

    @property
    def axes(self):
        return NO_AXES.union(*(arg.axes for arg in self.args))

    def __str__(self):
        match self.op, self.args:
            case "as", [x]:
                return f"({x} as {self.type})"
            case "bitcast", [x]:
                return f"({x}).bitcast::<{self.type}>()"
            case "if", [condition, then, otherwise]:
                return f"(if {condition} {{ {then} }} else {{ {otherwise} }})"
            case "full", [value, *axes]:
                return f"full([{listed(axes)}], {value})"
            case op, args if op.isidentifier():
                return f"{op}({listed(args)})"
            case op, [x]:
                return f"({op}({x}))"
        return f"({self.args[0]} {self.op} {self.args[1]})"


class Widened(Op):
    """The cast of a partial sum of integers."""


@node
class Method(Expr):
    """What works along an axis: a reduction, `cumsum`, `at`, `rename`, or a question such as `start`."""

    op: str
    operand: Expr | None
    axis: Axis
    type: Type
    extra: Expr | None = None

    @property
    def axes(self):
        if self.operand is None:
            return NO_AXES
        if self.op == "cumsum":
            return self.operand.axes
        return self.operand.axes - {self.axis} | (self.extra.axes if self.extra else NO_AXES)

    def __str__(self):
        if self.operand is None:
            return f"{self.axis}.{self.op}()"
        extra = f", {'reverse = ' * (self.op == 'cumsum')}{self.extra}" if self.extra else ""
        return f"{self.operand}.{self.op}({self.axis}{extra})"


@node
class Dot(Expr):
    left: Expr
    right: Expr
    over: list
    type: Type

    @property
    def axes(self):
        return (self.left.axes | self.right.axes) - set(self.over)

    def __str__(self):
        names = ", ".join(map(str, self.over))
        over = f", over = [{names}]" if len(self.over) > 1 else f", over = {names}"
        return f"dot({self.left}, {self.right}{over if len(self.left.axes & self.right.axes) > 1 else ''})"


@node
class Load(Expr):
    tensor: Tensor
    indices: list
    fill: Expr | None = None

    @property
    def type(self):
        return self.tensor.type

    @property
    def axes(self):
        return NO_AXES.union(*(index.axes for index in self.indices))

    def __str__(self):
        indices = f"[{listed(self.indices)}]"
        return f"{self.tensor.name}.get({indices}, {self.fill})" if self.fill else self.tensor.name + indices


@node
class IfSome(Expr):
    """Both arms have the same axes."""

    option: str
    present: bool
    then: Expr
    otherwise: Expr

    @property
    def type(self):
        return self.then.type

    @property
    def axes(self):
        return self.then.axes

    def __str__(self):
        return f"(if let Some({self.option}) = {self.option} {{ {self.then} }} else {{ {self.otherwise} }})"


@node
class Helper:
    """A function of scalars. Each of `exits` is a condition, and what is returned early if it holds."""

    name: str
    generics: str
    params: list
    exits: list
    results: list

    def __str__(self):
        params = listed(f"{param}: {param.type}" for param in self.params)
        exits = [f"if {condition} {{ return {value}; }}" for condition, value in self.exits]
        types, results = tupled([result.type for result in self.results]), tupled(self.results)
        return f"fn {self.name}{self.generics}({params}) -> {types} {block([*exits, results])}"


@node
class Call(Expr):
    helper: Helper
    args: list
    type: Type
    axes = Op.axes

    def __str__(self):
        return f"{self.helper.name}({listed(self.args)})"


@node
class Outlined(Expr):
    """`value`, computed by a helper that takes each tensor, axis and variable in it as a parameter of the same name."""

    name: str
    generic: tuple | None
    value: Expr
    params: list

    @property
    def type(self):
        return self.value.type

    @property
    def axes(self):
        return self.value.axes

    @property
    def definition(self):
        extents = [extent for param in self.params for extent in getattr(param, "shape", ())]
        dims = [
            *(extent.dim for extent in extents),
            *(param.dim for param in self.params if getattr(param, "dim", None)),
        ]
        generics = [f"T: {self.generic[1]}"] if self.generic else []
        generics += dict.fromkeys(dim.name for dim in dims)
        params = listed(f"{param.name}: {_declared(param)}" for param in self.params)
        return f"fn {self.name}<{listed(generics)}>({params}) -> {_tile(self)} {block([self.value])}"

    def __str__(self):
        return f"{self.name}{'::<T = T>' if self.generic else ''}({listed(param.name for param in self.params)})"


def _declared(param):
    if isinstance(param, Tensor):
        return str(param)
    if param.dim:
        return f"{'Axis' if isinstance(param, Axis) else 'Index'}<{param.dim.name}>"
    return _tile(param)


def _tile(value):
    return f"Tile<[{listed(sorted(map(str, value.axes)))}], {value.type}>" if value.axes else str(value.type)


def listed(items):
    return ", ".join(map(str, items))


def block(lines, brackets="{}"):
    return "\n".join([brackets[0], *(indent(str(line), "    ") for line in lines), brackets[1]])


def tupled(items):
    return str(items[0]) if len(items) == 1 else f"({listed(items)})"
