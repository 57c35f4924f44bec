"""Figures as Markdown."""

import statistics
from collections.abc import Callable, Iterable
from functools import partial

from benchmarks.figures import OURS, Figures, Result, describe, measured

_PRODUCT, _ATTENTION = "`examples/matmul.tg`", "`ops.attention`"
_HEADLINES = [
    # The work, the suite, how the names of its rows start, and the peer, if the rows' own name for it will not do.
    (f"{_PRODUCT}, aligned shapes", "matmul", "", "cuBLAS"),
    (f"{_PRODUCT}, 48 to 5,200 tokens on the weights of 7B models", "tokens", "", "cuBLAS"),
    (f"{_PRODUCT}, misaligned shapes", "misaligned", "", "cuBLAS"),
    (f"{_ATTENTION}, head sizes 64 to 256", "attention", "2x32", None),
    (f"{_ATTENTION}, lengths 512 to 16,384", "attention_lengths", "", None),
    (f"{_ATTENTION}, causal, forward and backward", "gradients", "causal attention", None),
    ("`ops::flex_attention` under masks", "masks", "4x16", None),
    ("Softmax, RMS norm and layer norm", "rows", ("softmax ", "rms_norm ", "layer_norm "), "the fastest peer"),
]


def block(figures: Figures, name: str) -> str:
    """What stands under the mark `name` in a page: a table of its own, or else the contests of the suites it lists."""
    if name in _BLOCKS:
        return _BLOCKS[name](figures)
    suites = name.split()
    return _table([contest_cells(row) for row in measured(figures, *suites)]) + _failures(figures, *suites)


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading(columns: Iterable[str]) -> str:
    titles = list(columns)
    return f"{line(titles)}\n{line('---' for _ in titles)}"


def contest_cells(row: Result) -> dict[str, str]:
    times = dict(row["microseconds"])
    ours = times.pop(OURS)
    return {
        "Case": row["name"],
        "tgc, µs": f"{ours:.1f}",
        "TFLOP/s": f"{row['flops'] / ours / 1e6:.0f}" if row["flops"] else "",
        "Peers, µs": ", ".join(f"{name} {time:.1f}" for name, time in times.items()),
        "Ratio": f"{row['ratio']:.2f}",
    }


def _table(rows: list[dict[str, str]]) -> str:
    """Leaves out the empty columns."""
    if not rows:
        return "Not measured."
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    return "\n".join([heading(columns), *(line(row[column] for column in columns) for row in rows)])


def _failures(figures: Figures, *suites: str) -> str:
    names = [row["name"] for suite in suites if suite in figures for row in figures[suite]["rows"] if "error" in row]
    return f"\n\nThese rows failed: {'; '.join(names)}." if names else ""


def _machine(figures: Figures) -> str:
    return f"Measured on {describe(suite['machine'] for suite in figures.values())}."


def _headline(figures: Figures) -> str:
    rows = []
    for work, suite, start, peer in _HEADLINES:
        if cases := [row for row in measured(figures, suite) if row["name"].startswith(start)]:
            first_peer = next(name for name in cases[0]["microseconds"] if name != OURS)
            rows.append((work, peer or first_peer, *_summary([row["ratio"] for row in cases])))
    llama = {row["name"]: row for row in measured(figures, "llama")}
    others = [step for step in _works(figures).values() if "peak_gib" in step.get(OURS, {})]
    training = {
        "A training step of a Llama-shaped model": [llama],
        "A step with packed sequences, a long one, or experts": others,
    }
    for work, steps in training.items():
        if ratios := [ratio for step in steps if (ratio := _over_best(step))]:
            rows.append((work, "the fastest of torch, `torch.compile` and Liger", *_summary(ratios)))
    columns = ("Work, in bf16", "Against", "Speed (geometric mean)", "Range")
    table = _table([dict(zip(columns, row, strict=True)) for row in rows])
    failures = _failures(figures, *dict.fromkeys(suite for _, suite, _, _ in _HEADLINES), "llama", "models")
    return f"{table}{failures}\n\n{_machine(figures)}"


def _summary(ratios: list[float]) -> tuple[str, str]:
    spread = f"{min(ratios):.2f} to {max(ratios):.2f} over {len(ratios)} cases" if len(ratios) > 1 else ""
    return f"{statistics.geometric_mean(ratios):.2f}x", spread


def _llama(figures: Figures) -> str:
    rows = measured(figures, "llama")
    eager = next((row for row in rows if row["name"] == "eager"), None)
    cells = [
        {
            "Contender": row["name"],
            "Step, ms": f"{row['milliseconds']:.1f}",
            "Speed over eager": f"{eager['milliseconds'] / row['milliseconds']:.2f}" if eager else "",
            "Peak, GiB": f"{row['peak_gib']:.2f}",
            "Largest gap to eager's loss": f"{row['loss_gap']:.2f}" if "loss_gap" in row else "",
        }
        for row in rows
    ]
    return _table(cells) + _failures(figures, "llama")


def _models(figures: Figures) -> str:
    cells = []
    for work, rows in _works(figures).items():
        if ratio := _over_best(rows):
            peers = ", ".join(f"{name} {_cost(row)}" for name, row in rows.items() if name != OURS)
            cells.append({"Work": work, "tgc, ms": _cost(rows[OURS]), "Peers, ms": peers, "Ratio": f"{ratio:.2f}"})
    return _table(cells) + _failures(figures, "models")


def _works(figures: Figures) -> dict[str, dict[str, Result]]:
    """The rows of `models` by work and contender. Each is named `WORK: CONTENDER`."""
    works: dict[str, dict[str, Result]] = {}
    for row in measured(figures, "models"):
        work, _, name = row["name"].rpartition(": ")
        works.setdefault(work, {})[name] = row
    return works


def _over_best(rows: dict[str, Result]) -> float | None:
    """Our speed over the fastest peer's, if both were measured."""
    peers = [row["milliseconds"] for name, row in rows.items() if name != OURS]
    return min(peers) / rows[OURS]["milliseconds"] if peers and OURS in rows else None


def _cost(row: Result) -> str:
    memory = f" ({row['peak_gib']:.1f} GiB)" if "peak_gib" in row else ""
    return f"{row['milliseconds']:.1f}{memory}"


def _beside_torch(suites: tuple[str, ...], figures: Figures) -> str:
    cells = [
        {"Figure": row["name"]} | {who: _rounded(row[who]) if who in row else "" for who in (OURS, "torch")}
        for row in measured(figures, *suites)
    ]
    return _table(cells) + _failures(figures, *suites)


def _rounded(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


_BLOCKS: dict[str, Callable[[Figures], str]] = {
    "machine": _machine,
    "headline": _headline,
    "llama": _llama,
    "models": _models,
    "overheads": partial(_beside_torch, ("overheads",)),
    "derived_memory layers_memory": partial(_beside_torch, ("derived_memory", "layers_memory")),
}
