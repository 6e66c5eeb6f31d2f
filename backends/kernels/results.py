"""Finishes single vectors of a layer's biased sums, for kernels that do not sweep a register tile."""

from alohac.backends.emit.code import ZERO, Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.dialects import Dialect
from alohac.backends.kernels.epilogue import is_per_channel
from alohac.ir.expr import Expr
from alohac.ir.ops import Linear


def finished(f: Function, vectors: Dialect, expr: Expr, total: str, at: Index, channel: Index, count: int) -> str:
    """An expression of the sums that go to `at` in the result, and of the layer's extras."""
    operands = [total]
    for number, extra in enumerate(f.node.inputs[3:], 1):
        index = ZERO if extra.type.size == 1 else channel if is_per_channel(extra) else at
        operands.append(vectors.read(extra.dtype, f.reads(f"extra{number}", extra), index, count, extra.type.size > 1))
    return vectors.apply(expr, operands, [value.dtype for value in f.node.inputs[2:]])


def store_result(f: Function, vectors: Dialect, total: str, at: Index, channel: Index, count: int) -> None:
    assert isinstance(f.node.op, Linear)
    value = finished(f, vectors, f.node.op.then, total, at, channel, count)
    f.line(vectors.store(f.node.output.dtype, f.writes("y", f.node.output), at, value, count))
