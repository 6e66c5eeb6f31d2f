"""Convolutions and dense layers, as direct products of broadcast inputs and packed weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from alohac.backends.emit.code import ZERO, Index
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.epilogue import (
    Epilogue,
    StagedEpilogue,
    accumulator,
    channel_loads,
    epilogue_work,
    start_sums,
)
from alohac.backends.kernels.isa import Dot, InstructionSet
from alohac.backends.kernels.layer import LayerKernel
from alohac.backends.kernels.loops import Blocks, Stream, blocks_of, rounds_of, steps
from alohac.backends.kernels.matrix import in_parts, prefetch_next, product_step
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.sweep import Columns, Geometry, Sweep, Tile, columns_of
from alohac.backends.kernels.tiling import matrix_tile
from alohac.ir.graph import Node
from alohac.ir.ops import Conv, Linear
from alohac.ir.types import F32, I16, I32, Ints, is_narrow, round_up

_LEAST_REUSE = 5  # pixels that share unpacked weights, from which on unpacking them pays
_MAX_UNPACKED_INPUTS = 1152
_MAX_UNROLLED_STEPS = 10
_MAX_CARRY = 8


def _groups(op: Linear) -> int:
    return op.groups if isinstance(op, Conv) else 1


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
    if not is_narrow(x.dtype) or geometry.channel_stride != 1 or (node.op.zero_point and geometry.is_padded):
        return None
    whole_rows = _rows_are_contiguous(geometry, weights.shape[-1]) and not geometry.horizontal.is_padded
    run = weights.shape[-1] * (geometry.horizontal.taps if whole_rows else 1)
    return next((dot for dot in isa.dots_for(x.dtype, weights.dtype) if dot.x == x.dtype and not run % dot.depth), None)


def layer_products(node: Node, isa: InstructionSet, dot: Dot | None, four_bit: bool) -> Products:
    """Taps on padding are skipped, so a padded layer takes its zero point off each input instead of the bias."""
    assert isinstance(node.op, Linear)
    subtracted = node.op.zero_point if layer_geometry(node, node.rows).is_padded else 0
    return Products(isa, node.inputs[0].dtype, node.inputs[1].dtype, dot, four_bit, subtracted)


def _unrolls_rows(products: Products, geometry: Geometry, depth: int) -> bool:
    """With so few steps to a row of the window, its loop would cost as much as they do."""
    return products.unroll > 1 and geometry.taps * depth <= _MAX_UNROLLED_STEPS * products.depth


def _carried(products: Products, geometry: Geometry, count: int) -> int:
    """The moves with which gcc hands an integer input on to a pixel that reads it a few steps later."""
    distance = math.lcm(geometry.horizontal.stride * geometry.column_stride, products.depth) // products.depth
    return distance if distance < min(count, _MAX_CARRY) and products.x != F32 and not products.unroll else 0


def _unroll(products: Products, columns: Columns, blocks: Blocks, row_size: int) -> int:
    """Flash goes to the tiles that do most of a layer's work."""
    share = len(columns.starts) * len(columns.inside) * len(blocks.starts) * blocks.width / row_size
    usual = products.unroll
    if usual <= 1 or 0.1 < share < 0.4:
        return usual
    return usual // 2 if share <= 0.1 else usual * 2 if products.unpacks else usual


