"""Resizing, one axis at a time."""

import functools
import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.errors import IRError, require
from alohac.ir.expr import Expr, Operand, X, Y, Z, call
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.casts import converted
from alohac.ir.onnx_import.indexing import positions, where
from alohac.ir.onnx_import.interpolation import (
    LINEAR,
    Filter,
    Taps,
    blend,
    cubic,
    nearest_inside,
    taps_around,
    zero_outside,
)
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis
from alohac.ir.onnx_import.shapes import entries, pick
from alohac.ir.onnx_import.typed import as_float
from alohac.ir.ops import Reduce
from alohac.ir.types import F32, Array

_ROUNDINGS: dict[str, Expr] = {
    "round_prefer_floor": call("ceil", X - 0.5),
    "round_prefer_ceil": call("floor", X + 0.5),
    "floor": call("floor", X),
    "ceil": call("ceil", X),
}
_MAX_TERMS = 8  # of a sum that is one map


@dataclass(frozen=True)
class _Stretch:
    """What happens to one axis."""

    axis: int
    size: int
    resized: int
    scale: float
    region: tuple[Value, Value] | None = None  # its start and end, as fractions of the axis


def _sizes_and_scales(node: OnnxNode, old: list[int]) -> list[tuple[int, float]]:
    if sizes := node.ints(3, "sizes"):
        require(len(sizes) == len(old) and min(sizes) > 0, f"it needs {len(old)} positive sizes")
        ratios, policy = np.divide(sizes, old).tolist(), node.get("keep_aspect_ratio_policy", "stretch")
        if policy == "stretch":
            return list(zip(sizes, ratios, strict=True))
        require(policy in ("not_larger", "not_smaller"), f"keep_aspect_ratio_policy {policy!r} is not valid")
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        return [(int(ratio * size + 0.5), ratio) for size in old]
    scales = node.known(2 if node.opset >= 11 else 1, "scales")
    if scales is None or scales.shape != (len(old),) or not (np.isfinite(scales) & (scales > 0)).all():
        raise IRError(f"it needs {len(old)} finite and positive scales, or sizes")
    return [(int(scale * size), float(scale)) for size, scale in zip(old, scales.astype(F32), strict=True)]


def _stretches(node: OnnxNode, b: Builder) -> list[_Stretch]:
    """Those that shrink come first. The rest go from the inside out, so that the largest step has the longest runs."""
    shape, stretches = node[0].shape, []
    axes = [normalized_axis(axis, len(shape)) for axis in node.get("axes", range(len(shape)))]
    require(len(set(axes)) == len(axes) and all(shape[axis] for axis in axes), "axes must be distinct, and not empty")
    for index, (resized, scale) in enumerate(_sizes_and_scales(node, [shape[axis] for axis in axes])):
        stretch = _Stretch(axes[index], shape[axes[index]], resized, scale)
        is_whole = True
        if node.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            start, end = (b.take(b.reshape(node[1], (2 * len(axes),)), 0, at, 1) for at in (index, len(axes) + index))
            is_whole = node[1].is_constant and (start.array.item(), end.array.item()) == (0, 1)
            stretch = replace(stretch, region=(start, end))
        if (resized, scale, is_whole) != (stretch.size, 1, True):
            stretches.append(stretch)
    return sorted(stretches, key=lambda stretch: (stretch.scale > 1, stretch.axis * (-1 if stretch.scale > 1 else 1)))


def _source_positions(node: OnnxNode, b: Builder, stretch: _Stretch) -> Value:
    """In float32, as runtimes compute them: ties in rounding depend on it."""
    size, resized, scale = stretch.size, stretch.resized, stretch.scale
    index, last = positions(resized, 0, 1, F32), size - 1.0
    if stretch.region:
        at = Y * last + X * (Z - Y) * last / (resized - 1.0) if resized > 1 else X + (Y + Z) * 0.5 * last
        return b.map(at, index, *(converted(b, end, F32) for end in stretch.region))
    centres = (X + 0.5) / scale - 0.5
    formulas = {
        "asymmetric": X / scale,
        "align_corners": X * last / max(1.0, resized - 1),
        "tf_half_pixel_for_nn": (X + 0.5) / scale,
        "half_pixel": centres,
        "pytorch_half_pixel": centres if resized > 1 else X,
        "half_pixel_symmetric": (X + 0.5) / scale + size / 2 * (1 - resized / (scale * size)) - 0.5,
    }
    mode = node.get("coordinate_transformation_mode", "asymmetric" if node.opset < 11 else "half_pixel")
    require(mode in formulas, f"coordinate_transformation_mode {mode!r} is not valid")
    return b.map(formulas[mode], index)


def _nearest(node: OnnxNode, b: Builder, x: Value, stretch: _Stretch, at: Value) -> Value:
    early = "floor" if stretch.scale >= 1 else "ceil"
    rounding = node.get("nearest_mode", early if node.opset < 11 else "round_prefer_floor")
    require(rounding in _ROUNDINGS, f"nearest_mode {rounding!r} is not valid")
    return entries(b, x, stretch.axis, nearest_inside(b, b.map(_ROUNDINGS[rounding], at), stretch.size))


