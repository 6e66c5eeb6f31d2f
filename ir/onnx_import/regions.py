"""Pooling of regions of interest. Maps work out each bin's samples, and one operator takes them."""

from alohac.ir.builder import Builder
from alohac.ir.errors import require
from alohac.ir.expr import Expr, Literal, X, Y, Z, call, clamp
from alohac.ir.graph import Value
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.indexing import clamped, positions
from alohac.ir.onnx_import.lowering import OnnxNode, lowers
from alohac.ir.ops import Broadcast
from alohac.ir.ops.regions import RegionPool
from alohac.ir.types import F32, I32

_MAX_RATIO = 1024


def _edges(node: OnnxNode, b: Builder, columns: int, edge: Expr) -> list[list[Value]]:
    """Top and bottom, then left and right, each as [regions, 1, 1]. They are the last four columns of a region."""
    rois = node[1]
    require(node[0].type.rank == 4 and rois.shape[1:] == (columns,), f"it cannot pool {rois.type} from {node[0].type}")
    edges = b.map(edge.of(X * node.get("spatial_scale", 1.0)), converted(b, rois, F32))
    edges = b.reshape(edges, (rois.shape[0], 1, columns))
    return [[b.take(edges, 2, columns - back, 1) for back in pair] for pair in ((3, 1), (4, 2))]


def _bins(b: Builder, first: Value, step: Value, count: Value) -> Value:
    return b.concat([first, *(b.apply(Broadcast(first.shape), value) for value in (step, count))], 2)


def _aligned_bins(b: Builder, start: Value, length: Value, bins: int, ratio: int) -> tuple[Value, Value]:
    """The bins of one axis, and how many samples each has."""
    size = b.map(X / float(bins), length)
    count = b.map(Literal(ratio) if ratio else call("max", call("ceil", X), 0.0), size)
    step = b.map(X / call("max", Y, 1.0), size, count)
    first = b.map(X + Y * 0.5, b.map(X + Y * Z, start, positions(bins, 1, 3, F32), size), step)
    if ratio:
        return _bins(b, first, step, count), count
    # A region may be of any size. Of the samples before the image one is enough, which leaves few to a bin.
    before = call("floor", call("sub", -1.0, X) / Y) - 1.0
    skipped = b.map(call("if_less", 1.0, Z, clamp(before, 0.0, Z - 1.0), 0.0), first, step, count)
    return _bins(b, b.map(X + Y * Z, first, skipped, step), step, b.map(X - Y, count, skipped)), count


@lowers("RoiAlign")
def _roi_align(node: OnnxNode, b: Builder) -> Value:
    x, mode, ratio = node[0], node.get("mode", "avg"), max(0, node.get("sampling_ratio", 0))
    shift = node.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 16 else "output_half_pixel")
    require(mode in ("avg", "max"), f"mode {mode!r} is not valid")
    require(shift in ("half_pixel", "output_half_pixel"), f"coordinate_transformation_mode {shift!r} is not valid")
    require(ratio <= _MAX_RATIO, f"sampling_ratio is {ratio}; the limit is {_MAX_RATIO}")
    shape = node.get("output_height", 1), node.get("output_width", 1)
    require(min(shape) > 0, "its result must have rows and columns")
    edge, length = (X - 0.5, Y - X) if shift == "half_pixel" else (X, call("max", Y - X, 1.0))
    (rows, down), (columns, across) = (
        _aligned_bins(b, start, b.map(length, start, end), bins, ratio)
        for (start, end), bins in zip(_edges(node, b, 4, edge), shape, strict=True)
    )
    # Adaptive samples are more than half a pixel apart, so this many cross the image and its margins.
    op = RegionPool("sum" if mode == "avg" else "max", ratio or 2 * max(x.shape[2:]) + 10)
    y = b.apply(op, b.move_axis(x, 1, -1), clamped(b, node[2], 0, x.shape[0] - 1), rows, columns)
    if mode == "avg":
        shares = converted(b, b.map(call("div", 1.0, call("max", X * Y, 1.0)), down, across), x.dtype)
        y = b.map(X * Y, y, b.reshape(shares, (*shares.shape, 1)))
    return b.move_axis(y, -1, 1)


@lowers("MaxRoiPool")
def _max_roi_pool(node: OnnxNode, b: Builder) -> Value:
    x, shape, axes = node[0], node.get("pooled_shape"), []
    require(len(shape) == 2 and min(shape) > 0, "pooled_shape must be two positive sizes")
    away_from_zero = call("if_less", X, 0.0, call("ceil", X - 0.5), call("floor", X + 0.5))
    for (start, end), bins, extent in zip(_edges(node, b, 5, away_from_zero), shape, x.shape[2:], strict=True):
        size = b.map(call("max", Y - X + 1.0, 1.0) / float(bins), start, end)
        first, last = (
            b.map(clamp(X + offset, 0.0, float(extent)), start, positions(bins, 1, 3, F32), size)
            for offset in (call("floor", Y * Z), call("ceil", (Y + 1.0) * Z))
        )
        axes.append(_bins(b, first, b.map(Literal(1), size), b.map(Y - X, first, last)))
    images = converted(b, b.reshape(b.take(node[1], 1, 0, 1), node[1].shape[:1]), I32)
    return b.move_axis(b.apply(RegionPool("pixels", max(x.shape[2:])), b.move_axis(x, 1, -1), images, *axes), -1, 1)
