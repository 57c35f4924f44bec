"""Code generation: a checked program in flat form becomes one Python module.

The same program always gives the same text.
"""

from tgc.codegen.module import FORMAT, MARKER, Carried
from tgc.codegen.pipeline import generate, generate_in_parts

__all__ = ["FORMAT", "MARKER", "Carried", "generate", "generate_in_parts"]
