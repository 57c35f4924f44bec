"""`tgc.load`, `tgc.compile` and `tgc.install`."""

import importlib
import inspect
import linecache
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tgc
from tgc import _format2
from tgc.cli import main
from tgc.ops import _library
from tgc.runtime.compat import workers

MATMUL = Path(__file__).parents[2] / "examples" / "matmul.tg"
DRAFT = "@jit\nfn k(x: &mut DenseTensor<DynamicShape, f32>) { triton::store(x + triton::program_id(0), 1.0); }\n"


def returning(value):
    return f"pub fn value() -> usize {{ {value} }}\n"


@pytest.fixture
def hooked(tmp_path, monkeypatch):
    """A folder on the import path, with the hook installed for this test alone."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.syspath_prepend(tmp_path)
    tgc.install()
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("hooked_")]:
        del sys.modules[name]


def test_a_loaded_function_runs_and_is_documented():
    matmul = tgc.load(MATMUL).matmul
    a, b = torch.randn(5, 7), torch.randn(7, 3)
    torch.testing.assert_close(matmul(a, b), a @ b)
    assert list(inspect.signature(matmul).parameters) == ["a", "b"]
    assert "The matrix product" in matmul.__doc__


def test_source_outlives_linecache():
    module = tgc.compile(returning(41))
    linecache.clearcache()
    assert "def value" in inspect.getsource(module.value)


def test_a_file_is_reused_until_it_or_an_import_changes(tmp_path):
    root, part = tmp_path / "root.tg", tmp_path / "part.tg"
    root.write_text("use part::value;\npub fn twice() -> usize { 2 * value() }\n")
    part.write_text(returning(1))
    first = tgc.load(root)
    assert tgc.load(str(root)) is first
    stamp = part.stat()
    part.write_text(returning(2))
    os.utime(part, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert (first.twice(), tgc.load(root).twice()) == (2, 4)
    assert sorted(os.listdir(tmp_path)) == ["part.tg", "root.tg"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_source_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "ядро {{ x }} \"'.tg"
    path.write_bytes(("/// 名前\r\n\t" + returning(3).strip()).encode(encoding))
    function = tgc.load(path).value
    assert function() == 3
    assert "名前" in function.__doc__


def test_the_imports_of_a_link_lie_beside_its_target_or_else_beside_it(tmp_path):
    (real := tmp_path / "real").mkdir()
    (real / "root.tg").write_text("use a::A;\nuse b::B;\npub fn value() -> usize { A + B }")
    (real / "a.tg").write_text("pub const A: usize = 1;")
    (tmp_path / "a.tg").write_text("pub const A: usize = 2;")
    (tmp_path / "b.tg").write_text("pub const B: usize = 10;")
    (tmp_path / "link.tg").symlink_to(real / "root.tg")
    assert tgc.load(tmp_path / "link.tg").value() == 11


@pytest.mark.parametrize(("name", "severities"), [("mine", ["error"]), ("softmax", ["warning"]), ("mm", [])])
def test_an_ops_file_that_the_library_hides_is_named(tmp_path, capsys, name, severities):
    (tmp_path / "ops.tg").write_text("pub use ops::mm;\npub fn mine() {}\npub fn softmax() {}")
    (tmp_path / "root.tg").write_text(f"use ops::{name};")
    main(["check", str(tmp_path / "root.tg"), str(tmp_path / "ops.tg")])
    assert re.findall(r"(\w+)\[.*`ops.tg` beside", capsys.readouterr().err) == severities


def test_a_compile_error_has_its_diagnostics_and_pickles():
    with pytest.raises(tgc.CompileError) as caught:
        tgc.compile("pub fn f() {\n  let x = ;\n}")
    error = pickle.loads(pickle.dumps(caught.value))
    assert [(d.severity, d.code, d.line, d.column) for d in error.diagnostics] == [("error", "syntax", 2, 11)]
    assert "let x = ;" in str(error)


def test_warnings_reach_the_caller():
    with pytest.warns(UserWarning, match="draft-jit") as caught:
        tgc.compile(DRAFT)
    assert caught[0].filename == __file__


def test_wrong_calls(tmp_path):
    with pytest.raises(FileNotFoundError):
        tgc.load(tmp_path / "absent.tg")
    with pytest.raises(TypeError, match=r"tgc\.load"):
        tgc.compile(MATMUL)
    with pytest.raises(ValueError, match=r"tgc\.compile"):
        tgc.load(MATMUL.read_text())
    assert issubclass(tgc.LaunchError, ValueError)


def test_import_and_reload(hooked):
    (hooked / "hooked_package").mkdir()
    path = hooked / "hooked_package" / "part.tg"
    path.write_text(returning(1))
    module = importlib.import_module("hooked_package.part")
    assert (module.value(), module.__file__) == (1, str(path))
    path.write_text(returning(2))
    assert importlib.reload(module).value() == 2


def test_a_real_module_wins(hooked, monkeypatch):
    (hooked / "hooked_real.tg").write_text(returning(1))
    (hooked / "later").mkdir()
    (hooked / "later" / "hooked_real.py").write_text("real = True")
    monkeypatch.setattr(sys, "path", [*sys.path, str(hooked / "later")])
    assert importlib.import_module("hooked_real").real


def test_a_stale_generated_file_loses(hooked):
    path = hooked / "hooked_stale.tg"
    path.write_text(returning(1))
    assert main(["compile", str(path)]) == 0
    path.write_text(returning(2))
    assert importlib.import_module("hooked_stale").value() == 2


def test_the_library_compiles_only_what_is_asked_for():
    script = "import sys, tgc; tgc.ops.mm; print(sum(name.startswith('tgc_') for name in sys.modules), *dir(tgc.ops))"
    count, *names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert count == "1"
    assert "mm" in names
    assert not hasattr(tgc.ops, "absent")


@pytest.mark.parametrize("fails", [False, True])
def test_another_process_compiles_a_function_of_the_library_or_this_one_does(tmp_path, monkeypatch, fails):
    built, build = [], _library._compile
    monkeypatch.setattr(_library, "_compile", lambda name: built.append(name) or build(name))
    monkeypatch.setattr(_library, "KEPT", tmp_path)
    monkeypatch.setattr(_library, "_keepers", {})
    monkeypatch.setattr(_library, "_KEEP", "1 / 0" if fails else _library._KEEP)
    monkeypatch.setattr(workers, "may_help", lambda: True)
    _library.compile_apart(["silu_mul"])
    x = torch.randn(2, 3)
    module = _library.module_of("silu_mul")
    torch.testing.assert_close(module.silu_mul(x, x), x * x * x.sigmoid())
    assert module.__loader__.site(1) and bool(built) == fails


def test_the_forks_of_that_process_end_if_it_is_killed(tmp_path):
    code = f"""import os
