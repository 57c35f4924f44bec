"""All use of the private interfaces of Triton and torch, on the way to a GPU.

Kernels are compiled for an explicit signature, not through `kernel[grid]`, whose argument binding costs more than a
small launch.
"""

import contextvars
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import triton
from triton.compiler import ASTSource, CompiledKernel
from triton.tools.tensor_descriptor import TensorDescriptor

from tgc.runtime.devices import Device
from tgc.runtime.dtypes import SIGNATURE
from tgc.runtime.launch import hopper
from tgc.runtime.launch.caches import despite_cache
from tgc.runtime.launch.recipe import Described, Integer, Launch, Passed, Pointer
from tgc.runtime.specialise import remember


def _public_stream(index: int) -> int:
    return torch.cuda.current_stream(index).cuda_stream


def _public_allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


current_gpu: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream)
allocate: Callable[..., torch.Tensor] = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", _public_allocate)
"""A new tensor on the current GPU."""
is_deterministic: Callable[[], bool] = torch._C._get_deterministic_algorithms
warns_only: Callable[[], bool] = torch._C._get_deterministic_algorithms_warn_only
matmul_precision: Callable[[], str] = partial(torch._C._get_fp32_precision_getter, "cuda", "matmul")

_compiled: dict[object, CompiledKernel] = {}
_hashing = threading.Lock()
_loading = threading.Lock()


@dataclass(frozen=True, slots=True)
class Launcher:
    """`run(*grid, stream, *head, *args)` launches. A descriptor's arguments are `*describe[position](address)`."""

    run: Callable[..., None]
    head: tuple[object, ...]
    describe: dict[int, Callable[[int], tuple[object, ...]]]


def compile_launch(launch: Launch, device: Device) -> CompiledKernel:
    """The kernel, compiled for the types, constants and alignments of `launch`.

    It needs no GPU, and suits any thread.
    """
    signature, constants, divisors = {}, {}, {}
    for at, (name, arg) in enumerate(zip(launch.kernel.arg_names, launch.args, strict=True)):
        signature[name] = _type_of(arg)
        if signature[name] == "constexpr":
            constants[name] = arg
        divisor = 16 if isinstance(arg, Pointer) and arg.aligned else arg.divisor if isinstance(arg, Integer) else 1
        if divisor > 1:
            pairs = arg.value if isinstance(arg, Integer) and isinstance(arg.value, tuple) else ()
            paths: list[tuple[int, ...]] = [(at, stride) for stride in range(1, len(pairs), 2)]
            for path in paths or [(at,)]:
                divisors[path] = [["tt.divisibility", divisor]]
    options: dict[str, Any] = {"num_warps": launch.num_warps, "num_stages": launch.num_stages, "enable_fp_fusion": True}
    if device.capability:
        options |= {"enable_reflect_ftz": False, "maxnreg": launch.registers or None}
    with _hashing:
        key = (launch.kernel.cache_key, device, repr((signature, constants, divisors, options)))
    if key not in _compiled:
        source = ASTSource(launch.kernel, signature, constants, divisors)
        kernel = despite_cache(lambda: triton.compile(source, target=device.target, options=options))
        if device.gpu is not None and device.capability == 90 and kernel.metadata.shared <= device.shared_memory:
            kernel.kernel = hopper.sound_binary(kernel)
        # Plans hold only a kernel's handle, so one that another thread has stored must stay.
        _compiled.setdefault(key, kernel)
    return _compiled[key]


def load(kernel: CompiledKernel, device: Device) -> None:
    """Puts a kernel on its GPU. Raises `OutOfResources` if it does not fit."""
    if kernel.metadata.shared > device.shared_memory:
        raise triton.OutOfResources(kernel.metadata.shared, device.shared_memory, "shared memory")
    with _loading:
        # Triton builds its driver on first use, with no lock.
        despite_cache(lambda: triton.runtime.driver.active.get_current_target())
    with torch.cuda.device(device.gpu):
        despite_cache(kernel._init_handles)


def launcher(kernel: CompiledKernel, launch: Launch) -> Launcher:
    run, metadata = kernel.run, kernel.metadata
    described = {at: arg for at, arg in enumerate(launch.args) if isinstance(arg, Described)}
    hooks = (kernel.packed_metadata, None, None, None)
    if getattr(metadata, "global_scratch_size", 0):
        run = partial(_with_scratch, run)
    elif triton.__version__.startswith("3.6.") and metadata.target.backend == "cuda" and not run.profile_scratch_size:
        # This version's launcher is two layers of Python around a C function, and encodes each descriptor anew.
        from triton.backends.nvidia.driver import make_tensordesc_arg

        inner = inspect.getclosurevars(run.launch).nonlocals["launcher"] if described else run.launch
        layouts = zip(
            described.items(), getattr(metadata, "tensordesc_meta", None) or [None] * len(described), strict=True
        )
        encoders = {at: _remembering(arg, partial(make_tensordesc_arg, metadata=meta)) for (at, arg), meta in layouts}
        head = (kernel.function, run.launch_cooperative_grid, run.launch_pdl, None, None, *hooks)
        return Launcher(inner, head, encoders)
    describe = {at: _remembering(arg, lambda made: [made]) for at, arg in described.items()}
    return Launcher(run, (kernel.function, *hooks), describe)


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
            try:
                found = tuple(encode(made))
            except RuntimeError:
                # Encoding needs a CUDA context, which a new thread, such as autograd's, may not have yet.
                torch.cuda.set_device(current_gpu())
                found = tuple(encode(made))
            remember(table, address, found)
        return found

    return describe


def _with_scratch(run: Callable[..., None], *args: object) -> None:
    """A kernel that makes its own descriptors needs memory, from an allocator that Triton keeps for each thread."""

    def launch() -> None:
        triton.set_allocator(lambda size, _alignment, _stream: allocate((size,), (1,), torch.int8))
        run(*args)

    contextvars.copy_context().run(launch)


def _type_of(arg: object) -> str | tuple[str, ...]:
    match arg:
        case Pointer(dtype=dtype):
            return f"*{SIGNATURE[dtype]}"
        case Described(dtype=dtype, block=block):
            return f"tensordesc<{SIGNATURE[dtype]}{list(block)}>"
        case Integer(tuple() as values, name):
            return (name,) * len(values)
        case Integer(type=name) | Passed(type=name):
            return name
    return "constexpr"
