"""`torch.vmap`: the batch joins an independent dimension, for one call, or else each sample has a call of its own.

Only torch's operations surround those calls, so autograd and the transforms below this one follow them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tgc.runtime.calls.splits import Cut, Spot
from tgc.runtime.compat.pytorch import tree_flatten, tree_map
from tgc.runtime.errors import LaunchError

Dims = Sequence[int | None]


@dataclass(frozen=True, slots=True)
class Batching:
    """The rule of one operator. `call` takes arguments, and gives results in which scalars are Python's.

    `cuts` takes the arguments of one sample. With `takes_generics`, those begin with all the generics.
    """

    name: str
    call: Callable[[Sequence[Any]], Any]
    cuts: Callable[[Sequence[Any]], list[Cut]]
    written: Sequence[int]
    takes_generics: bool = False

    def apply(self, count: int, args: Sequence[Any], dims: Dims) -> tuple[Any, Any]:
        """The results, and in the same structure the dimension of each that holds the batch, or None."""
        if any(args[at] is not None and dims[at] is None for at in self.written):
            raise LaunchError(
                f"{self.name}: a tensor that is written under vmap must be one of those that it maps over"
            )
        args = [arg if dim is None else arg.movedim(dim, 0) for arg, dim in zip(args, dims, strict=True)]
        batched = [at for at, dim in enumerate(dims) if dim is not None]
        if count == 0:
            return self._of_nothing(args, batched)
        cuts = self.cuts([arg[0] if at in batched else arg for at, arg in enumerate(args)])
        usable = [cut for cut in cuts if {*batched} <= {*cut.args} and _can_grow(cut)]
        if not usable:
            return self._in_turn(count, args, batched)
        return self._at_once(count, args, batched, min(usable, key=lambda cut: _cost(cut, args, batched)))

    def _at_once(self, count: int, args: list[Any], batched: list[int], cut: Cut) -> tuple[Any, Any]:
        joined, copies = list(args), []
        for at, spot in cut.args.items():
            if args[at] is not None:
                joined[at] = wide = _widened(args[at], at in batched, count, spot)
                if not spot.is_pack and wide is not args[at]:
                    joined[at] = wide.flatten(spot.before, spot.before + 1)
                    if at in self.written and not _merges_in_place(wide, spot.before):
                        copies.append((wide, joined[at]))
        for at in cut.generics if self.takes_generics else ():
            joined[at] = (count, *args[at]) if isinstance(args[at], tuple) else count * args[at]
        results = self.call(joined)
        for wide, copy in copies:
            wide.copy_(copy.view(wide.shape))

        leaves, structure = tree_flatten(results)
        dims: list[int | None] = [None] * len(leaves)
        for at, spot in cut.results.items():
            if leaves[at] is not None:
                dims[at] = spot.before
                shape = leaves[at].shape
                parted = (*shape[: spot.before], count, *spot.sizes, *shape[spot.before + 1 :])
                leaves[at] = leaves[at] if spot.is_pack else leaves[at].view(parted)
        return structure.unflatten(leaves), structure.unflatten(dims)

    def _in_turn(self, count: int, args: list[Any], batched: list[int]) -> tuple[Any, Any]:
        # One node of autograd serves all the views of `unbind`, so none of them may be written.
        samples = {at: args[at] if at in self.written else args[at].unbind() for at in batched}
        calls = ([samples[at][turn] if at in samples else arg for at, arg in enumerate(args)] for turn in range(count))
        return _leading(tree_map(self._stacked, *map(self.call, calls)))

    def _stacked(self, *results: Any) -> Any:
        if all(isinstance(result, torch.Tensor) for result in results):
            return torch.stack(results)
        if len(set(map(repr, results))) > 1:
            raise LaunchError(f"{self.name}: under vmap, a result that is no tensor differs between samples")
        return results[0]

    def _of_nothing(self, args: list[Any], batched: list[int]) -> tuple[Any, Any]:
        """A sample of zeros tells the shapes."""
        for at in batched:
            args[at] = torch.cat([args[at], args[at].new_zeros(1, *args[at].shape[1:])])
        results, _ = self._in_turn(1, args, batched)
        return _leading(tree_map(lambda each: each[:0] if isinstance(each, torch.Tensor) else each, results))


def _leading(results: Any) -> tuple[Any, Any]:
    return results, tree_map(lambda result: 0 if isinstance(result, torch.Tensor) else None, results)


def _widened(tensor: torch.Tensor, is_batched: bool, count: int, spot: Spot) -> torch.Tensor:
    """A view with the batch just before the dimension; or `tensor` itself, if it broadcasts along both."""
    wide = tensor if is_batched else tensor[None]
    while wide.ndim < 1 + spot.before + len(spot.sizes) + spot.after:
        wide = wide.unsqueeze(1)
    wide = wide.movedim(0, spot.before)
    shape = [*wide.shape[: spot.before], count, *wide.shape[spot.before + 1 :]]
    if not spot.is_pack and shape[spot.before + 1] == 1 != spot.sizes[0]:
        if not is_batched:
            return tensor
        shape[spot.before + 1] = spot.sizes[0]
    return wide.expand(shape)


def _merges_in_place(tensor: torch.Tensor, dim: int) -> bool:
    return 1 in tensor.shape[dim : dim + 2] or tensor.stride(dim) == tensor.shape[dim + 1] * tensor.stride(dim + 1)


def _can_grow(cut: Cut) -> bool:
    return not (cut.split.loose or cut.split.held or (cut.split.even and 0 in cut.sizes))


def _cost(cut: Cut, args: Sequence[Any], batched: Sequence[int]) -> int:
    """About how many elements of a sample are copied. A pack takes the batch as it lies."""
    merged = [at for at, spot in cut.args.items() if args[at] is not None and not spot.is_pack]
    moved = (args[at][0] if at in batched else args[at] for at in merged if at not in batched or cut.args[at].before)
    return len(merged) + sum(tensor.numel() for tensor in moved)


def without_operator(batching: Batching, args: Sequence[Any]) -> Any:
    """A call under `vmap` that no operator can make."""

    class Mapped(torch.autograd.Function):
        @staticmethod
        def forward(*args: Any) -> Any:
            return batching.call(args)

        @staticmethod
        def setup_context(*_: Any) -> None:
            pass

        @staticmethod
        def vmap(info: Any, dims: Any, *args: Any) -> tuple[Any, Any]:
            return batching.apply(info.batch_size, args, batch_dims(dims))

    return Mapped.apply(*args)  # type: ignore[no-untyped-call]


def batch_dims(dims: Sequence[Any]) -> Dims:
    """For an argument that is a list, torch gives a list of None."""
    return [dim if isinstance(dim, int) else None for dim in dims]
