"""The errors that a call of a compiled function raises. This module imports nothing, so `tgc` can name them cheaply."""


class LaunchError(ValueError):
    """The arguments of a call do not fit the function's signature, its assertions or the device."""

    __module__ = "tgc"
