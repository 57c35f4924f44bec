"""The shortest way to launch a kernel that Triton has loaded.

Triton's launcher for NVIDIA is two layers of Python around a C function, and encodes each descriptor anew. Here the C
function is called directly, with descriptors that are encoded once for each address.
"""

import contextvars
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
import triton
from triton.backends.nvidia.driver import make_tensordesc_arg
from triton.compiler import CompiledKernel
from triton.tools.tensor_descriptor import TensorDescriptor

from tgc.runtime.compat.backend import allocate, current_gpu
from tgc.runtime.launch.recipe import Described, Launch
from tgc.runtime.specialise import remember

T = TypeVar("T")

HOOKS = triton.knobs.runtime
HAS_HOOKS = "getattr(hooks.launch_enter_hook, 'calls', True) or getattr(hooks.launch_exit_hook, 'calls', True)"
"""Python that tells whether a profiler such as Proton may be listening, where `hooks` is `HOOKS`."""

_VERSION = tuple(map(int, triton.__version__.split(".")[:2]))


@dataclass(frozen=True, slots=True)
class Launcher:
    """`run(*grid, stream, *head, *args)` launches. A descriptor's arguments are `*describe[position](address)`."""

    run: Callable[..., None]
    head: tuple[object, ...]
    describe: dict[int, Callable[[int], tuple[object, ...]]]
    takes_tuple: bool = False
    """Whether `run` takes `args` as one argument."""


def launcher(kernel: CompiledKernel, launch: Launch) -> Launcher:
    run, metadata = kernel.run, kernel.metadata
    described = {at: arg for at, arg in enumerate(launch.args) if isinstance(arg, Described)}
    common = (kernel.packed_metadata, None, None, None)
    is_nvidia = metadata.target.backend == "cuda"
    if not is_nvidia or metadata.global_scratch_size or metadata.profile_scratch_size or metadata.instrumentation_mode:
        describe = {at: _remembering(arg, lambda made: [made]) for at, arg in described.items()}
        return Launcher(partial(_by_triton, run), (kernel.function, *common), describe)
    layouts = metadata.tensordesc_meta or [None] * len(described)
    describe = {
        at: _remembering(arg, partial(_encode, layout))
        for (at, arg), layout in zip(described.items(), layouts, strict=True)
    }
    head: tuple[object, ...] = (kernel.function, run.launch_cooperative_grid, run.launch_pdl)
    if _VERSION == (3, 6):
        inner = inspect.getclosurevars(run.launch).nonlocals["launcher"] if described else run.launch
        return Launcher(inner, (*head, None, None, *common), describe)
    head += (*common, None, None, run.arg_annotations, run.kernel_signature)
    return Launcher(triton.runtime.driver.active.utils.launch, head, describe, takes_tuple=True)


def with_hooks(kernel: CompiledKernel, run: Callable[..., None], *args: Any) -> None:
    """`run(*args)`, between the calls that Triton makes around each of its own launches."""
    metadata = kernel.launch_metadata(args[:3], args[3])
    if HOOKS.launch_enter_hook is not None:
        HOOKS.launch_enter_hook(metadata)
    run(*args)
    if HOOKS.launch_exit_hook is not None:
        HOOKS.launch_exit_hook(metadata)


@dataclass(frozen=True, slots=True)
class _Address:
    """Stands for a tensor in a descriptor, which would otherwise keep the tensor alive."""

    address: int
    dtype: torch.dtype

    def data_ptr(self) -> int:
        return self.address


def _remembering(arg: Described, encode: Callable[[Any], list[object]]) -> Callable[[int], tuple[object, ...]]:
    table: dict[int, tuple[object, ...]] = {}

    def describe(address: int) -> tuple[object, ...]:
        found = table.get(address)
        if found is None:
            made = TensorDescriptor(_Address(address, arg.dtype), list(arg.shape), list(arg.strides), list(arg.block))
            remember(table, address, found := tuple(encode(made)))
        return found

    return describe


def _encode(layout: object, descriptor: TensorDescriptor) -> list[object]:
    unused = (None,) if _VERSION >= (3, 8) else ()
    return _in_context(lambda: list(make_tensordesc_arg(descriptor, layout, *unused)))


def _by_triton(run: Callable[..., None], *args: object) -> None:
    """A kernel that makes its own descriptors needs memory, from an allocator that Triton keeps for each thread."""

    def launch() -> None:
        triton.set_allocator(lambda size, _alignment, _stream: allocate((size,), (1,), torch.int8))
        _in_context(lambda: run(*args))

    contextvars.copy_context().run(launch)


def _in_context(encode: Callable[[], T]) -> T:
    """Encoding a descriptor needs a CUDA context, which a new thread, such as autograd's, may not have yet."""
    try:
        return encode()
    except RuntimeError:
        torch.cuda.set_device(current_gpu())
        return encode()
