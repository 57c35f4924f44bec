"""What an operator counts in torch's `FlopCounterMode`.

Its host code runs again, on meta tensors, and adds up the products of each kernel that it would launch.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from tgc.runtime.compat.pytorch import hint_of, tree_map_only
from tgc.runtime.devices import Device, default_device, device_of
from tgc.runtime.errors import LaunchError
from tgc.runtime.launch.dry import dry_run
from tgc.runtime.pointers.search import KernelSearch


def count(name: str, run: Callable[[Device, Sequence[Any]], Any], args: Sequence[Any]) -> int:
    """`run` takes a device, and arguments whose tensors are on it."""
    home = next((arg.device for arg in args if isinstance(arg, torch.Tensor)), None)
    tally: list[int] = []
    with torch.no_grad():
        home = home or default_device()
        # A fake tensor may name a GPU that is not there.
        real = device_of(home if torch.cuda.is_available() else torch.device("cpu"))
        device = replace(real, torch=torch.device("meta"), name="meta", gpu=None, tally=tally)
        args = tree_map_only(torch.SymInt, hint_of, tree_map_only(torch.Tensor, _on_meta, args))
        with FlopCounterMode(display=False) as externs, dry_run(device) as searches:
            try:
                run(device, args)
            except LaunchError as error:
                warnings.warn(f"the FLOPs of `{name}` are counted only up to what needs data: {error}", stacklevel=1)
        tally += [_of_pointer_kernel(search) for search in searches if isinstance(search, KernelSearch)]
    return sum(tally) + int(externs.get_total_flops())


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    shape, strides = list(map(hint_of, tensor.shape)), list(map(hint_of, tensor.stride()))
    return torch.empty_strided(shape, strides, dtype=tensor.dtype, device="meta", requires_grad=tensor.requires_grad)


def _of_pointer_kernel(search: KernelSearch) -> int:
    """In whole blocks, of the configuration that the cost model would choose."""
    program = search.program(search.first_choice())
    return round(
        sum(2 * each.rows * each.inner * each.columns * each.repeats for each in program.products) * program.count
    )
