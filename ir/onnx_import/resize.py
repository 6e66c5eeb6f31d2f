"""Resizing, one axis at a time, as look-ups at constant positions."""

from collections.abc import Callable

import numpy as np

from alohac.ir.builder import Builder, replaced
from alohac.ir.errors import IRError, require
from alohac.ir.expr import X, Y, Z, call, cast
from alohac.ir.graph import Value, constant
from alohac.ir.onnx_import.lowering import OnnxNode, lowers, normalized_axis
from alohac.ir.onnx_import.shapes import pick
from alohac.ir.types import F32, Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _source_positions(mode: str, size: int, resized: int, scale: float) -> Array:
    """In float32, as runtimes compute them: ties in rounding depend on it."""
    index: Array = np.arange(resized, dtype=F32)
    match mode:
        case "asymmetric":
            return index / scale
        case "align_corners":
            return np.asarray(index * (size - 1) / max(1, resized - 1))
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "pytorch_half_pixel" if resized == 1:
            return index
        case "half_pixel" | "pytorch_half_pixel":
            return (index + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return size / 2 * (1 - resized / (scale * size)) + (index + 0.5) / scale - 0.5
    raise IRError(f"coordinate_transformation_mode {mode!r} is not supported")


def _new_sizes(node: OnnxNode) -> list[tuple[int, int, float]]:
    """Axis, size and scale of each listed axis."""
    shape = node[0].shape
    axes = [normalized_axis(axis, len(shape)) for axis in node.get("axes", range(len(shape)))]
    if sizes := node.ints(3, "sizes"):
        policy = node.get("keep_aspect_ratio_policy", "stretch")
        require(policy == "stretch", f"keep_aspect_ratio_policy {policy!r} is not supported")
        return [(axis, size, float(np.float32(size) / shape[axis])) for axis, size in zip(axes, sizes, strict=True)]
    scales = node.known(2 if node.opset >= 11 else 1, "scales")
    if scales is None or not np.isfinite(scales).all():
        raise IRError("it needs finite scales, or sizes")
    return [
        (axis, int(scale * shape[axis]), float(scale)) for axis, scale in zip(axes, scales.astype(F32), strict=True)
    ]


@lowers("Resize", "Upsample")
def _resize(node: OnnxNode, b: Builder) -> Value:
    x, mode, early = node[0], node.get("mode", "nearest"), node.opset < 11
    require(mode in ("nearest", "linear", "bilinear"), f"mode {mode!r} is not supported")
    require(not node.get("antialias"), "antialias is not supported")
    coordinates = node.get("coordinate_transformation_mode", "asymmetric" if early else "half_pixel")
    interpolates_integers = mode != "nearest" and x.dtype.kind != "f"
    x = b.map(cast(X, F32), x) if interpolates_integers else x
    for axis, resized, scale in _new_sizes(node):
        size = x.shape[axis]
        if resized == size and scale == 1:
            continue
        x.type.with_shape(replaced(x.shape, axis, resized))  # refuses absurd sizes before their indices are made
        positions = _source_positions(coordinates, size, resized, scale)
        if mode == "nearest":
            rounding = node.get("nearest_mode", ("floor" if scale >= 1 else "ceil") if early else "round_prefer_floor")
            require(rounding in _ROUNDINGS, f"nearest_mode {rounding!r} is not valid")
            x = pick(b, x, axis, np.clip(_ROUNDINGS[rounding](positions), 0, size - 1))
            continue
        fraction, low = np.modf(np.clip(positions, 0, size - 1))
        weight = constant(fraction.reshape(replaced((1,) * x.type.rank, axis, -1)), F32)
        x = b.map(X + (Y - X) * Z, pick(b, x, axis, low), pick(b, x, axis, np.minimum(low + 1, size - 1)), weight)
    return b.map(cast(call("round", X), node[0].dtype), x) if interpolates_integers else x
