"""tgc compiles tg, a typed tile language, to Triton."""

__version__ = "0.1.0"
