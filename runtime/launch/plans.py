"""Plans.

A plan is a function of a call's tensors, then their addresses, then its scalars, which carries out one recipe.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from tgc.runtime.compat import backend, launchers
from tgc.runtime.devices import Device
from tgc.runtime.launch.recipe import Described, Integer, Passed, Pointer, Recipe
from tgc.runtime.specialise import define

Plan = Callable[..., None]


def make_plan(recipe: Recipe, device: Device) -> Plan:
    """Compiles what is not yet compiled. Raises what Triton does, such as `OutOfResources`."""
    if device.target is None:
        return partial(_interpret, recipe)
    kernels = [backend.compile_launch(launch, device) for launch in recipe.launches]
    for kernel in kernels:
        backend.load(kernel, device)
    names: dict[str, Any] = {"allocate": backend.allocate, "current_stream": backend.current_stream, "gpu": device.gpu}
    names["hooks"] = launchers.HOOKS
    body = ["stream = current_stream(gpu)"]
    for slot, temporary in enumerate(recipe.temporaries, recipe.tensors):
        names[f"layout{slot}"] = ((temporary.elements,), (1,), temporary.dtype)
        body += [f"t{slot} = allocate(*layout{slot})", f"p{slot} = t{slot}.data_ptr()"]
    body += [f"t{slot}.zero_()" for slot in recipe.zeroed]
    for step, (kernel, launch) in enumerate(zip(kernels, recipe.launches, strict=True)):
        launcher = launchers.launcher(kernel, launch)
        names[f"hooked{step}"] = partial(launchers.with_hooks, kernel, launcher.run)
        names |= {f"run{step}": launcher.run, f"grid{step}": launch.grid, f"head{step}": launcher.head}
        changing = [at for at, arg in enumerate(launch.args) if isinstance(arg, Pointer | Described | Passed)]
        count = max(changing, default=-1) + 1
        args = []
        for at, arg in enumerate(launch.args[:count]):
            name = f"arg{step}_{at}"
            names[name] = launcher.describe.get(at) or _fixed(arg)
            match arg:
                case Pointer(slot):
                    args.append(f"p{slot}")
                case Described(slot):
                    args.append(f"*{name}(p{slot})")
                case Passed(position):
                    args.append(f"v{position}")
                case _:
                    args.append(name)
        names[f"rest{step}"] = tuple(map(_fixed, launch.args[count:]))
        passed = ", ".join([*args, f"*rest{step}"])
        passed = f"({passed},)" if launcher.takes_tuple else passed
        run = f"(hooked{step} if {launchers.HAS_HOOKS} else run{step})"
        body.append(f"{run}(*grid{step}, stream, *head{step}, {passed})")
    return define("plan", plan_params(recipe.tensors, recipe.values), body, names)


def through_host(plan: Plan, count: int) -> Plan:
    """Runs a plan for the CPU on copies of a GPU's `count` tensors, as Triton's own interpreter does."""

    def run(*args: Any) -> None:
        storages = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in args[:count] if t is not None}
        copies = {address: storage.cpu() for address, storage in storages.items()}

        def on_host(tensor: torch.Tensor) -> torch.Tensor:
            copy, view = copies[tensor.untyped_storage().data_ptr()], torch.empty(0, dtype=tensor.dtype, device="cpu")
            return view.set_(copy, tensor.storage_offset(), tensor.shape, tensor.stride())

        tensors = [None if tensor is None else on_host(tensor) for tensor in args[:count]]
        plan(*tensors, *addresses(tensors), *args[2 * count :])
        for address, storage in storages.items():
            storage.copy_(copies[address])

    return run


def plan_params(tensors: int, values: int) -> list[str]:
    return [f"{kind}{at}" for kind, count in (("t", tensors), ("p", tensors), ("v", values)) for at in range(count)]


def addresses(tensors: Sequence[torch.Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def _fixed(arg: object) -> object:
    return arg.value if isinstance(arg, Integer) else arg


def _interpret(recipe: Recipe, *args: Any) -> None:
    from tgc.runtime import cpu  # A process that only uses a GPU need not load the interpreter.

    temporaries = [torch.empty(item.elements, dtype=item.dtype, device="cpu") for item in recipe.temporaries]
    tensors, values = [*args[: recipe.tensors], *temporaries], args[2 * recipe.tensors :]
    for slot in recipe.zeroed:
        tensors[slot].zero_()

    def argument(arg: object) -> object:
        match arg:
            case Pointer(slot):
                return tensors[slot]
            case Described(slot, _, shape, strides, block):
                return TensorDescriptor(tensors[slot], list(shape), list(strides), list(block))
            case Passed(position, name):
                return cpu.Scalar(values[position], name)
            case Integer(tuple() as items, name):
                return tuple(cpu.Scalar(item, name) for item in items)
            case Integer(int() as value, name):
                return cpu.Scalar(value, name)
        return arg

    for launch in recipe.launches:
        cpu.run(launch.kernel, launch.grid, list(map(argument, launch.args)), locate=launch.locate)
