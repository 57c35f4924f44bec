"""From a source to the typed IR: parsing, type checking, flattening and the safety checks. It does no I/O."""

from tgc.dsl.pipeline import Checked, Mention, check

__all__ = ["Checked", "Mention", "check"]
