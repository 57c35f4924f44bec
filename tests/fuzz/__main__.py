"""The long run of random programs: `python -m tests.fuzz --programs 5000`. It uses a GPU if there is one.

Program number n is the same in every run, so `--seed n --programs 1` repeats a failure. Programs run in child
processes, since a compiler may crash or hang, and a bad access spoils a process's GPU context.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.fuzz.trial import draw, trial

_PROGRAMS_PER_PROCESS = 1000


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many to run")
    parser.add_argument("--seed", type=int, default=0, help="the number of the first")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run them")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this time")
    parser.add_argument(
        "--compile-every", type=int, default=10, metavar="N", help="without a GPU, compile every Nth for sm_90"
    )
    parser.add_argument(
        "--ptx",
        nargs="?",
        const="sm_90",
        choices=["sm_89", "sm_90"],
        help="evaluate each program's PTX on the CPU; sm_89 has no `wgmma`, so more products run",
    )
    parser.add_argument(
        "--indexing", action="store_true", help="draw index expressions on large tiles; without a GPU, implies --ptx"
    )
    parser.add_argument(
        "--exact", action="store_true", help="draw large products with exact results, and run every tuner candidate"
    )
    parser.add_argument("--softmax", action="store_true", help="draw programs around a `Softmax`")
    parser.add_argument(
        "--gradients", action="store_true", help="draw functions under `#[derive(Backward)]`, and check their gradients"
    )
    parser.add_argument("--shrink", action="store_true", help="cut each failing program down")
    options = parser.parse_args()
    if options.gradients and (options.ptx or options.indexing or options.exact or options.softmax):
        parser.error("--gradients does not combine with --ptx, --indexing, --exact or --softmax")
    start, seeds = time.monotonic(), iter(range(options.seed, options.seed + options.programs))
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as threads:
        os.environ.update(TGC_CACHE_DIR=cache, TRITON_CACHE_DIR=cache, OMP_NUM_THREADS="1")
        jobs = [threads.submit(_job, seeds, start + options.seconds, options) for _ in range(options.jobs)]
        counts = sum((job.result() for job in jobs), Counter())
    passed, failed, unsupported = (counts.pop(name, 0) for name in ("programs", "failures", "unsupported"))
    print(", ".join(f"{name}: {count}" for name, count in sorted(counts.items())))
    verdicts = f"{passed} passed, {failed} failed" + f", {unsupported} with unsupported PTX" * bool(unsupported)
    print(f"{passed + failed + unsupported} programs run in {time.monotonic() - start:.0f} s: {verdicts}")
    return int(failed > 0)


def _job(seeds, deadline, options):
    counts, process = Counter(), None
    for done, seed in enumerate(seeds, 1):
        if time.monotonic() > deadline:
            break
        process = process or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            found, failure = process.submit(trial, seed, options).result()
        except BrokenProcessPool:
            found, failure = Counter(failures=1), f"{draw(seed, options)}\nBrokenProcessPool: a crash or a hang"
        counts += found
        if failure:
            print(f"--- program {seed} failed\n{failure}\n", flush=True)
        if re.search("BrokenProcessPool|CUDA", failure) or done % _PROGRAMS_PER_PROCESS == 0:
            process = process.shutdown()
    if process:
        process.shutdown()
    return counts


if __name__ == "__main__":
    sys.exit(main())
