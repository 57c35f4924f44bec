"""Where along a loop's axis a condition holds, for the current tile of each other axis.

Note [Bands]
The answer is a few runs of positions, whose ends are scalars that can be computed ahead of the loop. Each comparison is
solved for the loop's axis, with intervals in place of the other axes, and `&` and `|` intersect and unite the runs.
What is not understood may hold anywhere, and surely holds nowhere. So does a comparison whose arithmetic may wrap:
that is checked when the kernel runs, except that a tiled dimension is taken to be shorter than 2^56. The code for the
ends never raises: it reads only scalars of tensors that the kernel does not write, and never divides by 0.
"""

from functools import reduce
from typing import Literal, NamedTuple

from tgc.dsl import ir
from tgc.dsl.core.elements import Prim
from tgc.dsl.core.types import USIZE
from tgc.dsl.ir import analysis, build
from tgc.dsl.ir.evaluate import literal
from tgc.dsl.ir.intervals import HUGE, MODERATE, Interval, Intervals, Unknown

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_End = Literal["start", "end"]
_MOST_RUNS = 4
_MOST_STEPS = 128


class Run(NamedTuple):
    """The positions `lo..hi`. As in a `range`, an end may be absent, outside the dimension, or past the other."""

    lo: ir.Expr | None = None
    hi: ir.Expr | None = None


Runs = tuple[Run, ...]
EVERYWHERE: Runs = (Run(),)


