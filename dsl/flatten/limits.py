"""How far inlining may go. The limits are judged on the call graph, so a refusal costs no inlining."""

from tgc.dsl import ir
from tgc.dsl.core.symbols import Symbol
from tgc.grammar.diagnostics import Diagnostic

MAX_OPERATIONS = 50_000
"""The nodes that inlining may add to one function."""
MAX_GROWTH = 20
"""All functions together may gain twice `MAX_OPERATIONS`, and this many nodes for each of their own."""
MAX_CALLS = 200
"""The longest chain of host functions that call each other. Each takes a frame of Python's stack, which has 1,000."""
MAX_DEPTH = 32
"""The longest chain of helpers that call each other."""
MAX_LOOPS = 12
MAX_BLOCKS = 64
"""How deeply loops, and blocks of any kind, may nest in flat code. Python compiles no more than 20 and 100."""


def oversized(program: ir.Program) -> list[Diagnostic]:
    """An error at the first call that passes a limit, if one does."""
    sizes: dict[Symbol, int] = {}
    depths: dict[Symbol, int] = {}
    chains: dict[Symbol, int] = {}
    bodies = [(function, list(ir.walk(function.body))) for function in program.functions.values()]
    allowance = 2 * MAX_OPERATIONS + MAX_GROWTH * sum(len(nodes) for _, nodes in bodies)
    for function, nodes in bodies:
        added = depth = chain = 0
        for call in nodes:
            if isinstance(call, ir.Call) and program.functions[call.callee].placement in ir.INLINED:
                added += sizes[call.callee]
                depth = max(depth, depths[call.callee] + 1)
                if added > MAX_OPERATIONS:
                    return [_refusal(function, call, f"adds more than {MAX_OPERATIONS:,} operations to")]
                if depth > MAX_DEPTH:
                    return [_refusal(function, call, f"nests more than {MAX_DEPTH} helpers in")]
                if added > allowance:
                    return [_refusal(function, call, "makes the whole program too large, counting up to")]
            elif isinstance(call, ir.Call):
                chain = max(chain, chains[call.callee] + 1)
                if chain > MAX_CALLS:
                    message = f"this starts a chain of more than {MAX_CALLS} calls"
                    return [Diagnostic("error", "inline-limit", message, call.span, help="repeat work with a loop")]
        allowance -= added
        chains[function.symbol] = chain
        sizes[function.symbol], depths[function.symbol] = len(nodes) + added, depth
    return []


def nests_too_deeply(body: ir.Body, loops: int = 0, blocks: int = 0) -> bool:
    if loops > MAX_LOOPS or blocks > MAX_BLOCKS:
        return True
    for statement in body:
        is_loop, is_block = isinstance(statement, ir.For | ir.While | ir.ParFor), not isinstance(statement, ir.Unsafe)
        if any(nests_too_deeply(inner, loops + is_loop, blocks + is_block) for inner in ir.bodies(statement).values()):
            return True
    return False


def too_deeply_nested(function: ir.Function) -> Diagnostic:
    message = f"`{function.symbol.name}` is nested too deeply once its helpers are inlined"
    help = f"at most {MAX_LOOPS} loops and {MAX_BLOCKS} blocks may nest; what follows an early `return` is a block"
    return Diagnostic("error", "inline-limit", message, function.symbol.origin, help=help)


def too_many_copies(call: ir.Call) -> Diagnostic:
    message = f"copying `{call.callee.name}` for its closures makes the whole program too large"
    help = "each call that passes a closure becomes a copy of the function: repeat work with a loop"
    return Diagnostic("error", "inline-limit", message, call.span, help=help)


def _refusal(function: ir.Function, call: ir.Call, excess: str) -> Diagnostic:
    message = f"inlining `{call.callee.name}` {excess} `{function.symbol.name}`"
    help = "each call of a helper becomes a copy of its body: repeat work with a loop"
    return Diagnostic("error", "inline-limit", message, call.span, help=help)
