"""A guard against a fault in ptxas 12.8, with which Triton 3.6 and 3.7 assemble for Hopper.

In some kernels with several products, ptxas drops the instruction that starts a `wgmma`'s descriptor. The product then
reads shared memory wherever an earlier kernel's registers point: a crash, or a wrong number. The lost value is live
from the kernel's entry, so the machine code shows it. Such a kernel is assembled again by the newer ptxas that Triton
ships for Blackwell, which is not used throughout because it has faults of its own on Hopper.
"""

import os
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from triton import knobs
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import CompiledKernel
from triton.runtime.cache import get_cache_manager

_VERDICT = "tgc-mended.cubin"
"""Beside a kernel in Triton's cache: its mended binary, or nothing if it needs none."""


def sound_binary(kernel: CompiledKernel) -> bytes:
    """The binary to load for a kernel that was compiled for sm_90."""
    original: bytes = kernel.asm["cubin"]
    if "wgmma" not in kernel.asm["ptx"] or not get_ptxas(90).version.startswith("12.8"):
        return original
    with suppress(OSError):
        if known := get_cache_manager(kernel.hash).get_file(_VERDICT):
            return Path(known).read_bytes() or original
    mended = _mended(original, kernel.asm["ptx"])
    with suppress(OSError):
        get_cache_manager(kernel.hash).put(mended, _VERDICT)
    return mended or original


def reads_unset_descriptor(sass: str) -> bool:
    """Whether, on some path, a `wgmma` takes a descriptor that comes from a uniform register that nothing has set."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(@\S+\s+)?(\S+)\s*(.*?)\s*;", sass)
    position = {int(address, 16): at for at, (address, *_) in enumerate(lines)}
    # For each instruction that has been reached, the registers that are set on all paths to it, as a mask.
    known, pending = {0: 0}, [0]
    while pending:
        at = pending.pop()
        _, guard, opcode, operands = lines[at]
        have = known[at]
        if "UR" in operands:
            reads, writes = _registers(opcode, operands.split(", "))
            if "GMMA" in opcode and reads & ~have:
                return True
            have = have & ~writes if reads & ~have else have | writes
        jumps = opcode.startswith("BRA")
        falls = guard or not opcode.startswith(("BRA", "EXIT", "RET")) or (jumps and "," in operands)
        successors = [position[int(operands.split()[-1], 16)]] if jumps else []
        for successor in successors + [at + 1] * bool(falls and at + 1 < len(lines)):
            merged = known.get(successor, have) & have
            if known.get(successor) != merged:
                known[successor] = merged
                pending.append(successor)
    return False


def _registers(opcode: str, operands: list[str]) -> tuple[int, int]:
    """Masks of the uniform registers that an instruction reads and writes."""
    if "GMMA" in opcode:
        # Four registers describe both operands. Where the left one is in registers, only the last two count.
        found = re.search(r"gdesc\[UR(\d+)", ", ".join(operands))
        return ((0b1111 if operands[1].startswith("gdesc") else 0b1100) << int(found[1]) if found else 0), 0
    target = int(len(operands) > 1 and bool(re.fullmatch(r"U?P[T\d]", operands[0])) and "SETP" not in opcode)
    if not re.fullmatch(r"UR\d+", operands[target]):
        return 0, 0
    wide = 0b11 if ".64" in opcode or "WIDE" in opcode else 0b1
    reads = 0
    for number in re.findall(r"UR(\d+)", ", ".join(operands[target + 1 :])):
        reads |= (wide if opcode.startswith("UIADD3") else 0b1) << int(number)
    return reads, wide << int(operands[target][2:])


def _mended(binary: bytes, ptx: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        target.write_bytes(binary)
        if not reads_unset_descriptor(_run(knobs.nvidia.cuobjdump.path, "-sass", target)):
            return b""
        source.write_text(ptx)
        _run(get_ptxas(100).path, "-lineinfo", "--gpu-name=sm_90a", source, "-o", target)
        if reads_unset_descriptor(_run(knobs.nvidia.cuobjdump.path, "-sass", target)):
            raise RuntimeError("ptxas leaves the descriptor of a product unset in this kernel")
        return target.read_bytes()


def _run(*command: str | Path) -> str:
    # Otherwise cuobjdump takes whichever disassembler is on the path, if there is one.
    env = os.environ | {"NVDISASM_PATH": os.path.dirname(knobs.nvidia.nvdisasm.path)}
    return subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout
