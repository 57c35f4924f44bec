"""Makes a generated module need no tgc, by putting into it the runtime.

Its modules keep their text, but are imported as a package whose name is a hash of the whole file. The torch operators
are renamed too. So the file shares nothing with an installed tgc, or with another such file.
"""

import ast
import inspect
import io
from pathlib import Path

import tgc
import tgc.runtime
from tgc import _writing
from tgc.cli.standalone import importer
from tgc.codegen.output import digest

_RUNTIME = Path(tgc.runtime.__file__).parent
_STAND_INS = {
    "__init__.py": f'__version__ = "{tgc.__version__}"\n',
    "runtime/tuning/folders.py": 'import os\n\nCACHE = os.path.expanduser("~/.cache/tgc")\n',
}
"""For the modules that would need more than torch and Triton."""


def with_runtime(code: str) -> str:
    sources = _runtime() | _STAND_INS
    key = digest(code, *sources.values())
    package = f"_tgc_{key}"
    lines, body = io.StringIO(_renamed(code, package)).readlines(), ast.parse(code).body
    # The first string that the module assigns is the digest after which its operators are named.
    own = next(s for s in body if isinstance(s, ast.Assign) and isinstance(s.value, ast.Constant))
    lines[own.lineno - 1] = f'{ast.unparse(own.targets[0])} = "{key}"\n'
    entries = [f'\n"{path}": {_quoted(_renamed(text, package))},\n' for path, text in sources.items()]
    first = _imports(code)[0].lineno
    runtime = [
        f"\n# The runtime of tgc {tgc.__version__}. The kernels follow it, at `from {package}`.\n",
        inspect.getsource(importer.install).replace("def install(", f"def {package}(", 1),
        f'\n\n# fmt: off\n{package}("{package}", {{\n',
        *entries,
        f"}})\n# fmt: on\ndel {package}\n\n",
    ]
    return "".join([*lines[: first - 1], *runtime, *lines[first - 1 :]])


def _imports(text: str) -> list[ast.ImportFrom]:
    found = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom))
    return [node for node in found if (node.module or "").partition(".")[0] == "tgc"]


def _runtime() -> dict[str, str]:
    """The text of each module of the runtime, by its path under `tgc`."""
    texts = {
        f"runtime/{path.relative_to(_RUNTIME)}": path.read_text("utf-8") for path in sorted(_RUNTIME.rglob("*.py"))
    }
    texts["_writing.py"] = inspect.getsource(_writing)
    # A class that passes for one of `tgc` itself could not be pickled.
    return {name: text.replace('\n\n    __module__ = "tgc"\n', "\n") for name, text in texts.items()}


def _renamed(text: str, package: str) -> str:
    lines = io.StringIO(text).readlines()
    for node in _imports(text):
        lines[node.lineno - 1] = lines[node.lineno - 1].replace("from tgc", f"from {package}", 1)
    return "".join(lines)


def _quoted(text: str) -> str:
    if "'''" not in text and text.endswith("\n"):
        return f"r'''{text}'''"
    return "'''" + text.replace("\\", "\\\\").replace("'", "\\'") + "'''"
