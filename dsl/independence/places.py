"""Where a statement stands in the proof: in which call, under which conditions, and in which loop."""

from dataclasses import dataclass, replace

from tgc.dsl import ir
from tgc.dsl.core import types
from tgc.dsl.core.dims import Dim
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.core.types import USIZE, Type, unwrapped
from tgc.dsl.independence.frames import Frame, is_dynamic
from tgc.dsl.independence.graph import ALWAYS, Cell, Guard
from tgc.dsl.independence.ledger import Ledger
from tgc.dsl.ir import build
from tgc.dsl.ir.evaluate import evaluate


@dataclass(frozen=True, slots=True)
class Place:
    """In a kernel, `control` decides whether the statement runs, and `axis` is the loop over the dimension."""

    ledger: Ledger
    frame: Frame
    control: Cell
    guard: Guard = ALWAYS
    axis: Symbol | None = None
    on_device: bool = False

    def fault(self, cell: Cell) -> None:
        cell.faults.add(self.guard)

    def size(self, size: Dim) -> Dim:
        return self.ledger.as_shape(self.frame.size(size), self.guard)

    def define(self, symbol: Symbol, cell: Cell, of: Type) -> None:
        """Any `usize` of the host may come to be used as a dimension."""
        self.frame.cells[symbol], self.frame.types[symbol] = cell, of
        if unwrapped(of) == USIZE and not self.on_device:
            self.frame.sizes[symbol] = self.ledger.unknown(symbol, cell)

    def convert(self, source: Type, target: Type, frame: Frame | None = None) -> None:
        """Notes the shapes that pass to or from `DynamicShape`. `frame` is that of `target`, if it has another."""
        source, target = unwrapped(source), unwrapped(target)
        if isinstance(source, types.Tuple) and isinstance(target, types.Tuple):
            for pair in zip(source.items, target.items, strict=True):
                self.convert(*pair, frame)
        elif is_dynamic(target) and isinstance(source, types.Tensor) and not is_dynamic(source):
            self.ledger.erase(self.frame.shape(source), self.guard)
        elif is_dynamic(source) and not is_dynamic(target):
            self.ledger.erase((frame or self.frame).shape(target), self.guard)

    def under(self, control: Cell) -> "Place":
        if not self.on_device:
            self.ledger.course.take(control, self.guard)
            return self
        control.take(self.control, ALWAYS)
        return replace(self, control=control)

    def assuming(self, condition: ir.Expr, holds: bool) -> "Place | None":
        """None if that cannot be."""
        match condition:
            case ir.Unary("!", operand):
                return self.assuming(operand, not holds)
            case ir.Binary(op, left, right) if op == ("&" if holds else "|"):
                inside = self.assuming(left, holds)
                return inside and inside.assuming(right, holds)
        if (known := self.frame.argument(condition)) is None:
            return self
        if isinstance(truth := evaluate(known), bool):
            return self if truth == holds else None
        return replace(self, guard=self.guard | {self.ledger.number(known if holds else build.negated(known))})
