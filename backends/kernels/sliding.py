"""Depthwise layers of bytes, by dot products down the window.

A tile moves down the image. For each input column it keeps a register whose lanes hold the last four rows of their
channel, so a new row costs one load for each column, and a column of the window one product.
"""

from dataclasses import dataclass, replace

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.conv import layer_geometry
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.depthwise import DepthwiseKernel
from alohac.backends.kernels.epilogue import Epilogue, accumulator, epilogue_work, is_per_channel, start_sums
from alohac.backends.kernels.isa import Dot
from alohac.backends.kernels.loops import blocks_of
from alohac.backends.kernels.narrowing import GROUP
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.sweep import Geometry, Sweep, Tile, columns_of
from alohac.backends.kernels.tiling import NEAR_BYTES, even_width
from alohac.ir.graph import Node
from alohac.ir.ops.window import Axis
from alohac.ir.types import I8, I32, U8, Array, Ints, ceil_div

_DEPTH = 4
_MAX_PIXELS = 14
_SPARE_REGISTERS = 4  # for the epilogue
_LEAST_BAND = 16  # rows


def _stages(axis: Axis) -> int:
    """A taller window also takes the products of its first rows before the new ones come in."""
    return 1 + (axis.taps > _DEPTH)


def _columns(axis: Axis, pixels: int) -> int:
    return len({axis.position(pixel, tap) for pixel in range(pixels) for tap in range(axis.taps)})


def _by_age(filters: Array, down: Axis) -> Array:
    """[channels, rows, columns] as [channels, stages, columns, 4], with the newest row first."""
    newest_first = np.pad(filters[:, ::-1], [(0, 0), (0, 2 * _DEPTH), (0, 0)])
    earlier = newest_first[:, down.stride : down.stride + _DEPTH].copy()
    earlier[:, : _DEPTH - down.stride] = 0  # the later stage has those
    return np.stack([earlier, newest_first[:, :_DEPTH]][-_stages(down) :], axis=1).swapaxes(2, 3)


