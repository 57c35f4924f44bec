"""Configurations as people read them, and what their kernels need of a GPU."""

import re
import subprocess
import tempfile
from typing import Any, NamedTuple

import triton

from tgc.runtime.compat.compiler import CompiledKernel
from tgc.runtime.schedules.config import Config
from tgc.runtime.tuning.search import Search

_UNREMARKABLE = {("parts", 1), ("tma", "none"), ("registers", 0)}


class Resources(NamedTuple):
    registers: int | None
    """For each thread."""
    spilled: int | None
    """The bytes of each thread's stack, which holds what the registers cannot."""
    shared: int


def describe(search: Search[Any], config: Any) -> str:
    if not isinstance(config, Config):
        return " ".join(f"{name}={value}" for name, value in search.encode(config).items()) or "as written"
    first = config.kernels[0]
    settings: list[tuple[str, object]] = [("parts", config.parts), *first.blocks]
    settings.append(("consumers", first.consumers) if first.consumers else ("warps", first.num_warps))
    settings += [("stages", first.num_stages), ("tma", first.tma), ("registers", first.registers)]
    words = [config.strategy, *(f"{name}={value}" for name, value in settings if (name, value) not in _UNREMARKABLE)]
    if first.sharers < first.consumers:
        words.append("in-turns")
    if first.persistent:
        words.append("persistent")
    return " ".join([*words, *(f"repack={name}" for name, _ in config.repack)])


def resources(kernel: CompiledKernel) -> Resources:
    if "cubin" in kernel.asm:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(kernel.kernel)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            text = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        patterns = (r"\bREG:(\d+)", r"\bSTACK:(\d+)")
    else:
        text, patterns = kernel.asm["amdgcn"], (r"\.vgpr_count:\s*(\d+)", r"\.private_segment_fixed_size:\s*(\d+)")
    registers, spilled = (int(found[1]) if (found := re.search(pattern, text)) else None for pattern in patterns)
    return Resources(registers, spilled, kernel.metadata.shared)
