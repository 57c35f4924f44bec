"""The table that a generated file holds for each `par for`.

A size is a number or the name of a kernel parameter. A function of `of` computes something from the call's sizes and
constants, which are the attributes of `of`. A kernel takes, of the following, those that its parameters name: each
tensor `x` and its strides `x_stride0`, ...; the call's values, sizes and constants; `BLOCK_M` and `EVEN_M` for an axis
`m`; each descriptor `d` and whether it is transposed, `d_T`; `INDEX`, `PERSISTENT`, `FLATTEN`, `GROUP`, `STAGES` and
`PRECISION`; `FOLLOWS`; for its runs, `VECTORS`; for its counts, `BINS`; for its checks, `CHECKS` and `STRAYS`; and for
its roles, `CONSUMERS`, `SHARERS` and `OUTER_STAGES`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from triton import JITFunction

Size = int | str
Bounds = Size | tuple[str, "Bounds", "Bounds"] | None
"""What an integer may be: a size, an operation on two of these, or anything. The operation `..` is a range."""

_MESSAGES = {
    "index": "index {index} is out of range 0..{limit}",
    "offset": "the offsets must not decrease, and must lie in 0..={limit}, but one is {index}",
    "position": "the position given to `at`, {index}, lies outside the current tile",
}


@dataclass(frozen=True, slots=True)
class Tensor:
    """The entry `pack` of its shape stands for any number of dimensions.

    Launching twice changes nothing that is `overwrite`.
    """

    name: str
    rank: int
    use: Literal["read", "overwrite", "update"] = "read"
    pack: int | None = None
    typed: bool = True
    """Whether the site's sizes and constants determine its shape and dtype."""


@dataclass(frozen=True, slots=True)
class Axis:
    """An axis, or with a `size` of 1 a counter. One with no `size` is free, unless it is `whole`."""

    name: str
    extent: Size
    role: Literal["grid", "loop", "whole", "tail", "merged"]
    size: Size | None = None
    parent: str | None = None
    """The axis whose tile it subdivides."""
    in_parts: bool = False
    """Whether one program visits only one of the strategy's parts."""
    uneven: bool = False
    """Whether its range is read from a tensor, so that some programs may take far longer than others."""
    runs: str | None = None
    """For `segments`, the whole axis over its runs."""
    among: str | None = None
    """For the tiles of one run of the dimension, the counter of those runs."""
    bounds: tuple[str, ...] = ()
    """The axes at whose tiles' ends its range may start or stop."""
    bounded_if: str | None = None
    """A constant, without which `bounds` do not apply."""
    follows: tuple[str, ...] = ()
    ends: Callable[[Any], Sequence[int]] | None = None
    """For a loop that skips tiles, or has a range that `bounds` cannot describe: roughly the ends of that range, of
    its live tiles, and of a gap in those. `of.AT` has a position of each axis that it `follows`."""
    listed: bool = False
    """Whether a survey of its mask leaves only some of those."""
    tail: str | None = None
    """An axis with smaller tiles, one of which the program takes with each of this axis's."""
    swept: bool = False
    """Whether its loop is there so that turns share their indices, however many tiles the grid has."""
    unmasked: bool = False
    """Whether its full tiles run with no mask, in a kernel with no product."""
    parts: tuple[str, ...] = ()
    """The axes that a `merged` one stands for. Its extent and its tile size are the products of theirs."""

    @property
    def is_free(self) -> bool:
        return self.size is None and self.role in ("grid", "loop")


@dataclass(frozen=True, slots=True)
class Descriptor:
    """TMA may serve an access through the parameter `name`.

    A block's start is unaligned in the dimensions in `shifted`.
    """

    name: str
    rows: int
    columns: int
    outer: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    """Where the rows or the columns are a merged axis, the dimensions of all its parts but the last."""
    shifted: tuple[int, ...] = ()
    units: tuple[str, ...] = ()
    """The sizes that must be 1."""

    @property
    def inner(self) -> list[int]:
        """The dimensions along which the tensor may be contiguous, the columns first."""
        return [at for at in (self.columns, self.rows) if at not in self.shifted]


