"""Reads what a compiled kernel does, by the lines of its generated Python."""

import ast
import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tgc.runtime.compat import sass
from tgc.runtime.compat.compiler import CompiledKernel

_READ = re.compile(r"\bld\.global\S*?(?:\.v(\d))?\.[bufs](\d+)\b")
_PRODUCT = re.compile(r"\b(?:tt\.dot|ttng\.warp_group_dot|ttng\.tc_gen5_mma) ")
_TILE_READ = re.compile(r"\btt\.load .*tensor<\d+x\d+x|async_tma_copy_global_to_local")


class Reads(NamedTuple):
    """The instructions of one `load`."""

    line: int
    instructions: int
    widest: int
    """In bytes."""


class ProductLoop(NamedTuple):
    """An innermost loop that reads tiles and multiplies them."""

    line: int
    is_while: bool
    is_pipelined: bool


class MachineCode:
    def __init__(self, kernel: CompiledKernel) -> None:
        self._kernel, function = kernel, kernel.src.fn.fn
        self._lines = linecache.getlines(function.__code__.co_filename, function.__globals__)
        # Triton's cache may have it from another file that had the same kernel at the same line.
        cited = re.search(r'\.file\s+1 "(.*?)"', kernel.asm["ptx"])
        self._file = cited[1] if cited else function.__code__.co_filename

    def place(self, line: int) -> str | None:
        """The statement of the source that the last comment before a line cites, such as `matmul.tg:9`."""
        for row in reversed(self._lines[:line]):
            if cited := re.match(r"\s*# (.*?:\d+):", row):
                return cited[1]
            if row.startswith("def "):
                break
        return None

    def tensor(self, line: int) -> str | None:
        """The name at which the address of a line's load starts."""
        function = self._kernel.src.fn
        at, tree = line - function.starting_line_number + 1, ast.parse("".join(function.raw_src))
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        for call in calls:
            if ast.unparse(call.func).endswith(".load") and call.lineno <= at <= (call.end_lineno or 0):
                return re.split(r"\W", ast.unparse(call.args[0]).removeprefix("tg.along_last_axis("))[0]
        return None

    def reads(self) -> list[Reads]:
        """Those that go straight to registers. Copies to shared memory are never narrower than a word."""
        widths, line = defaultdict(list), 0
        own = re.compile(rf"{re.escape(self._file.rpartition('/')[2])}:(\d+)")
        for row in self._kernel.asm["ptx"].split("\n"):
            if row.lstrip().startswith(".loc"):
                line = int(found[1]) if (found := own.search(row)) else 0
            elif line and (read := _READ.search(row)):
                widths[line].append(int(read[1] or 1) * int(read[2]) // 8)
        return [Reads(line, len(each), max(each)) for line, each in widths.items()]

    def spills(self) -> Counter[int]:
        """How many instructions of each line move a register to or from the stack."""
        found, line = Counter[int](), 0
        for row in sass.disassemble(self._kernel.kernel, "--print-line-info").split("\n"):
            if cited := re.search(r'//## File "(.*)", line (\d+)', row):
                line = int(cited[2]) if cited[1].endswith(self._file) else line
            elif re.search(r"\b(?:STL|LDL)\b", row):
                found[line] += 1
        return found

    def product_loops(self) -> Iterator[ProductLoop]:
        """Triton indexes its buffers in a loop that it has pipelined."""
        text = self._kernel.asm["ttgir"]
        for start in re.finditer(r"(?m)^( *)(?:\S+ = )?scf\.(for|while) .*\n", text):
            end = re.compile(rf"(?m)^{start[1]}\}}.* loc\((#loc\d*)\)$").search(text, start.end())
            assert end is not None
            body = text[start.end() : end.start()]
            is_pipelined = "ttg.memdesc_index" in body
            is_innermost = not re.search(r"\bscf\.(?:for|while) ", body)
            if is_innermost and _PRODUCT.search(body) and (is_pipelined or _TILE_READ.search(body)):
                yield ProductLoop(self._line_of(end[1], text), start[2] == "while", is_pipelined)

    def _line_of(self, alias: str, text: str) -> int:
        """A location names a line, or other locations, of which the last is the outermost."""
        while defined := re.search(rf"(?m)^{alias} = loc\((.*)\)$", text):
            if named := re.fullmatch(r'".*":(\d+):\d+', defined[1]):
                return int(named[1])
            *_, alias = "none", *re.findall(r"#loc\d*", defined[1])
        return 0