@dataclass(frozen=True)
class SlidingKernel(DepthwiseKernel):
    """A run of only some rows takes each tap alone."""

    name = "sliding"

    @property
    def _dot(self) -> Dot | None:
        return next((dot for dot in self.isa.dots if (dot.x, dot.depth) == (U8, _DEPTH) and self.isa.packs_bytes), None)

    def limitation(self, node: Node) -> str | None:
        if reason := super().limitation(node):
            return reason
        down, fits = layer_geometry(node, node.rows).vertical, [x.dtype for x in node.inputs[:2]] == [U8, I8]
        fits &= (
            down.dilation == 1 and max(2, down.stride) <= down.taps <= _DEPTH + down.stride and down.stride <= _DEPTH
        )
        return None if fits and self._dot and self.options(node) else "its window does not suit dot products of bytes"

    def _geometry(self, node: Node) -> Geometry:
        """Where channels are few, a vector holds several neighbours, as one pixel with their channels side by side."""
        geometry = layer_geometry(node, node.rows)
        across, fold = geometry.horizontal, self.isa.lanes // geometry.outputs
        is_known = all(extra.is_constant or not is_per_channel(extra) for extra in node.inputs[3:])
        if fold < 2 or across.stride > 1 or across.outputs % fold or not is_known:
            return geometry
        wide = replace(across, stride=fold)
        return replace(geometry, horizontal=wide, outputs=fold * geometry.outputs)

    def options(self, node: Node) -> list[Ints]:
        """The pixels of a tile."""
        geometry, size = self._geometry(node), self._dot.registers if self._dot else 1
        across, stages = geometry.horizontal, _stages(geometry.vertical)

        def registers(pixels: int) -> int:
            return _columns(across, pixels) + min(pixels, GROUP) * size + across.taps * stages + _SPARE_REGISTERS

        def cost(pixels: int) -> int:
            """Tiles overlap in their inputs, and a store packs a whole group."""
            runs = blocks_of(across.outputs, pixels)
            return sum(
                len(run.starts)
                * (geometry.vertical.stride * _columns(across, run.width) + 2 * ceil_div(run.width, GROUP) + 1)
                for run in runs
            )

        most = min(_MAX_PIXELS, self.isa.largest_tile[0], across.outputs)
        return [(n,) for n in sorted(range(1, most + 1), key=cost) if registers(n) <= self.isa.registers]

    def work(self, node: Node) -> Work:
        geometry, (pixels,) = self._geometry(node), self.chosen(node)
        down, across = geometry.vertical, geometry.horizontal
        tiles = geometry.rows * ceil_div(across.outputs, pixels) * ceil_div(geometry.outputs, self.isa.lanes)
        work = epilogue_work(node, self.isa.lanes, geometry.outputs).add(1, call=1).add(tiles, round=1)
        work.add(tiles * down.stride * _columns(across, pixels), integer_load=1, integer_op=2)
        return work.add(tiles * pixels * across.taps * _stages(down), dot=self._dot.instructions if self._dot else 1)

    def write(self, f: Function) -> str:
        if f.run.is_partial:
            return super().write(f)
        zero_point, geometry, (pixels,) = self.op(f.node).zero_point, self._geometry(f.node), self.chosen(f.node)
        down, across, fold = geometry.vertical, geometry.horizontal, geometry.outputs // geometry.inputs
        filters, bias = (np.concatenate([x.array] * fold) for x in f.node.inputs[1:3])
        products = Products(self.isa, U8, I8, self._dot).writing_to(f.unit)
        weights = _by_age(filters.reshape(len(filters), down.taps, across.taps), down).reshape(1, len(filters), -1)
        f.table("weights", products.panels(products.padded(weights), products.lanes))
        f.table("bias", products.padded(products.bias(bias, filters, zero_point)[None]))
        writer = _Writer(f, products, geometry, Epilogue(f, products.dialect, Sweep(f, geometry), self.isa), zero_point)
        # The tiles of a band come back to the same lines of the cache for each vector of channels.
        line_bytes = down.stride * _columns(across, pixels) * geometry.inputs + pixels * geometry.outputs
        band = even_width(
            down.outputs, min(max(_LEAST_BAND, NEAR_BYTES // line_bytes), ceil_div(down.outputs, f.unit.threads))
        )
        reach = replace(across, taps=across.span + fold - 1, dilation=1)
        with (
            f.loop("image", range(geometry.images), scoped=False) as image,
            f.shared_loop("first", range(0, down.outputs, band)) as first,
        ):
            shortened = f"{first + band} > {down.outputs} ? {down.outputs} : " * bool(down.outputs % band)
            f.line(f"const int end = {shortened}{first + band};")
            for columns in columns_of(reach, pixels):
                with f.shared_loop("column", columns.starts) as column:
                    for blocks in blocks_of(geometry.outputs, products.lanes):
                        with f.shared_loop("channel", blocks.starts) as channel:
                            row = image * down.outputs + Index.of("row")
                            writer.strip(Tile(columns, blocks, ZERO, row, column, channel), image, first)
        return f"{down.taps}x{across.taps} window, in strips of {pixels * fold} pixels"


@dataclass(frozen=True)
class _Writer:
    f: Function
    products: Products
    geometry: Geometry
    epilogue: Epilogue
    zero_point: int

    def _inside(self, tile: Tile) -> dict[int, range]:
        """For each position under the tile that is not all padding, which of a vector's pixels are on the input."""
        across, fold = self.geometry.horizontal, self.geometry.outputs // self.geometry.inputs
        origin = tile.columns.starts[0] * across.stride
        positions = sorted({across.position(pixel, tap) for pixel in tile.pixels for tap in range(across.taps)})
        found = {at: range(max(0, -origin - at), min(fold, across.size - origin - at)) for at in positions}
        return {at: pixels for at, pixels in found.items() if pixels}

    def strip(self, tile: Tile, image: Index, first: Index) -> None:
        f, products, down, across = self.f, self.products, self.geometry.vertical, self.geometry.horizontal
        inside, stages = self._inside(tile), _stages(down)
        names = {position: f"rows{number}" for number, position in enumerate(inside)}
        # Padding of zeros adds nothing.
        terms = [
            (pixel, tap, names.get(position, "padding"))
            for pixel in tile.pixels
            for tap in range(across.taps)
            if (position := across.position(pixel, tap)) in names or self.zero_point
        ]
        used = sorted({stage * across.taps + tap for stage in range(stages) for _, tap, _ in terms})
        start = tile.channel * (stages * across.taps * _DEPTH)
        f.row(
            [
                f"const vi32 w{n} = {products.load_weights('weights', start + n * _DEPTH * products.lanes)};"
                for n in used
            ]
        )
        if terms:
            f.line(f"const vi32 padding = vi32_splat({np.full(_DEPTH, self.zero_point, U8).view(I32)[0]});")
        f.row([f"vi32 {name} = padding;" for name in names.values()])

        def multiply(stage: int) -> None:
            f.row([products.step(accumulator(pixel, 0), x, f"w{stage * across.taps + tap}") for pixel, tap, x in terms])

        top, kept = first * down.stride + -down.before, down.taps - down.stride
        if kept and names:
            with f.block(f"for (int line = {top}; line < {top + kept}; line++)"):
                self._shift_in(tile, image, Index.of("line"), names)
        with f.block(f"for (int row = {first}; row < end; row++)"):
            start_sums(f, "vi32", tile, 0, products.dialect.load(I32, "bias", tile.channel))
            if stages > 1:
                multiply(0)
            for line in range(down.stride if names else 0):
                self._shift_in(tile, image, Index.of("row") * down.stride + (kept + line - down.before), names)
            multiply(stages - 1)
            self.epilogue.store(tile)

    def _shift_in(self, tile: Tile, image: Index, line: Index, names: dict[int, str]) -> None:
        f, geometry, down, inside = self.f, self.geometry, self.geometry.vertical, self._inside(tile)
        origin, width = min(at + pixels.start for at, pixels in inside.items()), min(tile.blocks.width, geometry.inputs)
        column = tile.column * geometry.horizontal.stride + origin
        start = (image * down.size + line) * geometry.row_stride + column * geometry.inputs + tile.channel

        def shifted(at: int, source: str, pixels: range) -> str:
            lanes = f"{pixels.start * width}, {len(pixels) * width}"
            return f"{names[at]} = vi32_shift_in({names[at]}, {source}, {lanes}, {self.zero_point});"

        with f.block(f"if ((unsigned)({line}) < {down.size})" if down.is_padded else ""):
            f.line(f"const uint8_t *in = {address('x', start)};")
            offsets = {at: ZERO + (at + pixels.start - origin) * geometry.inputs for at, pixels in inside.items()}
            f.row([shifted(at, address("in", offsets[at]), pixels) for at, pixels in inside.items()])
        if down.is_padded:
            with f.block("else"):
                f.row([shifted(at, "NULL", range(0)) for at in inside])
