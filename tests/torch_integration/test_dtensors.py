"""Calls on DTensors, in ranks that share this machine's CPU."""

import os
import subprocess
import sys
from pathlib import Path


def test_two_ranks(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.torch_integration.mesh", str(tmp_path / "store"), "2"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
