"""Tune calls on this machine's GPU, and add the results to a tuning file.

A call is written as in Python. A tensor is its element type and shape, and
.t() swaps its last two dimensions. Floats are random, and integers are 0.
true, false and none may be in lower case.
Pin the file with TGC_TUNING_FILE or tgc.pin.

examples:
  tgc tune matmul.tg "matmul(bf16[4096, 4096], bf16[4096, 4096])"
  tgc tune ops "mm(bf16[M, 4096], bf16[14336, 4096].t())" --dims M=1..512
  tgc tune ops "rms_norm(bf16[M, 2048], bf16[2048])" --dims M=64,4096 --backward
"""

import sys
from argparse import ArgumentParser, Namespace

import tgc
from tgc._errors import UsageError
from tgc.cli.report import SUCCESS


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the .tg file, or `ops` for the library")
    parser.add_argument("calls", metavar="CALL", nargs="+", help="a call of one of its functions")
    sizes = "the values of a name in the calls: a list, or LOW..HIGH for both ends and the powers of two between"
    parser.add_argument("--dims", action="append", default=[], metavar="NAME=VALUES", help=sizes)
    parser.add_argument("--backward", action="store_true", help="also tune each call's backward pass")
    output = "the tuning file (default: tuning.json)"
    parser.add_argument("-o", "--output", default="tuning.json", metavar="OUTPUT", help=output)


def run(arguments: Namespace) -> int:
    from tgc.cli import options, samples
    from tgc.sampling.subject import module_of

    module = module_of(arguments.file)
    dims = options.parse_dims(arguments.dims)
    calls = [call for text in arguments.calls for call in samples.parse(text, dims, module)]
    # Meta tensors find each mistake in the calls before any time goes into tuning.
    for call in calls:
        call.run("meta", arguments.backward)
    device = samples.gpu()
    try:
        with tgc.tune(arguments.output):
            for call in calls:
                print(f"tuning {call.text}", file=sys.stderr)
                call.run(device, arguments.backward)
    except ValueError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(f"cannot write `{arguments.output}`: {error.strerror or error}") from None
    print(f"wrote {arguments.output}", file=sys.stderr)
    return SUCCESS
