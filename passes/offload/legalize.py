"""Rewrites a layer into convolutions that an engine takes: of one 2-D image, within its kernels, strides and width."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.expr import X
from alohac.ir.graph import Node, Value
from alohac.ir.ops import Conv, Linear, Pad, Slice
from alohac.ir.ops.window import Axis
from alohac.ir.types import F32, Array, Ints, ceil_div, even_parts

DENSE_REASON = "a dense layer reads each weight once, which the CPU does as fast"
_MAX_JOBS = 8  # images or groups of one layer
_MAX_VIEWS = 64
_COPY_COST = 8  # of one view of the input, in taps of a kernel
_LEAST_DENSE_ROWS = 16


@dataclass(frozen=True)
class Limits:
    taps: int  # the most on a side
    strides: Sequence[int]
    width: int = 2**30  # of an input row, with its padding
    longest_sum: int = 2**30  # the inputs of one result
    squares: Ints = ()  # if every kernel costs as much as the next of these sizes
    subsamples: bool = False  # whether a stride, the same along both axes, only drops results
    depthwise: bool = False
    vectors: bool = False  # whether it is meant for a dense layer of few rows, which reads each weight once


@dataclass(frozen=True)
class Layer:
    """x [1, height, width, in] and weights [out, *taps, in] give [1, height, width, out]. A depthwise `in` is 1."""

    x: Value
    weights: Array
    bias: Array
    axes: tuple[Axis, ...]
    macs: int  # of the model, which padding does not add to
    fill: float = 0  # what padding stands for

    @property
    def groups(self) -> int:
        return self.x.shape[-1] // int(self.weights.shape[-1])

    @property
    def shape(self) -> Ints:
        return 1, self.axes[0].outputs, self.axes[1].outputs, len(self.weights)

    @property
    def pads(self) -> Ints:
        return *(axis.before for axis in self.axes), *(axis.after for axis in self.axes)

    @property
    def strides(self) -> Ints:
        return tuple(axis.stride for axis in self.axes)

    def padded(self, b: Builder, most: Ints = (0, 0)) -> "Layer":
        """The CPU adds the padding beyond `most`, and all that is not zero."""
        most = (0, 0) if self.fill else most
        before, after = (tuple(max(0, pad - n) for pad, n in zip(self.pads[at:], most, strict=False)) for at in (0, 2))
        axes = tuple(
            replace(axis, size=axis.size + early + late, before=axis.before - early, after=axis.after - late)
            for axis, early, late in zip(self.axes, before, after, strict=True)
        )
        x = b.apply(Pad((0, *before, 0), (0, *after, 0), self.fill), self.x) if any(before + after) else self.x
        return replace(self, x=x, axes=axes)


Job: TypeAlias = Callable[[Layer], Value]


@dataclass(frozen=True)
class _Folding:
    """One axis of a kernel as shorter kernels, each over its own view of the input. The views become channels."""

    axis: Axis
    stride: int
    starts: list[int]  # of each view in the padded input
    places: list[tuple[int, int]]  # of each tap: its view, and its position in that view's kernel

    @classmethod
    def of(cls, axis: Axis, stride: int, most_taps: int) -> "_Folding":
        step, starts, places = axis.stride // stride, list[int](), []
        latest: dict[int, int] = {}  # view of each phase
        for position in range(0, axis.span, axis.dilation):
            if position % step not in latest or (position - starts[latest[position % step]]) // step >= most_taps:
                latest[position % step] = len(starts)
                starts.append(position)
            places.append((view := latest[position % step], (position - starts[view]) // step))
        return cls(axis, stride, starts, places)

    @property
    def step(self) -> int:
        return self.axis.stride // self.stride

    @property
    def taps(self) -> int:
        return max(position for _, position in self.places) + 1

    @property
    def copies(self) -> bool:
        return len(self.starts) > 1 or self.step > 1

    @property
    def size(self) -> int:
        """Of a view."""
        return (self.axis.outputs - 1) * self.stride + self.taps


def _foldings(axes: Sequence[Axis], limits: Limits) -> Iterator[list[_Folding]]:
    options = [[stride for stride in limits.strides if axis.stride % stride == 0] for axis in axes]
    for strides in itertools.product(*options):
        if not limits.subsamples or len(set(strides)) == 1:
            for taps in limits.squares or (limits.taps, 1):
                yield [_Folding.of(axis, stride, taps) for axis, stride in zip(axes, strides, strict=True)]


def _views(folding: Sequence[_Folding]) -> int:
    """The copies of the input that it takes."""
    return math.prod(len(axis.starts) for axis in folding) * any(axis.copies for axis in folding)


def _cheapest_folding(axes: Sequence[Axis], limits: Limits, depth: int, may_copy: bool) -> list[_Folding] | None:
    def cost(folding: list[_Folding]) -> int:
        taps = [axis.taps for axis in folding]
        area = next((side * side for side in limits.squares if side >= max(taps)), math.prod(taps))
        dropped = folding[0].stride ** 2 if limits.subsamples else 1
        return max(1, _views(folding)) * area * dropped + _views(folding) * _COPY_COST

    def is_allowed(folding: list[_Folding]) -> bool:
        inputs = depth * math.prod(len(axis.starts) * axis.taps for axis in folding)
        return _views(folding) <= _MAX_VIEWS * may_copy and inputs <= limits.longest_sum

    return min(filter(is_allowed, _foldings(axes, limits)), key=cost, default=None)


def _folded(b: Builder, layer: Layer, folding: list[_Folding]) -> Layer:
    down, across = folding
    outputs, _, _, depth = layer.weights.shape
    weights = np.zeros(
        (outputs, down.taps, across.taps, len(down.starts), len(across.starts), depth), layer.weights.dtype
    )
    for (ky, (row_view, row)), (kx, (view, column)) in itertools.product(
        enumerate(down.places), enumerate(across.places)
    ):
        weights[:, row, column, row_view, view] = layer.weights[:, ky, kx]
    layer = replace(layer, weights=weights.reshape(outputs, down.taps, across.taps, -1))
    if not _views(folding):
        return replace(layer, axes=tuple(replace(f.axis, taps=f.taps, dilation=1) for f in folding))
    # The zero taps of a view's kernel may reach beyond the layer's own padding.
    ends = [f.starts[-1] + f.step * (f.size - 1) + 1 - f.axis.before - f.axis.size for f in folding]
    x = (
        replace(layer, axes=tuple(replace(f.axis, after=max(0, end)) for f, end in zip(folding, ends, strict=True)))
        .padded(b)
        .x
    )
    views = [
        b.apply(Slice((0, top, left, 0), (1, down.size, across.size, depth), (1, down.step, across.step, 1)), x)
        for top, left in itertools.product(down.starts, across.starts)
    ]
    return replace(layer, x=b.concat(views, 3), axes=tuple(Axis(f.size, f.taps, f.stride) for f in folding))


def _in_strips(b: Builder, layer: Layer, width: int, job: Job) -> Value:
    """Columns that are too many for the engine's memory go through it in strips, each with its halo."""
    across = layer.axes[1]
    if across.before + across.size + across.after <= width:
        return job(layer)
    layer = layer.padded(b, (2**30, 0))
    down, across = layer.axes
    strips = []
    for columns in even_parts(
        across.outputs, ceil_div(across.outputs, max(1, (width - across.span) // across.stride + 1))
    ):
        inputs, part = across.part(columns)
        macs = layer.macs // across.outputs * len(columns)
        strips.append(
            job(replace(layer, x=b.take(layer.x, 2, inputs.start, len(inputs)), axes=(down, part), macs=macs))
        )
    return b.concat(strips, 2)


def _as_images(node: Node) -> tuple[Ints, tuple[Axis, ...]]:
    """The shape of the input as 2-D images, and the window's travel over them."""
    x, weights = node.inputs[:2]
    if isinstance(node.op, Conv):
        axes = node.op.axes(x.shape, weights.shape)
        return (x.shape, axes) if len(axes) > 1 else ((1, *x.shape), (Axis(x.shape[0]), *axes))
    rows = math.prod(x.shape[:-1])
    height = max(size for size in range(1, math.isqrt(rows) + 1) if rows % size == 0)
    return (1, height, rows // height, x.shape[-1]), (Axis(height), Axis(rows // height))


def _separate_groups(node: Node, limits: Limits) -> int:
    """The groups that become jobs of their own."""
    groups, weights = node.op.groups if isinstance(node.op, Conv) else 1, node.inputs[1]
    return 1 if limits.depthwise and (weights.shape[0], weights.shape[-1]) == (groups, 1) else groups


def refusal(node: Node, limits: Limits) -> str | None:
    """Why the shape of a layer keeps it off the engine."""
    assert isinstance(node.op, Linear)
    if not node.inputs[0].type.size or not node.output.type.size:
        return "it is empty"
    (shape, axes), groups = _as_images(node), _separate_groups(node, limits)
    if len(axes) > 2:
        return "the engine has no 3-D convolution"
    if not (isinstance(node.op, Conv) or limits.vectors) and shape[1] * shape[2] < _LEAST_DENSE_ROWS:
        return DENSE_REASON
    if groups > 1 and node.inputs[1].shape[-1] == 1:
        return "the engine has no such depthwise convolution"
    if shape[0] * groups > _MAX_JOBS:
        return f"its images and groups would take more than {_MAX_JOBS} jobs"
    is_depthwise = shape[-1] != groups * node.inputs[1].shape[-1]
    if not _cheapest_folding(axes, limits, node.inputs[1].shape[-1], may_copy=not is_depthwise):
        return "its window is too large for the engine, even in parts"
    return None


def legalized(
    b: Builder, node: Node, limits: Limits, job: Job, x: Value, weights: Array, bias: Array, fill: float = 0
) -> Value:
    """The layer `node`, which `refusal` lets pass, with other operands of the same shapes."""
    (shape, axes), groups = _as_images(node), _separate_groups(node, limits)
    x, filters = b.reshape(x, shape), weights.reshape(len(weights), axes[0].taps, axes[1].taps, -1)
    depth, macs = shape[-1] // groups, node.macs // (shape[0] * groups)
    folding = _cheapest_folding(axes, limits, filters.shape[-1], may_copy=depth == filters.shape[-1])
    assert folding
    images = []
    for image in range(shape[0]):
        results = []
        for group, (own, own_bias) in enumerate(zip(np.split(filters, groups), np.split(bias, groups), strict=True)):
            part = b.crop(x, (image, 0, 0, group * depth), (1, *shape[1:3], depth))
            results.append(
                _in_strips(b, _folded(b, Layer(part, own, own_bias, axes, macs, fill), folding), limits.width, job)
            )
        images.append(b.concat(results, 3))
    return b.reshape(b.concat(images, 0), node.output.shape)


def has_plain_weights(node: Node) -> bool:
    """Whether it is a float layer whose weights are known, and nothing is fused into it."""
    op = node.op
    is_plain = isinstance(op, Linear) and op.then == X and not (isinstance(op, Conv) and op.planar)
    return is_plain and all(w.is_constant and w.dtype == F32 and np.isfinite(w.array).all() for w in node.inputs[1:3])
