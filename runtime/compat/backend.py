"""All use of the private interfaces of Triton and torch, on the way to a GPU.

Kernels are compiled for an explicit signature, not through `kernel[grid]`, whose argument binding costs more than a
small launch.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
import triton
import triton.language as tl
from triton.backends.nvidia import driver as nvidia
from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

from tgc.runtime.compat import extensions, gluon, sources, workers
from tgc.runtime.compat.caches import despite_cache
from tgc.runtime.compat.digests import digest_of
from tgc.runtime.devices import Device
from tgc.runtime.dtypes import SIGNATURE
from tgc.runtime.launch.recipe import Described, Integer, Launch, Passed, Pointer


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

_BUILDS_LAUNCHERS = hasattr(nvidia, "make_launcher")
_compiled: dict[object, CompiledKernel] = {}
_launchers: set[str] = set()
_locks: dict[object, threading.Lock] = {}
"""One for each piece of work that threads should not repeat side by side."""
_lock = threading.RLock()
"""Under this a kernel is first read, so that threads do not all read it."""
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
os.register_at_fork(after_in_child=_locks.clear)
if _BUILDS_LAUNCHERS:
    extensions.load_apart()


def is_interpreting() -> bool:
    """Under `TRITON_INTERPRET=1` Triton compiles nothing."""
    return triton.knobs.runtime.interpret or not isinstance(tl.cdiv, JITFunction)


def prepare(to_tune: bool) -> None:
    """Starts, beside the caller, what compiling would wait for: Triton's hash and its driver, and the workers."""
    if is_interpreting():
        return
    if to_tune:
        workers.start()
    _start_triton()


@cache
def _start_triton() -> None:
    def quietly(work: Callable[[], object]) -> None:
        with suppress(Exception):  # Whoever needs the result meets the error.
            work()

    for work in sources.hash_compiler, _build_driver:
        threading.Thread(target=quietly, args=(work,)).start()


def compile_launch(launch: Launch, device: Device) -> CompiledKernel:
    """The kernel, compiled for the types, constants and alignments of `launch`.

    It needs no GPU, and suits any thread.
    """
    key, variant = _variant(launch, device)
    with _alone(key):
        if key not in _compiled:
            _compiled[key] = despite_cache(partial(_compile, launch.kernel, variant, device))
    return _compiled[key]


def compile_ahead(launch: Launch, device: Device) -> None:
    """Only a worker compiles, and only into Triton's cache, so the process may end meanwhile."""
    key, variant = _variant(launch, device)
    with _alone(key):
        if key not in _compiled and workers.are_ready():
            workers.compile_apart(launch.kernel, variant, partial(_build_launcher, variant.signature, device))


def _variant(launch: Launch, device: Device) -> tuple[object, sources.Variant]:
    signature: sources.Signature = {}
    constants, divisors = {}, dict[tuple[int, ...], object]()
    for at, (name, arg) in enumerate(zip(launch.kernel.arg_names, launch.args, strict=True)):
        signature[name] = _type_of(arg, launch.kernel.is_gluon())
        if signature[name] == "constexpr":
            constants[name] = arg
        divisor = 16 if isinstance(arg, Pointer) and arg.aligned else arg.divisor if isinstance(arg, Integer) else 1
        if divisor > 1:
            pairs = arg.value if isinstance(arg, Integer) and isinstance(arg.value, tuple) else ()
            paths: list[tuple[int, ...]] = [(at, stride) for stride in range(1, len(pairs), 2)]
            for path in paths or [(at,)]:
                divisors[path] = [["tt.divisibility", divisor]]
    options: dict[str, Any] = {"num_warps": launch.num_warps, "num_stages": launch.num_stages, "enable_fp_fusion": True}
    options["sanitize_overflow"] = False  # Or Triton builds a test for each sum of integers, only to drop it.
    if device.capability:
        options |= {"enable_reflect_ftz": False, "maxnreg": launch.registers or None}
    if launch.starts_early:
        options["launch_pdl"] = True
    if 0 < device.capability < 89:  # Our own functions convert f8e4m3 there, and Triton only moves it.
        options["supported_fp8_dtypes"] = ("fp8e4nv", "fp8e5")
    variant = sources.Variant(signature, constants, divisors, options, device.target)
    with _lock:
        return (digest_of(launch.kernel), device, repr(variant)), variant


def _compile(kernel: JITFunction, variant: sources.Variant, device: Device) -> CompiledKernel:
    if workers.are_ready():
        with suppress(sources.NotCached):
            return sources.compiled(kernel, variant, only_cached=True)
        if workers.compile_apart(kernel, variant, partial(_build_launcher, variant.signature, device)):
            with suppress(sources.NotCached):
                return sources.compiled(kernel, variant, only_cached=True)
            workers.give_up()
    return sources.compiled(kernel, variant)


def _alone(work: object) -> threading.Lock:
    return _locks.setdefault(work, threading.Lock())


def _build_driver() -> None:
    with _alone("driver"):
        despite_cache(lambda: triton.runtime.driver.active.utils)


def _build_launcher(signature: sources.Signature, device: Device) -> None:
    """Triton 3.6 runs the C compiler for each signature as it loads a kernel. This puts the result in its cache."""
    if device.gpu is None or not device.capability or not _BUILDS_LAUNCHERS:
        return
    with suppress(Exception):  # Loading meets the error again.
        descriptors = [object() for each in signature.values() if str(each).startswith("tensordesc")]
        text = nvidia.make_launcher({}, signature, descriptors)
        _build_driver()  # A launcher reads the type of the driver's descriptors only once, as it is first loaded.
        with _alone(text):
            if text not in _launchers:
                paths = nvidia.library_dirs(), nvidia.include_dirs, nvidia.libraries
                nvidia.compile_module_from_src(text, "__triton_launcher", *paths)
                _launchers.add(text)


def load(kernel: CompiledKernel, device: Device) -> None:
    """Puts a kernel on its GPU. Raises `OutOfResources` if it does not fit."""
    if kernel.metadata.shared > device.shared_memory:
        raise triton.OutOfResources(kernel.metadata.shared, device.shared_memory, "shared memory")
    _build_driver()
    with torch.cuda.device(device.gpu), _alone(id(kernel)):
        despite_cache(kernel._init_handles)
    # Triton makes this test only the first time that it loads a kernel.
    if (threads := kernel.metadata.num_warps * kernel.metadata.target.warp_size) > kernel.n_max_threads:
        raise triton.OutOfResources(threads, kernel.n_max_threads, "threads")


def _type_of(arg: object, is_gluon: bool) -> str | tuple[str, ...]:
    match arg:
        case Pointer(dtype=dtype):
            return f"*{SIGNATURE[dtype]}"
        case Described(dtype=dtype, block=block):
            layout = f",{gluon.shared_layout(block, 8 * dtype.itemsize)!r}" if is_gluon else ""
            return f"tensordesc<{SIGNATURE[dtype]}{list(block)}{layout}>"
        case Integer(tuple() as values, name):
            return (name,) * len(values)
        case Integer(type=name) | Passed(type=name):
            return name
    return "constexpr"
