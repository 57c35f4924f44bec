"""The `%%tg` cell magic, which `%load_ext tgc` registers. Only IPython imports this module."""

import keyword

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from tgc._errors import CompileError
from tgc._loader import compile_cell


def load_ipython_extension(shell: InteractiveShell) -> None:
    def tg(line: str, cell: str) -> None:
        """Compiles the cell as tg source.

        `%%tg` defines each `pub fn` in the notebook, and `%%tg NAME` defines one module that holds them.
        `use name::item;` reaches `name.tg` in the working folder.
        """
        name = line.strip()
        if name and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"%%tg takes a name for the module, or nothing; `{name}` is not a name")
        try:
            # The empty line stands for the `%%tg`, so that line numbers are the cell's.
            module = compile_cell(f"\n{cell}")
        except CompileError as error:
            raise _CellError(error.diagnostics) from None
        shell.user_ns.update({name: module} if name else {each: getattr(module, each) for each in module.__all__})

    shell.magics_manager.register_function(tg, "cell")


class _CellError(CompileError):
    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return str(self).split("\n")
