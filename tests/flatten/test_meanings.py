"""Flattening keeps what a program means: each function of meanings.tg runs, and is compared with plain Python."""

from pathlib import Path

import pytest
import torch

import tgc
from tests.kernels.support import DEVICE

VALUES = [-3, 0, 4, 6, 7, 9, 2, 1, 0]


@pytest.fixture(scope="module")
def module():
    return tgc.load(Path(__file__).with_name("meanings.tg"))


def ints(values=VALUES):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def test_early_returns_agree_on_the_host_on_scalars_and_on_tiles(module):
    grades = [-1, 0, 8, 100, 34, 38, 4, 2, 0]
    assert [module.grade_on_the_host(x) for x in VALUES] == grades
    assert module.grade_scalars(ints()).tolist() == grades
    assert module.grade_tiles(ints()).tolist() == grades


def test_an_early_return_guards_the_rest_of_a_lifted_function(module):
    assert module.shares(ints([5, 0, 17])).tolist() == [302, 17, 100]


def test_a_tile_condition_guards_the_reads_of_helpers(module):
    assert module.guarded_reads(ints()).tolist() == [-7, *VALUES[:-1]]


def test_return_leaves_nested_loops(module):
    assert module.positions(ints()).tolist() == [1, 1, 6, 6, 2, 2, 3, 3, 4]


def test_break_and_continue(module):
    assert module.odd_runs(ints()).tolist() == [-3, -1, 17, 17, 17, 10, 1, 1, 0]


def test_a_jump_out_of_unsafe(module):
    assert module.jump_out_of_unsafe(ints()).tolist() == [*VALUES[1:], 0]


def test_assignment_to_a_tuple_is_simultaneous(module):
    assert [module.fibonacci(count) for count in (0, 1, 10)] == [0, 1, 55]


def test_operands_are_evaluated_from_left_to_right(module):
    x = ints([1, 4])
    assert module.in_order(x).tolist() == [11213, 44546]
    assert x.tolist() == [2, 5]


def test_helpers_do_not_nest_their_expressions_without_bound():
    helpers = "".join(f"fn h{i + 1}(v: i32) -> i32 {{ {'1 + (' * 12}h{i}(v){')' * 12} }}\n" for i in range(25))
    source = f"fn h0(v: i32) -> i32 {{ v }}\n{helpers}pub fn f(v: i32) -> i32 {{ h25(v) }}"
    assert tgc.compile(source).f(5) == 305


def test_options(module):
    assert module.options(ints([1, 2]), None).tolist() == [2, 4]
    assert module.options(ints([1, 2]), ints([10, 20])).tolist() == [12, 24]


def test_a_kernel_reads_the_hosts_tuples(module):
    assert module.host_tuples(ints([1, 2]), False).tolist() == [7, 9]
    assert module.host_tuples(ints([1, 2]), True).tolist() == [18, 20]


def test_a_pack_stands_for_several_dimensions(module):
    x = torch.arange(24, dtype=torch.int32, device=DEVICE).reshape(3, 2, 4).transpose(0, 1)
    assert module.row_sums(x).tolist() == x.sum(-1).flatten().tolist()


def test_a_helpers_launch_check_keeps_its_condition(module):
    assert module.halves(ints([1, 2, 3, 4]), True).tolist() == [4, 6]
    assert module.halves(ints([1, 2, 3]), False).tolist() == [1]
    with pytest.raises(tgc.LaunchError, match="pair_sum"):
        module.halves(ints([1, 2, 3]), True)
