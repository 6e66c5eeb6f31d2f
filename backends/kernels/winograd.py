"""3x3 float convolutions by Winograd's method, which needs as few as a quarter of the products.

A batch of tiles is transformed to points in scratch. Each point is then one matrix product with its own weights,
and a second transform gives the results.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.conv import ConvKernel, layer_geometry
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.epilogue import epilogue_work, is_per_channel
from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.kernels.loops import Blocks, blocks_of, each_vector
from alohac.backends.kernels.matrix import Matrix, multiply_block, product_work
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.sweep import Geometry
from alohac.backends.kernels.tiling import even_width, matrix_cycles, matrix_tile
from alohac.ir.graph import Node
from alohac.ir.ops import Conv
from alohac.ir.ops.window import Axis
from alohac.ir.types import F32, Array, ceil_div, round_up

_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}  # by the side of a tile, as in winograd.h
_TRANSFORM_CYCLES = {2: 35, 4: 120}  # for one vector of a tile's inputs, or of its results
_MEMORY_BYTES_PER_CYCLE = 12  # for weights that no cache of the core holds
_LEAST_GAIN = 1.2  # that is worth larger weights and scratch
_BATCHES = 14, 16, 24, 28, 32, 48, 64  # the most tiles that are transformed together


@dataclass(frozen=True)
class _Plan:
    isa: InstructionSet
    geometry: Geometry
    side: int
    batch: int

    @property
    def span(self) -> int:
        return self.side + 2

    @property
    def grid(self) -> tuple[int, int]:
        return ceil_div(self.geometry.vertical.outputs, self.side), ceil_div(
            self.geometry.horizontal.outputs, self.side
        )

    @property
    def tiles(self) -> int:
        return self.geometry.images * self.grid[0] * self.grid[1]

    @property
    def inputs(self) -> int:
        return round_up(self.geometry.inputs, self.isa.lanes)

    @property
    def outputs(self) -> int:
        return round_up(self.geometry.outputs, self.isa.lanes)

    @property
    def products(self) -> Products:
        return Products(self.isa, F32, F32)

    @cached_property
    def register_tile(self) -> tuple[int, int]:
        return matrix_tile(self.isa, self.products, self.batch, self.outputs, self.geometry.inputs)

    @property
    def block(self) -> int:
        """The output channels that are finished together."""
        return self.register_tile[1] * self.isa.lanes

    def point_stride(self, channels: int) -> int:
        """An odd number of vectors, so that the points of a tile do not compete for a set of the cache."""
        return (self.batch * channels // self.isa.lanes | 1) * self.isa.lanes

    @property
    def scratch(self) -> dict[str, int]:
        """Floats, by name."""
        sizes = {"points": self.point_stride(self.inputs), "sums": self.point_stride(self.block), "patch": self.inputs}
        return {name: size * self.span**2 for name, size in sizes.items()}

    @property
    def weight_bytes(self) -> int:
        return self.span**2 * self.geometry.inputs * self.outputs * F32.itemsize

    @property
    def scratch_bytes(self) -> int:
        return sum(self.scratch.values()) * F32.itemsize

    def cycles(self, cache_bytes: int) -> float:
        batches, sizes = ceil_div(self.tiles, self.batch), (self.batch, self.outputs, self.geometry.inputs)
        multiplying = self.span**2 * matrix_cycles(self.isa, self.products, *sizes, self.register_tile)
        fetching = self.weight_bytes / _MEMORY_BYTES_PER_CYCLE * (self.weight_bytes > cache_bytes // 2)
        vectors = self.tiles * (self.inputs + self.outputs) // self.isa.lanes
        return batches * (max(multiplying, fetching) + fetching / 8) + vectors * _TRANSFORM_CYCLES[self.side]


@lru_cache(maxsize=1024)
def _best_plan(isa: InstructionSet, geometry: Geometry, cache_bytes: int) -> _Plan | None:
    """None if direct products are about as fast."""
    plans = []
    for side in _POINTS:
        tiles = _Plan(isa, geometry, side, 1).tiles
        batches = sorted({even_width(tiles, most) for most in _BATCHES})
        plans += [_Plan(isa, geometry, side, batch) for batch in batches]
    # A batch must be clearly faster to deserve more of the cache.
    best = min(plans, key=lambda plan: plan.cycles(cache_bytes) * (1 + plan.scratch_bytes / cache_bytes / 4))
    taps = geometry.window_rows * sum(
        len(geometry.horizontal.taps_inside(x)) for x in range(geometry.horizontal.outputs)
    )
    direct = taps * geometry.inputs * best.outputs / isa.lanes / isa.multiplies_per_cycle
    return best if direct > _LEAST_GAIN * best.cycles(cache_bytes) else None


def _weights_at_points(filters: Array, side: int) -> Array:
    """From [outputs, 3, 3, inputs] to [points, outputs, inputs], with the divisors of the interpolation."""
    points = _POINTS[side]
    rows = [np.array([1, at, at * at]) / np.prod([at - other for other in points if other != at]) for at in points]
    spread = np.array([*rows, [0, 0, 1]])
    by_tap = filters.reshape(len(filters), 9, -1).swapaxes(0, 1).reshape(9, -1)
    return np.asarray(np.kron(spread, spread) @ by_tap, F32).reshape(-1, len(filters), filters.shape[-1])


@dataclass(frozen=True)
class WinogradKernel(ConvKernel):
    """A run of only some rows uses direct products."""

    name = "winograd"

    def _winograd(self, node: Node) -> _Plan | None:
        op, geometry = node.op, layer_geometry(node, node.rows)
        axes = geometry.vertical, geometry.horizontal
        is_plain = isinstance(op, Conv) and op.groups == 1 and not op.planar and node.inputs[0].dtype == F32
        if not (is_plain and all((axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in axes)):
            return None
        return _best_plan(self.isa, geometry, self.cache_bytes)

    def limitation(self, node: Node) -> str | None:
        return super().limitation(node) or (None if self._winograd(node) else "it would gain nothing by the method")

    def scratch_bytes(self, node: Node, rows: range) -> int:
        plan = self._winograd(node)
        return plan.scratch_bytes if plan and rows == node.rows else 0

    def work(self, node: Node) -> Work:
        plan = self._winograd(node)
        assert plan
        work, points = epilogue_work(node, self.isa.lanes, plan.geometry.outputs), plan.span**2
        batch = product_work(plan.products, (plan.batch, plan.geometry.inputs, plan.outputs), plan.register_tile)
        work.add(points * ceil_div(plan.tiles, plan.batch), batch).add(1, call=1)
        vectors = points * plan.tiles * (plan.inputs + plan.outputs) / self.isa.lanes
        return work.add(vectors, float_load=1, float_op=plan.side, float_store=1)

    def write(self, f: Function) -> str:
        plan = self._winograd(f.node)
        if f.run.is_partial or not plan:
            return super().write(f)
        _Writer(f, plan, plan.products.writing_to(f.unit), self.cache_bytes).write()
        return f"3x3 window, in batches of {plan.batch} tiles of {plan.side}x{plan.side} pixels"


@dataclass(frozen=True)
class _Writer:
    f: Function
    plan: _Plan
    products: Products
    cache_bytes: int

    def write(self) -> None:
        f, plan, products, offset = self.f, self.plan, self.products, 0
        f.include("winograd.h")
        for name, size in plan.scratch.items():
            f.scratch(name, F32, offset)
            offset += size * F32.itemsize
        weights = products.padded(_weights_at_points(f.node.inputs[1].array, plan.side))
        blocks = [weights[:, first : first + plan.block] for first in range(0, plan.outputs, plan.block)]
        f.table("weights", np.concatenate([block.transpose(0, 2, 1).reshape(-1) for block in blocks]))
        f.table("bias", products.padded(f.node.inputs[2].array[None]))
        with f.loop("first", range(0, plan.tiles, plan.batch)) as first:
            left = first * -1 + plan.tiles
            is_short = plan.tiles % plan.batch  # then the last products include stale tiles, which nothing reads
            f.line(f"const int tiles = {f'{left} < {plan.batch} ? {left} : ' * bool(is_short)}{plan.batch};")
            with f.block("for (int tile = 0; tile < tiles; tile++)"):
                self._transform_input(self._locate(first))
            for run in blocks_of(plan.geometry.outputs, plan.block):
                with f.loop("channel", run.starts) as channel:
                    self._multiply(channel, round_up(run.width, products.lanes))
                    with f.block("for (int tile = 0; tile < tiles; tile++)"):
                        self._finish(self._locate(first), channel, run)

    def _locate(self, first: Index) -> Index:
        """Declares the `top` and the `left` of a tile's results, and returns its image."""
        (down, across), side, number = self.plan.grid, self.plan.side, first + Index.of("tile")
        self.f.line(f"const int top = ({number}) / {across} % {down} * {side}, left = ({number}) % {across} * {side};")
        return Index.of(f"({number}) / {down * across}") if self.plan.geometry.images > 1 else ZERO

    def _transform_input(self, image: Index) -> None:
        """A tile that meets the padding is first copied to `patch`."""
        f, plan, geometry, span = self.f, self.plan, self.plan.geometry, self.plan.span
        down, across, depth, x = geometry.vertical, geometry.horizontal, geometry.inputs, f.reads("x", f.node.inputs[0])
        row, column = Index.of("top") + -down.before, Index.of("left") + -across.before

        def pixel(row: Index, column: Index) -> str:
            return address(x, (image * down.size + row) * geometry.row_stride + column * depth)

        def inside(start: Index, size: int, axis: Axis) -> str:
            return f"{start} >= 0 && {start + size} <= {axis.size}"

        f.line(f"const bool is_clear = {inside(row, span, down)} && {inside(column, span, across)};")
        with f.block("if (!is_clear)"), f.loop("i", range(span)) as i, f.loop("j", range(span)) as j:
            f.line(f"const bool is_pixel = {inside(row + i, 1, down)} && {inside(column + j, 1, across)};")
            for channel, count in each_vector(f, "k", depth, plan.isa.lanes):
                at = (image * down.size + row + i) * geometry.row_stride + (column + j) * depth + channel
                value = f"is_pixel ? {self.products.dialect.load(F32, x, at, count)} : vf32_splat(0.0f)"
                f.line(self.products.dialect.store(F32, "patch", (i * span + j) * depth + channel, value, count))
        f.line(f"const float *in = is_clear ? {pixel(row, column)} : patch;")
        f.line(f"const int stride = is_clear ? {geometry.row_stride} : {span * depth};")
        for channel, count in each_vector(f, "k", depth, plan.isa.lanes):
            source, to = address("in", channel), address("points", Index.of("tile") * plan.inputs + channel)
            strides = plan.point_stride(plan.inputs)
            f.line(f"winograd_input({plan.side}, {source}, stride, {depth}, {count}, {to}, {strides});")

    def _multiply(self, channel: Index, width: int) -> None:
        f, plan, depth = self.f, self.plan, self.plan.geometry.inputs
        with f.loop("point", range(plan.span**2)) as point:
            points = Matrix("points", plan.inputs, start=point * plan.point_stride(plan.inputs))
            weights = Matrix("weights", width, start=(channel * plan.span**2 + point * width) * depth)
            sums = Matrix("sums", plan.block, start=point * plan.point_stride(plan.block))
            rows = blocks_of(plan.batch, plan.register_tile[0])
            is_far = plan.weight_bytes > self.cache_bytes // 4
            for total in multiply_block(f, self.products, points, weights, rows, depth, width, is_far):
                f.line(self.products.dialect.store(F32, "sums", sums.at(total.row, ZERO + total.column), total.name))

    def _finish(self, image: Index, channel: Index, run: Blocks) -> None:
        f, plan, geometry, vectors, side = self.f, self.plan, self.plan.geometry, self.products.dialect, self.plan.side
        op, extras, result = f.node.op, f.node.inputs[3:], f.node.output
        assert isinstance(op, Conv)
        height, width = geometry.vertical.outputs, geometry.horizontal.outputs
        f.line(f"const int at = {((image * height + Index.of('top')) * width + Index.of('left')) * geometry.outputs};")
        row, column = Index.of("i"), Index.of("j")
        for offset, count in each_vector(f, "k", run.width, vectors.lanes, scoped=True):
            sums, own = address("sums", Index.of("tile") * plan.block + offset), channel + offset
            at = Index.of("at") + (row * width + column) * geometry.outputs + own
            f.line(f"vf32 results[{side * side}];")
            f.line(f"winograd_output({side}, {sums}, {plan.point_stride(plan.block)}, results);")
            f.line(f"const vf32 start = {vectors.load(F32, 'bias', own)};")
            operands = [f"vf32_add(results[{row * side + column}], start)"]
            for number, extra in enumerate(extras, 1):
                index = ZERO if extra.type.size == 1 else own if is_per_channel(extra) else at
                operands.append(
                    vectors.read(extra.dtype, f.reads(f"extra{number}", extra), index, count, extra.type.size > 1)
                )
            value = vectors.apply(op.then, operands, [value.dtype for value in f.node.inputs[2:]])
            limits = [f"top + i < {height}"] * bool(height % side) + [f"left + j < {width}"] * bool(width % side)
            with f.block(f"WINOGRAD_EACH(i, {side}) WINOGRAD_EACH(j, {side})"):
                guard = f"if ({' && '.join(limits)}) " if limits else ""
                f.line(guard + vectors.store(result.dtype, f.writes("y", result), at, value, count))
