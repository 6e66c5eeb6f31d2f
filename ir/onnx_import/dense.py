"""Matrix products."""

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, integer
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.indexing import clamped, positions
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.ops import Dense, Gather, MatMul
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


@lowers("GroupedMatMul")
def _grouped_matmul(node: OnnxNode, b: Builder) -> Value:
    """Few rows each fetch their matrices. For many, those copies would cost more than every product of every group."""
    x, weights, indices = node[0], node[1], node[2]
    fits = (x.type.rank, weights.type.rank, indices.type.rank) == (2, 3, 2) and x.shape[0] == indices.shape[0]
    require(fits, f"{x.type}, weights {weights.type} and indices {indices.type} do not fit each other")
    weights = b.move_axis(weights, 1, 2) if node.get("transB") else weights
    (groups, depth, columns), (rows, chosen) = weights.shape, indices.shape
    if indices.type.size <= groups:
        y = b.apply(MatMul(), b.reshape(x, (rows, 1, 1, x.shape[1])), b.apply(Gather(0), weights, indices))
    else:
        every = matrix_product(b, x, b.reshape(b.move_axis(weights, 0, 1), (depth, groups * columns)))
        at = b.map(X + Y * integer(groups), clamped(b, indices, 0, groups - 1), positions(rows, 0, 2))
        y = b.apply(Gather(0), b.reshape(every, (rows * groups, columns)), at)
    y = b.reshape(y, (rows, chosen, columns))
    if bias := node.optional(3):
        return b.map(X + Y, y, b.apply(Gather(0), b.reshape(bias, (groups, columns)), indices))
    return y
