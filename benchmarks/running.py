"""Runs rows in other processes: many at once to compile them, then one at a time to measure them."""

import importlib
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import chain, zip_longest
from pathlib import Path
from queue import Empty, SimpleQueue
from types import ModuleType
from typing import Any, Self

import torch

from benchmarks import tables
from benchmarks.contest import Figure, Row
from benchmarks.figures import Result


class Worker:
    """A process that is replaced after a failure, since a fault or a failed capture leaves CUDA unusable."""

    def __init__(self, **environment: str) -> None:
        self._environment = environment
        self._process = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return self._process.submit(function, *args).result()
        except AssertionError:  # A wrong result harms no later row.
            raise
        except Exception:
            self._process.shutdown()
            self._process = self._start()
            raise

    def _start(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_environment, (self._environment,))


def names(suite: str, only: str) -> list[str]:
    return [name for name in _rows(suite) if re.search(only, name)]


def compile_rows(chosen: dict[str, list[str]], jobs: int) -> None:
    """Fills the caches of Triton and inductor. What is tuned meanwhile is thrown away, since the GPU is shared."""
    # The rows of a suite share kernels, so suites take turns and later rows find them compiled.
    turns = zip_longest(*([(suite, name) for name in rows] for suite, rows in chosen.items()))
    waiting: SimpleQueue[tuple[str, str]] = SimpleQueue()
    for row in filter(None, chain.from_iterable(turns)):
        waiting.put(row)

    def work(tunings: str) -> None:
        with Worker(TGC_CACHE_DIR=tunings) as worker:
            while True:
                try:
                    suite, name = waiting.get_nowait()
                except Empty:
                    return
                try:
                    worker.call(_compile, suite, name)
                except Exception as error:
                    print(f"{suite}, {name}: not compiled ahead: {_reason(error)}", file=sys.stderr)

    with tempfile.TemporaryDirectory() as tunings, ThreadPoolExecutor(jobs) as threads:
        list(threads.map(work, [tunings] * jobs))
    for choice in Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).rglob("*.best_config"):
        choice.unlink()


def measure_suite(worker: Worker, suite: str, chosen: list[str]) -> list[Result]:
    print(f"\n## {suite}\n")
    rows, results = _rows(suite), []
    for name in chosen:
        try:
            result = {"name": name, **worker.call(_measure, suite, name)}
        except Exception as error:
            result = {"name": name, "error": _reason(error)}
        cells = _cells(rows[name], result)
        if not results:
            print(tables.heading(cells))
        print(tables.line(cells.values()), flush=True)
        results.append(result)
    if ratios := [result["ratio"] for result in results if "ratio" in result]:
        target = getattr(_module(suite), "MEAN_TARGET", None)
        wanted = f", for a target of {target}" if target else ""
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.3f}{wanted}")
    return results


def _cells(row: Row | Figure, result: Result) -> dict[str, str]:
    if "error" in result:
        return {"Case": row.name, "Failure": result["error"]}
    if isinstance(row, Figure):
        values = ", ".join(f"{key} {value:.4g}" for key, value in result.items() if isinstance(value, float))
        return {"Case": row.name, "Figures": values, "Target": row.target}
    target = "" if row.target is None else f"{row.target}{'' if result['ratio'] >= row.target else ', missed'}"
    return tables.contest_cells(result) | {"Target": target, "Schedule": result["schedule"]}


def _reason(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:500]


def _module(suite: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.suites.{suite}")


def _rows(suite: str) -> dict[str, Row | Figure]:
    return {row.name: row for row in _module(suite).rows()}


def _set_environment(environment: dict[str, str]) -> None:
    os.environ.update(environment)


def _compile(suite: str, name: str) -> None:
    _rows(suite)[name].compile()
    torch.cuda.empty_cache()


def _measure(suite: str, name: str) -> Result:
    torch.cuda.empty_cache()
    return _rows(suite)[name].measure()