class Band:
    """For a `loop` over tiles in the flat code `within`, its kernel. A condition may use the variables of both."""

    def __init__(self, loop: ir.For, within: ir.Node) -> None:
        self._code = Intervals(loop, within)
        self._steps = 0
        self.understood = True
        """Whether all of the last condition was."""

    def surely(self, condition: ir.Expr, value: bool = True) -> Runs:
        """Inside each of these, `condition` has `value` at all positions of the other axes' tiles."""
        self._steps, self.understood = 0, True
        return self._where(condition, value, surely=True)

    def possibly(self, condition: ir.Expr, value: bool = True) -> Runs:
        """Outside all of these, it has `value` at none."""
        self._steps, self.understood = 0, True
        return self._where(condition, value, surely=False)

    def hull(self, runs: Runs) -> Run:
        """One run that covers all."""
        if not runs:
            return Run(hi=self._code.number(0))
        return reduce(lambda a, b: Run(self._outer("min", a.lo, b.lo), self._outer("max", a.hi, b.hi)), runs)

    def gap(self, runs: Runs) -> tuple[ir.Expr, ir.Expr] | None:
        """The ends of a run that lies between the first and the others."""
        if len(runs) < 2:
            return None
        first, *others = sorted(runs, key=lambda run: run.lo is not None)
        (a, b), (c, d) = self._ends(first), self._ends(self.hull(tuple(others)))
        b, d = build.apply("max", a, b), build.apply("max", c, d)
        return build.apply("min", b, d), build.apply("max", a, c)

    def covers_tile(self, runs: Runs) -> ir.Expr:
        """In the loop: whether its current tile lies inside one of `runs`."""
        return self._for_any(runs, "start", "<=", "end")

    def meets_tile(self, runs: Runs) -> ir.Expr:
        """In the loop: false only if its current tile lies outside all of `runs`."""
        return self._for_any(runs, "end", "<", "start")

    def chosen(self, condition: ir.Expr, then: Runs, otherwise: Runs) -> Runs:
        """One or the other, by a scalar that is known ahead of the loop."""
        runs = []
        for at in range(max(len(then), len(otherwise))):
            a = then[at] if at < len(then) else self._empty_like(otherwise[at])
            b = otherwise[at] if at < len(otherwise) else self._empty_like(a)
            lo, hi = (self._code.choice(condition, x, y) for x, y in zip(self._ends(a), self._ends(b), strict=True))
            runs.append(Run(lo if a.lo or b.lo else None, hi if a.hi or b.hi else None))
        return tuple(runs)

    def uniform(self, condition: ir.Expr) -> ir.Expr | None:
        """A scalar `condition` as it can be computed ahead of the loop, if it can."""
        self._code.checks = []
        try:
            found = self._code.expanded(condition)
        except Unknown:
            return None
        return None if found.axes or self._code.checks else found

    def before(self, root: object) -> ir.Body:
        """The statements that must stand ahead of the loop, for `root` to use what this has given."""
        needed, kept = analysis.read(root), []
        for let in reversed(self._code.lets.values()):
            if let.symbol in needed:
                kept.append(let)
                needed |= analysis.read(let)
        return tuple(reversed(kept))

    # Conditions

    def _where(self, node: ir.Expr, value: bool, surely: bool) -> Runs:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return self._unknown(surely)
        match node:
            case ir.Const(known):
                return EVERYWHERE if bool(known) == value else ()
            case ir.Broadcast(operand):
                return self._where(operand, value, surely)
            case ir.Unary("!", operand):
                return self._where(operand, not value, surely)
            case ir.Var(symbol) if node.axes and (definition := self._code.definitions.of(symbol)):
                return self._where(definition, value, surely)
            case ir.Binary("&" | "|" as op, left, right):
                return self._logic(op, left, right, value, surely)
            case ir.Select(condition, then, otherwise):
                return self._choice(condition, then, otherwise, value, surely)
        return self._test(node, value, surely)

    def _logic(self, op: str, left: ir.Expr, right: ir.Expr, value: bool, surely: bool) -> Runs:
        needs_both = (op == "&") == value
        for scalar, other in ((left, right), (right, left)):
            if flag := self.uniform(scalar):
                rest, settled = self._where(other, value, surely), () if needs_both else EVERYWHERE
                return self.chosen(flag, rest, settled) if op == "&" else self.chosen(flag, settled, rest)
        a, b = self._where(left, value, surely), self._where(right, value, surely)
        return self._both(a, b, surely) if needs_both else self._either(a, b, surely)

    def _choice(self, condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr, value: bool, surely: bool) -> Runs:
        for test, arm, other in ((condition, then, otherwise), (build.negated(condition), otherwise, then)):
            match arm:
                case ir.Const(known) | ir.Broadcast(ir.Const(known)):
                    op, test = ("|", test) if known else ("&", build.negated(test))
                    return self._logic(op, test, other, value, surely)
        a, b = self._where(then, value, surely), self._where(otherwise, value, surely)
        if flag := self.uniform(condition):
            return self.chosen(flag, a, b)
        a = self._both(a, self._where(condition, True, surely), surely)
        return self._either(a, self._both(b, self._where(condition, False, surely), surely), surely)

    def _test(self, node: ir.Expr, value: bool, surely: bool) -> Runs:
        code = self._code
        code.checks = []
        try:
            match code.expanded(node):
                case scalar if not scalar.axes and scalar.elem == Prim.BOOL:
                    runs = self.chosen(scalar if value else build.negated(scalar), EVERYWHERE, ())
                case ir.Binary(op, left, right) if op in ir.COMPARISONS:
                    runs = self._compared(left, op if value else _OPPOSITE[op], right, surely)
                case _:
                    raise Unknown
        except Unknown:
            return self._unknown(surely)
        if not code.checks:
            return runs
        holds = code.named(self._joined("&", list(dict.fromkeys(code.checks))), "bounded")
        return self.chosen(holds, runs, () if surely else EVERYWHERE)

    def _unknown(self, surely: bool) -> Runs:
        self.understood = False
        return () if surely else EVERYWHERE

    # Comparisons

    def _compared(self, left: ir.Expr, op: str, right: ir.Expr, surely: bool) -> Runs:
        code = self._code
        if code.axis in right.axes:
            left, op, right = right, _MIRRORED[op], left
        if code.axis in right.axes:
            raise Unknown
        if op == "==":
            a, b = self._compared(left, ">=", right, surely), self._compared(left, "<=", right, surely)
            return self._both(a, b, surely)
        if op == "!=":
            a, b = self._compared(left, "<", right, surely), self._compared(left, ">", right, surely)
            return self._either(a, b, surely)
        below = op in ("<", "<=")
        code.within(code.of(left), 2 * MODERATE)
        limit = code.of(right).end(upper=below != surely)
        if op in ("<=", ">"):
            limit = code.add(code.saturated(limit), "+", code.of(code.number(1)))
        return self._solved(left, below, limit, surely)

    def _solved(self, node: ir.Expr, below: bool, limit: Interval, surely: bool) -> Runs:
        """Where `node < limit` if `below`, or else where `node >= limit`."""
        code, worst = self._code, below == surely
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Unknown
        if code.axis not in node.axes:
            test = build.binary(code.of(node).end(worst).lo, "<" if below else ">=", limit.lo)
            return self.chosen(test, EVERYWHERE, ())
        match node:
            case ir.Positions():
                return (Run(hi=limit.lo) if below else Run(lo=limit.lo),)
            case ir.Cast(operand):
                return self._solved(operand, below, limit, surely)
            case ir.Apply("min" | "max" as name, operands):
                a, b = (self._solved(operand, below, limit, surely) for operand in operands)
                return self._both(a, b, surely) if (name == "max") == below else self._either(a, b, surely)
            case ir.Select(condition, then, otherwise):
                return self.chosen(condition, *(self._solved(arm, below, limit, surely) for arm in (then, otherwise)))
        left, right = ir.operands(node)
        moving, other = (right, left) if code.axis in right.axes else (left, right)
        if code.axis in other.axes:
            raise Unknown
        limit, op = code.saturated(limit), node.op if isinstance(node, ir.Binary) else "cdiv"
        if op not in ("+", "-"):
            return self._solved(left, below, self._unscaled(node, op, limit), surely)
        offset = code.within(code.of(other), MODERATE)
        if op == "+":
            return self._solved(moving, below, code.add(limit, "-", offset.end(worst)), surely)
        if moving is left:
            return self._solved(left, below, code.add(limit, "+", offset.end(not worst)), surely)
        least = code.add(code.add(offset.end(worst), "-", limit), "+", code.of(code.number(1)))
        return self._solved(right, not below, least, surely)

    def _unscaled(self, node: ir.Expr, op: str, limit: Interval) -> Interval:
        """The least left operand at which a product or a quotient reaches `limit`."""
        code, (left, right), one = self._code, ir.operands(node), self._code.number(1)
        factor = code.number(2 ** (literal(right) or 0)) if op == ">>" else code.positive(code.of(right).lo)
        if op == "*":
            value = code.named(build.apply("cdiv", limit.lo, factor))
            return Interval(value, value, limit.bound)
        quotient = limit.lo
        if limit.bound * (literal(factor) or HUGE) > HUGE:
            own = code.of(node)
            quotient = code.clamped(quotient, own.lo, code.sum(own.hi, "+", one))
        floor = code.named(build.binary(quotient, "*", factor))
        value = ceiling = code.sum(code.sum(floor, "-", factor), "+", one)
        if op == ">>" or (op == "/" and isinstance(left, ir.Positions)):
            value = floor
        elif op == "/":
            value = code.choice(build.binary(quotient, ">", code.number(0)), floor, ceiling)
        return Interval(value, value, 2 * HUGE + 1)

    # Runs

    def _both(self, first: Runs, second: Runs, surely: bool) -> Runs:
        runs = [Run(self._inner("max", a.lo, b.lo), self._inner("min", a.hi, b.hi)) for a in first for b in second]
        return self._either((), tuple(runs), surely)

    def _either(self, first: Runs, second: Runs, surely: bool) -> Runs:
        """Runs that share an end are one."""
        runs: list[Run] = []
        for run in (*first, *second):
            at = next((at for at, other in enumerate(runs) if other.lo == run.lo or other.hi == run.hi), None)
            if at is not None:
                runs[at] = self.hull((runs[at], run))
            elif len(runs) < _MOST_RUNS:
                runs.append(run)
            elif not surely:
                runs[-1] = self.hull((runs[-1], run))
        return EVERYWHERE if Run() in runs else tuple(runs)

    def _inner(self, name: str, a: ir.Expr | None, b: ir.Expr | None) -> ir.Expr | None:
        return self._code.named(build.apply(name, a, b)) if a and b and a != b else a or b

    def _outer(self, name: str, a: ir.Expr | None, b: ir.Expr | None) -> ir.Expr | None:
        return self._inner(name, a, b) if a and b else None

    def _ends(self, run: Run) -> tuple[ir.Expr, ir.Expr]:
        return run.lo or self._code.number(0), run.hi or self._code.extent

    def _empty_like(self, run: Run) -> Run:
        """It has no end that `run` lacks, if it can."""
        return Run(lo=self._code.extent) if run.lo else Run(hi=self._code.number(0))

    def _for_any(self, runs: Runs, first: _End, op: ir.BinaryOp, second: _End) -> ir.Expr:
        """Whether `lo op first` and `second op hi` for some run, where those are ends of the current tile."""
        a, b = (ir.AxisQuery(end, self._code.axis, type=USIZE, span=self._code.span) for end in (first, second))
        tests = [[build.binary(x, op, y) for x, y in ((lo, a), (b, hi)) if x and y] for lo, hi in runs]
        return self._joined("|", [self._joined("&", sides) for sides in tests])

    def _joined(self, op: ir.BinaryOp, tests: list[ir.Expr]) -> ir.Expr:
        if not tests:
            return build.boolean(op == "&", self._code.span)
        return reduce(lambda a, b: build.binary(a, op, b), tests)
