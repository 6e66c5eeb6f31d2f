"""Winograd's method along the vertical axis only, for float layers with few input channels or with a stride.

The rows under a strip of results are transformed whole, whatever their layout. Each point is then a direct
convolution with one row of taps, whose sums are long enough to repay their own transform.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.combinations import define_product, operations_of
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.interpolation import Transform
from alohac.backends.kernels.loops import Blocks, Dimension, blocks_of, each_vector
from alohac.backends.kernels.matrix import Matrix, multiply_block, product_work
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.results import store_result
from alohac.backends.kernels.sweep import Geometry
from alohac.backends.kernels.tiling import even_width, matrix_cycles, matrix_tile
from alohac.backends.kernels.winograd_plan import transform_cycles, transforms_along, with_fetching
from alohac.ir.types import F32, Ints, ceil_div, round_up

_SHARES = 4  # the most threads that have scratch of their own
_MOST_POINTS = 14
_SHORT_LOOPS = 1.05  # what they add to the products


@dataclass(frozen=True)
class StripPlan:
    products: Products
    geometry: Geometry
    cache_bytes: int
    down: Transform
    most_pixels: int  # of the register tile

    @property
    def choice(self) -> Ints:
        return self.down.side, 0, self.register_tile[0]

    @property
    def strips(self) -> int:
        """Of one image."""
        return ceil_div(self.geometry.vertical.outputs, self.down.side)

    @property
    def planes(self) -> int:
        return self.geometry.inputs if self.geometry.planar else 1

    @property
    def padded_row(self) -> int:
        """The floats of one plane of a point."""
        axis = self.geometry.horizontal
        return round_up((axis.before + axis.size + axis.after) * self.geometry.column_stride, self.products.lanes)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The pixels, the steps and the padded channels of one point's products."""
        axis, geometry = self.geometry.horizontal, self.geometry
        return axis.outputs, axis.taps * geometry.inputs, round_up(geometry.outputs, self.products.lanes)

    @cached_property
    def register_tile(self) -> tuple[int, int]:
        width, steps, outputs = self.sizes
        return matrix_tile(self.products.isa, self.products, even_width(width, self.most_pixels), outputs, steps)

    @property
    def points_floats(self) -> int:
        return self.down.points * self.planes * self.padded_row

    @property
    def share_floats(self) -> int:
        pixels, vectors = self.register_tile
        return self.points_floats + self.down.points * pixels * vectors * self.products.lanes

    @property
    def scratch_bytes(self) -> int:
        return _SHARES * self.share_floats * F32.itemsize

    @cached_property
    def cycles(self) -> float:
        (width, steps, outputs), down, products = self.sizes, self.down, self.products
        multiplying = down.points * matrix_cycles(products.isa, products, width, outputs, steps, self.register_tile)
        spreading = transform_cycles(operations_of(down.spread), down.points) * self.planes * self.padded_row
        collecting = transform_cycles(operations_of(down.collect), down.side) * width * outputs
        strips, weight_bytes = self.geometry.images * self.strips, down.points * steps * outputs * F32.itemsize
        transforming = strips * (spreading + collecting) / products.lanes
        return with_fetching(multiplying, strips, weight_bytes, self.cache_bytes) * _SHORT_LOOPS + transforming

    def work(self) -> Work:
        (width, _, outputs), points = self.sizes, self.geometry.images * self.strips * self.down.points
        vectors = (self.planes * self.padded_row + width * outputs) / self.products.lanes
        work = product_work(self.products, self.sizes, self.register_tile)
        return Work().add(points, work.add(vectors, float_load=1, float_op=3, float_store=1))


@lru_cache(maxsize=1024)
def strip_plans(products: Products, geometry: Geometry, cache_bytes: int) -> list[StripPlan]:
    """The best few, fastest first."""
    plans = [
        StripPlan(products, geometry, cache_bytes, down, most_pixels)
        for down in transforms_along(geometry.vertical, False)
        for most_pixels in (8, 16)
        if down.side > 1 and down.points <= _MOST_POINTS
    ]
    return sorted({plan.choice: plan for plan in plans}.values(), key=lambda plan: plan.cycles)[:4]


