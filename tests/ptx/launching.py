"""Sends launches on CPU tensors to the evaluator.

Kernels are compiled just as for a real GPU, ptxas included, so what stays in Triton's cache and in tgc's is sound.
"""

import ctypes
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import torch

from tests.ptx import machine
from tests.ptx.errors import Unsupported
from tests.ptx.formats import encode
from tests.ptx.memory import Memory
from tests.ptx.parsing import parse
from tests.ptx.threads import Threads
from tgc.runtime import strays
from tgc.runtime.compat import backend
from tgc.runtime.devices import absent_gpu
from tgc.runtime.launch import site
from tgc.runtime.launch.recipe import Described, Integer, Passed, Pointer
from tgc.runtime.pointers import site as pointer_site
from tgc.runtime.pointers.site import PointerKernel
from tgc.runtime.schedules.loop import Loop

_SEARCHES = {kind: kind.search for kind in (Loop, PointerKernel)}


@contextmanager
def on_ptx(target="sm_90"):
    """Inside it, in all threads, a launch on CPU tensors compiles for `target` and evaluates the PTX.

    The configuration is the forced one, or else the model's first choice that fits. It yields a list, which gains
    Triton's compiled kernel at each launch. An index out of range raises as for a GPU, or else at its end.

    Triton 3.6 keeps, for a whole process, the fp8 conversions of the first target for which it compiles one. So a
    kernel with fp8 can fail for another target later.
    """
    gpu, launched = _pretended(target), []

    def search_as(kind):
        def search(self, device, *call):
            return _SEARCHES[kind](self, gpu if device.torch.type == "cpu" else device, *call)

        return search

    def make_plan(recipe, device):
        if device is not gpu:
            return real_make_plan(recipe, device)
        return lambda *args: _carry_out(recipe, gpu, args, launched)

    def choose_plan(search, *call):
        if search.device is not gpu:
            return real_choose_plan(search, *call)
        return make_plan(_choose_recipe(search), gpu), True

    real_make_plan, real_choose_plan = pointer_site.make_plan, site.choose_plan
    with (
        patch.object(Loop, "search", search_as(Loop)),
        patch.object(PointerKernel, "search", search_as(PointerKernel)),
        patch.object(site, "choose_plan", choose_plan),
        patch.object(pointer_site, "make_plan", make_plan),
        _own_record(),
    ):
        site.forget_plans()
        try:
            yield launched
        finally:
            site.forget_plans()


@contextmanager
def _own_record():
    """The record of strays is in plain memory here, where a real GPU could not write."""
    alarm = strays.alarm.contents
    try:
        with patch.object(strays, "_record", strays._Record()):
            yield
            strays.check_indices()
    finally:
        strays.alarm.contents = alarm


@cache
def _pretended(target):
    if not target.startswith("sm_"):
        raise ValueError(f"`{target}` is not an NVIDIA target, so it has no PTX")
    return replace(absent_gpu(target), torch=torch.device("cpu"))


def _choose_recipe(search):
    if (settled := search.settled()) is not None:
        return search.recipe(settled)
    for configs in (search.candidates, search.fallbacks):
        for recipe in map(search.recipe, configs()):
            kernels = (backend.compile_launch(launch, search.device) for launch in recipe.launches)
            if all(kernel.metadata.shared <= search.device.shared_memory for kernel in kernels):
                return recipe
    raise AssertionError(f"no configuration of {search.name} fits {search.device.name}")


def _carry_out(recipe, gpu, args, launched):
    """`args` are those of a plan: the tensors, their addresses, and then the scalars."""
    temporaries = [torch.empty(each.elements, dtype=each.dtype, device="cpu") for each in recipe.temporaries]
    for temporary in temporaries:
        temporary.untyped_storage().fill_(0x7F)
    tensors, scalars = [*args[: recipe.tensors], *temporaries], args[2 * recipe.tensors :]
    for slot in recipe.zeroed:
        tensors[slot].zero_()
    for launch in recipe.launches:
        compiled, memory = backend.compile_launch(launch, gpu), Memory()
        launched.append(compiled)
        with np.errstate(all="ignore"):
            named = zip(launch.kernel.arg_names, launch.args, strict=True)
            given = [_admitted(arg, memory) if name == "STRAYS" and arg else arg for name, arg in named]
            arguments = [bits for arg in given for bits in _parameters(arg, tensors, scalars, memory)]
            # Triton adds two pointers to scratch memory, which only TMA and its profiler use.
            _run_grid(compiled, launch.grid, [*arguments, 0, 0], memory)


def _admitted(addresses, memory):
    """The alarm and a kernel's slots, at the addresses that they have in `memory`."""
    blocks = {ctypes.addressof(block): block for block in (strays.alarm.contents, *strays._record.slots.values())}
    views = (torch.frombuffer(blocks[address], dtype=torch.uint8) for address in addresses.value)
    return replace(addresses, value=tuple(map(memory.admit, views)))


def _parameters(arg, tensors, scalars, memory):
    """The bits of each parameter that an argument becomes. A constant becomes none."""
    match arg:
        case Pointer(slot):
            return [memory.admit(tensors[slot])]
        case Described():
            raise Unsupported("TMA")
        case Passed(position, name) if name.startswith(("fp", "bf")):
            return [int(encode(np.array([float(scalars[position])]), name.replace("fp", "f"))[0])]
        case Passed(position):
            return [int(scalars[position])]
        case Integer(value):
            return value if isinstance(value, tuple) else [value]
    return []


def _run_grid(compiled, grid, arguments, memory):
    kernel, facts = parse(compiled.asm["ptx"]), compiled.metadata
    for position in np.ndindex(*grid):
        threads = Threads(
            kernel, arguments, memory, warps=facts.num_warps, shared_bytes=facts.shared, position=position, grid=grid
        )
        machine.run(kernel, threads)
