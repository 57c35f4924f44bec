"""What scheduling produces."""

from dataclasses import dataclass, field

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import Tensor


@dataclass(frozen=True, slots=True)
class Workspace:
    """A tensor that lives for one launch, between two kernels."""

    symbol: Symbol
    type: Tensor


@dataclass(frozen=True, slots=True)
class Strategy:
    """Kernels that run one after another.

    `parts` is a size that the tuner chooses: into how many runs a loop is cut. If it `may_specialise`, the tuner also
    gets its first kernel with roles. See Note [Roles].
    """

    name: str
    kernels: dict[str, ir.ParFor]
    parts: Symbol | None = None
    workspaces: tuple[Workspace, ...] = ()
    may_specialise: bool = field(default=True, kw_only=True)
