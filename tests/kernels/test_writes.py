"""Writes by digits, through views, by tuples, and beside a gradient."""

import re

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tgc
from tests.fuzz import races
from tests.kernels.compiling import compiled, meta
from tests.kernels.support import DEVICE, LAYOUTS, program, randn

writes = program("writes")


def as_called(function, how):
    return function if how == "eager" else torch.compile(function, backend=how, fullgraph=True)


@pytest.mark.parametrize("shape", [(5, 37), (0, 3), (3, 0), (1, 1)])
def test_digits_fill_a_flat_tensor(shape):
    x = randn(*shape)
    assert torch.equal(writes.flattened(x), x.flatten())


def test_only_turns_that_meet_have_a_barrier():
    x, (y, h) = randn(6, 37), torch.zeros(2, 6 * 37, device=DEVICE)
    with races.watching():
        writes.row_by_row(x, y, h)
    assert torch.equal(y, x.flatten())
    torch.testing.assert_close(h, x.cumsum(0).flatten())
    [kernel] = compiled("sm_90", writes.row_by_row, *(each.to("meta") for each in (x, y, h)))
    _, filling, summing = kernel.asm["ttir"].split("scf.for")[-3:]
    assert "barrier" not in filling and "barrier" in summing


def test_digits_that_would_wrap_are_refused():
    x, y = randn(5, 2), torch.zeros(8, device=DEVICE)
    writes.pitched(x, y, 2**40)
    assert y.tolist() == [*x[0].tolist(), *[0] * 6]
    with pytest.raises(tgc.LaunchError, match="digits of this index must fit 64 bits"):
        writes.pitched(x, y, 2**62)


@pytest.mark.parametrize("function", [writes.flattened, writes.in_groups])
def test_digits_are_written_16_bytes_at_a_time(function):
    [kernel] = compiled("sm_90", function, meta(4096, 4096))
    assert set(re.findall(r"st\.global\S*", kernel.asm["ptx"])) == {"st.global.v4.b32"}


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "offset"])
def test_a_clone_is_written_through_a_view(layout):
    x = LAYOUTS[layout](randn(5, 14))
    before, swapped = x.clone(), torch.cat([x[:1], x[1:].reshape(4, 7, 2).flip(2).flatten(1)])
    assert torch.equal(writes.swapped_below(x), swapped)
    assert torch.equal(x, before)


@pytest.mark.parametrize("how", ["eager", "aot_eager"])
def test_writes_through_a_reshape_arrive(how):
    y = torch.zeros(4, 3, device=DEVICE).T
    as_called(lambda y: writes.count_down(y), how)(y)
    assert y.T.flatten().tolist() == list(range(12))
    assert y._version > 0


def test_a_reshape_that_would_copy_is_refused():
    y = torch.zeros(3, 4, device=DEVICE)
    with pytest.raises(tgc.LaunchError, match=r"writes.tg:\d+: cannot write through a reshape to \[12\]"):
        writes.count_down(y)
    assert not y.any()


def test_a_tuple_assigns_from_left_to_right():
    assert writes.in_order(torch.tensor([[1.0, 2, 3]], device=DEVICE)).tolist() == [[3, 7, 1]]


@pytest.mark.parametrize("how", ["eager", "aot_eager"])
def test_each_call_of_a_differentiable_function_writes_once(how):
    x, running = randn(6, 5).requires_grad_(), torch.ones(5, device=DEVICE)
    y = as_called(lambda x, running: writes.centred(writes.centred(x, running), running), how)(x, running)
    y.sum().backward()
    first = (x.detach() - 1) * 2
    torch.testing.assert_close(y.detach(), (first - 1 - x.detach().sum(0)) * 2)
    torch.testing.assert_close(running, 1 + x.detach().sum(0) + first.sum(0))
    assert not running.requires_grad
    assert (x.grad == 4).all()


def test_an_exported_function_keeps_its_write_and_its_gradient():
    class Centred(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("running", torch.zeros(5, device=DEVICE))

        def forward(self, x):
            return writes.centred(x, self.running)

    x = randn(6, 5).requires_grad_()
    module = torch.export.export(Centred(), (x,)).module()
    module(x).sum().backward()
    torch.testing.assert_close(module.running, x.detach().sum(0))
    assert (x.grad == 2).all()


def test_a_checkpoint_that_runs_again_writes_again():
    x, running = randn(6, 5).requires_grad_(), torch.zeros(5, device=DEVICE)
    checkpoint(lambda x: writes.centred(x, running).sin(), x, use_reentrant=False).sum().backward()
    torch.testing.assert_close(running, 2 * x.detach().sum(0))


def test_a_written_tensor_cannot_require_a_gradient():
    running = torch.zeros(5, device=DEVICE, requires_grad=True) * 1
    with pytest.raises(tgc.LaunchError, match="`running` is written in place, but requires a gradient"):
        writes.centred(randn(6, 5), running)
    assert not running.any()


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_a_graph_writes_through_a_view_once_for_each_replay():
    y, graph = torch.zeros(4, 3, device=DEVICE).T, torch.cuda.CUDAGraph()
    writes.count_down(y)
    with torch.cuda.graph(graph):
        writes.count_down(y)
    graph.replay()
    graph.replay()
    assert y.T.flatten().tolist() == list(range(0, 36, 3))
