"""Moves float convolutions to the 16-bit engine without calibration data.

The input is scaled at run time so that its largest magnitude becomes 32767. Each output channel's weights are
scaled by their L1 norm, so that no input can saturate the engine. The CPU scales the result back.
"""

import math
from functools import partial

import numpy as np

from alohac.backends.targets.neuraghe.engine import MAX_SHIFT, Engine
from alohac.backends.targets.neuraghe.fitting import Fit, fit
from alohac.ir.expr import Literal, X, Y, Z, call, cast
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Conv, Reduce, ShiftConv
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, I16, Array, ceil_div, round_up

_MAX_IMBALANCE = 32
_FULL_SCALE = 32767
_SMALLEST_PEAK = 1e-30  # keeps the scale finite


def offload(engine: Engine, graph: Graph) -> Graph:
    return rewrite(graph, partial(_offload, engine))


def _part_channels(job: Fit, weights: Value) -> int:
    """The longer a sum, the fewer bits each weight gets, so wide layers are split by input channel.

    This size holds the rounding error of a part near 0.4% of its result.
    """
    taps, inputs = math.prod(weights.shape[1:3]), weights.shape[-1]
    most = round_up(int(math.sqrt(1728 * job.group / taps)), job.group)
    return round_up(ceil_div(inputs, ceil_div(inputs, most)), job.group)


def _scaled(kernels: Array, groups: int) -> tuple[Array, Array]:
    """16-bit weights whose sums fit the engine, and what one step of each channel's result is worth."""
    magnitudes = np.abs(kernels).reshape(len(kernels), -1).astype(np.float64)
    room = 2**MAX_SHIFT - magnitudes.shape[1] / 2 - 2 * groups  # less what rounding and flooring can add
    steps = np.maximum(magnitudes.sum(axis=1) / room, magnitudes.max(axis=1) / _FULL_SCALE)
    weights = np.rint(kernels / np.where(steps > 0, steps, 1).reshape(-1, 1, 1, 1)).astype(I16)
    return weights, steps * 2**MAX_SHIFT / _FULL_SCALE


def _balanced(b: Rewriter, x: Value, weights: Value) -> tuple[Value, Value]:
    """Channels whose weights differ widely have different units, and could not share one run-time scale."""
    sizes = np.abs(weights.array).max(axis=(0, 1, 2))
    used = sizes[sizes > 0]
    if not used.size or used.max() < _MAX_IMBALANCE * used.min():
        return x, weights
    factors = (sizes / used.max()).astype(F32)
    return b.map(X * Y, x, constant(factors)), constant(weights.array / np.where(factors > 0, factors, 1))


def _offload(engine: Engine, node: Node, b: Rewriter) -> Value | None:
    op = node.op
    is_plain = isinstance(op, Conv) and not op.planar and op.then == X and node.output.dtype == F32
    if not is_plain or isinstance(job := fit(node, engine), str):
        return None
    x, weights = _balanced(b, *node.inputs[:2])
    bias = node.inputs[2]
    peak = b.apply(Reduce("peak", (0, 1, 2, 3)), x)
    factor = b.map(Literal(_FULL_SCALE) / call("max", X, _SMALLEST_PEAK), peak)
    planes = job.planes(b, b.map(cast(call("round", X * Y), I16), x, factor))

    kernels, inputs = job.kernels(weights.array), weights.shape[-1]
    _, height, width, outputs = node.output.shape
    parts, floored = [], np.zeros(outputs)
    for first in range(0, inputs, size := _part_channels(job, weights)):
        part = kernels[..., first : first + size]
        groups = part.shape[-1] // job.group
        integers, steps = _scaled(part, groups)
        macs = node.macs // inputs * min(size, inputs - first)
        operands = (
            b.take(planes, 1, first, part.shape[-1]),
            constant(integers),
            constant(np.zeros(len(part), I16)),
        )
        parts.append((b.apply(ShiftConv(MAX_SHIFT, job.group, macs, job.stride, job.pad), *operands), steps[:outputs]))
        floored += steps[:outputs] * groups / 2  # each group's shift loses half a step on average

    total = constant(floored.reshape(-1, 1, 1), F32)
    for sums, steps in parts:
        corner = b.crop(sums, (0, 0, 0, 0), (1, outputs, height, width))
        total = b.map(cast(X, F32) * Y + Z, corner, constant(steps.reshape(-1, 1, 1), F32), total)
    return b.move_axis(b.map(X * Y + Z, total, peak, b.reshape(bias, (outputs, 1, 1))), 1, -1)
