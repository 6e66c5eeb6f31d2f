"""Reductions and softmax."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, Literal, X, Y, call, clamp
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis
from alohac.ir.onnx_import.typed import as_float, float_map
from alohac.ir.op import Op
from alohac.ir.ops import Map, Reduce, Softmax
from alohac.ir.ops.reduce import ReduceKind
from alohac.ir.rewrite import made_by
from alohac.ir.types import BOOL, F64, U8, DType, Ints, ends_of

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


def _of_nothing(kind: ReduceKind, dtype: DType) -> float:
    (low, high), undefined = ends_of(dtype), math.nan if dtype.kind == "f" else 0
    return {"max": low, "min": high, "mean": undefined, "prod": 1}.get(kind, 0)


def reduce_axes(b: Builder, kind: ReduceKind, x: Value, axes: Ints) -> Value:
    """One node for each run of adjacent axes."""
    if not x.type.size:
        shape = x.type.with_shape(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))).shape
        return constant(np.full(shape, _of_nothing(kind, x.dtype), x.dtype))
    for _, run in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        x = b.apply(Reduce(kind, tuple(axis for _, axis in run)), x)
    return x


def without_axes(node: OnnxNode, b: Builder, x: Value, axes: Ints) -> Value:
    if node.get("keepdims", 1):
        return x
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _log_sum_exp(b: Builder, x: Value, axes: Ints) -> Value:
    """Sums relative to the largest element, so that nothing overflows."""
    limit = float(np.finfo(x.dtype).max)  # an infinity less itself would be NaN
    largest = b.map(clamp(X, Literal(-limit, x.dtype), Literal(limit, x.dtype)), reduce_axes(b, "max", x, axes))
    return b.map(X + call("log", Y), largest, reduce_axes(b, "sum", b.map(call("exp", X - Y), x, largest), axes))


@lowers(*_REDUCTIONS, "ReduceLogSumExp")
def _reduce(node: OnnxNode, b: Builder) -> Value:
    x, rank = node[0], node[0].type.rank
    listed = node.ints(1, "axes") or (() if node.get("noop_with_empty_axes") else range(rank))
    axes = tuple(sorted({normalized_axis(axis, rank) for axis in listed}))
    if node.op_type == "ReduceLogSumExp":
        y = _log_sum_exp(b, as_float(b, x), axes)
    else:
        before, kind, after = _REDUCTIONS[node.op_type]
        x = as_float(b, x) if after != X or kind == "mean" else converted(b, x, U8) if x.dtype == BOOL else x
        y = b.map(after, reduce_axes(b, kind, b.map(before, x), axes))
    return without_axes(node, b, converted(b, y, node[0].dtype), axes)


def lp_parts(p: float) -> tuple[Expr, Expr]:
    """What an Lp norm sums, and what it makes of the sum."""
    require(p > 0, "p must be positive")
    cheaper = {1.0: (call("abs", X), X), 2.0: (X * X, call("sqrt", X))}
    return cheaper.get(p) or (call("pow", call("abs", X), float(p)), call("pow", X, 1 / p))


def lp_norm(b: Builder, x: Value, axes: Ints, p: float) -> Value:
    power, root = lp_parts(p)
    return float_map(b, root, reduce_axes(b, "sum", float_map(b, power, x), axes))


@lowers("LpNormalization")
def _lp_normalization(node: OnnxNode, b: Builder) -> Value:
    norm = lp_norm(b, node[0], (node.axis(-1),), node.get("p", 2))
    return b.map(X / Y, node[0], float_map(b, call("if_less", 0.0, X, X, X + 1.0), norm))


def normalized_rows(node: OnnxNode, b: Builder) -> tuple[Value, int]:
    """The input of a softmax or its kin, and its axis. Before opset 13, that takes in every later axis."""
    x, axis = node[0], node.axis(-1 if node.opset >= 13 else 1)
    return x if node.opset >= 13 else b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis


def softmax(b: Builder, x: Value) -> Value:
    """Along the last axis. The IR's has kernels only for float32."""
    if x.dtype != F64:
        return b.apply(Softmax(), x)
    return b.map(call("exp", X), _log_softmax(b, x, (x.type.rank - 1,)))


def _log_of_total(b: Builder, shifted: Value, axes: Ints) -> Value:
    """log(sum(exp(shifted))), where the largest is 0. Those count apart, so a probability near 1 keeps its digits."""
    rest, ties = (
        reduce_axes(b, "sum", float_map(b, call("if_less", X, 0.0, *terms), shifted), axes)
        for terms in ((call("exp", X), 0.0), (0.0, X + 1.0))
    )
    return float_map(b, call("log1p", X + (Y - 1.0)), rest, ties)


def _log_softmax(b: Builder, x: Value, axes: Ints) -> Value:
    shifted = b.map(X - Y, x, reduce_axes(b, "max", x, axes))
    return b.map(X - Y, shifted, _log_of_total(b, shifted, axes))


def _operands(y: Value, op: Op) -> Sequence[Value]:
    return y.producer.inputs if y.producer and y.producer.op == op else ()


@lowers("Log")
def _log(node: OnnxNode, b: Builder) -> Value:
    """A log-softmax that is written out gets the same accuracy."""
    if (found := made_by(node[0], Reduce)) and found[1].kind == "sum":
        for shifted in _operands(found[0].inputs[0], Map(call("exp", X))):
            terms = _operands(shifted, Map(X - Y))
            if terms and _operands(terms[1], Reduce("max", found[1].axes)) == terms[:1]:
                return _log_of_total(b, shifted, found[1].axes)
    return b.map(call("log", X), node[0])


@lowers("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode, b: Builder) -> Value:
    x, axis = normalized_rows(node, b)
    if node.op_type == "Softmax":
        y = b.move_axis(softmax(b, b.move_axis(x, axis, -1)), -1, axis)
    else:
        y = _log_softmax(b, x, (axis,))
    return b.reshape(y, node[0].shape)
