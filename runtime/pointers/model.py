"""The cost model of pointer kernels: roughly how long a launch takes, from its outline alone.

It has the rates of the model for tile code, which are an H100's, and only ranks configurations. Times are in
microseconds.
"""

import math

import torch

from tgc.runtime.devices import Device
from tgc.runtime.pointers.outline import Outline, Product
from tgc.runtime.schedules import model as rates
from tgc.runtime.schedules.problem import cdiv

_DOES_NOT_FIT = 1e3
"""The penalty for too much shared memory. The count is rough, so such a configuration only comes last."""


def estimate(outline: Outline, num_warps: int, num_stages: int, footprint: int, cleared: int, device: Device) -> float:
    """`footprint` is the size in bytes of all the tensors, and `cleared` of those that are zeroed first."""
    programs, threads = max(math.prod(outline.grid), 1), 32 * num_warps
    shared, registers = _shared_memory(outline, num_stages), _registers(outline, threads)
    limit = min(rates.MOST_REGISTERS, rates.REGISTER_FILE // threads)
    resident = min(
        2048 // threads,
        rates.REGISTER_FILE // (threads * min(registers, limit)),
        device.shared_memory // max(shared, 1),
    )
    each = cdiv(programs, device.sms)
    together = max(min(each, resident, 32), 1)

    traffic = atomics = lanes = steps = 0.0
    for transfer in outline.transfers:
        elements = math.prod(transfer.shape) * transfer.repeats
        run = max(transfer.shape, default=1) * transfer.dtype.itemsize
        traffic += elements * transfer.dtype.itemsize * max(32 / run, 1)
        atomics += elements * programs / rates.ATOMIC_RATE * (transfer.kind == "atomic")
        lanes = max(lanes, 0 if outline.products and transfer.in_loop else elements / rates.LANE_RATE)
        steps = max(steps, transfer.repeats * transfer.in_loop)
    rate = min(rates.SM_RATE, rates.L2_RATE / min(programs, device.sms))
    products = sum(_product_time(product, num_warps, together, device) for product in outline.products)
    work = (
        rates.blend(products, traffic / rate, lanes) * max(1.0, registers / limit) ** 2 + rates.PROGRAM * num_warps / 8
    )
    ahead = max(num_stages - 1, 1) if outline.products else 1
    waiting = cdiv(each, together) * rates.LATENCY * (2 + steps / ahead)
    memory = min(footprint, traffic * programs) / rates.MEMORY_RATE
    clearing = rates.LAUNCH + cleared / rates.MEMORY_RATE if cleared else 0
    time = rates.LAUNCH + clearing + rates.blend(each * work, waiting, memory) + atomics
    return time * (_DOES_NOT_FIT if shared > device.shared_memory else 1)


def _shared_memory(outline: Outline, num_stages: int) -> int:
    """Triton stages the loads in a loop that feeds a product."""
    if not outline.products:
        return 0
    loads = (transfer for transfer in outline.transfers if transfer.kind == "load" and len(transfer.shape) > 1)
    return sum(math.prod(t.shape) * t.dtype.itemsize * (num_stages if t.in_loop else 1) for t in set(loads))


def _registers(outline: Outline, threads: int) -> int:
    if outline.products:
        return 48 + max(p.rows * p.columns * max(p.dtype.itemsize // 4, 1) for p in outline.products) // threads
    return 24 + 3 * max((math.prod(transfer.shape) for transfer in outline.transfers), default=1) // (2 * threads)


def _product_time(product: Product, num_warps: int, together: int, device: Device) -> float:
    rows, columns, dtype = max(product.rows, 16), product.columns, product.dtype
    flops = 2 * rows * columns * product.inner * product.repeats
    if dtype is torch.float64 or (dtype is torch.float32 and product.precision == "ieee"):
        return rates.lane_product_time(flops, rows, columns, num_warps, together)
    rate = rates.core_rate(dtype, product.precision, rows, columns, num_warps, device)
    return flops / rate * (1 + 8 / (product.inner * dtype.itemsize))
