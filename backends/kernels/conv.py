"""Convolutions and dense layers, as direct products of broadcast inputs and packed weights."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from alohac.backends.emit.code import ZERO, Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.epilogue import Epilogue, accumulator, layer_limitation, overwritable_extras, start_sums
from alohac.backends.kernels.isa import Dot, GeneratedKernel, InstructionSet
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.sweep import Geometry, Sweep, Tile
from alohac.backends.kernels.tiling import matrix_tile
from alohac.ir.graph import Node
from alohac.ir.ops import Conv, Linear
from alohac.ir.types import is_narrow, round_up


def layer_geometry(node: Node, rows: range) -> Geometry:
    x, weights = node.inputs[:2]
    if isinstance(node.op, Conv):
        return Geometry.of(x, node.output, node.op.axes(x.shape, weights.shape), rows, node.op.planar)
    return Geometry.of(x, node.output, (), rows)


def _rows_are_contiguous(geometry: Geometry, depth: int) -> bool:
    """Whether the `depth` channels under all the taps of a window's row lie in one piece."""
    return geometry.channel_stride == 1 and geometry.horizontal.dilation * geometry.column_stride == depth


def usable_dot(isa: InstructionSet, node: Node) -> Dot | None:
    """A dot product needs whole groups of inputs, and padding that is zero. `fit-layers` provides both."""
    assert isinstance(node.op, Linear)
    (x, weights), geometry = node.inputs[:2], layer_geometry(node, node.rows)
    dot, depth = isa.dot_for(x.dtype, weights.dtype) if is_narrow(x.dtype) else None, weights.shape[-1]
    if dot is None or dot.x != x.dtype or geometry.channel_stride != 1 or (node.op.zero_point and geometry.is_padded):
        return None
    whole_rows = _rows_are_contiguous(geometry, depth) and not geometry.horizontal.is_padded
    return None if depth * (geometry.horizontal.taps if whole_rows else 1) % dot.depth else dot


def layer_products(f: Function, isa: InstructionSet, dot: Dot | None, four_bit: bool) -> Products:
    """Taps on padding are skipped, so a padded layer takes its zero point off each input instead of the bias."""
    assert isinstance(f.node.op, Linear)
    subtracted = f.node.op.zero_point if layer_geometry(f.node, f.run.rows).is_padded else 0
    products = Products(Vectors(f.unit, isa), f.node.inputs[0].dtype, f.node.inputs[1].dtype, dot, four_bit, subtracted)
    products.announce(f.unit)
    return products


@dataclass(frozen=True)
class ConvKernel(GeneratedKernel[Linear]):
    name = "conv"
    operator = Linear

    def limitation(self, node: Node) -> str | None:
        return layer_limitation(node)

    def overwritable(self, node: Node) -> Sequence[int]:
        return overwritable_extras(node)

    def write(self, f: Function) -> str:
        op, lanes, (filters, bias) = self.op(f.node), self.isa.lanes, (value.array for value in f.node.inputs[1:3])
        groups = op.groups if isinstance(op, Conv) else 1
        geometry = layer_geometry(f.node, f.run.rows)
        products = layer_products(f, self.isa, usable_dot(self.isa, f.node), op.four_bit)
        channels = geometry.outputs // groups
        weights = products.padded(filters.reshape(groups, channels, -1))
        steps = weights.shape[2] // products.depth
        pixels, vectors = matrix_tile(self.isa, products, geometry.horizontal.outputs, channels, steps)

        sweep = Sweep(f, geometry, groups)
        f.table("weights", products.panels(weights, vectors * lanes))
        f.table("bias", products.padded(products.bias(bias, filters, op.zero_point).reshape(groups, channels)))
        sums = _Sums(f, products, sweep, geometry.inputs // groups, weights.shape[1])
        epilogue = Epilogue(f, products.vectors, sweep)
        for tile in sweep.tiles(pixels, vectors * lanes, weights[0].nbytes > self.cache_bytes // 2):
            sums.accumulate(tile)
            epilogue.store(tile)
        window = f"{geometry.vertical.taps}x{geometry.horizontal.taps}"
        return f"{window} window, in tiles of {pixels} pixels by {min(channels, vectors * lanes)} channels"


@dataclass(frozen=True)
class _Sums:
    f: Function
    products: Products
    sweep: Sweep
    depth: int  # input channels of a group
    padded_channels: int  # of a group

    def accumulate(self, tile: Tile) -> None:
        f, geometry, products = self.f, self.sweep.geometry, self.products
        width = round_up(tile.blocks.width, products.channel_unit)
        offsets = [offset for offset, _ in tile.blocks.vectors(products.vectors.lanes)]
        channel = tile.group * self.padded_channels + tile.channel
        for vector, offset in enumerate(offsets):
            bias = products.vectors.load(products.sum, "bias", channel + offset)
            start_sums(f, products.vector_type, tile, vector, bias)
        with self.sweep.window_rows(tile, tile.group * (self.depth * geometry.channel_stride)) as ky:
            row_steps = geometry.horizontal.taps * self.depth
            start = channel * (geometry.vertical.taps * row_steps) + ky * (row_steps * width)
            if any(tile.columns.inside):
                f.line(products.declare_weights("w", "weights", start))
            for taps, pixels in tile.columns.tap_runs():
                self._tap_run(taps, pixels, width, offsets)

    def _tap_run(self, taps: range, pixels: list[int], width: int, offsets: list[int]) -> None:
        f, geometry, depth, step = self.f, self.sweep.geometry, self.depth, self.products.depth
        with ExitStack() as loops:
            if _rows_are_contiguous(geometry, depth):
                tap, inputs = ZERO, range(taps.start * depth, taps.stop * depth, step)
            else:
                tap, inputs = loops.enter_context(f.loop("kx", taps, scoped=False)), range(0, depth, step)
            index = loops.enter_context(f.loop("i", inputs))
            seen = {pixel: self.sweep.under(pixel, tap) + index * geometry.channel_stride for pixel in pixels}
            self._step(seen, [(tap * depth + index) * width + offset * step for offset in offsets])

    def _step(self, inputs: dict[int, Index], weight_indices: list[Index]) -> None:
        f, products, c_type = self.f, self.products, self.products.vector_type
        weights = [products.load_weights("w", index) for index in weight_indices]
        if len(inputs) > 1:
            f.row([f"const {c_type} w{vector} = {load};" for vector, load in enumerate(weights)])
            weights = [f"w{vector}" for vector in range(len(weights))]
        for pixel, index in inputs.items():
            steps = [products.step(accumulator(pixel, vector), f"x{pixel}", w) for vector, w in enumerate(weights)]
            f.row([f"const {c_type} x{pixel} = {products.splat_input('in', index)};", *steps])
