"""Matrix products."""

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.ops import Dense, MatMul
from alohac.ir.types import F32


def matrix_product(b: Builder, left: Value, right: Value) -> Value:
    """As NumPy's matmul. A matrix on the right acts as the weights of a dense layer."""
    require(left.type.rank and right.type.rank, "it cannot multiply scalars")
    if right.type.rank == 1:
        column = matrix_product(b, left, b.reshape(right, (*right.shape, 1)))
        return b.reshape(column, column.shape[:-1])
    if right.type.rank == 2 and right.is_constant and right.dtype == F32 and right.type.size:
        return b.apply(Dense(), left, b.transpose(right, (1, 0)), constant(np.zeros(right.shape[1], F32)))
    if left.type.rank == 2 and left.is_constant and left.dtype == F32 and not right.is_constant:
        return b.move_axis(matrix_product(b, b.move_axis(right, -1, -2), b.transpose(left, (1, 0))), -1, -2)
    if left.type.rank == 1:
        row = b.apply(MatMul(), b.reshape(left, (1, *left.shape)), right)
        return b.reshape(row, row.shape[:-2] + row.shape[-1:])
    return b.apply(MatMul(), left, right)


@lowers("MatMul")
def _matmul(node: OnnxNode, b: Builder) -> Value:
    return matrix_product(b, node[0], node[1])


def _scaled(b: Builder, x: Value, factor: float) -> Value:
    require(x.dtype.kind == "f" or factor % 1 == 0, f"it cannot scale {x.type} by {factor}")
    return x if factor == 1 else b.map(X * Literal(factor, x.dtype), x)


@lowers("Gemm")
def _gemm(node: OnnxNode, b: Builder) -> Value:
    require(node[1].type.rank == 2, f"its second operand must be a matrix, not {node[1].type}")
    left = b.move_axis(node[0], -1, -2) if node.get("transA") and node[0].type.rank > 1 else node[0]
    right = b.transpose(node[1], (1, 0)) if node.get("transB") else node[1]
    product, alpha, beta = matrix_product(b, left, right), node.get("alpha", 1.0), node.get("beta", 1.0)
    product = _scaled(b, product, alpha)
    if node.optional(2) is None or beta == 0:
        return product
    return b.map(X + Y, product, _scaled(b, node[2], beta))
