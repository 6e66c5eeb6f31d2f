"""Determinants, by Gaussian elimination with a few nodes for each row."""

import math

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import X, Y, Z, call, integer
from alohac.ir.graph import Value
from alohac.ir.onnx_import.indexing import positions, where
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.ordering import ranked
from alohac.ir.onnx_import.reduction import reduce_axes
from alohac.ir.onnx_import.typed import float_map
from alohac.ir.ops import Gather

_MAX_ROWS = 128


def _eliminated(b: Builder, x: Value) -> tuple[Value, Value]:
    """A factor of the determinant of x [batch, rows, rows], and the smaller matrix that has the rest of it."""
    batch, size, _ = x.shape
    best = ranked(b, b.map(call("abs", X), b.take(x, 2, 0, 1)), 1, 1, descending=True)
    at = b.reshape(b.map(X + Y * integer(size), best, positions(batch, 0, 3)), (batch, 1))
    row = b.apply(Gather(0), b.reshape(x, (batch * size, size)), at)
    is_swapped = b.map(call("equal", X, Y + integer(1)), best, positions(size - 1, 1, 3))
    others, pivot = where(b, is_swapped, b.take(x, 1, 0, 1), b.take(x, 1, 1, size - 1)), b.take(row, 2, 0, 1)
    ratios = float_map(b, call("if_less", 0.0, call("abs", Y), X / Y, X), b.take(others, 2, 0, 1), pivot)
    rest = b.map(X - Y * Z, b.take(others, 2, 1, size - 1), ratios, b.take(row, 2, 1, size - 1))
    return b.map(call("where", call("equal", Y, integer(0)), X, call("neg", X)), pivot, best), rest


@lowers("Det")
def _det(node: OnnxNode, b: Builder) -> Value:
    shape = node[0].shape
    require(len(shape) >= 2 and shape[-1] == shape[-2] > 0, f"it takes square matrices, not {node[0].type}")
    require(shape[-1] <= _MAX_ROWS, f"its matrices have {shape[-1]} rows; the limit is {_MAX_ROWS}")
    x, factors = b.reshape(node[0], (math.prod(shape[:-2]), *shape[-2:])), []
    while x.shape[-1] > 1:
        factor, x = _eliminated(b, x)
        factors.append(factor)
    return b.reshape(reduce_axes(b, "prod", b.concat([*factors, x], 1), (1,)), shape[:-2])
