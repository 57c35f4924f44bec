"""What sorting `size` lanes costs, if `kept` of them are wanted. Both are powers of two. See Note [Sorting]."""


def goes_by_rounds(size: int, kept: int) -> bool:
    """Whether to find the places one by one: a round costs about as much as a step of the network."""
    levels = size.bit_length() - 1
    return kept <= levels * (levels + 1) // 2 or size == 1


def passes(size: int, kept: int) -> int:
    """How often it goes over all elements."""
    levels = size.bit_length() - 1
    return kept if goes_by_rounds(size, kept) else levels * (levels + 1) // 2
