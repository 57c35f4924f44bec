"""Show what the compiler makes of a function, with no GPU.

For each kernel it lists the strategies and rewrites that apply, and why the
others do not, and whether the call gets plain Triton or Gluon. Then it
compiles the cost model's best configuration of each strategy, and shows its
registers, spills and shared memory, and the lines that are known to be slow.
Sizes that are not given get usual values, which it prints. FUNCTION may be a
call, as for `tgc tune`, and need not be `pub`. The exit status is 1 if a
kernel does not compile.

examples:
  tgc inspect matmul.tg --target sm_90
  tgc inspect matmul.tg --dims M=16,K=8192,N=4096,T=f16
  tgc inspect matmul.tg --emit gluon
  tgc inspect ops softmax_backward
  tgc inspect ops "mm(bf16[64, 4096], bf16[4096, 4096].t())" --emit ptx
"""

import sys
from argparse import ArgumentParser, Namespace

from tgc._errors import UsageError
from tgc.cli.kernels import add_subject, plain_messages
from tgc.cli.report import SOURCE_ERRORS, SUCCESS

_TARGETS = ("sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "gfx90a", "gfx942", "gfx950")


def configure(parser: ArgumentParser) -> None:
    add_subject(parser, "a function's name, or a call of it (default: each)", "sizes, types and scalar parameters")
    targets = f"the GPU to compile for: {', '.join(_TARGETS)} (default: sm_90)"
    parser.add_argument("--target", default="sm_90", choices=_TARGETS, metavar="GPU", help=targets)
    emit = "print this code instead, for the best schedule that has it; `ir` is tgc's own, for every strategy"
    parser.add_argument("--emit", choices=["ir", "triton", "gluon", "ttir", "ptx", "sass"], help=emit)
    parser.add_argument("--strategy", metavar="NAME", help="show only this strategy, such as direct or split")


@plain_messages()
def run(arguments: Namespace) -> int:
    if arguments.emit in ("ptx", "sass") and not arguments.target.startswith("sm_"):
        raise UsageError(f"`{arguments.target}` has no {arguments.emit.upper()}; `--emit ttir` works for each target")
    from tgc.cli import intermediate, options, summary

    subjects, dims = options.subjects_of(arguments.file, arguments.function), options.parse_dims(arguments.dims)
    if arguments.emit == "ir":
        functions = {function.span: function for subject in subjects for function in subject.reached}
        print(intermediate.listing(functions.values(), arguments.strategy))
        return SUCCESS
    if len(subjects) > 1 and not dims.keys() <= {name for subject in subjects for name in subject.names}:
        options.only(subjects)
    failures, status = [], SUCCESS
    for subject in subjects:
        own = {name: values for name, values in dims.items() if name in subject.names or len(subjects) == 1}
        try:
            for point in options.points(subject, arguments.function, own, arguments.target, guess=True):
                for message in summary.show(subject, point, arguments.target, arguments.emit, arguments.strategy):
                    print(f"error: {message}", file=sys.stderr)
                    status = SOURCE_ERRORS
        except UsageError as error:
            failures.append(str(error))
    if failures:
        raise UsageError("\nerror: ".join(failures))
    return status
