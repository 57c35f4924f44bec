"""Calls on DTensors. Each rank calls the function on its own pieces.

Each dimension of the mesh shares out at most one independent dimension: that which needs the fewest bytes moved. All
else is replicated. Autograd records the steps, so the backward function too sees only a rank's own tensors.

Importing this module loads `torch.distributed.tensor`, so it waits for the first DTensor.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from tgc.runtime.calls.binding import Signature
from tgc.runtime.calls.splits import Cut
from tgc.runtime.calls.tensors import dense_strides
from tgc.runtime.compat.pytorch import replicates_implicitly, tree_flatten
from tgc.runtime.errors import LaunchError


class _Share(NamedTuple):
    """One of torch's dimensions that ranks may share out, and where each argument and each result has it."""

    size: int
    even: bool
    args: dict[int, int]
    results: dict[int, int]


def spread(
    signature: Signature, cuts: Sequence[Cut], call: Callable[..., Any], args: Sequence[Any], saved: Sequence[int]
) -> Any:
    """`call` takes and gives plain tensors. The leaves of its results that are `saved` stay so."""
    mesh, tensors = _on_one_mesh(signature, args)
    plan = _plan(mesh, [share for cut in cuts for share in _shares(cut, tensors, saved)], tensors, signature.written)
    local, moved = list(args), {}
    for at, tensor in tensors.items():
        wanted = tuple(_placement(share, at) for share in plan)
        if tensor.placements != wanted:
            tensor = moved[at] = _redistributed(tensor, wanted)
        # Each rank finds its own share of the gradient of what it has whole.
        gradient = [Partial() if share and at not in share.args else _placement(share, at) for share in plan]
        local[at] = tensor.to_local(grad_placements=gradient)
    results = call(*local)
    for at in (at for at in signature.written if at in tensors):
        torch.autograd.graph.increment_version(tensors[at])
        if at in moved:
            _write_back(tensors[at], moved[at])
    leaves, structure = tree_flatten(results)
    return structure.unflatten(
        _joined(leaf, at, mesh, plan) if isinstance(leaf, torch.Tensor) and at not in saved else leaf
        for at, leaf in enumerate(leaves)
    )


def _on_one_mesh(signature: Signature, args: Sequence[Any]) -> tuple[DeviceMesh, dict[int, DTensor]]:
    """As in torch, a plain tensor counts as replicated only if it has one element, or the caller has said so."""
    tensors = {at: args[at] for at in signature.tensors if args[at] is not None}
    first = next(at for at, tensor in tensors.items() if isinstance(tensor, DTensor))
    mesh, leader = tensors[first].device_mesh, signature.params[first].name
    if mesh.get_coordinate() is None:
        raise LaunchError(f"{signature.name}: this rank is not in the mesh of `{leader}`")
    for at, tensor in tensors.items():
        name = f"{signature.name}: `{signature.params[at].name}`"
        if isinstance(tensor, DTensor):
            if tensor.device_mesh != mesh:
                raise LaunchError(f"{name} is on {tensor.device_mesh}, but `{leader}` is on {mesh}")
            if at in signature.written and not all(map(_can_be_written, tensor.placements)):
                raise LaunchError(f"{name} is written, which its placements do not allow: {tensor.placements}")
        elif tensor.numel() == 1 or replicates_implicitly():
            tensors[at] = DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim, run_check=False)
        else:
            raise LaunchError(
                f"{name} is a plain tensor, but `{leader}` is a DTensor: distribute it, or call under "
                "`implicit_replication()`"
            )
    return mesh, tensors


def _shares(cut: Cut, tensors: dict[int, DTensor], saved: Sequence[int]) -> list[_Share]:
    results = {at: spot for at, spot in cut.results.items() if at not in saved}
    if any(len(spot.sizes) != len(cut.sizes) for spot in (*cut.args.values(), *results.values())):
        return []  # A piece of a pack is no piece of the one dimension that it makes.
    shares = []
    for index, size in enumerate(cut.sizes):
        args = {}
        for at in cut.args.keys() & tensors.keys():
            spot, shape = cut.args[at], tensors[at].shape
            dim = len(shape) - spot.after - len(spot.sizes) + index
            if dim >= 0 and shape[dim] == spot.sizes[index]:  # Or else it is broadcast.
                args[at] = dim
        shares.append(_Share(size, cut.split.even, args, {at: spot.before + index for at, spot in results.items()}))
    return shares


