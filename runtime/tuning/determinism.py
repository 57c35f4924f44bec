"""`torch.use_deterministic_algorithms`, for kernels whose float atomics run in any order."""

import warnings

import torch

from tgc.runtime.devices import Device


def alert_unordered(device: Device, site: str, atomics: str) -> None:
    """Raises, or with `warn_only` warns, as torch's own operators do. The CPU runs programs in one order."""
    if device.target and torch.are_deterministic_algorithms_enabled():
        message = f"{site}: {atomics} have no deterministic order, but torch.use_deterministic_algorithms(True) is set"
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)
