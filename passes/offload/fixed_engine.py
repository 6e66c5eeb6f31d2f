"""Engines that run a `fixed_conv`: sums in a wide accumulator, one shift, and channels first."""

import math
from dataclasses import dataclass, replace

import numpy as np

from alohac.ir.builder import Builder
from alohac.ir.expr import Literal, X, Y, call, cast
from alohac.ir.formats import Format
from alohac.ir.graph import Graph, Value, constant
from alohac.ir.ops import FixedConv
from alohac.ir.ops.engine_conv import Rounding
from alohac.ir.types import F32, I8, I16, Array, DType, integer_range
from alohac.passes.offload.legalize import Layer, Limits
from alohac.passes.offload.merge import pool_before_activations
from alohac.passes.offload.rounded import Marks, is_plain, offload_rounded, widen_bytes
from alohac.passes.offload.scaled import offload_scaled, scaled_weights
from alohac.passes.quantize.fixed_point import NoIntegerFormError

_WEIGHT_BITS = 9  # of a mean weight, under run-time scaling


def fitting_shift(values: Array, dtype: DType) -> int:
    """The most fraction bits with which the values fit the type."""
    peak = max(float(values.max()), -float(values.min()), 1e-30)
    return math.floor(math.log2((integer_range(dtype)[1] + 0.49) / peak))


@dataclass(frozen=True)
class FixedEngine:
    limits: Limits
    rounding: Rounding
    sum_bits: int
    byte_sum_bits: int  # with 8-bit weights
    has_byte_bias: bool  # whether the bias has the weights' type, and not always 16 bits
    vectors_have_relu: bool = True

    def offload(self, graph: Graph) -> Graph:
        graph = offload_rounded(pool_before_activations(widen_bytes(graph, self.limits)), self)
        return offload_scaled(graph, self.limits, self._scaled_job)

    def holds_sums(self, op: FixedConv, x: DType, weights: Array, bias: Array) -> bool:
        return op.sum_bits(x, weights, bias) <= (self.byte_sum_bits if weights.dtype == I8 else self.sum_bits)

    def formats(self, marks: Marks) -> tuple[Format, Format]:
        if marks.has_byte_weights and marks.held and is_plain(marks.source, I8) and is_plain(marks.held, I8):
            return marks.source, marks.held
        return marks.in_16_bits()

    def _operator(self, layer: Layer, shift: int) -> FixedConv:
        return FixedConv(shift, 0, self.rounding, layer.strides, layer.pads, layer.groups, useful_macs=layer.macs)

    def rounded_job(self, b: Builder, marks: Marks, result: Format, layer: Layer) -> Value:
        """Bytes must keep the model's weights exactly. 16-bit weights give up bits until no sum can overflow."""
        layer = _with_short_pads(b, layer)
        relu_apart = result.low == 0 and not self.vectors_have_relu and layer.x.shape[1:3] == (1, 1)
        for dtype in [I8] * marks.has_byte_weights + [I16] * (layer.x.dtype == I16):
            bias_type = dtype if self.has_byte_bias else I16
            for shift in range(min(31, fitting_shift(layer.weights, dtype)), -1, -1):
                scaled = np.ldexp(layer.weights, shift)
                if dtype == I8 and np.abs(scaled - np.rint(scaled)).max() > 1e-3:
                    break
                fraction = min(shift, fitting_shift(layer.bias, bias_type))
                weights, bias = np.rint(scaled).astype(dtype), np.rint(np.ldexp(layer.bias, fraction)).astype(bias_type)
                op = replace(
                    self._operator(layer, shift), bias_shift=shift - fraction, relu=result.low == 0 and not relu_apart
                )
                if op.bias_shift < 32 and self.holds_sums(op, layer.x.dtype, weights, bias):
                    sums = _on_planes(b, op, layer.x, weights, bias)
                    return b.map(call("max", X, Literal(0, sums.dtype)), sums) if relu_apart else sums
        raise NoIntegerFormError

    def _scaled_job(self, b: Builder, layer: Layer) -> Value:
        layer = _with_short_pads(b, layer)
        shift = min(max(15, layer.weights[0].size.bit_length() + _WEIGHT_BITS), self.sum_bits - 17)
        weights, steps = scaled_weights(layer.weights, shift)
        sums = _on_planes(b, self._operator(layer, shift), layer.x, weights, np.zeros(len(weights), I16))
        return b.map(cast(X, F32) * Y, sums, constant(steps, F32))


def _with_short_pads(b: Builder, layer: Layer) -> Layer:
    return layer.padded(b, tuple(axis.taps - 1 for axis in layer.axes))


def _on_planes(b: Builder, op: FixedConv, x: Value, weights: Array, bias: Array) -> Value:
    return b.move_axis(b.apply(op, b.move_axis(x, -1, 1), constant(weights), constant(bias)), 1, -1)
