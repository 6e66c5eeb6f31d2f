"""How operators that read shapes, or count from an axis' end, treat tensors whose length the data decides."""

from collections.abc import Sequence
from dataclasses import replace

from alohac.ir.errors import require
from alohac.ir.expr import Literal, X, Y, call, cast, clamp, integer
from alohac.ir.graph import Value, constant
from alohac.ir.lengths import REFUSAL, Lengths, last_in_order
from alohac.ir.onnx_import.context import OVER_LENGTHS, Context, registers
from alohac.ir.onnx_import.indexing import positions
from alohac.ir.onnx_import.lowering import LOWERINGS, NotKnownError, OnnxNode, lower_as, normalized_axis
from alohac.ir.ops import Broadcast, Gather, Reduce
from alohac.ir.ops.elementwise import broadcast_shape
from alohac.ir.types import I32, I64, Ints, ceil_div

_BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual
MatMul Max Mean Min Mod Mul Or PRelu Pow Sub Sum Where Xor"""
_COMBINING = ("Concat", "Einsum", "MaxRoiPool", "RoiAlign", "ArrayFeatureExtractor")  # of which any input may vary
# Lowerings that compute with the sizes of their inputs, which would be the bounds.
_ONLY_BATCHES = ("Attention", "GridSample", "GroupNorm", "GroupNormalization", "Resize", "RotaryEmbedding", "Upsample")
_ONLY_FIXED = ("EmbedLayerNormalization", "TensorScatter")


def check_varying_inputs(node: OnnxNode, b: Context) -> None:
    """For a lowering that knows nothing of lengths. Its first input may vary, and others with that one's batch."""
    first, *others = (b.lengths(x).keys() for x in node.present)
    if node.op_type in _COMBINING or not (first or any(others)):
        return
    is_sized = node.op_type.endswith(_ONLY_FIXED) or (node.op_type == "Resize" and node.optional(3))
    is_batch = first == {0} and all(axes <= {0} for axes in others)
    require(not is_sized and (is_batch or not (any(others) or node.op_type.endswith(_ONLY_BATCHES))), REFUSAL)


def _size_along(b: Context, x: Value, axis: int) -> Value:
    count = b.lengths(x).get(axis)
    return b.map(cast(X, I64), count) if count else constant(x.shape[axis], I64)


def _sizes(b: Context, x: Value) -> list[Value]:
    return [b.reshape(_size_along(b, x, axis), (1,)) for axis in range(x.type.rank)]


def _entry(b: Context, vector: Value, index: int) -> Value:
    return b.reshape(b.take(b.reshape(vector, (vector.type.size,)), 0, index, 1), ())


def _bounded(b: Context, sizes: Value) -> tuple[Ints, Lengths]:
    """The most that each of some sizes can be, and the counts of those that vary."""
    if not (interval := b.interval(sizes)):
        raise NotKnownError("a size is computed at run time, but its bound must be known when compiling", sizes)
    low, high = (tuple(map(int, end.flat)) for end in interval)
    as_count = cast(call("max", X, Literal(0, sizes.dtype)), I32)
    return high, {at: b.map(as_count, _entry(b, sizes, at)) for at in range(len(high)) if low[at] != high[at]}


def _origins(b: Context, size: Value) -> set[Value]:
    """A size, and the counts and sizes that it is computed from."""
    found, left = set[Value](), [size]
    while left:
        if (x := left.pop()) not in found and b.interval(x) and not x.is_constant:
            found.add(x)
            left += x.producer.inputs if x.producer else ()
    return found


def _broadcast_alike(b: Context, operands: Sequence[Value], skipped: int = 0) -> list[Value]:
    """With one length along each axis but the `skipped` last, because an axis broadcasts when its count is 1."""
    parts = list(operands)
    for back in range(1 + skipped, 1 + max(x.type.rank for x in parts)):
        axes = {at: x.type.rank - back for at, x in enumerate(parts) if x.type.rank >= back and x.shape[-back] != 1}
        extents = dict.fromkeys((parts[at].shape[axis], b.lengths(parts[at]).get(axis)) for at, axis in axes.items())
        if len(extents) < 2:
            continue
        fixed, shared = [size for size, count in extents if not count], None
        for own in dict.fromkeys(count for _, count in extents if count and not fixed):
            shared = b.map(call("where", call("equal", X, integer(1)), Y, X), shared, own) if shared else own
        places = positions(max(fixed or [size for size, _ in extents]), 0, 1)
        for at, axis in axes.items():
            if count := b.lengths(parts[at]).get(axis):
                indices = b.map(call("min", X, Y - integer(1)), places, count)
                y = b.apply(Gather(axis), b.without(parts[at], axis), indices)
                parts[at] = b.with_lengths(y, {**b.lengths(y), axis: shared}) if shared else y
    return parts


