"""The code of Winograd's method along both axes.

A batch of tiles is transformed to points in scratch. Each point is then one matrix product with its own weights,
and a second transform gives the results. Bytes become 16-bit points, whose sums are a multiple of the exact ones.
"""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import ZERO, Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.combinations import define_product
from alohac.backends.kernels.loops import Blocks, blocks_of, each_vector
from alohac.backends.kernels.matrix import Matrix, multiply_block
from alohac.backends.kernels.narrowing import Narrowing
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.results import finished, store_result
from alohac.backends.kernels.winograd_plan import Plan
from alohac.ir.ops import Conv
from alohac.ir.ops.window import Axis
from alohac.ir.types import F32, U8, Array, DType, ceil_div, round_up

_MOST_UNROLLED_POINTS = 36
_MOST_UNROLLED_STEPS = 64  # with longer sums, the transforms take too little time to repay their code


def _within(position: str, size: int, least: int) -> str:
    return f"{position} >= 0 && " * (least < 0) + f"{position} < {size}"


def _weight_panels(filters: Array, plan: Plan) -> Array:
    """From [outputs, taps..., inputs] to the order of reading: block of outputs, point, step."""
    products, taps = plan.products, plan.geometry.taps
    by_tap = products.padded(filters.reshape(len(filters), taps, -1).swapaxes(0, 1))
    by_tap = np.pad(by_tap, [(0, 0), (0, 0), (0, -by_tap.shape[-1] % products.depth)])
    weigh, panels = np.kron(plan.down.weigh, plan.across.weigh), []
    for first in range(0, plan.outputs, plan.block):
        steps = products.panels(by_tap[:, first : first + plan.block], plan.block)
        panels.append((weigh @ steps).astype(products.weights).reshape(-1))
    return np.concatenate(panels)


