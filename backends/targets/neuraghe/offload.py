"""Turns legal layers into the engine's jobs, and merges pools into those."""

import math
from dataclasses import dataclass, replace

import numpy as np

from alohac.backends.targets.neuraghe.engine import KERNEL_SIZES, MAX_SHIFT, STRIDES, Engine
from alohac.ir.builder import Builder
from alohac.ir.expr import X, Y, Z, cast
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.op import Op
from alohac.ir.ops import Dequantize, Map, Pad, Pool, ShiftConv, Slice, Transpose
from alohac.ir.ops.window import Axis
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import F32, I16, Array, ceil_div, round_up
from alohac.passes.offload.fixed_engine import fitting_shift
from alohac.passes.offload.legalize import Layer, Limits
from alohac.passes.offload.merge import pool_before_activations, pooled_square
from alohac.passes.offload.rounded import Marks, offload_rounded
from alohac.passes.offload.scaled import offload_scaled, scaled_weights
from alohac.passes.quantize.fixed_point import NoIntegerFormError
from alohac.passes.split import by_kernels, follow_parts

# The engine saturates partial sums too, and a range that ends at a ReLU says nothing of the negative side.
_HEADROOM = 16
_LEAST_OVERLAPPED = 16_384  # elements of a result, from which on the CPU's share of a layer is worth hiding
_OVERLAPPED_PARTS = 4


@dataclass(frozen=True)
class _Fitted:
    """The engine pads only by half a kernel, and strides by subsampling. The layer is the top left of its result."""

    op: ShiftConv
    planes: Value
    kernels: Array  # [out, taps, taps, in], padded with zeros

    @classmethod
    def of(cls, b: Builder, layer: Layer, engine: Engine) -> "_Fitted":
        (down, across), (outputs, height, width, inputs) = layer.axes, layer.weights.shape
        taps = next(size for size in KERNEL_SIZES if size >= max(height, width))
        pad = taps // 2 if all(taps // 2 - axis.before + axis.taps <= taps for axis in layer.axes) else 0
        (top, left), before, after = zip(_placed(down, taps, pad, 1), _placed(across, taps, pad, 2), strict=True)
        group = engine.inputs_per_pass(taps)
        kernels = np.zeros((round_up(outputs, engine.rows), taps, taps, round_up(inputs, group)), layer.weights.dtype)
        kernels[:outputs, top : top + height, left : left + width, :inputs] = layer.weights
        planes, padding = b.move_axis(layer.x, -1, 1), Pad((0, 0, *before), (0, -inputs % group, *after))
        planes = b.apply(padding, planes) if any(padding.before + padding.after) else planes
        return cls(ShiftConv(MAX_SHIFT, group, down.stride, pad, useful_macs=layer.macs), planes, kernels)


def _placed(axis: Axis, taps: int, pad: int, multiple: int) -> tuple[int, int, int]:
    """Where the kernel starts in the engine's, and the zeros before and after the input."""
    corner, before, lost = max(0, pad - axis.before), max(0, axis.before - pad), taps - 1 - 2 * pad
    dense = max(axis.outputs * axis.stride, max(before + axis.size, taps) - lost)
    return corner, before, round_up(dense, math.lcm(axis.stride, multiple)) + lost - before - axis.size


def _cropped(b: Builder, planes: Value, layer: Layer) -> Value:
    _, height, width, channels = layer.shape
    return b.crop(planes, (0, 0, 0, 0), (1, channels, height, width))


