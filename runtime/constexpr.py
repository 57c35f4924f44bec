"""What the device helpers share with the CPU's interpreter. It stands apart so that a GPU's process needs no NumPy."""

from typing import Any

import triton.language as tl


def plain(value: Any) -> Any:
    """`value` without its `tl.constexpr` wrapper."""
    return value.value if isinstance(value, tl.constexpr) else value
