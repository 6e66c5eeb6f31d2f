"""Chooses the register tile of a layer from a model of its cycles."""

from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.kernels.loops import blocks_of
from alohac.backends.kernels.products import Products
from alohac.ir.types import ceil_div, round_up

_MAX_PIXELS = 16
_MAX_VECTORS = 12
_LOOP_CYCLES = 0.3  # that a round of the inner loop adds
_TILE_CYCLES = 12  # to enter and leave a tile's loops


def matrix_tile(isa: InstructionSet, products: Products, width: int, channels: int, steps: int) -> tuple[int, int]:
    """Pixels and vectors of the tile that takes a row of `width` pixels through `steps` products soonest."""
    instructions, spread = (products.dot.instructions, products.dot.registers) if products.dot else (1, 1)

    def step_cycles(pixels: int, vectors: int) -> float:
        unpacking = (spread - 1) * (pixels + vectors)
        multiplies = (pixels * vectors * instructions + unpacking) / isa.multiplies_per_cycle
        loads = (pixels + vectors) / isa.loads_per_cycle
        return max(multiplies, loads, isa.latency) + loads / 20 + _LOOP_CYCLES

    def cycles(tile: tuple[int, int]) -> float:
        return sum(
            len(columns.starts)
            * len(blocks.starts)
            * (steps * step_cycles(columns.width, blocks.width) + columns.width * blocks.width + _TILE_CYCLES)
            for columns in blocks_of(width, tile[0])
            for blocks in blocks_of(ceil_div(channels, isa.lanes), tile[1])
        )

    least = products.channel_unit // isa.lanes
    # The sums, the weights of one step, and one input; a single pixel uses each weight as it arrives.
    tiles = [
        (pixels, vectors)
        for pixels in range(1, min(width, _MAX_PIXELS) + 1)
        for vectors in range(least, min(round_up(ceil_div(channels, isa.lanes), least), _MAX_VECTORS) + 1, least)
        if pixels * vectors + ((vectors if pixels > 1 else 1) + 1) * spread + 2 * (spread - 1) <= isa.registers
    ]
    return min(tiles, key=cycles)


def even_width(width: int, most: int) -> int:
    """The pixels of a tile that divide a row into the fewest, nearly equal, parts."""
    return ceil_div(width, ceil_div(width, max(1, most)))
