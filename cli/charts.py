"""The rows of `tgc bench`, as a table or a picture."""

import io
import math
from collections.abc import Sequence
from typing import Any

import torch

from tgc.cli.files import write_file
from tgc.cli.report import coloured, table
from tgc.measuring.benchmark import Row
from tgc.sampling.calls import format_values, with_values
from tgc.sampling.signature import format_value

_INEXACT = "* The counts include blocks' padding, or parts of loops and branches that may be skipped."


def as_table(rows: Sequence[Row], against: str | None) -> str:
    varying = _varying(rows)
    heading = [*varying, "time", "TFLOP/s", "GB/s", "roofline", *([against, "speed-up"] if against else []), "schedule"]
    lines = [heading]
    for row in rows:
        mark = "" if row.exact else "*"
        cells = [*(format_value(row.dims.get(name)) for name in varying), _time(row.microseconds)]
        cells += [_figure(row.tflops) + mark if row.flops else "-", _figure(row.gbps) + mark if row.bytes else "-"]
        cells.append("-" if row.roofline is None else f"{row.roofline:.0%} {row.bound}")
        if row.against_microseconds is not None:
            ratio = f"{_figure(row.against_microseconds / max(row.microseconds, 1e-3))}x"
            cells += [_time(row.against_microseconds), "differs" if row.difference else ratio]
        lines.append([*cells, "; ".join(schedule["summary"] for schedule in row.schedules) or "no tg kernel"])
    peaks = dict.fromkeys(f"{_figure(row.peak_tflops)} TFLOP/s{_types(row)}" for row in rows if row.peak_tflops)
    notes = [f"Measured peaks: {', '.join([*peaks, f'{_figure(rows[0].peak_gbps)} GB/s'])}."]
    if not all(row.exact for row in rows):
        notes.append(_INEXACT)
    return "\n".join([coloured(_title(rows), "bold"), "", table(lines, left=[len(heading) - 1]), "", *notes])


def draw(rows: Sequence[Row], against: str | None, path: str) -> None:
    """The rate over the size that has most values, with a line for each combination of the other values."""
    from matplotlib.figure import Figure

    sizes = [name for name in _varying(rows) if all(_number(row.dims.get(name)) is not None for row in rows)]
    along = max(sizes, key=lambda name: len({row.dims[name] for row in rows}), default=None)
    others = [name for name in _varying(rows) if name != along]
    unit = "TFLOP/s" if all(row.flops for row in rows) else "GB/s" if all(row.bytes for row in rows) else "calls/s"
    series: dict[str, list[Row]] = {}
    for row in rows:
        series.setdefault(format_values({name: row.dims.get(name) for name in others}) if along else "", []).append(row)
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for label, own in series.items():
        xs: list[Any] = [
            _number(r.dims[along]) if along else format_values({n: r.dims.get(n) for n in others}) for r in own
        ]
        work = [{"TFLOP/s": r.flops / 1e6, "GB/s": r.bytes / 1e3, "calls/s": 1e6}[unit] for r in own]
        curves = {"tgc": ("o-", [row.microseconds for row in own])}
        if against:
            curves[against] = ("s--", [row.against_microseconds or math.nan for row in own])
        if own[0].device != "cpu":
            curves["roofline"] = ("_:", [row.microseconds * (row.roofline or math.nan) for row in own])
        for name, (style, times) in curves.items():
            rates = [amount / max(time, 1e-3) for amount, time in zip(work, times, strict=True)]
            axes.plot(xs, rates, style if along else style[0], label=f"{name} {label}".strip())
    if along and min(_number(row.dims[along]) or 0 for row in rows) > 0:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.10g}")
    axes.set(title=_title(rows), xlabel=along or "", ylabel=unit, ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(picture := io.BytesIO(), format=path.rpartition(".")[2].lower(), dpi=150)
    write_file(path, picture.getvalue())


def _varying(rows: Sequence[Row]) -> list[str]:
    return [name for name in rows[0].dims if any(row.dims.get(name) != rows[0].dims[name] for row in rows)]


def _title(rows: Sequence[Row]) -> str:
    same = {name: value for name, value in rows[0].dims.items() if name not in _varying(rows)}
    return with_values(f"{rows[0].function} on {rows[0].device}", same)


def _types(row: Row) -> str:
    types = {name: value for name, value in row.dims.items() if isinstance(value, torch.dtype)}
    return f" ({format_values(types)})" if types else ""


def _number(value: Any) -> float | None:
    return math.prod(value) if isinstance(value, tuple) else value if type(value) in (int, float) else None


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _time(microseconds: float) -> str:
    return f"{microseconds:.1f} us" if microseconds < 1e4 else f"{microseconds / 1e3:.1f} ms"
