"""What `tgc inspect` prints about one call."""

import math
from collections.abc import Iterator
from textwrap import indent

from triton import JITFunction

from tgc._errors import UsageError
from tgc.cli.options import Point
from tgc.cli.report import coloured, table
from tgc.dsl.checker.errors import listing
from tgc.measuring.back_ends import has_roles
from tgc.measuring.compiling import CompileFailure
from tgc.measuring.inspection import Plan, Site, sites
from tgc.measuring.schedules import describe, resources
from tgc.measuring.slowness import advice
from tgc.runtime.compat import sass
from tgc.sampling.calls import with_values
from tgc.sampling.subject import Subject

_COMMENTS = {"triton": "#", "gluon": "#", "ttir": "//", "ptx": "//", "sass": "//"}
_HEADING = ("kernel", "programs", "registers", "spilled", "shared", "model", "schedule")
_USELESS = "is legal, but the cost model has no configuration of it for these sizes"


def show(subject: Subject, point: Point, target: str, emit: str | None, strategy: str | None) -> list[str]:
    """Returns a message for each kernel that does not compile."""
    found = sites(subject, point.arguments, target)
    title = with_values(f"{subject.name} for {target}", point.values)
    usable = [plan for site in found for plan in site.plans if plan.config is not None]
    names = list(dict.fromkeys(plan.strategy for plan in usable))
    if strategy and strategy not in names:
        raise UsageError(f"{title} has no `{strategy}` schedule" + (f"; it has {listing(names)}" if names else ""))
    if emit and any(plan.strategy == strategy and not _has_code(plan, emit) for plan in usable):
        own = "triton" if emit == "gluon" else "gluon"
        raise UsageError(f"the `{strategy}` schedule has no `{emit}`; `--emit {own}` shows its source")
    print(f"{_COMMENTS[emit]} {title}" if emit else coloured(title, "bold"))
    if not found:
        print(f"{_COMMENTS[emit] if emit else ' '} it launches no kernel")
    errors: list[str] = []
    for site in found:
        plans = [plan for plan in site.plans if strategy in (None, plan.strategy)]
        for block in _code(site, plans, emit, errors) if emit else _overview(site, plans, errors):
            print(f"\n{block}", flush=True)
        if not emit and site.search and plans and plans[0].config is not None:
            for each in advice(subject, site.search, plans[0].config):
                print(f"\n{indent(str(each), '  ')}")
    print()
    return list(dict.fromkeys(errors))


def _code(site: Site, plans: list[Plan], emit: str, errors: list[str]) -> Iterator[str]:
    """That of the best plan which has such code."""
    able = [plan for plan in plans if plan.config is not None and _has_code(plan, emit)]
    if not able and emit == "gluon" and site.search:
        yield f"# {site.name} has no Gluon for this call. Its back end is {site.back_end()}"
    for plan in able[:1]:
        assert site.search is not None
        for launch in site.launches(plan):
            if emit in ("triton", "gluon"):
                code = "\n\n".join(f"@{emit}.jit\n{function.src}" for function in _with_roles(launch.kernel))
            elif isinstance(kernel := site.compiled(launch), CompileFailure):
                errors.append(f"{site.name} {kernel.reason}")
                continue
            else:
                code = sass.disassemble(kernel.kernel) if emit == "sass" else kernel.asm[emit]
            yield f"{_COMMENTS[emit]} {site.name}: {describe(site.search, plan.config)}\n{code.rstrip()}"


def _has_code(plan: Plan, emit: str) -> bool:
    return emit not in (("triton", "ttir") if has_roles(plan.config) else ("gluon",))


def _with_roles(kernel: JITFunction) -> list[JITFunction]:
    """A Gluon kernel only starts its producer and consumers, which are functions of their own."""
    named = map(kernel.fn.__globals__.get, kernel.fn.__code__.co_names if kernel.is_gluon() else ())
    return [*(each for each in named if isinstance(each, JITFunction)), kernel]


def _overview(site: Site, plans: list[Plan], errors: list[str]) -> Iterator[str]:
    lines = [coloured(site.name, "bold") + ("" if site.search else ": this call does not launch it")]
    if site.notes:
        lines.append(f"  {coloured('yes', 'green')}  direct      the loop as it is written")
    for note in sorted(site.notes, key=lambda note: not note.applied):
        verdict = coloured("yes", "green") if note.applied else coloured("no ", "dim")
        where = f"{note.file}:{note.line}" if note.file else f"line {note.line}"
        lines.append(f"  {verdict}  {note.rewrite:<10}  {note.text}" + (f" ({where})" if note.line else ""))
    if not site.notes:
        lines.append("  a pointer kernel is not rewritten: it runs as written, in one of its configurations")
    elif site.search:
        lines.append(f"  back end: {site.back_end()}")
    yield "\n".join(lines)
    rows, remarks = [], [f"  `{plan.strategy}` {_USELESS}" for plan in plans if plan.config is None]
    for plan in plans:
        if site.search is None or plan.config is None:
            continue
        about = [f"{plan.estimate:.1f} us", describe(site.search, plan.config)]
        for launch in site.launches(plan):
            name, programs = launch.kernel.__name__.lstrip("_"), math.prod(launch.grid)
            if isinstance(kernel := site.compiled(launch), CompileFailure):
                needs = ["-"] * 3
                if kernel.is_error:
                    errors.append(f"{site.name} {kernel.reason}")
                else:
                    remarks.append(f"  `{name}` {kernel.reason}")
            else:
                registers, spilled, shared = resources(kernel)
                needs = [f"{registers or '?'}", "?" if spilled is None else f"{spilled} B", f"{shared / 1024:.1f} KiB"]
                if shared > site.search.device.shared_memory:
                    remarks.append(f"  `{name}` needs more shared memory than there is, so the tuner would skip it")
            rows.append([name, str(programs), *needs, *about])
            about = ["", ""]
    blocks = [table([_HEADING, *rows], left=(0, 6), indent="  "), *remarks] if rows else remarks
    if blocks:
        yield "\n".join(blocks)