@dataclass(frozen=True)
class ConvKernel(LayerKernel):
    name = "conv"
    operator = Linear

    def _products(self, node: Node, rows: range) -> Products:
        dot, inputs = usable_dot(self.isa, node), math.prod(node.inputs[1].shape[1:])
        products = layer_products(node, self.isa, dot, self.op(node).four_bit)
        reuse = node.output.type.size // node.output.shape[-1] * len(rows) // len(node.rows)
        unpacks = dot and dot.load_unpacked and reuse >= _LEAST_REUSE and inputs <= _MAX_UNPACKED_INPUTS
        return replace(products, unpacks=True) if unpacks else products

    def _tile(self, node: Node, rows: range, most_vectors: int) -> tuple[int, int]:
        products, isa = self._products(node, rows), self.isa
        width, channels = layer_geometry(node, rows).horizontal.outputs, node.output.shape[-1] // _groups(self.op(node))
        capped = (
            isa
            if most_vectors >= isa.largest_tile[1]
            else replace(isa, largest_tile=(isa.largest_tile[0], most_vectors))
        )
        return matrix_tile(capped, products, width, channels, math.prod(node.inputs[1].shape[1:]) // products.depth)

    def _is_large(self, node: Node, products: Products) -> bool:
        """Whether a group's weights are too many to be read again for each tile of pixels."""
        filters, channels = node.inputs[1], node.output.shape[-1] // _groups(self.op(node))
        return (
            filters.type.nbytes // filters.shape[0] * round_up(channels, products.channel_unit) > self.cache_bytes // 2
        )

    def options(self, node: Node) -> Sequence[Ints]:
        """The pixels and vectors of a tile, and whether channels are the outer loop."""
        products = self._products(node, node.rows)
        caps = range(self.isa.largest_tile[1], 0, -1)
        tiles = dict.fromkeys(
            self._tile(node, node.rows, most) for most in caps if most * products.lanes >= products.channel_unit
        )
        usual, first = int(self._is_large(node, products)), next(iter(tiles))
        options = [(*tile, order) for order in (usual, 1 - usual) for tile in tiles]
        return list(dict.fromkeys([(*first, usual), (*first, 1 - usual), *options]))

    def _choice(self, node: Node, rows: range) -> Ints:
        """Only tuning needs all options. A subclass with options of its own falls back on the cost model's."""
        if rows == node.rows and (self.tuning.choices or self.tuning.rank) and type(self).options is ConvKernel.options:
            return self.chosen(node)
        return (*self._tile(node, rows, self.isa.largest_tile[1]), self._is_large(node, self._products(node, rows)))

    def _plan(self, node: Node, rows: range) -> tuple[Products, int, int]:
        """The products, and the pixels and channels of the tile."""
        products, (pixels, vectors, _) = self._products(node, rows), self._choice(node, rows)
        return products, pixels, vectors * products.lanes

    def panel_shape(self, node: Node, rows: range) -> tuple[int, int]:
        return _groups(self.op(node)), self._plan(node, rows)[2]

    def _stages_sums(self, node: Node, products: Products) -> bool:
        """Sums in general registers go through scratch, so that vectors can finish them."""
        is_small = node.inputs[1].type.nbytes <= self.cache_bytes // 2
        return (
            products.lanes < self.isa.lanes
            and _groups(self.op(node)) == 1
            and is_small
            and self.isa.largest_tile[0] > 1
        )

    def scratch_bytes(self, node: Node, rows: range) -> int:
        if not any(dot.load_unpacked or dot.scalar_sums for dot in self.isa.dots):
            return 0
        products, pixels, width = self._plan(node, rows)
        if self._stages_sums(node, products):
            return pixels * node.output.shape[-1] * I32.itemsize
        return width * int(node.inputs[1].array[0].size) * I16.itemsize if products.unpacks else 0

    def work(self, node: Node) -> Work:
        (products, pixels, width), geometry = self._plan(node, node.rows), layer_geometry(node, node.rows)
        groups, shared = _groups(self.op(node)), channel_loads(node)
        depth, channels = geometry.inputs // groups, geometry.outputs // groups
        padded, rows, window_rows = round_up(channels, products.channel_unit), geometry.rows, geometry.window_rows
        products = replace(products, is_aligned=not depth % products.depth)
        whole_runs, stages = _rows_are_contiguous(geometry, depth), self._stages_sums(node, products)
        work = epilogue_work(node, self.isa.lanes if stages else products.lanes, channels).add(
            1, self.table_work(node), call=1
        )
        work.add(node.output.type.size * stages, scalar=2)
        if products.unpacks:
            work.add(groups * padded * geometry.taps * depth / products.depth, dot_weight=2, byte_weight=1)
        for columns in columns_of(geometry.horizontal, pixels):
            tap_runs = columns.tap_runs()
            for blocks in blocks_of(channels, width):
                tiles = groups * len(columns.starts) * len(blocks.starts)
                vectors = round_up(blocks.width, products.channel_unit) // products.lanes
                unroll = _unroll(products, columns, blocks, geometry.horizontal.outputs * padded)
                work.add(tiles * rows, tile=1).add(tiles * rows * vectors, shared)
                if not _unrolls_rows(products, geometry, depth):
                    work.loop(tiles * rows, window_rows / rows)
                for taps, users in tap_runs:
                    loops = 1 if whole_runs else len(taps)
                    count = depth * len(taps) // loops // products.depth
                    work.loop(tiles * window_rows, loops)
                    work.loop(tiles * window_rows * loops, rounds_of(count, unroll))
                    step = products.step_work(len(users), vectors, len(users) * vectors)
                    step.add(len(users) - 1, carried=_carried(products, geometry, count))
                    work.add(tiles * window_rows * loops * count, step)
        return work

    def write(self, f: Function) -> str:
        op, filters = self.op(f.node), f.node.inputs[1]
        (products, pixels, width), groups = self._plan(f.node, f.run.rows), _groups(op)
        products, geometry = products.writing_to(f.unit), layer_geometry(f.node, f.run.rows)
        products = replace(
            products,
            is_aligned=f.is_aligned(f.node.inputs[0], products.depth) and not filters.shape[-1] % products.depth,
        )
        channels = geometry.outputs // groups
        padded = round_up(channels, products.channel_unit)

        sweep = Sweep(f, geometry, groups)
        self.declare_tables(f, products)
        is_large = self._choice(f.node, f.run.rows)[2]
        is_matrix = geometry.taps == geometry.rows == 1 and geometry.horizontal.outputs > pixels
        prefetches = self.isa.has_large_caches and products.x == F32 and bool(is_large) and is_matrix
        sums = _Sums(f, products, sweep, geometry.inputs // groups, padded, pixels * prefetches)
        if self._stages_sums(f.node, products):
            staging = StagedEpilogue(f, self.isa, sweep)
            tiles, finish = sweep.tiles(pixels, width, end_pixels=staging.finish), staging.store
        else:
            tiles = sweep.tiles(pixels, width, sums.begin_block if products.unpacks or is_large else None)
            finish = Epilogue(f, products.dialect, sweep, self.isa).store
        for tile in tiles:
            sums.accumulate(tile)
            finish(tile)
        window = f"{geometry.vertical.taps}x{geometry.horizontal.taps}"
        return f"{window} window, in tiles of {pixels} pixels by {min(channels, width)} channels"


@dataclass(frozen=True)
class _Sums:
    f: Function
    products: Products
    sweep: Sweep
    depth: int  # input channels of a group
    padded_channels: int  # of a group
    prefetching_pixels: int  # of a whole tile, if the tiles of a block ask for the next block's weights

    def begin_block(self, group: Index, channel: Index, width: int) -> None:
        """Unpacks a block's weights, if the products read them so."""
        if not self.products.unpacks:
            return
        f, packed, inputs = self.f, replace(self.products, unpacks=False), self.sweep.geometry.taps * self.depth
        f.line(packed.declare_weights("packed", "weights", (group * self.padded_channels + channel) * inputs))
        streams = [packed.weight_stream("packed", ZERO, packed.depth)]
        f.line(f"{packed.operand_type} *to = (void *){f.scratch('unpacked', I16)};")
        for ((pointer, index),) in steps(
            f, width * inputs // packed.depth, streams, packed.unroll * (4 if f.run.is_partial else 1)
        ):
            f.line(f"*to++ = {packed.load_weights(pointer, index)};")

    def accumulate(self, tile: Tile) -> None:
        f, geometry, products = self.f, self.sweep.geometry, self.products
        width = round_up(tile.blocks.width, products.channel_unit)
        offsets = [offset for offset, _ in tile.blocks.vectors(products.lanes)]
        channel = tile.group * self.padded_channels + tile.channel
        for vector, offset in enumerate(offsets):
            bias = products.dialect.load(products.sum, "bias", channel + offset)
            start_sums(f, products.sum_type, tile, vector, bias)
        short = _unrolls_rows(products, geometry, self.depth)
        unroll = _unroll(products, tile.columns, tile.blocks, geometry.horizontal.outputs * self.padded_channels)
        for ky in self.sweep.window_rows(tile, tile.group * (self.depth * geometry.channel_stride), short):
            row_steps = geometry.horizontal.taps * self.depth
            start = (ZERO if products.unpacks else channel * (geometry.vertical.taps * row_steps)) + ky * (
                row_steps * width
            )
            f.line(products.declare_weights("w", "unpacked" if products.unpacks else "weights", start))
            for taps, pixels in tile.columns.tap_runs():
                self._tap_run(tile, taps, pixels, width, offsets, unroll)

    def _tap_run(self, tile: Tile, taps: range, pixels: list[int], width: int, offsets: list[int], unroll: int) -> None:
        f, geometry, products = self.f, self.sweep.geometry, self.products
        whole_run = _rows_are_contiguous(geometry, self.depth)
        with f.loop("kx", taps[:1] if whole_run else taps, scoped=False) as tap:
            first, x_type = self.sweep.under(pixels[0], tap), C_TYPES[products.x]
            apart = {pixel: self.sweep.under(pixel, tap).offset - first.offset for pixel in pixels}
            count = self.depth * (len(taps) if whole_run else 1) // products.depth
            x_step, w_step = products.depth * geometry.channel_stride, products.depth * width
            sums = [accumulator(pixel, vector) for pixel in pixels for vector in range(len(offsets))]
            for part, length in in_parts(f, products, sums, count):
                streams = [
                    Stream(x_type, "in", first + part * x_step, x_step),
                    products.weight_stream("w", tap * (self.depth * width) + part * w_step, w_step),
                ]
                for (x, x_index), (w, w_index) in steps(f, length, streams, unroll):
                    inputs = {pixel: products.splat_input(x, x_index + distance) for pixel, distance in apart.items()}
                    if self.prefetching_pixels:
                        rows = blocks_of(geometry.horizontal.outputs, self.prefetching_pixels)
                        step = part + Index.of("i") if length > 1 else part
                        prefetch_next(f, w, ZERO, (count, width), rows, tile.column, step)
                    product_step(
                        f, products, inputs, [products.load_weights(w, w_index, at * products.depth) for at in offsets]
                    )
