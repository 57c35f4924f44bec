"""Gives each kernel for sm_90 a binary that is free of the known faults of Triton and ptxas.

Note [Operands in flight]
A left operand that was computed or converted reaches the tensor cores from registers. Triton leaves such a product in
flight at the end of a loop's turn, and ptxas may let the next turn overwrite the operand (triton-lang/triton, 9433). Up
to nine tenths of a result is then wrong. Whether it happens depends on how registers were allocated, so the machine
code of every such kernel is searched. One that has the fault is assembled again, with each turn waiting for its
products, and searched again. No binary with the fault is ever loaded.

Note [Lost operands]
Where no turn of a loop changes such an operand, as in attention with a scaled query, ptxas 12.8 and 12.9 may give its
registers to a later product's operand, so that the next turn reads that. So the search also compares the two codes: an
operand that its loop does not carry must not have several sources in the machine code. The remedy is a copy in each
turn that ptxas cannot see through: an `xor` with the top bit of the clock, which stays 0 for a century.

Note [Added waits]
The only other edit of PTX is to add `wgmma.wait_group 0`. That writes no register and no memory, and can only make a
product end sooner than the program required. Its one demand is that all threads of a warp run it together, so it goes
only where they are known to: straight after a `wgmma.commit_group`, which makes the same demand, or on the way out of a
loop that they all leave in the same turn. A wait does change how ptxas allocates registers, so the search comes last.
"""

import re
from collections.abc import Iterator
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend, get_ptxas

from tgc.runtime.compat import sass

_WAIT = "wgmma.wait_group.sync.aligned 0;"
_COMMIT = "wgmma.commit_group.sync.aligned;"
_FENCE = "wgmma.fence.sync.aligned;"
_ZERO = "mov.u32 %tgc0, %clock_hi;\n\tshr.u32 %tgc0, %tgc0, 31;\n\t"
_LABEL = r"\$L__BB\w+"
_BLOCK_START = re.compile(rf"^(?={_LABEL}:)", re.M)
_REGISTER_OPERAND = re.compile(r"(?P<head>wgmma\.mma_async\S*\s+\{[^}]*\},\s*\{)(?P<operand>[^}]*)")
_DEFINITION = re.compile(r"^[\s{]*(?:@\S+\s+)?(?!st\.)([a-z][\w.:]*)\s+(%\w+|\{[^}]*\})\s*,([^;]*);", re.M)
SEARCHED = "tgc_searched"
"""The mark in the metadata of a kernel that `Backend` assembled."""


class UnsoundBinary(Exception):
    """No way of assembling a kernel gave a binary that is safe to run."""


class Backend(CUDABackend):  # type: ignore[misc]
    """Serves one compilation. Triton caches the binary that this gives, under a key that covers this file."""

    def make_llir(self, src: Any, *args: Any) -> str:
        self._products = str(src).count("ttng.warp_group_dot ")
        return str(super().make_llir(src, *args))

    def make_cubin(self, ptx: str, metadata: dict[str, Any], options: Any, capability: int) -> bytes:
        metadata[SEARCHED] = True
        # Where two products read operands of different layouts from one address in shared memory, ptxas 12.8 drops the
        # instruction that starts the second descriptor. Triton 3.6 and 3.7 use it, and ship a later one for Blackwell.
        loses_descriptors = self._products > 1 and get_ptxas(90).version[:4] == "12.8"
        assembler = CUDABackend(GPUTarget("cuda", 100 if loses_descriptors else 90, 32))
        for edited in _edits(ptx):
            binary: bytes = assembler.make_cubin(edited, metadata, options, capability)
            if not _REGISTER_OPERAND.search(ptx) or keeps_operands(ptx, sass.disassemble(binary)):
                return binary
        raise UnsoundBinary("ptxas overwrites the operand of a product")


def keeps_operands(ptx: str, machine_code: str) -> bool:
    if sass.overwritten_operands(machine_code):
        return False
    found, allowed = sass.merged_operands(machine_code), _carried_operands(ptx)
    if len(found) != len(allowed):  # ptxas has copied or dropped a product, so none can be told from another.
        return all(allowed) or not any(found)
    return all(may or not merged for merged, may in zip(found, allowed, strict=True))


def _carried_operands(ptx: str) -> list[bool]:
    """For each product with an operand in registers, whether that has several definitions, and its loop has one."""
    blocks = re.split(rf"(?m)^(?={_LABEL}:|// %bb)", ptx)
    # LLVM's comments name the innermost loops. For a product in no such loop, any definition counts.
    inner = {block.partition(":")[0].removeprefix("$L__") for block in blocks if "Inner Loop Header" in block}
    names = (re.findall(r"(?:^\$L__|Header=)(BB\w+)", block) for block in blocks)
    loops = [next((name for name in own if name in inner), None) for own in names]
    scopes = {
        loop: _definitions("".join(block for block, own in zip(blocks, loops, strict=True) if loop in (own, None)))
        for loop in {None, *loops}
    }

    def is_merged(register: str, loop: str | None) -> bool:
        own = scopes[loop].get(register)
        return bool(own and (len(scopes[None][register]) > 1 or any(is_merged(source, loop) for source in own[0])))

    return [
        any(is_merged(register, loop) for register in _registers(operand))
        for block, loop in zip(blocks, loops, strict=True)
        for _, operand in _REGISTER_OPERAND.findall(block)
    ]


