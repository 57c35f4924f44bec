"""The published figures are those of benchmarks/figures.json, and files of figures merge without loss."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import figures, publish, tables

KNOWN = figures.read(publish.FIGURES)


def suite(card="H100", whole=True, **ratios):
    rows = [{"name": name, "ratio": ratio} for name, ratio in ratios.items()]
    return {"machine": {"card": card, "host": "16 CPU cores"}, "whole": whole, "rows": rows}


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_the_pages_state_the_committed_figures(page):
    text = page.read_text(encoding="utf-8")
    assert publish.rewritten(text, KNOWN) == text, "run `python -m benchmarks.publish`"
    assert KNOWN["matmul"]["machine"]["card"] in text


def test_every_suite_has_a_table():
    marks = re.findall(r"<!-- figures: (.*) -->", publish.PAGES[1].read_text(encoding="utf-8"))
    suites = {path.stem for path in (publish.ROOT / "benchmarks" / "suites").glob("[!_]*.py")}
    assert set(KNOWN) <= suites == set(" ".join(marks).split()) - {"machine"}


def test_the_chart_states_the_committed_figures():
    labels = re.findall(r">(\d+\.\d\dx)<", publish.CHART.read_text(encoding="utf-8"))
    assert labels == [f"{row['ratio']:.2f}x" for row in figures.measured(KNOWN, "matmul", "misaligned")]


def test_a_whole_suite_replaces_and_a_part_joins():
    old = {"s": suite(a=1, b=2), "t": suite(c=3)}
    assert figures.merged(old, {"s": suite("H200", b=4)}) == old | {"s": suite("H200", b=4)}
    assert figures.merged(old, {"s": suite(whole=False, b=4, d=5)}) == old | {"s": suite(a=1, b=4, d=5)}
    with pytest.raises(figures.Mismatch, match="run all of it"):
        figures.merged(old, {"s": suite("H200", whole=False, b=4)})


def test_writers_of_one_file_lose_nothing(tmp_path):
    path, names = tmp_path / "figures.json", list("abcdefgh")
    with ThreadPoolExecutor(len(names)) as writers:
        list(writers.map(lambda name: figures.update(path, {"s": suite(whole=False, **{name: 1})}), names))
    assert sorted(row["name"] for row in figures.read(path)["s"]["rows"]) == names


def test_figures_of_different_cards_are_not_published(tmp_path):
    figures.write(tmp_path / "other.json", {"sums": suite("another card", a=1)})
    with pytest.raises(figures.Mismatch, match="another card for sums"):
        publish.publish([tmp_path / "other.json"])
    assert figures.read(publish.FIGURES) == KNOWN


def test_a_failed_row_is_named():
    failed = KNOWN | {"matmul": suite() | {"rows": [{"name": "1x2x3", "error": "AssertionError"}]}}
    for block in ("matmul", "headline"):
        assert "These rows failed: 1x2x3." in tables.block(failed, block)
