"""Gives layers the shapes and types that an instruction set's products take. It changes no result."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from alohac.backends.kernels.conv import usable_dot
from alohac.backends.kernels.depthwise import is_depthwise
from alohac.backends.kernels.epilogue import layer_limitation
from alohac.backends.kernels.folding import fold_pixels
from alohac.backends.kernels.isa import Dot, InstructionSet
from alohac.ir.builder import Builder, replaced
from alohac.ir.expr import X, cast, integer
from alohac.ir.graph import Graph, Node, Value, constant
from alohac.ir.ops import Conv, FixedRecurrent, Gather, Linear, Pad
from alohac.ir.rewrite import Rewriter, rewrite
from alohac.ir.types import I32, Array, ceil_div, integer_range, is_narrow
from alohac.passes.cleanup import share_common_subexpressions


def fit_layers(isa: InstructionSet, graph: Graph) -> Graph:
    if isa.has_large_caches:
        graph = rewrite(graph, partial(fold_pixels, isa))
    if not any(is_narrow(node.inputs[0].dtype) for node in graph.nodes):
        return graph
    return share_common_subexpressions(rewrite(graph, partial(_fit_linear, isa), partial(_fit_recurrent, isa)))


def _extended(b: Builder, x: Value, more: int, fill: int) -> Value:
    """Along the last axis."""
    nothing = (0,) * x.type.rank
    return b.apply(Pad(nothing, replaced(nothing, x.type.rank - 1, more), fill), x) if more else x


def _with_zeros(weights: Array, axis: int, size: int) -> Array:
    return np.pad(weights, [(0, size - n if at == axis % weights.ndim else 0) for at, n in enumerate(weights.shape)])


def _converted(b: Builder, op: Linear, x: Value, dot: Dot) -> tuple[Linear, Value]:
    if x.dtype == dot.x:
        return op, x
    wider = dot.x.itemsize > x.dtype.itemsize
    offset = -op.zero_point if wider else integer_range(dot.x)[0] - integer_range(x.dtype)[0]
    return replace(op, zero_point=op.zero_point + offset), b.map(cast(cast(X, I32) + integer(offset), dot.x), x)


def _filled(b: Builder, node: Node, op: Linear, x: Value, weights: Array) -> Value:
    filler = op.filler + weights[0].size - node.inputs[1].array[0].size
    return b.apply(replace(op, filler=filler), x, constant(weights), *node.inputs[2:])


def _stack_rows(b: Builder, node: Node, op: Conv, x: Value, dot: Dot) -> Node | None:
    """Where a window's rows are far shorter than a step, the rows under it become channels of one row."""
    weights = node.inputs[1].array
    if weights.ndim != 4 or op.groups != 1:
        return None
    (down, across), (outputs, _, _, depth) = op.axes(x.shape, weights.shape), weights.shape
    steps_apart = down.taps * ceil_div(across.taps * depth, dot.depth)
    stacked_size = x.shape[0] * down.outputs * (across.size + across.before + across.after) * down.taps * depth
    if (
        across.dilation > 1
        or steps_apart < 3 * ceil_div(weights[0].size, dot.depth)
        or stacked_size > node.output.type.size
    ):
        return None
    if any(op.pads):
        x = b.apply(Pad((0, *op.pads[:2], 0), (0, *op.pads[2:], 0), op.zero_point), x)
    rows = np.add.outer(np.arange(down.outputs) * down.stride, np.arange(down.taps) * down.dilation)
    columns = b.transpose(b.apply(Gather(1), x, constant(rows, I32)), (0, 1, 3, 2, 4))
    stacked = b.reshape(columns, (*columns.shape[:3], down.taps * depth))
    filters = constant(weights.transpose(0, 2, 1, 3).reshape(outputs, 1, across.taps, -1))
    return Node(
        replace(op, strides=(1, across.stride), dilations=(), pads=()), [stacked, filters, *node.inputs[2:]], node.label
    )


def _fit_linear(isa: InstructionSet, node: Node, b: Rewriter) -> Value | None:
    op = node.op
    if not (isinstance(op, Linear) and is_narrow(node.inputs[0].dtype)) or layer_limitation(node) or is_depthwise(node):
        return None
    x, weights = node.inputs[0], node.inputs[1].array
    dots = isa.dots_for(x.dtype, weights.dtype)
    if not dots or usable_dot(isa, node) or (isinstance(op, Conv) and op.planar):
        return None
    row = math.prod(weights.shape[-2:] if isinstance(op, Conv) else weights.shape[-1:])
    dot = min(dots, key=lambda dot: (ceil_div(row, dot.depth), dot.depth))
    op, x = _converted(b, op, x, dot)
    if isinstance(op, Conv) and (stacked := _stack_rows(b, node, op, x, dots[0])):
        return _fit_linear(isa, stacked, b) or b.apply(stacked.op, *stacked.inputs)
    depth, groups = weights.shape[-1], op.groups if isinstance(op, Conv) else 1
    if isinstance(op, Conv):
        rank, across = x.type.rank - 2, op.axes(x.shape, weights.shape)[-1]
        # Reading a little beyond a row of the window wastes less than filling up each pixel's channels,
        # unless unaligned loads are slow.
        may_read_on = groups == across.dilation == 1 and not dot.load_aligned_input
        beyond = -row % dot.depth if depth % dot.depth and may_read_on else None
        if beyond is not None or (op.zero_point and any(op.pads)):
            *pads, last = op.pads or (0,) * 2 * rank
            pads.append(last + ceil_div(beyond or 0, depth))
            x = b.apply(Pad((0, *pads[:rank], 0), (0, *pads[rank:], 0), op.zero_point), x) if any(pads) else x
            op = replace(op, pads=())
        if beyond is not None:
            strides = (*(op.strides or (1,) * rank)[:-1], across.stride * depth)
            flat = _with_zeros(weights.reshape(*weights.shape[:-2], row, 1), -2, row + beyond)
            return _filled(
                b, node, replace(op, strides=strides), b.reshape(x, (*x.shape[:-2], x.shape[-2] * depth, 1)), flat
            )
    if more := -depth % dot.depth:
        grouped = _extended(b, b.reshape(x, (*x.shape[:-1], groups, depth)), more, op.zero_point)
        x, weights = (
            b.reshape(grouped, (*x.shape[:-1], groups * (depth + more))),
            _with_zeros(weights, -1, depth + more),
        )
    return _filled(b, node, op, x, weights)


def _fit_recurrent(isa: InstructionSet, node: Node, b: Rewriter) -> tuple[Value, ...] | None:
    if not (isinstance(node.op, FixedRecurrent) and node.inputs[1].is_constant):
        return None
    x, weights, *rest = node.inputs
    dot, width = next(iter(isa.dots_for(x.dtype, weights.dtype)), None), x.shape[-1]
    if not (more := -width % dot.depth if dot else 0):
        return None
    return b.emit(
        node.op, _extended(b, x, more, 0), constant(np.insert(weights.array, [width] * more, 0, axis=-1)), *rest
    )
