"""The Gluon back end: a planned kernel with products becomes a producer warp and consumer warpgroups, for Hopper.

Note [Roles]
The producer runs the kernel's loops with nothing in them but copies by TMA, into rings of slots in shared memory. Each
consumer runs the kernel itself on its own rows of the program's tile, and takes operands from those rings. To the
source there is still one tile: its start and its end are the program's, so all roles make the same turns of every loop.
Where the consumers take whole tiles in turn instead, one's epilogue runs under another's products.

Every value in registers is a scalar, a vector, or a matrix along the rows. So no value passes between consumers, but
for one kind of product.

Note [Across the rows]
A product that contracts the rows, as the gradient of the queries does in a kernel that owns keys, needs the rows of
both consumers. Each puts its part of the computed operand in shared memory, they meet, and each makes one 64 x 64
square of the result, which TMA adds to the tensor. Separate products would double the traffic of that sum, which is its
limit. The exchange has two slots and no release: a consumer that has met the other in one turn knows that the other has
finished its product of the turn before.
"""
