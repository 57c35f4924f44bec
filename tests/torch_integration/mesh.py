"""The ranks of `test_dtensors.py`. Each checks the same calls against plain tensors, and counts the collectives."""

import os
import sys
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication
from torch.testing import assert_close

import tgc

kernels, splits = (tgc.load(Path(__file__).with_name(name)) for name in ("programs.tg", "splits.tg"))
R, P, S0, S1, S2 = Replicate(), Partial(), Shard(0), Shard(1), Shard(2)


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype)


def placed(mesh, tensor, placements):
    """Each rank holds an unequal part of what is `Partial`."""
    placements = placements if isinstance(placements, list) else [placements]
    whole = distribute_tensor(tensor, mesh, [R if each == P else each for each in placements], src_data_rank=None)
    if P not in placements:
        return whole
    share = whole.to_local() * (3 if mesh.get_local_rank(placements.index(P)) else -2)
    return DTensor.from_local(share, mesh, placements, shape=whole.shape, stride=whole.stride())


def check(mesh, function, args, placements, gives, moves=0, grads=None):
    """`gives` and `grads` are the placements of the first result and of the gradients. `moves` counts forward."""
    plain = [arg.clone().requires_grad_(bool(grads)) if torch.is_tensor(arg) else arg for arg in args]
    spread = [
        placed(mesh, arg.clone(), where).requires_grad_(bool(grads)) if where else arg
        for arg, where in zip(args, placements, strict=True)
    ]
    want = function(*plain)
    with CommDebugMode() as comms:
        got = function(*spread)
    assert comms.get_total_counts() == moves, comms.get_comm_counts()
    with torch.no_grad():
        assert_close(whole([got, spread]), [want, plain])
    if gives:
        got, want = (each[0] if isinstance(each, tuple) else each for each in (got, want))
        assert list(got.placements) == (gives if isinstance(gives, list) else [gives])
    if grads:
        weights = torch.randn_like(want)
        inputs = [[arg for arg in each if torch.is_tensor(arg)] for each in (spread, plain)]
        with CommDebugMode() as comms:
            found = torch.autograd.grad(got, inputs[0], placed(mesh, weights, gives))
        assert [list(each.placements) for each in found] == [g if isinstance(g, list) else [g] for g in grads]
        assert moves or not comms.get_total_counts()
        assert_close(whole(found), torch.autograd.grad(want, inputs[1], weights))


def whole(value):
    if isinstance(value, list | tuple):
        return type(value)(map(whole, value))
    return value.full_tensor() if isinstance(value, DTensor) else value


def products(mesh):
    for rows in (4, 3, 1):
        check(mesh, splits.project, [randn(rows, 3), randn(5, 3)], [S0, R], S0, grads=[S0, P])
    check(mesh, splits.project, [randn(4, 3), randn(5, 3)], [R, S0], S1, grads=[P, S0])
    check(mesh, splits.project, [randn(4, 2), randn(6, 2)], [S1, S1], R, moves=2, grads=[S1, S1])
    check(mesh, splits.project, [randn(4, 2), randn(6, 2)], [S0, S0], S1, moves=1, grads=[S0, S0])
    check(mesh, splits.project, [randn(4, 2), randn(6, 2)], [P, R], R, moves=1)


def packs_options_and_scalars(mesh):
    x, w = randn(2, 3, 4), randn(4)
    check(mesh, kernels.affine, [x, w, None, 0.5], [S0, R, None, None], S0, grads=[S0, P])
    check(mesh, kernels.affine, [x, randn(3, 1), randn(2, 1, 4)], [S1, S0, R], S1, grads=[S1, S0, P])
    check(mesh, kernels.affine, [x, w], [S2, R], R, moves=1)  # The default scale is 1 / N.
    check(mesh, kernels.affine, [randn(4, 4), randn(4, 4)], [S0, P], S0, moves=1)
    check(mesh, lambda x, shift: kernels.powers(x, shift.detach()), [w, w], [S0, S0], S0)
    check(mesh, kernels.facts, [x[0].float(), 7], [S0, None], None, moves=1)
    check(mesh, splits.by_sum, [x], [S1], S1, grads=[S1])
    check(mesh, splits.eager, [w, w], [S0, S0], S0, grads=[S0, S0])


def what_depends_on_positions(mesh):
    x = randn(4, 6, dtype=torch.float32)
    check(mesh, splits.numbered, [x, False], [S1, None], S1)
    check(mesh, splits.numbered, [x, True], [S1, None], R, moves=1)
    check(mesh, kernels.column_sum, [x], [S1], S0)
    check(mesh, kernels.column_sum, [x], [S0], R, moves=1)
    check(mesh, splits.centring, [x.double()], [S0], R, moves=1, grads=[S0])


