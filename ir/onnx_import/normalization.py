"""Normalisations by a tensor's own statistics.

ONNX's function bodies take the variance as E[x^2] - E[x]^2, which cancels to nonsense when the mean is large.
"""

import math

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, Literal, X, Y, Z, call
from alohac.ir.graph import Value
from alohac.ir.onnx_import.convolution import per_channel
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis
from alohac.ir.onnx_import.reduction import reduce_axes
from alohac.ir.types import Ints


def _standardized(b: Builder, x: Value, axes: Ints, spread: Expr) -> tuple[Value, Value, Value]:
    """x less its mean, over `spread` of its variance; then the mean, and the reciprocal of that spread."""
    mean = reduce_axes(b, "mean", x, axes)
    centred = b.map(X - Y, x, mean)
    factor = b.map(Literal(1, x.dtype) / spread, reduce_axes(b, "mean", b.map(X * X, centred), axes))
    return b.map(X * Y, centred, factor), mean, factor


def _deviation(node: OnnxNode) -> Expr:
    return call("sqrt", X + Literal(node.get("epsilon", 1e-5), node[0].dtype))


@lowers("LayerNormalization")
def _layer_norm(node: OnnxNode, b: Builder) -> list[Value]:
    y, *statistics = _standardized(b, node[0], tuple(range(node.axis(-1), node[0].type.rank)), _deviation(node))
    return [b.map(X * Y + Z, y, node[1], node[2]) if node.optional(2) else b.map(X * Y, y, node[1]), *statistics]


@lowers("InstanceNormalization")
def _instance_norm(node: OnnxNode, b: Builder) -> Value:
    y, *_ = _standardized(b, node[0], tuple(range(2, node[0].type.rank)), _deviation(node))
    return b.map(X * Y + Z, y, per_channel(b, node[1], y), per_channel(b, node[2], y))


@lowers("GroupNormalization")
def _group_norm(node: OnnxNode, b: Builder) -> Value:
    x, groups = node[0], node.get("num_groups")
    require(groups > 0 and x.shape[1] % groups == 0, f"{groups} groups do not divide {x.shape[1]} channels")
    y, *_ = _standardized(
        b, b.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups)), (2,), _deviation(node)
    )
    y = b.reshape(
        y, (x.shape[0], node[1].type.size, math.prod(x.shape[1:]) // node[1].type.size)
    )  # by group before opset 21
    return b.reshape(b.map(X * Y + Z, y, per_channel(b, node[1], y), per_channel(b, node[2], y)), x.shape)


@lowers("MeanVarianceNormalization")
def _mean_variance_norm(node: OnnxNode, b: Builder) -> Value:
    axes = tuple(
        sorted(
            {
                normalized_axis(axis, node[0].type.rank)
                for axis in node.get("axes", (0, 2, 3)) or range(node[0].type.rank)
            }
        )
    )
    return _standardized(b, node[0], axes, call("sqrt", X) + Literal(node.get("epsilon", 1e-9), node[0].dtype))[0]
