"""Bounds on a source file, far above real use. Past them the parser refuses, so later passes need no guard."""

MAX_CHARACTERS = 2_000_000

# Levels of the syntax tree. Each operator of a chain such as `a + b + c` is a level, and so is each `else if`.
MAX_DEPTH = 128

# Syntax errors reported for one file.
MAX_ERRORS = 50