def _definitions(ptx: str) -> dict[str, list[list[str]]]:
    """For each definition of each register, the registers that it copies."""
    found: dict[str, list[list[str]]] = {}
    for operation, results, operands in _DEFINITION.findall(ptx):
        for register in _registers(results):
            found.setdefault(register, []).append(_registers(operands) if operation.startswith("mov.") else [])
    return found


def _registers(text: str) -> list[str]:
    return re.findall(r"%\w+", text)


def _edits(ptx: str) -> Iterator[str]:
    """The fastest first."""
    yield with_waits_on_exits(ptx) if "wgmma" in ptx else ptx
    yield with_waits_ending_turns(ptx)
    yield with_waits_ending_turns(with_operands_copied(ptx))


def with_operands_copied(ptx: str) -> str:
    """Each operand that an earlier block defines is copied just ahead of the fence that its product follows."""
    definitions, blocks = _definitions(ptx), _BLOCK_START.split(ptx)
    copies: list[str] = []

    def origin(register: str) -> str:
        match definitions[register] if register in local else None:
            case [[source]] if re.fullmatch(r"%r\d+", source):
                return origin(source)
        return register

    def copied(register: re.Match[str]) -> str:
        if (source := origin(register[0])) in local:
            return register[0]
        copies.append(f"xor.b32 %tgc{len(copies) + 1}, {source}, %tgc0;\n\t")
        return f"%tgc{len(copies)}"

    for at, block in enumerate(blocks):
        local, (edited, *fenced) = _definitions(block), block.split(_FENCE)
        for text in fenced:
            first = len(copies)
            text = _REGISTER_OPERAND.sub(lambda found: found["head"] + re.sub(r"%\w+", copied, found["operand"]), text)
            edited += "".join([_ZERO, *copies[first:]]) if copies[first:] else ""
            edited += _FENCE + text
        blocks[at] = edited
    declared = f".reg .b32 %tgc<{len(copies) + 1}>;\n\t.reg "
    return "".join(blocks).replace(".reg ", declared, 1) if copies else ptx


def with_waits_ending_turns(ptx: str) -> str:
    """No product with an operand in registers is left in flight by the block that starts it."""
    blocks = _BLOCK_START.split(ptx)
    for at, block in enumerate(blocks):
        if products := list(_REGISTER_OPERAND.finditer(block)):
            last = products[-1].start()
            blocks[at] = block[:last] + block[last:].replace(_COMMIT, f"{_COMMIT}\n\t{_WAIT}", 1)
    return with_waits_on_exits("".join(blocks))


def with_waits_on_exits(ptx: str) -> str:
    """Repeats the wait that follows a loop of products, on the loop's own way out. This is worth a fifth of the speed.

    For a loop that may make no turn, LLVM can zero the sum in a block of its own, which joins the loop's exit ahead of
    that wait. ptxas takes this for a write to a product in flight, and makes each product wait for the last.
    """
    blocks = _BLOCK_START.split(ptx)
    labels = [block.partition(":")[0] for block in blocks]
    ways_in: dict[str, list[int]] = {}
    for at, block in enumerate(blocks[:-1]):
        jump = re.search(rf"(?m)^\s*bra\.uni\s+({_LABEL});", block)
        ways_in.setdefault(jump[1] if jump else labels[at + 1], []).append(at)
    for label, block in zip(labels, list(blocks), strict=True):
        first = re.search(r"wgmma\.[^;]*;", block)
        exits = {at: end for at in ways_in.get(label, []) if (end := _end_of_loop(blocks[at], labels[at]))}
        if first and first[0] == _WAIT and len(exits) < len(ways_in.get(label, [])):
            for at, end in exits.items():
                blocks[at] = f"{blocks[at][:end]}\n\t{_WAIT}{blocks[at][end:]}"
    return "".join(blocks)


def _end_of_loop(block: str, label: str) -> int | None:
    """Where the block's first branch ends, if that closes a loop around a product.

    A warp's threads run each product together, and this loop has no other way out, so they all leave it together.
    """
    branch = re.search(rf"(@\S+\s+)?\b(?:bra(?:\.uni)?\s+({_LABEL})|ret|exit|brx[^;]*);", block)
    if branch and branch[1] and branch[2] == label and "wgmma.mma_async" in block[: branch.start()]:
        return branch.end()
    return None
