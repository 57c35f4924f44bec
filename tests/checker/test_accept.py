"""What the checker accepts, and that it means what it says when it runs."""

import re
from functools import cache
from pathlib import Path

import pytest
import torch

import tgc
from tests.checker.support import check_text
from tgc.dsl.ir.validate import validate_flat

FOLDER = Path(__file__).with_name("accept")
LANGUAGE = Path(__file__).parents[2] / "docs" / "language.md"


@cache
def program(name):
    return tgc.load(FOLDER / f"{name}.tg")


@pytest.fixture
def tensor(device):
    return lambda values, dtype=torch.float32: torch.tensor(values, dtype=dtype, device=device)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.tg")), ids=lambda path: path.stem)
def test_gives_flat_code_and_no_diagnostic(path):
    checked = check_text(path.read_text())
    assert checked.diagnostics == []
    validate_flat(checked.program)


def test_literals_take_the_type_of_their_use(tensor):
    numbers = program("numbers")
    assert (numbers.triangle(5), numbers.fibonacci(10)) == (12, 55)
    assert numbers.fibonacci(47) == 2971215073 - 2**32
    assert numbers.literals() == (0.1, 2**64 - 1, -(2**31), 19, 3.0)
    assert numbers.scaled_relu(tensor([-1, 2], torch.float16), 1.5).tolist() == [0.5, 6.5]
    assert numbers.count_positive(tensor([[1, -1, 2], [0, 0, 0]])).tolist() == [2, 0]


def test_element_types(tensor):
    numbers = program("numbers")
    assert numbers.sign_bits(tensor([-0.0, 1, -2])).tolist() == [True, False, True]
    total = numbers.promoted(tensor([1, 2], torch.int8), tensor([0.5, 1], torch.bfloat16))
    assert (total.dtype, total.tolist()) == (torch.bfloat16, [1.5, 3])
    assert [numbers.is_single(tensor([1], dtype)) for dtype in (torch.float32, torch.int8)] == [True, False]


def test_empty_and_zeros_take_the_type_of_their_use(tensor):
    sums, counts = program("inference").blanks(tensor([[1, -2], [3, 4]], torch.bfloat16))
    assert (sums.dtype, sums.tolist(), counts.dtype, counts.tolist()) == (torch.bfloat16, [-1, 7], torch.int64, [2, 1])


def test_tuple_arms_lend_each_other_their_types(tensor):
    x = tensor([-2, 1, 5], torch.float16)
    program("inference").magnitudes(x)
    assert x.tolist() == [4, 1, 9]


def test_a_reduction_may_follow_a_logical_operator(tensor):
    inference, x = program("inference"), tensor([[1, -1, 2, 1, 5]])
    inference.nucleus(x)
    assert x.tolist() == [[1, 0, 2, 0, 5]]
    assert inference.has_nan(tensor([[1, 2], [torch.nan, 3]])).tolist() == [False, True]


def test_a_promise_covers_the_branches_of_its_header(tensor):
    x, length = tensor([1, 2, 4]), tensor(2, torch.int32)
    assert [program("inference").visible(x, length, on).tolist() for on in (True, False)] == [[1, 3, 7], [3, 3, 3]]


def test_defaults_named_arguments_and_broadcasting(tensor):
    calls = program("calls")
    assert calls.rows(tensor([2, 4]), tensor([0, 0, 0])).tolist() == [[5, 10]] * 3
    x, row = tensor([[1, 1]] * 2), tensor([2, 4])
    assert [calls.plus_rows(x, row, other).tolist() for other in (None, x[:1])] == [[[3, 5]] * 2, [[4, 6]] * 2]
    assert calls.first_half(tensor([1, 2, 3, 4, 5])).tolist() == [1, 2]
    assert [y.tolist() for y in calls.options(tensor([1, 2]))] == [[2.5, 3.5], [1, 2]]


def test_packs(tensor):
    calls, x = program("calls"), tensor([[[1, 2]], [[3, 4]]])
    assert torch.equal(calls.quadrupled(x), (4 * x).half())
    assert torch.equal(calls.of_any_rank(x), 4 * x)


def test_a_division_that_inference_needs_is_checked_at_launch(tensor):
    calls = program("calls")
    for fold in (calls.folded, calls.folded_dynamic):
        assert fold(tensor([1, 2, 10, 20])).tolist() == [11, 22]
        with pytest.raises(tgc.LaunchError, match=r"`2 \* H`.* is 3"):
            fold(tensor([1, 2, 3]))
    with pytest.raises(tgc.LaunchError):
        calls.folded_dynamic(tensor([[1, 2], [3, 4]]))


def test_an_assertion_shows_its_values(tensor):
    with pytest.raises(tgc.LaunchError, match=r"3 of 2 \{elements\}"):
        program("calls").prefix(tensor([1, 2]), 3)


def test_host_loops_and_helpers(tensor):
    calls = program("calls")
    assert [calls.repeated(tensor([1]), times).tolist() for times in (0, 2, 3)] == [[-1], [-4], [8]]
    assert calls.weighted(tensor([[1, 2], [3, 4]]), tensor([10, 20])).tolist() == [33, 37]


def test_loops(tensor):
    loops, x = program("loops"), tensor([[1, 5, 2], [8, 4, 16], [3, 3, 3]])
    lengths = tensor([2, 3, 0], torch.int32)
    assert loops.running_max(x).tolist() == [[1, 5, 5], [8, 8, 16], [3, 3, 3]]
    assert loops.prefix_sums(x, lengths).tolist() == [6, 28, 0]
    assert loops.every_other(x, lengths).tolist() == [1, 24, 0]
    assert loops.totals(x, tensor([1, 0, 1])).item() == 33
    assert loops.clipped(tensor([2, 1, 3, 4])).tolist() == [2, 0, -3, -4]
    assert torch.equal(loops.transposed_corner(x), x[1:].t())
    assert torch.equal(loops.gram(x, P="ieee"), x @ x.t())


def test_what_waits_for_the_launch(tensor):
    loops, x = program("loops"), tensor([[1, 2], [3, 4]])
    for call, message in [
        (lambda: loops.transposed_corner(x), "M is 2"),
        (lambda: loops.clipped(x[0], TILE=6), "power of two.*TILE is 6"),
        (lambda: loops.gram(x, P="fast"), "precision"),
        (lambda: loops.totals(x, tensor([1, 2, 3])), "K == N"),
    ]:
        with pytest.raises(tgc.LaunchError, match=message):
            call()


def test_a_backward_function_may_call_its_forward_one():
    checked = check_text((FOLDER / "gradients.tg").read_text())
    forward, backward = checked.program.functions.values()
    x, by = forward.params
    assert forward.backward.callee is backward.symbol
    assert (forward.backward.arguments, forward.backward.wrt) == (("grad_out0", by.symbol), (x.symbol,))
    assert forward.backward.generics[0].tensor.symbol is x.symbol


@pytest.mark.parametrize("example", re.findall(r"```rust\n(.*?)```", LANGUAGE.read_text(), re.DOTALL), ids=len)
def test_the_examples_of_the_language_page(example):
    assert check_text(example).diagnostics == []
