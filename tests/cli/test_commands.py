"""`tgc compile`, `tgc check` and `tgc fix`, as a shell runs them."""

import errno
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tgc.cli import main

MATMUL = (Path(__file__).parents[2] / "examples" / "matmul.tg").read_text()
BROKEN = "pub fn f() {\n    let x = ;\n}\n"
DRAFT = """\
// Counts: 数える.
@jit
fn count(x: &DenseTensor<DynamicShape, f32>, BLOCK: usize) {
    let i = triton::arange(0, BLOCK)
    let i += triton::program_id(0) * BLOCK; // this block's part
    triton::store(x + i, i as f32)
}"""
STRICT = """\
// Counts: 数える.
#[jit]
pub fn count(x: &mut DenseTensor<DynamicShape, f32>, const BLOCK: usize) {
    let mut i = triton::arange(0, BLOCK);
    i += triton::program_id(0) * BLOCK; // this block's part
    triton::store(x + i, i as f32)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"matmul.tg": MATMUL, "broken.tg": BROKEN, "draft.tg": DRAFT}.items():
        Path(name).write_text(text)


def test_compile_writes_beside_the_source_and_is_deterministic():
    Path("sub").mkdir()
    Path("sub/matmul.tg").write_text(MATMUL)
    assert main(["compile", "sub/matmul.tg"]) == main(["compile", "sub/matmul.tg"]) == 0
    assert sorted(os.listdir("sub")) == ["matmul.py", "matmul.tg"]
    subprocess.run([sys.executable, "-m", "tgc", "compile", "matmul.tg", "-o", "other.py"], check=True)
    assert Path("other.py").read_bytes() == Path("sub/matmul.py").read_bytes()


def test_compile_writes_to_standard_output(capsys):
    assert main(["compile", "matmul.tg", "-o", "-"]) == main(["compile", "matmul.tg"]) == 0
    assert capsys.readouterr().out == Path("matmul.py").read_text() and not Path("-").exists()


@pytest.mark.parametrize("output", ["mine.py", "matmul.tg"])
def test_compile_never_replaces_a_file_of_the_user(capsys, output):
    Path("mine.py").write_text("mine = 1")
    before = Path(output).read_text()
    assert main(["compile", "matmul.tg", "-o", output]) == 2
    assert "did not generate" in capsys.readouterr().err
    assert Path(output).read_text() == before


def test_compile_may_write_to_an_empty_file_or_a_device():
    Path("empty.py").touch()
    assert [main(["compile", "matmul.tg", "-o", output]) for output in ("empty.py", os.devnull)] == [0, 0]
    assert "def matmul" in Path("empty.py").read_text() and Path(os.devnull).is_char_device()


@pytest.mark.parametrize("options", [[], ["--standalone"]])
def test_compile_check_says_whether_the_output_is_current(capsys, options):
    command, output = ["compile", "matmul.tg", *options], Path("matmul.py")
    assert main([*command, "--check"]) == 1 and not output.exists()
    assert main(command) == 0
    output.write_bytes(before := output.read_bytes().replace(b"\n", b"\r\n"))
    assert main([*command, "--check"]) == 0
    Path("matmul.tg").write_text(MATMUL.replace("The matrix", "A matrix"))
    assert main([*command, "--check"]) == 1 and output.read_bytes() == before
    assert "`matmul.py` is out of date" in capsys.readouterr().err


def test_a_full_disk_loses_nothing(capsys, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    main(["compile", "matmul.tg"])
    before = Path("matmul.py").read_text(), sorted(os.listdir())
    Path("matmul.tg").write_text(MATMUL.replace("The matrix", "A matrix"))
    monkeypatch.setattr(os, "fsync", fail)
    assert main(["compile", "matmul.tg"]) == 2
    assert "cannot write `matmul.py`: No space" in capsys.readouterr().err
    assert (Path("matmul.py").read_text(), sorted(os.listdir())) == before


@pytest.mark.parametrize(
    ("line", "status", "phrase"),
    [
        ("check matmul.tg", 0, ""),
        ("check draft.tg", 0, "warning[draft-jit]"),
        ("check draft.tg --deny-warnings", 1, "warning[draft-jit]"),
        ("check matmul.tg broken.tg", 1, "--> broken.tg:2:13"),
        ("check absent.tg broken.tg", 2, "cannot read `absent.tg`"),
        ("check matmul.tg --deny-warnings draft.tg", 1, "warning[draft-jit]"),
        ("check -- -absent.tg", 2, "cannot read `-absent.tg`"),
        ("check .", 2, "directory"),
        ("compile broken.tg", 1, "1 error"),
        ("compile absent.tg", 2, "cannot read"),
        ("compile matmul.tg -o absent/out.py", 2, "cannot write"),
        ("compile matmul.tg -o .", 2, "folder"),
        ("compile matmul.tg -o torch.py", 0, "clashes"),
        ("fix broken.tg", 1, "expected an expression"),
    ],
)
def test_exit_status(capsys, line, status, phrase):
    assert main(line.split()) == status
    out, err = capsys.readouterr()
    assert phrase in err
    assert (out, bool(err), "\x1b" in err) == ("", bool(phrase), False)
    assert not Path("broken.py").exists()


@pytest.mark.parametrize("line", ["", "frobnicate", "check", "check matmul.tg --format xml"])
def test_a_wrong_call(line):
    with pytest.raises(SystemExit) as caught:
        main(line.split())
    assert caught.value.code == 2


def test_a_dash_is_standard_input(capsys, monkeypatch):
    def run(text, *words):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return main([*words, "-"]), *capsys.readouterr()

    assert run("use matmul::matmul;", "check") == (0, "", "")
    status, _, errors = run(BROKEN, "check")
    assert status == 1 and "--> <stdin>:2:13" in errors
    assert run(DRAFT, "fix") == (0, STRICT, "")
    assert "def matmul" in run(MATMUL, "compile")[1] and not Path("-.py").exists()


def test_json_names_the_file_of_each_error_once(capsys):
    Path("user.tg").write_text("use broken::f;\n")
    assert main(["check", "--format", "json", "user.tg", "broken.tg"]) == 1
    [error] = map(json.loads, capsys.readouterr().out.splitlines())
    assert {"file": "broken.tg", "line": 2, "column": 13, "severity": "error", "code": "syntax"}.items() < error.items()


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(capsys, monkeypatch, no_color, coloured):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    main(["check", "broken.tg"])
    assert ("\x1b[" in capsys.readouterr().err) == coloured


def test_check_loads_nothing_heavy():
    script = "import sys; from tgc.cli import main; assert main(['check', 'matmul.tg']) == 0; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"torch", "triton", "numpy", "jinja2", "tgc.codegen"}.isdisjoint(loaded)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_fix_keeps_all_else(encoding, newline):
    path = Path("draft.tg")
    path.write_bytes(DRAFT.replace("\n", newline).encode(encoding))
    path.chmod(0o640)
    Path("link.tg").symlink_to(path)
    assert main(["fix", "link.tg"]) == 0
    assert path.read_bytes() == STRICT.replace("\n", newline).encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o640
    assert main(["check", "--deny-warnings", "draft.tg"]) == 0


def test_fix_diff_writes_nothing(capsys):
    assert main(["fix", "--diff", "draft.tg"]) == 0
    assert {"-@jit", "+#[jit]"} < set(capsys.readouterr().out.splitlines())
    assert Path("draft.tg").read_text() == DRAFT
