"""Bounds on what checking may build, so that its cost stays linear in the source. All are well above real use."""

CONSTANT_NODES = 1000
"""The operations in one constant, with the constants that it names written out."""
TYPE_PARTS = 256
"""The tuples, options and values in one type."""
ITEM_DEPTH = 32
"""How many constants, aliases and imports may wait for each other."""
TILE_SIZE = 1 << 16
PASSES = 5
"""How often a function is checked in search of the types of its integer variables."""