@dataclass(frozen=True)
class StripWriter:
    f: Function
    plan: StripPlan
    products: Products

    def write(self) -> str:
        f, plan, geometry, products = self.f, self.plan, self.plan.geometry, self.products
        (pixels, vectors), shares = plan.register_tile, min(f.threads, _SHARES)
        strips, block = geometry.images * plan.strips, vectors * products.lanes
        f.include("winograd.h")
        self._declare_tables(block)
        with f.sharing_scratch(), f.shared_loop("share", range(shares), scoped=False) as share:
            points = address(f.scratch("scratch", F32), share * plan.share_floats)
            f.line(f"float *const points = {points}, *const sums = &points[{plan.points_floats}];")
            f.line(f"memset(points, 0, {plan.points_floats} * sizeof *points);")
            begin, end = (f"({share + n}) * {strips} / {shares}" if shares > 1 else n * strips for n in (0, 1))
            with f.block(f"for (int strip = {begin}; strip < {end}; strip++)"):
                f.line(f"const int top = strip % {plan.strips} * {plan.down.side};")
                image = Index.of(f"strip / {plan.strips}") if geometry.images > 1 else ZERO
                self._transform_rows(image)
                for channels in blocks_of(geometry.outputs, block):
                    with f.loop("channel", channels.starts, scoped=False) as channel:
                        for columns in blocks_of(geometry.horizontal.outputs, pixels):
                            with f.loop("left", columns.starts) as left:
                                self._multiply(left, columns.width, channel, round_up(channels.width, products.lanes))
                                self._finish(image, left, columns.width, channel, channels)
        return f"in strips of {plan.down.side} rows, and tiles of {pixels} pixels"

    def _declare_tables(self, block: int) -> None:
        plan, geometry, (filters, bias) = self.plan, self.plan.geometry, (x.array for x in self.f.node.inputs[1:3])
        taps = filters.reshape(len(filters), geometry.vertical.taps, -1, geometry.inputs)
        rows = (taps.swapaxes(2, 3) if geometry.planar else taps).reshape(*taps.shape[:2], -1)
        at_points = (plan.down.weigh @ rows).astype(F32).reshape(1, len(filters), -1)
        self.f.table("weights", self.products.panels(self.products.padded(at_points), block))
        self.f.table("bias", self.products.padded(bias[None]))

    def _transform_rows(self, image: Index) -> None:
        """The padding at both ends of each row of points stays zero."""
        f, plan, geometry, down, vectors = self.f, self.plan, self.plan.geometry, self.plan.down, self.products.dialect
        axis, length, i = geometry.vertical, geometry.row_stride, Index.of("i")
        row, spread = (
            Index.of("top") * axis.stride + i + -axis.before,
            define_product(f.unit, "spread", down.spread, "vf32"),
        )
        with f.loop("plane", range(plan.planes)) as plane:
            start = address(f.reads("x", f.node.inputs[0]), ((image * plan.planes + plane) * axis.size + row) * length)
            padding = f.table("padding", np.zeros(length, F32))
            f.line(f"const float *rows[{down.span}];")
            f.line(f"WINOGRAD_EACH(i, {down.span}) rows[i] = {row} >= 0 && {row} < {axis.size} ? {start} : {padding};")
            for k, count in each_vector(f, "k", length, vectors.lanes, scoped=True):
                to = (
                    (i * plan.planes + plane) * plan.padded_row
                    + k
                    + geometry.horizontal.before * geometry.column_stride
                )
                f.line(f"vf32 line[{down.span}], spread[{down.points}];")
                f.line(f"WINOGRAD_EACH(i, {down.span}) line[i] = {vectors.load(F32, 'rows[i]', k, count)};")
                f.line(f"{spread}(line, spread, 1);")
                f.line(f"WINOGRAD_EACH(i, {down.points}) {vectors.store(F32, 'points', to, 'spread[i]', count)}")

    def _multiply(self, left: Index, pixels: int, channel: Index, width: int) -> None:
        f, plan, geometry, (_, steps, _) = self.f, self.plan, self.plan.geometry, self.plan.sizes
        apart, depth = geometry.horizontal.stride * geometry.column_stride, steps // plan.planes
        with f.loop("point", range(plan.down.points)) as point:
            points = Matrix("points", apart, start=point * (plan.planes * plan.padded_row) + left * apart)
            weights = Matrix("weights", width, start=(channel * plan.down.points + point * width) * steps)
            rows, planes = blocks_of(pixels, pixels), Dimension(plan.planes, (plan.padded_row, depth * width))
            for total in multiply_block(f, self.products, points, weights, rows, depth, width, runs=planes):
                at = (total.row * width + total.column) * plan.down.points + point * self.products.lanes
                f.line(self.products.dialect.store(F32, "sums", at, total.name))

    def _finish(self, image: Index, left: Index, pixels: int, channel: Index, channels: Blocks) -> None:
        f, geometry, down, vectors, i = self.f, self.plan.geometry, self.plan.down, self.products.dialect, Index.of("i")
        height, width = geometry.vertical.outputs, round_up(channels.width, vectors.lanes)
        collect, row = define_product(f.unit, "collect", down.collect, "vf32"), image * height + Index.of("top") + i
        with f.loop("pixel", range(pixels), scoped=False) as pixel:
            for offset, count in each_vector(f, "k", channels.width, vectors.lanes, scoped=True):
                own, point = channel + offset, (pixel * width + offset) * down.points + i * vectors.lanes
                at = (row * geometry.horizontal.outputs + left + pixel) * geometry.outputs + own
                f.line(f"vf32 line[{down.points}], results[{down.side}], start = {vectors.load(F32, 'bias', own)};")
                f.line(f"WINOGRAD_EACH(i, {down.points}) line[i] = {vectors.load(F32, 'sums', point)};")
                f.line(f"{collect}(line, results, 1);")
                with f.block(f"WINOGRAD_EACH(i, {down.side})" + f" if (top + i < {height})" * bool(height % down.side)):
                    store_result(f, vectors, "vf32_add(results[i], start)", at, own, count)
