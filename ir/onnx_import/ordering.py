"""Operators that order the elements along an axis, or accumulate them."""

from alohac.ir.builder import Builder, replaced
from alohac.ir.expr import X, Y, call, cast, integer
from alohac.ir.graph import Value
from alohac.ir.onnx_import.indexing import positions, take_along
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis
from alohac.ir.onnx_import.reduction import normalized_rows, without_axes
from alohac.ir.onnx_import.shapes import flipped, known_number
from alohac.ir.ops import Pad
from alohac.ir.ops.cumulate import Cumulate
from alohac.ir.ops.sort import Sort
from alohac.ir.types import I64


def ranked(b: Builder, x: Value, axis: int, count: int, descending: bool) -> Value:
    """The indices of the first `count` elements in order along `axis`."""
    return b.move_axis(b.apply(Sort(count, descending), b.move_axis(x, axis, -1)), -1, axis)


@lowers("TopK")
def _top_k(node: OnnxNode, b: Builder) -> list[Value]:
    x, axis = node[0], node.axis(-1)
    indices = ranked(b, x, axis, known_number(node, 1, "k"), bool(node.get("largest", 1)))
    return [take_along(b, x, indices, axis), b.map(cast(X, I64), indices)]


@lowers("ArgMax", "ArgMin")
def _arg_extreme(node: OnnxNode, b: Builder) -> Value:
    x, axis, largest = node[0], node.axis(0), node.op_type == "ArgMax"
    if node.get("select_last_index"):
        found = b.map(integer(x.shape[axis] - 1) - X, ranked(b, flipped(b, x, axis), axis, 1, largest))
    else:
        found = ranked(b, x, axis, 1, largest)
    return without_axes(node, b, b.map(cast(X, I64), found), (axis,))


@lowers("Hardmax")
def _hardmax(node: OnnxNode, b: Builder) -> Value:
    x, axis = normalized_rows(node, b)
    classes = positions(x.shape[axis], axis, x.type.rank)
    hot = b.map(cast(call("equal", X, Y), x.dtype), ranked(b, x, axis, 1, True), classes)
    return b.reshape(hot, node[0].shape)


def cumulated(b: Builder, op: Cumulate, x: Value, exclusive: bool, reverse: bool) -> Value:
    axis, none = op.axis, (0,) * x.type.rank
    x = flipped(b, x, axis) if reverse else x
    if exclusive:
        x = b.take(b.apply(Pad(replaced(none, axis, 1), none, op.kind == "prod"), x), axis, 0, x.shape[axis])
    x = b.apply(op, x)
    return flipped(b, x, axis) if reverse else x


@lowers("CumSum", "CumProd")
def _cumulate(node: OnnxNode, b: Builder) -> Value:
    axis = normalized_axis(known_number(node, 1, "axis"), node[0].type.rank)
    op = Cumulate("sum" if node.op_type == "CumSum" else "prod", axis)
    return cumulated(b, op, node[0], node.get("exclusive", 0), node.get("reverse", 0))


@lowers("LogCumSumExp")
def _log_cum_sum_exp(node: OnnxNode, b: Builder) -> Value:
    return b.apply(Cumulate("logsum", node.axis(0)), node[0])
