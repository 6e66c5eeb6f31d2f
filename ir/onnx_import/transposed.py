"""Operators that spread each input over a window of the result."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.errors import require
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.convolution import convolved, tap_positions, window_of
from alohac.ir.onnx_import.indexing import zeros
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.ops import Broadcast, Conv, Pad
from alohac.ir.ops.scatter import Scatter
from alohac.ir.ops.window import Axis, window_axes
from alohac.ir.types import I32, Array, Ints, ceil_div

_MAX_PHASES = 8  # that get a convolution each


@dataclass(frozen=True)
class _Layer:
    """A transposed convolution. An axis' `before` is where the result starts in the uncropped one."""

    x: Value  # channels-last
    weights: Value  # as ONNX has them
    bias: Value | None
    groups: int
    axes: list[Axis]
    outputs: Ints


def _phase_filters(b: Builder, weights: Value, groups: int, axes: list[Axis]) -> Value:
    """From [in, out / groups, *taps] to [groups * phases * out / groups, *taps of a phase, in / groups]."""
    (inputs, per_group, *_), rank = weights.shape, len(axes)
    weights = b.apply(Pad((0,) * (2 + rank), (0, 0, *(1,) * rank)), weights)  # the zero for the gaps between taps
    for index, axis in reversed(list(enumerate(axes, 2))):
        reach = ceil_div(axis.span, axis.stride)
        weights.type.with_shape(replaced(weights.shape, index, reach * axis.stride))  # refuses absurd sizes at once
        tap, gap = np.divmod(np.arange(reach * axis.stride).reshape(reach, axis.stride)[::-1], axis.dilation)
        weights = pick(b, weights, index, np.where(gap, axis.taps, np.minimum(tap, axis.taps)))
    weights = b.reshape(weights, (groups, inputs // groups, *weights.shape[1:]))
    weights = b.transpose(weights, (0, *range(4, 3 + 2 * rank, 2), 2, *range(3, 3 + 2 * rank, 2), 1))
    return b.reshape(
        weights, (groups * math.prod(axis.stride for axis in axes) * per_group, *weights.shape[2 + rank :])
    )


def _all_phases_at_once(b: Builder, layer: _Layer) -> Value:
    """One convolution computes every phase of the stride as channels of its own, which are then interleaved."""
    x, groups, axes, bias = layer.x, layer.groups, layer.axes, layer.bias
    batch, per_group, rank, strides = x.shape[0], layer.weights.shape[1], len(axes), [axis.stride for axis in axes]
    filters = _phase_filters(b, layer.weights, groups, axes)
    if bias:
        bias = b.apply(Broadcast((groups, math.prod(strides), per_group)), b.reshape(bias, (groups, 1, per_group)))
        bias = b.reshape(bias, filters.shape[:1])
    before = tuple(reach - 1 for reach in filters.shape[1:-1])
    after = tuple(
        max(0, ceil_div(axis.before + size, axis.stride) - axis.size)
        for axis, size in zip(axes, layer.outputs, strict=True)
    )
    y = convolved(b, Conv(pads=before + after, groups=groups), x, filters, bias)
    grid = y.shape[1:-1]
    y = b.reshape(y, (batch, *grid, groups, *strides, per_group))
    interleaved = [axis for index in range(rank) for axis in (1 + index, 2 + rank + index)]
    y = b.transpose(y, (0, *interleaved, 1 + rank, 2 + 2 * rank))
    y = b.reshape(y, (batch, *(n * stride for n, stride in zip(grid, strides, strict=True)), groups * per_group))
    return b.crop(y, (0, *(axis.before for axis in axes), 0), (batch, *layer.outputs, groups * per_group))


def _phase(axis: Axis, outputs: int, phase: int) -> tuple[Array, int, int]:
    """The taps that reach the results of one phase, in a convolution's order, and that convolution's pads."""
    shift, first = divmod(axis.before + phase, axis.stride)
    taps = np.arange(first, axis.taps, axis.stride)[::-1]
    return taps, len(taps) - 1 - shift, ceil_div(outputs, axis.stride) + shift - axis.size


def _phase_by_phase(b: Builder, layer: _Layer) -> Value | None:
    """A convolution for each phase, so that none has more taps than it needs, and a depthwise layer stays one."""
    axes, groups, (inputs, per_group, *taps) = layer.axes, layer.groups, layer.weights.shape
    is_needless = groups == 1 and not any(axis.taps % axis.stride for axis in axes)
    is_plain = all(axis.dilation == 1 and axis.taps >= axis.stride for axis in axes)
    if is_needless or not is_plain or math.prod(axis.stride for axis in axes) > _MAX_PHASES:
        return None
    phases = [
        [_phase(axis, size, at) for at in range(axis.stride)] for axis, size in zip(axes, layer.outputs, strict=True)
    ]
    if any(min(pads) < 0 for _, *pads in itertools.chain(*phases)):
        return None
    weights = b.move_axis(b.reshape(layer.weights, (groups, inputs // groups, per_group, *taps)), 1, -1)
    weights = b.reshape(weights, (groups * per_group, *taps, inputs // groups))

    def interleaved(filters: Value, before: Ints, after: Ints) -> Value:
        """Of the phases along the axes that have no pads yet."""
        if (axis := len(before) + 1) > len(axes):
            return convolved(b, Conv(pads=before + after, groups=groups), layer.x, filters, layer.bias)
        parts = [
            interleaved(pick(b, filters, axis, own), (*before, start), (*after, end))
            for own, start, end in phases[axis - 1]
        ]
        shape = parts[0].shape
        joined = b.concat([b.reshape(part, (*shape[: axis + 1], 1, *shape[axis + 1 :])) for part in parts], axis + 1)
        return b.reshape(joined, replaced(shape, axis, shape[axis] * len(parts)))

    y = interleaved(weights, (), ())
    return b.crop(y, (0,) * y.type.rank, (y.shape[0], *layer.outputs, y.shape[-1]))


@lowers("ConvTranspose")
def _conv_transpose(node: OnnxNode, b: Builder) -> Value:
    x, weights, groups = node[0], node[1], node.get("group", 1)
    sizes, taps = x.shape[2:], weights.shape[2:]
    strides, dilations, pads = window_of(node, taps)
    fits = groups > 0 and weights.shape[0] == x.shape[1] and not x.shape[1] % groups
    require(fits, f"weights {weights.type} in {groups} group(s) do not fit {x.type}")
    spans = [axis.span for axis in map(Axis, sizes, taps, strides, dilations)]
    starts, outputs = _transposed_extent(node, sizes, spans, strides, pads)
    require(min(outputs) > 0, "its pads leave no result")
    axes = list(map(Axis, sizes, taps, strides, dilations, starts))
    layer = _Layer(b.move_axis(x, 1, -1), weights, node.optional(2), groups, axes, outputs)
    return b.move_axis(_phase_by_phase(b, layer) or _all_phases_at_once(b, layer), -1, 1)


def _transposed_extent(node: OnnxNode, sizes: Ints, spans: list[int], strides: Ints, pads: Ints) -> tuple[Ints, Ints]:
    """Where the result starts in the full transposed convolution, and its size."""
    rank, mode = len(sizes), node.get("auto_pad") or "NOTSET"
    extra = node.get("output_padding") or [0] * rank
    full = [(n - 1) * stride + span + more for n, stride, span, more in zip(sizes, strides, spans, extra, strict=True)]
    if wanted := node.get("output_shape"):
        require(len(wanted) >= rank, f"output_shape must have {rank} sizes")
        outputs = tuple(wanted[-rank:])
    elif mode.startswith("SAME"):
        outputs = tuple(n * stride for n, stride in zip(sizes, strides, strict=True))
    else:
        return pads[:rank], tuple(n - pads[axis] - pads[axis + rank] for axis, n in enumerate(full))
    totals = [max(0, n - size) for n, size in zip(full, outputs, strict=True)]
    return tuple(total // 2 if mode == "SAME_UPPER" else ceil_div(total, 2) for total in totals), outputs


@lowers("Col2Im")
def _col2im(node: OnnxNode, b: Builder) -> Value:
    """Adds up the overlapping blocks along one axis at a time."""
    x, sizes, taps = node[0], node.ints(1, "image_shape"), node.ints(2, "block_shape")
    axes, rank = window_axes(sizes, taps, *window_of(node, taps, sizes)), len(sizes)
    blocks = [axis.outputs for axis in axes]
    fits = x.type.rank == 3 and not x.shape[1] % math.prod(taps) and x.shape[2] == math.prod(blocks)
    require(fits, f"{x.type} does not hold {blocks} blocks of {list(taps)}")
    x = b.reshape(x, (x.shape[0], x.shape[1] // math.prod(taps), *taps, *blocks))
    x = b.transpose(x, (0, 1, *itertools.chain(*((2 + index, 2 + rank + index) for index in range(rank)))))
    for index, axis in enumerate(axes, 2):
        image, at = zeros(b, (*x.shape[:index], axis.size, *x.shape[index + 2 :]), x), tap_positions(axis).T
        x = b.apply(
            Scatter(index, "add"), image, constant(np.where(at < 0, axis.size, np.minimum(at, axis.size)), I32), x
        )
    return x
