"""Reductions and softmax."""

import itertools
import math

from alohac.ir.builder import Builder
from alohac.ir.expr import Expr, X, Y, Z, call
from alohac.ir.graph import Value
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis
from alohac.ir.ops import Reduce, Softmax
from alohac.ir.ops.reduce import ReduceKind
from alohac.ir.types import Ints

# What is reduced, how, and what follows.
_REDUCTIONS: dict[str, tuple[Expr, ReduceKind, Expr]] = {
    "ReduceL1": (call("abs", X), "sum", X),
    "ReduceL2": (X * X, "sum", call("sqrt", X)),
    "ReduceLogSum": (X, "sum", call("log", X)),
    "ReduceMax": (X, "max", X),
    "ReduceMean": (X, "mean", X),
    "ReduceMin": (X, "min", X),
    "ReduceProd": (X, "prod", X),
    "ReduceSum": (X, "sum", X),
    "ReduceSumSquare": (X * X, "sum", X),
}


def reduce_axes(b: Builder, kind: ReduceKind, x: Value, axes: Ints) -> Value:
    """One node for each run of adjacent axes."""
    for _, run in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        x = b.apply(Reduce(kind, tuple(axis for _, axis in run)), x)
    return x


def without_axes(node: OnnxNode, b: Builder, x: Value, axes: Ints) -> Value:
    if node.get("keepdims", 1):
        return x
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _log_sum_exp(b: Builder, x: Value, axes: Ints) -> tuple[Value, Value]:
    """As the largest element and the sum relative to it, so that nothing overflows."""
    largest = reduce_axes(b, "max", x, axes)
    return largest, reduce_axes(b, "sum", b.map(call("exp", X - Y), x, largest), axes)


@lowers(*_REDUCTIONS, "ReduceLogSumExp")
def _reduce(node: OnnxNode, b: Builder) -> Value:
    x, rank = node[0], node[0].type.rank
    listed = node.ints(1, "axes") or (() if node.get("noop_with_empty_axes") else range(rank))
    axes = tuple(sorted({normalized_axis(axis, rank) for axis in listed}))
    if node.op_type == "ReduceLogSumExp":
        return without_axes(node, b, b.map(X + call("log", Y), *_log_sum_exp(b, x, axes)), axes)
    before, kind, after = _REDUCTIONS[node.op_type]
    return without_axes(node, b, b.map(after, reduce_axes(b, kind, b.map(before, x), axes)), axes)


def normalized_rows(node: OnnxNode, b: Builder) -> tuple[Value, int]:
    """The input of a softmax or its kin, and its axis. Before opset 13, that takes in every later axis."""
    x, axis = node[0], node.axis(-1 if node.opset >= 13 else 1)
    return x if node.opset >= 13 else b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis


@lowers("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode, b: Builder) -> Value:
    x, axis = normalized_rows(node, b)
    if node.op_type == "Softmax":
        y = b.move_axis(b.apply(Softmax(), b.move_axis(x, axis, -1)), -1, axis)
    else:
        largest, total = _log_sum_exp(b, x, (axis,))
        y = b.map(X - Y - Z, x, largest, b.map(call("log", X), total))
    return b.reshape(y, node[0].shape)
