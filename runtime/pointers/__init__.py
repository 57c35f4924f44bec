"""The launch site of a pointer kernel: its search space, its launch checks, its index width and its cost."""
