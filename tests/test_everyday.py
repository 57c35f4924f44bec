"""Each kernel of the benchmark's everyday kinds agrees with torch."""

import pytest
import torch

from benchmarks.everyday import KINDS

FUNCTIONS = {kind.function: kind for kind in KINDS.values()}


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_kernel_agrees_with_torch(device, name):
    kind = FUNCTIONS[name]
    with torch.device(device):
        args, reference = kind.make(*kind.tiny)
    kind.check(args, reference)
