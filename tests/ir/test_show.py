"""The printer of the IR."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.checker.support import check_text
from tgc.dsl import ir
from tgc.dsl.checker.modules import Workspace
from tgc.dsl.checker.program import check_program
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.show import show
from tgc.grammar import Source

ROOT = Path(__file__).parents[2]
SOURCE = """pub fn f<M, D>(x: &DenseTensor<[M, D], f16>, y: &mut DenseTensor<[M], f32>, at: usize) {
    par for m in tiles(M, size = 8) {
        let d = whole(D);
        let v = x[m, d].sum(d);
        let v = (v + 1.0) * x[m, at] as f32;
        if v > 0.0 { y[m] = exp(v); }
    }
}"""
SHOWN = """pub fn f<M, D>(x: &DenseTensor<[M, D], f16>, y: &mut DenseTensor<[M], f32>, at: usize) {
    par for m in tiles(M, size = 8) {
        let d = whole(D);
        let v: Tile<[m], f32> = x[m, d].sum(d);
        let v#2: Tile<[m], f32> = (v + 1.0) * (x[m, checked(at)] as f32);
        if v#2 > 0.0 {
            y[m] = exp(v#2);
        }
    }
    return ();
}"""


def test_it_reads_like_the_source():
    [function] = check_text(SOURCE).program.functions.values()
    assert show(function) == SHOWN


@pytest.mark.parametrize("name", ["examples/pointer_matmul.tg", "tests/flatten/meanings.tg"])
def test_typed_code_shows_no_python(name):
    program = check_program(Workspace(lambda *_: None), Source(name, (ROOT / name).read_text()))
    text = "\n".join(map(show, program.functions.values()))
    assert "fn " in text and "type=" not in text and "object at" not in text


@dataclass(frozen=True, slots=True)
class RingBuffer(ir.Stmt):
    slot: ir.Binder
    depth: ir.Expr
    body: ir.Body
    eager: bool = False


def test_a_new_node_needs_no_rule():
    span = next(iter(check_text(SOURCE).program.functions.values())).span
    slot, depth = Symbol("slot", span), Symbol("depth", span)
    ring = RingBuffer(slot, build.usize(depth, span), (ir.Barrier(span=span),), eager=True, span=span)
    assert show(ring) == "let slot = ring_buffer(depth, eager = true) {\n    barrier();\n}"
    assert (analysis.bound(ring), analysis.used(ring)) == ({slot}, {depth})
