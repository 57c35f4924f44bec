"""What scheduling produces."""

from dataclasses import dataclass, field

from tgc.dsl import ir
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor


@dataclass(frozen=True, slots=True)
class Workspace:
    """A tensor that lives for one launch, between two kernels."""

    symbol: Symbol
    type: Tensor
    zeroed: bool = False


@dataclass(frozen=True, slots=True)
class Tiling:
    """Two sizes that the runtime gives: that of the tiles of `axis` in a strategy's first kernel, and their number."""

    axis: Symbol
    size: Symbol
    count: Symbol


@dataclass(frozen=True, slots=True)
class Join:
    """The runtime gives `size`, the product of `extents`, and each of `tensors` as one pack of that size."""

    size: Symbol
    extents: tuple[Dim, ...]
    tensors: tuple[Symbol, ...]


@dataclass(frozen=True, slots=True)
class Strategy:
    """Kernels that run one after another. But with `tilings` the first runs last, and the others prepare for it.

    `parts` is a size that the tuner chooses: into how many runs a loop is cut. If it `may_specialise`, the tuner also
    gets its first kernel with roles. See Note [Roles]. One that `thickens` only offers larger tiles.
    """

    name: str
    kernels: dict[str, ir.ParFor]
    parts: Symbol | None = None
    workspaces: tuple[Workspace, ...] = ()
    may_specialise: bool = field(default=True, kw_only=True)
    thickens: bool = field(default=False, kw_only=True)
    tilings: tuple[Tiling, ...] = field(default=(), kw_only=True)
    join: Join | None = field(default=None, kw_only=True)

    @property
    def sizes(self) -> list[Symbol]:
        """Those that its kernels take beside the call's."""
        tiled = (size for each in self.tilings for size in (each.size, each.count))
        return [*filter(None, [self.parts]), *tiled, *([self.join.size] if self.join else [])]
