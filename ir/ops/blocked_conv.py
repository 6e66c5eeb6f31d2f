"""Convolution and the layers after it, as a streaming engine computes them on blocks of channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from alohac.ir.errors import require
from alohac.ir.op import Types
from alohac.ir.ops.engine_conv import EngineConv
from alohac.ir.ops.linear import Conv
from alohac.ir.ops.pool import Pool
from alohac.ir.types import F32, I8, I32, U8, Array, Ints, TensorType

LOWEST_MAXIMUM = -9_999_999  # where a float maximum starts
NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class BlockedConv(EngineConv):
    """x [in / n, height, width, n], weights [out, 3, 3, in] and bias [out] give [out / block, height, width, block].

    The biased sums pass, in this order, through those that are set of: a flooring shift for each block of outputs,
    `clip` to two whole numbers, a `slope` below zero, Mish, a 2x2 `pool`, `normalize` by a further operand
    [out, 4] of beta, gamma, mean and variance, `add` of a last operand, and `upsample` by two.
    Unsigned bytes take signed weights and a 32-bit bias, and only the shift, the clip and the maximum.
    """

    name = "blocked_conv"
    block: int
    strides: Ints = (1, 1)
    pads: Ints = (0, 0, 0, 0)
    shifts: Ints = ()
    clip: Ints = ()
    slope: float = 1.0
    mish: bool = False
    pool: Literal["none", "max", "mean"] = "none"
    normalize: bool = False
    add: bool = False
    upsample: bool = False

    @property
    def conv(self) -> Conv:
        return Conv(strides=self.strides, pads=self.pads)

    def infer(self, operands: Types) -> Types:
        require(len(operands) == 3 + self.normalize + self.add, "has the wrong number of operands")
        x, weights, bias, *rest = operands
        require(x.rank == 4 and bias.shape == weights.shape[:1], f"{x}, {weights} and {bias} do not fit")
        _, height, width, outputs = self.conv.sum_shape((1, *x.shape[1:3], x.shape[0] * x.shape[3]), weights.shape)
        require(self.block >= 1 and outputs % self.block == 0, "the outputs do not fill whole blocks")
        require(len(self.clip) in (0, 2), "a clip has two ends")
        if x.dtype == U8:
            fits = (weights.dtype, bias.dtype) == (I8, I32) and len(self.shifts) == outputs // self.block
            clips = self.clip and 0 <= self.clip[0] <= self.clip[1] <= 255 and set(self.shifts) <= set(range(32))
            floats = self.slope != 1 or self.mish or self.pool == "mean" or rest
            require(fits and clips and not floats, "takes bytes only through shifts, a clip to bytes and a maximum")
        else:
            require(x.dtype == weights.dtype == bias.dtype == F32 and not self.shifts, "takes floats or unsigned bytes")
        side = 1 if self.pool == "none" else 2
        require(not (height % side or width % side), "the pool does not divide the result")
        pooled = TensorType((outputs // self.block, height // side, width // side, self.block), x.dtype)
        require(rest == [TensorType((outputs, 4))] * self.normalize + [pooled] * self.add, "an operand does not fit")
        blocks, height, width, _ = pooled.shape
        return [pooled.with_shape((blocks, 2 * height, 2 * width, self.block)) if self.upsample else pooled]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, weights, bias, *rest = operands
        image = x.transpose(1, 2, 0, 3).reshape(1, *x.shape[1:3], -1)
        (y,) = self.conv.evaluate([image, weights, bias])
        y = y >> np.repeat(self.shifts, self.block) if self.shifts else y
        y = (np.clip(y, self.clip[0], self.clip[1]) if self.clip else y).astype(x.dtype)
        y = np.where(y < 0, y * np.float32(self.slope), y) if self.slope != 1 else y
        y = y * np.tanh(np.logaddexp(y, 0)) if self.mish else y
        if self.pool != "none":
            (y,) = Pool(self.pool, (2, 2), (2, 2)).evaluate([y])
            y = np.maximum(y, LOWEST_MAXIMUM) if self.pool == "max" and x.dtype == F32 else y
        if self.normalize:
            beta, gamma, mean, variance = rest[0].T
            y = gamma * ((y - mean) / np.sqrt(variance + NORM_EPSILON)) + beta
        y = y.reshape(*y.shape[1:3], -1, self.block).transpose(2, 0, 1, 3)
        y = y + rest[-1] if self.add else y
        return [y.repeat(2, axis=1).repeat(2, axis=2) if self.upsample else y]
