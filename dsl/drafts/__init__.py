"""Repairs pointer kernels that are half-way from Triton's Python."""

from tgc.grammar import Diagnostic, syntax


def repair(module: syntax.Module) -> tuple[syntax.Module, list[Diagnostic]]:
    return module, []
