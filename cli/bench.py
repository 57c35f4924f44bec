"""Time a function over a range of sizes.

Each row has the time, the TFLOP/s and GB/s that the compiler counts, their
share of this machine's measured roofline, and the schedule that the tuner
chose. Below the table is what is known to be slow in those schedules. A
reference is checked to agree, and timed in turns with the function.
Element types default to bf16 where that is allowed. FUNCTION may be a call,
as for `tgc tune`. Plots need tgc-lang[plot].

examples:
  tgc bench matmul.tg --dims M=4096,K=4096,N=256..8192 --against torch:matmul
  tgc bench ops softmax --dims B=4096,N=1024..65536,T=f16,f32 --plot out.png
  tgc bench ops "mm(bf16[M, 4096], bf16[4096, 4096].t())" --dims M=1..512
"""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from tgc._errors import UsageError
from tgc.cli.kernels import add_subject, plain_messages
from tgc.cli.report import SOURCE_ERRORS, SUCCESS

_PICTURES = ("png", "svg", "pdf")


def configure(parser: ArgumentParser) -> None:
    function = "a function's name, or a call of it (default: the only one)"
    add_subject(parser, function, "sizes, types and scalar parameters")
    parser.add_argument("--against", metavar="MODULE:NAME", help="a Python function to time beside it")
    parser.add_argument("--format", choices=["table", "json"], default="table", help="json is one object a line")
    parser.add_argument("--plot", metavar="PICTURE", help="also draw a chart, to a .png, .svg or .pdf file")


@plain_messages()
def run(arguments: Namespace) -> int:
    if (plot := arguments.plot) is not None:
        if plot.rpartition(".")[2].lower() not in _PICTURES:
            raise UsageError(f"`--plot {plot}` must name a .png, .svg or .pdf file")
        if not os.path.isdir(folder := os.path.dirname(plot) or "."):
            raise UsageError(f"cannot write `{plot}`: there is no folder `{folder}`")
        if find_spec("matplotlib") is None:
            raise UsageError("`--plot` needs matplotlib: pip install 'tgc-lang[plot]'")
    import torch

    from tgc.cli import charts, options
    from tgc.measuring import benchmark
    from tgc.sampling.calls import format_values

    subject = options.only(options.subjects_of(arguments.file, arguments.function), arguments.against)
    dims, against = options.parse_dims(arguments.dims), options.reference_of(arguments.against)
    points = options.points(subject, arguments.function, dims, benchmark.COUNTED_ON, guess=False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        print("warning: with no GPU, kernels are interpreted: these times say nothing about a GPU", file=sys.stderr)
    rows = []
    for point in points:
        try:
            row = benchmark.measure(subject, point.values, point.arguments, against, device)
        except torch.OutOfMemoryError:
            print(
                f"warning: skipped {format_values(point.values)}, for which the GPU has too little memory",
                file=sys.stderr,
            )
            continue
        if row.difference:
            print(f"error: with {format_values(point.values)}, {row.difference}", file=sys.stderr)
        if arguments.format == "json":
            print(json.dumps(row.as_json()), flush=True)
        rows.append(row)
    if not rows:
        raise UsageError("no call could be timed")
    if arguments.format == "table":
        print(charts.as_table(rows, arguments.against))
        for each in {(each.place, each.help): each for row in rows for each in row.advice}.values():
            print(f"\n{each}")
    if arguments.plot:
        charts.draw(rows, arguments.against, arguments.plot)
        print(f"wrote {arguments.plot}", file=sys.stderr)
    return SOURCE_ERRORS if any(row.difference for row in rows) else SUCCESS
