"""Python names for symbols. The author's spelling survives unless Python, Triton or another name has it."""

import keyword
import re
from collections.abc import Callable, Iterable

from tgc.dsl.core.symbols import Symbol

IMPORTS = ("torch", "triton", "tl", "tg", "rt", "scalars", "gluon", "gl", "ws")
"""The names under which a generated file imports modules."""

# Triton's front end gives these a meaning of its own inside a kernel.
_TRITON = ["range", "len", "list", "float", "int", "min", "max", "print", "isinstance", "getattr", "hasattr", "self"]
_RESERVED = frozenset({*keyword.kwlist, *IMPORTS, *_TRITON, "__debug__"})


class Names:
    """The names of one scope. No name is given twice, nor one that `outer` has given.

    A module's own names start with the prefix `_` and those inside functions never do, so neither hides the other.
    """

    def __init__(self, outer: "Names | None" = None, taken: Iterable[str] = (), prefix: str = "") -> None:
        self._prefix = prefix
        self._outer = outer
        self._taken = set(taken)
        self._of: dict[Symbol, str] = {}
        self._tried: dict[str, int] = {}

    def __getitem__(self, symbol: Symbol) -> str:
        return self.bind(symbol)

    def __contains__(self, symbol: Symbol) -> bool:
        return symbol in self._of

    def bind(self, symbol: Symbol, family: Callable[[str], Iterable[str]] = lambda _: ()) -> str:
        if symbol not in self._of:
            self._of[symbol] = self.fresh(symbol.name, family)
        return self._of[symbol]

    def fresh(self, wish: str, family: Callable[[str], Iterable[str]] = lambda _: ()) -> str:
        """A new name like `wish`. The names that `family` derives from it are kept free as well."""
        stem = re.sub(r"\W", "_", wish, flags=re.ASCII).lstrip("_")
        stem = self._prefix + (stem if stem.isidentifier() else f"v{stem}")
        while True:
            count = self._tried[stem] = self._tried.get(stem, 0) + 1
            name = stem if count == 1 else f"{stem}_{count}"
            names = [name, *family(name)]
            if all(map(self._is_free, names)):
                self._taken.update(names)
                return name

    def _is_free(self, name: str) -> bool:
        return name not in _RESERVED and name not in self._taken and (not self._outer or self._outer._is_free(name))
