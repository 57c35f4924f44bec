"""Has the host work out the scale of each `Softmax`, and tell what kind it is. See Note [Exponents]."""

from dataclasses import replace

from tgc.codegen.schedule import notes
from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.dsl.flatten.scales import move_scales
from tgc.dsl.ir import build


def find_scales(kernel: ir.ParFor, computed: dict[Symbol, ir.Expr]) -> ir.ParFor:
    """Adds to `computed` what the host must work out."""

    def given(name: str, value: ir.Expr) -> ir.Var:
        symbol = Symbol(name, value.span)
        computed[symbol] = value
        return ir.Var(symbol, type=value.type, span=value.span)

    def scaled(made: ir.NewSoftmax, scale: ir.Expr) -> ir.NewSoftmax:
        """The kernel gets the host's own value, since the two may round it differently."""
        name = made.symbol.name
        if not made.scale:
            notes.applied("scale", made, f"`{name}` scales its scores as it takes their exponentials")
        zero, one = (ir.Const(number, type=scale.type, span=made.span) for number in (0, 1))
        moderate = build.binary(build.binary(scale, ">", zero), "&", build.binary(scale, "<=", one))
        own = scale if isinstance(scale, ir.Var) else given(f"{name}_scale", scale)
        return replace(made, scale=own, moderate=given(f"{name}_moderate", moderate))

    return move_scales(kernel, scaled)
