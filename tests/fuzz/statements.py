"""The statements of random programs, and a whole program. `str` of a node is its tg source."""

from dataclasses import field

from tests.fuzz.tree import Axis, Dim, Expr, Extent, Helper, Load, Tensor, Var, block, listed, node, tupled

# What loops run over


@node
class Range:
    var: Var
    start: Expr
    stop: Expr
    reverse: bool = False
    step: Expr | None = None

    def __str__(self):
        method = ".rev()" if self.reverse else f".step_by({self.step})" if self.step else ""
        return f"({self.start}..{self.stop}){method}" if method else f"{self.start}..{self.stop}"


@node
class Tiles:
    var: Axis
    lo: Expr | None = None
    hi: Expr | None = None
    reverse: bool = False
    parent: Axis | str | None = None
    """An axis, or the name of a run."""

    def __str__(self):
        size = f", size = {self.var.size}" if self.var.size else ""
        part = f", range = {self.lo or ''}..{self.hi or ''}" if self.lo or self.hi else ""
        return f"tiles({self.parent or self.var.dim.name}{size}{part})" + ".rev()" * self.reverse


@node
class Segments:
    run: Var
    var: Axis
    offsets: Tensor

    def __str__(self):
        size = f", size = {self.var.size}" if self.var.size else ""
        return f"segments({self.var.dim.name}, {self.offsets.name}{size})"


@node
class Runs:
    """`run` is the number of the run, and `var` its name."""

    run: Var
    var: str
    dim: Dim
    offsets: Tensor

    def __str__(self):
        return f"runs({self.dim.name}, {self.offsets.name})"


# Statements


@node
class Let:
    var: Var
    value: Expr
    mutable: bool = False

    def __str__(self):
        return f"let {'mut ' * self.mutable}{self.var} = {self.value};"


@node
class NewAxis:
    axis: Axis
    twin_of: Axis | None = None

    def __str__(self):
        return f"let {self.axis} = {f'{self.twin_of}.twin()' if self.twin_of else f'whole({self.axis.dim.name})'};"


@node
class Scan:
    results: list
    operands: list
    axis: Axis
    combine: Helper

    def __str__(self):
        return f"let {tupled(self.results)} = scan({tupled(self.operands)}, {self.axis}, {self.combine.name});"


@node
class Assign:
    """A variable or an element of a tensor takes a value, or is updated by the operator `op`."""

    target: Var | Load
    value: Expr
    op: str = ""

    def __str__(self):
        return f"{self.target} {self.op}= {self.value};"


@node
class AssignEach:
    targets: list
    values: list

    def __str__(self):
        return f"{tupled(self.targets)} = {tupled(self.values)};"


@node
class Accumulate:
    """An update whose order the compiler may change."""

    var: Var
    op: str
    value: Expr

    def __str__(self):
        if self.op in ("max", "min"):
            return f"{self.var} = {self.op}({self.var}, {self.value});"
        return f"{self.var} {self.op}= {self.value};"


@node
class Atomic:
    target: Load
    op: str
    value: Expr
    old: Var | None = None

    def __str__(self):
        if self.old:
            return f"let {self.old} = {self.target}.fetch_add({self.value});"
        return f"{self.target}.atomic_{'add' if self.op == '+' else self.op}({self.value});"


@node
class If:
    condition: Expr
    then: list
    otherwise: list

    def __str__(self):
        return f"if {self.condition} {block(self.then)}" + (f" else {block(self.otherwise)}" if self.otherwise else "")


@node
class Unsafe:
    body: list

    def __str__(self):
        return f"unsafe {block(self.body)}"


@node
class Jump:
    word: str

    def __str__(self):
        return f"{self.word};"


@node
class For:
    over: Range | Tiles
    body: list
    promised: bool = False

    def __str__(self):
        return "#[any_tile_size]\n" * self.promised + f"for {self.over.var} in {self.over} {block(self.body)}"


@node
class While:
    """`counter` keeps it finite."""

    counter: Var
    condition: Expr
    body: list

    def __str__(self):
        counter = self.counter
        loop = f"while {counter} < 3 && {self.condition} {block([f'{counter} += 1;', *self.body])}"
        return f"let mut {counter}: {counter.type} = 0;\n{loop}"


@node
class Program:
    """Views, one `par for`, and the arguments of one call.

    `scalars` holds (variable, value, whether it is an `Option`).
    """

    scale: int
    """A tile size at which its dimensions take a few tiles each."""
    generic: tuple | None = None
    over: list = field(default_factory=list)
    body: list = field(default_factory=list)
    dims: list = field(default_factory=list)
    tensors: list = field(default_factory=list)
    views: list = field(default_factory=list)
    """Each comes after its source."""
    scalars: list = field(default_factory=list)
    helpers: list = field(default_factory=list)
    closures: list = field(default_factory=list)
    """If there are any, the loop stands in a function that takes them."""

    @property
    def inferred(self):
        """The dimensions that the arguments' shapes give. The others are parameters."""
        shapes = {extent for tensor in self.tensors if not tensor.optional for extent in tensor.shape}
        return [dim for dim in self.dims if Extent(dim) in shapes]

    def __str__(self):
        packs = {tensor.shape[0].dim for tensor in self.tensors if tensor.packed}
        generics = [f"{self.generic[0]}: {self.generic[1]}"] if self.generic else []
        generics += [f"const {d.name}: usize" if d.const else ".." * (d in packs) + d.name for d in self.inferred]
        params = [f"{dim.name}: usize," for dim in self.dims if dim not in self.inferred]
        params += [f"{t.name}: Option<{t}>," if t.optional else f"{t.name}: {t}," for t in self.tensors]
        params += [f"{v}: Option<{v.type}>," if optional else f"{v}: {v.type}," for v, _, optional in self.scalars]
        names = [v for over in self.over for v in ((over.run, over.var) if hasattr(over, "run") else (over.var,))]
        loop = f"par for {tupled(names)} in {tupled(self.over)} {block(self.body)}"
        head, views = f"<{listed(generics)}>" if generics else "", [view.definition for view in self.views]
        helpers = [str(getattr(helper, "definition", helper)) for helper in self.helpers]
        if self.closures:
            taken = [f"{closure.name}: {closure.declared}," for closure in self.closures]
            helpers.append(f"fn skeleton{head}{block([*params, *taken], '()')} {block([*views, loop])}")
            args = [*(param.partition(":")[0] for param in params), *(closure.closure for closure in self.closures)]
            loop = f"skeleton({listed(args)});"
        return "\n\n".join([*helpers, f"pub fn kernel{head}{block(params, '()')} {block([*views, loop])}\n"])
