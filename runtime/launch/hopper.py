"""Ways round two faults of ptxas on Hopper. A kernel that may meet one is assembled again.

Where two products read operands of different layouts from one address in shared memory, ptxas 12.8, which Triton 3.6
and 3.7 use, drops the instruction that starts the second descriptor. The product then reads wherever a stale register
points: a crash, or a wrong number. So a kernel with several products takes the ptxas that they ship for Blackwell.

The other fault costs a fifth of the speed: see `with_early_waits`.
"""

import hashlib
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import CompiledKernel
from triton.runtime.cache import get_cache_manager

_WAIT = "wgmma.wait_group.sync.aligned 0;"
_LABEL = r"\$L__BB\w+"


def sound_binary(kernel: CompiledKernel) -> bytes:
    """The binary to load for a kernel that was compiled for sm_90."""
    usual, ptx = get_ptxas(90), with_early_waits(kernel.asm["ptx"])
    is_unsound = kernel.asm["ttgir"].count("ttng.warp_group_dot ") > 1 and usual.version.startswith("12.8")
    if not is_unsound and ptx == kernel.asm["ptx"]:
        return bytes(kernel.asm["cubin"])
    ptxas = get_ptxas(100) if is_unsound else usual
    # The new binary lies beside the kernel in Triton's cache.
    name = f"tgc-{hashlib.sha256(f'{ptxas.version}{ptx}'.encode()).hexdigest()[:16]}.cubin"
    with suppress(OSError):
        if (known := get_cache_manager(kernel.hash).get_file(name)) and (binary := Path(known).read_bytes()):
            return binary
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(ptx)
        command = [ptxas.path, "-lineinfo", "--gpu-name=sm_90a", source, "-o", target]
        subprocess.run(command, capture_output=True, check=True)
        binary = target.read_bytes()
    with suppress(OSError):
        get_cache_manager(kernel.hash).put(binary, name)
    return binary


def with_early_waits(ptx: str) -> str:
    """Repeats the wait that follows a loop of products, on the loop's own way out.

    For a loop that may make no turn, LLVM can zero the sum in a block of its own, which joins the loop's exit ahead of
    that wait. ptxas takes this for a write to a product in flight, and makes each product of the kernel wait for the
    last. A wait that comes earlier changes no result.
    """
    if _WAIT not in ptx:
        return ptx
    blocks = re.split(rf"(?m)^(?={_LABEL}:)", ptx)
    labels = [block.partition(":")[0] for block in blocks]
    ways_in: dict[str, list[int]] = {}
    for at, block in enumerate(blocks[:-1]):
        jump = re.search(rf"(?m)^\s*bra\.uni\s+({_LABEL});", block)
        ways_in.setdefault(jump[1] if jump else labels[at + 1], []).append(at)
    for label, block in zip(labels, list(blocks), strict=True):
        first = re.search(r"wgmma\.[^;]*;", block)
        loops = [at for at in ways_in.get(label, []) if _is_loop_of_products(blocks[at], labels[at])]
        if first and first[0] == _WAIT and len(loops) < len(ways_in.get(label, [])):
            for at in loops:
                blocks[at] = re.sub(rf"(?m)^(?=\s*bra\.uni\s+{_LABEL};)|\Z", f"\t{_WAIT}\n", blocks[at], count=1)
    return "".join(blocks)


def _is_loop_of_products(block: str, label: str) -> bool:
    """All threads leave such a block together, as a wait needs."""
    return "wgmma.mma_async" in block and f"{label};" in block