@dataclass(frozen=True, slots=True)
class Access:
    """`along` has, for each dimension, the axis that moves along it by ones."""

    tensor: str
    kind: Literal["read", "write", "add", "max", "min"]
    axes: tuple[str, ...]
    along: tuple[str | None, ...]
    loops: tuple[str, ...] = ()
    tma: Descriptor | None = None
    repeats: tuple[str, Size] | None = None
    """An axis along which each element fills so many lanes."""
    bins: tuple[int, ...] = ()
    """If it adds one number in each lane, the dimensions in which the lanes differ. See Note [Counting]."""


@dataclass(frozen=True, slots=True)
class Run:
    """Blocks over `axes` take every `step`-th element along a dimension of `tensor`. See Note [Windows]."""

    tensor: str
    dimension: int
    step: int
    axes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Dot:
    rows: str
    columns: str
    inner: str
    dtype: Callable[[Any], Any]
    batch: tuple[str, ...] = ()
    precision: Callable[[Any], str | None] | None = None
    loops: tuple[str, ...] = ()
    fast: Callable[[Any], bool] | None = None
    """For a product of fp8 tiles that adds to a sum, its `fast_accum`."""


@dataclass(frozen=True, slots=True)
class Sort:
    """A value with these `axes` is sorted along `axis`, and its leading places are kept along `kept`."""

    axes: tuple[str, ...]
    axis: str
    kept: str


@dataclass(frozen=True, slots=True)
class Ring:
    """`tiles` names the descriptors of what each item holds. With fewer than `slots` the kernel would hang."""

    tiles: tuple[str, ...]
    slots: int


@dataclass(frozen=True, slots=True)
class Roles:
    """Of a warp-specialised kernel, whose consumers divide the axis `rows`. See Note [Roles]."""

    rows: str
    rings: Sequence[Ring]
    sums: Sequence[tuple[str, str]]
    """The axes of the products that a consumer holds at once."""
    operands: Sequence[tuple[str, str]] = ()
    """Those of the left operands that it holds in registers."""
    vectors: Sequence[tuple[str, str]] = ()
    """The tensor and the axis of each vector that its loops read through a ring."""
    across: tuple[str, str] | None = None
    """For a product that contracts the rows, the other axis of its computed operand, and of the one that is read."""
    takes_turns: bool = False
    """Whether its consumers can also take whole tiles in turn."""
    overlaps: bool = False
    """Whether a product runs under the next turn's element-wise work."""


@dataclass(frozen=True, slots=True)
class Check:
    """A test of an integer at a place in the source. It cannot fail where `index` lies in `0..size`."""

    kind: Literal["index", "offset", "position"]
    where: str
    size: Size
    index: Bounds = None

    def error(self, index: int, limit: int) -> IndexError:
        return IndexError(f"{self.where}: {_MESSAGES[self.kind].format(index=index, limit=limit)}")


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    function: JITFunction
    axes: Sequence[Axis]
    blocks: Sequence[tuple[str, ...]]
    """The axes of the largest values that it holds."""
    accesses: Sequence[Access]
    dots: Sequence[Dot] = ()
    sorts: Sequence[Sort] = ()
    runs: Sequence[Run] = ()
    indirect: bool = False
    """Whether a loop reads indices, and then what lies there."""
    reach: Callable[[Any], list[int]] | None = None
    """Bounds on its arithmetic with positions, which must fit in 32 bits for `INDEX` to be that narrow."""
    tuning: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """What `#[autotune]` allows for an axis, `num_warps` or `num_stages`."""
    checks: tuple[Check, ...] = ()
    roles: Roles | None = None


@dataclass(frozen=True, slots=True)
class Workspace:
    name: str
    dtype: Callable[[Any], Any]
    shape: tuple[Size, ...]
    zeroed: bool = False


@dataclass(frozen=True, slots=True)
class Join:
    """The size named `size` is the product of `extents`. Each of `tensors` has that shape, and is indexed as one."""

    size: str
    extents: tuple[Size, ...]
    tensors: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Strategy:
    """Kernels that run in order. `parts` names the size that says into how many parts a loop is cut."""

    name: str
    kernels: Sequence[Kernel]
    parts: str | None = None
    workspaces: Sequence[Workspace] = ()
    tilings: Sequence[tuple[str, str, str]] = ()
    """Axes of the first kernel, with the names of their tile size and number of tiles. That kernel then runs last."""
    thickens: bool = False
    """Whether it only offers larger tiles than the direct kernel can have."""
    join: Join | None = None
