"""Triton's tensors and block types, each built once and then copied.

Triton's constructors take far longer than the arithmetic on a small tile.
"""

from typing import Any

import triton.language as tl

_blocks: dict[tuple[str, tuple[int, ...]], "_Block"] = {}
_patterns: dict[str, dict[str, Any]] = {}
"""The attributes of a tensor, by the name of its type."""


class _Block(tl.block_type):  # type: ignore[misc]
    sizes: tuple[int, ...]

    def with_element_ty(self, element: tl.dtype) -> tl.block_type:
        return block(element, self.sizes)


def block(element: tl.dtype, sizes: tuple[int, ...]) -> _Block:
    if (key := (element.name, sizes)) not in _blocks:
        made = _Block(element, list(sizes))
        made.sizes = sizes
        _blocks[key] = made
    return _blocks[key]


def _pattern(dtype: tl.dtype) -> dict[str, Any]:
    own = block(dtype.scalar, tuple(map(int, dtype.shape))) if dtype.is_block() else dtype
    return _patterns.setdefault(dtype.name, vars(tl.tensor(None, own)))


class _Maker(type):
    __instancecheck__ = type.__instancecheck__.__get__(tl.tensor)

    def __call__(cls, handle: object, dtype: tl.dtype) -> tl.tensor:
        made = object.__new__(tl.tensor)
        made.__dict__ = {**(_patterns.get(dtype.name) or _pattern(dtype)), "handle": handle}
        return made


Tensor: Any = _Maker("Tensor", (), {})
"""Stands for `tl.tensor`, in calls and in `isinstance`."""
