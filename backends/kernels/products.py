"""How an instruction set multiplies inputs by weights of given types, and how it wants those weights stored."""

from dataclasses import dataclass

import numpy as np

from alohac.backends.emit.code import Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.dialects import Vectors
from alohac.backends.kernels.isa import Dot
from alohac.backends.kernels.loops import blocks_of
from alohac.ir.types import F32, U8, Array, DType, integer_range, round_up, sum_type


@dataclass(frozen=True)
class Products:
    """Without a `dot`, each step takes one input, and can first take `subtracted` off it."""

    vectors: Vectors
    x: DType
    weights: DType
    dot: Dot | None = None
    four_bit: bool = False
    subtracted: int = 0

    def announce(self, unit: Unit) -> None:
        if self.dot and self.dot.probe:
            unit.probes[self.dot.probe] = None

    @property
    def depth(self) -> int:
        """The inputs of one step."""
        return self.dot.depth if self.dot else 1

    @property
    def sum(self) -> DType:
        return sum_type(self.x)

    @property
    def vector_type(self) -> str:
        return self.vectors.type(self.sum)

    @property
    def packs(self) -> bool:
        """Whether two weights share a byte."""
        return self.four_bit and (self.depth == 4 or self.vectors.lanes == 1)

    @property
    def channel_unit(self) -> int:
        """Output channels are padded to a multiple of this."""
        return max(self.vectors.lanes, 1 + self.packs)

    def padded(self, rows: Array) -> Array:
        """`rows` [groups, channels, ...] with zero channels added."""
        missing = round_up(rows.shape[1], self.channel_unit) - rows.shape[1]
        return np.pad(rows, [(0, 0), (0, missing), *[(0, 0)] * (rows.ndim - 2)]) if missing else rows

    def panels(self, weights: Array, width: int) -> Array:
        """Padded [groups, channels, inputs] in reading order: for each block of `width` channels, step by step."""
        groups, channels, inputs = weights.shape
        ordered = np.empty((groups, channels * inputs), weights.dtype)
        for run in blocks_of(channels, width):
            first, end = run.starts.start, run.starts[-1] + run.width
            blocks = weights[:, first:end].reshape(groups, -1, run.width, inputs // self.depth, self.depth)
            ordered[:, first * inputs : end * inputs] = blocks.swapaxes(2, 3).reshape(groups, -1)
        if not self.packs:
            return ordered
        halves = ordered.astype(U8).reshape(-1, 2, self.channel_unit * self.depth // 2)
        return np.asarray(halves[:, 0] & 15 | halves[:, 1] << 4)

    def declare_weights(self, name: str, table: str, start: Index) -> str:
        if self.packs:
            return f"const uint8_t *{name} = &{table}[({start}) / 2];"
        return f"const {C_TYPES[self.weights]} *{name} = {address(table, start)};"

    def load_weights(self, pointer: str, index: Index) -> str:
        if self.packs and self.dot:
            return f"vi32_load_nibbles({address(pointer, index.halved())})"
        if self.packs:
            return f"vi32_nibble({pointer}[{index.halved()}], {index.offset % 2})"
        if self.dot is None:
            return self.vectors.load(self.weights, pointer, index)
        if self.weights.itemsize < self.x.itemsize:
            return f"vi32_load_byte_pairs({address(pointer, index)})"
        return f"vi32_load_i32({address(pointer, index)}, {self.vectors.lanes})"

    def splat_input(self, pointer: str, index: Index) -> str:
        if self.dot:
            return f"vi32_splat_group({address(pointer, index)})"
        return self.vectors.splat(self.x, str(Index.of(f"{pointer}[{index}]") + -self.subtracted))

    def load_inputs(self, pointer: str, index: Index, count: int) -> str:
        """A different input for each lane."""
        loaded = self.vectors.load(self.x, pointer, index, count)
        return f"vi32_sub({loaded}, vi32_splat({self.subtracted}))" if self.subtracted else loaded

    def step(self, total: str, x: str, weights: str) -> str:
        if self.dot or self.x == F32:
            return f"{total} = {self.dot.primitive if self.dot else 'vf32_fma'}({x}, {weights}, {total});"
        lowest, highest = integer_range(self.x)
        fits_16_bits = lowest - self.subtracted >= -32768 and highest - self.subtracted <= 32767
        return f"{total} = vi32_add({total}, vi32_mul{'16' * fits_16_bits}({x}, {weights}));"

    def bias(self, bias: Array, weights: Array, zero_point: int) -> Array:
        """With the part of the zero point that the steps do not take off."""
        if zero_point == self.subtracted:
            return bias
        totals = weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int64)
        return np.asarray((bias - (zero_point - self.subtracted) * totals).astype(bias.dtype))
