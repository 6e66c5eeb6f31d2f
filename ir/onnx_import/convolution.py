"""Convolution, and the normalisations that go with it.

The IR's windows are channels-last, so each is wrapped in transposes, which the layout pass cancels.
"""

import math
from collections.abc import Sequence

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, Z, call
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.reduction import reduce_axes
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.onnx_import.typed import float_map
from alohac.ir.ops import Conv, MatMul, Pad, Pool
from alohac.ir.ops.window import Axis
from alohac.ir.types import F64, I64, Array, Ints, TensorType, ceil_div


def window_of(node: OnnxNode, taps: Sequence[int], sizes: Ints = ()) -> tuple[Ints, Ints, Ints]:
    """Strides, dilations and explicit pads, over the first input or over other `sizes`."""
    sizes = sizes or node[0].shape[2:]
    rank = len(sizes)
    require(
        1 <= rank <= 3,
        f"its input is {node[0].type}, but it takes 1 to 3 spatial axes after batch and channels",
    )
    strides, dilations = (tuple(node.get(name) or (1,) * rank) for name in ("strides", "dilations"))
    require(len(taps) == len(strides) == len(dilations) == rank, f"its window must have {rank} axes")
    require(min(*taps, *strides, *dilations) >= 1, "kernel sizes, strides and dilations must be positive")
    mode = node.get("auto_pad") or "NOTSET"
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad {mode!r} is not valid")
    if mode == "NOTSET":
        pads = tuple(node.get("pads") or (0,) * 2 * rank)
        require(len(pads) == 2 * rank and min(pads) >= 0, f"it needs {2 * rank} pads that are not negative")
        return strides, dilations, pads
    totals = [
        max(0, (ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.span - axis.size) * (mode != "VALID")
        for axis in map(Axis, sizes, taps, strides, dilations)
    ]
    smaller, larger = tuple(total // 2 for total in totals), tuple(ceil_div(total, 2) for total in totals)
    return strides, dilations, larger + smaller if mode == "SAME_LOWER" else smaller + larger


def unless_all(default: int, values: Ints) -> Ints:
    return () if set(values) == {default} else values


def conv_of(node: OnnxNode, weights: Value) -> Conv:
    strides, dilations, pads = window_of(node, weights.shape[2:])
    return Conv(unless_all(1, strides), unless_all(1, dilations), unless_all(0, pads), node.get("group", 1))


def tap_positions(axis: Axis) -> Array:
    """[outputs, taps]: what lies under each tap, which in the padding is outside the input."""
    TensorType((axis.outputs, axis.taps), I64)  # refuses absurd sizes at once
    return np.arange(axis.outputs)[:, None] * axis.stride + np.arange(axis.taps) * axis.dilation - axis.before


def windows(b: Builder, x: Value, tables: Sequence[Array]) -> Value:
    """[batch, *outputs, *taps, channels] from channels-last x, and each axis' positions as [outputs, taps]."""
    rank = len(tables)
    for axis in reversed(range(rank)):
        x = pick(b, x, 1 + axis, tables[axis])
    return b.transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1))


def padded_windows(b: Builder, x: Value, axes: Sequence[Axis], fill: float) -> Value:
    padded = b.apply(Pad((0, *(axis.before for axis in axes), 0), (0, *(axis.after for axis in axes), 0), fill), x)
    return windows(b, padded, [tap_positions(axis) + axis.before for axis in axes])


def convolved(b: Builder, op: Conv, x: Value, weights: Value, bias: Value | None) -> Value:
    """With operands in the IR's layout. It has no layer in float64, so that is a product with every window."""
    if x.dtype != F64:
        return b.apply(op, x, weights, bias or constant(np.zeros(weights.shape[0], weights.dtype)))
    shape, axes = op.sum_shape(x.shape, weights.shape), op.axes(x.shape, weights.shape)
    rows, taps, depth = math.prod(shape[:-1]), math.prod(weights.shape[1:-1]), weights.shape[-1]
    patches = padded_windows(b, x, axes, 0)
    patches = b.move_axis(b.reshape(patches, (rows, taps, op.groups, depth)), 2, 0)
    filters = b.move_axis(b.reshape(weights, (op.groups, shape[-1] // op.groups, taps * depth)), 1, 2)
    sums = b.apply(MatMul(), b.reshape(patches, (op.groups, rows, taps * depth)), filters)
    y = b.reshape(b.move_axis(sums, 0, 1), shape)
    return b.map(X + Y, y, b.reshape(bias, shape[-1:])) if bias else y


@lowers("Conv")
def _conv(node: OnnxNode, b: Builder) -> Value:
    op = conv_of(node, node[1])
    return b.move_axis(
        convolved(b, op, b.move_axis(node[0], 1, -1), b.move_axis(node[1], 1, -1), node.optional(2)), -1, 1
    )


def per_channel(b: Builder, parameter: Value, x: Value) -> Value:
    return b.reshape(parameter, parameter.shape + (1,) * (x.type.rank - 1 - parameter.type.rank))


@lowers("BatchNormalization")
def _batch_norm(node: OnnxNode, b: Builder) -> list[Value]:
    x, running = node[0], []
    gain, shift, mean, variance = (per_channel(b, converted(b, node[index], x.dtype), x) for index in range(1, 5))
    if node.get("training_mode"):
        axes, momentum = (0, *range(2, x.type.rank)), node.get("momentum", 0.9)
        mean = reduce_axes(b, "mean", x, axes)
        variance = reduce_axes(b, "mean", b.map((X - Y) * (X - Y), x, mean), axes)
        for old, new in ((node[3], mean), (node[4], variance)):
            new = converted(b, b.reshape(new, old.shape), old.dtype)
            running.append(float_map(b, X * momentum + Y * (1 - momentum), old, new))
    scale = b.map(X / call("sqrt", Y + Literal(node.get("epsilon", 1e-5), variance.dtype)), gain, variance)
    return [b.map(X * Y + Z, x, scale, b.map(X - Y * Z, shift, mean, scale)), *running]


@lowers("LRN")
def _local_response_norm(node: OnnxNode, b: Builder) -> Value:
    x, size = b.move_axis(node[0], 1, -1), node.get("size")
    pads = ((size - 1) // 2, size // 2)
    squares = b.reshape(b.map(X * X, x), (x.type.size // x.shape[-1], x.shape[-1], 1))
    means = b.reshape(b.apply(Pool("mean", (size,), pads=pads, counted_pads=pads), squares), x.shape)
    divisor = call("pow", Y * node.get("alpha", 1e-4) + node.get("bias", 1.0), node.get("beta", 0.75))
    return b.move_axis(b.map(X / divisor, x, means), -1, 1)
