"""The parts of Triton's interpreter that CPU execution builds on. A process that only uses a GPU never loads them."""

from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, InterpreterOptions, TensorHandle

__all__ = ["InterpretedFunction", "InterpreterBuilder", "InterpreterOptions", "TensorHandle"]
