"""All tests validate the IR after each pass: see `tests.validation`. These show that the validators can fail."""

from dataclasses import replace

import pytest

from tests.checker.support import check_text
from tests.validation import kernel_is_valid, parameters, validated
from tgc import _pipeline
from tgc._files import Files, library_folder
from tgc.codegen import schedule
from tgc.dsl import ir
from tgc.dsl.ir import build
from tgc.dsl.ir.validate import validate_flat, validate_scheduled, validate_typed
from tgc.grammar import InternalError

SUM = """pub fn f<M, N>(x: &DenseTensor<[M, N], f32>, y: &mut DenseTensor<[M], f32>) {
    par for m in tiles(M) {
        let mut total = zeros::<f32>([m]);
        for n in tiles(N) { total += x[m, n].sum(n); }
        y[m] = total;
    }
}"""


def broken(change):
    program = check_text(SUM).program
    return replace(program, functions={symbol: change(each) for symbol, each in program.functions.items()})


def statements(kind, change):
    return lambda root: ir.splice(root, lambda node: change(node) if isinstance(node, kind) else [node])


def nodes(kind, change):
    return lambda root: ir.rewrite(root, lambda node: change(node) if isinstance(node, kind) else node)


def test_the_library_is_valid_after_each_pass():
    files = Files()
    assert all(hasattr(each, "__wrapped__") for stage in schedule.STAGES for each in (*stage.makers, *stage.rewrites))
    assert _pipeline.translate(files.read(f"{library_folder()}/ops.tg"), files)[0]


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (statements(ir.Let, lambda let: []), "`total` is in scope"),
        (statements(ir.Let, lambda let: [let, let]), "bound once"),
        (statements(ir.For, lambda loop: loop.body), "`n` is in scope"),
        (statements(ir.Store, lambda store: [store, ir.Barrier(span=store.span)]), "no schedule"),
        (nodes(ir.Binary, lambda add: replace(add, type=replace(add.type, axes=frozenset()))), "keeps its type"),
    ],
)
@pytest.mark.parametrize("validate", [validate_typed, validate_flat])
def test_rules_of_each_form(validate, change, rule):
    with pytest.raises(InternalError, match=rule):
        validate(broken(change))


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (statements(ir.Assign, lambda node: [ir.Continue(span=node.span)]), "no jump"),
        (statements(ir.Return, lambda _: []), "ends in a `return`"),
        (nodes(ir.Load, lambda load: ir.Block((), load, type=load.type, span=load.span)), "hold no statement"),
    ],
)
def test_rules_of_the_flat_form_alone(change, rule):
    validate_typed(broken(change))
    with pytest.raises(InternalError, match=rule):
        validate_flat(broken(change))


def test_lanes_outlive_their_loop_but_positions_do_not():
    [kernel] = ir.find(list(check_text(SUM).program.functions.values()), ir.ParFor)
    deferred = schedule.strategies(kernel)[0].kernels["direct"]
    [loop] = ir.find(deferred, ir.For)
    assert loop.over.symbol in deferred.body[1].value.axes
    validate_scheduled(deferred, parameters(kernel))
    stray = ir.Evaluate(build.positions(loop.over.symbol, loop.span), span=loop.span)
    with pytest.raises(InternalError, match="`n` is in scope"):
        validate_scheduled(replace(deferred, body=(*deferred.body, stray)), parameters(kernel))


def test_a_bug_names_its_pass(monkeypatch):
    def drop_variables(kernel):
        return statements(ir.Let, lambda let: [])(kernel)

    stage = schedule.Stage([], [validated(drop_variables, kernel_is_valid)])
    monkeypatch.setattr(schedule, "STAGES", [*schedule.STAGES, stage])
    with pytest.raises(InternalError, match=r"after `drop_variables`, main\.tg:4: in scheduled code"):
        _pipeline.generate(check_text(SUM).program)
