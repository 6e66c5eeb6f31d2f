"""A register tile of a matrix product, which layers, attention and recurrent layers share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from alohac.backends.emit.code import ZERO, Code, Index, address
from alohac.backends.emit.unit import Function
from alohac.backends.kernels.costs import Work
from alohac.backends.kernels.epilogue import accumulator
from alohac.backends.kernels.loops import Blocks, Dimension, blocks_of
from alohac.backends.kernels.products import Products
from alohac.backends.kernels.tiling import even_width
from alohac.ir.types import F32, ceil_div

_LINE_WORDS = 16
_ONE_RUN = Dimension(1, (0, 0))
_PART_STEPS = 192


@dataclass(frozen=True)
class Matrix:
    pointer: str
    row_stride: int
    column_stride: int = 1
    start: Index = ZERO

    def at(self, row: Index, column: Index) -> Index:
        return self.start + row * self.row_stride + column * self.column_stride

    def part(self, row: Index, column: Index) -> "Matrix":
        return replace(self, start=self.at(row, column))


def product_step(f: Code, products: Products, inputs: dict[int, str], weights: Sequence[str]) -> None:
    """The side with fewer operands stays in registers, and the other passes through."""
    xs = {f"x{pixel}": f"const {products.operand_type} x{pixel} = {load};" for pixel, load in inputs.items()}
    ws = {f"w{vector}": f"const {products.weight_type} w{vector} = {load};" for vector, load in enumerate(weights)}
    held, passing = (xs, ws) if len(xs) < len(ws) else (ws, xs)
    f.row(list(held.values()))
    for name, declaration in passing.items():
        pairs = [(other, name) if held is xs else (name, other) for other in held]
        f.row([declaration, *(products.step(accumulator(int(x[1:]), int(w[1:])), x, w) for x, w in pairs)])


def in_parts(f: Code, products: Products, sums: Sequence[str], steps: int) -> Iterator[tuple[Index, int]]:
    """Yields each part's first step and its length. A long float sum rounds far less in parts that start from zero."""
    if not (products.isa.has_large_caches and products.sum == F32 and steps >= 2 * _PART_STEPS):
        yield ZERO, steps
        return
    with f.block():
        f.line(f"vf32 earlier[] = {{{', '.join(sums)}}}, *total = earlier;")
        f.line("ALOHAC_PIN(total); /* keeps them out of the registers */")
        for parts in blocks_of(steps, even_width(steps, _PART_STEPS)):
            with f.loop("part", parts.starts) as first:
                f.row([f"{sums[0]} = vf32_splat(0.0f);", *(f"{name} = {sums[0]};" for name in sums[1:])])
                yield first, parts.width
                f.row([f"total[{n}] = {name} = vf32_add({name}, total[{n}]);" for n, name in enumerate(sums)])


@dataclass(frozen=True)
class Sum:
    """A vector of a finished tile. Its column counts from the start of the block."""

    name: str
    row: Index
    column: int
    count: int


def prefetch_next(
    f: Function, pointer: str, start: Index, shape: tuple[int, int], rows: Sequence[Blocks], row: Index, step: Index
) -> None:
    """In each step of each tile of `rows`, asks for a share of the words that follow a block of `shape`."""
    f.include("prefetch.h")
    (depth, width), tiles = shape, sum(len(run.starts) for run in rows)
    share, tile = (
        ceil_div(width, tiles),
        Index.of(f"{row} / {rows[0].width}") if row.terms else ZERO + row.offset // rows[0].width,
    )
    at = (tile * depth + step) * share + depth * width
    f.row([f"prefetch({address(pointer, start)}, {at + line});" for line in range(0, share, _LINE_WORDS)])


def multiply_block(
    f: Function,
    products: Products,
    left: Matrix,
    right: Matrix,
    rows: Sequence[Blocks],
    depth: int,
    width: int,
    prefetches: bool = False,
    runs: Dimension = _ONE_RUN,
) -> Iterator[Sum]:
    """Multiplies tiles of `rows` by the first `width` columns of `right`, and yields each sum where it is complete.

    `depth` counts steps, and dot products take `right` as a panel. The sums go through several `runs` of that depth,
    whose strides are those of `left` and `right`.
    With `prefetches`, the tiles share the fetching of the block that follows a dense `right`.
    """
    dialect, vectors = products.dialect, Blocks(range(1), width).vectors(products.lanes)
    zero = dialect.literal(0, products.sum)
    # Where rows overlap, gcc would carry each input to the row that reads it next, which is slower than a load.
    pins = (
        products.isa.has_large_caches and products.x == F32 and left.column_stride == 1 and 0 < left.row_stride < depth
    )

    def step(first: Index, height: int, outer: Index, k: Index) -> None:
        x = left.at(first, k * products.depth) + outer * runs.strides[0]
        w = right.at(k * products.depth, ZERO) + outer * runs.strides[1]
        pointer = left.pointer
        if pins:
            f.row([f"const float *under = {address(pointer, x)};", "ALOHAC_PIN(under);"])
            pointer, x = "under", ZERO
        inputs = {n: products.splat_input(pointer, x + n * left.row_stride) for n in range(height)}
        loads = [
            products.load_weights(right.pointer, w, at * products.depth)
            if products.dot
            else dialect.load(products.weights, right.pointer, w + at * right.column_stride, count)
            for at, count in vectors
        ]
        if prefetches:
            prefetch_next(f, right.pointer, right.start, (depth, width), rows, first, k)
        product_step(f, products, inputs, loads)

    for run in rows:
        with f.shared_loop("row", run.starts) as first:
            for vector in range(len(vectors)):
                starts = [f"{accumulator(row, vector)} = {accumulator(0, vector)}" for row in range(1, run.width)]
                f.line(f"{products.sum_type} {', '.join([f'{accumulator(0, vector)} = {zero}', *starts])};")
            sums = [accumulator(row, vector) for row in range(run.width) for vector in range(len(vectors))]
            with f.loop("run", range(runs.size), scoped=False) as outer:
                for part, length in in_parts(f, products, sums, depth):
                    with f.loop("k", range(length)) as k:
                        step(first, run.width, outer, part + k)
            for row in range(run.width):
                for vector, (column, count) in enumerate(vectors):
                    yield Sum(accumulator(row, vector), first + row, column, count)


def product_work(products: Products, sizes: Sequence[int], tile: tuple[int, int]) -> Work:
    """Of rows by depth by columns, in tiles of so many rows and vectors."""
    (rows, depth, columns), work = sizes, Work()
    for down in blocks_of(rows, tile[0]):
        for across in blocks_of(ceil_div(columns, products.lanes), tile[1]):
            tiles = len(down.starts) * len(across.starts)
            work.add(tiles * depth, products.step_work(down.width, across.width, down.width * across.width))
            work.add(tiles, tile=1).loop(tiles, depth)
    return work
