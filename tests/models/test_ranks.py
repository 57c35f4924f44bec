"""DDP and FSDP2, with two ranks on gloo."""

import torch

from tests.models import ranks


def test_ddp_and_fsdp(tmp_path):
    torch.multiprocessing.start_processes(ranks.run, (str(tmp_path),), nprocs=2, start_method="spawn")
