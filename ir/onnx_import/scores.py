"""What the models of ai.onnx.ml share: their input, their labels, and the transforms of their scores.

ONNX says little about two classes with one score. Exporters rely on what onnxruntime does, so that is followed.
"""

import math

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, Literal, X, Y, Z, call, cast
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.attributes import numbers, one_of
from alohac.ir.onnx_import.lowering import OnnxNode, lower_as
from alohac.ir.ops import Dense, Gather, Reduce, Softmax
from alohac.ir.types import F32, I64, Array, DType

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def converted(b: Builder, x: Value, dtype: DType = F32) -> Value:
    return x if x.dtype == dtype else b.map(cast(X, dtype), x)


def as_rows(b: Builder, x: Value) -> Value:
    """[rows, features]; a vector is one row."""
    require(x.type.rank in (1, 2) and x.type.size, f"it takes rows of features, not {x.type}")
    return b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def linear(b: Builder, x: Value, weights: Array, bias: Array | float = 0.0) -> Value:
    return b.apply(Dense(), x, constant(weights, F32), constant(np.full(len(weights), bias, F32)))


def class_labels(node: OnnxNode, integers: str = "classlabels_ints") -> Array:
    """C has no strings here, so a class that has a name is known by its position."""
    names = node.get("classlabels_strings", [])
    require(isinstance(names, list), "its attribute 'classlabels_strings' must be a list")
    labels = np.arange(len(names), dtype=I64) if names else numbers(node, integers, I64)
    require(labels.size, "it has no class labels")
    return labels


def best_label(node: OnnxNode, b: Builder, scores: Value, labels: Array) -> Value:
    """Of each row's first highest score."""
    if len(labels) == 2:
        first, second = (b.take(scores, 1, column, 1) for column in (0, 1))
        return label_if(b, call("less", X, Y), labels, first, second)
    best = lower_as(node, b, "ArgMax", scores, axis=1, keepdims=0, select_last_index=0)
    return best if (labels == np.arange(len(labels))).all() else b.apply(Gather(0), constant(labels), best)


def label_if(b: Builder, condition: Expr, labels: Array, *columns: Value) -> Value:
    """The second of two labels where the condition holds."""
    no, yes = (Literal(label, I64) for label in labels)
    return b.reshape(b.map(call("where", condition, yes, no), *columns), columns[0].shape[:1])


def transform_of(node: OnnxNode) -> str:
    return one_of(node, "post_transform", "NONE", TRANSFORMS)


def _probit(b: Builder, x: Value) -> Value:
    """By Winitzki's approximation of the inverse of erf, as in onnxruntime."""
    shape = 0.147
    centred = b.map(X * 2.0 - 1.0, x)
    log = b.map(call("log", (Literal(1) - X) * (X + 1.0)), centred)
    half = Y * 0.5 + 2 / (3.14159 * shape)
    size = call("sqrt", call("sqrt", half * half - Y * (1 / shape)) - half) * math.sqrt(2)
    return b.map(call("if_less", X, 0.0, -1.0, 1.0) * size, centred, log)


def transformed(b: Builder, scores: Value, transform: str) -> Value:
    """They are computed in float32. A lone score takes only PROBIT."""
    if transform == "NONE" or (scores.shape[1] == 1 and transform != "PROBIT"):
        return scores
    x = converted(b, scores)
    if transform == "PROBIT":
        y = _probit(b, x)
    elif transform == "LOGISTIC":
        y = b.map(call("sigmoid", X), x)
    elif transform == "SOFTMAX":
        y = b.apply(Softmax(), x)
    else:  # zeros take no share
        is_zero, largest = call("less_equal", call("abs", X), 1e-7), b.apply(Reduce("max", (1,)), x)
        powers = b.map(call("where", is_zero, 0.0, call("exp", X - Y)), x, largest)
        total = b.apply(Reduce("sum", (1,)), powers)
        rest = b.map(call("where", is_zero, X * call("exp", call("neg", Y)), Z), x, largest, powers)
        y = b.map(X / Y, rest, total)
    return converted(b, y, scores.dtype)


def both_classes(b: Builder, score: Value, transform: str, is_probability: bool) -> Value:
    """The scores of two classes, from that of the second."""
    require(transform != "PROBIT", "PROBIT is not defined for two classes with one score")
    exprs = [Literal(1) - X if is_probability else call("neg", X), X]
    if transform == "LOGISTIC":
        exprs = [call("sigmoid", call("neg", X)), call("sigmoid", X)]
    return b.concat([b.map(expr, converted(b, score)) for expr in exprs], 1)
