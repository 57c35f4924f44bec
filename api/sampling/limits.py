"""Sizes that torch cannot count or this machine cannot hold. Each raises `UsageError`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tgc._errors import UsageError

LARGEST_SIZE = 2**63 - 1
# Torch gives these failures no class of their own.
_UNCOUNTABLE = re.compile(r"(calculation|multiplication) overflow|Overflow when unpacking long")
_UNAVAILABLE = re.compile(r"DefaultCPUAllocator: .*?allocate (\d+) bytes")


@contextmanager
def within_limits() -> Iterator[None]:
    """A GPU's lack of memory is left to the caller, who may go on to other sizes."""
    try:
        yield
    except MemoryError:
        raise UsageError("the sizes are too large for this machine's memory") from None
    except (RuntimeError, TypeError, ValueError) as error:
        if _UNCOUNTABLE.search(str(error)):
            raise UsageError("the sizes are too large: a tensor would take 2^63 bytes or more") from None
        if found := _UNAVAILABLE.search(str(error)):
            needed = f"{int(found[1]) / 2**30:,.1f} GiB"
            raise UsageError(f"the sizes are too large for this machine's memory: one tensor takes {needed}") from None
        raise