def _plan(
    mesh: DeviceMesh, shares: list[_Share], tensors: dict[int, DTensor], written: Sequence[int]
) -> list[_Share | None]:
    """What each dimension of the mesh shares out. It depends on nothing that differs between ranks."""
    plan: list[_Share | None] = []
    for axis in range(mesh.ndim):
        options = [
            share
            for share in shares
            if any(tensors[at].placements[axis] == Shard(dim) for at, dim in share.args.items())
            and (not share.even or (share.size > 0 and share.size % _pieces(share, [*plan, share], mesh) == 0))
            and not any(_collide(share, other) for other in plan if other)
        ]
        costs = [
            sum(_bytes_moved(tensor, axis, _placement(share, at), at in written) for at, tensor in tensors.items())
            for share in options
        ]
        plan.append(options[costs.index(min(costs))] if options else None)
    return plan


def _collide(share: _Share, other: _Share) -> bool:
    """Heads may be independent both alone and with their groups."""
    return share is not other and not share.args.items().isdisjoint(other.args.items())


def _pieces(share: _Share, plan: Sequence[_Share | None], mesh: DeviceMesh) -> int:
    return math.prod(mesh.size(axis) for axis, chosen in enumerate(plan) if chosen is share)


def _placement(share: _Share | None, at: int) -> Placement:
    return Shard(share.args[at]) if share and at in share.args else Replicate()


def _bytes_moved(tensor: DTensor, axis: int, wanted: Placement, is_written: bool) -> int:
    placement, size = tensor.placements[axis], tensor.numel() * tensor.dtype.itemsize
    if placement == wanted:
        return 0
    return (0 if placement.is_replicate() else size) + (size if is_written else 0)


def _redistributed(tensor: DTensor, placements: Sequence[Placement]) -> DTensor:
    if tensor.requires_grad and torch.is_inference_mode_enabled():  # Torch 2.10 cannot move a parameter in that mode.
        own, mesh = tensor.to_local().detach(), tensor.device_mesh
        tensor = DTensor.from_local(own, mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride())
    return tensor.redistribute(placements=placements)


def _can_be_written(placement: Placement) -> bool:
    is_plain_partial = type(placement) is Partial and placement.reduce_op in ("sum", "avg", "max", "min")
    return is_plain_partial or not placement.is_partial()


@torch.no_grad()
def _write_back(tensor: DTensor, new: DTensor) -> None:
    """Of the ranks whose sum a tensor is, the first takes it all."""
    whole = [Replicate() if placement.is_partial() else placement for placement in tensor.placements]
    places = zip(tensor.placements, tensor.device_mesh.get_coordinate() or (), strict=True)
    own = new.redistribute(placements=whole).to_local()
    is_rest = any(placement == Partial("sum") and rank for placement, rank in places)
    tensor.to_local().copy_(torch.zeros_like(own) if is_rest else own)


def _joined(result: torch.Tensor, number: int, mesh: DeviceMesh, plan: Sequence[_Share | None]) -> DTensor:
    placements = [Shard(share.results[number]) if share else Replicate() for share in plan]
    shares = [share for share in plan if share]
    if all(share.size > 0 and share.size % _pieces(share, plan, mesh) == 0 for share in shares):
        return DTensor.from_local(result, mesh, placements, run_check=False)
    # Pieces of unlike sizes need not agree on an order of strides.
    shape = list(result.shape)
    for share in shares:
        dim = share.results[number]
        shape[dim] = shape[dim] * _pieces(share, plan, mesh) if share.even else share.size
    strides = dense_strides.__wrapped__(tuple(shape))
    return DTensor.from_local(
        result.contiguous(), mesh, placements, run_check=False, shape=torch.Size(shape), stride=strides
    )
