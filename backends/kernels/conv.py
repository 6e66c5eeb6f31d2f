"""Convolutions and dense layers, as direct products of broadcast inputs and packed weights."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.epilogue import (
    Epilogue,
    accumulator,
    layer_limitation,
    overwritable_extras,
    start_sums,
)
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.loops import blocks_of
from alohac.backends.kernels.sweep import Geometry, Sweep, Tile
from alohac.backends.kernels.tiling import matrix_tile
from alohac.ir.graph import Node
from alohac.ir.ops import Conv, Linear
from alohac.ir.types import F32, Array, round_up


def layer_geometry(node: Node, rows: range) -> Geometry:
    x, weights = node.inputs[:2]
    if isinstance(node.op, Conv):
        return Geometry.of(x, node.output, node.op.axes(x.shape, weights.shape), rows, node.op.planar)
    return Geometry.of(x, node.output, (), rows)


def padded_to_lanes(rows: Array, lanes: int) -> Array:
    """`rows` [groups, channels, ...] with zero channels added to fill the last vector of each group."""
    missing = round_up(rows.shape[1], lanes) - rows.shape[1]
    return np.pad(rows, [(0, 0), (0, missing), *[(0, 0)] * (rows.ndim - 2)]) if missing else rows


def panels(weights: Array, width: int) -> Array:
    """[groups, channels, steps] in reading order: for each block of `width` channels, step by step."""
    groups, channels, steps = weights.shape
    packed = np.empty((groups, channels * steps), weights.dtype)
    for run in blocks_of(channels, width):
        first, end = run.starts.start, run.starts[-1] + run.width
        blocks = weights[:, first:end].reshape(groups, -1, run.width, steps)
        packed[:, first * steps : end * steps] = blocks.swapaxes(2, 3).reshape(groups, -1)
    return packed


@dataclass(frozen=True)
class ConvKernel(GeneratedKernel[Linear]):
    name = "conv"
    operator = Linear

    def limitation(self, node: Node) -> str | None:
        return layer_limitation(node)

    def overwritable(self, node: Node) -> Sequence[int]:
        return overwritable_extras(node)

    def write(self, f: Function) -> str:
        op, lanes = self.op(f.node), self.isa.lanes
        groups = op.groups if isinstance(op, Conv) else 1
        geometry = layer_geometry(f.node, f.run.rows)
        channels = geometry.outputs // groups
        weights = padded_to_lanes(f.node.inputs[1].array.reshape(groups, channels, -1), lanes)
        pixels, vectors = matrix_tile(self.isa, geometry.horizontal.outputs, channels, weights.shape[2])

        sweep = Sweep(f, geometry, groups)
        f.table("weights", panels(weights, vectors * lanes))
        f.table("bias", padded_to_lanes(f.node.inputs[2].array.reshape(groups, channels), lanes))
        products = _Products(f, Vectors(f.unit, self.isa), sweep, geometry.inputs // groups, weights.shape[1])
        epilogue = Epilogue(f, products.vectors, sweep)
        for tile in sweep.tiles(pixels, vectors * lanes, weights[0].nbytes > self.cache_bytes // 2):
            products.accumulate(tile)
            epilogue.store(tile)
        window = f"{geometry.vertical.taps}x{geometry.horizontal.taps}"
        return f"{window} window, in tiles of {pixels} pixels by {min(channels, vectors * lanes)} channels"


@dataclass(frozen=True)
class _Products:
    f: Function
    vectors: Vectors
    sweep: Sweep
    depth: int  # input channels of a group
    padded_channels: int  # of a group

    def accumulate(self, tile: Tile) -> None:
        f, geometry, lanes = self.f, self.sweep.geometry, self.vectors.lanes
        width = round_up(tile.blocks.width, lanes)
        channel = tile.group * self.padded_channels + tile.channel
        for vector in range(width // lanes):
            start_sums(f, "vf32", tile, vector, self.vectors.load(F32, "bias", channel + vector * lanes))
        with self.sweep.window_rows(tile, tile.group * (self.depth * geometry.channel_stride)) as ky:
            row_steps = geometry.horizontal.taps * self.depth
            start = channel * (geometry.vertical.taps * row_steps) + ky * (row_steps * width)
            if any(tile.columns.inside):
                f.line(f"const float *w = {address('weights', start)};")
            for taps, pixels in tile.columns.tap_runs():
                self._tap_run(taps, pixels, width)

    def _tap_run(self, taps: range, pixels: list[int], width: int) -> None:
        f, geometry, depth = self.f, self.sweep.geometry, self.depth
        with ExitStack() as loops:
            if geometry.channel_stride == 1 and geometry.horizontal.dilation * geometry.column_stride == depth:
                # The taps' channels lie in one piece, so one loop takes them all.
                tap, index = (
                    ZERO,
                    loops.enter_context(f.loop("i", range(taps.start * depth, taps.stop * depth))),
                )
            else:
                tap = loops.enter_context(f.loop("kx", taps, scoped=False))
                index = loops.enter_context(f.loop("i", range(depth)))
            inputs = {pixel: self.sweep.under(pixel, tap) + index * geometry.channel_stride for pixel in pixels}
            self._step(inputs, (tap * depth + index) * width, width)

    def _step(self, inputs: dict[int, Index], first_weight: Index, width: int) -> None:
        f, vectors = self.f, self.vectors
        weights = [vectors.load(F32, "w", first_weight + offset) for offset in range(0, width, vectors.lanes)]
        if len(inputs) > 1:
            f.row([f"const vf32 w{vector} = {load};" for vector, load in enumerate(weights)])
            weights = [f"w{vector}" for vector in range(len(weights))]
        for pixel, index in inputs.items():
            sums = [accumulator(pixel, vector) for vector in range(len(weights))]
            steps = [f"{total} = vf32_fma(x{pixel}, {w}, {total});" for total, w in zip(sums, weights, strict=True)]
            f.row([f"const vf32 x{pixel} = vf32_splat(in[{index}]);", *steps])
