"""Layers in which each channel sees only itself: depthwise convolutions and pools."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.conv import layer_geometry, layer_products
from alohac.backends.kernels.costs import Work, kind_of
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.epilogue import (
    Epilogue,
    accumulator,
    channel_loads,
    epilogue_work,
    layer_limitation,
    start_sums,
)
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.layer import LayerKernel
from alohac.backends.kernels.loops import vector_counts
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.reduce import identity
from alohac.backends.kernels.sweep import Geometry, Sweep, Tile, columns_of
from alohac.backends.kernels.tiling import even_width
from alohac.ir.expr import X
from alohac.ir.graph import Node
from alohac.ir.ops import Conv, Pool
from alohac.ir.types import F32

_MAX_PIXELS = 8
_MAX_UNROLLED_TAPS = 7


def is_depthwise(node: Node) -> bool:
    op, weights = node.op, node.inputs[1]
    return isinstance(op, Conv) and op.groups == weights.shape[0] > 1 and weights.shape[-1] == 1 and not op.planar


def _tile_width(products: Products, geometry: Geometry) -> int:
    free = (
        products.isa.registers_for(products.x)
        - min(geometry.horizontal.taps, _MAX_UNROLLED_TAPS)
        - 1
        - (products.lanes > 1)
    )
    return even_width(geometry.horizontal.outputs, min(_MAX_PIXELS, products.isa.largest_tile[0], free))


def _window_row(
    f: Function,
    products: Products,
    sweep: Sweep,
    tile: Tile,
    first_weight: Index | None,
    step: Callable[[str, str, str], str],
) -> None:
    """Folds one row of every pixel's window into its sum, by the statement `step(sum, input, weight)`."""
    c_type = products.sum_type

    def declare_weight(name: str, tap: Index) -> list[str]:
        if first_weight is None:
            return []
        return [f"const {c_type} {name} = {products.load_weights('w', first_weight + tap * products.lanes)};"]

    def fold(uses: dict[Index, list[tuple[int, str]]]) -> None:
        for number, (index, users) in enumerate(uses.items()):
            load = f"const {c_type} x{number} = {products.load_inputs('in', index, tile.blocks.width)};"
            f.row([load, *(step(accumulator(pixel, 0), f"x{number}", weight) for pixel, weight in users)])

    if sweep.geometry.horizontal.taps > _MAX_UNROLLED_TAPS:
        for taps, pixels in tile.columns.tap_runs():
            with f.loop("kx", taps) as kx:
                f.row(declare_weight("w0", kx))
                fold({sweep.under(pixel, kx): [(pixel, "w0")] for pixel in pixels})
        return
    # Neighbouring pixels share inputs, so each is loaded once.
    uses: dict[Index, list[tuple[int, str]]] = defaultdict(list)
    for pixel, taps in enumerate(tile.columns.inside):
        for tap in taps:
            uses[sweep.under(pixel, Index(offset=tap))].append((pixel, f"w{tap}"))
    used = sorted({tap for taps in tile.columns.inside for tap in taps})
    f.row([line for tap in used for line in declare_weight(f"w{tap}", Index(offset=tap))])
    fold(uses)


def _sweep_work(products: Products, geometry: Geometry, unrolled: bool, tap: Work, weight: Work, start: Work) -> Work:
    """The loops and the inputs, with `tap` for each pixel's tap, `weight` for a tile's, and `start` for a tile."""
    work, axis, rows, window_rows = Work(call=1), geometry.horizontal, geometry.rows, geometry.window_rows
    loops = not unrolled and (geometry.vertical.is_padded or geometry.vertical.taps > 2)  # or the compiler unrolls
    for columns in columns_of(axis, _tile_width(products, geometry)):
        taps, used = sum(map(len, columns.inside)), len(set().union(*columns.inside))
        rolled = axis.taps > _MAX_UNROLLED_TAPS
        inputs = taps if rolled else len({axis.position(p, t) for p, run in enumerate(columns.inside) for t in run})
        for vectors, partial in vector_counts(geometry.outputs, products.lanes):
            tiles = vectors * len(columns.starts)
            work.add(tiles * rows, start, tile=1).add(tiles * window_rows * taps, tap)
            work.add(tiles * window_rows * used, weight, round=rolled)
            work.add(tiles * window_rows * inputs, integer_op=bool(products.subtracted))
            work.load(tiles * window_rows * inputs, products.x, partial)
            work.add(tiles * window_rows, window_row=loops)
    return work


