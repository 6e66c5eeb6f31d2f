"""Computes convolutions and pools over three spatial axes plane by plane."""

from dataclasses import replace

import numpy as np

from alohac.ir.builder import replaced
from alohac.ir.expr import X, Y
from alohac.ir.graph import Node, Value, constant
from alohac.ir.ops import Conv, Pad, Pool, Slice
from alohac.ir.rewrite import Rewriter
from alohac.ir.target import Target, choose_kernel
from alohac.ir.types import F32, Ints


def _in_plane(pads: Ints) -> Ints:
    return pads[1:3] + pads[4:]


def _in_depth(pads: Ints) -> Ints:
    return pads and (pads[0], 0, pads[3], 0)


def conv_by_planes(target: Target, node: Node, b: Rewriter) -> Value | None:
    """Each tap in depth adds its convolution to the sums of the one before."""
    op, x = node.op, node.inputs[0]
    if not (isinstance(op, Conv) and x.type.rank == 5 and op.then == X and not op.planar):
        return None
    weights, bias = node.inputs[1:3]
    depth, total = op.axes(x.shape, weights.shape)[0], None
    if depth.is_pointwise:
        return None
    strides, pads = op.strides and (1, *op.strides[1:]), op.pads and (0, *op.pads[1:3], 0, *op.pads[4:])
    flat = replace(op, strides=strides, pads=pads)
    if depth.before or depth.after:
        x = b.apply(Pad((0, depth.before, 0, 0, 0), (0, depth.after, 0, 0, 0), op.zero_point), x)
    for tap in range(depth.taps):
        under = Slice(
            (0, tap * depth.dilation, 0, 0, 0), replaced(x.shape, 1, depth.outputs), (1, depth.stride, 1, 1, 1)
        )
        operands = [b.apply(under, x), b.take(weights, 1, tap, 1)]
        if total is None:
            part = Node(flat, [*operands, bias], node.label)
        else:
            part = Node(
                replace(flat, then=X + Y), [*operands, constant(np.zeros(bias.shape, bias.dtype)), total], node.label
            )
        b.append(part)
        if not choose_kernel(target, part):
            return None
        total = part.output
    return total


def pool_by_planes(node: Node, b: Rewriter) -> Value | None:
    """First within each plane, and then across them."""
    op, x, result = node.op, node.inputs[0], node.output
    if not (isinstance(op, Pool) and len(op.taps) == 3 and (op.kind == "max" or x.dtype == F32)):
        return None
    within = Pool(op.kind, op.taps[1:], op.strides[1:], op.dilations[1:], *map(_in_plane, (op.pads, op.counted_pads)))
    window = (sizes and (sizes[0], 1) for sizes in (op.taps, op.strides, op.dilations))
    across = Pool(op.kind, *window, *map(_in_depth, (op.pads, op.counted_pads)))
    pooled = b.apply(within, b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])))
    stacked = b.reshape(pooled, (*x.shape[:2], result.shape[2] * result.shape[3], result.shape[4]))
    return b.reshape(b.apply(across, stacked), result.shape)
