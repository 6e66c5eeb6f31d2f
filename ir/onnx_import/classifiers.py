"""The linear models and support vector machines of ai.onnx.ml, and distances."""

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Literal, Operand, X, Y, Z, call, clamp
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import import scores
from alohac.ir.onnx_import.attributes import numbers, one_of, positive, ranked, single
from alohac.ir.onnx_import.dense import matrix_product
from alohac.ir.onnx_import.lowering import OnnxNode, lower_as, lowers
from alohac.ir.onnx_import.scores import as_rows, best_label, class_labels, converted, linear, transform_of, transformed
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.ops import Reduce
from alohac.ir.types import DTYPES, F32, I64, Array, TensorType

_F64 = DTYPES["f64"]
_LARGEST_FLOAT_EXPONENT = 64  # beyond it, the terms of a squared distance cancel too much for float32
_MOST_COUPLED_CLASSES = 128


def _matrix(node: OnnxNode, name: str, rows: int, columns: int) -> Array:
    matrix = numbers(node, name, F32, rows * columns).reshape(rows, columns)
    require(np.isfinite(matrix).all(), f"its attribute {name!r} must be finite")
    return matrix


@lowers("ai.onnx.ml.LinearRegressor")
def _linear_regressor(node: OnnxNode, b: Builder) -> Value:
    x, targets = converted(b, as_rows(b, node[0])), positive(node, "targets", 1)
    weights, bias = _matrix(node, "coefficients", targets, x.shape[1]), numbers(node, "intercepts", F32, 0, targets)
    return transformed(b, linear(b, x, weights, bias if bias.size else 0.0), transform_of(node))


@lowers("ai.onnx.ml.LinearClassifier")
def _linear_classifier(node: OnnxNode, b: Builder) -> list[Value]:
    x, labels = converted(b, as_rows(b, node[0])), class_labels(node)
    bias = numbers(node, "intercepts", F32, 1, len(labels))
    y = linear(b, x, _matrix(node, "coefficients", len(bias), x.shape[1]), bias)
    if len(bias) > 1:
        return [best_label(node, b, y, labels), transformed(b, y, transform_of(node))]
    require(len(labels) == 2, f"it has one score for {len(labels)} classes")
    label = scores.label_if(b, call("less", 0.0, X), labels, y)
    return [label, scores.both_classes(b, y, transform_of(node), is_probability=True)]


def _squared_distances(b: Builder, x: Value, points: Value) -> Value:
    """From each row of x to each of `points`, by one matrix product."""
    own, theirs = (b.apply(Reduce("sum", (1,)), b.map(X * X, rows)) for rows in (x, points))
    products = matrix_product(b, x, b.transpose(b.map(X * Literal(-2, x.dtype), points), (1, 0)))
    lengths = b.map(X + Y, products, b.reshape(theirs, points.shape[:1]))
    zero = Literal(0, x.dtype)
    return b.map(call("if_less", X + Y, zero, zero, X + Y), lengths, own)


@lowers("com.microsoft.CDist")
def _distances(node: OnnxNode, b: Builder) -> Value:
    require(node[0].dtype.kind == "f", f"it takes floats, not {node[0].type}")
    squares = _squared_distances(b, ranked(node, 0, 2), ranked(node, 1, 2))
    is_squared = one_of(node, "metric", "sqeuclidean", ("sqeuclidean", "euclidean")) == "sqeuclidean"
    return squares if is_squared else b.map(call("sqrt", X), squares)


def _kernel_sums(node: OnnxNode, b: Builder, x: Value, weights: Array, bias: Array) -> Value:
    """Weighted sums of the kernel between x and each support vector."""
    vectors = _matrix(node, "support_vectors", weights.shape[1], x.shape[1]).astype(_F64)
    kernel = one_of(node, "kernel_type", "LINEAR", ("LINEAR", "POLY", "RBF", "SIGMOID"))
    gamma, offset, degree = numbers(node, "kernel_params", F32, 0, 3).tolist() or (0.0, 0.0, 0.0)
    if kernel == "LINEAR":
        return linear(b, x, weights @ vectors, bias)
    if kernel == "RBF":
        centre = vectors.mean(axis=0).astype(F32)
        vectors -= centre
        dtype = F32 if abs(gamma) * np.square(vectors).sum(axis=1).max() <= _LARGEST_FLOAT_EXPONENT else _F64
        centred = b.map(X - Y, converted(b, x, dtype), constant(centre, dtype))
        y = b.map(call("exp", X * -gamma), converted(b, _squared_distances(b, centred, constant(vectors, dtype))))
    else:
        y = linear(b, x, vectors * gamma, offset)
        y = b.map(call("tanh", X), y) if kernel == "SIGMOID" else lower_as(node, b, "Pow", y, constant(degree, F32))
    return linear(b, y, weights, bias)


