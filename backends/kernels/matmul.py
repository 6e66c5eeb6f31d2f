"""The product of two computed matrices."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from alohac.backends.emit.code import ZERO, Index
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.copying import copy_work, write_copy
from alohac.backends.kernels.costs import Work, formula_work
from alohac.backends.kernels.dialects import Dialect, Vectors
from alohac.backends.kernels.isa import GeneratedKernel
from alohac.backends.kernels.loops import blocks_of, collapsed, nest, vector_counts
from alohac.backends.kernels.matrix import Matrix, Sum, multiply_block, product_work
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.tiling import NEAR_BYTES, even_width, matrix_tile
from alohac.ir.graph import Node
from alohac.ir.ops.movement import Copy, inverse, permuted
from alohac.ir.ops.strided import StridedMatMul
from alohac.ir.types import broadcast_strides, ceil_div, dense_strides, round_up

_LEAST_BAND = 128  # rows, so that packing the right factor again for each band costs little
_LEAST_REUSE = 8  # tiles that read a block of the right factor, from which on it pays to put its rows side by side


@dataclass(frozen=True)
class MatMulKernel(GeneratedKernel[StridedMatMul]):
    name = "matmul"
    operator = StridedMatMul

    def limitation(self, node: Node) -> str | None:
        return Vectors.refusal(self.op(node).then, [value.dtype for value in node.inputs[1:]])

    def _plan(self, node: Node) -> tuple[Products, int, int]:
        """The products, and the rows and vectors of the tile."""
        (rows, depth, columns), dtype = self.op(node).sizes[-3:], node.inputs[0].dtype
        products = Products(self.isa, dtype, dtype)
        return products, *matrix_tile(self.isa, products, rows, columns, depth)

    def _packing(self, node: Node, width: int) -> Copy | None:
        """The copy of so many columns of the right factor to scratch, if vectors need it or the cache gains by it."""
        op, tile_rows = self.op(node), self._plan(node)[1]
        (rows, depth, columns), (down, across) = op.sizes[-3:], op.right_strides[-2:]
        is_scattered = 4 * depth * abs(down) > NEAR_BYTES and abs(down) > self._plan(node)[2] * self.isa.lanes
        pays = is_scattered and rows >= _LEAST_REUSE * tile_rows and not self.isa.single_issue
        is_needed = across != 1 and columns > 1 and self.isa.lanes > 1
        return Copy(1, (depth, width), (down, across), (width, 1)) if is_needed or pays else None

    def _band_rows(self, node: Node) -> int:
        """Each block of columns goes through so many rows, whose inputs and results should stay in the cache."""
        (rows, depth, columns), (_, tile_rows, vectors) = self.op(node).sizes[-3:], self._plan(node)
        fitting = self.cache_bytes // 2 // (4 * (depth + columns))
        if not self.isa.has_large_caches or columns <= vectors * self.isa.lanes:
            return rows
        return round_up(even_width(rows, max(fitting, _LEAST_BAND)), tile_rows)

    def scratch_bytes(self, node: Node, rows: range) -> int:
        packing = self._packing(node, min(self._plan(node)[2] * self.isa.lanes, self.op(node).sizes[-1]))
        return math.prod(packing.shape) * node.inputs[1].dtype.itemsize if packing else 0

    def work(self, node: Node) -> Work:
        op, (products, rows, vectors), lanes = self.op(node), self._plan(node), self.isa.lanes
        work, dtypes = product_work(products, op.sizes[-3:], (rows, vectors)), tuple(x.dtype for x in node.inputs[1:])
        for blocks in blocks_of(op.sizes[-1], vectors * lanes):
            if packing := self._packing(node, blocks.width):
                work.add(
                    len(blocks.starts) * ceil_div(op.sizes[-3], self._band_rows(node)),
                    copy_work(packing, dtypes[0], self.isa),
                )
        for count, partial in vector_counts(op.sizes[-1], lanes):
            work.add(op.sizes[-3] * count, formula_work(op.then, dtypes, lanes))
            work.store(op.sizes[-3] * count, node.output.dtype, partial)
            for dtype in dtypes[1:]:
                work.load(op.sizes[-3] * count, dtype, partial)
        return Work(call=1).add(math.prod(op.sizes[:-3]), work)

    def write(self, f: Function) -> str:
        node, op, (products, tile_rows, vectors) = f.node, self.op(f.node), self._plan(f.node)
        (rows, depth, columns), products = op.sizes[-3:], products.writing_to(f.unit)
        for left, right, *rest in each_product(f, op):
            for bands in blocks_of(rows, self._band_rows(node)):
                with f.loop("band", bands.starts, scoped=False) as band:
                    first, *others = (matrix.part(band, ZERO) for matrix in (left, *rest))
                    self._write_band(f, products, bands.width, first, right, others)
        return f"sums of {depth}, in tiles of {tile_rows} rows by {min(columns, vectors * products.lanes)} columns"

    def _write_band(
        self, f: Function, products: Products, rows: int, left: Matrix, right: Matrix, rest: list[Matrix]
    ) -> None:
        op, (_, tile_rows, vectors) = self.op(f.node), self._plan(f.node)
        (depth, columns), tiles = op.sizes[-2:], blocks_of(rows, tile_rows)
        for blocks in blocks_of(columns, vectors * products.lanes):
            with f.shared_loop("column", blocks.starts) as column:
                block = right.part(ZERO, column)
                if packing := self._packing(f.node, blocks.width):
                    packed = f.scratch("packed", products.weights)
                    write_copy(f, self.isa, products.weights, packing, (block.pointer, block.start), (packed, ZERO))
                    block = Matrix(packed, blocks.width)
                with f.sharing_scratch(rows * blocks.width / f.node.output.type.size):
                    for total in multiply_block(f, products, left, block, tiles, depth, blocks.width):
                        finish(f, products.dialect, op, total, column, rest)


def each_product(f: Function, op: StridedMatMul) -> Iterator[list[Matrix]]:
    """Yields, inside the loops over the leading axes, the factors, the extras and the result."""
    (left, right, *extras), result = f.node.inputs, f.node.output
    pointers = [f.reads("a", left, op.left_start), f.reads("b", right, op.right_start)]
    pointers += [*(f.reads(f"extra{number}", extra) for number, extra in enumerate(extras, 1)), f.writes("y", result)]
    strides = [op.left_strides, op.right_strides, *(broadcast_strides(x.shape, op.product_shape) for x in extras)]
    strides.append(permuted(dense_strides(result.shape), inverse(op.order)))
    with nest(f, collapsed(op.sizes[:-3], [own[:-2] for own in strides]), len(strides), "batch") as starts:
        yield [
            Matrix(name, own[-2], own[-1], start) for name, own, start in zip(pointers, strides, starts, strict=True)
        ]


def finish(f: Function, vectors: Dialect, op: StridedMatMul, total: Sum, column: Index, rest: list[Matrix]) -> None:
    """`rest` are the extras and the result."""
    (*extras, y), dtypes, column = rest, [value.dtype for value in f.node.inputs[1:]], column + total.column
    operands = [
        vectors.read(dtype, extra.pointer, extra.at(total.row, column), total.count, extra.column_stride)
        for dtype, extra in zip(dtypes[1:], extras, strict=True)
    ]
    value = vectors.apply(op.then, [total.name, *operands], dtypes)
    f.line(vectors.store(f.node.output.dtype, y.pointer, y.at(total.row, column), value, total.count))