def heads(mesh):
    check(mesh, splits.grouped, [randn(6, 2), randn(2, 2)], [S0, S0], S0, grads=[S0, S0])
    check(mesh, splits.grouped, [randn(6, 2), randn(3, 2)], [S0, S0], R, moves=2)


def writes(mesh):
    y, x = (randn(3, 4, dtype=torch.float32) for _ in range(2))
    check(mesh, kernels.axpy, [y, x], [S0, S0], None)
    check(mesh, kernels.axpy, [y, x], [S1, R], None)
    check(mesh, kernels.axpy, [y, x], [R, S1], None, moves=1)
    check(mesh, kernels.axpy, [y, x], [P, R], None, moves=1)
    check(mesh, kernels.exchange, [y[0], None], [S0, None], R, moves=1)
    y, x = placed(mesh, y, S0), placed(mesh, x, S0).requires_grad_()
    kernels.axpy(y, x)
    with pytest.raises(RuntimeError, match="`axpy` has no gradient"):
        y.sum().backward()
    with pytest.raises(tgc.LaunchError, match="is a leaf"):
        kernels.axpy(x, y)


def plain_tensors(mesh):
    x, w = randn(4, 3), randn(3).requires_grad_()
    with pytest.raises(tgc.LaunchError, match="`w` is a plain tensor, but `x` is a DTensor"):
        kernels.affine(placed(mesh, x, S0), w)
    assert_close(whole(kernels.affine(placed(mesh, x, S0), w[0], scale=1.0)), x * w[0])
    with implicit_replication():
        kernels.affine(placed(mesh, x, S0), w, scale=1.0).full_tensor().sum().backward()
    assert_close(w.grad, x.sum(0))
    with torch.inference_mode():
        check(mesh, splits.project, [x, x], [S0, R], S0)
        assert_close(
            whole(torch.vmap(splits.project, (0, None))(placed(mesh, x[None], S1), placed(mesh, x, R)))[0], x @ x.T
        )
    with pytest.raises(tgc.LaunchError, match="dimension 1 of `w` is 4, but must be `K`, which is 3"):
        splits.project(placed(mesh, x, S0), placed(mesh, x.T, S1))


def transformed(mesh):
    x = placed(mesh, randn(4, 3), S0)
    with pytest.raises(NotImplementedError, match="cannot differentiate `project` on DTensors"):
        torch.func.grad(lambda w: splits.project(x, w).sum())(x)


def compiled(mesh):
    project, axpy = (torch.compile(f, backend="aot_eager", fullgraph=True) for f in (splits.project, kernels.axpy))
    x, w = randn(3, 2), randn(4, 2)
    args = placed(mesh, x, S0).requires_grad_(), placed(mesh, w, S1).requires_grad_()
    y, total = project(*args), placed(mesh, torch.ones(3, 4), R)
    y.full_tensor().sum().backward()
    axpy(total, y.detach().float())
    assert y.placements == (S0,)
    want = [x @ w.T, 1 + (x @ w.T).float(), w.sum(0).expand(3, 2), x.sum(0).expand(4, 2)]
    assert_close(whole([y, total, args[0].grad, args[1].grad]), want)
    with torch.inference_mode():
        assert_close(whole(splits.project.operators[0](*args)), want[0])


def two_dimensions(mesh):
    x, w = randn(5, 3), randn(4, 3)
    check(mesh, splits.project, [x, w], [[S0, R], [R, S0]], [S0, S1], grads=[[S0, P], [P, S0]])
    check(mesh, splits.project, [x, w], [[S0, S0], [R, R]], [S0, S0], grads=[[S0, S0], [P, P]])
    check(mesh, splits.project, [x, w], [[R, S1], [S0, R]], [S1, R], moves=mesh.size(1) - 1)


def run(rank, count, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=count)
    torch.manual_seed(0)
    if count == 2:
        line = init_device_mesh("cpu", (2,))
        for each in (products, packs_options_and_scalars, what_depends_on_positions, heads, writes, plain_tensors):
            each(line)
        transformed(line)
        compiled(line)
    for shape in [(2, 2)] if count == 4 else [(2, 1), (1, 2)]:
        two_dimensions(init_device_mesh("cpu", shape))
    dist.barrier()


if __name__ == "__main__":
    import torch._dynamo  # Once, for all ranks.

    count, children = int(sys.argv[2]), []
    for rank in range(count):
        if not (child := os.fork()):
            try:
                run(rank, count, sys.argv[1])
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        children.append(child)
    sys.exit(max(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != 0 for child in children))