@registers(OVER_LENGTHS, *_BROADCASTING.split())
def _broadcasting(node: OnnxNode, b: Context) -> Value:
    return lower_as(node, b, node.op_type, *_broadcast_alike(b, node.present, 2 * (node.op_type == "MatMul")))


@registers(OVER_LENGTHS, "Shape")
def _shape(node: OnnxNode, b: Context) -> Value:
    return b.concat(_sizes(b, node[0])[node.get("start") : node.get("end")] or [constant([], I64)], 0)


@registers(OVER_LENGTHS, "Size")
def _size(node: OnnxNode, b: Context) -> Value:
    return b.reshape(b.apply(Reduce("prod", (0,)), b.concat([constant([1], I64), *_sizes(b, node[0])], 0)), ())


@registers(OVER_LENGTHS, "Reshape")
def _reshape(node: OnnxNode, b: Context) -> Value:
    sizes, counts = _bounded(b, node[1])
    y = lower_as(node, b, "Reshape", node[0], constant(sizes, I64))
    free = {axis for axis, size in enumerate(sizes) if size <= 0 or axis in counts}
    follows = free >= b.lengths(y).keys() >= counts.keys()
    if follows and -1 in sizes:  # which was settled from the bounds, so it holds only if the counts go together
        follows = all(_origins(b, count) & _origins(b, b.lengths(y)[axis]) for axis, count in counts.items())
    require(follows, "its shape does not follow the length of its input")
    return y


@registers(OVER_LENGTHS, "ConstantOfShape")
def _constant_of_shape(node: OnnxNode, b: Context) -> Value:
    sizes, counts = _bounded(b, node[0])
    return b.with_lengths(lower_as(node, b, "ConstantOfShape", constant(sizes, I64)), counts)


@registers(OVER_LENGTHS, "Expand")
def _expand(node: OnnxNode, b: Context) -> Value:
    sizes, counts = _bounded(b, node[1])
    rulers = [
        b.with_lengths(positions(size, axis, len(sizes)), {axis: counts[axis]} if axis in counts else {})
        for axis, size in enumerate(sizes)
    ]
    parts = _broadcast_alike(b, [node[0], *rulers])
    y = b.apply(Broadcast(broadcast_shape([part.shape for part in parts])), parts[0])
    return b.with_lengths(y, b.aligned_lengths(parts, y.type.rank))


@registers(OVER_LENGTHS, "Dropout", "EyeLike", "Hardmax", "Pad")
def _as_long_as_input(node: OnnxNode, b: Context) -> list[Value]:
    """These may make a result from the shape of their input alone."""
    results = LOWERINGS[node.op_type](node, b)
    x, listed = node[0], [results] if isinstance(results, Value) else list(filter(None, results))
    require(all(listed[0].shape[axis] == x.shape[axis] for axis in b.lengths(x)), REFUSAL)
    return [b.with_lengths(y, b.lengths(x)) for y in listed]


@registers(OVER_LENGTHS, "Range")
def _range(node: OnnxNode, b: Context) -> Value:
    start, step = node[0], node.ints(2, "delta")
    require(
        start.dtype.kind == "i" and step > (0,), "only rising integers can run up to a length that the data decides"
    )
    delta = Literal(step[0], start.dtype)
    (most,), counts = _bounded(b, b.map((Y - X + delta - Literal(1, start.dtype)) / delta, start, node[1]))
    return b.with_lengths(b.map(X + Y * delta, start, positions(max(most, 0), 0, 1, start.dtype)), counts)


