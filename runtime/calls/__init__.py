"""The host side of a call: checking arguments, and what generated host code does with tensors."""