@lowers("ai.onnx.ml.SVMRegressor")
def _svm_regressor(node: OnnxNode, b: Builder) -> Value:
    """onnxruntime applies no transform here."""
    x, count, rho = converted(b, as_rows(b, node[0])), single(node, "n_supports", 0), numbers(node, "rho", F32, 1)
    weights = _matrix(node, "coefficients", 1, count or x.shape[1])
    y = _kernel_sums(node, b, x, weights, rho) if count else linear(b, x, weights, rho)
    return b.map(call("if_less", 0.0, X, 1.0, -1.0), y) if single(node, "one_class", 0) else y


@lowers("ai.onnx.ml.SVMClassifier")
def _svm_classifier(node: OnnxNode, b: Builder) -> list[Value]:
    """Each pair of classes has a score, and a vote."""
    x, labels, transform = converted(b, as_rows(b, node[0])), class_labels(node), transform_of(node)
    classes, counts = len(labels), numbers(node, "vectors_per_class", I64, len(labels)).tolist()
    require(classes > 1 and min(counts) >= 0 and sum(counts), "it needs two classes, and support vectors")
    rho = numbers(node, "rho", F32, classes * (classes - 1) // 2)
    coefficients = _matrix(node, "coefficients", classes - 1, sum(counts))
    TensorType((len(rho), max(classes, sum(counts))))  # refuses absurd sizes
    first, second = (side[:, None] for side in np.triu_indices(classes, 1))
    owners = np.repeat(np.arange(classes), counts)
    weights = coefficients[second[:, 0] - 1] * (owners == first) + coefficients[first[:, 0]] * (owners == second)
    y = _kernel_sums(node, b, x, weights, rho)
    if classes == 2:
        label = scores.label_if(b, call("less", 0.0, X), labels[::-1], y)
    else:
        gains = (np.arange(classes) == first).astype(F32) - (np.arange(classes) == second)
        votes = linear(b, b.map(call("if_less", 0.0, X, 1.0, 0.0), y), gains.T, np.arange(classes))
        label = best_label(node, b, votes, labels)
    if numbers(node, "prob_a", F32).size:
        slopes, offsets = (constant(numbers(node, name, F32, len(rho))) for name in ("prob_a", "prob_b"))
        wins = b.map(clamp(call("sigmoid", call("neg", X * Y + Z)), 1e-7, 1 - 1e-7), y, slopes, offsets)
        return [label, transformed(b, _coupled(b, wins, classes), transform)]
    if classes == 2:
        return [label, scores.both_classes(b, y, transform, is_probability=transform != "NONE")]
    return [label, transformed(b, y, transform)]


def _coupled(b: Builder, wins: Value, classes: int) -> Value:
    """Probabilities of classes from those of pairs, by the second method of Wu, Lin and Weng (2004).

    It minimises p Q p, one class at a time. Each row stops where libsvm does, which shows in the third digit.
    Rows lie along the last axis here, so that every step is elementwise.
    """
    require(classes <= _MOST_COUPLED_CLASSES, f"it gives probabilities for at most {_MOST_COUPLED_CLASSES} classes")

    def summed(x: Value) -> Value:
        return b.reshape(b.apply(Reduce("sum", (0,)), x), x.shape[1:])

    def row(x: Value, index: int) -> Value:
        return b.reshape(b.take(x, 0, index, 1), x.shape[1:])

    pairs = np.zeros((classes, classes), I64)
    pairs[np.triu_indices(classes, 1)] = np.arange(wins.shape[1])
    above = np.triu(np.ones((classes, classes), F32), 1)[:, :, None]
    by_pair = pick(b, b.transpose(wins, (1, 0)), 0, pairs + pairs.T)
    beats = b.map(X * Y + Z, by_pair, constant(above - above.swapaxes(0, 1)), constant(above.swapaxes(0, 1)))
    diagonal = summed(b.map(X * X, beats))
    q = b.map(Y * Z - X * (Literal(1) - X), beats, diagonal, constant(np.eye(classes, dtype=F32)[:, :, None]))
    p, w = constant(np.full((classes, 1), 1 / classes, F32)), Operand(3)
    for _ in range(3 + (classes - 1).bit_length()):  # more than any of 300,000 random rows needed
        qp = summed(b.map(X * Y, q, b.reshape(p, (classes, 1, p.shape[1]))))
        pqp, total, steps = summed(b.map(X * Y, p, qp)), constant(1, F32), []
        error = b.apply(Reduce("max", (0,)), b.map(call("abs", X - Y), qp, pqp))
        rates = b.map(call("if_less", X, 0.005 / classes, 0.0, Literal(1) / Y), error, diagonal)
        for index in range(classes):  # p is not normalised within a round: `total` is its sum
            own = row(qp, index)
            steps.append(step := b.map((X / Y - Z) * w, pqp, total, own, row(rates, index)))
            pqp = b.map(X + Y * (Y * Z + w * 2.0), pqp, step, row(diagonal, index), own)
            qp, total = b.map(X + Y * Z, qp, step, row(q, index)), b.map(X + Y, total, step)
        p = b.map((X + Y) / Z, p, b.reshape(b.concat(steps, 0), qp.shape), total)
    return b.transpose(p, (1, 0))
