"""What a child process of the long run does with one program."""

import faulthandler
import gc
import re
import traceback
from collections import Counter
from random import Random

from tests.fuzz.positions import draw_kernel, shrink_kernel
from tests.fuzz.programs import draw_program
from tests.fuzz.shrinking import shrink
from tests.validation import validate_every_pass

_HANG_SECONDS = 120


def trial(seed, options):
    """Counts of what was tested, and the report of a failure or else no text."""
    if not options.gradients:  # There it would double the time.
        validate_every_pass()
    import torch  # The parent process needs none of it.

    from tests.fuzz import harness, indexing, mixes, products
    from tests.fuzz.gradients import harness as gradients

    device = options.ptx or ("cuda" if torch.cuda.is_available() else "sm_90" if options.indexing else "cpu")
    compiles = device == "cpu" and options.compile_every and seed % options.compile_every == 0
    program = draw(seed, options)

    def attempt():
        faulthandler.dump_traceback_later(_HANG_SECONDS * (10 if options.exact else 1), exit=True)
        try:
            if options.exact:
                torch.manual_seed(seed)
                return products.check(program)
            if options.indexing:
                return indexing.check(program, device)
            check = (gradients if options.gradients else mixes if options.softmax else harness).check
            return check(program, Random(seed), device, "sm_90" if compiles else None)
        except Exception as error:
            return error
        finally:
            faulthandler.cancel_dump_traceback_later()

    result = attempt()
    gc.freeze()  # Compiled modules stay for good, and searching them for garbage would take most of the time.
    if isinstance(result, Counter):
        return result | Counter({f"programs on {device}": result["programs"]}), ""
    if options.shrink and not (options.exact or options.softmax or options.gradients):
        (shrink_kernel if options.indexing else shrink)(program, lambda: _kind(attempt()) == _kind(result))
        result = attempt()
    complaint = "".join(traceback.format_exception(result, limit=-2))[-3000:]
    facts = program.facts() if hasattr(program, "facts") else _facts(program)
    return Counter(failures=1), f"{program}{facts}\n{complaint}"


def draw(seed, options):
    if options.gradients:
        from tests.fuzz.gradients.programs import Program

        return Program(Random(seed))
    if options.exact:
        from tests.fuzz.products import Products

        return Products(Random(seed))
    if options.softmax:
        from tests.fuzz.mixes import Mixes

        return Mixes(Random(seed))
    return (draw_kernel if options.indexing else draw_program)(Random(seed))


def _facts(program):
    sizes = [f"{dim.name} = {dim.size}" for dim in program.dims] + [f"{v} = {x}" for v, x, _ in program.scalars]
    sizes += [f"T = {program.generic[0].prim}"] if program.generic else []
    return ", ".join(sizes)


def _kind(result):
    return type(result), re.sub(r"[\d\W]", "", str(result))[:11]
