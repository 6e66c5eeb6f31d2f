"""Convolution as a 16-bit fixed-point engine computes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Types, exactly
from alohac.ir.ops.engine_conv import EngineConv, shifted
from alohac.ir.ops.linear import Conv
from alohac.ir.ops.pool import Pool
from alohac.ir.types import I16, Array, Ints


@dataclass(frozen=True)
class ShiftConv(EngineConv):
    """x [1, in, height, width], weights [out, taps, taps, in] and bias [out] give [1, out, height, width].

    Starting from the bias, each `group` of input channels adds its sum of products shifted right by `shift`.
    The shift floors, and the running total saturates to 16 bits after every group. ReLU follows, and then the
    pooling unit reduces each `stride` by `stride` square to its top left value, its maximum, or its mean toward zero.
    """

    name = "shift_conv"
    shift: int
    group: int
    stride: int = 1
    pad: int = 0
    relu: bool = False
    pool: Literal["subsample", "max", "mean"] = "subsample"

    @property
    def _conv(self) -> Conv:
        return Conv(strides=(self.stride if self.pool == "subsample" else 1,) * 2, pads=(self.pad,) * 4, planar=True)

    def _shape(self, x: Ints, weights: Ints) -> Ints:
        batch, height, width, channels = self._conv.sum_shape(x, weights)
        side = 1 if self.pool == "subsample" else self.stride
        require(side >= 1 and not (height % side or width % side), "the pool does not divide the result")
        return batch, channels, height // side, width // side

    def infer(self, operands: Types) -> Types:
        x, weights, bias = exactly(3, operands)
        require(x.dtype == weights.dtype == bias.dtype == I16, "takes 16-bit operands")
        require(x.rank == 4 and bias.shape == weights.shape[:1], f"{x}, {weights} and {bias} do not fit")
        require(0 <= self.shift < 32 and self.group >= 1, "shift or group is out of range")
        return [x.with_shape(self._shape(x.shape, weights.shape))]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, weights, bias = operands
        total = bias.astype(np.float64)
        for first in range(0, x.shape[1], self.group):
            group = slice(first, first + self.group)
            sums = self._conv.products(x[:, group].astype(np.float64), weights[..., group].astype(np.float64))
            total = np.clip(total + shifted(sums, self.shift, "floor"), -32768, 32767)
        total = np.maximum(total, 0) if self.relu else total
        if self.pool != "subsample":
            (total,) = Pool(self.pool, (self.stride,) * 2, (self.stride,) * 2).evaluate([total])
        return [total.astype(I16).transpose(0, 3, 1, 2)]
