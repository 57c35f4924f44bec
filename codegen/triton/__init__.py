"""The Triton back end: it prints a planned kernel. Pointer kernels share its element-wise part."""
