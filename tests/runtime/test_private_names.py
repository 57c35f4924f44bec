"""Only `runtime/compat/` names what torch and Triton keep private."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PUBLIC_TRITON = re.compile(r"triton(\.language(\.extra(\.cuda)?)?|\.tools\.tensor_descriptor)?")
TRITON_INTERNALS = re.compile(r"triton\.(?:backends|compiler|runtime)|tl\.(?:core|semantic)")
PRIVATE_ATTRIBUTE = re.compile(r"[\w})]\.(_[A-Za-z]\w*)")
OF_PYTHON_AND_LIBC = {"_at_fork_reinit", "_exit"}


def private_names(text):
    """The imports of private modules, and the private attributes that the file does not define, in strings too."""
    nodes = list(ast.walk(ast.parse(text)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"}
    found = []
    for node in nodes:
        match node:
            case ast.Import(names):
                found += [alias.name for alias in names if _is_private(alias.name)]
            case ast.ImportFrom(str() as module, names):
                found += [f"{module}.{alias.name}" for alias in names if _is_private(module, alias.name)]
            case ast.Attribute(ast.Name("triton" | "tl")):
                found += TRITON_INTERNALS.findall(ast.unparse(node))
            case ast.Attribute(_, name) | ast.Call(ast.Name("getattr"), [_, ast.Constant(name), *_]):
                found += re.findall(r"^_[A-Za-z]\w*", name)
            case ast.Constant(str()) | ast.JoinedStr() if "tgc._" not in (code := ast.unparse(node)):
                found += PRIVATE_ATTRIBUTE.findall(code)
    return set(found) - own - OF_PYTHON_AND_LIBC


def _is_private(module, name=""):
    package = module.partition(".")[0]
    if package == "triton" and not PUBLIC_TRITON.fullmatch(module):
        return True
    return package in ("torch", "triton") and "._" in f"{module}.{name}"


def test_private_names_stay_in_one_package():
    files = [path for folder in ("api", "cli", "ops", "runtime") for path in (ROOT / folder).rglob("*.py")]
    outside = [path for path in files if ROOT / "runtime" / "compat" not in path.parents]
    assert outside
    assert {path: names for path in outside if (names := private_names(path.read_text("utf-8")))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "import torch._dynamo",
        "from torch import _C",
        "from torch.utils._pytree import tree_leaves",
        "from triton.compiler import ASTSource",
        "torch._C.DispatchKey",
        "triton.runtime.driver",
        "tensor._is_view()",
        "getattr(tensor, '_base')",
        "code = f'{arg}._is_zerotensor()'",
    ],
)
def test_each_way_to_name_one_is_found(text):
    assert private_names(text)
