"""Operators whose results have a length that the data decides."""

import numpy as np

from alohac.ir.errors import require
from alohac.ir.expr import X, Y, Z, call, cast
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.context import STRUCTURAL, Context, registers
from alohac.ir.onnx_import.indexing import clamped, positions
from alohac.ir.onnx_import.lowering import OnnxNode
from alohac.ir.ops import Cumulate, Gather, Reduce, Scatter, Sort, Suppress
from alohac.ir.types import BOOL, I32, I64, dense_strides

_MAX_UNIQUE_WIDTH = 256  # elements of an entry, each of which costs a sort


def _flat(b: Context, x: Value) -> Value:
    return b.reshape(x, (x.type.size,))


@registers(STRUCTURAL, "NonZero")
def _non_zero(node: OnnxNode, b: Context) -> Value:
    x = node[0]
    found = b.selected(_flat(b, b.cleared(b.map(cast(X, BOOL), x))))
    if x.type.rank <= 1:
        return b.reshape(b.map(cast(X, I64), found), (1, *found.shape))
    strides, sizes = (constant(np.reshape(values, (-1, 1)), I32) for values in (dense_strides(x.shape), x.shape))
    return b.map(cast(call("rem", X / Y, Z), I64), found, strides, sizes)


@registers(STRUCTURAL, "Compress")
def _compress(node: OnnxNode, b: Context) -> Value:
    x, axis = (node[0], node.axis(0)) if "axis" in node.attributes else (_flat(b, node[0]), 0)
    require(node[1].type.rank == 1, f"its condition must be a vector, not {node[1].type}")
    condition = b.cleared(node[1])
    condition = b.take(condition, 0, 0, min(condition.type.size, x.shape[axis]))
    if count := b.lengths(x).get(axis):
        condition = b.map(call("and", X, call("less", Y, Z)), condition, positions(condition.type.size, 0, 1), count)
    return b.apply(Gather(axis), b.without(x, axis), b.selected(condition))


@registers(STRUCTURAL, "NonMaxSuppression")
def _non_max_suppression(node: OnnxNode, b: Context) -> Value:
    boxes, scores = node[0], node[1]
    fits = boxes.type.rank == scores.type.rank == 3 and boxes.shape[2] == 4
    require(
        fits,
        f"it takes boxes [images, boxes, 4] and scores [images, classes, boxes], not {boxes.type} and {scores.type}",
    )
    require(b.lengths(boxes).keys() <= {1} and b.lengths(scores).keys() <= {2}, "only the number of boxes may vary")
    count = b.lengths(scores).get(2, constant(boxes.shape[1], I32))
    limit, overlap, threshold = (
        b.reshape(node.optional(at) or constant(default), ())
        for at, default in ((2, np.int64(0)), (3, np.float32(0)), (4, np.float32("nan")))
    )
    limit = clamped(b, limit, 0, boxes.shape[1])
    most = int(limit.array) if limit.is_constant else boxes.shape[1]
    if not (most and scores.type.size):
        return constant(np.zeros((0, 3), I64))
    first, second = (b.take(b.with_lengths(boxes, {}), 2, start, 2) for start in (0, 2))
    corners = (X - Y * 0.5, X + Y * 0.5) if node.get("center_point_box") else (call("min", X, Y), call("max", X, Y))
    boxes = b.concat([b.map(corner, first, second) for corner in corners], 2)
    kept, found = b.emit(Suppress(most), boxes, b.with_lengths(scores, {}), count, limit, overlap, threshold)
    return b.take(kept, 0, 0, int(found.array)) if found.is_constant else b.with_lengths(kept, {0: found})


def _sorted_order(b: Context, rows: Value) -> Value:
    """Stable sorts by one column after another, from the last."""
    count, width = rows.shape
    order = positions(count, 0, 1)
    for column in reversed(range(width)):
        keys = b.apply(Gather(0), _flat(b, b.take(rows, 1, column, 1)), order)
        order = b.apply(Gather(0), order, b.apply(Sort(count), keys))
    return order


@registers(STRUCTURAL, "Unique")
def _unique(node: OnnxNode, b: Context) -> list[Value]:
    x, axis = (node[0], node.axis(0)) if "axis" in node.attributes else (_flat(b, node[0]), 0)
    require(not b.lengths(x), "its input must have a fixed length")
    count = x.shape[axis]
    if not count:
        return [x, *[constant([], I64)] * 3]
    rows = b.reshape(b.move_axis(x, axis, 0), (count, x.type.size // count))
    require(0 < rows.shape[1] <= _MAX_UNIQUE_WIDTH, f"its entries must have 1 to {_MAX_UNIQUE_WIDTH} elements")
    order = _sorted_order(b, rows)
    rows = b.apply(Gather(0), rows, order)
    differs = b.map(
        cast(call("not", call("equal", X, Y)), I32), b.take(rows, 0, 1, count - 1), b.take(rows, 0, 0, count - 1)
    )
    changes = [_flat(b, b.apply(Reduce("max", (1,)), differs))] * (count > 1)
    zeros = constant(np.zeros(count, I32))
    groups = b.apply(Cumulate("sum", 0), b.concat([constant([0], I32), *changes], 0))
    inverse = b.apply(Scatter(0), zeros, order, groups)
    starts = b.selected(b.map(cast(X, BOOL), b.concat([constant([1], I32), *changes], 0)))
    lengths, distinct = b.lengths(starts), starts.shape[0]
    firsts = b.apply(Gather(0), order, starts)
    if not node.get("sorted", 1):
        by_appearance = b.with_lengths(b.apply(Sort(distinct), firsts), {})
        firsts = b.with_lengths(b.apply(Gather(0), b.with_lengths(firsts, {}), by_appearance), lengths)
        inverse = b.apply(Gather(0), b.apply(Sort(distinct), by_appearance), inverse)
    counts = b.apply(Scatter(0, "add"), constant(np.zeros(distinct, I32)), inverse, constant(np.ones(count, I32)))
    indices = (b.map(cast(X, I64), y) for y in (firsts, inverse, b.with_lengths(counts, lengths)))
    return [b.apply(Gather(axis), x, firsts), *indices]
