"""Pooling, and its inverse."""

import math

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import X, Y, cast, integer
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.convolution import padded_windows, tap_positions, unless_all, window_of, windows
from alohac.ir.onnx_import.indexing import positions, zeros
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.reduction import lp_norm, lp_parts
from alohac.ir.onnx_import.typed import float_map
from alohac.ir.ops import Gather, Pool, Reduce
from alohac.ir.ops.scatter import Scatter
from alohac.ir.ops.sort import Sort
from alohac.ir.ops.window import Axis
from alohac.ir.types import F64, I32, I64, Array, Ints, ceil_div, dense_strides


def _ceil_mode_pad(axis: Axis) -> int:
    """The end pad that rounds the output size up, short of a window that would start in that pad."""
    outputs = ceil_div(axis.size + axis.before + axis.after - axis.span, axis.stride) + 1
    if axis.position(outputs - 1, 0) >= axis.size:
        outputs -= 1
    return max(0, axis.position(outputs - 1, axis.taps - 1) + 1 - axis.size)


def _pool_of(node: OnnxNode) -> Pool:
    taps = tuple(node.get("kernel_shape"))
    strides, dilations, pads = window_of(node, taps)
    counted, rank = pads if node.get("count_include_pad") else (), len(taps)
    if node.get("ceil_mode"):
        axes = map(Axis, node[0].shape[2:], taps, strides, dilations, pads[:rank], pads[rank:])
        pads = pads[:rank] + tuple(map(_ceil_mode_pad, axes))
    # ONNX also counts what ceil_mode adds. PyTorch does not, and its exports rely on that, but it has no dilation.
    if node.op_type == "LpPool" or (counted and max(dilations) > 1):
        counted = pads
    return Pool(
        "max" if node.op_type == "MaxPool" else "mean",
        taps,
        unless_all(1, strides),
        unless_all(1, dilations),
        unless_all(0, pads),
        unless_all(0, counted),
    )


def _pooled(b: Builder, op: Pool, x: Value) -> Value:
    """The IR's pool has no kernel for float64, so that is a reduction of every window."""
    if x.dtype != F64:
        return b.apply(op, x)
    (result,), rank = op.infer([x.type]), len(op.taps)
    every = padded_windows(b, x, op.axes(x.shape), -math.inf if op.kind == "max" else 0)
    reduction = Reduce("max" if op.kind == "max" else "sum", tuple(range(1 + rank, 1 + 2 * rank)))
    y = b.reshape(b.apply(reduction, every), result.shape)
    return y if op.kind == "max" else b.map(X / Y, y, constant(op.divisors(x.shape), F64))


@lowers("MaxPool", "AveragePool")
def _pool(node: OnnxNode, b: Builder) -> list[Value | None]:
    op, x = _pool_of(node), b.move_axis(node[0], 1, -1)
    y = b.move_axis(_pooled(b, op, x), -1, 1)
    return [y, _winners(b, x, op.axes(x.shape), node.get("storage_order", 0)) if any(node.wanted[1:]) else None]


def _positions_inside(axis: Axis) -> Array:
    """A tap on padding repeats the nearest tap on the input, which leaves the first maximum where it is."""
    at = tap_positions(axis)
    inside = np.where(at < 0, at % axis.dilation, np.minimum(at, axis.size - 1 - (axis.size - 1 - at) % axis.dilation))
    return np.asarray(np.clip(inside, 0, axis.size - 1))


def _winners(b: Builder, x: Value, axes: tuple[Axis, ...], column_major: bool) -> Value:
    """Where each window of channels-last x has its first maximum, counted through the model's own layout."""
    (batch, *_, channels), space, rank = x.shape, x.shape[1:-1], len(axes)
    tables, taps = list(map(_positions_inside, axes)), tuple(axis.taps for axis in axes)
    shape = (batch, channels, *(axis.outputs for axis in axes))
    candidates = b.reshape(b.move_axis(windows(b, x, tables), -1, 1), (*shape, math.prod(taps)))
    winner = b.reshape(b.apply(Sort(1, descending=True), candidates), shape)
    planes = b.reshape(positions(batch * channels, 0, 1), (batch, channels, *(1,) * rank))
    total = b.map(X * integer(math.prod(space)), planes)
    strides = dense_strides(space[::-1])[::-1] if column_major else dense_strides(space)
    for index, (table, apart, stride) in enumerate(zip(tables, dense_strides(taps), strides, strict=True)):
        tap = X / integer(apart) - X / integer(apart * taps[index]) * integer(taps[index])
        entry = b.map(tap + Y * integer(taps[index]), winner, positions(len(table), index, rank))
        total = b.map(X + Y, total, b.apply(Gather(0), constant(table.reshape(-1) * stride, I32), entry))
    return b.map(cast(X, I64), total)


@lowers("LpPool")
def _lp_pool(node: OnnxNode, b: Builder) -> Value:
    op, (power, root) = _pool_of(node), lp_parts(node.get("p", 2))
    means = _pooled(b, op, float_map(b, power, b.move_axis(node[0], 1, -1)))
    return b.move_axis(float_map(b, root.of(X * float(math.prod(op.taps))), means), -1, 1)


def _spatial_axes(x: Value) -> Ints:
    return tuple(range(2, x.type.rank))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode, b: Builder) -> Value:
    return b.apply(Reduce("max" if "Max" in node.op_type else "mean", _spatial_axes(node[0])), node[0])


@lowers("GlobalLpPool")
def _global_lp_pool(node: OnnxNode, b: Builder) -> Value:
    return lp_norm(b, node[0], _spatial_axes(node[0]), node.get("p", 2))


@lowers("MaxUnpool")
def _max_unpool(node: OnnxNode, b: Builder) -> Value:
    x, taps = node[0], node.get("kernel_shape")
    rank = x.type.rank - 2
    strides, pads = node.get("strides") or [1] * rank, node.get("pads") or [0] * 2 * rank
    require(len(taps) == len(strides) == len(pads) / 2 == rank, f"its window must have {rank} axes")
    spans = zip(x.shape[2:], strides, taps, pads, pads[rank:], strict=False)
    space = [(size - 1) * stride + span - before - after for size, stride, span, before, after in spans]
    shape = node.ints(2, "output_shape", (*x.shape[:2], *space))
    require(len(shape) == x.type.rank and min(shape) > 0, f"it cannot unpool {x.type} to {list(shape)}")
    return b.reshape(b.apply(Scatter(0), zeros(b, (math.prod(shape),), x), node[1], x), shape)
