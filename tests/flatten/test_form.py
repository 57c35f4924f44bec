"""The shape of flat code, and what flattening refuses."""

from pathlib import Path

import pytest

from tests.checker import test_reject as harness
from tests.checker.support import check_text, codes
from tgc.dsl import ir
from tgc.dsl.ir.validate import validate_flat
from tgc.dsl.ir.walk import find, walk

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
VALID = [HERE / "meanings.tg", *sorted(ROOT.glob("tests/checker/accept/*.tg")), ROOT / "examples" / "matmul.tg"]


def with_kernel(helpers, body):
    return f"{helpers}\npub fn f<N>(x: &mut DenseTensor<[N], f32>) {{ par for n in tiles(N) {{ {body} }} }}"


def kernel(helpers, body):
    program = check_text(with_kernel(helpers, body)).program
    validate_flat(program)
    [function] = program.functions.values()
    return next(find(function, ir.ParFor)).body


def variables(body):
    return [node.symbol.name for node in walk(body) if isinstance(node, ir.Let | ir.Declare)]


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_programs_become_flat(path):
    checked = check_text(path.read_text(), library=(ROOT / "tests/checker/library.tg").read_text())
    assert checked.program
    validate_flat(checked.program)


def test_mistakes():
    harness.test_each_mistake_gives_its_one_error(HERE / "mistakes.tg")
    harness.test_rendering(HERE / "mistakes.tg")


def test_variables_and_constants_are_passed_without_a_copy():
    body = kernel("fn axpy(a: f32, b: f32) -> f32 { a * b + b }", "let v = x[n]; x[n] = axpy(2.0, v);")
    assert variables(body) == ["v"]


def test_a_computed_argument_takes_the_name_of_its_parameter():
    assert variables(kernel("fn square(side: f32) -> f32 { side * side }", "x[n] = square(x[n]);")) == ["side"]


def test_a_return_in_tail_position_needs_no_flag():
    body = kernel("fn relu(v: f32) -> f32 { if v < 0.0 { return 0.0; } v }", "x[n] = relu(x[n]);")
    assert variables(body) == ["v"]
    assert isinstance(body[-1].value, ir.Select)


def test_known_conditions_are_resolved():
    helper = """fn pick(v: f32, mode: usize, scale: Option<f32>) -> f32 {
        if let Some(scale) = scale { v * scale } else if mode == 1 { -v } else { v }
    }"""
    body = kernel(helper, "x[n] = pick(x[n], 1, None) + pick(x[n], 0, Some(2.0));")
    assert not any(isinstance(node, ir.If | ir.Select) for node in walk(body))
    assert len(list(find(body, ir.Unary))) == 1


@pytest.mark.parametrize(("test", "holds"), [("i64 == usize", False), ("i64 != usize", True), ("f32 == f32", True)])
def test_known_element_types_are_compared(test, holds):
    assert len(kernel("", f"if {test} {{ x[n] = 1.0; }}")) == holds


def chain(length, calls):
    helpers = ["fn h0(v: f32) -> f32 { v + 1.0 }"]
    helpers += [f"fn h{i + 1}(v: f32) -> f32 {{ {' + '.join([f'h{i}(v)'] * calls)} }}" for i in range(length)]
    return with_kernel("\n".join(helpers), f"x[n] = h{length}(x[n]);")


@pytest.mark.parametrize(
    ("length", "calls", "errors"), [(20, 1, []), (40, 1, ["inline-limit"]), (30, 2, ["inline-limit"])]
)
def test_inlining_has_limits(length, calls, errors):
    assert codes(check_text(chain(length, calls))) == errors


def test_a_long_run_of_early_returns_has_a_limit():
    helper = "fn h(v: f32) -> f32 {" + "if v > 1.0 { return 2.0; }" * 120 + " v }"
    assert codes(check_text(with_kernel(helper, "x[n] = h(x[n]);"))) == ["inline-limit"]


def test_loops_that_nest_through_helpers_have_a_limit():
    helpers = ["fn h0(v: f32) -> f32 { v }"]
    helpers += [
        f"fn h{i + 1}(v: f32) -> f32 {{ let mut s = v; for i in 0..2 {{ s = h{i}(s); }} s }}" for i in range(15)
    ]
    assert codes(check_text(with_kernel("\n".join(helpers), "x[n] = h15(1.0);"))) == ["inline-limit"]
