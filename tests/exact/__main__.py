"""Runs every tuner candidate of a few dozen kernels on a GPU, at real sizes, on inputs whose results are exact."""

import argparse
import multiprocessing
import os
import re
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch
import triton

from tests.exact.cases import CASES, run_case


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.exact", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases whose name matches")
    parser.add_argument("--size", type=int, default=4096, help="a multiple of 512")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="how many processes run them")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA GPU")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    names, total, start = [name for name in CASES if re.search(options.only, name)], Counter(), time.monotonic()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, (counts, failures) in zip(names, pool.map(run_case, names, [options.size] * len(names)), strict=True):
            print(
                f"{name}: {counts['candidates']} candidates, {len(failures)} wrong", *failures, sep="\n  ", flush=True
            )
            total += counts + Counter(failures=len(failures))
    seconds = time.monotonic() - start
    print(f"{total['candidates']} candidates of {len(names)} cases run in {seconds:.0f} s: {total['failures']} wrong")
    return int(total["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
