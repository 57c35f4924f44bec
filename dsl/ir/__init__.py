"""The IR: frozen expression trees and structured statements, in which the author's names survive.

This name holds the nodes and their traversal. Beside it are `analysis`, `effects`, `build`, `show` and `validate`.
"""
# ruff: noqa: F403

from tgc.dsl.ir.blocks import *
from tgc.dsl.ir.closures import *
from tgc.dsl.ir.expressions import *
from tgc.dsl.ir.functions import *
from tgc.dsl.ir.runs import *
from tgc.dsl.ir.scheduled import *
from tgc.dsl.ir.softmax import *
from tgc.dsl.ir.statements import *
from tgc.dsl.ir.walk import *
