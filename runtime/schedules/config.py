"""A configuration: all that the tuner chooses for a `par for`."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Sizes = tuple[tuple[str, int], ...]
Repack = tuple[tuple[str, int], ...]
"""The tensors that are first copied to aligned rows, each with the dimension that becomes contiguous."""
Tma = Literal["none", "loads", "all", "halves"]
"""Which accesses use TMA, where they can. With `halves`, a tile is stored in two steps."""
_OF_ROLES = ("consumers", "sharers", "outer_stages")


@dataclass(frozen=True, slots=True)
class KernelConfig:
    blocks: Sizes
    """The tile size of each free axis, and of a tail."""
    num_warps: int = 4
    num_stages: int = 1
    tma: Tma = "none"
    persistent: int = 0
    """How many programs each multiprocessor gets, or 0 for one program for each tile."""
    group: int = 1
    registers: int = 0
    """A limit for each thread, so that more programs fit on a multiprocessor; or 0 for none."""
    consumers: int = 0
    """For a warp-specialised kernel, how many warpgroups compute."""
    sharers: int = 0
    """How many of them divide a tile's rows: all, or one if they take tiles in turn."""
    outer_stages: int = 0
    """The slots of a ring whose tiles are read outside the loops."""


@dataclass(frozen=True, slots=True)
class Config:
    strategy: str
    kernels: tuple[KernelConfig, ...]
    parts: int = 1
    repack: Repack = ()


def encode(config: Config) -> dict[str, Any]:
    kernels = [asdict(kernel) | {"blocks": dict(kernel.blocks)} for kernel in config.kernels]
    kernels = [{name: x for name, x in each.items() if each["consumers"] or name not in _OF_ROLES} for each in kernels]
    return {"strategy": config.strategy, "parts": config.parts, "repack": dict(config.repack), "kernels": kernels}


def decode(data: dict[str, Any]) -> Config:
    kernels = tuple(KernelConfig(**{**item, "blocks": tuple(dict(item["blocks"]).items())}) for item in data["kernels"])
    config = Config(data["strategy"], kernels, data["parts"], tuple(dict(data["repack"]).items()))
    # Three consumers have a tile of three times a power of two.
    sides = [n // 3 if k.sharers == 3 and n % 3 == 0 else n for k in kernels for _, n in k.blocks]
    powers = [*sides, *(kernel.num_warps for kernel in kernels)]
    counts = [config.parts, *(n for k in kernels for n in (k.num_stages, k.group))]
    counts += [n + 1 for k in kernels for n in (k.persistent, k.registers, k.consumers, k.sharers, k.outer_stages)]
    if not all(type(n) is int and 0 < n <= 2**20 for n in powers + counts) or any(n & (n - 1) for n in powers):
        raise ValueError("a size or count is out of range")
    if not all(kernel.tma in ("none", "loads", "all", "halves") for kernel in kernels):
        raise ValueError("unknown use of TMA")
    return config
