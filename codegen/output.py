"""A generated module while it is being made: its names, and the text of each section."""

import hashlib
from collections import Counter

from tgc.codegen.names import Names
from tgc.codegen.plan.interface import Interface
from tgc.codegen.text import Code, Lines, place
from tgc.dsl import ir


class Output:
    def __init__(self, program: ir.Program) -> None:
        exported = [function for function in program.functions.values() if function.exported]
        public = [function.symbol.name for function in exported]
        public += [param.symbol.name for function in exported for param in function.params]
        public += [generic.symbol.name for function in exported for generic in function.generics]
        self.names = Names(taken=public, prefix="_")
        self.digest_name = self.names.fresh("DIGEST")
        self.kernels: list[str] = []
        self.has_roles = False
        self.tables: list[str] = []
        self.sites: dict[int, tuple[str, Interface]] = {}
        """By the `id` of each `par for`, the name of its launch site, and what that takes."""
        self.hosts: list[str] = []
        self.entries: list[str] = []
        self.publics: dict[str, str] = {}
        self._named: Counter[tuple[str, str]] = Counter()
        self._source = digest(*(function.span.text for function in program.functions.values()))

    def place_of(self, what: str, function: ir.Function, node: ir.Node) -> str:
        """Where users and tuning files find something that is tuned. In a skeleton, that is the call that copied it.

        No two places of one `what` are alike, since a tuning file keeps one version of the code of each.
        """
        where = place((function.caller or node).span)
        self._named[what, where] += 1
        count = self._named[what, where]
        return where if count == 1 else f"no. {count} at {where}"

    def add_table(self, name: str, value: Code) -> None:
        self.tables.append(_assignment(name, value))

    def add_entry(self, name: str, value: Code) -> None:
        self.entries.append(_assignment(name, value))

    def add_public(self, name: str, text: str) -> None:
        self.publics[name] = text

    def code_digest(self) -> str:
        """Changes with any code of the finished module."""
        return digest(*self.kernels, *self.tables, *self.hosts, *self.entries, *self.publics.values())

    def digest_of(self, name: str) -> str:
        """A key for what is tuned under `name`, which changes with any function of the module."""
        return digest(name, self._source)


def digest(*texts: str) -> str:
    """Line ends do not count, since they differ between checkouts."""
    return hashlib.sha256("\0".join(texts).replace("\r\n", "\n").encode(errors="replace")).hexdigest()[:16]


def _assignment(name: str, value: Code) -> str:
    lines = Lines()
    lines.add(f"{name} = {value}")
    return str(lines)
