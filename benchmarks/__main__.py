"""Runs the suites, and prints a Markdown table for each."""

import argparse
import os
import re
import sys
import tempfile
import time
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch
import triton

from benchmarks import figures, running

SUITES = sorted(path.stem for path in Path(__file__).with_name("suites").glob("[!_]*.py"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the rows whose name matches")
    parser.add_argument("--json", type=Path, metavar="FILE", help="merge the figures into FILE, as each suite ends")
    parser.add_argument("--jobs", type=int, default=0, metavar="N", help="first compile all rows in N processes")
    parser.add_argument("--warm", action="store_true", help="use the usual caches of Triton and tgc, not empty ones")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite named {min(unknown)}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a CUDA GPU")
    try:
        chosen = {suite: rows for suite in options.suites or SUITES if (rows := running.names(suite, options.only))}
    except re.error as error:
        parser.error(f"--only: {error}")
    if not chosen:
        parser.error(f"no row matches {options.only}")
    machine = _machine()
    print(figures.describe([machine]))

    failed = False
    with tempfile.TemporaryDirectory() as caches:
        # Inductor moves Triton's cache, unless the environment names one.
        os.environ |= {"TRITON_CACHE_DIR": triton.knobs.cache.dir, "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor"}
        if not options.warm:
            os.environ |= {"TRITON_CACHE_DIR": f"{caches}/triton", "TGC_CACHE_DIR": f"{caches}/tgc"}
        start = time.perf_counter()
        if options.jobs > 0:
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Or each process would start a pool of its own.
            running.compile_rows(chosen, options.jobs)
            print(f"\nCompiled after {time.perf_counter() - start:.0f} s", flush=True)
        with running.Worker() as worker:
            for suite, names in chosen.items():
                rows = running.measure_suite(worker, suite, names)
                print(f"\nDone after {time.perf_counter() - start:.0f} s", flush=True)
                failed |= any("error" in row for row in rows)
                if options.json:
                    figures.update(options.json, {suite: {"machine": machine, "whole": not options.only, "rows": rows}})
    return failed


def _machine() -> dict[str, str]:
    software = f"torch {torch.__version__.partition('+')[0]}, Triton {triton.__version__}"
    if find_spec("liger_kernel"):
        software += f", Liger {metadata.version('liger-kernel')}"
    return {"card": torch.cuda.get_device_name(), "host": f"{len(os.sched_getaffinity(0))} CPU cores, {software}"}


if __name__ == "__main__":
    try:
        sys.exit(main())
    except figures.Mismatch as error:
        sys.exit(f"error: {error}")
