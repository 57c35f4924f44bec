"""The cost model of tile kernels and pointer kernels alike."""
