"""Finds, in Hopper's machine code, the writes to registers that a product still needs.

A `wgmma` runs behind the instructions that follow it, and reads a left operand in registers until it has been waited
for. Nothing in the hardware holds those registers meanwhile. The search follows every path, and errs only towards
reporting.
"""

import re
import subprocess
import tempfile
from dataclasses import dataclass

import triton

InFlight = dict[int, int]
"""For each quad of registers that a product may be reading, the fewest commits that have followed that product.

A quad is four registers from a multiple of four. A result of up to 128 bits is aligned to its size, so it lies in one.
"""

_LINE = re.compile(r"^(?P<label>[.$\w]+):|^\s*/\*(?P<address>\w+)\*/\s+(?P<guard>@\S+\s+)?(?P<text>[^;]*);", re.M)
_PRODUCT = re.compile(r"\wGMMA\.\d+x(?P<columns>\d+)x\S+ R(?P<sum>\d+|Z)\S*, (?:-?R(?P<operand>\d+)|-?gdesc)")
# An instruction that writes a register names it first, after any predicates. A store's address is in brackets.
_RESULT = re.compile(r"\S+ (?:!?U?P\w+, )*R(\d+)")
_ONLY_READS = re.compile(r"\w*SETP|FCHK|R2P")
_TARGETS = re.compile(r'"BRANCH_TARGETS ([^"]*)"')
_OLDEST = 64


@dataclass(frozen=True, slots=True)
class Instruction:
    address: str
    text: str
    is_conditional: bool


def disassemble(binary: bytes, *options: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary)
        file.flush()
        command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", *options, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def overwritten_operands(sass: str) -> list[Instruction]:
    """The instructions that may write to the operand of a product in flight."""
    code, labels = _parse(sass)
    before: dict[int, InFlight] = {0: {}}
    pending = [0]
    while pending:
        at = pending.pop()
        after = _step(code[at], before[at])
        for following in _successors(at, code, labels):
            merged = _merge(before.get(following, {}), after)
            if merged != before.get(following):
                before[following] = merged
                pending.append(following)
    return [code[at] for at in sorted(before) if not _written_quads(code[at].text).isdisjoint(before[at])]


def merged_operands(sass: str) -> list[bool]:
    """For each product with an operand in registers, whether different writes give it on different paths."""
    code, labels = _parse(sass)
    sources: dict[int, list[int]] = {}
    for at in range(len(code)):
        for following in _successors(at, code, labels):
            sources.setdefault(following, []).append(at)
    written = [_written_quads(instruction.text) for instruction in code]

    def is_merged(product: int, quad: int) -> bool:
        seen, pending = set[int](), [product]
        while pending:
            for at in set(sources.get(pending.pop(), ())) - seen:
                seen.add(at)
                if quad not in written[at] or code[at].is_conditional:
                    pending.append(at)
        return sum(quad in written[at] and not code[at].is_conditional for at in seen) > 1

    products = ((at, _PRODUCT.match(instruction.text)) for at, instruction in enumerate(code))
    return [is_merged(at, int(found["operand"]) // 4) for at, found in products if found and found["operand"]]


def _parse(sass: str) -> tuple[list[Instruction], dict[str, int]]:
    code: list[Instruction] = []
    labels = {}
    for line in _LINE.finditer(sass):
        if line["label"]:
            labels[line["label"]] = len(code)
        else:
            code.append(Instruction(line["address"], " ".join(line["text"].split()), bool(line["guard"])))
    return code, labels


def _step(instruction: Instruction, flight: InFlight) -> InFlight:
    """A commit or a wait that may be skipped counts for nothing."""
    text = instruction.text
    if "GMMA" in text:
        product = _PRODUCT.match(text)
        if product is None:
            raise ValueError(f"cannot read the product `{text}`")
        if product["operand"]:
            flight = flight | dict.fromkeys(_quads(int(product["operand"]), 4), 0)
        if "gsb0" in text and not instruction.is_conditional:
            flight = {quad: min(commits + 1, _OLDEST) for quad, commits in flight.items()}
    elif text.startswith("WARPGROUP.DEPBAR.LE gsb0") and not instruction.is_conditional:
        allowed = int(text.split()[-1], 16)
        flight = {quad: commits for quad, commits in flight.items() if commits <= allowed}
    return flight


def _merge(one: InFlight, other: InFlight) -> InFlight:
    return one | {quad: min(commits, one.get(quad, commits)) for quad, commits in other.items()}


def _successors(at: int, code: list[Instruction], labels: dict[str, int]) -> list[int]:
    instruction = code[at]
    name = re.split(r"[. ]", instruction.text)[0]
    found: list[int] = []
    if name in ("BRX", "JMX"):
        listed = _TARGETS.search(instruction.text)
        found += [labels[label] for label in listed[1].split(",")] if listed else labels.values()
    elif name in ("BRA", "JMP", "CALL"):
        found += [labels[label] for label in re.findall(r"`\((.*?)\)", instruction.text)]
    always_leaves = name in ("EXIT", "RET") or instruction.text.startswith("BRA `")
    if instruction.is_conditional or not always_leaves or re.search(r"\bU?P\d", instruction.text):
        found.append(at + 1)
    return [following for following in found if following < len(code)]


def _written_quads(text: str) -> set[int]:
    if product := _PRODUCT.match(text):
        return set() if product["sum"] == "Z" else _quads(int(product["sum"]), int(product["columns"]) // 2)
    result = _RESULT.match(text)
    if result is None or _ONLY_READS.match(text):
        return set()
    return _quads(int(result[1]), 8 if text.startswith("DMMA") else 1)


def _quads(first: int, registers: int) -> set[int]:
    return set(range(first // 4, (first + registers - 1) // 4 + 1))
