"""DDP and FSDP2, with two ranks on gloo."""

import torch

from tests.models import ranks


def test_ddp_and_fsdp(tmp_path):
    # A fork spares each rank its imports, but autograd's threads for a GPU do not survive one.
    method = "spawn" if torch.cuda.is_available() else "fork"
    torch.multiprocessing.start_processes(ranks.run, (str(tmp_path),), nprocs=2, start_method=method)
