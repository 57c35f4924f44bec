"""The programs that the safety checks accept and reject. The marks and renderings work as in tests/checker."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.checker import test_reject as harness
from tests.checker.support import check_text
from tgc.dsl import ir
from tgc.dsl.ir.validate import validate_flat
from tgc.dsl.ir.walk import rewrite
from tgc.dsl.safety import check_safety

HERE = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(HERE.glob("reject/*.tg")), ids=lambda path: path.stem)
def test_rejected(path):
    harness.test_each_mistake_gives_its_one_error(path)
    harness.test_rendering(path)


def test_accepted():
    checked = check_text((HERE / "accepted.tg").read_text())
    assert [(d.line, d.message) for d in checked.diagnostics] == []
    validate_flat(checked.program)


ALIASES = """
type Square<N> = DenseTensor<[N, N], f32>;
fn copy<N>(to: &mut Square<N>, from: &Square<N>) {
    par for (m, n) in tiles(N, N) { to[m, n] = from[m, n]; }
}
pub fn f<N>(x: &mut Square<N>, y: &Square<N>, z: &Square<N>, flag: bool) { BODY }
"""
KERNEL = "par for (m, n) in tiles(N, N) { unsafe { x[m, n] = v[m, n]; } }"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (f"let v = y.t(); {KERNEL}", "aliased-access"),
        (f"let v = y.t().contiguous(); {KERNEL}", "aliased-access"),
        (f"let v = if flag {{ y.t() }} else {{ z.t() }}; {KERNEL}", "aliased-access"),
        (f"let mut v = z.t(); for turn in 0..2 {{ {KERNEL} v = y.t(); }}", "aliased-access"),
        ("copy(x, y.t());", "aliased-arguments"),
    ],
)
def test_aliases_are_caught_without_the_borrow_rules(body, code):
    """The type checker stops these first, so the read-only `y` becomes the written `x` only after it."""
    program = check_text(ALIASES.replace("BODY", body)).program
    *_, function = program.functions.values()
    x, y = (param.symbol for param in function.params[:2])

    def alias(node):
        return replace(node, symbol=x) if isinstance(node, ir.Var) and node.symbol is y else node

    functions = program.functions | {function.symbol: rewrite(function, alias)}
    assert [error.code for error in check_safety(replace(program, functions=functions))] == [code]
