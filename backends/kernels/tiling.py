"""Chooses the register tile of a layer from a model of its cycles."""

from alohac.backends.kernels.isa import InstructionSet
from alohac.backends.kernels.loops import blocks_of
from alohac.ir.types import ceil_div

_MAX_PIXELS = 16
_MAX_VECTORS = 12
_LOOP_CYCLES = 0.3  # that a round of the inner loop adds
_TILE_CYCLES = 12  # to enter and leave a tile's loops


def _step_cycles(isa: InstructionSet, pixels: int, vectors: int) -> float:
    multiplies, loads = pixels * vectors / isa.multiplies_per_cycle, (pixels + vectors) / isa.loads_per_cycle
    return max(multiplies, loads, isa.latency) + loads / 20 + _LOOP_CYCLES


def matrix_tile(isa: InstructionSet, width: int, channels: int, steps: int) -> tuple[int, int]:
    """Pixels and vectors of the tile that takes a row of `width` pixels through `steps` products soonest."""

    def cycles(tile: tuple[int, int]) -> float:
        return sum(
            len(columns.starts)
            * len(blocks.starts)
            * (steps * _step_cycles(isa, columns.width, blocks.width) + columns.width * blocks.width + _TILE_CYCLES)
            for columns in blocks_of(width, tile[0])
            for blocks in blocks_of(ceil_div(channels, isa.lanes), tile[1])
        )

    # The sums, the weights of one step, and one input; a single pixel uses each weight as it arrives.
    tiles = [
        (pixels, vectors)
        for pixels in range(1, min(width, _MAX_PIXELS) + 1)
        for vectors in range(1, min(ceil_div(channels, isa.lanes), _MAX_VECTORS) + 1)
        if pixels * vectors + (vectors if pixels > 1 else 1) + 1 <= isa.registers
    ]
    return min(tiles, key=cycles)


def even_width(width: int, most: int) -> int:
    """The pixels of a tile that divide a row into the fewest, nearly equal, parts."""
    return ceil_div(width, ceil_div(width, max(1, most)))
