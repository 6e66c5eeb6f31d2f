"""Operators that read an image at computed positions."""

import math

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, X, Y, Z, call, clamp, integer
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.convolution import conv_of, convolved
from alohac.ir.onnx_import.indexing import positions
from alohac.ir.onnx_import.interpolation import LINEAR, Taps, blend, cubic, joined, taps_around, zero_outside
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.onnx_import.typed import as_float, float_map
from alohac.ir.ops import Conv
from alohac.ir.types import TensorType

_FILTERS = {"linear": LINEAR, "cubic": cubic(-0.75)}


def _sampled(b: Builder, x: Value, axes: list[Taps], groups: int = 1) -> Value:
    """From x [batch, channels, *space] and taps [batch, ..., groups, taps]: [batch, ..., groups, channels / groups]."""
    (batch, channels, *space), taps = x.shape, joined(b, axes, x.shape[2:])
    rank, pixels = taps.indices.type.rank, math.prod(space)
    indices = taps.indices
    if groups > 1:
        indices = b.map(X * integer(groups) + Y, indices, positions(groups, rank - 2, rank))
    if batch > 1:
        indices = b.map(X + Y * integer(pixels * groups), indices, positions(batch, 0, rank))
    rows = b.reshape(b.move_axis(x, 1, -1), (batch * pixels * groups, channels // groups))
    return blend(b, rows, 0, Taps(indices, taps.weights))


def _reflected(low: float, high: float) -> Expr:
    """Folds a position back and forth until it lies between the two."""
    if low == high:
        return X * 0.0
    span = high - low
    turns = call("round", (X - low) / (2 * span))
    return call("abs", X - low - turns * (2 * span)) + low


def _grid_taps(node: OnnxNode, b: Builder, coordinate: Value, size: int) -> Taps:
    mode, padding = node.get("mode", "linear").removeprefix("bi"), node.get("padding_mode", "zeros")
    require(mode in ("nearest", *_FILTERS), f"mode {mode!r} is not valid")
    require(padding in ("zeros", "border", "reflection"), f"padding_mode {padding!r} is not valid")
    if node.get("align_corners"):
        at, reflected = (X + 1.0) / 2.0 * (size - 1.0), _reflected(0.0, size - 1.0)
    else:
        at, reflected = ((X + 1.0) * float(size) - 1.0) / 2.0, _reflected(-0.5, size - 0.5)
    # So far out, every tap is outside; nearer ones keep a fraction, and infinite ones would give NaN.
    position = float_map(b, at if padding == "reflection" else clamp(at, -3.0, size + 2.0), coordinate)
    if mode == "nearest":
        index = b.reshape(b.map(call("round", X), position), (*position.shape, 1))
        taps = Taps(index, constant(np.ones(1, index.dtype)))
    else:
        taps = taps_around(b, position, _FILTERS[mode])
    if padding == "reflection":
        return Taps(float_map(b, reflected, taps.indices), taps.weights)
    return zero_outside(b, taps, size) if padding == "zeros" else taps


@lowers("GridSample")
def _grid_sample(node: OnnxNode, b: Builder) -> Value:
    x, rank = as_float(b, node[0]), node[0].type.rank - 2
    fits = rank >= 1 and node[1].type.rank == rank + 2 and node[1].shape[:: rank + 1] == (x.shape[0], rank)
    require(fits, f"the grid {node[1].type} does not fit {x.type}")
    grid = converted(b, node[1], x.dtype)
    coordinates = [pick(b, grid, rank + 1, np.array(axis)) for axis in reversed(range(rank))]
    y = _sampled(b, x, [_grid_taps(node, b, *pair) for pair in zip(coordinates, x.shape[2:], strict=True)])
    return b.move_axis(converted(b, y, node[0].dtype), -1, 1)


@lowers("AffineGrid")
def _affine_grid(node: OnnxNode, b: Builder) -> Value:
    theta, space = node[0], node.ints(1, "size")[2:]
    rank = len(space)
    require(rank and theta.shape[1:] == (rank, rank + 1), f"{theta.type} does not transform {rank} axes")
    TensorType((theta.shape[0], *space, rank), theta.dtype)  # refuses absurd sizes at once

    def column(index: int) -> Value:
        return b.reshape(b.take(theta, 2, index, 1), (theta.shape[0], *(1,) * rank, rank))

    grid = column(rank)
    for axis, size in enumerate(space):
        steps = 2 * positions(size, axis, rank + 1).array
        at = steps / max(1, size - 1) - 1 if node.get("align_corners") else (steps + 1) / size - 1
        grid = b.map(X + Y * Z, grid, column(rank - 1 - axis), constant(at, theta.dtype))
    return grid


@lowers("DeformConv")
def _deform_conv(node: OnnxNode, b: Builder) -> Value:
    """Samples each window's taps side by side, and convolves those."""
    x, weights, groups = node[0], b.move_axis(node[1], 1, -1), node.get("offset_group", 1)
    conv, (batch, channels, *_) = conv_of(node, node[1]), x.shape
    require(groups > 0 and channels % groups == 0, f"{groups} offset groups do not divide {channels} channels")
    axes = conv.axes((batch, *x.shape[2:], channels), weights.shape)
    rank, space, window = len(axes), tuple(axis.outputs for axis in axes), weights.shape[1:-1]
    count = math.prod(window)

    def by_tap(value: Value, parts: int) -> Value:
        """[parts, batch, *space, taps, groups]"""
        require(value.shape == (batch, groups * count * parts, *space), f"{value.type} does not fit its result")
        split = b.reshape(value, (batch, groups, count, parts, *space))
        return b.transpose(split, (3, 0, *range(4, 4 + rank), 2, 1))

    offsets, taps = by_tap(node[2], rank), []
    for index, (axis, tap) in enumerate(zip(axes, np.indices(window).reshape(rank, count, 1), strict=True)):
        start = positions(axis.outputs, index, rank + 2).array * axis.stride - axis.before
        regular = constant(start + tap * axis.dilation, x.dtype)
        at = float_map(b, clamp(X + Y, -2.0, axis.size + 1.0), pick(b, offsets, 0, np.array(index)), regular)
        taps.append(zero_outside(b, taps_around(b, at, LINEAR), axis.size))
    if mask := node.optional(4):
        mask = b.reshape(by_tap(mask, 1), (batch, *space, count, groups, 1))
        taps[0] = Taps(taps[0].indices, b.map(X * Y, taps[0].weights, mask))
    samples = b.reshape(_sampled(b, x, taps, groups), (1, batch * math.prod(space) * count, channels))
    flat = b.reshape(weights, (weights.shape[0], count, weights.shape[-1]))
    y = convolved(b, Conv((count,), groups=conv.groups), samples, flat, node.optional(3))
    return b.move_axis(b.reshape(y, (batch, *space, weights.shape[0])), -1, 1)