@dataclass(frozen=True)
class DepthwiseKernel(LayerKernel):
    name = "depthwise"
    operator = Conv

    def limitation(self, node: Node) -> str | None:
        return layer_limitation(node) if is_depthwise(node) else "it is not depthwise"

    def panel_shape(self, node: Node, rows: range) -> tuple[int, int]:
        return 1, self.isa.lanes

    def _unrolls_rows(self, geometry: Geometry, pixels: int) -> bool:
        return self.isa.single_issue and geometry.vertical.taps <= 3 and pixels > 1

    def work(self, node: Node) -> Work:
        geometry, products = layer_geometry(node, node.rows), layer_products(node, self.isa, None, False)
        unrolled, kind = self._unrolls_rows(geometry, _tile_width(products, geometry)), kind_of(products.x)
        tap, weight = Work({f"{kind}_product": 1}), Work()
        weight.load(1, products.weights)
        work = _sweep_work(products, geometry, unrolled, tap, weight, channel_loads(node))
        return work.add(1, epilogue_work(node, products.lanes, geometry.outputs)).add(1, self.table_work(node))

    def write(self, f: Function) -> str:
        geometry, lanes = layer_geometry(f.node, f.run.rows), self.isa.lanes
        products = layer_products(f.node, self.isa, None, False).writing_to(f.unit)
        sweep, pixels = Sweep(f, geometry), _tile_width(products, geometry)
        self.declare_tables(f, products)
        unrolled = self._unrolls_rows(geometry, pixels)
        epilogue = Epilogue(f, products.dialect, sweep, self.isa)
        for tile in sweep.tiles(pixels, lanes):
            start_sums(f, products.sum_type, tile, 0, products.dialect.load(products.sum, "bias", tile.channel))
            if any(tile.columns.inside):
                f.row(
                    [
                        products.declare_weights("w", "weights", tile.channel * geometry.taps),
                        *["ALOHAC_PIN(w);"] * unrolled,
                    ]
                )
            for ky in sweep.window_rows(tile, tile.channel, unrolled):
                first_weight = ky * (geometry.horizontal.taps * lanes)
                _window_row(f, products, sweep, tile, first_weight, products.step)
            epilogue.store(tile)
        return f"{geometry.vertical.taps}x{geometry.horizontal.taps} window, in tiles of {pixels} pixels"


@dataclass(frozen=True)
class PoolKernel(GeneratedKernel[Pool]):
    name = "pool"
    streams = True
    operator = Pool

    def limitation(self, node: Node) -> str | None:
        if len(self.op(node).taps) == 3:
            return "it has three spatial axes"
        return Vectors.refusal(X, [node.inputs[0].dtype])

    def work(self, node: Node) -> Work:
        op, x, result = self.op(node), node.inputs[0], node.output
        geometry = Geometry.of(x, result, op.axes(x.shape), node.rows)
        tap = Work({f"{kind_of(x.dtype)}_{'select' if op.kind == 'max' else 'op'}": 1})
        work = _sweep_work(Products(self.isa, x.dtype, x.dtype), geometry, False, tap, Work(), Work())
        for count, partial in vector_counts(geometry.outputs, self.isa.lanes):
            vectors = count * result.type.size // geometry.outputs
            work.add(vectors, float_op=op.kind == "mean").store(vectors, result.dtype, partial)
        return work

    def write(self, f: Function) -> str:
        op, x, result = self.op(f.node), f.node.inputs[0], f.node.output
        geometry, vectors = Geometry.of(x, result, op.axes(x.shape), f.run.rows), Vectors(f.unit, self.isa)
        sweep, inputs, c_type = (
            Sweep(f, geometry),
            Products(self.isa, x.dtype, x.dtype).writing_to(f.unit),
            vectors.type(x.dtype),
        )
        f.writes("y", result, sweep.first_result)
        start = vectors.literal(identity(op.kind, result.dtype), result.dtype)
        combine = f"{c_type}_{'max' if op.kind == 'max' else 'add'}"
        share = _Shares(f, sweep, op) if op.kind == "mean" else None
        for tile in sweep.tiles(_tile_width(inputs, geometry), vectors.lanes):
            start_sums(f, c_type, tile, 0, start)
            for _ in sweep.window_rows(tile, tile.channel):
                _window_row(f, inputs, sweep, tile, None, lambda total, x, _: f"{total} = {combine}({total}, {x});")
            f.line(f"const int at = {sweep.result_index(tile)};")
            for pixel in tile.pixels:
                total, at = accumulator(pixel, 0), Index.of("at") + pixel * geometry.outputs
                value = f"vf32_mul({total}, vf32_splat({share.of(tile, pixel)}))" if share else total
                f.line(vectors.store(result.dtype, "y", at, value, tile.blocks.width))
        return f"{op.kind} of {geometry.vertical.taps}x{geometry.horizontal.taps}"


class _Shares:
    """The reciprocal of a mean's divisor: a constant, or a table along each axis where padding changes it."""

    def __init__(self, f: Function, sweep: Sweep, op: Pool) -> None:
        self._sweep = sweep
        self._divisor = 1
        self._tables = []
        for name, counts in zip(("column", "row"), reversed(op.counts(f.node.inputs[0].shape)), strict=False):
            if len(set(counts)) == 1:
                self._divisor *= counts[0]
            else:
                self._tables.append(f.table(f"{name}_shares", 1 / np.array(counts, F32)))

    def of(self, tile: Tile, pixel: int) -> str:
        indices = {"column_shares": tile.column + pixel, "row_shares": self._sweep.output_row}
        return " * ".join([f"1.0f / {self._divisor}", *(f"{table}[{indices[table]}]" for table in self._tables)])
