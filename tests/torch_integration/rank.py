"""One rank of `test_processes.py`. It trains under DDP on its own rows, then tunes at the same moment as the other."""

import json
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import tgc
from tests.torch_integration.pretend import Pretence

kernels = tgc.load(Path(__file__).with_name("programs.tg"))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.bias = (torch.nn.Parameter(torch.ones(4)) for _ in range(2))

    def forward(self, x):
        return kernels.affine(x, self.w, self.bias, scale=1.0)


class Slow(Pretence):
    def measure(self, *args):
        time.sleep(0.5)
        return super().measure(*args)


dist.init_process_group("gloo")
rank, model = dist.get_rank(), torch.nn.parallel.DistributedDataParallel(Model())
for _ in range(2):
    model(torch.full((3, 4), rank + 1.0)).sum().backward()
pretence = Slow(pytest.MonkeyPatch())
pretence.capturing = True
pretence.matmul()
pretence.capturing = False
dist.barrier()
report = {"choice": pretence.matmul()[0], "timed": pretence.timed}
report |= {name: param.grad.tolist() for name, param in model.module.named_parameters()}
Path(sys.argv[1], f"rank{rank}.json").write_text(json.dumps(report))
dist.barrier()
dist.destroy_process_group()
