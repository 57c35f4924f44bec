"""The validator refuses each protocol that lacks a step, and kernels without roles are told why."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest

import tgc
from tests.exact.cases import EXAMPLES
from tgc import _loader
from tgc.codegen.gluon import nodes, roles
from tgc.codegen.gluon.nodes import Acquire, Advance, Fill, Finish, Release
from tgc.codegen.gluon.validate import Unproven, validate
from tgc.codegen.schedule import notes
from tgc.dsl import ir

MATMUL = (EXAMPLES / "matmul.tg").read_text()
CHAIN = """
pub fn chain<M, N>(q: &DenseTensor<[M, 64], bf16>, k: &DenseTensor<[N, 64], bf16>, v: &DenseTensor<[N, 64], bf16>,
                   o: &mut DenseTensor<[M, 64], f32>) {
    par for m in tiles(M) {
        let d = whole(64);
        let query = q[m, d];
        let mut acc = zeros::<f32>([m, d]);
        for n in tiles(N) {
            acc += dot(exp(dot(query, k[n, d])) as bf16, v[n, d]);
        }
        o[m, d] = acc;
    }
}
"""
PROTOCOLS = {"accumulating": (MATMUL, 0), "chained": (CHAIN, 0), "overlapped": (CHAIN, 1)}


@cache
def protocol(name):
    source, variant = PROTOCOLS[name]
    with patch.object(_loader, "_loaded", {}), patch.object(roles, "validate", wraps=validate) as spy:
        tgc.compile(source)
    return spy.call_args_list[variant].args[0]


def replaced(body, step, *others):
    def changed(each):
        if isinstance(each, nodes.Rotated):
            first, last = (replaced(part, step, *others) for part in (each.first, each.last))
            return replace(each, first=first, loop=changed(each.loop), last=last)
        if isinstance(each, ir.For | ir.Peeled):
            return nodes.with_turns(each, [replaced(turn, step, *others) for turn in nodes.turns_of(each)])
        return each

    return tuple(new for each in body for new in (others if each is step else [changed(each)]))


def matters(step):
    """Some waits are there only to steer the compilers, and another one follows each."""
    if isinstance(step, Finish):
        return step.pending or any(symbol.name == "acc" for symbol in step.values)
    return not (isinstance(step, Acquire) and step.again)


@pytest.mark.parametrize("kind", [Acquire, Release, Advance, Finish])
@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_consumer_that_lacks_a_step_is_refused(name, kind):
    sound = protocol(name)
    steps = list(filter(matters, ir.find(sound.consumer, kind)))
    assert steps and validate(sound)
    for step in steps:
        with pytest.raises(Unproven):
            validate(replace(sound, consumer=replaced(sound.consumer, step)))


@pytest.mark.parametrize("kind", [Fill, Advance])
@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_producer_that_lacks_a_step_is_refused(name, kind):
    sound = protocol(name)
    steps = list(ir.find(sound.producer, kind))
    assert steps
    for step in steps:
        with pytest.raises(Unproven):
            validate(replace(sound, producer=replaced(sound.producer, step)))


def test_an_operand_in_registers_may_not_be_in_flight_across_a_back_edge():
    sound = protocol("chained")
    *_, wait = ir.find(sound.consumer, Finish)
    [loop] = (step for step in sound.consumer if ir.contains(step, nodes.Started))
    turn = nodes.turns_of(loop)[0]
    last = max(at for at, step in enumerate(turn) if nodes.started(step))
    cut = (*turn[: last + 1], *(step for step in turn[last:] if isinstance(step, Advance)))
    late = nodes.with_turns(loop, [cut for _ in nodes.turns_of(loop)])
    with pytest.raises(Unproven, match="an operand in registers is in flight"):
        validate(replace(sound, consumer=replaced(sound.consumer, loop, late, wait)))


def test_consumers_that_do_not_meet_are_refused():
    source = CHAIN.replace("f32>) {", "f32>, sums: &mut DenseTensor<[N, 64], f32>) {").replace(
        "acc += dot(exp(dot(query, k[n, d])) as bf16, v[n, d]);",
        "sums[n, d].atomic_add(dot(dot(query, k[n, d]) as bf16, query));",
    )
    with patch.object(_loader, "_loaded", {}), patch.object(roles, "validate", wraps=validate) as spy:
        tgc.compile(source)
    sound = spy.call_args_list[0].args[0]
    step = next(let for let in ir.find(sound.consumer, ir.Let) if isinstance(let.value, nodes.Exchanged))
    for steps in ([], [step, step]):
        with pytest.raises(Unproven, match="do not meet"):
            validate(replace(sound, consumer=replaced(sound.consumer, step, *steps)))


def test_a_tile_that_is_held_for_two_turns_needs_two_slots():
    assert list(validate(protocol("accumulating")).values()) == [2]
    assert list(validate(protocol("chained")).values()) == [1, 1, 1]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (MATMUL.replace("b[k, n])", "abs(b[k, n]))"), "the right operand"),
        (MATMUL.replace("T: Float", "T: Fp8").replace("a[m, k]", "-(a[m, k] as f32) as T"), "fp8 is computed"),
        (CHAIN.replace("acc += dot", "if M > 7 { acc += dot").replace("v[n, d]);", "v[n, d]); }"), "under a condition"),
    ],
    ids=["computed on the right", "computed fp8", "conditional"],
)
def test_a_kernel_without_roles_is_told_why(source, reason):
    with patch.object(_loader, "_loaded", {}), notes.listening() as sites:
        tgc.compile(source)
    [note] = (note for note in sites[0][1] if note.rewrite == "specialise")
    assert not note.applied and reason in note.text
