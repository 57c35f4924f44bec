"""Imports, exports, what an editor is told, and large input."""

import pytest

from tests.checker.support import check_text, codes

DOUBLE = "pub fn double(x: f32) -> f32 { 2.0 * x }\n"
USER = "use ops::double;\npub fn four() -> f32 { double(2.0) }\n"


def exported(checked):
    return [function.symbol.name for function in checked.program.functions.values() if function.exported]


def test_only_what_is_reached_in_other_files_is_checked():
    checked = check_text(
        USER,
        ops="pub use maths::double;\npub use broken::other;\n",
        maths=DOUBLE + "pub fn unused() -> f32 { true }\n",
        broken="fn (",
    )
    assert (codes(checked), exported(checked)) == ([], ["four"])


def test_what_the_root_file_passes_on_is_checked_and_exported():
    assert exported(check_text("pub use ops::double;", ops=DOUBLE)) == ["double"]
    assert codes(check_text("pub use ops::double;", ops=DOUBLE.replace("2.0", "two"))) == ["unknown-name"]


def test_a_mistake_in_an_imported_function_is_reported_there_once():
    checked = check_text(USER, ops=DOUBLE.replace("2.0", "two"))
    assert [(d.file, d.code) for d in checked.diagnostics] == [("ops.tg", "unknown-name")]
    assert checked.program is None


@pytest.mark.parametrize(
    "ops",
    ["pub use main::double;", "use main::four;\npub fn double(x: f32) -> f32 { four() }"],
    ids=["names", "calls"],
)
def test_import_cycles(ops):
    assert codes(check_text("pub " + USER, ops=ops)) == ["cycle"]


def test_a_device_helper_is_not_exported():
    assert exported(check_text("pub fn first<N>(x: &DenseTensor<[N], f32>) -> f32 { x[0] }\n" + DOUBLE)) == ["double"]


def test_a_kernel_that_lacks_its_par_gets_a_warning():
    text = "pub fn clear<N>(y: &mut DenseTensor<[N], f32>) { for n in tiles(N) { y[n] = 0.0; } }"
    assert codes(check_text(text)) == ["not-exported"]


GUARDED_HELPER = """
fn total<N>(x: &DenseTensor<[N], f32>) -> f32 { let d = whole(N); x[d].sum(d) }
fn wrong<N>(x: &DenseTensor<[N], f32>, y: &mut DenseTensor<[N], f32>) {
    par for n in tiles(N) { if n > 0 { y[n] = total(x); } }
}
pub fn caller<N>(x: &DenseTensor<[N], f32>, y: &mut DenseTensor<[N], f32>) { wrong(x, y); }
"""


@pytest.mark.parametrize(
    ("wrong", "code"),
    [("fn wrong() -> f32 { true }", "type-mismatch"), (GUARDED_HELPER, "helper-under-tile-condition")],
    ids=["types", "inlining"],
)
def test_an_error_does_not_hide_a_race_in_another_function(wrong, code):
    racy = "pub fn racy<N>(y: &mut DenseTensor<[N], f32>) { par for i in 0..N { y[0] = i as f32; } }"
    assert codes(check_text(f"{wrong}\n{racy}")) == [code, "write-race"]


def test_each_name_has_its_type_and_its_definition():
    text = """pub fn square<N>(x: &mut DenseTensor<[N], f32>) {
        par for n in tiles(N) {
            let v = x[n];
            x[n] = v * oops;
        }
    }"""
    found = {(s.line, s.text): (str(m.type), m.definition.line) for s, m in check_text(text).mentions.items()}
    assert found[3, "v"] == found[4, "v"] == ("Tile<[n], f32>", 3)
    assert found[3, "n"] == ("Axis<N>", 2)
    assert found[4, "x"] == ("&mut DenseTensor<[N], f32>", 1)


def test_a_long_chain_of_calls_needs_no_deep_stack():
    chain = "".join(f"fn f{i}() -> usize {{ f{i + 1}() + num_sms() }}\n" for i in range(1200))
    assert codes(check_text(chain + "fn f1200() -> usize { num_sms() }")) == ["inline-limit"]


@pytest.mark.parametrize(
    ("first", "step", "wrapper"),
    [
        ("const C0: f32 = 1.0;", "const C{next}: f32 = C{this} + C{this};", "{}"),
        ("type T0 = f32;", "type T{next} = (T{this}, T{this});", "{}"),
        ("let t0 = x;", "let t{next} = (t{this}, t{this});", "fn f(x: f32) {{ {} }}"),
    ],
    ids=["constants", "aliases", "tuples"],
)
def test_doubling_is_refused_once(first, step, wrapper):
    lines = [first, *(step.format(this=i, next=i + 1) for i in range(60))]
    assert codes(check_text(wrapper.format("\n".join(lines)))) == ["too-complex"]