@dataclass(frozen=True)
class TileWriter:
    f: Function
    plan: Plan
    products: Products
    batch_shares: int
    block_shares: int

    def write(self) -> None:
        f, plan, products, (_, filters, bias, *_) = self.f, self.plan, self.products, self.f.node.inputs
        assert isinstance(f.node.op, Conv)
        f.include("winograd.h" if products.x == F32 else "winograd_bytes.h")
        f.table("weights", _weight_panels(filters.array, plan))
        f.table("bias", products.padded(products.bias(bias.array, filters.array, f.node.op.zero_point)[None]))
        batches, shares = ceil_div(plan.tiles, plan.batch), self.batch_shares
        with f.sharing_scratch(), f.shared_loop("share", range(shares), scoped=False) as share:
            self._declare("points", products.x, 0, share, plan.used_bytes)
            if self.block_shares == 1:
                self._declare("sums", products.sum, plan.sums_offset, share, plan.used_bytes)
            begin, end = (f"({share + more}) * {batches} / {shares} * {plan.batch}" for more in (0, 1))
            header = f"for (int first = {begin}; first < {end}; first += {plan.batch})"
            with f.block(header) if shares > 1 else f.loop("first", range(0, plan.tiles, plan.batch)) as first:
                self._batch(first or Index.of("first"))

    def _declare(self, name: str, dtype: DType, offset: int, share: Index, share_bytes: int) -> None:
        start = address(self.f.scratch(f"all_{name}", dtype, offset), share * (share_bytes // dtype.itemsize))
        self.f.line(f"{C_TYPES[dtype]} *const {name} = {start};")

    def _batch(self, first: Index) -> None:
        """If the last batch is short, its products include stale tiles, which nothing reads."""
        f, plan, left = self.f, self.plan, first * -1 + self.plan.tiles
        f.line(f"const int tiles = {f'{left} < {plan.batch} ? {left} : ' * bool(plan.tiles % plan.batch)}{plan.batch};")
        with f.shared_loop("tile", range(plan.batch), bounds=("0", "tiles")):
            self._transform_input(self._locate(first))
        with f.shared_loop("share", range(shares := self.block_shares), scoped=False) as share:
            if shares > 1:
                self._declare("sums", self.products.sum, plan.sums_offset, share, plan.sums_bytes)
            for run in blocks_of(plan.geometry.outputs, plan.block):
                with f.loop("channel", run.starts) as channel:
                    is_own = f"if (({channel}) / {plan.block} % {shares} == share)"
                    with f.block(is_own) if shares > 1 else nullcontext():
                        self._multiply(channel, round_up(run.width, self.products.lanes))
                        with f.shared_loop("tile", range(plan.batch), bounds=("0", "tiles")):
                            self._finish(self._locate(first), channel, run)

    def _locate(self, first: Index) -> Index:
        """Declares the `top` and the `left` of a tile's results, and returns its image."""
        plan, (down, across), number = self.plan, self.plan.grid, first + Index.of("tile")
        top, left = f"({number}) / {across} % {down} * {plan.down.side}", f"({number}) % {across} * {plan.across.side}"
        top, left = (str(Index.of(at) + origin) for at, origin in zip((top, left), plan.origin, strict=True))
        self.f.line(f"const int top = {top}, left = {left};")
        return Index.of(f"({number}) / {down * across}") if plan.geometry.images > 1 else ZERO

    def _place(self, words: int) -> Index:
        """Of the point (i, j) of a tile. Where products are trimmed, the tiles that need a point come first."""
        plan, row = self.plan, Index.of("tile")
        point = Index.of("i") * plan.across.points + Index.of("j")
        if plan.trims:
            rows = np.argsort(np.argsort(~plan.needed, axis=0, kind="stable"), axis=0)
            row = Index.of(f"{self.f.table('rows', rows.astype(U8))}[{row * plan.points + point}]")
        return point * plan.point_stride(words) + row * words

    def _pass(self, name: str, count: int) -> str:
        """The header of a loop over the lines of a tile, which is unrolled if the tile can stay in registers."""
        is_small = self.plan.points <= _MOST_UNROLLED_POINTS and self.plan.steps <= _MOST_UNROLLED_STEPS
        return f"WINOGRAD_EACH({name}, {count})" if is_small else f"for (int {name} = 0; {name} < {count}; {name}++)"

    def _find_pixels(self, image: Index) -> None:
        """Points `pixels` at those under a tile, or at one of padding."""
        f, plan, geometry, x = self.f, self.plan, self.plan.geometry, self.f.node.inputs[0]
        assert isinstance(f.node.op, Conv)
        down, across, rows, columns = geometry.vertical, geometry.horizontal, plan.down.span, plan.across.span
        row, column = Index.of("top") * down.stride + -down.before, Index.of("left") * across.stride + -across.before
        i, j, each = Index.of("i"), Index.of("j"), f"WINOGRAD_EACH(j, {columns}) pixels[i * {columns} + j]"
        at = (image * down.size + row + i) * geometry.row_stride + (column + j) * geometry.inputs
        pixel, padding = address(f.reads("x", x), at), np.full(geometry.inputs, f.node.op.zero_point, x.dtype)

        def inside(start: Index, size: int, axis: Axis) -> str:
            return f"{start} >= 0 && {start + size} <= {axis.size}"

        f.line(f"const {C_TYPES[x.dtype]} *pixels[{rows * columns}];")
        with f.block(f"if ({inside(row, rows, down)} && {inside(column, columns, across)})"):
            f.line(f"for (int i = 0; i < {rows}; i++) {each} = {pixel};")
        with f.block("else"), f.block(f"for (int i = 0; i < {rows}; i++)"):
            f.line(f"const bool is_row = {inside(row + i, 1, down)};")
            f.line(f"{each} = is_row && {inside(column + j, 1, across)} ? {pixel} : {f.table('padding', padding)};")

    def _transform_input(self, image: Index) -> None:
        f, plan, down, across, depth = self.f, self.plan, self.plan.down, self.plan.across, self.products.depth
        vector, load = ("vf32", "vf32_load_first") if self.products.x == F32 else ("vi16", "vi16_load_u8")
        spread_across, spread_down = (define_product(f.unit, "spread", own.spread, vector) for own in (across, down))
        self._find_pixels(image)
        for channel, count in each_vector(f, "k", plan.geometry.inputs, self.products.lanes * depth, scoped=True):
            f.line(f"{vector} line[{max(across.span, down.points)}], across[{across.points * down.span}];")
            with f.block(self._pass("i", down.span)):
                pixel = address(f"pixels[i * {across.span} + j]", channel)
                f.line(f"WINOGRAD_EACH(j, {across.span}) line[j] = {load}({pixel}, {count});")
                f.line(f"{spread_across}(line, across + i, {down.span});")
            with f.block(self._pass("j", across.points)):
                to = address("points", self._place(plan.row_words[0]) * depth + channel)
                f.line(f"{spread_down}(across + j * {down.span}, line, 1);")
                f.line(f"WINOGRAD_EACH(i, {down.points}) {vector}_store({to}, line[i]);")

    def _multiply(self, channel: Index, width: int) -> None:
        f, plan, products, depth = self.f, self.plan, self.products, self.products.depth
        with f.shared_loop("point", range(plan.points)) as point:
            start = point * (plan.point_stride(plan.row_words[0]) * depth)
            points = Matrix("points", plan.row_words[0] * depth, start=start)
            weights = Matrix("weights", width, start=(channel * plan.points + point * width) * (plan.steps * depth))
            sums = Matrix("sums", plan.row_words[1], start=point * plan.point_stride(plan.row_words[1]))
            is_far = plan.weight_bytes > plan.cache_bytes // 4
            counts = f.table("counts", plan.needed.sum(axis=0).astype(U8)) if plan.trims else None
            for count in plan.products_by_rows:
                rows = blocks_of(count, plan.tile_for(count)[0])
                with f.block(f"if ({counts}[{point}] == {count})") if counts else nullcontext():
                    for total in multiply_block(f, products, points, weights, rows, plan.steps, width, is_far):
                        at = sums.at(total.row, ZERO + total.column)
                        f.line(products.dialect.store(products.sum, "sums", at, total.name))

    def _finish(self, image: Index, channel: Index, run: Blocks) -> None:
        f, plan, geometry, vectors = self.f, self.plan, self.plan.geometry, self.products.dialect
        down, across, vector, i = plan.down, plan.across, self.products.sum_type, Index.of("i")
        collect_down, collect_across = (
            define_product(f.unit, "collect", own.collect, vector) for own in (down, across)
        )
        height, width = geometry.vertical.outputs, geometry.horizontal.outputs
        f.line(f"const int at = {((image * height + Index.of('top')) * width + Index.of('left')) * geometry.outputs};")
        for offset, count in each_vector(f, "k", run.width, vectors.lanes, scoped=True):
            own = channel + offset
            f.line(f"{vector} line[{max(down.points, across.side)}], down[{down.side * across.points}];")
            with f.block(self._pass("j", across.points)):
                load = vectors.load(self.products.sum, "sums", self._place(plan.row_words[1]) + offset)
                f.line(f"WINOGRAD_EACH(i, {down.points}) line[i] = {load};")
                f.line(f"{collect_down}(line, down + j, {across.points});")
            f.line(f"const {vector} start = {vectors.load(self.products.sum, 'bias', own)};")
            is_row = (
                f.block(f"if ({_within('top + i', height, plan.origin[0])})") if height % down.side else nullcontext()
            )
            with f.block(self._pass("i", down.side)), is_row:
                f.line(f"{collect_across}(down + i * {across.points}, line, 1);")
                self._store_line(Index.of("at") + i * (width * geometry.outputs) + own, own, count)

    def _total(self, column: Index) -> str:
        total, gain, bits = f"line[{column}]", self.plan.down.gain * self.plan.across.gain, self.plan.spare_bits
        if gain > 1:
            total = f"winograd_divide({total}, {pow(gain >> bits, -1, 2**32)}u, {bits})"
        return f"{self.products.sum_type}_add({total}, start)"

    def _store_line(self, at: Index, channel: Index, count: int) -> None:
        """Bytes are packed together, unless some may lie beyond the row."""
        f, node, vectors, side = self.f, self.f.node, self.products.dialect, self.plan.across.side
        width, apart, j = self.plan.geometry.horizontal.outputs, self.plan.geometry.outputs, Index.of("j")
        assert isinstance(node.op, Conv)
        narrowing = Narrowing.of(self.products.isa, node.op.then, [value.dtype for value in node.inputs[2:]])
        if width % side or not narrowing:
            guard = f" if ({_within('left + j', width, self.plan.origin[1])})" * bool(width % side)
            with f.block(f"WINOGRAD_EACH(j, {side}){guard}"):
                store_result(f, vectors, self._total(j), at + j * apart, channel, count)
            return
        totals = {column * apart: self._total(ZERO + column) for column in range(side)}
        values = [
            (finished(f, vectors, narrowing.wide, x, at + k, channel, count), k, count) for k, x in totals.items()
        ]
        f.line(f"{C_TYPES[node.output.dtype]} *out = {address(f.writes('y', node.output), at)};")
        narrowing.store(f, "out", values)
