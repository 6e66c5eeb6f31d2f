"""Convolution, pooling and the normalisations that go with them.

The IR's are channels-last, so each is wrapped in transposes, which the layout pass cancels.
"""

from collections.abc import Sequence

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, Z, call
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.ops import Conv, Pool, Reduce
from alohac.ir.ops.window import Axis
from alohac.ir.types import Ints, ceil_div


def _window(node: OnnxNode, taps: Sequence[int]) -> tuple[Ints, Ints, Ints]:
    """Strides, dilations and explicit pads."""
    sizes = node[0].shape[2:]
    rank = len(sizes)
    require(
        1 <= rank <= 3,
        f"its input is {node[0].type}, but it takes 1 to 3 spatial axes after batch and channels",
    )
    strides, dilations = (tuple(node.get(name) or (1,) * rank) for name in ("strides", "dilations"))
    require(min(strides) >= 1, "strides must be positive")
    mode = node.get("auto_pad") or "NOTSET"
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad {mode!r} is not valid")
    if mode == "NOTSET":
        return strides, dilations, tuple(node.get("pads") or (0,) * 2 * rank)
    totals = [
        max(0, (ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.span - axis.size) * (mode != "VALID")
        for axis in map(Axis, sizes, taps, strides, dilations)
    ]
    smaller, larger = tuple(total // 2 for total in totals), tuple(ceil_div(total, 2) for total in totals)
    return strides, dilations, larger + smaller if mode == "SAME_LOWER" else smaller + larger


def _unless_all(default: int, values: Ints) -> Ints:
    return () if set(values) == {default} else values


def conv_of(node: OnnxNode, weights: Value) -> Conv:
    strides, dilations, pads = _window(node, weights.shape[2:])
    return Conv(_unless_all(1, strides), _unless_all(1, dilations), _unless_all(0, pads), node.get("group", 1))


@lowers("Conv")
def _conv(node: OnnxNode, b: Builder) -> Value:
    op, weights = conv_of(node, node[1]), b.move_axis(node[1], 1, -1)
    bias = node.optional(2) or constant(np.zeros(weights.shape[0], weights.dtype))
    return b.move_axis(b.apply(op, b.move_axis(node[0], 1, -1), weights, bias), -1, 1)


def _ceil_mode_pad(axis: Axis) -> int:
    """The end pad that rounds the output size up, short of a window that would start in that pad."""
    outputs = ceil_div(axis.size + axis.before + axis.after - axis.span, axis.stride) + 1
    if axis.position(outputs - 1, 0) >= axis.size:
        outputs -= 1
    return max(0, axis.position(outputs - 1, axis.taps - 1) + 1 - axis.size)


@lowers("MaxPool", "AveragePool")
def _pool(node: OnnxNode, b: Builder) -> Value:
    taps = tuple(node.get("kernel_shape"))
    strides, dilations, pads = _window(node, taps)
    counted, rank = pads if node.get("count_include_pad") else (), len(taps)
    if node.get("ceil_mode"):
        axes = map(Axis, node[0].shape[2:], taps, strides, dilations, pads[:rank], pads[rank:])
        pads = pads[:rank] + tuple(map(_ceil_mode_pad, axes))
    op = Pool(
        "max" if node.op_type == "MaxPool" else "mean",
        taps,
        _unless_all(1, strides),
        _unless_all(1, dilations),
        _unless_all(0, pads),
        _unless_all(0, counted),
    )
    return b.move_axis(b.apply(op, b.move_axis(node[0], 1, -1)), -1, 1)


def _spatial_axes(x: Value) -> Ints:
    return tuple(range(2, x.type.rank))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode, b: Builder) -> Value:
    return b.apply(Reduce("max" if "Max" in node.op_type else "mean", _spatial_axes(node[0])), node[0])


def per_channel(b: Builder, parameter: Value, x: Value) -> Value:
    return b.reshape(parameter, parameter.shape + (1,) * (x.type.rank - 1 - parameter.type.rank))


@lowers("BatchNormalization")
def _batch_norm(node: OnnxNode, b: Builder) -> Value:
    require(not node.get("training_mode"), "it is in training mode; export the model for inference")
    x = node[0]
    gain, shift, mean, variance = (per_channel(b, node[index], x) for index in range(1, 5))
    scale = b.map(X / call("sqrt", Y + Literal(node.get("epsilon", 1e-5), variance.dtype)), gain, variance)
    return b.map(X * Y + Z, x, scale, b.map(X - Y * Z, shift, mean, scale))


@lowers("LRN")
def _local_response_norm(node: OnnxNode, b: Builder) -> Value:
    x, size = b.move_axis(node[0], 1, -1), node.get("size")
    pads = ((size - 1) // 2, size // 2)
    squares = b.reshape(b.map(X * X, x), (x.type.size // x.shape[-1], x.shape[-1], 1))
    means = b.reshape(b.apply(Pool("mean", (size,), pads=pads, counted_pads=pads), squares), x.shape)
    divisor = call("pow", Y * node.get("alpha", 1e-4) + node.get("bias", 1.0), node.get("beta", 0.75))
    return b.move_axis(b.map(X / divisor, x, means), -1, 1)


@lowers("ConvTranspose")
def _conv_transpose(node: OnnxNode, b: Builder) -> Value:
    """One convolution computes every phase of the stride as channels of its own, which are then interleaved."""
    x, weights, groups = node[0], node[1], node.get("group", 1)
    require(weights.is_constant, "its weights must be constant")
    (batch, _, *sizes), (_, per_group, *taps) = x.shape, weights.shape
    rank = len(sizes)
    strides, dilations, pads = _window(node, taps)
    spans = [(tap - 1) * dilation + 1 for tap, dilation in zip(taps, dilations, strict=True)]
    reach = [ceil_div(span, stride) for span, stride in zip(spans, strides, strict=True)]
    starts, outputs = _transposed_extent(node, sizes, spans, strides, pads)

    dense = np.zeros((*weights.shape[:2], *(r * s for r, s in zip(reach, strides, strict=True))), weights.dtype)
    dense[
        slice(None), slice(None), *(slice(0, span, dilation) for span, dilation in zip(spans, dilations, strict=True))
    ] = weights.array
    phased = dense.reshape(groups, -1, per_group, *(n for pair in zip(reach, strides, strict=True) for n in pair))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    filters = np.flip(phased, tuple(tap_axes)).transpose(0, *phase_axes, 2, *tap_axes, 1)
    filters = filters.reshape(-1, *reach, filters.shape[-1])

    steps = [ceil_div(start + size, stride) for start, size, stride in zip(starts, outputs, strides, strict=True)]
    before = tuple(r - 1 for r in reach)
    after = tuple(max(0, step - size) for step, size in zip(steps, sizes, strict=True))
    bias = constant(np.zeros(len(filters), weights.dtype))
    y = b.apply(Conv(pads=before + after, groups=groups), b.move_axis(x, 1, -1), constant(filters), bias)

    grid = y.shape[1:-1]
    y = b.reshape(y, (batch, *grid, groups, *strides, per_group))
    interleaved = [axis for index in range(rank) for axis in (1 + index, 2 + rank + index)]
    y = b.transpose(y, (0, *interleaved, 1 + rank, 2 + 2 * rank))
    y = b.reshape(y, (batch, *(n * stride for n, stride in zip(grid, strides, strict=True)), groups * per_group))
    y = b.crop(y, (0, *starts, 0), (batch, *outputs, groups * per_group))
    return b.move_axis(y if node.optional(2) is None else b.map(X + Y, y, node[2]), -1, 1)


def _transposed_extent(
    node: OnnxNode, sizes: list[int], spans: list[int], strides: Ints, pads: Ints
) -> tuple[Ints, Ints]:
    """Where the result starts in the full transposed convolution, and its size."""
    rank, mode = len(sizes), node.get("auto_pad") or "NOTSET"
    extra = node.get("output_padding") or [0] * rank
    full = [(n - 1) * stride + span + more for n, stride, span, more in zip(sizes, strides, spans, extra, strict=True)]
    if wanted := node.get("output_shape"):
        outputs = tuple(wanted[-rank:])
    elif mode.startswith("SAME"):
        outputs = tuple(n * stride for n, stride in zip(sizes, strides, strict=True))
    else:
        return pads[:rank], tuple(n - pads[axis] - pads[axis + rank] for axis, n in enumerate(full))
    totals = [max(0, n - size) for n, size in zip(full, outputs, strict=True)]
    return tuple(total // 2 if mode == "SAME_UPPER" else ceil_div(total, 2) for total in totals), outputs
