"""A way round a fault in ptxas 12.8, with which Triton 3.6 and 3.7 assemble for Hopper.

Where two products read operands of different layouts from one address in shared memory, that ptxas drops the
instruction that starts the second descriptor. The product then reads wherever a stale register points: a crash, or a
wrong number. So a kernel with several products is assembled again, by the newer ptxas that Triton ships for Blackwell.
"""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import CompiledKernel
from triton.runtime.cache import get_cache_manager

_CACHED = "tgc-reassembled.cubin"
"""The new binary, beside the kernel in Triton's cache."""


def sound_binary(kernel: CompiledKernel) -> bytes:
    """The binary to load for a kernel that was compiled for sm_90."""
    if kernel.asm["ttgir"].count("ttng.warp_group_dot ") < 2 or not get_ptxas(90).version.startswith("12.8"):
        return bytes(kernel.asm["cubin"])
    with suppress(OSError):
        if (known := get_cache_manager(kernel.hash).get_file(_CACHED)) and (binary := Path(known).read_bytes()):
            return binary
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(kernel.asm["ptx"])
        command = [get_ptxas(100).path, "-lineinfo", "--gpu-name=sm_90a", source, "-o", target]
        subprocess.run(command, capture_output=True, check=True)
        binary = target.read_bytes()
    with suppress(OSError):
        get_cache_manager(kernel.hash).put(binary, _CACHED)
    return binary
