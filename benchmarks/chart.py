"""The chart of the README and docs/performance.md."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.figures import Figures, measured


def draw(figures: Figures, target: Path) -> None:
    rows = measured(figures, "matmul", "misaligned")
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tgc", "font.size": 9})
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for shift, name, label, colour in (
        (-0.2, "tgc", "matmul.tg", "#d9480f"),
        (0.2, "torch", "torch.matmul", "#868e96"),
    ):
        rates = [row["flops"] / row["microseconds"][name] / 1e6 for row in rows]
        bars = axes.barh([at + shift for at in range(len(rows))], rates, 0.4, label=label, color=colour)
        if name == "tgc":
            axes.bar_label(bars, [f"{row['ratio']:.2f}x" for row in rows], padding=3)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set(xlabel="TFLOP/s, bf16", ylabel="M x N x K", title=figures["matmul"]["machine"]["card"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", bbox_to_anchor=(1, 0.3), frameon=False)
    figure.savefig(target, metadata={"Date": None})
