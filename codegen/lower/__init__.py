"""Lowering: flat device code becomes the text of a Triton function.

The work is layered. `elementwise` and `control` know no axes beyond lining them up, and serve pointer kernels too;
`axes`, `accesses`, `tiles` and `loops` each add a group of nodes, and `kernel` puts a `par for` together.
"""
