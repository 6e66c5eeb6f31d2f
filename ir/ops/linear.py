"""Layers with weights and a bias: convolution and dense."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alohac.ir.errors import require
from alohac.ir.expr import Expr, X
from alohac.ir.op import Op, Types, is_image
from alohac.ir.ops.elementwise import broadcast_shape
from alohac.ir.ops.window import Axis, tap_views, window_axes
from alohac.ir.types import F32, I8, I16, I32, Array, Ints, TensorType, integer_range, is_narrow, wrapped


@dataclass(frozen=True, kw_only=True)
class Linear(Op):
    """Operands are `x, weights, bias, *extras`. Channels come last in the result, and first in the weights.

    The result is `then` of the biased sum (`$0`) and the extras (`$1` on), which broadcast to it.
    With 8- or 16-bit operands, the bias and the sum have 32 bits, and `zero_point` is taken off x before it is
    padded or multiplied. `four_bit` promises weights from -8 to 7, which kernels may then store two to a byte.
    """

    zero_point: int = 0
    four_bit: bool = False
    filler: int = 0  # zero weights that each output was given to suit a kernel, which count as no work
    then: Expr = X

    @abstractmethod
    def sum_shape(self, x: Ints, weights: Ints) -> Ints: ...

    @abstractmethod
    def patches(self, x: Array, weights: Ints) -> Array:
        """The inputs of each sum, as [groups, positions, inputs]."""

    def infer(self, operands: Types) -> Types:
        require(len(operands) >= 3, "takes an input, weights and a bias")
        x, weights, bias, *extras = operands
        if is_narrow(x.dtype):
            lowest, highest = integer_range(x.dtype)
            require(weights.dtype in (I8, I16) and bias.dtype == I32, "takes signed weights and a 32-bit bias")
            require(lowest <= self.zero_point <= highest, "the zero point is out of range")
        else:
            require(x.dtype == weights.dtype == bias.dtype == F32, f"computes in float32, not {x.dtype}")
            require(not (self.zero_point or self.four_bit), "has integer attributes, but float operands")
        shape = self.sum_shape(x.shape, weights.shape)
        require(bias.shape == shape[-1:], f"the bias is {bias}, but there are {shape[-1]} output channels")
        require(broadcast_shape([shape, *(e.shape for e in extras)]) == shape, "an extra operand is too large")
        return [TensorType(shape, self.then.infer([bias.dtype, *(extra.dtype for extra in extras)]))]

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        x, weights, bias, *extras = operands
        if is_narrow(x.dtype):
            x, weights = x.astype(np.float64) - self.zero_point, weights.astype(np.float64)
        total = wrapped(self.products(x, weights) + bias, bias.dtype)
        return [np.broadcast_to(self.then.evaluate([total, *extras]), total.shape)]

    def products(self, x: Array, weights: Array) -> Array:
        patches = self.patches(x, weights.shape)
        grouped = weights.reshape(len(patches), -1, patches.shape[-1])
        sums: Array = np.matmul(patches, grouped.transpose(0, 2, 1))
        return sums.transpose(1, 0, 2).reshape(self.sum_shape(x.shape, weights.shape))

    def macs(self, operands: Types, results: Types) -> int:
        return results[0].size * (math.prod(operands[1].shape[1:]) - self.filler)


@dataclass(frozen=True)
class Dense(Linear):
    """x [..., in] and weights [out, in] give [..., out]."""

    name = "dense"

    def sum_shape(self, x: Ints, weights: Ints) -> Ints:
        require(len(weights) == 2 and x[-1:] == weights[1:], f"weights {list(weights)} do not fit {list(x)}")
        return (*x[:-1], weights[0])

    def patches(self, x: Array, weights: Ints) -> Array:
        return x.reshape(1, -1, x.shape[-1])

    def rows(self, operands: Types, result: TensorType) -> int:
        return math.prod(result.shape[:-1])


@dataclass(frozen=True)
class Conv(Linear):
    """x [batch, *space, in] and weights [out, *taps, in / groups] give [batch, *space, out].

    A `planar` convolution reads x as [batch, in, *space], which saves the transpose of a model's input.
    """

    name = "conv"
    strides: Ints = ()
    dilations: Ints = ()
    pads: Ints = ()
    groups: int = 1
    planar: bool = False

    def axes(self, x: Ints, weights: Ints) -> tuple[Axis, ...]:
        sizes = x[2:] if self.planar else x[1:-1]
        return window_axes(sizes, weights[1:-1], self.strides, self.dilations, self.pads)

    def sum_shape(self, x: Ints, weights: Ints) -> Ints:
        axes, channels = self.axes(x, weights), x[1 if self.planar else -1]
        require(
            self.groups >= 1 and channels == weights[-1] * self.groups and weights[0] % self.groups == 0,
            f"{weights[0]} filters over {weights[-1]} channels in {self.groups} group(s) "
            f"do not fit an input with {channels} channels",
        )
        return (x[0], *(axis.outputs for axis in axes), weights[0])

    def _views(self, x: Array, weights: Ints) -> list[Array]:
        return list(tap_views(np.moveaxis(x, 1, -1) if self.planar else x, self.axes(x.shape, weights), 0))

    def patches(self, x: Array, weights: Ints) -> Array:
        views = self._views(x, weights)
        stacked = np.stack(views, axis=-2).reshape(-1, len(views), self.groups, weights[-1])
        return stacked.transpose(2, 0, 1, 3).reshape(self.groups, len(stacked), -1)

    def products(self, x: Array, weights: Array) -> Array:
        if self.groups != len(weights) or weights.shape[-1] != 1:
            return super().products(x, weights)
        # Depthwise: a matrix product per channel would be many times slower.
        taps = np.ascontiguousarray(weights.reshape(self.groups, -1).T)
        return np.asarray(sum(view * tap for view, tap in zip(self._views(x, weights.shape), taps, strict=True)))

    def rows(self, operands: Types, result: TensorType) -> int:
        return math.prod(result.shape[:-2])

    def input_rows(self, index: int, rows: range, operands: Types) -> range | None:
        x, weights = operands[:2]
        if not is_image(x) or self.planar:
            return None
        if index == 0:
            return self.axes(x.shape, weights.shape)[0].inputs_under(rows)
        return rows if index >= 3 and operands[index].shape == self.sum_shape(x.shape, weights.shape) else None
