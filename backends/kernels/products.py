"""How an instruction set multiplies inputs by weights of given types, and how it wants those weights stored."""

from dataclasses import dataclass, replace

import numpy as np

from alohac.backends.emit.code import Index, address
from alohac.backends.emit.syntax import C_TYPES
from alohac.backends.emit.unit import Unit
from alohac.backends.kernels.costs import Work, kind_of
from alohac.backends.kernels.dialects import Dialect, Scalars, Vectors
from alohac.backends.kernels.isa import Dot, InstructionSet
from alohac.backends.kernels.loops import Stream, blocks_of
from alohac.ir.types import F32, U8, Array, DType, integer_range, round_up, sum_type


@dataclass(frozen=True)
class Products:
    """Without a `dot`, each step takes one input, and can first take `subtracted` off it."""

    isa: InstructionSet
    x: DType
    weights: DType
    dot: Dot | None = None
    four_bit: bool = False
    subtracted: int = 0
    unpacks: bool = False  # whether the steps read weights that were unpacked to 16 bits in scratch
    is_aligned: bool = False  # whether the inputs of every step start at a multiple of their size
    _dialect: Dialect | None = None

    def writing_to(self, unit: Unit) -> "Products":
        """Planning needs no unit; spelling does."""
        vectors = Vectors(unit, self.isa)
        if self.dot and self.dot.probe:
            unit.probes[self.dot.probe] = None
        return replace(self, _dialect=vectors if self.lanes == self.isa.lanes else Scalars(unit))

    @property
    def dialect(self) -> Dialect:
        assert self._dialect is not None
        return self._dialect

    @property
    def lanes(self) -> int:
        return 1 if self.dot and self.dot.scalar_sums else self.isa.lanes

    @property
    def depth(self) -> int:
        """The inputs of one step."""
        return self.dot.depth if self.dot else 1

    @property
    def unroll(self) -> int:
        return self.dot.unroll if self.dot else 0

    @property
    def sum(self) -> DType:
        return sum_type(self.x)

    @property
    def sum_type(self) -> str:
        return self.dialect.type(self.sum)

    @property
    def operand_type(self) -> str:
        return self.dot.operand if self.dot else self.sum_type

    @property
    def weight_type(self) -> str:
        return (self.dot and self.dot.weight_operand) or self.operand_type

    @property
    def packs(self) -> bool:
        """Whether two weights share a byte."""
        return self.four_bit and self.x.itemsize == 1 and (self.dot is not None or self.lanes <= 4)

    @property
    def channel_unit(self) -> int:
        """Output channels are padded to a multiple of this."""
        return 2 if self.packs and self.lanes * self.depth == 1 else self.lanes

    def padded(self, rows: Array) -> Array:
        """`rows` [groups, channels, ...] with zero channels added."""
        missing = round_up(rows.shape[1], self.channel_unit) - rows.shape[1]
        return np.pad(rows, [(0, 0), (0, missing), *[(0, 0)] * (rows.ndim - 2)]) if missing else rows

    def panels(self, weights: Array, width: int) -> Array:
        """Padded [groups, channels, inputs] in reading order: for each block of `width` channels, step by step."""
        groups, channels, inputs = weights.shape
        ordered = np.empty((groups, channels * inputs), weights.dtype)
        order = list(self.dot.byte_order) if self.dot and self.dot.byte_order and weights.itemsize == 1 else slice(None)
        for run in blocks_of(channels, width):
            first, end = run.starts.start, run.starts[-1] + run.width
            blocks = weights[:, first:end].reshape(groups, -1, run.width, inputs // self.depth, self.depth)
            by_step = blocks[..., order].swapaxes(2, 3)
            if self.dot and self.dot.by_lane:
                by_step = by_step.reshape(groups, -1, self.lanes, self.depth).swapaxes(2, 3)
            ordered[:, first * inputs : end * inputs] = by_step.reshape(groups, -1)
        if not self.packs:
            return ordered
        halves = ordered.astype(U8).reshape(-1, 2, self.channel_unit * self.depth // 2)
        return np.asarray(halves[:, 0] & 15 | halves[:, 1] << 4)

    def declare_weights(self, name: str, table: str, start: Index) -> str:
        return f"const {self._stored_type} *{name} = " + (
            f"&{table}[({start}) / 2];" if self._halves else f"{address(table, start)};"
        )

    @property
    def _halves(self) -> bool:
        return self.packs and not self.unpacks

    @property
    def _stored_type(self) -> str:
        return "uint8_t" if self._halves else "int16_t" if self.unpacks else C_TYPES[self.weights]

    def weight_stream(self, pointer: str, start: Index, stride: int) -> Stream:
        return Stream(self._stored_type, pointer, start.halved() if self._halves else start, stride >> self._halves)

    def load_weights(self, pointer: str, index: Index, offset: int = 0) -> str:
        """`index` is as a `weight_stream` gives it, and `offset` counts weights from there."""
        index += offset >> self._halves
        if self._halves and self.lanes * self.depth == 1:
            return f"vi32_nibble({pointer}[{index}], {offset % 2})"
        if self.dot:
            bits = 4 if self.packs else 8 * self.weights.itemsize
            return (
                f"{self.dot.load_unpacked if self.unpacks else self.dot.load_weights[bits]}({address(pointer, index)})"
            )
        return (
            f"vi32_load_nibbles({address(pointer, index)})"
            if self._halves
            else self.dialect.load(self.weights, pointer, index)
        )

    def splat_input(self, pointer: str, index: Index) -> str:
        if self.dot:
            return (
                f"{(self.is_aligned and self.dot.load_aligned_input) or self.dot.load_input}({address(pointer, index)})"
            )
        return self.dialect.splat(self.x, str(Index.of(f"{pointer}[{index}]") + -self.subtracted))

    def load_inputs(self, pointer: str, index: Index, count: int) -> str:
        """A different input for each lane."""
        loaded = self.dialect.load(self.x, pointer, index, count)
        return f"vi32_sub({loaded}, vi32_splat({self.subtracted}))" if self.subtracted else loaded

    def step(self, total: str, x: str, weights: str) -> str:
        if self.dot or self.x == F32:
            return f"{total} = {self.dot.primitive if self.dot else 'vf32_fma'}({x}, {weights}, {total});"
        lowest, highest = integer_range(self.x)
        fits_16_bits = lowest - self.subtracted >= -32768 and highest - self.subtracted <= 32767
        return f"{total} = {'vi32_mla16' if fits_16_bits else 'vi32_mla'}({x}, {weights}, {total});"

    def step_work(self, inputs: int, weights: int, products: int) -> Work:
        """Of a step that loads so many operands, and adds a product to so many sums."""
        dot, kind = self.dot, kind_of(self.x)
        # Compilers load ahead, and so may want all of a step's operands in registers.
        size, registers = dot.registers if dot else 1, self.isa.registers_for(self.sum)
        by_lane = bool(dot and dot.by_lane)
        wanted = inputs * (1 if by_lane else size) + weights * size + (0 if dot and dot.scalar_sums else products)
        work = Work({f"{kind}_spill": max(0, wanted - registers) * (inputs > 1)})
        # On ARMv7 only a quarter of the registers can give a lane to a product. Widened bytes take whole ones, so
        # when sums fill all the others, most of them spill.
        work.add(by_lane and self.x.itemsize == 1 and 4 * inputs >= 3 * registers, lane_spill=inputs)
        work.add(weights * self._halves, integer_op=2)
        if self.x == F32:
            work.add(weights, {"float_load" if inputs > 1 else "float_stream": 1})
            return work.add(1, float_product=products, float_input=inputs)
        if not dot:
            work.add(inputs * bool(self.subtracted), integer_op=1)
            work.load(inputs, self.x)
            work.load(weights, self.weights)
            return work.add(products, integer_product=1)
        work.add(inputs, dot_input=1, byte_input=self.x.itemsize == 1)
        work.add(weights, {"dot_weight" if inputs > 1 else "dot_stream": 1})
        work.add(weights, byte_weight=self.weights.itemsize == 1 and not self.unpacks)
        if dot.load_aligned_input and not self.is_aligned:
            work.add(inputs, unaligned_input=1)
        return work.add(products, dot=dot.instructions)

    def bias(self, bias: Array, weights: Array, zero_point: int) -> Array:
        """With the part of the zero point that the steps do not take off."""
        if zero_point == self.subtracted:
            return bias
        totals = weights.reshape(len(weights), -1).sum(axis=1, dtype=np.int64)
        return np.asarray((bias - (zero_point - self.subtracted) * totals).astype(bias.dtype))
