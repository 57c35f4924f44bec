"""The two ways in which an evaluation stops early."""


class Fault(Exception):
    """An access that is misaligned, or outside every tensor's storage, or outside the kernel's shared memory."""


class Unsupported(Exception):
    """Something that is not modelled, such as TMA or `wgmma`. It says nothing about whether the kernel is right."""
