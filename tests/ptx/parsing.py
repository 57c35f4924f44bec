"""Reads the text of one kernel. It assumes PTX that ptxas accepts, and leaves the meaning of each part to others."""

import re
from dataclasses import dataclass

_TYPE = re.compile(r"[bsuf](8|16|32|64)|pred|bf16|tf32|(bf|[fsu])16x2|e\dm\d(x2)?")
_LABEL = re.compile(r"[{}\s]*([\w$]+):(?!:)")
_INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
_VARIABLE = re.compile(r"\.(?:global|const|local|shared)\s+\.align\s+\d+\s+\.\w+\s+([\w$]+)")


@dataclass(frozen=True, slots=True)
class Instruction:
    guard: str | None
    """The predicate under which it runs, perhaps after a `!`."""
    opcode: str
    modifiers: tuple[str, ...]
    """All that follows the opcode, types included, without any `::` suffix."""
    types: tuple[str, ...]
    operands: tuple[str | tuple[str, ...], ...]
    """A tuple is a vector of several registers. An address has lost its brackets."""
    text: str

    @property
    def type(self):
        return self.types[-1]

    def vector(self, position):
        """An operand as a tuple, whether or not it is a vector."""
        operand = self.operands[position]
        return operand if isinstance(operand, tuple) else (operand,)


@dataclass(frozen=True, slots=True)
class Kernel:
    parameters: list[str]
    variables: set[str]
    """The names of what it declares in memory."""
    code: list[Instruction]
    labels: dict[str, int]


def parse(ptx):
    ptx = re.sub(r"//.*|\.(loc|file)\s.*", "", ptx.split(".section")[0])
    signature, body = ptx.split(".entry", 1)[1].split("{", 1)
    code, labels = [], {}
    for statement in _up_to_closing_brace(body).split(";"):
        while label := _LABEL.match(statement):
            labels[label[1]] = len(code)
            statement = statement[label.end() :]
        statement = statement.lstrip("{} \t\n")
        if statement and not statement.startswith("."):
            code.append(_instruction(statement))
    return Kernel(re.findall(r"\w+_param_\d+", signature), set(_VARIABLE.findall(ptx)), code, labels)


def _up_to_closing_brace(text):
    depth = 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    raise ValueError("the kernel's body does not end")


def _instruction(text):
    guard, name, operands = _INSTRUCTION.match(text).groups()
    opcode, *modifiers = (part.split("::")[0] for part in name.split("."))
    types = tuple(filter(_TYPE.fullmatch, modifiers))
    operands = tuple(map(_operand, _OPERAND.findall(operands)))
    return Instruction(guard, opcode, tuple(modifiers), types, operands, " ".join(text.split()))


def _operand(text):
    items = re.sub(r"[\s{}\[\]]", "", text).split(",")
    return tuple(items) if len(items) > 1 else items[0]
