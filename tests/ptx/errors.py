"""The two ways in which an evaluation stops early."""

import re


class Fault(Exception):
    """An access that is misaligned, or outside every tensor's storage, or outside the kernel's shared memory."""


class Unsupported(Exception):
    """Something that is not modelled, such as TMA or `wgmma`. It says nothing about whether the kernel is right."""

    @property
    def subject(self):
        """The message, with an instruction cut down to its opcode."""
        return re.sub(r"^@\S+ |\..*", "", str(self))
