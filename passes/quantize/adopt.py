"""Prepares a model that arrives quantized: finds the integers behind each layer's weights.

Import folds a model's weights to floats, so that every pass can transpose and scale them. They still lie on a
grid in each output channel, which is recovered here exactly.
"""

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.expr import X
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Linear, Weights
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, I8, I16, Array
from alohac.passes.quantize.marks import format_of, rounded
from alohac.passes.quantize.rounding import MAX_SUM, Grid, data_bits, largest_sums, round_weights

# The largest integer of a channel, most likely first. Weights with a zero point reach 255.
_PEAKS = (127, 128, 7, 8, *range(126, 8, -1), *range(255, 128, -1), *range(6, 0, -1))
_PROBES = 16


def weights_node(b: Builder, integers: Array, steps: Array, bits: int) -> Value:
    shaped = steps if steps.ndim == integers.ndim else steps.reshape(-1, *[1] * (integers.ndim - 1))
    return b.apply(Weights(bits), constant(integers), constant(shaped, F32))


def _on_grid(rows: Array, steps: Array) -> Array:
    ratios = rows / steps[:, None]
    return np.asarray((np.abs(ratios - np.rint(ratios)) < 1e-4).all(axis=1))


def _grid_steps(weights: Array) -> Array | None:
    rows = weights.reshape(len(weights), -1)
    peaks = np.abs(rows).max(axis=1).astype(np.float64)
    steps = np.where(peaks == 0, max(peaks.max(), 1e-20) / 2**16, np.nan)
    for peak in _PEAKS:
        left = np.flatnonzero(np.isnan(steps))
        for columns in (slice(_PROBES), slice(None)):
            left = left[_on_grid(rows[left, columns], peaks[left] / peak)]
        steps[left] = peaks[left] / peak
    if np.isnan(steps).any():
        return None
    common = np.gcd.reduce(np.rint(rows / steps[:, None]).astype(np.int32), axis=1)
    return np.asarray(steps * np.maximum(common, 1))


def _exact(weights: Array) -> tuple[Array, Array, int] | None:
    steps = _grid_steps(weights)
    if steps is None:
        return None
    multiples = steps / steps.min()
    if np.abs(multiples - np.rint(multiples)).max() < 1e-5 and np.abs(weights).max() < 128.5 * steps.min():
        steps = np.full_like(steps, steps.min())  # the model has one scale, so the layer needs no table of them
    integers = np.rint(weights / steps.reshape(-1, *[1] * (weights.ndim - 1)))
    bits = next(
        bits for bits in (4, 8, 16) if -(2 ** (bits - 1)) <= integers.min() and integers.max() < 2 ** (bits - 1)
    )
    return integers.astype(I16 if bits == 16 else I8), steps, bits


def _coarser(x: Format) -> Format:
    return Format("i16", x.scale * 2, 0, (x.low - x.zero_point) // 2, (x.high - x.zero_point) // 2)


def _adopt(node: Node, b: Rewriter) -> Value | None:
    if not (isinstance(node.op, Linear) and node.op.then == X and (x_format := format_of(node.inputs[0]))):
        return None
    x, weights, bias = node.inputs[:3]
    if not (weights.is_constant and bias.is_constant and np.isfinite(weights.array).all()):
        return None
    exact, fitted = _exact(weights.array), x_format
    # Where 32 bits cannot hold a sum, a 16-bit input gives up bits first.
    while fitted.magnitude > 2 ** (data_bits(weights.array, 16) - 1) > 256:
        if exact and largest_sums(exact[0], fitted).max() <= MAX_SUM:
            break
        fitted = _coarser(fitted)
    if not exact or largest_sums(exact[0], fitted).max() > MAX_SUM:
        exact = (*round_weights(weights.array, Grid(16), fitted), 16)
    return b.apply(node.op, x if fitted == x_format else rounded(b, x, fitted), weights_node(b, *exact), bias)


def adopt_weights(graph: Graph) -> Graph:
    return rewrite(graph, _adopt)
