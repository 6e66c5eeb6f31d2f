"""Convolution with a wide accumulator and one final shift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Types, exactly
from alohac.ir.ops.engine_conv import EngineConv, Rounding, shifted
from alohac.ir.ops.linear import Conv
from alohac.ir.ops.window import Axis
from alohac.ir.types import I8, I16, I32, Array, DType, Ints, TensorType, integer_range


@dataclass(frozen=True)
class FixedConv(EngineConv):
    """x [1, in, height, width], weights [out, *taps, in / groups] and bias [out] give [1, out, height, width].

    A sum starts at the bias shifted left by `bias_shift`. It is shifted right by `shift`, and saturates to the type
    of x, or with `wide` to 32 bits. `stages` accelerators in a chain each add a share of the input channels, which
    does not change the result.
    """

    name = "fixed_conv"
    shift: int
    bias_shift: int
    rounding: Rounding
    strides: Ints = (1, 1)
    pads: Ints = (0, 0, 0, 0)
    groups: int = 1
    relu: bool = False
    wide: bool = False
    stages: int = 1

    @property
    def _conv(self) -> Conv:
        return Conv(strides=self.strides, pads=self.pads, groups=self.groups, planar=True)

    def axes(self, x: Ints, weights: Ints) -> tuple[Axis, ...]:
        return self._conv.axes(x, weights)

    def infer(self, operands: Types) -> Types:
        x, weights, bias = exactly(3, operands)
        require({x.dtype, weights.dtype, bias.dtype} <= {I8, I16}, "takes signed operands of 8 or 16 bits")
        fits = x.rank == weights.rank == 4 and x.shape[0] == 1 and bias.shape == weights.shape[:1]
        require(fits, f"{x}, {weights} and {bias} do not fit")
        require(0 <= self.shift < 32 and 0 <= self.bias_shift < 32, "a shift is out of range")
        require(1 <= self.stages <= weights.shape[-1], "each stage needs an input channel")
        _, height, width, channels = self._conv.sum_shape(x.shape, weights.shape)
        return [TensorType((1, channels, height, width), I32 if self.wide else x.dtype)]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, weights, bias = (operand.astype(np.float64) for operand in operands)
        sums = self._conv.products(x, weights) + np.ldexp(bias, self.bias_shift)
        low, high = integer_range(dtype := I32 if self.wide else operands[0].dtype)
        result = np.clip(shifted(sums, self.shift, self.rounding), 0 if self.relu else low, high)
        return [result.astype(dtype).transpose(0, 3, 1, 2)]

    def sum_bits(self, x: DType, weights: Array, bias: Array) -> int:
        """The bits, with the sign, that hold every partial sum for any input."""
        totals = np.abs(weights.reshape(len(weights), -1), dtype=I32).sum(axis=1, dtype=np.float64)
        largest = totals * -integer_range(x)[0] + np.ldexp(np.abs(bias, dtype=np.float64), self.bias_shift)
        return int(largest.max() + (1 << self.shift >> 1)).bit_length() + 1
