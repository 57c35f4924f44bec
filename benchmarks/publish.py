"""Merges files of figures into benchmarks/figures.json, and rewrites from it the chart and the marked tables."""

import argparse
import re
import sys
from functools import reduce
from pathlib import Path

from benchmarks import chart, figures, tables

ROOT = Path(__file__).parents[1]
FIGURES, CHART = ROOT / "benchmarks" / "figures.json", ROOT / "docs" / "matmul.svg"
PAGES = (ROOT / "README.md", ROOT / "docs" / "performance.md")
_MARKED = re.compile(r"(<!-- figures: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rewritten(page: str, known: figures.Figures) -> str:
    return _MARKED.sub(lambda mark: f"{mark[1]}\n{tables.block(known, mark[2])}\n\n{mark[3]}", page)


def publish(files: list[Path]) -> None:
    known = reduce(figures.merged, map(figures.read, files), figures.read(FIGURES))
    figures.require_one_card(known)
    pages = {page: rewritten(page.read_text(encoding="utf-8"), known) for page in PAGES}
    chart.draw(known, CHART)
    figures.write(FIGURES, known)
    for page, text in pages.items():
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="from `python -m benchmarks --json`")
    try:
        publish(parser.parse_args().files)
    except (figures.Mismatch, OSError) as error:
        sys.exit(f"error: {error}")
