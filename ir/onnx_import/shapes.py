"""Constants, and operators that rearrange data."""

import itertools
import math
from typing import Any

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.errors import IRError, require
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis
from alohac.ir.ops import Broadcast, Gather, Pad, Slice
from alohac.ir.ops.elementwise import broadcast_shape
from alohac.ir.types import F32, I32, I64, Array, Ints, TensorType, ceil_div


@lowers("Constant")
def _constant(node: OnnxNode, b: Builder) -> Value:
    require(len(node.attributes) == 1, "it must have exactly one value")
    ((name, value),) = node.attributes.items()
    require(name.startswith(("value_float", "value_int")) or name == "value", f"{name} is not supported")
    return constant(value, None if name == "value" else F32 if "float" in name else I64)


@lowers("ConstantOfShape")
def _constant_of_shape(node: OnnxNode, b: Builder) -> Value:
    return b.apply(Broadcast(node.ints(0, "shape")), constant(node.get("value", np.float32(0)).reshape(())))


@lowers("Range")
def _range(node: OnnxNode, b: Builder) -> Value:
    start, limit, delta = (known_number(node, index, name) for index, name in enumerate(("start", "limit", "delta")))
    require(delta, "delta must not be zero")
    count = ceil_div(limit - start, delta) if isinstance(delta, int) else np.ceil((limit - start) / delta)
    require(count < math.inf, "it has no end")
    result = TensorType((int(max(0, count)),), node[0].dtype)
    return constant(start + np.arange(result.size) * delta, result.dtype)


def known_number(node: OnnxNode, index: int, name: str) -> Any:
    """A constant argument as a Python int or float."""
    array = node.known(index, name)
    if array is None or array.size != 1 or not np.isfinite(array).all():
        raise IRError(f"{name} must be one finite number")
    return array.item()


@lowers("Shape")
def _shape(node: OnnxNode, b: Builder) -> Value:
    return constant(node[0].shape[node.get("start") : node.get("end")], I64)


@lowers("Size")
def _size(node: OnnxNode, b: Builder) -> Value:
    return constant(node[0].type.size, I64)


@lowers("Reshape")
def _reshape(node: OnnxNode, b: Builder) -> Value:
    x, listed = node[0], node.ints(1, "shape")
    shape = [x.shape[axis] if size == 0 and not node.get("allowzero") else size for axis, size in enumerate(listed)]
    if shape.count(-1) == 1 and 0 not in shape:
        shape[shape.index(-1)] = x.type.size // -math.prod(shape)
    require(math.prod(shape) == x.type.size, f"cannot reshape {x.type} to {list(listed)}")
    return b.reshape(x, shape)


