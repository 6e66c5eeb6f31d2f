"""Reading and writing at computed positions.

The IR's gather and scatter move whole slices along one axis, so these flatten the indexed axes into one.
"""

import math
from collections.abc import Sequence

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, Z, call, cast, clamp, integer
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis, numpy_dtype
from alohac.ir.ops import Broadcast, Gather
from alohac.ir.ops.scatter import Combination, Scatter
from alohac.ir.types import I32, I64, DType, Ints, TensorType, dense_strides

_COMBINATIONS: tuple[Combination, ...] = ("none", "add", "mul", "max", "min")


def positions(size: int, axis: int, rank: int, dtype: DType = I32) -> Value:
    """0 to `size` along one of `rank` axes."""
    shape = TensorType(replaced((1,) * rank, axis, size), dtype).shape
    return constant(np.arange(size).reshape(shape), dtype)


def zeros(b: Builder, shape: Ints, like: Value) -> Value:
    """Zeros that take no flash: a map makes the first from an element of `like`, so they are not folded."""
    first = b.crop(like, (0,) * like.type.rank, (1,) * like.type.rank)
    return b.apply(Broadcast(shape), b.reshape(b.map(Literal(0, like.dtype), first), ()))


def clamped(b: Builder, x: Value, low: int, high: int) -> Value:
    """Indices or lengths as int32."""
    require(x.dtype in (I32, I64), f"indices and lengths must be int32 or int64, not {x.dtype}")
    near = clamp(X, Literal(low, x.dtype), Literal(high, x.dtype))
    return b.map(near if x.dtype == I32 else cast(near, I32), x)


def _distance(b: Builder, index: Value, extent: int, stride: int, outside: int) -> Value:
    """`stride` times an index that may count from the end; `outside` if it is out of range."""
    if index.is_constant:
        inside = (-extent <= index.array) & (index.array < extent)
        require(inside.all(), f"an index is outside the {extent} entries of its axis")
    front = call("if_less", X, integer(0), X + integer(extent), X)
    index = b.map(front, clamped(b, index, -extent - 1, extent))
    below_end = call("if_less", X, integer(extent), X * integer(stride), integer(outside))
    return b.map(call("if_less", X, integer(0), integer(outside), below_end), index)


def _offsets(b: Builder, shape: Ints, indices: dict[int, Value], listed: Ints) -> Value:
    """Positions in a flattened `shape`, or its size for those out of range.

    The axes without `indices` take their coordinate from the position in `listed`, the shape of the result.
    """
    size, strides = math.prod(shape), dense_strides(shape)
    terms = [_distance(b, index, shape[axis], strides[axis], size) for axis, index in indices.items()]
    for axis in sorted(set(range(len(shape))).difference(indices)):
        require(listed[axis] <= shape[axis], f"indices {list(listed)} do not fit data {list(shape)}")
        if listed[axis] > 1:
            terms.append(b.map(X * integer(strides[axis]), positions(listed[axis], axis, len(listed))))
    total, *rest = terms
    for term in rest:
        total = b.map(call("min", X + Y, integer(size)), total, term)
    return total


