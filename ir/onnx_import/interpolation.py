"""Reading between the entries of a tensor. What depends only on constant positions folds into small tables."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from alohac.ir.builder import Builder
from alohac.ir.expr import Expr, X, Y, call, cast, clamp, integer
from alohac.ir.graph import Value
from alohac.ir.onnx_import.indexing import positions
from alohac.ir.onnx_import.shapes import entries
from alohac.ir.onnx_import.typed import float_map
from alohac.ir.ops import Reduce
from alohac.ir.types import I32


@dataclass(frozen=True)
class Filter:
    weight: Expr  # of an entry, from its distance
    reach: float  # the distance from which on that is zero

    def widened(self, factor: float) -> "Filter":
        return Filter(self.weight.of(X / factor), self.reach * factor)


LINEAR = Filter(call("max", call("sub", 1.0, X), 0.0), 1)


def cubic(a: float) -> Filter:
    """Keys' filter, with the slope `a` at distance 1. As products, its zeros are exact."""
    near, far = (X - 1.0) * ((X * (a + 2) - 1.0) * X - 1.0), (X - 1.0) * (X - 2.0) * (X - 2.0) * a
    return Filter(call("if_less", X, 1.0, near, call("if_less", X, 2.0, far, 0.0)), 2)


@dataclass(frozen=True)
class Taps:
    """Indices and their weights. The last axis lists the terms of one sum."""

    indices: Value
    weights: Value


def taps_around(b: Builder, at: Value, shape: Filter) -> Taps:
    """The indices are floats, and may lie outside the tensor."""
    reach, at = math.ceil(shape.reach), b.reshape(at, (*at.shape, 1))
    indices = float_map(b, call("floor", X) + (Y - (reach - 1.0)), at, positions(2 * reach, 0, 1, at.dtype))
    return Taps(indices, float_map(b, shape.weight.of(call("abs", X - Y)), indices, at))


def zero_outside(b: Builder, taps: Taps, size: int) -> Taps:
    kept = call("if_less", X, 0.0, 0.0, call("if_less", X, float(size), Y, 0.0))
    return Taps(taps.indices, float_map(b, kept, taps.indices, taps.weights))


def nearest_inside(b: Builder, indices: Value, size: int) -> Value:
    """Whole floats as indices of an axis."""
    return b.map(clamp(cast(X, I32), integer(0), integer(size - 1)), indices)


def joined(b: Builder, axes: Sequence[Taps], sizes: Sequence[int]) -> Taps:
    """The taps of several axes as taps of those axes flattened."""

    def crossed(expr: Expr, outer: Value, inner: Value) -> Value:
        pairs = b.map(
            expr, b.reshape(outer, (*outer.shape, 1)), b.reshape(inner, (*inner.shape[:-1], 1, inner.shape[-1]))
        )
        return b.reshape(pairs, (*pairs.shape[:-2], math.prod(pairs.shape[-2:])))

    indices = nearest_inside(b, axes[0].indices, sizes[0])
    for taps, size in zip(axes[1:], sizes[1:], strict=True):
        indices = crossed(X * integer(size) + Y, indices, nearest_inside(b, taps.indices, size))
    return Taps(indices, functools.reduce(functools.partial(crossed, X * Y), [taps.weights for taps in axes]))


def blend(b: Builder, x: Value, axis: int, taps: Taps) -> Value:
    """Weighted sums of entries along `axis`. One of weight zero adds nothing, even if it is infinite."""
    last, after = axis + taps.indices.type.rank - 1, x.shape[axis + 1 :]
    weights = b.reshape(taps.weights, (*taps.weights.shape, *(1,) * len(after)))
    term = call("if_less", 0.0, call("abs", Y), X * Y, 0.0)
    total = b.apply(Reduce("sum", (last,)), float_map(b, term, entries(b, x, axis, taps.indices), weights))
    return b.reshape(total, total.shape[:last] + after)
