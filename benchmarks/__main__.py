"""Runs the suites, and prints a Markdown table for each."""

import argparse
import importlib
import json
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import triton

from benchmarks import contest

SUITES = sorted(path.stem for path in Path(__file__).with_name("suites").glob("[!_]*.py"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the rows whose name matches")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to FILE")
    parser.add_argument("--warm", action="store_true", help="use the usual caches of Triton and tgc, not empty ones")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite named {min(unknown)}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a CUDA GPU")
    machine = f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}"
    print(machine)
    figures: dict[str, Any] = {"machine": machine}
    with tempfile.TemporaryDirectory() as caches:
        if not options.warm:
            os.environ |= {"TRITON_CACHE_DIR": f"{caches}/triton", "TGC_CACHE_DIR": f"{caches}/tgc"}
        for name in options.suites or SUITES:
            print(f"\n## {name}\n")
            suite = importlib.import_module(f"benchmarks.suites.{name}")
            figures[name] = _table(suite.rows, options.only) if hasattr(suite, "rows") else suite.report()
            if options.json:
                options.json.write_text(json.dumps(figures, indent=1))
    return any("error" in row for name in options.suites or SUITES for row in figures[name])


def _table(rows: contest.Suite, only: str) -> list[dict[str, Any]]:
    print("| Case | tgc, µs | TFLOP/s | Peers, µs | Ratio | Target | First call, s |\n|---|---|---|---|---|---|---|")
    results = []
    for row in (row for row in rows() if re.search(only, row.name)):
        try:
            result = contest.run(row)
        except Exception as error:  # One wrong result must not cost the other rows their run.
            result = {"name": row.name, "error": f"{type(error).__name__}: {error}"}
        results.append(result)
        print(_line(result), flush=True)
        torch.cuda.empty_cache()
    if ratios := [result["ratio"] for result in results if "ratio" in result]:
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.3f}")
    return results


def _line(result: dict[str, Any]) -> str:
    if "error" in result:
        return f"| {result['name']} | failed: {result['error']} |"
    times = dict(result["microseconds"])
    ours, target = times.pop(contest.OURS), result["target"]
    rate = f"{result['flops'] / ours / 1e6:.0f}" if result["flops"] else ""
    peers = ", ".join(f"{name} {time:.1f}" for name, time in times.items())
    verdict = "" if target is None else f"{target}{'' if result['ratio'] >= target else ', missed'}"
    cells = (
        result["name"],
        f"{ours:.1f}",
        rate,
        peers,
        f"{result['ratio']:.2f}",
        verdict,
        f"{result['first_call']:.1f}",
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(main())
