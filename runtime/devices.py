"""The device of a call, with the facts about it that launching and tuning need."""

from dataclasses import dataclass
from functools import cache

import torch

from tgc.runtime.compat.compiler import GPUTarget
from tgc.runtime.errors import LaunchError

KIB = 1024
MOST_PROGRAMS = 2**31 - 1
"""Triton counts a grid's programs in an `int`, and launches nothing if that wraps."""
_SHARED_KIB = {"sm_80": 163, "sm_87": 163, "sm_90": 227, "sm_100": 227, "sm_103": 227, "gfx950": 160}


@dataclass(frozen=True, slots=True, eq=False)
class Device:
    """There is one object for each device, so that a key holds it cheaply. The CPU claims TMA, which it emulates."""

    torch: torch.device
    name: str
    target: GPUTarget | None = None
    """What Triton compiles for, or None if kernels are interpreted."""
    sms: int = 4
    shared_memory: int = 227 * KIB
    """The most bytes that one program may use."""
    l2: int = 50 * KIB * KIB
    gpu: int | None = None
    """The index of a GPU that is really there."""
    traced: bool = False
    """Whether its tensors are a tracer's, with no memory and perhaps symbolic sizes. Nothing is launched on it."""
    tally: list[int] | None = None
    """Where host code lists the FLOPs of its kernels, while they are being counted."""

    @property
    def capability(self) -> int:
        """NVIDIA's compute capability, such as 90, or 0 on any other device."""
        return int(self.target.arch) if self.target and self.target.backend == "cuda" else 0

    @property
    def has_tma(self) -> bool:
        return self.target is None or self.capability >= 90

    def most_programs(self, num_warps: int) -> int:
        """Along one axis of a grid. HIP counts their threads in 32 bits."""
        if self.target and self.target.backend == "hip":
            return (2**32 - 1) // (num_warps * int(self.target.warp_size))
        return MOST_PROGRAMS


@cache
def device_of(device: torch.device, traced: bool = False, /) -> Device:
    if traced:
        is_there = device.type == "cuda" and torch.cuda.is_available()
        return Device(device, "traced", sms=(_device_of(device) if is_there else Device(device, "")).sms, traced=True)
    return _device_of(device)


@cache
def _device_of(device: torch.device) -> Device:
    if device.type in ("cpu", "meta"):
        return Device(device, device.type)
    if device.type != "cuda":
        raise LaunchError(f"tensors on `{device.type}` are not supported: use CUDA or CPU tensors")
    facts = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        target = GPUTarget("hip", facts.gcnArchName.split(":")[0], facts.warp_size)
        # Older versions of torch do not tell.
        shared = getattr(facts, "shared_memory_per_block", absent_gpu(target.arch).shared_memory)
    else:
        target = GPUTarget("cuda", 10 * facts.major + facts.minor, 32)
        shared = facts.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return Device(device, facts.name, target, facts.multi_processor_count, shared, facts.L2_cache_size, device.index)


def default_device() -> torch.device:
    """Where a function with no tensor among its arguments allocates."""
    return torch.empty(0).device


@cache
def absent_gpu(name: str) -> Device:
    """A GPU to compile for and not to run on, named as `sm_90` or `gfx942`. Its tensors are meta tensors."""
    meta = torch.device("meta")
    if name.startswith("gfx"):
        return Device(meta, name, GPUTarget("hip", name, 64), 304, _SHARED_KIB.get(name, 64) * KIB)
    capability = int(name.removeprefix("sm_"))
    shared = _SHARED_KIB.get(name, 99) * KIB
    return Device(meta, name, GPUTarget("cuda", capability, 32), 132 if capability >= 90 else 108, shared)
