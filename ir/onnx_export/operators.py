"""The ONNX form of each operator."""

import numpy as np
import onnx

from alohac.ir import ops
from alohac.ir.errors import InputError, IRError
from alohac.ir.graph import Graph, Node
from alohac.ir.onnx_export.expressions import export_expr
from alohac.ir.onnx_export.layers import export_linear, export_recurrent
from alohac.ir.onnx_export.writer import Writer, channels_first, channels_last
from alohac.ir.types import F32, integer_range


def export_model(graph: Graph) -> onnx.ModelProto:
    w = Writer(graph)
    for node in graph.nodes:
        try:
            _export(w, node)
        except IRError as error:
            raise InputError(f"cannot export {node.op.name} {node.label!r}: {error}") from None
    return w.model()


def _export(w: Writer, node: Node) -> None:
    op, rank = node.op, node.output.type.rank
    if isinstance(op, ops.Linear):
        export_linear(w, node, op)
    elif isinstance(op, ops.Recurrent):
        export_recurrent(w, node, op)
    elif isinstance(op, ops.Pool):
        w.define(node.output, _pool(w, node, op), planar=True)
    elif isinstance(op, ops.Transpose) and rank > 2 and op.perm in (channels_first(rank), channels_last(rank)):
        # One of the two orders of the result is the other order of the operand.
        to_last = op.perm == channels_last(rank)
        w.define(node.output, w.name(node.inputs[0], planar=not to_last), planar=to_last)
    elif isinstance(op, ops.Map | ops.Quantize | ops.Dequantize | ops.Concat | ops.Reduce):
        planar = w.prefers_planar(node)
        operands = [w.name(value, planar, rank) for value in node.inputs]
        w.define(node.output, _in_any_order(w, node, operands, planar), planar)
    elif not isinstance(op, ops.Weights):  # its layer writes those
        w.define(node.output, _in_own_order(w, node, [w.name(value) for value in node.inputs]))


def _pool(w: Writer, node: Node, op: ops.Pool) -> str:
    x = w.name(node.inputs[0], planar=True)
    window = {"kernel_shape": op.taps, "strides": op.strides, "dilations": op.dilations}
    if op.kind == "max":
        return w.add("MaxPool", x, pads=op.pads, **window)
    if op.counted_pads in ((), op.pads):
        return w.add("AveragePool", x, pads=op.pads, count_include_pad=int(bool(op.counted_pads)), **window)
    rank = len(op.taps)
    padded = w.add("Pad", x, (0, 0, *op.counted_pads[:rank], 0, 0, *op.counted_pads[rank:]))
    return w.add("AveragePool", padded, pads=np.subtract(op.pads, op.counted_pads).tolist(), **window)


def _in_any_order(w: Writer, node: Node, operands: list[str], planar: bool) -> str:
    op, rank = node.op, node.output.type.rank
    moved = channels_last(rank) if planar else range(rank)  # where each axis is
    if isinstance(op, ops.Map):
        return export_expr(w, op.expr, operands)
    if isinstance(op, ops.Concat):
        return w.add("Concat", *operands, axis=moved[op.axis])
    if isinstance(op, ops.Reduce):
        axes = tuple(moved[axis] for axis in op.axes)
        if op.kind == "mean" and rank > 2 and axes == tuple(range(2, rank)):
            return w.add("GlobalAveragePool", *operands)
        return w.add(f"Reduce{op.kind.capitalize()}", *operands, axes)
    assert isinstance(op, ops.Quantize | ops.Dequantize)
    if isinstance(op, ops.Quantize) and (op.low, op.high) != integer_range(op.dtype):
        operands = [w.add("Clip", *operands, *(np.array(limit, F32) for limit in op.real_range))]
    return w.add(f"{type(op).__name__}Linear", *operands, np.array(op.scale, F32), np.array(op.zero_point, op.dtype))


def _in_own_order(w: Writer, node: Node, operands: list[str]) -> str:
    match op := node.op:
        case ops.Reshape() | ops.Broadcast():
            return w.add("Reshape" if isinstance(op, ops.Reshape) else "Expand", *operands, op.shape)
        case ops.Transpose():
            return w.add("Transpose", *operands, perm=op.perm)
        case ops.Slice():
            ends = [start + size * step for start, size, step in zip(op.starts, op.sizes, op.steps, strict=True)]
            beyond = tuple(end if end >= 0 else -(2**31) for end in ends)
            return w.add("Slice", *operands, op.starts, beyond, tuple(range(len(ends))), op.steps)
        case ops.Pad():
            return w.add("Pad", *operands, op.before + op.after, np.array(op.fill, node.output.dtype))
        case ops.Gather():
            return w.add("Gather", *operands, axis=op.axis)
        case ops.Softmax() | ops.MatMul():
            return w.add(type(op).__name__, *operands)
        case ops.Sort():
            _, order = w.add_many(2, "TopK", *operands, (op.count,), largest=int(op.descending))
            return w.add("Cast", order, to=onnx.TensorProto.INT32)
    raise IRError("the QDQ export does not cover this operator")