def _taps(node: OnnxNode, b: Builder, stretch: _Stretch, at: Value) -> Taps:
    shape: Filter = cubic(node.get("cubic_coeff_a", -0.75)) if node.get("mode") == "cubic" else LINEAR
    is_widened = node.get("antialias") and stretch.scale < 1
    taps = taps_around(b, at, shape.widened(1 / stretch.scale) if is_widened else shape)
    if node.get("exclude_outside"):
        taps = zero_outside(b, taps, stretch.size)
    weights = taps.weights
    if is_widened or node.get("exclude_outside"):
        weights = b.map(X / Y, weights, b.apply(Reduce("sum", (1,)), weights))
    return Taps(nearest_inside(b, taps.indices, stretch.size), weights)


def _weighted_sum(b: Builder, terms: list[Value], weights: Array, inner_axes: int) -> Value:
    tables = [constant(table.reshape(*table.shape, *(1,) * inner_axes)) for table in np.moveaxis(weights, -1, 0)]
    products = [Operand(index) * Operand(len(terms) + index) for index in range(len(terms))]
    return b.map(functools.reduce(operator.add, products), *terms, *tables)


def _by_phases(b: Builder, x: Value, axis: int, indices: Array, weights: Array) -> Value | None:
    """Enlarges by a whole factor with one map, which spreads each entry's neighbours over all its results."""
    size, (factor, rest) = x.shape[axis], divmod(len(indices), x.shape[axis])
    if rest or factor < 2 or not weights.any():
        return None
    results, terms = np.nonzero(weights)
    shifts = indices[results, terms] - results // factor
    first, count = int(shifts.min()), int(np.ptp(shifts)) + 1
    if count > _MAX_TERMS:
        return None
    table = np.zeros((len(indices), count), weights.dtype)
    np.add.at(table, (results, shifts - first), weights[results, terms])
    sources = np.clip(np.arange(first, first + size + count - 1), 0, size - 1)
    if math.prod(x.shape[:axis]) == 1:  # then these are views of one copy
        padded = pick(b, x, axis, sources)
        shifted = [b.take(padded, axis, start, size) for start in range(count)]
    else:
        shifted = [pick(b, x, axis, sources[start : start + size]) for start in range(count)]
    spaced = [b.reshape(part, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])) for part in shifted]
    total = _weighted_sum(b, spaced, table.reshape(size, factor, count), x.type.rank - 1 - axis)
    return b.reshape(total, replaced(x.shape, axis, len(indices)))


def _interpolated(b: Builder, x: Value, axis: int, taps: Taps) -> Value:
    if not taps.indices.is_constant or taps.indices.shape[1] > _MAX_TERMS:
        return blend(b, x, axis, taps)
    indices, weights = taps.indices.array, taps.weights.array
    return _by_phases(b, x, axis, indices, weights) or _weighted_sum(
        b, [pick(b, x, axis, column) for column in indices.T], weights, x.type.rank - 1 - axis
    )


@lowers("Resize", "Upsample")
def _resize(node: OnnxNode, b: Builder) -> Value:
    x, mode, stretches = node[0], node.get("mode", "nearest"), _stretches(node, b)
    require(mode in ("nearest", "linear", "bilinear", "cubic"), f"mode {mode!r} is not valid")
    # Interpolation reshapes, which would stop the layout pass, so an image goes channels-last here.
    is_image = mode != "nearest" and x.type.rank > 2 and all(stretch.axis >= 2 for stretch in stretches)
    x = b.move_axis(x, 1, -1) if is_image else x
    x = x if mode == "nearest" else as_float(b, x)
    for stretch in (replace(stretch, axis=stretch.axis - is_image) for stretch in stretches):
        x.type.with_shape(replaced(x.shape, stretch.axis, stretch.resized))  # refuses absurd sizes at once
        require(stretch.resized, "it would leave an axis empty")
        at = _source_positions(node, b, stretch)
        if mode == "nearest":
            x = _nearest(node, b, x, stretch, at)
        else:
            x = _interpolated(b, x, stretch.axis, _taps(node, b, stretch, converted(b, at, x.dtype)))
        if stretch.region:
            x = _extrapolated(node, b, x, stretch, at)
    if x.dtype != node[0].dtype:
        x = converted(b, b.map(call("round", X), x), node[0].dtype)
    return b.move_axis(x, -1, 1) if is_image else x


def _extrapolated(node: OnnxNode, b: Builder, x: Value, stretch: _Stretch, at: Value) -> Value:
    outside = b.map(call("or", call("less", X, 0.0), call("less", stretch.size - 1.0, X)), at)
    if outside.is_constant and not outside.array.any():
        return x
    fill = converted(b, constant(node.get("extrapolation_value", 0.0), F32), x.dtype)
    return where(b, b.reshape(outside, replaced((1,) * x.type.rank, stretch.axis, stretch.resized)), fill, x)
