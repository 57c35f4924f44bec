"""The Gluon back end: a planned kernel with products becomes a producer warp and consumer warpgroups, for Hopper.

Note [Roles]
The producer runs the kernel's loops with nothing in them but copies by TMA, into rings of slots in shared memory. Each
consumer runs the kernel itself on its own rows of the program's tile, and takes operands from those rings. To the
source there is still one tile: its start and its end are the program's, so all roles make the same turns of every loop.
Where the consumers take whole tiles in turn instead, one's epilogue runs under another's products.

Every value in registers is a scalar, a vector, or a matrix along the rows, so no value passes between consumers.
"""
