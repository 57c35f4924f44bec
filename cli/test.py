"""Test functions on inputs that are derived from their signatures.

It tries awkward and empty sizes, odd strides, tied and large values and every
allowed element type, under several tile sizes and strategies. With no
reference, those are compared with each other, which tests each
#[any_tile_size]. Gradients are compared with the reference's autograd, or else
with finite differences. A failure is shrunk, and printed as a script; the exit
status is then 1. It needs tgc-lang[test].

examples:
  tgc test matmul.tg --against torch:matmul
  tgc test attention.tg
  tgc test norms.tg rms_norm --against refs.py:rms_norm --dims T=f32
  tgc test gather.tg --against refs:gather --inputs refs:INPUTS
"""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from importlib.util import find_spec

from tgc._errors import UsageError
from tgc.cli.kernels import add_subject, plain_messages
from tgc.cli.report import SOURCE_ERRORS, SUCCESS, coloured
from tgc.dsl.checker.errors import listing


def configure(parser: ArgumentParser) -> None:
    add_subject(parser, "the function to test (default: each)", "holds generics and scalar parameters to these")
    parser.add_argument("--against", metavar="MODULE:NAME", help="the reference, a Python function")
    inputs = "a dict from parameters to their values, or to functions that make them, as for tgc.testing.check"
    parser.add_argument("--inputs", metavar="MODULE:NAME", help=inputs)
    parser.add_argument("--tolerance", type=float, help="the relative error allowed (default: by the element types)")
    parser.add_argument("--examples", type=int, metavar="N", help="the most calls to draw (default: 60; on a GPU, 24)")
    parser.add_argument("--seed", type=int, default=0, help="another seed draws other calls (default: 0)")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="where to run (default: the GPU, if there is one)")
    parser.add_argument("--no-gradients", dest="gradients", action="store_false", help="test the results alone")


@plain_messages()
def run(arguments: Namespace) -> int:
    if find_spec("hypothesis") is None:
        raise UsageError("`tgc test` needs hypothesis: pip install 'tgc-lang[test]'")
    if arguments.examples is not None and arguments.examples < 1:
        raise UsageError("`--examples` must be at least 1")
    if arguments.tolerance is not None and not 0 <= arguments.tolerance < math.inf:
        raise UsageError("`--tolerance` must be a finite number, 0 or more")
    from tgc import testing
    from tgc.cli import options
    from tgc.sampling.subject import subjects_in

    subjects, dims = subjects_in(arguments.file, arguments.function), options.parse_dims(arguments.dims)
    against = options.reference_of(arguments.against)
    subjects = [options.only(subjects, arguments.against)] if against else subjects
    inputs = options.imported(arguments.inputs, "--inputs") if arguments.inputs else {}
    if not isinstance(inputs, Mapping):
        raise UsageError(f"`{arguments.inputs}` must be a dict, by the names of parameters")
    known = {name for subject in subjects for name in subject.names}
    if len(subjects) > 1 and (unknown := [name for name in (*dims, *inputs) if name not in known]):
        raise UsageError(f"no function of `{arguments.file}` has {listing(unknown)}")
    settings = {name: getattr(arguments, name) for name in ("tolerance", "examples", "seed", "device", "gradients")}
    passed = failed = 0
    for subject in subjects:
        given = (inputs, options.dims_for(subject, dims))
        own = [{n: v for n, v in each.items() if n in subject.names or len(subjects) == 1} for each in given]
        try:
            report = testing.check(subject.python, against, inputs=own[0], dims=own[1], **settings)
        except AssertionError as failure:
            failed += 1
            print(f"{coloured('FAILED', 'red')} {failure}\n", flush=True)
        except UsageError as reason:
            if len(subjects) == 1:
                raise
            print(f"{coloured('not tested', 'yellow')} {subject.name}: {reason}", flush=True)
        else:
            passed += 1
            print(f"{coloured('ok', 'green')} {subject.name}: {report}", flush=True)
    if not passed and not failed:
        raise UsageError(f"no function of `{arguments.file}` could be tested")
    return SOURCE_ERRORS if failed else SUCCESS