from tgc.ops import _library
keeper = os.getpid()
_library._kept = lambda key, text: keeper == os.getpid() or os.kill(keeper, 9)
_library.keep("silu_mul", {str(tmp_path)!r})"""
    # The forks hold its output open while they live.
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60, check=False).returncode == -9


def test_the_library_keeps_its_code_until_anything_changes(tmp_path, monkeypatch):
    built, build = [], _library._compile
    monkeypatch.setattr(_library, "_compile", lambda name: built.append(name) or build(name))
    monkeypatch.setattr(_library, "KEPT", tmp_path)
    module, kept = _library.module_of("silu_mul"), tmp_path / "silu_mul.tgc"
    whole = kept.read_bytes()
    assert module.__all__ == ["silu_mul"]
    assert (_library.module_of("silu_mul"), len(built)) == (module, 1)
    for count, damaged in enumerate([whole[:-9], whole + b"1 / 0", b""], 2):
        kept.write_bytes(damaged)
        assert (_library.module_of("silu_mul"), len(built), kept.read_bytes()) == (module, count, whole)
    # An upgrade under a running process: what that compiles belongs to neither stamp.
    monkeypatch.setattr(_format2, "stamp", lambda: "another")
    with monkeypatch.context() as upgraded:
        upgraded.setattr(tgc, "IMPORTED_AT", 0)
        assert (_library.module_of("silu_mul"), len(built), kept.read_bytes()) == (module, 5, whole)
    assert (_library.module_of("silu_mul"), len(built)) == (module, 6)
    monkeypatch.setattr(_library, "KEPT", kept / "unwritable")
    assert _library.module_of("silu_mul") is module


def test_the_library_generates_a_kernel_at_its_first_launch(tmp_path, monkeypatch):
    monkeypatch.setattr(_library, "KEPT", tmp_path)
    loader = _library.module_of("silu_mul").__loader__
    assert "@triton.jit" not in loader.code
    site = loader.site(0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["silu_mul.0.tgc", "silu_mul.tgc"]
    monkeypatch.setattr(_library, "_compile", lambda name: ("the code of another version", []))
    assert loader.site(0) is site
    with pytest.raises(ImportError, match="restart"):
        loader.site(1)
