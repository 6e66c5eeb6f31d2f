"""Quantized models. Each QOperator node is read as its float operator between conversions, as in a QDQ model."""

from dataclasses import replace

import numpy as np
import onnx

from alohac.ir.builder import Builder, replaced
from alohac.ir.errors import require
from alohac.ir.expr import X, Y, Z, call, cast, clamp
from alohac.ir.formats import Format
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.convolution import conv_of
from alohac.ir.onnx_import.dense import matrix_product
from alohac.ir.onnx_import.lowering import LOWERINGS, OnnxNode, lower_as, lowers, normalized_axis, numpy_dtype
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.ops import Dense, Dequantize, Quantize
from alohac.ir.storage import STORAGE
from alohac.ir.types import DTYPE_NAMES, F32, I16, I32, U8, DType, computed_as, integer_range, is_narrow, narrowed


def _microsoft(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def _along(b: Builder, parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against x."""
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    axis = normalized_axis(axis, x.type.rank)
    if block:
        return pick(b, parameter, axis, np.arange(x.shape[axis]) // block)
    return (
        parameter
        if parameter.type.rank > 1
        else b.reshape(parameter, replaced((1,) * x.type.rank, axis, x.shape[axis]))
    )


def _fixed_format(scale: Value, zero: Value, low: int, high: int) -> Format | None:
    """If one known scale and zero point hold for the whole tensor."""
    if all(value.is_constant and value.type.size == 1 for value in (scale, zero)) and is_narrow(zero.dtype):
        return Format(DTYPE_NAMES[zero.dtype], scale.array.item(), zero.array.item(), low, high)
    return None


def _dequantized(b: Builder, x: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0) -> Value:
    require(x.dtype.kind in "iuf" and scale.dtype == F32, "it must take numbers and a float scale")
    zero = zero or constant(0, x.dtype)
    if not x.is_constant and (fixed := _fixed_format(scale, zero, *integer_range(x.dtype))):
        return b.apply(Dequantize.of(fixed), x)
    parameters = (_along(b, parameter, x, axis, block) for parameter in (zero, scale))
    return b.map((X - Y if x.dtype == F32 else cast(cast(X, I32) - cast(Y, I32), F32)) * Z, x, *parameters)


def _quantized(
    b: Builder, x: Value, scale: Value, zero: Value, bits: int | None = None, axis: int = 1, block: int = 0
) -> Value:
    require(x.dtype == scale.dtype == F32 and is_narrow(zero.dtype), "it must turn float32 into integers")
    low, high = (limit >> (8 - bits if bits else 0) for limit in integer_range(zero.dtype))
    if not x.is_constant and (fixed := _fixed_format(scale, zero, low, high)):
        return b.apply(Quantize.of(fixed), x)
    parameters = (_along(b, parameter, x, axis, block) for parameter in (scale, zero))
    return b.map(cast(clamp(call("round", X / Y) + cast(Z, F32), low, high), zero.dtype), x, *parameters)


@lowers("DequantizeLinear", *_microsoft("DequantizeLinear"))
def _dequantize_linear(node: OnnxNode, b: Builder) -> Value:
    return _dequantized(b, node[0], node[1], node.optional(2), node.get("axis", 1), node.get("block_size", 0))


@lowers("QuantizeLinear", *_microsoft("QuantizeLinear"))
def _quantize_linear(node: OnnxNode, b: Builder) -> Value:
    dtype = (
        node.stored(2).dtype if node.optional(2) else numpy_dtype(node.get("output_dtype") or onnx.TensorProto.UINT8)
    )
    x, scale = (converted(b, node[index], F32) for index in (0, 1))
    zero, axis, block = (
        node.optional(2) or constant(0, computed_as(dtype)),
        node.get("axis", 1),
        node.get("block_size", 0),
    )
    precision = numpy_dtype(node.get("precision")) if node.get("precision") else node.stored(1).dtype
    if precision in STORAGE and precision.itemsize == 2:  # the quotient is rounded to it first
        x, scale = (b.map(cast(cast(X, precision), F32), value) for value in (x, scale))
        x, scale = b.map(cast(cast(X / Y, precision), F32), x, _along(b, scale, x, axis, block)), constant(1, F32)
    if zero.dtype != F32:
        return _quantized(b, x, scale, zero, STORAGE[dtype].bits if dtype in STORAGE else None, axis, block)
    steps = b.map(X / Y + Z, x, *(_along(b, parameter, x, axis, block) for parameter in (scale, zero)))
    return converted(b, steps, dtype, bool(node.get("saturate", 1)))


def _operand(node: OnnxNode, b: Builder, first: int, axis: int = 1) -> Value:
    """The tensor at input `first`, whose scale and zero point follow it."""
    return _dequantized(b, node[first], node[first + 1], node.optional(first + 2), axis)


def _result(node: OnnxNode, b: Builder, y: Value, first: int, dtype: DType) -> Value:
    return _quantized(b, y, node[first], node.optional(first + 1) or constant(0, dtype))


def _bias(node: OnnxNode, b: Builder, index: int) -> Value | None:
    """Its scale is the product of the input's and the weights'."""
    bias = node.optional(index)
    return bias and b.map(cast(X, F32) * Y * Z, bias, node[1], node[4])


@lowers("QLinearConv")
def _qlinear_conv(node: OnnxNode, b: Builder) -> Value:
    y = lower_as(node, b, "Conv", _operand(node, b, 0), _operand(node, b, 3, axis=0), _bias(node, b, 8))
    return _result(node, b, y, 6, node[0].dtype)


@lowers("QLinearMatMul")
def _qlinear_matmul(node: OnnxNode, b: Builder) -> Value:
    return _result(node, b, matrix_product(b, _operand(node, b, 0, -2), _operand(node, b, 3, -1)), 6, node[0].dtype)


@lowers(*_microsoft("QGemm"))
def _qgemm(node: OnnxNode, b: Builder) -> Value:
    weights = _operand(node, b, 3, axis=0 if node.get("transB") else 1)
    y = lower_as(node, b, "Gemm", _operand(node, b, 0), weights, _bias(node, b, 6), beta=node.get("alpha", 1.0))
    return _result(node, b, y, 7, node[0].dtype) if node.optional(7) else y


@lowers(*_microsoft("QLinearAdd", "QLinearMul"))
def _qlinear_binary(node: OnnxNode, b: Builder) -> Value:
    y = lower_as(node, b, node.op_type.removeprefix("QLinear"), _operand(node, b, 0), _operand(node, b, 3))
    return _result(node, b, y, 6, node[0].dtype)


@lowers(*_microsoft("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"))
@lowers(*_microsoft("QLinearAveragePool", "QLinearGlobalAveragePool"))
def _qlinear_unary(node: OnnxNode, b: Builder) -> Value:
    x, last = _operand(node, b, 0), node.get("channels_last")
    inner = replace(node, opset=node.get("opset", node.opset))
    y = lower_as(inner, b, node.op_type.removeprefix("QLinear"), b.move_axis(x, -1, 1) if last else x)
    return _result(node, b, b.move_axis(y, 1, -1) if last else y, 3, node[0].dtype)


@lowers(*_microsoft("QLinearConcat"))
def _qlinear_concat(node: OnnxNode, b: Builder) -> Value:
    parts = [_operand(node, b, first) for first in range(2, len(node.inputs), 3)]
    return _result(node, b, lower_as(node, b, "Concat", *parts), 0, node[2].dtype)


@lowers(*_microsoft("QLinearWhere"))
def _qlinear_where(node: OnnxNode, b: Builder) -> Value:
    y = lower_as(node, b, "Where", node[0], _operand(node, b, 1), _operand(node, b, 4))
    return _result(node, b, y, 7, node[1].dtype)


@lowers("DynamicQuantizeLinear")
def _dynamic_quantize(node: OnnxNode, b: Builder) -> list[Value]:
    low, high = (lower_as(node, b, reduction, node[0], keepdims=0) for reduction in ("ReduceMin", "ReduceMax"))
    width = call("max", Y, 0.0) - call("min", X, 0.0)
    scale = b.map(call("if_less", 0.0, width, width / 255.0, 1.0), low, high)
    zero = b.map(cast(clamp(call("round", call("neg", X) / Y), 0.0, 255.0), U8), low, scale)
    return [_quantized(b, node[0], scale, zero), scale, zero]


def _centred(b: Builder, x: Value, zero: Value | None, axis: int, dtype: DType) -> Value:
    zero = _along(b, zero or constant(0, x.dtype), x, axis)
    return b.map(cast(cast(X, I32) - cast(Y, I32), dtype), x, zero)


def _integer_operands(node: OnnxNode, b: Builder, x_axis: int, weight_axis: int) -> tuple[Value, int, Value]:
    """The input with its zero point, and signed weights. A zero point that is not one constant is taken off first."""
    weights = _centred(b, node[1], node.optional(3), weight_axis, I16)
    weights = constant(narrowed(weights.array)) if weights.is_constant else weights
    zero = node.optional(2) or constant(0, node[0].dtype)
    if zero.is_constant and zero.type.size == 1:
        return node[0], zero.array.item(), weights
    return _centred(b, node[0], zero, x_axis, I16), 0, weights


@lowers("ConvInteger")
def _conv_integer(node: OnnxNode, b: Builder) -> Value:
    x, zero_point, weights = _integer_operands(node, b, 1, 0)
    op, bias = replace(conv_of(node, weights), zero_point=zero_point), constant(np.zeros(weights.shape[0], I32))
    return b.move_axis(b.apply(op, b.move_axis(x, 1, -1), b.move_axis(weights, 1, -1), bias), -1, 1)


@lowers("MatMulInteger")
def _matmul_integer(node: OnnxNode, b: Builder) -> Value:
    if not (node[1].is_constant and node[1].type.rank == 2):
        left, right = _centred(b, node[0], node.optional(2), -2, I32), _centred(b, node[1], node.optional(3), -1, I32)
        return matrix_product(b, left, right)
    x, zero_point, weights = _integer_operands(node, b, -2, 1)
    bias = constant(np.zeros(weights.shape[1], I32))
    return b.apply(Dense(zero_point=zero_point), x, b.transpose(weights, (1, 0)), bias)


@lowers(*_microsoft("DynamicQuantizeLSTM"))
def _dynamic_lstm(node: OnnxNode, b: Builder) -> Value | list[Value | None]:
    """As a float LSTM with the model's rounded weights."""

    def weights(index: int, first: int) -> Value:
        scale, zero = (
            b.reshape(node[at], (node[index].shape[0], 1, node[at].type.size // node[index].shape[0]))
            for at in (first, first + 1)
        )
        return b.transpose(_dequantized(b, node[index], scale, zero), (0, 2, 1))

    inputs = [node[0], weights(1, 8), weights(2, 10), *node.inputs[3:8]]
    results = LOWERINGS["LSTM"](replace(node, op_type="LSTM", inputs=inputs), b)
    return results if isinstance(results, Value) else list(results)
