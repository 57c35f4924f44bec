"""Source as people save it means the same, and their text and names never become code."""

import inspect
import re

import pytest
import torch

import tgc
from tgc.cli import main

SOURCE = """\
//! Grüße, 漢字, עברית, 🙂.

/// Scales `x`.
///
/// Ωμέγα.
pub fn f<N>(x: &mut DenseTensor<[N], f32>) {
    assert!(N > 1, "zu kurz: ä {N}"); // über
    /* one
       two */
    par for n in tiles(N) {
        x[n] = x[n] * 2.0;
    }
}
"""
SAVED = {
    "CRLF": SOURCE.replace("\n", "\r\n").encode(),
    "CR": SOURCE.replace("\n", "\r").encode(),
    "a mark": SOURCE.encode("utf-8-sig"),
    "UTF-16 and CRLF": SOURCE.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": f"\ufeff{SOURCE}".encode("utf-16-be"),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "no last newline": SOURCE.rstrip().encode(),
    "trailing spaces": SOURCE.replace("\n", " \t\n").encode(),
}


def generated(folder, data):
    folder.mkdir()
    (folder / "ядро 1.tg").write_bytes(data)
    assert main(["compile", str(folder / "ядро 1.tg")]) == 0
    return (folder / "ядро 1.py").read_bytes().decode()


@pytest.mark.parametrize("form", SAVED)
def test_each_way_to_save_gives_the_same_code(tmp_path, form):
    files = [generated(tmp_path / "漢", SAVED[form]), generated(tmp_path / "plain", SOURCE.encode())]
    if form in ("tabs", "trailing spaces"):
        files = [re.sub(r'"[0-9a-f]{16}"', "", text.partition("\n# Source")[0]) for text in files]
    assert files[0] == files[1]


def test_a_checkout_with_other_line_ends_keeps_its_tuning():
    texts = (tgc.compile(text).__loader__.code for text in (SOURCE, SOURCE.replace("\n", "\r\n")))
    assert len({tuple(re.findall(r'"[0-9a-f]{16}"', text)) for text in texts}) == 1


@pytest.mark.parametrize(
    ("old", "new", "phrase", "place"),
    [("x[n] * 2", "x[n]\xa0* 2", "non-breaking space", (11, 20)), ('"zu kurz: ä {N}"', "“ä”", "curly", (7, 20))],
)
def test_a_lookalike_is_named_at_its_column(tmp_path, old, new, phrase, place):
    (path := tmp_path / "a.tg").write_bytes(SOURCE.replace(old, new).replace("\n", "\r\n").encode("utf-16"))
    with pytest.raises(tgc.CompileError, match=phrase) as error:
        tgc.load(path)
    assert [(each.line, each.column) for each in error.value.diagnostics] == [place]


POINTERS = """
#[jit]
#[autotune(BLOCK = [4, 8], key = [count])]
#[heuristics(EVEN = count % BLOCK == 0)]
#[grid(cdiv(count, BLOCK))]
pub fn kernel<T: Float, const BLOCK: usize, const EVEN: bool>(x: &mut DenseTensor<DynamicShape, T>, count: usize) {
    let i = triton::program_id(0) * BLOCK + triton::arange(0, BLOCK);
    let v = if EVEN { triton::load(x + i) } else { triton::load(x + i, mask = i < count) };
    triton::store(x + i * x.stride(0), v + v, mask = i < count);
}
"""
TILES = """
pub fn kernel<T: Float, N>(x: &mut DenseTensor<[N], T>, count: usize) {
    par for i in tiles(N, range = ..count) {
        let v = x[i];
        x[i] = v + v;
    }
}
"""
NAMES = "tl rt lambda num_warps num_stages grid device INDEX x_stride0"


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize(
    ("template", "roles"),
    [(POINTERS, "kernel x count BLOCK EVEN T v"), (TILES, "x count N T i")],
    ids=["pointers", "tiles"],
)
def test_any_name_works_in_any_role(template, roles, name):
    for role in roles.split():
        if name in ("num_warps", "num_stages") and role in ("BLOCK", "EVEN"):
            continue  # In an attribute, these two are the options of that name.
        module = tgc.compile(re.sub(rf"\b{role}\b", name, template))
        getattr(module, module.__all__[0])(x := torch.ones(6), 5)
        assert x.tolist() == [2, 2, 2, 2, 2, 1], role


TEXT = "\"\"\" ''' \\ \\N{x} {{ y }} {% z %} \u2028 \x85 é\\"


def quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def test_text_stays_text_in_a_pointer_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    message = TEXT + "\"); open('ran', 'w') #"
    path = tmp_path / "a\nopen('ran', 'w')\n\"\"\"{0}\\.tg"
    path.write_text(f"""
        /// {TEXT}
        #[jit]
        #[grid(1)]
        pub fn f<const B: usize>(x: &mut DenseTensor<DynamicShape, f32>, n: usize, const mode: &str = {quoted(TEXT)}) {{
            assert!(n > 0, {quoted(message.replace("{", "{{").replace("}", "}}"))});
            triton::static_assert(B > 1, {quoted(message)});
            triton::device_assert(triton::load(x) > 0.0, {quoted(message)}); // {TEXT}
            if mode == {quoted(TEXT)} {{ triton::store(x, 7.0); }}
        }}
    """)
    f = tgc.load(path).f
    assert inspect.getdoc(f) == TEXT
    f(x := torch.ones(1), 1, B=2)
    assert x.item() == 7
    for kind, value, n, size in (tgc.LaunchError, 1, 0, 2), (tgc.LaunchError, 1, 1, 1), (IndexError, 0, 1, 2):
        with pytest.raises(kind, match=re.escape(message)):
            f(torch.full([1], float(value)), n, B=size)
    assert list(tmp_path.iterdir()) == [path]


def test_a_name_that_modules_reserve_is_refused():
    for template in POINTERS, TILES:
        with pytest.raises(tgc.CompileError, match="cannot export `__class__`"):
            tgc.compile(template.replace("kernel", "__class__"))


def test_an_extern_names_an_operator_of_torch_and_nothing_else():
    module = tgc.compile("""
        extern "torch" fn __class__<N>(x: &DenseTensor<[N], f32>) -> DenseTensor<[N], f32>;
        pub fn f<N>(x: &DenseTensor<[N], f32>) -> DenseTensor<[N], f32> { __class__(x) }
    """)
    with pytest.raises(tgc.LaunchError, match="__class__"):
        module.f(torch.ones(1))
