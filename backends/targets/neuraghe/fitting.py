"""Fits a convolution to the engine, which pads only by half a kernel and strides by subsampling."""

import math
from dataclasses import dataclass

import numpy as np

from alohac.backends.targets.neuraghe.engine import KERNEL_SIZES, STRIDES, Engine
from alohac.ir.builder import Builder
from alohac.ir.graph import Node, Value
from alohac.ir.ops import Conv, Pad
from alohac.ir.ops.window import Axis
from alohac.ir.types import Array, Ints, round_up


@dataclass(frozen=True)
class Fit:
    """The engine's job for a layer. The layer's result is the top left corner of the job's."""

    taps: int
    stride: int
    pad: int
    group: int  # input channels of one pass
    rows: int  # output channels of one pass
    corner: Ints  # of the layer's kernel inside the engine's
    before: Ints  # zeros that the CPU puts around the input
    after: Ints

    def kernels(self, weights: Array) -> Array:
        """[out, height, width, in], padded with zeros to what the engine takes."""
        outputs, height, width, inputs = weights.shape
        padded = np.zeros(
            (round_up(outputs, self.rows), self.taps, self.taps, round_up(inputs, self.group)), weights.dtype
        )
        top, left = self.corner
        padded[:outputs, top : top + height, left : left + width, :inputs] = weights
        return padded

    def planes(self, b: Builder, x: Value) -> Value:
        """Channels-last x as the engine reads it."""
        planes = b.move_axis(x, -1, 1)
        before, after = (0, 0, *self.before), (0, -x.shape[-1] % self.group, *self.after)
        return b.apply(Pad(before, after), planes) if any(before + after) else planes


def fit(node: Node, engine: Engine) -> Fit | str:
    """The job, or the reason why there is none."""
    assert isinstance(node.op, Conv)
    x, weights, bias = node.inputs[:3]
    axes = node.op.axes(x.shape, weights.shape)
    if node.op.groups != 1:
        return "the engine has no depthwise or grouped convolution"
    if len(axes) != 2 or x.shape[0] != 1:
        return "the engine takes one 2-D image at a time"
    if not (weights.is_constant and bias.is_constant and np.isfinite(weights.array).all()):
        return "the engine needs constant, finite weights"
    if any(axis.dilation > 1 and axis.taps > 1 for axis in axes):
        return "the engine does not dilate"
    taps = next((size for size in KERNEL_SIZES if size >= max(axis.taps for axis in axes)), None)
    if taps is None:
        return "the engine's kernels are at most 5x5"
    stride = axes[0].stride
    if stride != axes[1].stride or stride not in STRIDES:
        return "the engine's two strides are both 1, 2 or 4"
    pad = taps // 2 if all(taps // 2 - axis.before + axis.taps <= taps for axis in axes) else 0
    corner, before, after = zip(_placed(axes[0], taps, pad, 1), _placed(axes[1], taps, pad, 2), strict=True)
    if not engine.interleaved_groups(taps, stride, before[1] + axes[1].size + after[1]):
        return "its rows do not fit the engine's memory"
    return Fit(taps, stride, pad, engine.inputs_per_pass(taps), engine.rows, corner, before, after)


def _placed(axis: Axis, taps: int, pad: int, multiple: int) -> tuple[int, int, int]:
    """Where the kernel starts in the engine's, and the zeros before and after the input."""
    corner, before, lost = max(0, pad - axis.before), max(0, axis.before - pad), taps - 1 - 2 * pad
    dense = max(axis.outputs * axis.stride, max(before + axis.size, taps) - lost)
    return corner, before, round_up(dense, math.lcm(axis.stride, multiple)) + lost - before - axis.size