@lowers("Flatten")
def _flatten(node: OnnxNode, b: Builder) -> Value:
    shape, axis = node[0].shape, node.get("axis", 1)
    return b.reshape(node[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


@lowers("Squeeze")
def _squeeze(node: OnnxNode, b: Builder) -> Value:
    shape = node[0].shape
    listed = node.ints(1, "axes") or [axis for axis, size in enumerate(shape) if size == 1]
    axes = {normalized_axis(axis, len(shape)) for axis in listed}
    return b.reshape(node[0], [size for axis, size in enumerate(shape) if axis not in axes])


@lowers("Unsqueeze")
def _unsqueeze(node: OnnxNode, b: Builder) -> Value:
    shape, listed = list(node[0].shape), node.ints(1, "axes")
    for axis in sorted(normalized_axis(axis, len(shape) + len(listed)) for axis in listed):
        shape.insert(axis, 1)
    return b.reshape(node[0], shape)


@lowers("Transpose")
def _transpose(node: OnnxNode, b: Builder) -> Value:
    return b.transpose(node[0], node.get("perm") or range(node[0].type.rank)[::-1])


@lowers("Concat")
def _concat(node: OnnxNode, b: Builder) -> Value:
    axis = node.axis(0)
    return b.concat([part for part in node.present if part.type.size] or node.present[:1], axis)


@lowers("Split")
def _split(node: OnnxNode, b: Builder) -> list[Value]:
    x, axis = node[0], node.axis(0)
    extent, count = x.shape[axis], len(node.wanted)
    even = ceil_div(extent, count)
    sizes = node.ints(1, "split") or (*[even] * (count - 1), extent - even * (count - 1))
    require(sum(sizes) == extent, f"parts of {list(sizes)} do not add up to {extent}")
    starts = itertools.accumulate(sizes, initial=0)
    return [b.take(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@lowers("Slice")
def _slice(node: OnnxNode, b: Builder) -> Value:
    x, starts = node[0], node.ints(1, "starts")
    axes, steps = node.ints(3, "axes", range(len(starts))), node.ints(4, "steps", [1] * len(starts))
    kept = [range(size) for size in x.shape]
    for axis, start, end, step in zip(axes, starts, node.ints(2, "ends"), steps, strict=True):
        # Unlike Python, ONNX clamps a start before the front to the first entry, also when going backwards.
        kept[axis] = kept[axis][max(start, -x.shape[axis]) : end : step]
    steps = tuple(entries.step if len(entries) > 1 else 1 for entries in kept)
    return b.apply(Slice(tuple(max(0, entries.start) for entries in kept), tuple(map(len, kept)), steps), x)


def pick(b: Builder, x: Value, axis: int, indices: Array) -> Value:
    """Entries at constant indices, as a slice where they are evenly spaced."""
    extent, flat = x.shape[axis], indices.reshape(-1).astype(I64)
    require(
        ((-extent <= flat) & (flat < extent)).all(),
        f"an index is outside the {extent} entries of axis {axis}",
    )
    flat = np.where(flat < 0, flat + extent, flat)
    steps = set(np.diff(flat).tolist()) or {1}
    if flat.size and len(steps) == 1 and steps != {0}:
        rank = x.type.rank
        starts, sizes = replaced((0,) * rank, axis, int(flat[0])), replaced(x.shape, axis, flat.size)
        picked = b.apply(Slice(starts, sizes, replaced((1,) * rank, axis, steps.pop())), x)
    else:
        picked = b.apply(Gather(axis), x, constant(flat, I32))
    return b.reshape(picked, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def flipped(b: Builder, x: Value, axis: int) -> Value:
    return pick(b, x, axis, np.arange(x.shape[axis])[::-1])


def entries(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    return pick(b, x, axis, indices.array) if indices.is_constant else b.apply(Gather(axis), x, indices)


@lowers("Gather")
def _gather(node: OnnxNode, b: Builder) -> Value:
    return entries(b, node[0], node.axis(0), node[1])


@lowers("Expand")
def _expand(node: OnnxNode, b: Builder) -> Value:
    return b.apply(Broadcast(broadcast_shape([node[0].shape, node.ints(1, "shape")])), node[0])


@lowers("Tile")
def _tile(node: OnnxNode, b: Builder) -> Value:
    pairs = list(zip(node.ints(1, "repeats"), node[0].shape, strict=True))
    spaced = b.reshape(node[0], [n for _, size in pairs for n in (1, size)])
    repeated = b.apply(Broadcast(tuple(itertools.chain(*pairs))), spaced)
    return b.reshape(repeated, [count * size for count, size in pairs])


def _filled(b: Builder, x: Value, before: Ints, after: Ints, fill: Value) -> Value:
    """The IR's pad has its fill as a float, so any other is concatenated."""
    if any(before + after) and fill.is_constant and (fill.dtype.kind == "f" or abs(fill.array.item()) <= 2**53):
        return b.apply(Pad(before, after, fill.array.item()), x)
    for axis, ends in enumerate(zip(before, after, strict=True)):
        first, last = ([b.apply(Broadcast(replaced(x.shape, axis, size)), fill)] if size else [] for size in ends)
        x = b.concat([*first, x, *last], axis)
    return x


@lowers("Pad")
def _pad(node: OnnxNode, b: Builder) -> Value:
    x, rank, listed = node[0], node[0].type.rank, node.ints(1, "pads")
    axes = [normalized_axis(axis, rank) for axis in node.ints(3, "axes", range(rank))]
    require(len(listed) == 2 * len(axes), f"it needs {2 * len(axes)} pads, not {len(listed)}")
    pads = np.zeros((2, rank), I64)
    pads[:, axes] = np.reshape(listed, (2, -1))
    mode, shape = node.get("mode", "constant"), x.type.with_shape(tuple((x.shape + pads.sum(axis=0)).tolist())).shape
    trimmed = np.maximum(-pads, 0)
    kept = tuple((x.shape - trimmed.sum(axis=0)).tolist())
    before, after = map(tuple, np.maximum(pads, 0).tolist())
    if mode == "constant":
        fill = node.optional(2)
        fill = b.reshape(fill if fill and fill.type.size else constant(node.get("value", 0), x.dtype), ())
        if min(kept, default=1) <= 0:
            return b.apply(Broadcast(shape), fill)
        return _filled(b, b.crop(x, tuple(trimmed[0].tolist()), kept), before, after, fill)
    x = b.crop(x, tuple(trimmed[0].tolist()), kept)
    if mode not in ("reflect", "edge", "wrap"):
        raise IRError(f"mode {mode!r} is not valid")
    for axis, ends in enumerate(zip(before, after, strict=True)):
        if any(ends):
            x = pick(b, x, axis, np.pad(np.arange(x.shape[axis]), ends, mode))
    return x


@lowers("DepthToSpace")
def _depth_to_space(node: OnnxNode, b: Builder) -> Value:
    (batch, channels, height, width), block = node[0].shape, node.get("blocksize")
    require(block > 0, "blocksize must be positive")
    depth, x = channels // block**2, b.move_axis(node[0], 1, -1)
    if node.get("mode", "DCR") == "DCR":
        x = b.transpose(b.reshape(x, (batch, height, width, block, block, depth)), (0, 1, 3, 2, 4, 5))
    else:
        x = b.transpose(b.reshape(x, (batch, height, width, depth, block, block)), (0, 1, 4, 2, 5, 3))
    return b.move_axis(b.reshape(x, (batch, height * block, width * block, depth)), -1, 1)


@lowers("SpaceToDepth")
def _space_to_depth(node: OnnxNode, b: Builder) -> Value:
    (batch, channels, height, width), block = node[0].shape, node.get("blocksize")
    require(block > 0, "blocksize must be positive")
    rows, columns = height // block, width // block
    x = b.reshape(b.move_axis(node[0], 1, -1), (batch, rows, block, columns, block, channels))
    x = b.transpose(x, (0, 1, 3, 2, 4, 5) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4))
    return b.move_axis(b.reshape(x, (batch, rows, columns, channels * block**2)), -1, 1)