@dataclass(frozen=True)
class Offloader:
    engine: Engine

    @property
    def limits(self) -> Limits:
        return Limits(max(KERNEL_SIZES), STRIDES, self.engine.widest_row, squares=KERNEL_SIZES, subsamples=True)

    def offload(self, graph: Graph) -> Graph:
        return offload_scaled(offload_rounded(pool_before_activations(graph), self), self.limits, self._scaled_job)

    def formats(self, marks: Marks) -> tuple[Format, Format]:
        return marks.in_16_bits(2 if marks.held and marks.held.dtype == I16 else _HEADROOM)

    def rounded_job(self, b: Builder, marks: Marks, result: Format, layer: Layer) -> Value:
        job, shift = _Fitted.of(b, layer, self.engine), min(MAX_SHIFT, fitting_shift(layer.weights, I16))
        groups = job.kernels.shape[-1] // job.op.group  # each floors, which loses half a step on average
        bias = np.rint(layer.bias + (groups / 2 if shift else 0))
        if shift < 0 or np.abs(bias).max() > 32767:
            raise NoIntegerFormError
        tables = np.rint(np.ldexp(job.kernels, shift)), np.pad(bias, (0, len(job.kernels) - len(bias)))
        op = replace(job.op, shift=shift, relu=result.low == 0)
        return b.move_axis(_cropped(b, b.apply(op, job.planes, *(constant(t, I16) for t in tables)), layer), 1, -1)

    def _scaled_job(self, b: Builder, layer: Layer) -> Value:
        """The longer a sum, the fewer bits each weight gets, so wide layers are split by input channel.

        The size of a part holds its rounding error near 0.4% of its result.
        """
        job, (outputs, height, width, inputs) = _Fitted.of(b, layer, self.engine), layer.weights.shape
        most = round_up(int(math.sqrt(1728 * job.op.group / (height * width))), job.op.group)
        size = round_up(ceil_div(inputs, ceil_div(inputs, most)), job.op.group)
        parts, floored = [], np.zeros(outputs)
        for first in range(0, inputs, size):
            kernels = job.kernels[..., first : first + size]
            groups = kernels.shape[-1] // job.op.group
            integers, steps = scaled_weights(kernels, MAX_SHIFT, groups)
            macs = layer.macs * min(first + size, inputs) // inputs - layer.macs * first // inputs
            operands = (
                b.take(job.planes, 1, first, kernels.shape[-1]),
                constant(integers),
                constant(np.zeros(len(kernels), I16)),
            )
            parts.append((b.apply(replace(job.op, useful_macs=macs), *operands), steps[:outputs]))
            floored += steps[:outputs] * groups / 2  # each group's shift loses half a step on average
        total = constant(floored.reshape(-1, 1, 1), F32)
        for sums, steps in parts:
            total = b.map(cast(X, F32) * Y + Z, _cropped(b, sums, layer), constant(steps.reshape(-1, 1, 1), F32), total)
        return b.move_axis(total, 1, -1)

    def overlap(self, graph: Graph) -> Graph:
        """A job whose result the CPU needs comes in parts, so that the CPU works on one while the next is running."""
        readers = graph.readers()

        def split(node: Node, b: Rewriter) -> Value | None:
            reader, *others = readers[b.original.output] or [None]
            is_followed = reader and not others and isinstance(reader.op, Map | Slice)
            if not (isinstance(node.op, ShiftConv) and is_followed and node.output.type.size >= _LEAST_OVERLAPPED):
                return None
            return by_kernels(b, node, _OVERLAPPED_PARTS, self.engine.rows)

        return rewrite(graph, split, follow_parts)


def merge_pools(graph: Graph) -> Graph:
    return rewrite(graph, _merge_pool)


def _is_a_corner(op: Op) -> bool:
    return isinstance(op, Slice) and not any(op.starts) and set(op.steps) == {1}


def _merge_pool(node: Node, b: Rewriter) -> Value | None:
    """Between the job and the pool lie only its crop, its transpose and its conversion."""
    x, side, between = node.inputs[0], pooled_square(node), list[Op]()
    while (
        b.uses[x] == 1 and x.producer and (isinstance(op := x.producer.op, Dequantize | Transpose) or _is_a_corner(op))
    ):
        between.append(op)
        x = x.producer.inputs[0]
    conversions, turns = ([op for op in between if isinstance(op, kind)] for kind in (Dequantize, Transpose))
    found = b.sole_use(x, ShiftConv)
    if not (
        isinstance(node.op, Pool)
        and side in STRIDES[1:]
        and found
        and conversions
        and turns == [Transpose((0, 2, 3, 1))]
    ):
        return None
    (job, conv), (_, height, width, channels) = found, node.output.shape
    if conv.stride != 1 or any(size % side for size in x.shape[2:]):
        return None
    b.label = job.label
    pooled = b.apply(replace(conv, stride=side, pool="max" if node.op.kind == "max" else "mean"), *job.inputs)
    return b.apply(conversions[0], b.move_axis(b.crop(pooled, (0, 0, 0, 0), (1, channels, height, width)), 1, -1))
