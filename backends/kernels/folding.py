"""Convolutions with so few output channels that most lanes would idle compute neighbouring pixels as channels."""

import math
from dataclasses import replace

import numpy as np

from alohac.backends.kernels.epilogue import layer_limitation
from alohac.backends.kernels.isa import InstructionSet
from alohac.ir.graph import Node, Value, constant
from alohac.ir.ops import Conv
from alohac.ir.rewrite import Rewriter
from alohac.ir.types import ceil_div

_FINISH_STEPS = 3  # that finishing a vector of sums costs
_LEAST_GAIN = 1.15
_MOST_FOLDED = 8
_LEAST_WINOGRAD_DEPTH = 8


def fold_pixels(isa: InstructionSet, node: Node, b: Rewriter) -> Value | None:
    """The window grows by the distance to the last neighbour, with zeros where a pixel does not look."""
    op, (x, *_), result = node.op, node.inputs, node.output
    if not (isinstance(op, Conv) and op.groups == 1 and x.type.rank <= 4) or layer_limitation(node) or node.inputs[3:]:
        return None
    weights, rank = node.inputs[1].array, x.type.rank - 2
    across, channels = op.axes(x.shape, weights.shape)[-1], result.shape[-1]
    depth = min((dot.depth for dot in isa.dots_for(x.dtype, weights.dtype)), default=1) if x.dtype.kind != "f" else 1

    def steps(fold: int) -> float:
        row = (across.taps + (fold - 1) * across.stride) * weights.shape[-1]
        products = math.prod(weights.shape[1:-2]) * ceil_div(row, depth)
        return (products + _FINISH_STEPS) * ceil_div(fold * channels, isa.lanes) / fold

    fold = min((n for n in range(1, _MOST_FOLDED + 1) if not across.outputs % n), key=steps)
    suits_winograd = (
        x.dtype.kind == "f" and across.taps > across.stride == 1 and weights.shape[-1] >= _LEAST_WINOGRAD_DEPTH
    )
    if steps(1) < _LEAST_GAIN * steps(fold) or across.dilation > 1 or suits_winograd:
        return None
    reach, others = (fold - 1) * across.stride, [(0, 0)] * rank
    shifted = [np.pad(weights, [*others, (at, reach - at), (0, 0)]) for at in range(0, reach + 1, across.stride)]
    strides = (*(op.strides or (1,) * rank)[:-1], fold * across.stride)
    wide = replace(op, strides=strides, filler=op.filler + shifted[0][0].size - weights[0].size)
    return b.reshape(
        b.apply(wide, x, constant(np.concatenate(shifted)), constant(np.tile(node.inputs[2].array, fold))), result.shape
    )
