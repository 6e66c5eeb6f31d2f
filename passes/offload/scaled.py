"""Moves float layers to a 16-bit engine without calibration data.

The input is scaled at run time so that its largest magnitude becomes 32767. Each output channel's weights are
scaled by their L1 norm, so that no input can saturate the engine. The CPU scales the result back.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.expr import Literal, X, Y, Z, call, cast
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Conv, Reduce
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, I16, Array
from alohac.passes.offload.legalize import Layer, Limits, has_plain_weights, legalized, refusal

_MAX_IMBALANCE = 32
_FULL_SCALE = 32767
_SMALLEST_PEAK = 1e-30  # keeps the scale finite


def offload_scaled(graph: Graph, limits: Limits, job: Callable[[Builder, Layer], Value]) -> Graph:
    """`job` gives float sums, without the bias, for an input whose full scale stands for 1."""
    return rewrite(graph, partial(_offload, limits, job))


def scaled_weights(kernels: Array, shift: int, shifts: int = 1) -> tuple[Array, Array]:
    """16-bit weights whose sums fit 16 bits after `shift`, which is done so many times, and what a step is worth."""
    magnitudes = np.abs(kernels).reshape(len(kernels), -1).astype(np.float64)
    room = 2**shift * (1 - shifts / _FULL_SCALE) - magnitudes.shape[1] / 2  # less what rounding can add
    steps = np.maximum(magnitudes.sum(axis=1) / room, magnitudes.max(axis=1) / _FULL_SCALE)
    weights = np.rint(kernels / np.where(steps > 0, steps, 1).reshape(-1, 1, 1, 1)).astype(I16)
    return weights, steps * 2**shift / _FULL_SCALE


def _balanced(b: Builder, x: Value, weights: Array) -> tuple[Value, Array]:
    """Channels whose weights differ widely have different units, and could not share one run-time scale."""
    by_input = weights.reshape(x.shape[-1] // weights.shape[-1], -1, weights.shape[-1])
    sizes = np.abs(by_input).max(axis=1)
    used = sizes[sizes > 0]
    if not used.size or used.max() < _MAX_IMBALANCE * used.min():
        return x, weights
    factors = (sizes / used.max()).astype(F32)
    balanced = by_input / np.where(factors > 0, factors, 1)[:, None]
    return b.map(X * Y, x, constant(factors.reshape(-1))), balanced.reshape(weights.shape)


def _offload(limits: Limits, job: Callable[[Builder, Layer], Value], node: Node, b: Rewriter) -> Value | None:
    if not has_plain_weights(node) or refusal(node, limits):
        return None
    (x, weights), bias = _balanced(b, node.inputs[0], node.inputs[1].array), node.inputs[2]
    # Each image, or row, has its own scale, so that the others in a batch do not change its result.
    batch = x.shape[:1] if isinstance(node.op, Conv) else x.shape[:-1]
    peak = b.apply(Reduce("peak", tuple(range(len(batch) * (math.prod(batch) > 1), x.type.rank))), x)
    factor = b.map(Literal(_FULL_SCALE) / call("max", X, _SMALLEST_PEAK), peak)
    integers = b.map(cast(call("round", X * Y), I16), x, factor)
    return b.map(X * Y + Z, legalized(b, node, limits, partial(job, b), integers, weights, bias.array), peak, bias)