@registers(OVER_LENGTHS, "Slice")
def _slice(node: OnnxNode, b: Context) -> Value:
    x = node[0]
    starts, ends = (node.optional(at) or constant(node.get(name), I64) for at, name in ((1, "starts"), (2, "ends")))
    axes, steps = node.ints(3, "axes", range(starts.type.size)), node.ints(4, "steps", [1] * starts.type.size)
    plain = replace(node, attributes={})
    for at, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        axis, ends_of_axis = normalized_axis(axis, x.type.rank), [_entry(b, limits, at) for limits in (starts, ends)]
        if axis not in b.lengths(x) and all(end.is_constant for end in ends_of_axis):
            listed = (constant([value], I64) for value in (*(int(end.array) for end in ends_of_axis), axis, step))
            x = lower_as(plain, b, "Slice", x, *listed)
        else:
            x = _slice_by_counts(b, x, axis, ends_of_axis, step)
    return x


def _slice_by_counts(b: Context, x: Value, axis: int, ends: list[Value], step: int) -> Value:
    require(0 < abs(step) < 2**31, "its step is out of range")
    zero, one, size = Literal(0, I64), Literal(1, I64), _size_along(b, x, axis)
    index = clamp(cast(X, I64), Literal(-(2**31), I64), Literal(2**31, I64))
    place, last = call("where", call("less", index, zero), index + Y, index), Y if step > 0 else Y - one
    start = b.map(clamp(place, zero, last), ends[0], size)
    end = b.map(clamp(place, zero if step > 0 else Literal(-1, I64), last), ends[1], size)
    distance = (Y - X if step > 0 else X - Y) + Literal(abs(step) - 1, I64)
    count = b.map(call("max", distance / Literal(abs(step), I64), zero), start, end)
    most = ceil_div(x.shape[axis], abs(step))
    most = min(most, int(interval[1])) if (interval := b.interval(count)) else most
    x = b.without(x, axis)
    if start.is_constant and step == 1:
        y = b.take(x, axis, int(start.array), min(most, x.shape[axis] - int(start.array)))
    else:
        y = b.apply(Gather(axis), x, b.map(X + Y * Literal(step, I64), start, positions(most, 0, 1, I64)))
    return b.with_lengths(y, {**b.lengths(y), axis: b.map(cast(X, I32), count)})


@registers(OVER_LENGTHS, "Gather")
def _gather(node: OnnxNode, b: Context) -> Value:
    if node.axis(0) in b.lengths(node[0]):
        return b.apply(Gather(node.axis(0)), node[0], b.unfolded(node[1]) if node[1].is_constant else node[1])
    return lower_as(node, b, "Gather", *node.inputs)


@registers(OVER_LENGTHS, "GatherElements", "ScatterElements", "Scatter", "GatherND", "ScatterND")
def _indexed(node: OnnxNode, b: Context) -> Value:
    """These flatten the indexed axes, so those must have their full size."""
    x, indices, lengths = node[0], node[1], b.lengths(node[0])
    if node.op_type.endswith("ND"):
        first = node.get("batch_dims", 0)
        end = first + indices.shape[-1]
        sizes, released = b.concat(_sizes(b, x)[first:end], 0), range(end)
    else:
        sizes, released = _size_along(b, x, node.axis(0)), range(x.type.rank)
    if lengths:
        indices = b.from_front(indices, sizes)
        x = b.with_lengths(x, {axis: count for axis, count in lengths.items() if axis not in released})
    y = lower_as(node, b, node.op_type, x, indices, *node.inputs[2:])
    return b.with_lengths(y, lengths) if "Scatter" in node.op_type else y


@registers(OVER_LENGTHS, "TopK")
def _top_k(node: OnnxNode, b: Context) -> list[Value]:
    x, axis, largest = node[0], node.axis(-1), node.get("largest", 1)
    (most,), counts = _bounded(b, node.optional(1) or constant([node.get("k")], I64))
    lengths = {a: count for a, count in b.lengths(x).items() if a != axis} | ({axis: counts[0]} if counts else {})
    whole = b.with_lengths(b.masked(x, [axis], last_in_order(x, largest)), {})
    results = LOWERINGS["TopK"](replace(node, inputs=[whole, constant([min(most, x.shape[axis])], I64)]), b)
    assert not isinstance(results, Value)
    return [b.with_lengths(y, lengths) for y in results if y]


@registers(OVER_LENGTHS, "ArgMax", "ArgMin")
def _arg_extreme(node: OnnxNode, b: Context) -> Value:
    along = node.axis(0) in b.lengths(node[0])
    require(not (along and node.get("select_last_index")), "select_last_index needs an axis of fixed length")
    return lower_as(node, b, node.op_type, node[0])
