"""Spectra of signals, and the windows and filter banks that go with them."""

import math

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.convolution import tap_positions
from alohac.ir.onnx_import.fourier import transformed, with_length
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis, numpy_dtype
from alohac.ir.onnx_import.shapes import known_number, pick
from alohac.ir.ops.window import Axis
from alohac.ir.types import F64, Array, TensorType, ceil_div

# The weights of the cosines of 0, 1 and 2 turns.
_WINDOWS = {"HannWindow": (0.5, -0.5), "HammingWindow": (25 / 46, -21 / 46), "BlackmanWindow": (0.42, -0.5, 0.08)}


def _require_signal(x: Value) -> None:
    fits = x.type.rank >= 2 and x.shape[-1] in (1, 2) and x.dtype.kind == "f"
    require(fits, f"it takes floats with a last axis of one real or two complex parts, not {x.type}")


def _spectrum(b: Builder, x: Value, bins: int, sign: int) -> Value:
    """Of x [..., length, parts]."""
    *rows, length, parts = x.shape
    y = transformed(b, b.move_axis(b.reshape(x, (math.prod(rows), length, parts)), 2, 1), bins, sign)
    return b.reshape(y, (*rows, bins, 2))


@lowers("DFT")
def _dft(node: OnnxNode, b: Builder) -> Value:
    x, inverse, onesided = node[0], node.get("inverse"), node.get("onesided")
    _require_signal(x)
    axis = known_number(node, 2, "axis") if node.optional(2) else node.get("axis", -2 if node.opset >= 20 else 1)
    axis = normalized_axis(axis, x.type.rank)
    require(axis < x.type.rank - 1, "the last axis holds the parts of a number, and cannot be transformed")
    length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = known_number(node, 1, "dft_length") if node.optional(1) else length
    require(length > 0, "dft_length must be positive")
    x, last = with_length(b, b.move_axis(x, axis, -2), x.type.rank - 2, length), x.type.rank - 1
    if not inverse:
        y = _spectrum(b, x, length // 2 + 1 if onesided else length, -1)
    elif not onesided:
        y = b.map(X * Literal(1 / length, x.dtype), _spectrum(b, x, length, 1))
    else:  # a bin and its conjugate add up to twice the real part of either
        twice = 2 * np.arange(length)[:, None]
        shares = constant(np.where(twice > length, 0, np.where(twice % length, 2, 1)) / length, x.dtype)
        y = b.take(_spectrum(b, b.map(X * Y, x, shares), length, 1), last, 0, 1)
    return b.move_axis(y, -2, axis)


@lowers("STFT")
def _stft(node: OnnxNode, b: Builder) -> Value:
    x, step, window = node[0], known_number(node, 1, "frame_step"), node.optional(2)
    x = b.reshape(x, (*x.shape, 1)) if x.type.rank == 2 else x  # as PyTorch exports it
    _require_signal(x)
    require(x.type.rank == 3, f"it takes [batch, samples, parts], not {x.type}")
    batch, samples, parts = x.shape
    length = known_number(node, 3, "frame_length") if node.optional(3) else window.type.size if window else samples
    require(step > 0 and 0 < length <= samples, f"frames of {length} every {step} do not fit {samples} samples")
    # Frames are put together from whole steps, which keeps the table of indices short.
    count, step = (samples - length) // step + 1, min(step, samples)
    steps = Axis(count + ceil_div(length, step) - 1, ceil_div(length, step))
    x = b.reshape(with_length(b, x, 1, steps.size * step), (batch, steps.size, step, parts))
    frames = b.reshape(pick(b, x, 1, tap_positions(steps)), (batch, count, steps.taps * step, parts))
    frames = b.take(frames, 2, 0, length)
    if window:
        frames = b.map(X * Y, frames, b.reshape(window, (length, 1)))
    return _spectrum(b, frames, length // 2 + 1 if node.get("onesided", 1) else length, -1)


def _table(node: OnnxNode, array: Array) -> Value:
    return constant(array, numpy_dtype(node.get("output_datatype", 1)))


@lowers(*_WINDOWS)
def _window(node: OnnxNode, b: Builder) -> Value:
    size, weights = TensorType((known_number(node, 0, "size"),), F64).size, _WINDOWS[node.op_type]
    if node.op_type == "HammingWindow" and node.opset >= 29:
        weights = (node.get("alpha", 0.54), -node.get("beta", 0.46))
    angles = 2 * np.pi * np.arange(size) / max(1, size if node.get("periodic", 1) else size - 1)
    return _table(node, np.sum([weight * np.cos(turns * angles) for turns, weight in enumerate(weights)], 0))


@lowers("MelWeightMatrix")
def _mel_weight_matrix(node: OnnxNode, b: Builder) -> Value:
    """As in ONNX's test data, the corners of the triangles are whole bins, and stop a step short of the upper edge."""
    names = ("num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz")
    bands, length, rate, low, high = (known_number(node, index, name) for index, name in enumerate(names))
    require(min(bands, length, rate) > 0 and 0 <= low <= high, "its sizes must be positive, and its edges in order")
    bins = np.arange(TensorType((length // 2 + 1, bands), F64).shape[0])[:, None]
    mels = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2, endpoint=False)
    corners = np.floor((length + 1) * 700 * np.expm1(mels) / rate)
    require(corners[-1] <= len(bins), "its upper edge is above half the sample rate")
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < peak, (bins - peak) / np.maximum(1, peak - left), (peak - bins) / np.maximum(1, right - peak)
    )
    return _table(node, np.maximum(0, 1 + slopes))
