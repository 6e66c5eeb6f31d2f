"""The products and look-ups that onnxruntime's dynamic and weight-only quantizers write."""

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, Z, call, cast
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.attributes import accepts, one_of, positive, ranked, single
from alohac.ir.onnx_import.dense import matrix_product
from alohac.ir.onnx_import.fused import biased
from alohac.ir.onnx_import.lowering import LOWERINGS, OnnxNode, lower_as, lowers, normalized_axis
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.ops import Gather
from alohac.ir.types import F32, I32, U8, ceil_div


def scaled_product(node: OnnxNode, b: Builder, *operands: Value | None) -> Value:
    """Of two integer operands, their two scales, and their two optional zero points."""
    x, weights, x_scale, weight_scale, *zeros = operands
    assert x and weights and x_scale and weight_scale
    require(x.dtype.kind in "iu" and weights.dtype.kind in "iu", f"it takes integers, not {x.type} and {weights.type}")
    sums = lower_as(node, b, "MatMulInteger", x, weights, *zeros)
    y = b.map(cast(X, F32) * Y, sums, b.map(X * Y, x_scale, weight_scale))
    require(y.shape == sums.shape, f"its scales do not fit {sums.type}")
    return y


@lowers("com.microsoft.MatMulIntegerToFloat")
def _integer_to_float(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 7)
    y = scaled_product(node, b, node[0], node[1], node[2], node[3], node.optional(4), node.optional(5))
    return biased(node, b, y, 6)


@lowers("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_product(node: OnnxNode, b: Builder) -> Value:
    accepts(node, 5)
    results = LOWERINGS["DynamicQuantizeLinear"](node, b)
    assert not isinstance(results, Value)
    x, scale, zero = results
    return biased(node, b, scaled_product(node, b, x, node[1], scale, node[2], zero, node.optional(3)), 4)


def _unpacked(b: Builder, x: Value, bits: int) -> Value:
    """The fields of each byte along the last axis, lowest first."""
    require(x.dtype == U8, f"it takes packed bytes, not {x.type}")
    if bits == 8:
        return x
    shifted = call("shift_right", cast(X, I32), Y)
    shifts = constant(np.arange(0, 8, bits), I32)
    fields = b.map(cast(shifted - (shifted >> bits << bits), U8), b.reshape(x, (*x.shape, 1)), shifts)
    return b.reshape(fields, (*x.shape[:-1], x.shape[-1] * 8 // bits))


def _by_blocks(b: Builder, x: Value, zeros: Value, scales: Value, axis: int, block: int) -> Value:
    """Dequantizes x, which has a scale and perhaps a zero point for each `block` entries along `axis`."""
    expected = replaced(x.shape, axis, ceil_div(x.shape[axis], block))
    fits = scales.shape == expected and zeros.shape in (expected, ())
    require(fits, f"its scales and zero points must have the shape {list(expected)}")
    blocks = np.arange(x.shape[axis]) // block
    parameters = (pick(b, value, axis, blocks) if value.shape else value for value in (zeros, scales))
    return b.map((cast(X, F32) - cast(Y, F32)) * Z, x, *parameters)


@lowers("com.microsoft.MatMulNBits")
def _matmul_n_bits(node: OnnxNode, b: Builder) -> Value:
    """As a float layer with the model's rounded weights, whatever shortcuts its accuracy level allows."""
    accepts(node, 6, "K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked")
    require(not node.get("weight_prepacked"), "its weights are packed for a GPU")
    require(node.optional(4) is None, "its input g_idx is not supported")
    depth, outputs, block = (positive(node, name) for name in ("K", "N", "block_size"))
    bits, blocks = one_of(node, "bits", 4, (2, 4, 8)), ceil_div(depth, block)

    def table(index: int, count: int, is_packed: bool) -> Value:
        rows = b.reshape(node[index], (outputs, ceil_div(count * bits, 8) if is_packed else count))
        return b.take(_unpacked(b, rows, bits), 1, 0, count) if is_packed else rows

    zeros = table(3, blocks, node[3].dtype == U8) if node.optional(3) else constant(2 ** (bits - 1), F32)
    weights = _by_blocks(
        b, b.take(table(1, blocks * block, True), 1, 0, depth), zeros, table(2, blocks, False), 1, block
    )
    return biased(node, b, matrix_product(b, node[0], b.transpose(weights, (1, 0))), 5)


@lowers("com.microsoft.GatherBlockQuantized")
def _gather_blocks(node: OnnxNode, b: Builder) -> Value:
    """Only what is gathered is dequantized, so the table stays small. An index out of range gives zeros."""
    accepts(node, 4, "bits", "block_size", "gather_axis", "quantize_axis")
    data, ids, rank = node[0], node[1], node[0].type.rank
    axis = normalized_axis(single(node, "quantize_axis", 1), rank)
    by_rows = normalized_axis(single(node, "gather_axis", 0), rank) == 0 < axis
    require(by_rows and data.dtype.kind in "iu", "it must gather whole rows of integers, along axis 0")
    listed = b.reshape(ids, (ids.type.size,))
    x, scales = (b.apply(Gather(0), ranked(node, index, rank), listed) for index in (0, 2))
    is_packed, bits = node.stored(0).dtype == U8, one_of(node, "bits", 4, (2, 4, 8))
    zeros = constant(2 ** (bits - 1) * is_packed, F32)
    if node.optional(3):
        zeros = b.apply(Gather(0), ranked(node, 3, rank), listed)
        zeros = b.take(_unpacked(b, zeros, bits), rank - 1, 0, scales.shape[-1]) if is_packed else zeros
    low, high = (Literal(bound, ids.dtype) for bound in (-data.shape[0], data.shape[0]))
    y = _by_blocks(b, _unpacked(b, x, bits) if is_packed else x, zeros, scales, axis, positive(node, "block_size", 128))
    inside = call("and", call("less_equal", low, Y), call("less", Y, high))
    y = b.map(call("where", inside, X, 0.0), y, b.reshape(listed, (ids.type.size, *[1] * (rank - 1))))
    return b.reshape(y, ids.shape + y.shape[1:])
