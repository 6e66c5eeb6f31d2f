"""Layers in which each channel sees only itself: depthwise convolutions and pools."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernel import unless_float32
from alohac.backends.kernels.conv import layer_geometry, padded_to_lanes, panels
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.epilogue import (
    Epilogue,
    accumulator,
    layer_limitation,
    overwritable_extras,
    start_sums,
)
from alohac.backends.kernels.isa import GeneratedKernel, InstructionSet
from alohac.backends.kernels.sweep import Geometry, Sweep, Tile
from alohac.backends.kernels.tiling import even_width
from alohac.ir.graph import Node
from alohac.ir.ops import Conv, Pool
from alohac.ir.types import F32

_MAX_PIXELS = 8
_MAX_UNROLLED_TAPS = 7


def _tile_width(isa: InstructionSet, geometry: Geometry) -> int:
    free = isa.registers - min(geometry.horizontal.taps, _MAX_UNROLLED_TAPS) - 2
    return even_width(geometry.horizontal.outputs, min(_MAX_PIXELS, free))


def _window_row(
    f: Function,
    vectors: Vectors,
    sweep: Sweep,
    tile: Tile,
    weight: Callable[[Index], str] | None,
    step: Callable[[str, str, str], str],
) -> None:
    """Folds one row of every pixel's window into its sum, by `step(sum, input, weight)`."""
    dtype, count = f.node.inputs[0].dtype, tile.blocks.width

    def fold(uses: dict[Index, list[tuple[int, str]]]) -> None:
        for number, (index, users) in enumerate(uses.items()):
            load = f"const {vectors.type(dtype)} x{number} = {vectors.load(dtype, 'in', index, count)};"
            totals = [(accumulator(pixel, 0), w) for pixel, w in users]
            f.row([load, *(f"{total} = {step(total, f'x{number}', w)};" for total, w in totals)])

    if sweep.geometry.horizontal.taps > _MAX_UNROLLED_TAPS:
        for taps, pixels in tile.columns.tap_runs():
            with f.loop("kx", taps) as kx:
                if weight:
                    f.line(f"const {vectors.type(dtype)} w = {weight(kx)};")
                fold({sweep.under(pixel, kx): [(pixel, "w")] for pixel in pixels})
        return
    # Neighbouring pixels share inputs, so each is loaded once.
    uses: dict[Index, list[tuple[int, str]]] = defaultdict(list)
    for pixel, taps in enumerate(tile.columns.inside):
        for tap in taps:
            uses[sweep.under(pixel, Index(offset=tap))].append((pixel, f"w{tap}"))
    if weight:
        used = sorted({tap for taps in tile.columns.inside for tap in taps})
        f.row([f"const {vectors.type(dtype)} w{tap} = {weight(Index(offset=tap))};" for tap in used])
    fold(uses)


@dataclass(frozen=True)
class DepthwiseKernel(GeneratedKernel[Conv]):
    name = "depthwise"
    operator = Conv

    def limitation(self, node: Node) -> str | None:
        op, weights = self.op(node), node.inputs[1]
        if not (op.groups == weights.shape[0] > 1 and weights.shape[-1] == 1) or op.planar:
            return "it is not depthwise"
        return layer_limitation(node)

    def overwritable(self, node: Node) -> Sequence[int]:
        return overwritable_extras(node)

    def write(self, f: Function) -> str:
        geometry, vectors, lanes = (
            layer_geometry(f.node, f.run.rows),
            Vectors(f.unit, self.isa),
            self.isa.lanes,
        )
        sweep, pixels = Sweep(f, geometry), _tile_width(self.isa, geometry)
        f.table(
            "weights",
            panels(padded_to_lanes(f.node.inputs[1].array.reshape(1, -1, geometry.taps), lanes), lanes),
        )
        f.table("bias", padded_to_lanes(f.node.inputs[2].array[None], lanes))
        epilogue = Epilogue(f, vectors, sweep)
        for tile in sweep.tiles(pixels, lanes):
            start_sums(f, "vf32", tile, 0, vectors.load(F32, "bias", tile.channel))
            with sweep.window_rows(tile, tile.channel) as ky:
                row = tile.channel * geometry.taps + ky * (geometry.horizontal.taps * lanes)

                def weight(kx: Index, row: Index = row) -> str:
                    return vectors.load(F32, "weights", row + kx * lanes)

                _window_row(f, vectors, sweep, tile, weight, lambda total, x, w: f"vf32_fma({x}, {w}, {total})")
            epilogue.store(tile)
        return f"{geometry.vertical.taps}x{geometry.horizontal.taps} window, in tiles of {pixels} pixels"


@dataclass(frozen=True)
class PoolKernel(GeneratedKernel[Pool]):
    name = "pool"
    operator = Pool

    def limitation(self, node: Node) -> str | None:
        return "it has three spatial axes" if len(self.op(node).taps) == 3 else unless_float32(node)

    def write(self, f: Function) -> str:
        op, x, result = self.op(f.node), f.node.inputs[0], f.node.output
        geometry, vectors = Geometry.of(x, result, op.axes(x.shape), f.run.rows), Vectors(f.unit, self.isa)
        sweep = Sweep(f, geometry)
        f.writes("y", result, geometry.first_pixel * geometry.outputs)
        start, combine = ("vf32_splat(-INFINITY)", "max") if op.kind == "max" else ("vf32_splat(0.0f)", "add")
        share = _Shares(f, sweep, op) if op.kind == "mean" else None
        for tile in sweep.tiles(_tile_width(self.isa, geometry), vectors.lanes):
            start_sums(f, "vf32", tile, 0, start)
            with sweep.window_rows(tile, tile.channel):
                _window_row(f, vectors, sweep, tile, None, lambda total, x, _: f"vf32_{combine}({total}, {x})")
            f.line(f"const int at = {sweep.result_index(tile)};")
            for pixel in tile.pixels:
                total = accumulator(pixel, 0)
                value = f"vf32_mul({total}, vf32_splat({share.of(tile, pixel)}))" if share else total
                f.line(vectors.store(F32, "y", Index.of("at") + pixel * geometry.outputs, value, tile.blocks.width))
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
