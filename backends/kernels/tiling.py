"""Chooses the register tile of a layer from a model of its cycles."""

from functools import lru_cache, partial

from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.kernels.loops import blocks_of
from alohac.backends.kernels.products import Products
from alohac.ir.types import F32, ceil_div, round_up

NEAR_BYTES = 24 * 1024  # of weights that stay in the first cache from one use to the next
_WAY_BYTES, _WAYS = 4096, 8  # of the first cache: rows that far apart share a set, and the weights need it too
_FAR_BYTES_PER_CYCLE = 24  # from the second cache
_LOOP_CYCLES = 0.3  # that a round of the inner loop adds, beside the other work
_LOOP_INSTRUCTIONS = 4
_DOUBLE_LOAD = 2  # one instruction, but two accesses
_TILE_CYCLES = 12  # to enter and leave a tile's loops


def _step_cycles(isa: InstructionSet, products: Products, pixels: int, vectors: int, steps: int) -> float:
    dot = products.dot
    multiplies = pixels * vectors * (dot.instructions if dot else 1)
    if isa.single_issue:
        load = dot.load_instructions if dot else 1
        loads = pixels * load + vectors * (_DOUBLE_LOAD if products.unpacks else load)
        return multiplies + loads + _LOOP_INSTRUCTIONS / max(1, products.unroll)
    splitting = (dot.registers - 1) * (pixels + vectors) if dot and not dot.by_lane else 0
    loading = (pixels + vectors) / isa.loads_per_cycle
    step_bytes = vectors * isa.lanes * F32.itemsize * (isa.has_large_caches and products.weights.itemsize > 1)
    fetching = step_bytes / _FAR_BYTES_PER_CYCLE * (steps * step_bytes > NEAR_BYTES)
    busiest = max((multiplies + splitting) / isa.multiplies_per_cycle, loading, fetching, isa.latency)
    return busiest + loading / 20 + _LOOP_CYCLES


def _fits(isa: InstructionSet, products: Products, pixels: int, vectors: int) -> bool:
    """The sums, all of one side of a step, and one of the other."""
    dot, sums = products.dot, pixels * vectors
    operands = (min(pixels, vectors) + 1) * (dot.registers if dot else 1)
    if dot and dot.scalar_sums:
        return sums <= dot.scalar_sums and operands <= isa.registers
    temporaries = 2 if dot and dot.registers > 1 and not (isa.single_issue or dot.by_lane) else 0
    counter = isa.single_issue and products.unroll > 1  # which an unrolled loop can keep on the stack
    return sums + operands + temporaries <= isa.registers_for(products.sum) + counter


def matrix_cycles(
    isa: InstructionSet, products: Products, width: int, channels: int, steps: int, tile: tuple[int, int]
) -> float:
    return sum(
        len(columns.starts)
        * len(blocks.starts)
        * (
            steps * _step_cycles(isa, products, columns.width, blocks.width, steps)
            + columns.width * blocks.width
            + _TILE_CYCLES
        )
        for columns in blocks_of(width, tile[0])
        for blocks in blocks_of(ceil_div(channels, products.lanes), tile[1])
    )


@lru_cache(maxsize=4096)
def matrix_tile(isa: InstructionSet, products: Products, width: int, channels: int, steps: int) -> tuple[int, int]:
    """Pixels and vectors of the tile that takes a row of `width` pixels through `steps` products soonest."""
    needed, least = ceil_div(channels, products.lanes), products.channel_unit // products.lanes

    collides = isa.has_large_caches and products.x == F32 and not steps * F32.itemsize % _WAY_BYTES
    tiles = [
        (pixels, vectors)
        for pixels in range(1, min(width, _WAYS - 1 if collides else width, isa.largest_tile[0]) + 1)
        for vectors in range(least, min(round_up(needed, least), isa.largest_tile[1]) + 1, least)
        if _fits(isa, products, pixels, vectors)
    ]
    return min(tiles, key=partial(matrix_cycles, isa, products, width, channels, steps))


def even_width(width: int, most: int) -> int:
    """The pixels of a tile that divide a row into the fewest, nearly equal, parts."""
    return ceil_div(width, ceil_div(width, max(1, most)))