def _element_offsets(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    require(indices.type.rank == x.type.rank, f"indices {indices.type} do not fit data {x.type}")
    if x.type.size == x.shape[axis] and indices.type.size == indices.shape[axis] and not indices.is_constant:
        return indices
    return _offsets(b, x.shape, {axis: indices}, indices.shape)


def take_along(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """For each index, the element of x at the index's own position, but at that index along `axis`."""
    return b.apply(Gather(0), b.reshape(x, (x.type.size,)), _element_offsets(b, x, indices, axis))


@lowers("GatherElements")
def _gather_elements(node: OnnxNode, b: Builder) -> Value:
    return take_along(b, node[0], node[1], node.axis(0))


def _scattered(node: OnnxNode, b: Builder, x: Value, indices: Value) -> Value:
    """The node's updates, written along the first axis of x, which is its data reshaped."""
    combine, updates = node.get("reduction", "none"), node[2]
    require(combine in (*_COMBINATIONS, "mean"), f"reduction {combine!r} is not valid")
    y = (
        _scattered_mean(b, x, indices, updates)
        if combine == "mean"
        else b.apply(Scatter(0, combine), x, indices, updates)
    )
    return b.reshape(y, node[0].shape)


def _scattered_mean(b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    """The mean of an entry and its updates. That of integers is rounded down."""
    wide = I64 if x.dtype.kind != "f" and x.dtype.itemsize < 8 else x.dtype
    add, one = Scatter(0, "add"), Literal(1, wide)
    sums = b.apply(add, converted(b, x, wide), indices, converted(b, updates, wide))
    counts = b.apply(add, b.map(one, x), indices, b.map(one, updates))
    mean = X / Y if wide.kind == "f" else call("if_less", X, X / Y * Y, X / Y - one, X / Y)
    return converted(b, b.map(mean, sums, counts), x.dtype)


@lowers("Scatter", "ScatterElements")
def _scatter_elements(node: OnnxNode, b: Builder) -> Value:
    x, offsets = node[0], _element_offsets(b, node[0], node[1], node.axis(0))
    return _scattered(node, b, b.reshape(x, (x.type.size,)), offsets)


def _indexed_slices(b: Builder, x: Value, indices: Value, batch_axes: int) -> Sequence[Value]:
    """x with its batch axes and the indexed ones merged, and the tuples in `indices` as positions along that axis."""
    fits = 0 <= batch_axes < indices.type.rank and 1 <= indices.shape[-1] <= x.type.rank - batch_axes
    require(fits, f"indices {indices.type} do not fit data {x.type}")
    listed, depth = indices.shape[:-1], indices.shape[-1]
    columns = {batch_axes + at: b.reshape(b.take(indices, len(listed), at, 1), listed) for at in range(depth)}
    merged, rest = x.shape[: batch_axes + depth], x.shape[batch_axes + depth :]
    return b.reshape(x, (math.prod(merged), *rest)), _offsets(b, merged, columns, listed)


@lowers("GatherND")
def _gather_nd(node: OnnxNode, b: Builder) -> Value:
    return b.apply(Gather(0), *_indexed_slices(b, node[0], node[1], node.get("batch_dims", 0)))


@lowers("ScatterND")
def _scatter_nd(node: OnnxNode, b: Builder) -> Value:
    return _scattered(node, b, *_indexed_slices(b, node[0], node[1], 0))


@lowers("TensorScatter")
def _tensor_scatter(node: OnnxNode, b: Builder) -> Value:
    cache, update, axis, mode = node[0], node[1], node.axis(-2), node.get("mode", "linear")
    require(mode in ("linear", "circular"), f"mode {mode!r} is not valid")
    batch, extent, count = cache.shape[0], cache.shape[axis], update.shape[axis]
    fits = axis and count <= extent and update.shape == replaced(cache.shape, axis, count)
    require(fits, f"it cannot write {update.type} along axis {axis} of {cache.type}")
    starts = node.optional(2) or constant(np.zeros(batch, I64))
    starts = b.reshape(starts, (batch, *(1,) * axis))
    rows = b.map(X + Y, starts, positions(count, axis, axis + 1, starts.dtype))
    if mode == "circular":
        length = Literal(extent, rows.dtype)
        rows = b.map(X - X / length * length, rows)
    if batch == 1:
        return b.apply(Scatter(axis), cache, b.reshape(rows, (count,)), update)
    merged = b.reshape(cache, (math.prod(cache.shape[: axis + 1]), *cache.shape[axis + 1 :]))
    offsets = _offsets(b, cache.shape[: axis + 1], {axis: rows}, update.shape[: axis + 1])
    return b.reshape(b.apply(Scatter(0), merged, offsets, update), cache.shape)


@lowers("ReverseSequence")
def _reverse_sequence(node: OnnxNode, b: Builder) -> Value:
    axes = node.get("time_axis", 0), node.get("batch_axis", 1)
    require(sorted(axes) == [0, 1] and node[0].type.rank >= 2, "time and batch must be its first two axes")
    return reversed_sequences(b, node[0], node[1], axes[0])


def reversed_sequences(b: Builder, x: Value, lengths: Value, time_axis: int) -> Value:
    """Reverses the first `lengths` steps of each sequence. Time and batch are the first two axes."""
    time, batch = x.shape[time_axis], x.shape[1 - time_axis]
    lengths = b.reshape(clamped(b, lengths, 0, time), replaced((1, 1), 1 - time_axis, batch))
    steps = b.map(call("if_less", X, Y, Y - X - integer(1), X), positions(time, time_axis, 2), lengths)
    offsets = _offsets(b, x.shape[:2], {time_axis: steps}, x.shape[:2])
    return b.apply(Gather(0), b.reshape(x, (time * batch, *x.shape[2:])), offsets)


@lowers("OneHot")
def _one_hot(node: OnnxNode, b: Builder) -> Value:
    indices, listed, values = node[0], node.ints(1, "depth"), b.reshape(node[2], (2,))
    require(len(listed) == 1 and listed[0] > 0, "depth must be one positive number")
    depth, rank = listed[0], indices.type.rank + 1
    axis = normalized_axis(node.get("axis", -1), rank)
    classes = positions(depth, axis, rank)
    indices = b.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    indices = clamped(b, indices if indices.dtype == I32 else converted(b, indices, I64), -depth - 1, depth)
    if node.opset >= 11:
        indices = b.map(call("if_less", X, integer(0), X + integer(depth), X), indices)
    hot = b.map(call("equal", X, Y), indices, classes)
    return where(b, hot, b.take(values, 0, 1, 1), b.take(values, 0, 0, 1))


def where(b: Builder, condition: Value, then: Value, otherwise: Value) -> Value:
    return b.map(call("where", X, Y, Z), condition, then, otherwise)


@lowers("Trilu")
def _trilu(node: OnnxNode, b: Builder) -> Value:
    x = node[0]
    require(x.type.rank >= 2, f"it takes matrices, not {x.type}")
    rows, columns = x.shape[-2:]
    shift = clamped(b, b.reshape(node.optional(1) or constant(0, I64), ()), -rows, columns)
    diagonal = b.map(X + Y, positions(rows, 0, 2), shift)
    # One map, so that the mask is never a table.
    kept = call("less_equal", Y, Z) if node.get("upper", 1) else call("less_equal", Z, Y)
    return b.map(call("where", kept, X, Literal(0, x.dtype)), x, diagonal, positions(columns, 1, 2))


@lowers("EyeLike")
def _eye_like(node: OnnxNode, b: Builder) -> Value:
    x = node[0]
    require(x.type.rank == 2, f"it takes a matrix, not {x.type}")
    result = TensorType(x.shape, numpy_dtype(node.get("dtype")) if node.get("dtype") else x.dtype)
    return constant(np.eye(x.shape[0], x.shape[1], node.get("k", 0), result.dtype))
